//! The fusion passes. They run from small to large: dense layers and attention first, and then the
//! blocks that are made of those.

mod attention;
mod blocks;
mod convolution;
mod convolution_blocks;
mod elementwise;
mod embedding;
mod linear;
mod quantization;
mod top_class;

pub use attention::attention;
pub use blocks::blocks;
pub use convolution::convolution;
pub use convolution_blocks::{feedforward, separable};
pub use elementwise::elementwise;
pub use embedding::embedding;
pub use linear::{linear, residual};
pub use quantization::quantization;
use sampan_ir::{Op, ops::LayerNorm};
pub use top_class::top_class;

/// The op, if it is a layer norm over the last axis.
fn as_last_axis_norm(op: &Op) -> Option<&LayerNorm> {
    if let Op::LayerNorm(norm) = op {
        (norm.normalized_shape.len() == 1).then_some(norm)
    } else {
        None
    }
}
