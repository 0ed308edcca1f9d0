//! The intermediate representation: ops declared in `ops/*.yaml`, tensor types with symbolic
//! dimensions, and an SSA [`Program`] with its [`Builder`], verifier and text form. This crate does
//! not depend on file formats or kernels.
//!
//! ```
//! use sampan_ir::{Builder, DType, Dim, Type};
//!
//! let mut builder = Builder::new();
//! let x = builder.input("x", Type::new(DType::F64, [Dim::input(0), 4.into()]));
//! let y = builder.pow(x, 0.5)?;
//! let program = builder.finish([("y", y)]);
//! assert_eq!(program.ty(y).to_string(), "float64[d0, 4]");
//! # Ok::<(), sampan_ir::Error>(())
//! ```

#![forbid(unsafe_code)]

mod arg;
mod attribute_enums;
mod builder;
mod compose;
mod dead_code;
mod dim;
mod dim_ops;
mod error;
mod expression;
mod grad;
pub mod limits;
mod program;
mod promote;
mod region;
mod scalar;
pub mod schema;
mod shape;
mod splice;
mod symbolic_values;
mod tensor;
mod text;
mod types;
pub mod validate;
mod value;
mod verify;

pub use arg::{Arg, IntArray, Operand};
pub use attribute_enums::{
    Activation, Border, Cell, Combiner, Distribution, DropoutMode, Layout, Padding, Pooling,
    Reduction, Sampling, SequencePoolType,
};
pub use builder::Builder;
pub use dead_code::remove_dead_code;
pub use dim::Dim;
pub use error::{Error, Result};
pub use ops::Op;
pub use program::{NamedValue, Node, Program, Region};
pub use sampan_types::{DType, DTypeCategory, ElementwiseFunction, ErrorKind};
pub use scalar::Scalar;
pub use shape::{
    InferenceContext, SliceRange, Types, Window, get_axis_mask, get_key_mask_shape, infer,
    normalize_axis,
};
pub use tensor::{Element, Storage, Tensor, TensorView};
pub use types::{Shape, Sizes, Type};
pub use value::{Value, Values};

/// A struct for each op, generated from the op files.
#[allow(missing_docs, unused_mut, unused_variables, clippy::all)]
pub mod ops {
    use crate::arg::{Args, Operands, ToArg};
    use crate::compose::{self, IntoValues};
    use crate::schema::{Definition, Forward, Kind, Literal, Param, Rule, Schema, TypeConstraint};
    use crate::shape::{self, IntoTypes, ShapeContext};
    use crate::validate::{self, ValidationContext};
    use crate::*;

    include!(concat!(env!("OUT_DIR"), "/ops.rs"));
}
