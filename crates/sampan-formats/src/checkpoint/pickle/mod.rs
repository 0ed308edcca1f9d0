//! Reads the tensors of pickled checkpoints, without executing anything in them.

mod graph;
mod interpreter;
mod layout;
mod opcodes;
mod paddle;
mod torch;

pub use self::paddle::read_paddle_file;
pub use self::torch::read_torch_file;
