//! The routes of Text Embeddings Inference. It serves one model, so a request here goes to the only suitable
//! one, unless it names another in the field or the query parameter `model`.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{Query, State};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Json, Router};
use sampan_text::{Answer, Task};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::engine::{Item, SharedInputs};
use super::job::{BYTES_PER_ANSWER, MAX_TEXTS, parse_body, parse_items, run_items, split_list};
use super::response::select_most_relevant;
use crate::config::convert_task_options;
use crate::http_error::HttpError;
use crate::json::{create_response, run_conversion};
use crate::served_model::ServedModel;
use crate::state::{ServerState, SharedState};

/// The response of `/tokenize` is about twenty times as large as its texts.
const MAX_TOKENIZED_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
enum Route {
    Embed,
    Predict,
    Rerank,
    Tokenize,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Selection {
    model: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Request<'a> {
    model: Option<String>,
    #[serde(borrow, alias = "texts")]
    inputs: &'a RawValue,
    query: Option<String>,
    truncate: Option<bool>,
    truncation_direction: Option<String>,
    normalize: Option<bool>,
    dimensions: Option<usize>,
    prompt_name: Option<String>,
    raw_scores: Option<bool>,
    return_text: Option<bool>,
    add_special_tokens: Option<bool>,
    /// `huggingface_hub` sends this empty.
    parameters: Option<BTreeMap<String, IgnoredAny>>,
}

pub fn create_router() -> Router<Arc<ServerState>> {
    let mut router = Router::new()
        .route("/health", get(()))
        .route("/info", get(get_info));
    for (path, route) in [
        ("/", None),
        ("/embed", Some(Route::Embed)),
        ("/predict", Some(Route::Predict)),
        ("/rerank", Some(Route::Rerank)),
        ("/tokenize", Some(Route::Tokenize)),
    ] {
        router = router.route(
            path,
            post(move |state, selection, body| handle_request(route, state, selection, body)),
        );
    }
    router
}

fn find_route(model: &ServedModel) -> Option<Route> {
    match model.task? {
        Task::Embed => Some(Route::Embed),
        Task::Classify => Some(Route::Predict),
        Task::Rerank => Some(Route::Rerank),
        _ => None,
    }
}

impl Request<'_> {
    fn validate(&self, route: Route) -> Result<(), HttpError> {
        let is_right = |direction: &String| direction.eq_ignore_ascii_case("right");
        let unexpected_fields = [
            ("query", self.query.is_some() && route != Route::Rerank),
            (
                "return_text",
                self.return_text.is_some() && route != Route::Rerank,
            ),
            (
                "normalize",
                self.normalize.is_some() && route != Route::Embed,
            ),
            (
                "dimensions",
                self.dimensions.is_some() && route != Route::Embed,
            ),
            (
                "prompt_name",
                self.prompt_name.is_some() && route != Route::Embed,
            ),
            (
                "raw_scores",
                self.raw_scores.is_some() && matches!(route, Route::Embed | Route::Tokenize),
            ),
            (
                "add_special_tokens",
                self.add_special_tokens.is_some() && route != Route::Tokenize,
            ),
            (
                "truncation_direction",
                !self.truncation_direction.as_ref().is_none_or(is_right),
            ),
            (
                "parameters",
                self.parameters
                    .as_ref()
                    .is_some_and(|parameters| !parameters.is_empty()),
            ),
        ];
        match unexpected_fields
            .iter()
            .find(|(_, is_unexpected)| *is_unexpected)
        {
            Some((name, _)) => Err(HttpError::bad_request(format!(
                "this value of {name:?} is not implemented on this route"
            ))),
            None => Ok(()),
        }
    }

    async fn run(
        &self,
        model: &ServedModel,
        task: Task,
        items: Vec<Item>,
        options: Value,
    ) -> Result<Vec<Answer>, HttpError> {
        let options = convert_task_options(options.as_object().cloned().unwrap_or_default());
        let shared = SharedInputs {
            query: self.query.clone(),
            options,
            ..SharedInputs::default()
        };
        let answers = run_items(model, task, items, shared).await?;
        if self.truncate == Some(false)
            && let Some(index) = answers.iter().position(Answer::is_truncated)
        {
            return Err(HttpError::payload_too_large(format!(
                "text {index} has more tokens than the model takes, and \"truncate\" is false"
            )));
        }
        Ok(answers)
    }

    async fn embed(&self, model: &ServedModel) -> Result<Response, HttpError> {
        let options = json!({ "normalize": self.normalize.unwrap_or(true), "dimensions": self.dimensions, "prompt_name": self.prompt_name });
        let mut vectors = Vec::new();
        for answer in self
            .run(
                model,
                Task::Embed,
                parse_items("inputs", self.inputs)?,
                options,
            )
            .await?
        {
            let Answer::Embedding { embedding, .. } = answer else {
                return Err(HttpError::bad_request(
                    "this model splits texts into chunks; use /v1/embeddings",
                ));
            };
            vectors.push(embedding);
        }
        run_conversion(vectors.len() * BYTES_PER_ANSWER, || {
            create_response(&vectors)
        })
    }

    async fn rerank(&self, model: &ServedModel) -> Result<Response, HttpError> {
        let options = json!({ "activation": if self.raw_scores == Some(true) { "identity" } else { "sigmoid" } });
        let answers = self
            .run(
                model,
                Task::Rerank,
                parse_items("texts", self.inputs)?,
                options,
            )
            .await?;
        run_conversion(self.inputs.get().len(), || {
            let texts = split_list(self.inputs)?;
            let mut ranking = Vec::new();
            for ranked in select_most_relevant(answers, usize::MAX) {
                let mut row = json!({ "index": ranked.index, "score": ranked.score });
                if self.return_text == Some(true) {
                    row["text"] = serde_json::from_str(texts[ranked.index].get())?;
                }
                ranking.push(row);
            }
            create_response(&ranking)
        })
    }

