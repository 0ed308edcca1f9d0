//! The Open Inference Protocol (KServe v2), with its binary tensor extension.

mod engine;
mod input;
mod protocol;
mod request;
mod response;
mod routes;

pub use self::engine::TensorEngine;
pub use self::input::InputDescription;
pub use self::protocol::{EXTENSIONS, MODEL_VERSION, get_datatype_name};
pub use self::request::find_output_indices;
pub use self::routes::{create_router, find_model_version};
