//! Admission control: the API key, and the limits on body size and time.

use std::sync::atomic::{AtomicUsize, Ordering};

use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::http::{Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use subtle::ConstantTimeEq;

use crate::grpc::SERVICE_PATH;
use crate::http_error::HttpError;
use crate::limits::Limits;
use crate::upload::UploadBudget;

pub struct AdmissionControl {
    pub limits: Limits,
    api_key: Option<String>,
    uploads: UploadBudget,
    active_count: AtomicUsize,
}

/// Counts a request until it completes or is dropped.
struct ActiveRequest<'a>(&'a AtomicUsize);

impl<'a> ActiveRequest<'a> {
    fn new(active_count: &'a AtomicUsize) -> Self {
        active_count.fetch_add(1, Ordering::Relaxed);
        Self(active_count)
    }
}

impl Drop for ActiveRequest<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

fn is_health_check(path: &str) -> bool {
    path == "/health"
        || path.starts_with("/v2/health/")
        || matches!(
            path.strip_prefix(SERVICE_PATH),
            Some("ServerLive" | "ServerReady")
        )
}

impl AdmissionControl {
    pub fn new(limits: Limits, api_key: Option<String>) -> Self {
        Self {
            limits,
            api_key,
            uploads: UploadBudget::new(limits.max_body_bytes),
            active_count: AtomicUsize::new(0),
        }
    }

    /// Returns the number of requests that are uploading, queued or running.
    pub fn get_queue_depth(&self) -> usize {
        self.active_count.load(Ordering::Relaxed)
    }

    pub fn has_api_key(&self) -> bool {
        self.api_key.is_some()
    }

    fn check_api_key(&self, request: &Request) -> Result<(), HttpError> {
        const SCHEME: &[u8] = b"bearer ";

        let Some(api_key) = &self.api_key else {
            return Ok(());
        };
        if is_health_check(request.uri().path()) {
            return Ok(());
        }
        if let Some(credentials) = request.headers().get(header::AUTHORIZATION)
            && let Some((scheme, token)) = credentials.as_bytes().split_at_checked(SCHEME.len())
            && scheme.eq_ignore_ascii_case(SCHEME)
            && bool::from(token.ct_eq(api_key.as_bytes()))
        {
            return Ok(());
        }
        Err(HttpError::new(
            StatusCode::UNAUTHORIZED,
            "this server needs its API key, as `Authorization: Bearer KEY`",
        ))
    }

    fn check_body_headers(&self, request: &Request) -> Result<(), HttpError> {
        let max_body_bytes = self.limits.max_body_bytes;
        let size = request.body().size_hint().lower();
        if size > max_body_bytes as u64 {
            return Err(HttpError::payload_too_large(format!(
                "the body has {size} bytes, and the limit is {max_body_bytes}"
            )));
        }
        let encoding = request.headers().get(header::CONTENT_ENCODING);
        if encoding.is_some_and(|encoding| encoding != "identity") {
            return Err(HttpError::new(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "compressed bodies are not supported",
            ));
        }
        Ok(())
    }

    /// Passes `request` to `next` if it is authorized and within the limits.
    pub async fn handle_request(
        &self,
        request: Request,
        next: Next,
    ) -> Result<Response, HttpError> {
        self.check_api_key(&request)?;
        if request.method() != Method::POST {
            return Ok(next.run(request).await);
        }
        self.check_body_headers(&request)?;
        let timeout = self.limits.timeout;
        match tokio::time::timeout(timeout, self.receive_and_run(request, next)).await {
            Ok(result) => result,
            Err(_elapsed) => Err(HttpError::new(
                StatusCode::SERVICE_UNAVAILABLE,
                format!("the request did not finish within the limit of {timeout:?}"),
            )),
        }
    }

    async fn receive_and_run(&self, request: Request, next: Next) -> Result<Response, HttpError> {
        let _active = ActiveRequest::new(&self.active_count);
        let (head, body) = request.into_parts();
        let (body, _memory_permit) = self.uploads.receive(body).await?;
        Ok(next.run(Request::from_parts(head, Body::from(body))).await)
    }
}