    /// A flat list is one text or one pair. Only a list of such lists is a batch.
    async fn predict(&self, model: &ServedModel) -> Result<Response, HttpError> {
        let parse_item = |json: &RawValue| {
            let texts = parse_items("inputs", json)?;
            match <[Item; 2]>::try_from(texts) {
                Ok([Item::Text(first), Item::Text(second)]) => Ok(Item::Pair(first, second)),
                Err(mut texts) if matches!(texts[..], [Item::Text(_)]) => Ok(texts.remove(0)),
                _ => Err(HttpError::bad_request(
                    "an input is a text or a pair; a batch is a list of lists of one or two texts",
                )),
            }
        };
        let parts = split_list(self.inputs)?;
        let is_batch = parts
            .first()
            .is_some_and(|part| part.get().starts_with('['));
        let items = if is_batch {
            parts
                .into_iter()
                .map(parse_item)
                .collect::<Result<_, _>>()?
        } else {
            vec![parse_item(self.inputs)?]
        };
        let mut predictions = Vec::new();
        for answer in self.run(model, Task::Classify, items, Value::Null).await? {
            if let Answer::Class { scores, logits, .. } = answer {
                let values = if self.raw_scores == Some(true) {
                    logits
                } else {
                    scores
                };
                predictions.push(
                    values
                        .into_iter()
                        .map(|(label, score)| json!({ "score": score, "label": label }))
                        .collect::<Value>(),
                );
            }
        }
        if is_batch {
            create_response(&predictions)
        } else {
            create_response(&predictions[0])
        }
    }

    fn tokenize(&self, model: &ServedModel) -> Result<Response, HttpError> {
        let items = parse_items("inputs", self.inputs)?;
        let byte_count: usize = items.iter().map(Item::count_bytes).sum();
        if byte_count > MAX_TOKENIZED_BYTES {
            return Err(HttpError::payload_too_large(format!(
                "the texts have {byte_count} bytes, and the limit is {MAX_TOKENIZED_BYTES}"
            )));
        }
        let _permit = model.queue_limit.acquire()?;
        run_conversion(byte_count * 32, || {
            let mut results = Vec::new();
            for item in &items {
                let Item::Text(text) = item else {
                    return Err(HttpError::bad_request(
                        "\"inputs\" cannot hold pairs on this route",
                    ));
                };
                let mut tokens = Vec::new();
                for (id, token, bytes) in model.get_reader()?.list_tokens(text)? {
                    if bytes.is_some() || self.add_special_tokens != Some(false) {
                        let [start, stop] = [
                            bytes.as_ref().map(|bytes| bytes.start),
                            bytes.as_ref().map(|bytes| bytes.end),
                        ];
                        let text = bytes.map_or(token, |bytes| text[bytes].to_owned());
                        tokens.push(Token {
                            id,
                            text,
                            special: start.is_none(),
                            start,
                            stop,
                        });
                    }
                }
                results.push(tokens);
            }
            create_response(&results)
        })
    }
}

#[derive(serde::Serialize)]
struct Token {
    id: u32,
    text: String,
    special: bool,
    start: Option<usize>,
    stop: Option<usize>,
}

async fn handle_request(
    route: Option<Route>,
    State(state): SharedState,
    Query(selection): Query<Selection>,
    body: Bytes,
) -> Result<Response, HttpError> {
    let request: Request = parse_body(&body)?;
    let is_suitable = |model: &ServedModel| match route {
        None | Some(Route::Tokenize) => model.task.is_some(),
        _ => find_route(model) == route,
    };
    let model = state.registry.select_model(
        request.model.as_deref().or(selection.model.as_deref()),
        is_suitable,
    )?;
    let route = route.or(find_route(&model)).unwrap_or(Route::Embed);
    request.validate(route)?;
    match route {
        Route::Embed => request.embed(&model).await,
        Route::Predict => request.predict(&model).await,
        Route::Rerank => request.rerank(&model).await,
        Route::Tokenize => request.tokenize(&model),
    }
}

async fn get_info(
    State(state): SharedState,
    Query(selection): Query<Selection>,
) -> Result<Json<Value>, HttpError> {
    let model = state
        .registry
        .select_model(selection.model.as_deref(), |model| model.task.is_some())?;
    let pipeline = model
        .get_pipeline()
        .ok_or_else(|| HttpError::bad_request("this is not a text model"))?;
    let labels = pipeline.list_labels().iter().enumerate();
    let classes = json!({
        "id2label": labels.clone().map(|(id, label)| (id.to_string(), label.as_str())).collect::<Value>(),
        "label2id": labels.map(|(id, label)| (label, id)).collect::<Value>(),
    });
    let model_type = match pipeline.task() {
        Task::Embed => json!({ "embedding": { "pooling": pipeline.get_pooling() } }),
        Task::Rerank => json!({ "reranker": classes }),
        _ => json!({ "classifier": classes }),
    };
    Ok(Json(json!({
        "model_id": model.name,
        "model_sha": model.revision,
        "model_dtype": "float32",
        "model_type": model_type,
        "max_input_length": pipeline.max_length(),
        "max_concurrent_requests": model.queue_limit.get_max_depth(),
        "max_batch_tokens": crate::batcher::get_batch_tokens(pipeline.model()),
        "max_client_batch_size": MAX_TEXTS,
        "auto_truncate": true,
        "tokenization_workers": pipeline.model().threads(),
        "version": env!("CARGO_PKG_VERSION"),
    })))
}
