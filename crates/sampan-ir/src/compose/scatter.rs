//! Ops that write into a tensor, in terms of `index_write`.

use crate::ops::{
    IndexPut, MaskedSelect, PutAlongAxis, Scatter, ScatterNdAdd, ScatterReduce, SegmentReduce,
    SliceScatter,
};
use crate::{Builder, Combiner, DType, Result, Value, build, fail, normalize_axis};

pub fn scatter(b: &mut Builder, op: &Scatter) -> Result<Value> {
    let index = b.flatten(op.index, 0, -1)?;
    if op.overwrite {
        return b.index_write(op.x, index, 0, op.updates, false);
    }
    let zero = b.scalar(0, b.ty(op.x).dtype)?;
    let cleared = b.index_write(op.x, index, 0, zero, false)?;
    b.index_write(cleared, index, 0, op.updates, true)
}

/// Builds the row indices of `x`, reshaped to `shape`.
fn build_row_indices(b: &mut Builder, x: Value, shape: Value) -> Result<Value> {
    let count = b.size(x, 0)?;
    let row_indices = b.arange(count, None, 1, None)?;
    b.reshape(row_indices, shape)
}

/// Calls `update` with the flattened `x`, the indices in it of the elements that `select` selects
/// from a tensor shaped like `x`, and a value for each.
fn update_where(
    b: &mut Builder,
    x: Value,
    values: Value,
    select: impl FnOnce(&mut Builder, Value) -> Result<Value>,
    update: impl FnOnce(&mut Builder, [Value; 3]) -> Result<Value>,
) -> Result<Value> {
    let shape = b.shape(x)?;
    let flat = b.flatten_all(x)?;
    let indices =
        build_row_indices(b, flat, shape).and_then(|row_indices| select(b, row_indices))?;
    let values = b.convert(values, b.ty(x).dtype)?;
    let values = build!(b, flatten_all(expand_as(values, indices)))?;
    let indices = b.flatten_all(indices)?;
    let updated = update(b, [flat, indices, values])?;
    b.reshape(updated, shape)
}

/// Writes `values` to the elements that `select` selects from a tensor shaped like `x`.
pub(super) fn write_where(
    b: &mut Builder,
    x: Value,
    values: Value,
    accumulate: bool,
    select: impl FnOnce(&mut Builder, Value) -> Result<Value>,
) -> Result<Value> {
    update_where(b, x, values, select, |b, [flat, indices, values]| {
        b.index_write(flat, indices, 0, values, accumulate)
    })
}

/// Reduces the rows of `values` into the rows of `x` that `indices` names.
fn reduce_rows(
    b: &mut Builder,
    [x, indices, values]: [Value; 3],
    reduction: &str,
    includes_self: bool,
) -> Result<Value> {
    let dtype = b.ty(x).dtype;
    let combiner = match reduction {
        "add" | "mean" => None,
        "mul" | "multiply" => Some(Combiner::Product),
        "max" | "amax" => Some(Combiner::Max),
        "min" | "amin" => Some(Combiner::Min),
        other => fail!("`reduce` must be add, mean, mul, amax or amin, got {other:?}"),
    };
    let mut initial = x;
    if !includes_self {
        let identity = match combiner {
            None => b.scalar(0, dtype)?,
            Some(Combiner::Product) => b.scalar(1, dtype)?,
            // An extremum is unchanged if one of its terms is repeated.
            Some(_) => values,
        };
        initial = b.index_write(x, indices, 0, identity, false)?;
    }
    if let Some(combiner) = combiner {
        return b.index_combine(initial, indices, 0, values, combiner);
    }
    let sums = b.index_add(initial, indices, 0, values)?;
    if reduction == "add" {
        return Ok(sums);
    }
    let initial_counts = build!(b, full(size(x, 0), includes_self, dtype))?;
    let counts = build!(b, index_add(initial_counts, indices, 0, scalar(1, dtype)))?;
    let divisors = build!(b, align_vector(maximum(counts, 1), x, 0))?;
    if dtype.is_integer() {
        b.trunc_divide(sums, divisors)
    } else {
        b.divide(sums, divisors)
    }
}

