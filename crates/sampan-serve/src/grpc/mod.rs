//! The gRPC service of the Open Inference Protocol. Its calls are routes, so that they share the middleware of
//! HTTP: the key, the limits, the log and the metrics.

mod infer;
mod messages;

use std::sync::{Arc, OnceLock};

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use prost::Message;
use prost::encoding::{DecodeContext, decode_key, skip_field};
use sampan::ir::limits::{MAX_INPUTS_OR_OUTPUTS, check_available_memory};
use sampan::{DType, Signature};
use tonic::server::Grpc;
use tonic::{Code, Status};
use tonic_prost::ProstCodec;

use self::messages::*;
use crate::http_error::HttpError;
use crate::repository::{Change, apply_change};
use crate::served_model::ServedModel;
use crate::state::{ServerState, SharedState};
use crate::tensors::{EXTENSIONS, MODEL_VERSION, find_model_version, get_datatype_name};

pub const SERVICE_PATH: &str = "/inference.GRPCInferenceService/";

/// A flag for compression, and the length.
const FRAME_HEADER_BYTES: usize = 5;

type Routes = Router<Arc<ServerState>>;

pub fn convert_error(status: StatusCode, message: &str) -> Response {
    let code = match status {
        StatusCode::BAD_REQUEST => Code::InvalidArgument,
        StatusCode::UNAUTHORIZED => Code::Unauthenticated,
        StatusCode::FORBIDDEN => Code::PermissionDenied,
        StatusCode::NOT_FOUND => Code::NotFound,
        StatusCode::REQUEST_TIMEOUT => Code::DeadlineExceeded,
        StatusCode::PAYLOAD_TOO_LARGE | StatusCode::TOO_MANY_REQUESTS => Code::ResourceExhausted,
        StatusCode::NOT_IMPLEMENTED | StatusCode::UNSUPPORTED_MEDIA_TYPE => Code::Unimplemented,
        StatusCode::SERVICE_UNAVAILABLE => Code::Unavailable,
        _ => Code::Internal,
    };
    // The message travels in a header, whose size clients limit.
    Status::new(code, format!("{message:.1000}")).into_http()
}

/// Bounds the memory of decoding, since a field of two bytes can become a struct of hundreds.
fn check_message_size(body: &[u8]) -> Result<(), HttpError> {
    let mut fields = body.get(FRAME_HEADER_BYTES..).unwrap_or_default();
    for _ in 0..4 * MAX_INPUTS_OR_OUTPUTS {
        let skipped = decode_key(&mut fields).and_then(|(tag, wire_type)| {
            skip_field(wire_type, tag, &mut fields, DecodeContext::default())
        });
        if skipped.is_err() {
            return Ok(check_available_memory(16 * body.len())?);
        }
    }
    Err(HttpError::bad_request(
        "the message has too many inputs or outputs",
    ))
}

fn add_call<Input, Output, Reply>(
    routes: Routes,
    name: &str,
    handle: fn(Arc<ServerState>, Input) -> Reply,
) -> Routes
where
    Input: Message + Default + 'static,
    Output: Message + 'static,
    Reply: Future<Output = Result<Output, HttpError>> + Send + 'static,
{
    let route = move |State(state): SharedState, headers: HeaderMap, body: Bytes| async move {
        check_message_size(&body)?;
        // The middleware needs the error itself, to log and render it.
        let failure = Arc::new(OnceLock::new());
        let service = tower::service_fn(|request: tonic::Request<Input>| {
            let (reply, failure) = (handle(state.clone(), request.into_inner()), failure.clone());
            async move {
                reply.await.map(tonic::Response::new).map_err(|error| {
                    failure.get_or_init(|| error);
                    Status::unknown("")
                })
            }
        });
        let mut grpc = Grpc::new(ProstCodec::default()).max_decoding_message_size(body.len());
        let mut request = axum::http::Request::new(Body::from(body));
        *request.headers_mut() = headers;
        let response = grpc.unary(service, request).await;
        match (failure.get(), Status::from_header_map(response.headers())) {
            (Some(error), _) => Err(HttpError::clone(error)),
            (None, Some(status)) if status.code() == Code::Unimplemented => Err(HttpError::new(
                StatusCode::NOT_IMPLEMENTED,
                status.message(),
            )),
            (None, Some(status)) => Err(HttpError::bad_request(status.message())),
            (None, None) => Ok(response.into_response()),
        }
    };
    routes.route(&format!("{SERVICE_PATH}{name}"), post(route))
}

