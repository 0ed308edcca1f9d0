//! The middleware of every route. It applies admission control, renders errors, and gives each request an id,
//! a line in the log and its metrics.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderName, HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::Response;

use crate::http_error::{ErrorFormat, HttpError};
use crate::metrics::Metrics;
use crate::state::SharedState;

const REQUEST_ID_HEADER: HeaderName = HeaderName::from_static("x-request-id");
const MAX_REQUEST_ID_BYTES: usize = 128;
/// nginx's status for a request whose client disconnected.
const CLIENT_CLOSED_REQUEST: u16 = 499;

tokio::task_local! {
    static MODEL_NAME: Arc<OnceLock<String>>;
}

/// Attributes the current request, if there is one, to a served name.
pub fn record_model(name: &str) {
    let _ = MODEL_NAME.try_with(|model| model.set(name.to_owned()));
}

/// Reports a request when it is dropped, so that one whose client disconnected is reported too. It holds
/// nothing of the request's path, query or body, which may contain texts and keys.
struct RequestRecord<'a> {
    metrics: &'a Metrics,
    id: HeaderValue,
    route: Option<MatchedPath>,
    method: axum::http::Method,
    model: Arc<OnceLock<String>>,
    start: Instant,
    status: Option<StatusCode>,
    error: Option<String>,
}

impl Drop for RequestRecord<'_> {
    fn drop(&mut self) {
        let duration = self.start.elapsed();
        let route = self.route.as_ref().map_or("", MatchedPath::as_str);
        let model = self.model.get().map_or("", String::as_str);
        let status = self
            .status
            .map_or(CLIENT_CLOSED_REQUEST, |status| status.as_u16());
        let error = self
            .error
            .as_deref()
            .or(self.status.is_none().then_some("the client disconnected"));
        self.metrics.record_request(route, model, status, duration);
        macro_rules! log_request {
            ($level:ident) => {
                tracing::$level!(
                    request_id = self.id.to_str().unwrap_or_default(),
                    method = &self.method.as_str()[..self.method.as_str().len().min(16)],
                    route,
                    model,
                    status,
                    duration_ms = duration.as_micros() as f64 / 1e3,
                    error,
                    "request"
                )
            };
        }
        match status {
            500.. => log_request!(error),
            400.. => log_request!(warn),
            _ => log_request!(info),
        }
    }
}

fn select_request_id(request: &Request) -> HeaderValue {
    let is_valid =
        |id: &&HeaderValue| (1..=MAX_REQUEST_ID_BYTES).contains(&id.len()) && id.to_str().is_ok();
    let given = request
        .headers()
        .get(REQUEST_ID_HEADER)
        .filter(is_valid)
        .cloned();
    given.unwrap_or_else(|| {
        uuid::Uuid::new_v4()
            .to_string()
            .parse()
            .expect("a UUID is ASCII")
    })
}

pub async fn process_request(State(state): SharedState, request: Request, next: Next) -> Response {
    let format = ErrorFormat::for_path(request.uri().path());
    let mut record = RequestRecord {
        metrics: &state.metrics,
        id: select_request_id(&request),
        route: request.extensions().get().cloned(),
        method: request.method().clone(),
        model: Arc::default(),
        start: Instant::now(),
        status: None,
        error: None,
    };
    let outcome = MODEL_NAME
        .scope(
            record.model.clone(),
            state.admission.handle_request(request, next),
        )
        .await;
    let outcome = outcome.and_then(|mut response| {
        response
            .extensions_mut()
            .remove::<HttpError>()
            .map_or(Ok(response), Err)
    });
    let mut response = outcome.unwrap_or_else(|error| {
        record.status = Some(error.get_status());
        record.error = Some(error.get_loggable_message());
        error.render(format)
    });
    let status = *record.status.get_or_insert(response.status());
    if status.as_u16() >= 400 && record.error.is_none() {
        record.error = status.canonical_reason().map(str::to_owned);
    }
    response
        .headers_mut()
        .insert(REQUEST_ID_HEADER, record.id.clone());
    response
}
