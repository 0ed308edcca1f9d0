//! The texts of a request, whatever its protocol, and their path through a model's batcher.

use std::sync::Arc;

use sampan::ir::limits::check_available_memory;
use sampan_text::{Answer, Task};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::engine::{Item, SharedInputs, TextChunk};
use crate::http_error::HttpError;
use crate::json::run_conversion;
use crate::served_model::ServedModel;

pub const MAX_TEXTS: usize = 4096;
/// The limit on a text's size times the number of passes over it.
const MAX_EXTRACTION_BYTES: usize = 64 << 20;
/// An estimate of the JSON size of an answer, excluding the part that grows with its text.
pub const BYTES_PER_ANSWER: usize = 8 << 10;

pub fn parse_body<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T, HttpError> {
    // Unescaping a string needs a scratch buffer that doubles as it grows, and a final copy.
    check_available_memory(3 * body.len())?;
    Ok(run_conversion(body.len(), || serde_json::from_slice(body))?)
}

/// Splits a list without parsing its items. Any other value is the only item.
pub fn split_list(json: &RawValue) -> Result<Vec<&RawValue>, HttpError> {
    if !json.get().starts_with('[') {
        return Ok(vec![json]);
    }
    // Counting first rejects a long list without allocating.
    let text_count = serde_json::from_str::<Vec<IgnoredAny>>(json.get())?.len();
    if text_count > MAX_TEXTS {
        return Err(HttpError::payload_too_large(format!(
            "the request has {text_count} texts, and the limit is {MAX_TEXTS}"
        )));
    }
    Ok(serde_json::from_str(json.get())?)
}

/// Parses the field `name`: a text, or a list of texts and of pairs.
pub fn parse_items(name: &str, json: &RawValue) -> Result<Vec<Item>, HttpError> {
    let parse_item = |item: &RawValue| {
        let json = item.get();
        let parsed = match json.as_bytes()[0] {
            b'[' => serde_json::from_str(json).map(|(first, second)| Item::Pair(first, second)),
            _ => serde_json::from_str(json).map(Item::Text),
        };
        parsed.map_err(|_| {
            HttpError::bad_request(format!(
                "{name:?} must be a text or a list of texts; token ids are not supported. With LangChain's \
                 OpenAIEmbeddings, pass check_embedding_ctx_length=False"
            ))
        })
    };
    run_conversion(json.get().len(), || {
        split_list(json)?.into_iter().map(parse_item).collect()
    })
}

/// Submits a long request in chunks, so that short ones run between them.
pub async fn run_items(
    model: &ServedModel,
    task: Task,
    items: Vec<Item>,
    shared: SharedInputs,
) -> Result<Vec<Answer>, HttpError> {
    let pass_count = shared.count_passes();
    let max_text_bytes = items.iter().map(Item::count_bytes).max().unwrap_or(0);
    if shared.schema.is_some()
        && pass_count > 1
        && max_text_bytes * pass_count > MAX_EXTRACTION_BYTES
    {
        return Err(HttpError::payload_too_large(format!(
            "a text's {max_text_bytes} bytes times the schema's {pass_count} names exceed the limit of {MAX_EXTRACTION_BYTES}"
        )));
    }
    if shared.query.is_some() && items.iter().any(|item| matches!(item, Item::Pair(..))) {
        return Err(HttpError::bad_request(
            "a pair has its own query, so \"query\" must not be given",
        ));
    }
    let _permit = model.queue_limit.acquire()?;
    let batcher = &model.text_batchers[&task];
    let shared = Arc::new(shared);
    let mut items = items.into_iter().peekable();
    let mut answers = Vec::new();
    while items.peek().is_some() {
        let mut chunk = TextChunk {
            items: Vec::new(),
            shared: shared.clone(),
            cost: 0,
        };
        let max_cost = batcher.get_chunk_tokens();
        while chunk.cost < max_cost
            && let Some(item) = items.next()
        {
            chunk.cost += shared.estimate_tokens(&item) * pass_count;
            chunk.items.push(item);
        }
        answers.extend(batcher.submit(chunk).await?);
    }
    Ok(answers)
}
