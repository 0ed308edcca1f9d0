//! CPU kernels over slices, and the thread pool that they run on. Each kernel is written once over
//! an instruction-set token, and selected at run time. This crate does not depend on the IR.
//!
//! Kernels trust their callers to have checked shapes, and panic on slices that do not match.

#[macro_use]
mod isa;

mod arange;
mod attention;
mod backward;
mod buffer;
mod convolution;
pub mod elementwise;
mod embedding;
mod encoder;
mod float;
mod fourier;
mod gemm;
mod heap;
mod indexing;
mod kernels;
mod math;
mod norm;
mod pool;
mod pooling;
mod random;
mod reduce;
mod resampling;
mod search;
mod softmax;
pub mod special;
mod strided;
mod suppression;
mod top;
mod top_class;
mod viterbi;

pub use arange::*;
pub use attention::{Attention, Dropout, Mask, Positions};
pub use backward::{AdamW, Crf};
pub use buffer::{AllocResult, Buffer, Slab, trim_scratch};
pub use convolution::{Convolution, FeedForwardFilters, Filter, InputQuantization, WindowAxis};
pub use embedding::Lookup;
pub use encoder::{
    AttentionLayout, FeedForward, NormPosition, Residual, SelfAttention, Workspace, gather_rows,
};
pub use float::Float;
pub use fourier::*;
pub use gemm::{Epilogue, LayerKind, Linear, Matrix, PackedMatrix, Weights, integer_matmul};
pub use heap::{map_large_allocations, trim_heap};
pub use indexing::*;
pub use isa::Isa;
pub use kernels::Kernels;
pub use norm::Norm;
pub use pool::CpuContext;
pub use pooling::*;
pub use random::*;
pub use reduce::*;
pub use resampling::{RegionPooling, RoiAlign, WeightedGather};
pub use sampan_types::{Activation, DType, Group, Precision, Reduction, Strided};
pub use search::search_sorted;
pub use strided::*;
pub use suppression::*;
pub use top::*;
pub use viterbi::Viterbi;
