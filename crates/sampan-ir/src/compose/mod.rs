//! Ops that are defined in terms of other ops: those that the builder expands immediately
//! (`compose`), and the decompositions of fused ops (`decompose`). Each public function is named
//! after its op.

mod activation;
mod alignment;
mod arithmetic;
mod attention;
mod boxes;
mod convolution;
mod diagonal;
mod dropout;
mod einsum;
mod fourier;
mod fused;
mod grid;
mod layers;
mod layout;
mod linalg;
mod pooling;
mod positions;
mod proposals;
mod random;
mod recurrent;
mod reduction;
mod regions;
mod resize;
mod scatter;
mod sequence;
mod special;
mod statistics;
mod training;
mod vision;
mod volume;
mod windows;

pub use self::{
    activation::*, alignment::*, arithmetic::*, attention::*, boxes::*, convolution::*,
    diagonal::*, dropout::dropout, einsum::einsum, fourier::*, fused::*, grid::*, layers::*,
    layout::*, linalg::*, pooling::*, proposals::*, random::*, recurrent::*, reduction::*,
    regions::*, resize::*, scatter::*, sequence::*, special::*, statistics::*, training::*,
    vision::*, volume::*, windows::*,
};

use crate::{Builder, DType, Result, Value, Values};

pub trait IntoValues {
    fn into_values(self) -> Values;
}

impl IntoValues for Value {
    fn into_values(self) -> Values {
        [self].into()
    }
}

impl<const COUNT: usize> IntoValues for [Value; COUNT] {
    fn into_values(self) -> Values {
        self.into_iter().collect()
    }
}

impl IntoValues for Values {
    fn into_values(self) -> Values {
        self
    }
}

/// Applies `formula` in float32 if `x` is half precision, so that the result is rounded only once.
fn apply_in_float32(
    b: &mut Builder,
    x: Value,
    formula: impl FnOnce(&mut Builder, Value) -> Result<Value>,
) -> Result<Value> {
    let dtype = b.ty(x).dtype;
    let wide = b.convert(x, if dtype.is_half() { DType::F32 } else { dtype })?;
    let result = formula(b, wide)?;
    b.convert(result, dtype)
}
