//! An HTTP error status with its message.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use sampan::ErrorKind;
use serde_json::json;

use crate::grpc;

#[derive(Clone, Debug)]
pub struct HttpError {
    status: StatusCode,
    message: String,
}

/// The protocol whose form an error takes.
#[derive(Clone, Copy)]
pub enum ErrorFormat {
    OpenAi,
    Cohere,
    Grpc,
    /// That of the Open Inference Protocol and of Text Embeddings Inference.
    Plain,
}

impl ErrorFormat {
    pub fn for_path(path: &str) -> Self {
        match path {
            "/v2/rerank" => Self::Cohere,
            _ if path.starts_with("/v1/") => Self::OpenAi,
            _ if path.starts_with(grpc::SERVICE_PATH) => Self::Grpc,
            _ => Self::Plain,
        }
    }
}

impl HttpError {
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        Self {
            status,
            message: message.to_string(),
        }
    }

    pub fn bad_request(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn payload_too_large(message: impl ToString) -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, message)
    }

    pub fn get_status(&self) -> StatusCode {
        self.status
    }

    pub fn get_message(&self) -> &str {
        &self.message
    }

    /// Returns the message without what it quotes from the request. A quoted name of a field or an input stays,
    /// since it is the cause and not a text.
    pub fn get_loggable_message(&self) -> String {
        let message = &*self.message;
        let is_name = |quoted: &str| {
            quoted.len() <= 32
                && quoted
                    .bytes()
                    .all(|byte| byte.is_ascii_lowercase() || byte == b'_')
        };
        let quotes_value = ["string \"", "variant `", "got \"", "label \"", "schema"]
            .iter()
            .any(|marker| message.contains(marker));
        let quotes_only_names = message.split(['"', '`']).skip(1).step_by(2).all(is_name);
        match message.find(['"', '`']) {
            Some(index) if quotes_value || !quotes_only_names => {
                format!("{}(omitted)", &message[..index])
            }
            _ => format!("{message:.500}"),
        }
    }

    pub fn render(self, format: ErrorFormat) -> Response {
        let error_type = if self.status.is_client_error() {
            "invalid_request_error"
        } else {
            "server_error"
        };
        let body = match format {
            ErrorFormat::Grpc => return grpc::convert_error(self.status, &self.message),
            ErrorFormat::OpenAi => {
                json!({ "error": { "message": self.message, "type": error_type } })
            }
            ErrorFormat::Cohere => json!({ "error": self.message, "message": self.message }),
            ErrorFormat::Plain => json!({ "error": self.message }),
        };
        let mut response = (self.status, Json(body)).into_response();
        let extra_header = match self.status {
            StatusCode::TOO_MANY_REQUESTS => Some((header::RETRY_AFTER, "1")),
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
            _ => None,
        };
        if let Some((name, value)) = extra_header {
            response
                .headers_mut()
                .insert(name, HeaderValue::from_static(value));
        }
        response
    }
}

/// The middleware renders the body, since the format depends on the route.
impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        (self.status, axum::Extension(self)).into_response()
    }
}

fn get_status(kind: ErrorKind) -> StatusCode {
    match kind {
        // `Model` means that the request asked a model for a task that it does not support.
        ErrorKind::Input | ErrorKind::Model | ErrorKind::Limit => StatusCode::BAD_REQUEST,
        ErrorKind::Memory | ErrorKind::Cancelled => StatusCode::SERVICE_UNAVAILABLE,
        ErrorKind::Device | ErrorKind::Network | ErrorKind::Internal => {
            StatusCode::INTERNAL_SERVER_ERROR
        }
    }
}

impl From<sampan::Error> for HttpError {
    fn from(error: sampan::Error) -> Self {
        let status = get_status(error.get_kind());
        match error {
            // The server's file paths are not disclosed to clients.
            sampan::Error::File { cause, .. } => Self::new(status, cause),
            other => Self::new(status, other),
        }
    }
}

impl From<sampan::ir::Error> for HttpError {
    fn from(error: sampan::ir::Error) -> Self {
        sampan::Error::from(error).into()
    }
}

impl From<serde_json::Error> for HttpError {
    fn from(error: serde_json::Error) -> Self {
        // The message may quote a value of any length.
        Self::bad_request(format!(
            "the request's JSON is invalid: {:.300}",
            error.to_string()
        ))
    }
}
