//! Lowers an optimised program to a plan. Nodes that depend only on weights are evaluated now,
//! matrices are packed and their source pages released, and every other node gets a kernel and a
//! buffer.

mod backend;
mod buffer_pool;
mod compiler;
mod context;
mod control;
#[cfg(feature = "cuda")]
mod cuda;
mod dense;
mod detection;
mod elementwise;
mod encoder;
mod fallback;
mod kernel_selection;
mod layout;
mod lists;
mod lookup;
mod operands;
mod packing;
mod placement;
mod reduction;
pub(crate) mod shared_weights;
mod slots;
mod training;
mod vision;

pub use self::compiler::{compile, select_backend};
pub(super) use self::context::LoweringContext;
pub(super) use self::context::dispatch_float;
pub use self::elementwise::build_cpu_formula;
pub use self::kernel_selection::list_reference_ops;
pub(super) use self::operands::{
    broadcast, copy_to_outputs, get_scratch_buffers, get_scratch_elements, make_kernel,
    view_along_axis,
};
pub use self::placement::{ExecutionTarget, Placement};
