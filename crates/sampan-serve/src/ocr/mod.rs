//! The OCR route.

mod engine;
mod routes;

pub use routes::create_router;

/// The name of the OCR pipeline in the log and the metrics.
pub const MODEL_NAME: &str = "ocr";
