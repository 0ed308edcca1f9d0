//! Shape inference: the types of an op's results, and the constraints on its operands.
//!
//! A rule runs once with symbolic dimensions when a program is built, and again with the actual
//! sizes before each kernel. Constraints that are undecidable the first time are checked the
//! second, so a kernel never receives incompatible operands.

mod control;
mod detection;
mod elementwise;
mod fused;
mod indexing;
mod layout;
mod linalg;
mod network;
mod packing;
mod reduction;
mod source;
mod training;
mod vision;

use std::{cell::Cell, sync::LazyLock};

use smallvec::SmallVec;

pub(crate) use self::{
    control::*, detection::*, elementwise::*, fused::*, indexing::*, layout::*, linalg::*,
    network::*, packing::*, reduction::*, source::*, training::*, vision::*,
};
pub use self::{indexing::SliceRange, packing::get_key_mask_shape, vision::Window};
use crate::limits::MAX_RANK;
use crate::{DType, Dim, Error, Op, Result, Scalar, Shape, Type, Value, require};

/// The types of an op's results.
pub type Types = SmallVec<Type, 3>;

/// What is known about the operands of an op.
pub trait InferenceContext {
    /// The type of a value.
    fn ty(&self, value: Value) -> &Type;
    /// The elements of a small integer tensor, if known.
    fn get_symbolic_values(&self, value: Value) -> Option<Shape>;
    /// The element of a one-element tensor, if known.
    fn scalar(&self, value: Value) -> Option<Scalar>;
}

/// Checks an op and infers its result types. Each data-dependent size becomes a new symbol named
/// after `node`. At run time `node` is `None`, and all such sizes share one symbol.
pub fn infer(op: &Op, context: &dyn InferenceContext, node: Option<usize>) -> Result<Types> {
    let cx = ShapeContext {
        context,
        node,
        unknown_dim_count: Cell::new(0),
    };
    infer_checked_types(op, &cx).map_err(|error| error.in_op(op.schema().reported_name))
}

fn infer_checked_types(op: &Op, cx: &ShapeContext) -> Result<Types> {
    let mut first_operand = None;
    op.for_each_operand(|&operand| first_operand = first_operand.or(Some(operand)));
    if let Some(operand) = first_operand {
        op.schema().accepts.check(cx.ty(operand).dtype)?;
    }
    let mut types = op.apply_shape_rule(cx)?;
    for ty in &mut types {
        ty.check()?;
        for dim in ty.shape.iter_mut().filter(|dim| !is_simple(dim)) {
            *dim = cx.make_unknown_dim();
        }
    }
    Ok(types)
}

/// Whether the expression is within the size bound that keeps inference linear.
#[inline]
pub(crate) fn is_simple(dim: &Dim) -> bool {
    dim.as_static().is_some() || dim.complexity() <= 64
}

/// Normalises an axis that may be negative.
pub fn normalize_axis(axis: i64, rank: usize) -> Result<usize> {
    let index = if axis < 0 { axis + rank as i64 } else { axis };
    require!(
        (0..rank as i64).contains(&index),
        "axis {axis} is out of range for rank {rank}"
    );
    Ok(index as usize)
}

/// Returns whether each axis is in `axes`. An empty `axes` selects all of them.
pub fn get_axis_mask(axes: &[i64], rank: usize) -> Result<SmallVec<bool, 16>> {
    let mut set = smallvec::from_elem(axes.is_empty(), rank.max(1));
    for &axis in axes {
        set[normalize_axis(axis, rank.max(1))?] = true;
    }
    set.truncate(rank);
    Ok(set)
}

pub(crate) struct ShapeContext<'a> {
    context: &'a dyn InferenceContext,
    node: Option<usize>,
    unknown_dim_count: Cell<u32>,
}

