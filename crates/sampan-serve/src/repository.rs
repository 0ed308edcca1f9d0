//! The model repository extension of the Open Inference Protocol.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::http_error::HttpError;
use crate::registry::IndexRow;
use crate::state::{ServerState, SharedState};

#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    Load,
    Unload,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct IndexRequest {
    ready: bool,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct ChangeRequest {
    parameters: BTreeMap<String, IgnoredAny>,
}

pub fn create_router() -> Router<Arc<ServerState>> {
    let mut router = Router::new().route("/v2/repository/index", post(get_index));
    for (action, change) in [("load", Change::Load), ("unload", Change::Unload)] {
        let handle = move |State(state): SharedState, Path(name): Path<String>, body: Bytes| async move {
            let request: ChangeRequest = parse_optional_body(&body)?;
            apply_change(state, change, name, request.parameters.keys()).await
        };
        router = router.route(
            &format!("/v2/repository/models/{{name}}/{action}"),
            post(handle),
        );
    }
    router
}

fn parse_optional_body<T: Default + DeserializeOwned>(body: &[u8]) -> Result<T, HttpError> {
    const MAX_BYTES: usize = 64 << 10;
    match body.len() {
        0 => Ok(T::default()),
        1..MAX_BYTES => Ok(serde_json::from_slice(body)?),
        _ => Err(HttpError::payload_too_large(
            "a repository request cannot carry files",
        )),
    }
}

async fn get_index(
    State(state): SharedState,
    body: Bytes,
) -> Result<Json<Vec<IndexRow>>, HttpError> {
    let request: IndexRequest = parse_optional_body(&body)?;
    Ok(Json(state.registry.list_index(request.ready)))
}

/// The change completes even if its client disconnects.
pub async fn apply_change(
    state: Arc<ServerState>,
    change: Change,
    name: String,
    mut parameter_names: impl Iterator<Item = &String>,
) -> Result<(), HttpError> {
    if !state.admission.has_api_key() {
        let message = "models can be loaded and unloaded only on a server with an API key; set SAMPAN_API_KEY, or send SIGHUP";
        return Err(HttpError::new(StatusCode::FORBIDDEN, message));
    }
    // No model depends on another.
    if parameter_names.any(|name| name != "unload_dependents") {
        return Err(HttpError::bad_request(
            "a request cannot override a model's configuration or files",
        ));
    }
    // This attributes the request to the model, which the other thread cannot.
    let _ = state.registry.find_model(&name);
    let task = tokio::task::spawn_blocking(move || match change {
        Change::Load => state.registry.reload(&name),
        Change::Unload => state.registry.unload(&name),
    });
    task.await.unwrap_or_else(|_| {
        Err(HttpError::new(
            StatusCode::INTERNAL_SERVER_ERROR,
            "the load failed unexpectedly",
        ))
    })
}
