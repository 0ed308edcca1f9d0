//! Order statistics, distinct elements and counts, in terms of sorting and scattering.

use super::arithmetic::convert_to_scalar;
use crate::ops::{Bincount, Histogram, Kthvalue, Median, Mode, Unique, UniqueConsecutive};
use crate::{Builder, Combiner, DType, Result, Value, build, fail, get_axis_mask, require};

/// Gives a 0-D tensor the one axis that a reduction of it may name.
pub(super) fn ensure_axis(b: &mut Builder, x: Value) -> Result<Value> {
    if b.ty(x).rank() == 0 {
        b.flatten_all(x)
    } else {
        Ok(x)
    }
}

pub fn kthvalue(b: &mut Builder, op: &Kthvalue) -> Result<[Value; 2]> {
    require!(op.k > 0, "`k` must be positive, got {}", op.k);
    let keepdim = op.keepdim && b.ty(op.x).rank() > 0;
    let x = ensure_axis(b, op.x)?;
    let mut results = b.topk(x, op.k, op.axis, false)?;
    for result in &mut results {
        *result = b.gather(*result, op.k - 1, op.axis)?;
        if keepdim {
            *result = b.unsqueeze(*result, &[op.axis])?;
        }
    }
    Ok(results)
}

pub fn median(b: &mut Builder, op: &Median) -> Result<[Value; 2]> {
    let averages = match &*op.mode {
        "avg" => true,
        "min" => false,
        other => fail!("`mode` must be avg or min, got {other:?}"),
    };
    let is_reduced = get_axis_mask(&op.axis, b.ty(op.x).rank())?;
    let axes = 0..is_reduced.len() as i64;
    let (reduced, kept): (Vec<_>, Vec<_>) = axes.partition(|&axis| is_reduced[axis as usize]);
    let order = [&kept[..], &reduced].concat();
    let rows = build!(
        b,
        flatten(
            unsqueeze(transpose(op.x, &order), &[-1]),
            kept.len() as i64,
            -1
        )
    )?;

    let [sorted, sources] = b.sort_ascending(rows, -1)?;
    let length = b.build_size(rows, -1)?;
    let number_count = build!(b, subtract(length, sum(isnan(rows), &[-1], None, true)))?;
    let mut lower = build!(b, floor_divide(relu(subtract(number_count, 1)), 2))?;
    let mut upper = b.floor_divide(number_count, 2)?;
    if !op.ignores_nan {
        // The first NaN follows the numbers.
        let has_nan = b.less_than(number_count, length)?;
        lower = b.r#where(has_nan, number_count, lower)?;
        upper = b.r#where(has_nan, number_count, upper)?;
    }
    let mut out = b.take_along_axis(sorted, lower, -1)?;
    let mut positions = lower;
    if averages {
        let pair_sum = build!(b, add(out, take_along_axis(sorted, upper, -1)))?;
        let mean = build!(b, cast_like(divide(pair_sum, 2), out))?;
        out = build!(b, r#where(equal(lower, upper), out, mean))?;
        positions = b.concat(&[lower, upper], -1)?;
    }
    let mut indices = b.take_along_axis(sources, positions, -1)?;
    if op.ignores_nan {
        indices = build!(b, r#where(equal(number_count, 0), -1, indices))?;
    }
    if !averages {
        indices = b.squeeze(indices, &[-1])?;
    }
    let restored_axes = if op.keepdim { &reduced[..] } else { &[] };
    Ok([
        build!(b, unsqueeze(squeeze(out, &[-1]), restored_axes))?,
        b.unsqueeze(indices, restored_axes)?,
    ])
}

pub fn mode(b: &mut Builder, op: &Mode) -> Result<[Value; 2]> {
    let keepdim = op.keepdim && b.ty(op.x).rank() > 0;
    let x = ensure_axis(b, op.x)?;
    let mut results = b.sort_ascending(x, op.axis)?;
    let positions = b.build_positions(x, op.axis)?;
    let starts_run = build!(
        b,
        not_equal(results[0], shift_forward(results[0], op.axis, 0))
    )?;
    let run_starts = build!(
        b,
        accumulate(r#where(starts_run, positions, 0), Combiner::Max, op.axis)
    )?;
    let run_lengths = b.subtract(positions, run_starts)?;
    let longest_run_end = b.argmax(run_lengths, Some(op.axis), true, DType::I64)?;
    for result in &mut results {
        *result = b.take_along_axis(*result, longest_run_end, op.axis)?;
        if !keepdim {
            *result = b.squeeze(*result, &[op.axis])?;
        }
    }
    Ok(results)
}

/// Returns the tensor and the axis whose slices are compared, and those slices as rows.
fn view_slices(b: &mut Builder, x: Value, axis: Option<i64>) -> Result<(Value, i64, Value)> {
    let x = if axis.is_some() { x } else { b.flatten_all(x)? };
    let axis = axis.unwrap_or(0);
    let rows = build!(b, flatten(unsqueeze(move_axis(x, axis, 0), &[1]), 1, -1))?;
    Ok((x, axis, rows))
}

/// Returns the first index of each run of equal rows, each row's run, and each run's length.
fn find_runs(b: &mut Builder, rows: Value) -> Result<[Value; 3]> {
    let row_count = b.size(rows, 0)?;
    let differs = build!(
        b,
        any(not_equal(rows, shift_forward(rows, 0, 0)), &[1], false)
    )?;
    let starts_run = build!(b, logical_or(differs, equal(build_range(row_count), 0)))?;
    let starts = b.find_indices(starts_run)?;
    let runs = build!(b, subtract(cumsum(cast(starts_run, DType::I64), None), 1))?;
    let lengths = build!(
        b,
        index_add(zeros_like(starts, None), runs, 0, scalar(1, DType::I64))
    )?;
    Ok([starts, runs, lengths])
}

/// Returns the stable lexicographic order of `rows`, by sorting on each column from the last.
fn sort_rows(b: &mut Builder, rows: Value) -> Result<Value> {
    if b.ty(rows).shape[1] == 1 {
        return Ok(build!(b, sort_ascending(flatten_all(rows), 0))?[1]);
    }
    let order = b
        .build_positions(rows, 0)
        .and_then(|order| b.flatten_all(order))?;
    let columns = b.transpose(rows, &[1, 0])?;
    let results = b.build_scan(&[order], &[columns], &[], true, |b, [state, slices, _]| {
        let [_, positions] = build!(b, sort_ascending(gather(slices[0], state[0], 0), 0))?;
        Ok(vec![b.gather(state[0], positions, 0)?])
    })?;
    Ok(results[1])
}

pub fn unique(b: &mut Builder, op: &Unique) -> Result<[Value; 4]> {
    let (x, axis, rows) = view_slices(b, op.x, op.axis)?;
    let order = sort_rows(b, rows)?;
    let sorted_rows = b.gather(rows, order, 0)?;
    let [starts, runs, lengths] = find_runs(b, sorted_rows)?;
    let first_indices = b.gather(order, starts, 0)?;
    Ok([
        b.gather(x, first_indices, axis)?,
        b.convert(first_indices, op.dtype)?,
        build!(
            b,
            convert(index_write(runs, order, 0, runs, false), op.dtype)
        )?,
        b.convert(lengths, op.dtype)?,
    ])
}

pub fn unique_consecutive(b: &mut Builder, op: &UniqueConsecutive) -> Result<[Value; 4]> {
    let (x, axis, rows) = view_slices(b, op.x, op.axis)?;
    let [starts, runs, lengths] = find_runs(b, rows)?;
    Ok([
        b.gather(x, starts, axis)?,
        b.convert(starts, op.dtype)?,
        b.convert(runs, op.dtype)?,
        b.convert(lengths, op.dtype)?,
    ])
}

/// Builds one more than the largest of `ids`, and at least `min_count`.
pub(super) fn count_bins(b: &mut Builder, ids: Value, min_count: Value) -> Result<Value> {
    let max_id_lower_bound = build!(b, flatten_all(subtract(convert(min_count, DType::I64), 1)))?;
    let parts = [b.convert(ids, DType::I64)?, max_id_lower_bound];
    build!(b, add(max(concat(&parts, 0), &[], false), 1))
}

pub fn bincount(b: &mut Builder, op: &Bincount) -> Result<Value> {
    let min_count = convert_to_scalar(b, op.minlength, DType::I64)?;
    let bin_count = count_bins(b, op.x, min_count)?;
    let weights = match op.weights {
        Some(weights) if b.ty(weights).dtype == DType::F32 => weights,
        Some(weights) => b.convert(weights, DType::F64)?,
        None => b.ones_like(op.x, Some(DType::I64))?,
    };
    b.segment_reduce(weights, op.x, bin_count, "add")
}

pub fn histogram(b: &mut Builder, op: &Histogram) -> Result<Value> {
    require!(op.bins > 0, "`bins` must be positive, got {}", op.bins);
    require!(
        op.min <= op.max,
        "`min` is {}, above `max`, which is {}",
        op.min,
        op.max
    );
    let x = b.flatten_all(op.input)?;
    let dtype = b.ty(x).dtype;
    let mut low = b.scalar(op.min, dtype)?;
    let mut high = b.scalar(op.max, dtype)?;
    if b.get_scalar(low) == b.get_scalar(high) {
        // The extra element gives an empty input a range.
        let with_zero = [x, b.zeros([1], dtype)?];
        let length = build!(b, maximum(size(x, 0), 1))?;
        let elements = build!(b, slice(concat(&with_zero, 0), &[0], [0], length))?;
        low = b.min(elements, &[], false)?;
        high = b.max(elements, &[], false)?;
        let margin = build!(b, convert(equal(low, high), dtype))?;
        low = b.subtract(low, margin)?;
        high = b.add(high, margin)?;
    }
    let span = b.subtract(high, low)?;
    let scaled = build!(b, multiply(subtract(x, low), op.bins))?;
    let bins = build!(
        b,
        minimum(convert(trunc_divide(scaled, span), DType::I64), op.bins - 1)
    )?;
    let is_inside = build!(b, logical_and(greater_equal(x, low), less_equal(x, high)))?;
    let weights = match op.weight {
        Some(weight) => build!(b, convert(flatten_all(weight), DType::F32))?,
        None => b.ones_like(x, Some(if op.density { DType::F32 } else { DType::I64 }))?,
    };
    let counts = build!(
        b,
        segment_reduce(
            r#where(is_inside, weights, 0),
            r#where(is_inside, bins, 0),
            op.bins,
            "add"
        )
    )?;
    if !op.density {
        return Ok(counts);
    }
    let total = build!(
        b,
        multiply(sum(counts, &[], None, false), convert(span, DType::F32))
    )?;
    build!(b, multiply(counts, divide(op.bins, total)))
}
