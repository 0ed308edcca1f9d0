//! The handlers of the protocol's routes.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Json, Router};
use sampan::Signature;
use serde::Deserialize;
use serde_json::{Value, json};

use super::protocol::{EXTENSIONS, MODEL_VERSION, get_datatype_name};
use super::request::{parse_request, split_body};
use super::response::{Output, ResponseEncoder};
use crate::http_error::HttpError;
use crate::json::run_conversion;
use crate::served_model::ServedModel;
use crate::state::{ServerState, SharedState};

/// Clients do not escape the slash in a hub id, so it takes two segments.
const MODEL_PATHS: [&str; 4] = [
    "/v2/models/{name}",
    "/v2/models/{name}/versions/{version}",
    "/v2/models/{name}/{repository}",
    "/v2/models/{name}/{repository}/versions/{version}",
];

pub fn create_router() -> Router<Arc<ServerState>> {
    let server_metadata = json!({
        "name": "sampan",
        "version": env!("CARGO_PKG_VERSION"),
        "extensions": EXTENSIONS,
    });
    let mut router = Router::new()
        .route("/v2", get(Json(server_metadata)))
        .route("/v2/health/live", get(Json(json!({ "live": true }))))
        .route("/v2/health/ready", get(Json(json!({ "ready": true }))));
    for path in MODEL_PATHS {
        router = router
            .route(path, get(get_metadata))
            .route(&format!("{path}/ready"), get(get_readiness))
            .route(&format!("{path}/config"), get(get_configuration))
            .route(&format!("{path}/infer"), post(run_inference));
    }
    router
}

#[derive(Deserialize)]
struct ModelPath {
    /// The model's name, or the owner in a hub id.
    name: String,
    repository: Option<String>,
    version: Option<String>,
}

impl ModelPath {
    fn get_full_name(&self) -> String {
        match &self.repository {
            Some(repository) => format!("{}/{repository}", self.name),
            None => self.name.clone(),
        }
    }

    fn find_model(&self, state: &ServerState) -> Result<Arc<ServedModel>, HttpError> {
        find_model_version(state, &self.get_full_name(), self.version.as_deref())
    }
}

pub fn find_model_version(
    state: &ServerState,
    name: &str,
    version: Option<&str>,
) -> Result<Arc<ServedModel>, HttpError> {
    match version {
        None | Some(MODEL_VERSION) => state.registry.find_model(name),
        Some(_) => Err(HttpError::new(
            StatusCode::NOT_FOUND,
            format!("a model has only version {MODEL_VERSION}"),
        )),
    }
}

async fn get_readiness(
    State(state): SharedState,
    Path(path): Path<ModelPath>,
) -> Result<Json<Value>, HttpError> {
    path.find_model(&state)?;
    Ok(Json(json!({ "name": path.get_full_name(), "ready": true })))
}

async fn get_metadata(
    State(state): SharedState,
    Path(path): Path<ModelPath>,
) -> Result<Json<Value>, HttpError> {
    let model = path.find_model(&state)?;
    let describe = |signature: &Signature| {
        let datatype = get_datatype_name(signature.dtype);
        json!({ "name": signature.name, "datatype": datatype, "shape": signature.shape })
    };
    Ok(Json(json!({
        "name": path.get_full_name(),
        "versions": [MODEL_VERSION],
        "revision": model.revision,
        "platform": "sampan",
        "inputs": model.inputs.iter().map(describe).collect::<Value>(),
        "outputs": model.outputs.iter().map(describe).collect::<Value>(),
    })))
}

/// Returns the metadata as a Triton model configuration, which many Triton clients also request.
async fn get_configuration(
    State(state): SharedState,
    Path(path): Path<ModelPath>,
) -> Result<Json<Value>, HttpError> {
    let model = path.find_model(&state)?;
    let describe = |signature: &Signature| {
        let datatype = format!("TYPE_{}", get_datatype_name(signature.dtype));
        json!({ "name": signature.name, "data_type": datatype, "dims": signature.shape })
    };
    Ok(Json(json!({
        "name": path.get_full_name(),
        "platform": "sampan",
        "max_batch_size": 0,
        "input": model.inputs.iter().map(describe).collect::<Value>(),
        "output": model.outputs.iter().map(describe).collect::<Value>(),
    })))
}

async fn run_inference(
    State(state): SharedState,
    Path(path): Path<ModelPath>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Response, HttpError> {
    let model = path.find_model(&state)?;
    let limits = state.admission.limits;
    let (json, binary_data) =
        run_conversion(body.len(), || split_body(&headers, &body, &model.inputs))?;
    let (request, inputs) = run_conversion(body.len(), || {
        parse_request(&json, binary_data, &model.inputs, limits.max_tokens)
    })?;
    let requested_outputs = request.list_requested_outputs(&model.outputs)?;
    let permit = model.queue_limit.acquire()?;
    let tensors = model.tensor_batcher.submit(inputs).await?;
    drop(permit);
    let outputs = requested_outputs
        .into_iter()
        .map(|(index, is_binary)| Output {
            name: &model.outputs[index].name,
            tensor: &tensors[index],
            is_binary,
        });
    let encoder = ResponseEncoder::new(&path.get_full_name(), request.id.as_deref(), outputs);
    Ok(encoder.into_response(limits.timeout).await)
}