pub fn scatter_reduce(b: &mut Builder, op: &ScatterReduce) -> Result<Value> {
    update_where(
        b,
        op.arr,
        op.values,
        |b, element_indices| b.take_along_axis(element_indices, op.indices, op.axis),
        |b, operands| reduce_rows(b, operands, &op.reduce, op.include_self),
    )
}

pub fn segment_reduce(b: &mut Builder, op: &SegmentReduce) -> Result<Value> {
    let dtype = b.ty(op.x).dtype;
    let zeros = build!(b, zeros(replace_size(op.x, 0, &[op.count.into()]), dtype))?;
    let ids = build!(
        b,
        flatten_all(ensure_non_negative(op.ids, "an id is negative"))
    )?;
    reduce_rows(b, [zeros, ids, op.x], &op.reduce, op.reduce == "add")
}

pub fn index_put(b: &mut Builder, op: &IndexPut) -> Result<Value> {
    let mut coordinates = Vec::new();
    for &index in &op.indices {
        if b.ty(index).dtype == DType::Bool {
            coordinates.extend(build!(b, unstack(nonzero(index), 1))?);
        } else {
            coordinates.push(b.convert(index, DType::I64)?);
        }
    }
    let coordinates = b.broadcast_tensors(&coordinates)?;
    let index = b.stack(&coordinates, -1)?;
    write_slices(b, op.x, index, op.value, op.accumulate)
}

pub fn scatter_nd_add(b: &mut Builder, op: &ScatterNdAdd) -> Result<Value> {
    write_slices(b, op.x, op.index, op.updates, true)
}

/// Writes `updates` to the slices of `x` whose leading coordinates are the rows of `index`.
fn write_slices(
    b: &mut Builder,
    x: Value,
    index: Value,
    updates: Value,
    accumulate: bool,
) -> Result<Value> {
    let selected = b.gather_nd(x, index)?;
    let shape = b.shape(x)?;
    let updates = b.convert(updates, b.ty(x).dtype)?;
    let updates = b.expand_as(updates, selected)?;
    let leading = b.ty(index).rank() as i64 - 1;
    let depth = leading + b.ty(x).rank() as i64 - b.ty(selected).rank() as i64;
    let mut rows = |x, axes| b.unsqueeze(x, &[0]).and_then(|x| b.flatten(x, 0, axes));
    let slices = rows(x, depth)?;
    let updates = rows(updates, leading)?;
    let grid = b.slice(shape, &[0], [0], [depth])?;
    let row_indices = build_row_indices(b, slices, grid)?;
    let indices = b.gather_nd(row_indices, index)?;
    let indices = b.flatten(indices, 0, -1)?;
    let written = b.index_write(slices, indices, 0, updates, accumulate)?;
    b.reshape(written, shape)
}

pub fn put_along_axis(b: &mut Builder, op: &PutAlongAxis) -> Result<Value> {
    write_where(b, op.arr, op.values, op.accumulate, |b, element_indices| {
        b.take_along_axis(element_indices, op.indices, op.axis)
    })
}

pub fn slice_scatter(b: &mut Builder, op: &SliceScatter) -> Result<Value> {
    let [axis] = op.axes[..] else {
        return write_where(b, op.x, op.value, false, |b, element_indices| {
            b.strided_slice(element_indices, &op.axes, op.starts, op.ends, op.strides)
        });
    };
    let size = b.size(op.x, normalize_axis(axis, b.ty(op.x).rank())?)?;
    let positions = b.arange(size, None, 1, None)?;
    let index = b.strided_slice(positions, &[0], op.starts, op.ends, op.strides)?;
    let value = b.convert(op.value, b.ty(op.x).dtype)?;
    b.index_write(op.x, index, axis, value, false)
}

pub fn masked_select(b: &mut Builder, op: &MaskedSelect) -> Result<Value> {
    // Only its shape is used, so it is never computed.
    let broadcast = b.r#where(op.mask, op.x, op.x)?;
    let x = b.expand_as(op.x, broadcast)?;
    let mask = b.expand_as(op.mask, broadcast)?;
    let mask = b.flatten(mask, 0, -1)?;
    let indices = b.nonzero(mask)?;
    let indices = b.flatten(indices, 0, -1)?;
    let flat = b.flatten(x, 0, -1)?;
    b.gather(flat, indices, 0)
}
