//! The limit on one model's requests, so that a busy model does not make the others refuse theirs.

use axum::http::StatusCode;
use prometheus_client::metrics::gauge::Gauge;

use crate::http_error::HttpError;

pub struct QueueLimit {
    max_depth: usize,
    /// All versions of a model share this.
    depth: Gauge,
}

/// Counts a request until it is dropped.
pub struct QueuePermit(Gauge);

impl QueueLimit {
    pub fn new(max_depth: usize, depth: Gauge) -> Self {
        Self { max_depth, depth }
    }

    pub fn get_max_depth(&self) -> usize {
        self.max_depth
    }

    pub fn acquire(&self) -> Result<QueuePermit, HttpError> {
        let earlier_count = self.depth.inc() as usize;
        let permit = QueuePermit(self.depth.clone());
        if earlier_count >= self.max_depth {
            let message = format!("the queue is full, at {} requests", self.max_depth);
            return Err(HttpError::new(StatusCode::TOO_MANY_REQUESTS, message));
        }
        Ok(permit)
    }
}

impl Drop for QueuePermit {
    fn drop(&mut self) {
        self.0.dec();
    }
}
