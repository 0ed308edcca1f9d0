use super::arithmetic::convert_to_scalar;
use crate::ops::{
    BroadcastTensors, ExpandAs, Flip, Full, FullLike, Linspace, Logspace, Multiplex, Pad,
    RepeatByCounts, RepeatInterleave, Roll, Slice, Stack, Tril, Triu, Unstack, WeightedGather,
};
use crate::{Border, Builder, DType, Result, Value, Values, build, fail, normalize_axis, require};

pub fn full(b: &mut Builder, op: &Full) -> Result<Value> {
    let value = convert_to_scalar(b, op.fill_value, op.dtype)?;
    b.expand(value, op.shape)
}

pub fn full_like(b: &mut Builder, op: &FullLike) -> Result<Value> {
    let shape = b.shape(op.x)?;
    let dtype = op.dtype.unwrap_or(b.ty(op.x).dtype);
    b.full(shape, op.fill_value, dtype)
}

pub fn linspace(b: &mut Builder, op: &Linspace) -> Result<Value> {
    let start = convert_to_scalar(b, op.start, DType::F64)?;
    let stop = convert_to_scalar(b, op.stop, DType::F64)?;
    let count = convert_to_scalar(b, op.num, DType::I64)?;
    let span = b.subtract(stop, start)?;
    let interval_count = b.subtract(count, 1)?;
    let interval_count = b.maximum(interval_count, 1)?;
    let steps = b.arange(count, None, 1, Some(DType::F64))?;
    let offsets = b.multiply(steps, span)?;
    let offsets = b.divide(offsets, interval_count)?;
    let points = b.add(offsets, start)?;
    b.convert(points, op.dtype)
}

pub fn roll(b: &mut Builder, op: &Roll) -> Result<Value> {
    require!(
        op.shifts.len() == op.axis.len().max(1),
        "there must be one shift for each axis"
    );
    if op.axis.is_empty() {
        let shape = b.shape(op.x)?;
        let flat = b.flatten(op.x, 0, -1)?;
        let rolled = b.roll(flat, &op.shifts, &[0])?;
        return b.reshape(rolled, shape);
    }
    let mut x = op.x;
    for (&shift, &axis) in op.shifts.iter().zip(&op.axis) {
        let size = b.size(x, normalize_axis(axis, b.ty(x).rank())?)?;
        let positions = b.arange(size, None, 1, None)?;
        let shifted = b.subtract(positions, shift)?;
        let sources = b.remainder(shifted, size)?;
        x = b.gather(x, sources, axis)?;
    }
    Ok(x)
}

pub fn pad(b: &mut Builder, op: &Pad) -> Result<Value> {
    let rank = b.ty(op.x).rank();
    require!(
        b.ty(op.pad).count() == 2 * rank as i64,
        "`pad` must have two sizes for each of {rank} axes"
    );
    let sizes = b.convert(op.pad, DType::I64)?;
    let mut x = op.x;
    for axis in 0..rank {
        let before = b.gather(sizes, 2 * axis as i64, 0)?;
        let after = b.gather(sizes, 2 * axis as i64 + 1, 0)?;
        let static_sizes = [before, after].map(|size| b.get_integers(size).map(|size| size[0]));
        require!(
            static_sizes.iter().flatten().all(|&size| size >= 0),
            "`pad` must not be negative"
        );
        if static_sizes != [Some(0); 2] {
            x = pad_axis(b, op, x, axis, [before, after])?;
        }
    }
    Ok(x)
}

fn pad_axis(
    b: &mut Builder,
    op: &Pad,
    x: Value,
    axis: usize,
    [before, after]: [Value; 2],
) -> Result<Value> {
    if op.mode == Border::Constant {
        let dtype = b.ty(x).dtype;
        let mut build_border = |size: Value| {
            let shape = b.replace_size(x, axis as i64, &[size.into()])?;
            b.full(shape, op.value, dtype)
        };
        let parts = [build_border(before)?, x, build_border(after)?];
        return b.concat(&parts, axis as i64);
    }
    let length = b.size(x, axis)?;
    let first = b.subtract(0, before)?;
    let end = b.add(length, after)?;
    let last = b.subtract(length, 1)?;
    let indices = b.arange(first, Some(end), 1, None)?;
    let sources = match op.mode {
        Border::Circular => b.remainder(indices, length)?,
        Border::Reflect => {
            let reflected = b.abs(indices)?;
            let from_end = b.subtract(last, reflected)?;
            let from_end = b.abs(from_end)?;
            b.subtract(last, from_end)?
        }
        _ => {
            let clamped = b.minimum(indices, last)?;
            b.relu(clamped)?
        }
    };
    b.gather(x, sources, axis as i64)
}

pub fn repeat_interleave(b: &mut Builder, op: &RepeatInterleave) -> Result<Value> {
    let x = if op.axis.is_some() {
        op.x
    } else {
        b.flatten(op.x, 0, -1)?
    };
    let axis = normalize_axis(op.axis.unwrap_or(0), b.ty(x).rank())? as i64;
    let unsqueezed = b.unsqueeze(x, &[axis + 1])?;
    let shape = b.replace_size(unsqueezed, axis + 1, &[op.repeats.into()])?;
    let repeated = b.expand(unsqueezed, shape)?;
    b.flatten(repeated, axis, axis + 1)
}

