//! Paddle Inference's C API, over [`sampan::predictor`].
//!
//! Every function has the same safety contract. A handle or an array is null, or came from this library and
//! has not been destroyed. A string is null or ends in NUL. A data pointer is null or has as many elements as
//! the count or the tensor's shape that goes with it. No thread uses a config while another changes it.

#![allow(non_camel_case_types)]

mod arrays;
mod boundary;
mod config;
mod predictor;
mod tensor;
mod types;
mod value;
