//! Tests of the kernels and passes against the reference interpreter, and of the public interface.

mod cuda;
mod graphs;
mod kernels;
mod limits;
mod loops;
mod model;
mod packing;
mod passes;
mod precision;
mod predictor;
mod rows;
mod sampling;
mod support;
mod training;
mod vision;