pub fn create_router() -> Routes {
    let mut routes = Router::new();
    for name in ["ServerLive", "ServerReady"] {
        routes = add_call(routes, name, |_, ()| async {
            Ok(StatusResponse { is_up: true })
        });
    }
    routes = add_call(routes, "ServerMetadata", |_, ()| async {
        Ok(ServerMetadataResponse {
            name: "sampan".into(),
            version: env!("CARGO_PKG_VERSION").into(),
            extensions: EXTENSIONS.map(String::from).into(),
        })
    });
    routes = add_call(
        routes,
        "ModelReady",
        |state, request: ModelRequest| async move {
            Ok(StatusResponse {
                is_up: find_model(&state, &request.name, &request.version).is_ok(),
            })
        },
    );
    routes = add_call(routes, "ModelMetadata", get_metadata);
    routes = add_call(routes, "ModelConfig", get_configuration);
    routes = add_call(routes, "ModelInfer", infer::run_inference);
    routes = add_call(routes, "RepositoryIndex", get_index);
    routes = add_call(routes, "RepositoryModelLoad", |state, request| {
        change_model(state, Change::Load, request)
    });
    routes = add_call(routes, "RepositoryModelUnload", |state, request| {
        change_model(state, Change::Unload, request)
    });
    routes.fallback(async || HttpError::new(StatusCode::NOT_IMPLEMENTED, "there is no such call"))
}

fn find_model(
    state: &ServerState,
    name: &str,
    version: &str,
) -> Result<Arc<ServedModel>, HttpError> {
    find_model_version(
        state,
        name,
        Some(version).filter(|version| !version.is_empty()),
    )
}

fn describe_tensor(signature: &Signature) -> TensorMetadata {
    TensorMetadata {
        name: signature.name.clone(),
        datatype: get_datatype_name(signature.dtype).into(),
        shape: signature.shape.clone(),
    }
}

async fn get_metadata(
    state: Arc<ServerState>,
    request: ModelRequest,
) -> Result<ModelMetadataResponse, HttpError> {
    let model = find_model(&state, &request.name, &request.version)?;
    Ok(ModelMetadataResponse {
        name: request.name,
        versions: vec![MODEL_VERSION.into()],
        platform: "sampan".into(),
        inputs: model.inputs.iter().map(describe_tensor).collect(),
        outputs: model.outputs.iter().map(describe_tensor).collect(),
        properties: [("revision".into(), model.revision.clone())].into(),
    })
}

/// Returns the number of Triton's `DataType`.
fn get_datatype_number(dtype: DType) -> i32 {
    match dtype {
        DType::C64 | DType::C128 => 0,
        DType::Bool => 1,
        DType::U8 => 2,
        DType::I8 => 6,
        DType::I16 => 7,
        DType::I32 => 8,
        DType::I64 => 9,
        DType::F16 => 10,
        DType::F32 => 11,
        DType::F64 => 12,
        DType::BF16 => 14,
    }
}

async fn get_configuration(
    state: Arc<ServerState>,
    request: ModelRequest,
) -> Result<ModelConfigResponse, HttpError> {
    let model = find_model(&state, &request.name, &request.version)?;
    let describe = |signature: &Signature| {
        (
            signature.name.clone(),
            get_datatype_number(signature.dtype),
            signature.shape.clone(),
        )
    };
    let config = ModelConfig {
        name: request.name,
        platform: "sampan".into(),
        input: model
            .inputs
            .iter()
            .map(describe)
            .map(|(name, data_type, dims)| InputConfig {
                name,
                data_type,
                dims,
            })
            .collect(),
        output: model
            .outputs
            .iter()
            .map(describe)
            .map(|(name, data_type, dims)| OutputConfig {
                name,
                data_type,
                dims,
            })
            .collect(),
    };
    Ok(ModelConfigResponse {
        config: Some(config),
    })
}

async fn get_index(
    state: Arc<ServerState>,
    request: IndexRequest,
) -> Result<IndexResponse, HttpError> {
    let rows = state.registry.list_index(request.ready).into_iter();
    let models = rows.map(|row| ModelIndex {
        name: row.name,
        version: row.version.into(),
        state: row.state.into(),
        reason: row.reason,
    });
    Ok(IndexResponse {
        models: models.collect(),
    })
}

async fn change_model(
    state: Arc<ServerState>,
    change: Change,
    request: ChangeRequest,
) -> Result<(), HttpError> {
    apply_change(state, change, request.model_name, request.parameters.keys()).await
}
