//! The kernels that the op files name. Shapes have been checked before one runs.

mod control;
mod detection;
mod layout;
mod linalg;
mod network;
mod packing;
mod reduction;
mod source;
mod training;
mod vision;

use sampan_ir::validate::{
    check_ids, check_indices, check_labels, check_lengths, check_rows, make_nan_error,
};
use sampan_ir::{Error, Result, Scalar, Sizes, Tensor, TensorView, Type, Value};

pub use self::{
    control::*, detection::*, layout::*, linalg::*, network::*, packing::*, reduction::*,
    source::*, training::*, vision::*,
};
pub use super::frame::*;