impl<'a> ShapeContext<'a> {
    fn ty(&self, value: Value) -> &'a Type {
        self.context.ty(value)
    }

    fn make_unknown_dim(&self) -> Dim {
        static ANY: LazyLock<Dim> = LazyLock::new(|| Dim::unknown(u32::MAX, 0));
        let make_new_symbol = |node| {
            Dim::unknown(
                node as u32,
                self.unknown_dim_count
                    .replace(self.unknown_dim_count.get() + 1),
            )
        };
        self.node.map_or_else(|| ANY.clone(), make_new_symbol)
    }

    /// The entries of an `IntArray` operand. Each is `None` if it is not known yet.
    fn read_int_array(&self, value: Value, name: &str) -> Result<SmallVec<Option<Dim>, 8>> {
        let ty = self.ty(value);
        require!(
            ty.dtype.is_integer() && ty.rank() <= 1,
            "`{name}` must list integers, but is {ty}"
        );
        let count = ty
            .count()
            .as_static()
            .filter(|count| (0..=1024).contains(count));
        let count =
            count.ok_or_else(|| Error::new(format!("`{name}` must have a short, fixed length")))?;
        Ok(match self.context.get_symbolic_values(value) {
            Some(contents) => contents.into_iter().map(Some).collect(),
            None => smallvec::from_elem(None, count as usize),
        })
    }

    fn dims<const RANK: usize>(&self, value: Value, name: &str) -> Result<&'a [Dim; RANK]> {
        let ty = self.ty(value);
        let make_rank_error = |_| {
            Error::new(format!("`{name}` must have {RANK} axes, but is {ty}"))
                .with_invalid_operand(value)
        };
        ty.shape[..].try_into().map_err(make_rank_error)
    }

    /// The leading dimensions and the last one.
    fn split_last_dim(&self, value: Value, name: &str) -> Result<(&'a [Dim], &'a Dim)> {
        let split = self
            .ty(value)
            .shape
            .split_last()
            .map(|(last, leading)| (leading, last));
        split.ok_or_else(|| Error::new(format!("`{name}` must have at least one axis")))
    }

    fn check_same_dtype(
        &self,
        first: Value,
        others: impl IntoIterator<Item = Value>,
    ) -> Result<DType> {
        let dtype = self.ty(first).dtype;
        for other in others.into_iter().map(|other| self.ty(other).dtype) {
            require!(
                other == dtype,
                "the operands are {dtype} and {other}, but must have one dtype"
            );
        }
        Ok(dtype)
    }

    fn check_integers(&self, value: Value, name: &str) -> Result<&'a Type> {
        let ty = self.ty(value);
        require!(
            matches!(ty.dtype, DType::I32 | DType::I64),
            "`{name}` must be int32 or int64, not {}",
            ty.dtype
        );
        Ok(ty)
    }

    fn check_scalar(&self, value: Value, name: &str) -> Result<&'a Type> {
        let ty = self.ty(value);
        require!(
            ty.shape.iter().all(|dim| may_equal(dim, &1.into())),
            "`{name}` must be one number, but is {ty}"
        );
        Ok(ty)
    }

    /// Reads an operand that is a single integer.
    fn read_integer_operand(&self, value: Value, name: &str) -> Result<Dim> {
        self.check_scalar(value, name)?;
        Ok(self
            .read_int_array(value, name)?
            .pop()
            .flatten()
            .unwrap_or_else(|| self.make_unknown_dim()))
    }

    /// Checks a bias or a norm's weight, which half-precision data may keep in float32.
    fn check_vector(
        &self,
        value: Option<Value>,
        name: &str,
        dtype: DType,
        length: &Dim,
    ) -> Result<()> {
        let Some(ty) = value.map(|value| self.ty(value)) else {
            return Ok(());
        };
        let is_valid = ty.dtype == dtype || (dtype.is_half() && ty.dtype == DType::F32);
        require!(
            is_valid && may_equal(&ty.count(), length),
            "`{name}` must be {dtype}[{length}], but is {ty}"
        );
        Ok(())
    }
}

#[inline]
fn may_equal(x: &Dim, y: &Dim) -> bool {
    x.as_static().zip(y.as_static()).is_none_or(|(x, y)| x == y)
}

/// Requires two sizes to be equal, and returns the static one if there is one.
fn unify_dims(x: &Dim, y: &Dim, description: &str) -> Result<Dim> {
    require!(
        may_equal(x, y),
        "{description} must be equal, but are {x} and {y}"
    );
    Ok(if y.as_static().is_some() { y } else { x }.clone())
}

fn broadcast_shapes(x: &[Dim], y: &[Dim]) -> Result<Shape> {
    let (long, short) = if x.len() >= y.len() { (x, y) } else { (y, x) };
    let mut shape = Shape::from(long);
    for (dim, other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        let make_mismatch_error = || Error::new(format!("shapes {x:?} and {y:?} do not broadcast"));
        *dim = dim.broadcast(other).ok_or_else(make_mismatch_error)?;
    }
    Ok(shape)
}

/// Whether `from` can broadcast to `to` without changing the shape `to`.
fn may_broadcast_to(from: &[Dim], to: &[Dim]) -> bool {
    let is_valid =
        |(from, to): (&Dim, &Dim)| *from == 1 || may_equal(from, to) || from.as_static().is_none();
    from.len() <= to.len() && from.iter().rev().zip(to.iter().rev()).all(is_valid)
}

fn concat_dims(dtype: DType, parts: &[&[Dim]]) -> Type {
    Type::new(dtype, parts.iter().flat_map(|part| part.iter().cloned()))
}

pub(crate) trait IntoTypes {
    fn into_types(self) -> Types;
}

impl IntoTypes for Type {
    fn into_types(self) -> Types {
        [self].into()
    }
}

impl IntoTypes for Types {
    fn into_types(self) -> Types {
        self
    }
}