pub fn expand_as(b: &mut Builder, op: &ExpandAs) -> Result<Value> {
    let shape = b.shape(op.y)?;
    b.expand(op.x, shape)
}

pub fn slice(b: &mut Builder, op: &Slice) -> Result<Value> {
    b.strided_slice(
        op.input,
        &op.axes,
        op.starts,
        op.ends,
        vec![1; op.axes.len()],
    )
}

pub fn flip(b: &mut Builder, op: &Flip) -> Result<Value> {
    let repeat_per_axis = |value: i64| vec![value; op.axis.len()];
    b.strided_slice(
        op.x,
        &op.axis,
        repeat_per_axis(-1),
        repeat_per_axis(i64::MIN),
        repeat_per_axis(-1),
    )
}

pub fn stack(b: &mut Builder, op: &Stack) -> Result<Value> {
    let parts =
        op.x.iter()
            .map(|&part| b.unsqueeze(part, &[op.axis]))
            .collect::<Result<Vec<_>>>()?;
    b.concat(&parts, op.axis)
}

pub fn unstack(b: &mut Builder, op: &Unstack) -> Result<Values> {
    let ty = b.ty(op.x);
    let Some(count) = ty.shape[normalize_axis(op.axis, ty.rank())?].as_static() else {
        fail!("axis {} of {ty} must have a fixed size", op.axis)
    };
    let count = b.scalar(count, DType::I64)?;
    let parts = b.split(op.x, count, op.axis)?;
    parts
        .into_iter()
        .map(|part| b.squeeze(part, &[op.axis]))
        .collect()
}

/// Builds `column - row` for each element of the last two axes.
pub(super) fn build_diagonal_offsets(b: &mut Builder, x: Value) -> Result<Value> {
    let Some(row_axis) = b.ty(x).rank().checked_sub(2) else {
        fail!("`x` must have at least two axes")
    };
    let mut positions = |axis| {
        let size = b.size(x, axis)?;
        b.arange(size, None, 1, None)
    };
    let rows = positions(row_axis)?;
    let columns = positions(row_axis + 1)?;
    let rows = b.unsqueeze(rows, &[1])?;
    b.subtract(columns, rows)
}

pub fn tril(b: &mut Builder, op: &Tril) -> Result<Value> {
    let diagonals = build_diagonal_offsets(b, op.x)?;
    let above = b.greater_than(diagonals, op.diagonal)?;
    b.masked_fill(op.x, above, 0)
}

pub fn triu(b: &mut Builder, op: &Triu) -> Result<Value> {
    let diagonals = build_diagonal_offsets(b, op.x)?;
    let below = b.less_than(diagonals, op.diagonal)?;
    b.masked_fill(op.x, below, 0)
}

pub fn logspace(b: &mut Builder, op: &Logspace) -> Result<Value> {
    let base = convert_to_scalar(b, op.base, DType::F64)?;
    build!(
        b,
        convert(
            pow(base, linspace(op.start, op.stop, op.num, DType::F64)),
            op.dtype
        )
    )
}

pub fn repeat_by_counts(b: &mut Builder, op: &RepeatByCounts) -> Result<Value> {
    let counts = build!(b, convert(flatten_all(op.counts), DType::I64))?;
    let counts = build!(b, expand(counts, build_size(op.x, op.axis)))?;
    // A negative count makes the total negative, which no shape accepts.
    let terms = build!(
        b,
        r#where(less_than(counts, 0), i64::from(i32::MIN), counts)
    )?;
    let positions = build!(b, zeros(sum(terms, &[], None, false), DType::I64))?;
    let positions = b.build_positions(positions, 0)?;
    let sources = build!(b, searchsorted(cumsum(counts, None), positions, true))?;
    b.gather(op.x, sources, op.axis)
}

pub fn broadcast_tensors(b: &mut Builder, op: &BroadcastTensors) -> Result<Values> {
    // Only its shape is used, so it is never computed.
    let mut common = b.scalar(false, DType::Bool)?;
    for &tensor in &op.input {
        common = b.logical_or(common, tensor)?;
    }
    op.input
        .iter()
        .map(|&tensor| b.expand_as(tensor, common))
        .collect()
}

pub fn multiplex(b: &mut Builder, op: &Multiplex) -> Result<Value> {
    let candidates = b.stack(&op.inputs, 0)?;
    let choices = build!(b, convert(flatten_all(op.index), DType::I64))?;
    let coordinates = [choices, b.build_positions(choices, 0)?];
    build!(b, gather_nd(candidates, stack(&coordinates, 1)))
}

pub fn weighted_gather(b: &mut Builder, op: &WeightedGather) -> Result<Value> {
    let axis = b.resolve_axis(op.x, op.axis)?;
    let trailing_axes = vec![-1; b.ty(op.x).rank() - 1 - axis];
    let slices = build!(b, gather(op.x, maximum(op.index, 0), axis as i64))?;
    let terms = build!(b, multiply(slices, unsqueeze(op.weight, &trailing_axes)))?;
    let is_skipped = build!(b, unsqueeze(less_than(op.index, 0), &trailing_axes))?;
    let term_axis = (axis + b.ty(op.index).rank() - 1) as i64;
    build!(
        b,
        sum(masked_fill(terms, is_skipped, 0), &[term_axis], None, false)
    )
}
