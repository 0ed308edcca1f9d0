//! Cohere's `/v2/rerank`.

use axum::body::Bytes;
use axum::extract::State;
use axum::response::Response;
use sampan_text::Task;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::engine::SharedInputs;
use super::job::{parse_body, parse_items, run_items};
use super::request::validate_top_n;
use super::response::select_most_relevant;
use crate::http_error::HttpError;
use crate::json::create_response;
use crate::state::SharedState;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Request<'a> {
    model: Option<String>,
    query: String,
    #[serde(borrow)]
    documents: &'a RawValue,
    top_n: Option<usize>,
    /// It affects only scheduling.
    #[serde(rename = "priority")]
    _priority: Option<IgnoredAny>,
}

/// Clients expect scores from 0 to 1, whatever activation the model was saved with.
pub async fn rerank(State(state): SharedState, body: Bytes) -> Result<Response, HttpError> {
    let request: Request = parse_body(&body)?;
    validate_top_n(request.top_n)?;
    let model = state
        .registry
        .select_model(request.model.as_deref(), |model| {
            model.task == Some(Task::Rerank)
        })?;
    let shared = SharedInputs {
        query: Some(request.query),
        options: [("activation".into(), "sigmoid".into())].into(),
        ..SharedInputs::default()
    };
    let answers = run_items(
        &model,
        Task::Rerank,
        parse_items("documents", request.documents)?,
        shared,
    )
    .await?;
    let ranking = select_most_relevant(answers, request.top_n.unwrap_or(usize::MAX));
    let results: Value = ranking
        .iter()
        .map(|text| json!({ "index": text.index, "relevance_score": text.score }))
        .collect();
    create_response(
        &json!({ "id": uuid::Uuid::new_v4().to_string(), "results": results, "meta": { "api_version": { "version": "2" } } }),
    )
}
