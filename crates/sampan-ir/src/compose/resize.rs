//! Resizing, one axis at a time, as weighted sums of gathered pixels.

use super::vision::apply_in_either_layout;
use crate::ops::Interpolate;
use crate::{Builder, DType, Layout, Result, Sampling, Scalar, Value, build, fail, require};

pub fn interpolate(b: &mut Builder, op: &Interpolate) -> Result<Value> {
    require!(
        !op.antialias || (op.mode != Sampling::Nearest && b.ty(op.x).dtype.is_float()),
        "`antialias` needs floats, and a linear or cubic `mode`"
    );
    apply_in_either_layout(b, op.x, op.data_format, |b, x, layout| {
        let first = if layout == Layout::ChannelsFirst {
            2
        } else {
            1
        };
        let mut grids = Vec::new();
        for index in 0..b.ty(x).rank() - 2 {
            let length = b.size(x, first + index)?;
            let (count, step) = build_output_size_and_step(b, op, length, index)?;
            grids.push(AxisSampling {
                length,
                count,
                step,
            });
        }
        let is_copy = build_is_same_size(b, op, &grids)?;
        let dtype = b.ty(x).dtype;
        let needs_floats = op.mode != Sampling::Nearest && !dtype.is_float();
        let mut resized = b.convert(x, if needs_floats { DType::F32 } else { dtype })?;
        // The width is resized first, so that the larger intermediate is made by copying whole
        // rows.
        for (index, grid) in grids.into_iter().enumerate().rev() {
            resized = resize_axis(b, op, resized, first + index, grid, is_copy)?;
        }
        b.convert(resized, dtype)
    })
}

/// The input length, output length and sampling step of one axis.
struct AxisSampling {
    length: Value,
    count: Value,
    step: Value,
}

/// Builds the condition that no length changes, in which case Paddle copies the image whatever the
/// scale. Returns `None` if it is statically false.
fn build_is_same_size(
    b: &mut Builder,
    op: &Interpolate,
    grids: &[AxisSampling],
) -> Result<Option<Value>> {
    let factors = op
        .scale_factor
        .filter(|_| op.size.is_none())
        .and_then(|factors| b.get_constant(factors));
    let always_resizes = |factor: Scalar| !(1.0..2.0).contains(&factor.to_float());
    if factors.is_some_and(|factors| factors.view().scalars().any(always_resizes)) {
        return Ok(None);
    }
    let mut is_copy = b.scalar(true, DType::Bool)?;
    for grid in grids {
        let is_same = b.equal(grid.length, grid.count)?;
        is_copy = b.logical_and(is_copy, is_same)?;
    }
    Ok(Some(is_copy))
}

/// Reads the entry for one axis from a list that has one entry per axis, or one for all.
fn get_axis_entry(b: &mut Builder, list: Value, index: usize, dtype: DType) -> Result<Value> {
    let flat = b.flatten(list, 0, -1)?;
    let index = if b.ty(list).count() == 1 { 0 } else { index };
    match b
        .get_constant(list)
        .map(|list| list.view())
        .filter(|list| index < list.count())
    {
        Some(list) => b.scalar(list.get(index), dtype),
        None => b
            .gather(flat, index as i64, 0)
            .and_then(|entry| b.convert(entry, dtype)),
    }
}

