//! Matrix multiplication for dense layers, convolution and attention.
//!
//! The blocking follows Goto and van de Geijn, "Anatomy of High-Performance Matrix Multiplication"
//! (2008). The right-hand matrix is packed into *panels* as wide as a register tile, and a task
//! multiplies a block of rows by one panel. Each element is accumulated in the same order however
//! the work is divided, so a row's result depends on neither its batch nor the thread count.
//!
//! An operand type is one implementation of `Microkernel`. Blocking, threading and the epilogue are
//! shared.

mod driver;
mod encoding;
mod epilogue;
mod float;
mod int16;
mod int8;
mod integer;
mod integer_weights;
mod matrix;
mod microkernel;
mod pack;
mod panel;
mod registers;
mod tile;
mod words;

pub use self::driver::{Linear, Weights};
pub(crate) use self::driver::{Pairs, linear, multiply_batched};
pub use self::encoding::LayerKind;
pub use self::epilogue::Epilogue;
pub(crate) use self::float::FloatMicrokernel;
pub(crate) use self::int16::Int16Microkernel;
pub use self::integer::integer_matmul;
pub use self::matrix::Matrix;
pub(crate) use self::microkernel::{Microkernel, multiply};
pub use self::pack::PackedMatrix;
pub(crate) use self::panel::{Panel, get_panel_width, pack_panel, transpose_rows};
