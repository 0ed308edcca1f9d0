//! The handlers of OpenAI's routes, and of the similar route of each other task.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Json, Router};
use sampan_text::Task;
use serde_json::{Value, json};

use super::job::{BYTES_PER_ANSWER, parse_body, parse_items, run_items};
use super::request::Request;
use super::response::encode_answers;
use super::{cohere, tei};
use crate::http_error::HttpError;
use crate::json::run_conversion;
use crate::served_model::ServedModel;
use crate::state::{ServerState, SharedState};

pub fn get_task_route(task: Task) -> String {
    if task == Task::Embed {
        "/v1/embeddings".into()
    } else {
        format!("/v1/{task}")
    }
}

pub fn create_router() -> Router<Arc<ServerState>> {
    let mut router = tei::create_router()
        .route("/v2/rerank", post(cohere::rerank))
        .route("/v1/models", get(list_models))
        .route("/v1/models/{*name}", get(get_model));
    for &task in Task::ALL {
        router = router.route(
            &get_task_route(task),
            post(move |state, body| run_task(task, state, body)),
        );
    }
    router
}

fn describe_model(id: &str, model: &ServedModel) -> Value {
    json!({ "id": id, "object": "model", "created": 0, "owned_by": "sampan", "revision": model.revision })
}

async fn list_models(State(state): SharedState) -> Json<Value> {
    let models: Value = state
        .registry
        .list_models()
        .iter()
        .map(|model| describe_model(&model.name, model))
        .collect();
    Json(json!({ "object": "list", "data": models }))
}

async fn get_model(
    State(state): SharedState,
    Path(name): Path<String>,
) -> Result<Json<Value>, HttpError> {
    Ok(Json(describe_model(
        &name,
        &*state.registry.find_model(&name)?,
    )))
}

async fn run_task(
    task: Task,
    State(state): SharedState,
    body: Bytes,
) -> Result<Response, HttpError> {
    let mut request: Request = parse_body(&body)?;
    let shared = request.take_shared_inputs(task)?;
    let model = state
        .registry
        .select_model(request.model.as_deref(), |_| false)?;
    let items = parse_items("input", request.input)?;
    let pass_count = shared.count_passes();
    let answers = run_items(&model, task, items, shared).await?;
    let byte_count = (body.len() + answers.len() * BYTES_PER_ANSWER) * pass_count;
    run_conversion(byte_count, || {
        encode_answers(
            request.model.as_ref().unwrap_or(&model.name),
            task,
            &request,
            answers,
        )
    })
}
