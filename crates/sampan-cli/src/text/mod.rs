//! The commands that read texts: one for each task, and `tokenize`, `train` and `eval`.

mod display;
mod input;
mod output;
mod prefetch_queue;
mod task;
mod tokenize;
mod train;

pub use self::task::TaskCommand;
pub use self::tokenize::Tokenize;
pub use self::train::{Eval, Train};
