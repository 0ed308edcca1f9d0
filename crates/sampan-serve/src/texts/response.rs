//! Encodes the answers to a text request.

use axum::response::Response;
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use sampan_text::{Answer, Task};
use serde::Serialize;
use serde_json::{Value, json};

use super::request::{Encoding, Request};
use crate::http_error::HttpError;
use crate::json::create_response;

pub fn encode_answers(
    model: &str,
    task: Task,
    request: &Request,
    answers: Vec<Answer>,
) -> Result<Response, HttpError> {
    if task == Task::Embed && !matches!(answers.first(), Some(Answer::Chunks { .. })) {
        return encode_embeddings(model, request, answers);
    }
    match request.top_n {
        Some(count) => encode_list(model, select_most_relevant(answers, count), None),
        None => encode_list(model, answers, None),
    }
}

#[derive(Serialize)]
struct ListResponse<'a, T> {
    object: &'static str,
    model: &'a str,
    data: Vec<T>,
    #[serde(skip_serializing_if = "Option::is_none")]
    usage: Option<Value>,
}

fn encode_list(
    model: &str,
    data: Vec<impl Serialize>,
    usage: Option<Value>,
) -> Result<Response, HttpError> {
    create_response(&ListResponse {
        object: "list",
        model,
        data,
        usage,
    })
}

#[derive(Serialize)]
pub struct RankedText {
    pub index: usize,
    pub score: f32,
    truncated: bool,
}

/// Returns the `count` highest scores, in descending order.
pub fn select_most_relevant(answers: Vec<Answer>, count: usize) -> Vec<RankedText> {
    let mut ranking = Vec::new();
    for (index, answer) in answers.into_iter().enumerate() {
        if let Answer::Relevance { score, truncated } = answer {
            ranking.push(RankedText {
                index,
                score,
                truncated,
            });
        }
    }
    ranking.sort_by(|first, second| second.score.total_cmp(&first.score));
    ranking.truncate(count);
    ranking
}

#[derive(Serialize)]
struct EmbeddingObject {
    object: &'static str,
    index: usize,
    embedding: EncodedVector,
    truncated: bool,
}

#[derive(Serialize)]
#[serde(untagged)]
enum EncodedVector {
    Floats(Vec<f32>),
    Base64(String),
}

fn encode_embeddings(
    model: &str,
    request: &Request,
    answers: Vec<Answer>,
) -> Result<Response, HttpError> {
    let mut data = Vec::new();
    let mut total_tokens = 0;
    for (index, answer) in answers.into_iter().enumerate() {
        let Answer::Embedding {
            embedding,
            truncated,
            token_count,
        } = answer
        else {
            continue;
        };
        let embedding = if request.encoding_format == Some(Encoding::Base64) {
            let bytes: Vec<u8> = embedding.into_iter().flat_map(f32::to_le_bytes).collect();
            EncodedVector::Base64(BASE64_STANDARD.encode(bytes))
        } else {
            EncodedVector::Floats(embedding)
        };
        total_tokens += token_count;
        data.push(EmbeddingObject {
            object: "embedding",
            index,
            embedding,
            truncated,
        });
    }
    let usage = json!({ "prompt_tokens": total_tokens, "total_tokens": total_tokens });
    encode_list(model, data, Some(usage))
}
