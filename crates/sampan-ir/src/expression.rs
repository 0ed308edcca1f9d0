//! Shorthand for building ops: nested calls, and the index arithmetic that many compositions share.

use crate::{Builder, DType, Operand, Result, Value, normalize_axis};

/// Builds nested calls of [`Builder`] methods from the inside out, and returns the outermost result.
/// Rust cannot nest the calls directly, since each borrows the builder.
///
/// ```
/// use sampan_ir::{Builder, DType, Type, build};
///
/// let b = &mut Builder::new();
/// let x = b.input("x", Type::fixed(DType::F32, &[3]));
/// let softplus = build!(b, log1p(exp(x)))?;
/// # Ok::<(), sampan_ir::Error>(())
/// ```
#[macro_export]
macro_rules! build {
    (@call $b:ident $method:ident [$($done:expr)*]) => { $b.$method($($done),*) };
    (@call $b:ident $method:ident [$($done:expr)*] Some($value:expr) $(, $($rest:tt)*)?) => {
        $crate::build!(@call $b $method [$($done)* Some($value)] $($($rest)*)?)
    };
    (@call $b:ident $method:ident [$($done:expr)*] $inner:ident($($args:tt)*) $(, $($rest:tt)*)?) => {{
        let operand = $crate::build!($b, $inner($($args)*))?;
        $crate::build!(@call $b $method [$($done)* operand] $($($rest)*)?)
    }};
    (@call $b:ident $method:ident [$($done:expr)*] $arg:expr $(, $($rest:tt)*)?) => {
        $crate::build!(@call $b $method [$($done)* $arg] $($($rest)*)?)
    };
    ($b:ident, $method:ident($($args:tt)*) $(,)?) => {
        $crate::build!(@call $b $method [] $($args)*)
    };
}

impl Builder {
    /// Returns the index of an axis of `x`, which may be negative.
    pub fn resolve_axis(&self, x: Value, axis: i64) -> Result<usize> {
        normalize_axis(axis, self.ty(x).rank())
    }

    /// Builds the size of an axis of `x`, which may be negative.
    pub fn build_size(&mut self, x: Value, axis: i64) -> Result<Value> {
        self.size(x, self.resolve_axis(x, axis)?)
    }

    /// Builds the size of each axis of `x`.
    pub fn list_sizes(&mut self, x: Value) -> Result<Vec<Operand>> {
        (0..self.ty(x).rank())
            .map(|axis| self.size(x, axis).map(Operand::from))
            .collect()
    }

    /// Builds the shape of `x`, with `sizes` in place of `axis`.
    pub fn replace_size(&mut self, x: Value, axis: i64, sizes: &[Operand]) -> Result<Vec<Operand>> {
        let axis = self.resolve_axis(x, axis)?;
        let mut shape = self.list_sizes(x)?;
        shape.splice(axis..=axis, sizes.iter().copied());
        Ok(shape)
    }

    /// Replaces `axis` with several axes.
    pub fn unflatten(&mut self, x: Value, axis: i64, sizes: &[Operand]) -> Result<Value> {
        build!(self, reshape(x, replace_size(x, axis, sizes)))
    }

    /// Moves one axis to another index, and keeps the order of the others.
    pub fn move_axis(&mut self, x: Value, source: i64, destination: i64) -> Result<Value> {
        let mut order: Vec<i64> = (0..self.ty(x).rank() as i64).collect();
        let moved = order.remove(self.resolve_axis(x, source)?);
        order.insert(self.resolve_axis(x, destination)?, moved);
        self.transpose(x, &order)
    }

    /// Builds the int64 vector from 0 up to `count`.
    pub fn build_range(&mut self, count: impl Into<Operand>) -> Result<Value> {
        self.arange(count, None, 1, Some(DType::I64))
    }

    /// Appends axes to `vector`, so that it broadcasts along `axis` of `x`.
    pub fn align_vector(&mut self, vector: Value, x: Value, axis: i64) -> Result<Value> {
        let trailing_count = self.ty(x).rank() - 1 - self.resolve_axis(x, axis)?;
        self.unsqueeze(vector, &vec![-1; trailing_count])
    }

    /// Builds each element's index along `axis`, in a shape that broadcasts to that of `x`.
    pub fn build_positions(&mut self, x: Value, axis: i64) -> Result<Value> {
        build!(
            self,
            align_vector(build_range(build_size(x, axis)), x, axis)
        )
    }

    /// Builds a constant vector.
    pub fn build_vector(&mut self, numbers: &[f64], dtype: DType) -> Result<Value> {
        let scalars = numbers.iter().map(|&number| number.into());
        self.constant(crate::Tensor::from_scalars(
            dtype,
            &[numbers.len()],
            scalars,
        )?)
    }

    /// Limits `x` to a range. If that is empty, `min` takes precedence.
    pub fn clamp(
        &mut self,
        x: Value,
        min: impl Into<Operand>,
        max: impl Into<Operand>,
    ) -> Result<Value> {
        build!(self, maximum(minimum(x, max), min))
    }

    /// Builds the condition `0 <= index < size`.
    pub fn is_in_range(&mut self, index: Value, size: impl Into<Operand>) -> Result<Value> {
        build!(
            self,
            logical_and(greater_equal(index, 0), less_than(index, size))
        )
    }

    /// Splits the last axis of `x` into two equal parts.
    pub fn split_halves(&mut self, x: Value) -> Result<[Value; 2]> {
        let half = build!(self, floor_divide(build_size(x, -1), 2))?;
        let parts = self.split(x, vec![Operand::from(half); 2], -1)?;
        Ok([parts[0], parts[1]])
    }

    /// Flattens all axes of `x`.
    pub fn flatten_all(&mut self, x: Value) -> Result<Value> {
        self.flatten(x, 0, -1)
    }

    /// Reshapes `x` to the shape of `other`.
    pub fn reshape_as(&mut self, x: Value, other: Value) -> Result<Value> {
        build!(self, reshape(x, shape(other)))
    }

    /// Builds the indices at which the vector `flags` holds.
    pub fn find_indices(&mut self, flags: Value) -> Result<Value> {
        build!(self, squeeze(nonzero(flags), &[1]))
    }

    /// Sorts along `axis`, and returns the elements and their indices. The sort is stable, and NaN
    /// is the largest.
    pub fn sort_ascending(&mut self, x: Value, axis: i64) -> Result<[Value; 2]> {
        build!(self, topk(x, build_size(x, axis), axis, false))
    }

    /// Inserts `value` before the first slice along `axis`, and drops the last slice.
    pub fn shift_forward(
        &mut self,
        x: Value,
        axis: i64,
        value: impl Into<Operand>,
    ) -> Result<Value> {
        let first = build!(self, full_like(slice(x, &[axis], [0], [1]), value, None))?;
        let extended = self.concat(&[first, x], axis)?;
        build!(self, slice(extended, &[axis], [0], build_size(x, axis)))
    }
}
