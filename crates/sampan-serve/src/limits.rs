//! The configurable limits on requests.

use std::time::Duration;

/// The limits beyond which a server rejects a request.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The maximum size of a request body. All bodies in flight may total nine times this.
    pub max_body_bytes: usize,
    /// The maximum number of ids in one input tensor.
    pub max_tokens: usize,
    /// The maximum number of requests that are queued or running, for each model.
    pub max_queue_depth: usize,
    /// The maximum time from a request's first byte to its response. The client has the same time
    /// again to read the response.
    pub timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_body_bytes: 64 << 20,
            max_tokens: 1 << 16,
            max_queue_depth: 1024,
            timeout: Duration::from_secs(60),
        }
    }
}
