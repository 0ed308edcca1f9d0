//! The text routes: OpenAI's embeddings route, a similar one for each other task, and those of Cohere and
//! of Text Embeddings Inference.

mod cohere;
mod engine;
mod job;
mod request;
mod response;
mod routes;
mod tei;

pub use self::routes::{create_router, get_task_route};