/// Builds the output length of an axis and the sampling step in input pixels. The step is float32,
/// as in Paddle.
fn build_output_size_and_step(
    b: &mut Builder,
    op: &Interpolate,
    length: Value,
    index: usize,
) -> Result<(Value, Value)> {
    let input_length = b.cast(length, DType::F32)?;
    let (count, step) = match (op.size, op.scale_factor) {
        (Some(size), _) => {
            let count = get_axis_entry(b, size, index, DType::I64)?;
            (count, b.divide(input_length, count)?)
        }
        (None, Some(factor)) => {
            // Paddle multiplies in the factor's own precision, which was float32 until Paddle 3.
            let dtype = if b.ty(factor).dtype == DType::F32 {
                DType::F32
            } else {
                DType::F64
            };
            let factor = get_axis_entry(b, factor, index, dtype)?;
            // An integer factor keeps the size symbolic, so that the optimiser can reason about it.
            let count = match b
                .get_scalar(factor)
                .filter(|factor| factor.to_float().fract() == 0.0)
            {
                Some(integer_factor) => b.multiply(length, integer_factor.to_int())?,
                None => b
                    .multiply(length, factor)
                    .and_then(|count| b.cast(count, DType::I64))?,
            };
            (
                count,
                b.reciprocal(factor)
                    .and_then(|step| b.cast(step, DType::F32))?,
            )
        }
        (None, None) => fail!("it needs `size` or `scale_factor`"),
    };
    if op.antialias && !op.align_corners {
        return Ok((count, step));
    }
    let interval_count = b.subtract(count, 1)?;
    let span = b.subtract(input_length, 1)?;
    let step = if op.align_corners {
        b.divide(span, interval_count)?
    } else {
        step
    };
    let has_intervals = b.greater_than(interval_count, 0)?;
    Ok((count, b.r#where(has_intervals, step, 0.0)?))
}

fn resize_axis(
    b: &mut Builder,
    op: &Interpolate,
    x: Value,
    axis: usize,
    mut grid: AxisSampling,
    is_copy: Option<Value>,
) -> Result<Value> {
    if let Some(is_copy) = is_copy {
        grid.step = b.r#where(is_copy, 1.0, grid.step)?;
    }
    if op.mode == Sampling::Nearest {
        let rounding = if op.align_corners { 0.5 } else { 0.0 };
        let sources = build!(
            b,
            add(
                multiply(cast(build_range(grid.count), DType::F32), grid.step),
                rounding
            )
        )?;
        let indices = build!(
            b,
            minimum(cast(sources, DType::I64), subtract(grid.length, 1))
        )?;
        return b.gather(x, indices, axis as i64);
    }
    let [mut indices, weights] = if op.antialias {
        build_filter_taps(b, op, &grid)?
    } else {
        build_interpolation_taps(b, op, &grid)?
    };
    if let Some(is_copy) = is_copy {
        // A weight of 0 would turn an infinite neighbour into NaN.
        indices = build!(
            b,
            r#where(logical_and(is_copy, equal(weights, 0)), -1, indices)
        )?;
    }
    build!(
        b,
        weighted_gather(x, indices, cast_like(weights, x), axis as i64)
    )
}

/// Builds the indices and the weights of the two or four pixels around each sample.
fn build_interpolation_taps(
    b: &mut Builder,
    op: &Interpolate,
    grid: &AxisSampling,
) -> Result<[Value; 2]> {
    let is_cubic = op.mode == Sampling::Cubic;
    let is_centred = !op.align_corners && (is_cubic || op.align_mode == 0);
    let center = if is_centred { 0.5 } else { 0.0 };
    let outputs = build!(
        b,
        unsqueeze(cast(build_range(grid.count), DType::F32), &[1])
    )?;
    let mut sources = build!(
        b,
        subtract(scale(outputs, grid.step, center, false), center)
    )?;
    if !is_cubic {
        sources = b.relu(sources)?;
    }
    let offsets: &[f64] = if is_cubic {
        &[-1.0, 0.0, 1.0, 2.0]
    } else {
        &[0.0, 1.0]
    };
    let offsets = b.build_vector(offsets, DType::F32)?;
    let first = b.floor(sources)?;
    let distances = build!(b, abs(subtract(subtract(sources, first), offsets)))?;
    let indices = build!(
        b,
        clamp(
            cast(add(first, offsets), DType::I64),
            0,
            subtract(grid.length, 1)
        )
    )?;
    Ok([indices, evaluate_kernel(b, op.mode, distances, -0.75)?])
}

/// Like `build_interpolation_taps`, with a kernel that is widened by the step if that is above 1, and
/// normalised over the pixels inside the image, as in Pillow.
fn build_filter_taps(b: &mut Builder, op: &Interpolate, grid: &AxisSampling) -> Result<[Value; 2]> {
    let width = b.maximum(grid.step, 1.0)?;
    let radius = b.multiply(width, if op.mode == Sampling::Cubic { 2.0 } else { 1.0 })?;
    let outputs = build!(
        b,
        unsqueeze(cast(build_range(grid.count), DType::F32), &[1])
    )?;
    let centers = b.scale(outputs, grid.step, 0.5, false)?;
    let first = build!(
        b,
        cast(floor(add(subtract(centers, radius), 0.5)), DType::I64)
    )?;
    let tap_count = build!(b, scale(cast(ceil(radius), DType::I64), 2, 1, true))?;
    let indices = build!(b, add(first, build_range(tap_count)))?;
    let distances = build!(
        b,
        abs(divide(
            add(subtract(cast(indices, DType::F32), centers), 0.5),
            width
        ))
    )?;
    let weights = evaluate_kernel(b, op.mode, distances, -0.5)?;
    let is_used = build!(
        b,
        logical_and(is_in_range(indices, grid.length), not_equal(weights, 0))
    )?;
    let weights = b.r#where(is_used, weights, 0)?;
    Ok([
        b.r#where(is_used, indices, -1)?,
        build!(b, divide(weights, sum(weights, &[1], None, true)))?,
    ])
}

/// Evaluates the triangle kernel, or the cubic one whose slope at 1 is `slope` (Keys, 1981).
fn evaluate_kernel(b: &mut Builder, mode: Sampling, distances: Value, slope: f64) -> Result<Value> {
    if mode == Sampling::Linear {
        return build!(b, relu(subtract(1, distances)));
    }
    let mut evaluate_polynomial = |[leading, rest @ ..]: [f64; 4]| {
        let mut sum = b.scalar(leading, DType::F32)?;
        for coefficient in rest {
            sum = build!(b, add(multiply(sum, distances), coefficient))?;
        }
        Result::<_>::Ok(sum)
    };
    let near = evaluate_polynomial([slope + 2.0, -slope - 3.0, 0.0, 1.0])?;
    let far = evaluate_polynomial([slope, -5.0 * slope, 8.0 * slope, -4.0 * slope])?;
    build!(
        b,
        r#where(
            less_equal(distances, 1),
            near,
            r#where(less_than(distances, 2), far, 0)
        )
    )
}
