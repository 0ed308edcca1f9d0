//! The constants and datatypes of the protocol.

use axum::http::HeaderName;
use sampan::{DType, Signature};

/// The only version of every model.
pub const MODEL_VERSION: &str = "1";

pub const EXTENSIONS: [&str; 2] = ["binary_tensor_data", "model_repository"];

pub const JSON_LENGTH_HEADER: HeaderName =
    HeaderName::from_static("inference-header-content-length");

/// The protocol defines no complex types, so requests cannot use those two names.
pub fn get_datatype_name(dtype: DType) -> &'static str {
    match dtype {
        DType::Bool => "BOOL",
        DType::U8 => "UINT8",
        DType::I8 => "INT8",
        DType::I16 => "INT16",
        DType::I32 => "INT32",
        DType::I64 => "INT64",
        DType::F16 => "FP16",
        DType::BF16 => "BF16",
        DType::F32 => "FP32",
        DType::F64 => "FP64",
        DType::C64 => "COMPLEX64",
        DType::C128 => "COMPLEX128",
    }
}

/// Returns whether the model's input `name` holds ids, regardless of the datatype in a request.
pub fn takes_ids(inputs: &[Signature], name: &str) -> bool {
    inputs
        .iter()
        .any(|input| input.name == name && matches!(input.dtype, DType::I32 | DType::I64))
}
