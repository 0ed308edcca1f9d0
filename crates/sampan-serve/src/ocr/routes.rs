//! The handler of `/v1/ocr`. A request carries the bytes of a file, and never a path or a URL.

use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::extract::{FromRequest, Multipart, Request, State};
use axum::http::{StatusCode, header};
use axum::response::Response;
use axum::routing::post;
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::{StreamExt, stream};
use sampan_ocr::{Document, Page};
use serde::{Deserialize, Serialize};
use tokio::task::block_in_place;

use crate::http_error::HttpError;
use crate::json::{create_response, run_conversion};
use crate::request_log::record_model;
use crate::state::ServerState;

/// The name of the document in errors.
const DOCUMENT_NAME: &str = "the request's file";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct JsonRequest {
    /// The file in base64, optionally as a `data:` URL.
    image: String,
}

#[derive(Serialize)]
struct OcrResponse {
    pages: Vec<Page>,
}

pub fn create_router() -> Router<Arc<ServerState>> {
    Router::new().route("/v1/ocr", post(read_file))
}

async fn read_file(
    State(state): State<Arc<ServerState>>,
    request: Request,
) -> Result<Response, HttpError> {
    let Some(served) = &state.ocr else {
        let message = "this server has no OCR models; start it with --ocr";
        return Err(HttpError::new(StatusCode::NOT_FOUND, message));
    };
    if request.uri().query().is_some_and(|query| !query.is_empty()) {
        return Err(HttpError::bad_request("/v1/ocr takes no query parameters"));
    }
    record_model(super::MODEL_NAME);
    let _permit = served.queue_limit.acquire()?;
    let bytes = extract_file(request).await?;
    let document = block_in_place(|| Document::from_bytes(DOCUMENT_NAME, bytes))?;

    // Only one batch of pages is queued at a time, so that a long file does not starve others.
    let mut results = stream::iter(0..document.count_pages())
        .map(|index| served.batcher.submit((document.clone(), index)))
        .buffered(served.thread_count);
    let mut pages = Vec::new();
    while let Some(result) = results.next().await {
        pages.push(result??);
    }
    block_in_place(|| create_response(&OcrResponse { pages }))
}

/// Returns the file of a form, of a JSON object, or that is the whole body.
async fn extract_file(request: Request) -> Result<Vec<u8>, HttpError> {
    let content_type = request.headers().get(header::CONTENT_TYPE);
    let content_type = content_type
        .map_or(&[][..], |value| value.as_bytes())
        .to_ascii_lowercase();
    if content_type.starts_with(b"multipart/form-data") {
        let form = Multipart::from_request(request, &()).await;
        return extract_form_file(form.map_err(HttpError::bad_request)?).await;
    }
    let body = Bytes::from_request(request, &())
        .await
        .map_err(HttpError::bad_request)?;
    if content_type.starts_with(b"application/json") {
        return run_conversion(body.len(), || decode_json_file(&body));
    }
    Ok(body.into())
}

async fn extract_form_file(mut form: Multipart) -> Result<Vec<u8>, HttpError> {
    let make_error =
        || HttpError::bad_request("the form must have exactly one field, which is the file");
    let field = form.next_field().await.map_err(HttpError::bad_request)?;
    let bytes = field
        .ok_or_else(make_error)?
        .bytes()
        .await
        .map_err(HttpError::bad_request)?;
    match form.next_field().await.map_err(HttpError::bad_request)? {
        Some(_) => Err(make_error()),
        None => Ok(bytes.into()),
    }
}

fn decode_json_file(body: &[u8]) -> Result<Vec<u8>, HttpError> {
    let JsonRequest { mut image } = serde_json::from_slice(body)?;
    // The `base64` command breaks its output into lines.
    image.retain(|character| !character.is_ascii_whitespace());
    let payload = image
        .strip_prefix("data:")
        .and_then(|url| url.split_once(";base64,"));
    BASE64_STANDARD
        .decode(payload.map_or(image.as_str(), |(_, payload)| payload))
        .map_err(|cause| {
            HttpError::bad_request(format!(
                "\"image\" must be the file's bytes in base64, not a path or a URL: {cause}"
            ))
        })
}
