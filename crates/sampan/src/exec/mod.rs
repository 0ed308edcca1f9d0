//! Executes a plan: a flat list of steps, each a kernel with a location for every result.

mod arena;
mod device;
mod diagnostics;
mod executor;
mod frame;
mod loop_state;
mod plan;
mod shape_dependencies;
mod spare;

pub use self::arena::Arena;
pub use self::device::{DeviceRuntime, DeviceState};
pub use self::executor::Executor;
pub use self::frame::{CallArguments, Frame, Output, Outputs, ValueLocation};
pub use self::loop_state::Loop;
pub use self::plan::{Kernel, Plan, Step};
pub use self::shape_dependencies::ShapeDependencies;
pub use self::spare::trim_shared_memory;
