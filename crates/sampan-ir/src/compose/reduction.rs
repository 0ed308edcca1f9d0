use super::apply_in_float32;
use super::statistics::ensure_axis;
use crate::ops::{
    All, Any, Cummax, Cummin, Dist, LogSoftmax, Logsumexp, Nansum, Normalize, PNorm, Renorm, Var,
};
use crate::{Builder, Combiner, DType, Result, Value, build, get_axis_mask};

pub fn all(b: &mut Builder, op: &All) -> Result<Value> {
    let is_zero = b.logical_not(op.x)?;
    let has_zero = b.any(is_zero, &op.axis, op.keepdim)?;
    b.logical_not(has_zero)
}

pub fn any(b: &mut Builder, op: &Any) -> Result<Value> {
    let boolean = b.convert(op.x, DType::Bool)?;
    let count = b.sum(boolean, &op.axis, Some(DType::F32), op.keepdim)?;
    b.convert(count, DType::Bool)
}

/// Returns `x - max`, `max` and `logsumexp(x - max)`, where a non-finite `max` is replaced by 0.
fn build_stable_log_sum(b: &mut Builder, x: Value, axes: &[i64]) -> Result<[Value; 3]> {
    let max_value = b.max(x, axes, true)?;
    let finite = b.isfinite(max_value)?;
    let max_value = b.r#where(finite, max_value, 0.0)?;
    let max_value = b.stop_gradient(max_value)?;
    let shifted = b.subtract(x, max_value)?;
    let terms = b.exp(shifted)?;
    let total = b.sum(terms, axes, None, true)?;
    Ok([shifted, max_value, b.log(total)?])
}

pub fn logsumexp(b: &mut Builder, op: &Logsumexp) -> Result<Value> {
    apply_in_float32(b, op.x, |b, x| {
        let [_, max_value, log_sum] = build_stable_log_sum(b, x, &op.axis)?;
        let total = b.add(max_value, log_sum)?;
        if op.keepdim {
            Ok(total)
        } else {
            b.squeeze(total, &op.axis)
        }
    })
}

pub fn log_softmax(b: &mut Builder, op: &LogSoftmax) -> Result<Value> {
    apply_in_float32(b, op.x, |b, x| {
        let [shifted, _, total] = build_stable_log_sum(b, x, &[op.axis])?;
        b.subtract(shifted, total)
    })
}

/// Builds a root whose gradient at 0 is 0, as for Paddle's norms.
fn build_root(b: &mut Builder, x: Value, order: f64) -> Result<Value> {
    let is_zero = b.equal(x, 0.0)?;
    let detached = b.stop_gradient(x)?;
    let x = b.r#where(is_zero, detached, x)?;
    if order == 2.0 {
        b.sqrt(x)
    } else {
        b.pow(x, order.recip())
    }
}

pub fn p_norm(b: &mut Builder, op: &PNorm) -> Result<Value> {
    let sum = |b: &mut Builder, terms| b.sum(terms, &op.axis, None, op.keepdim);
    apply_in_float32(b, op.x, |b, x| {
        let magnitude = b.abs(x)?;
        match op.porder {
            0.0 => b.sign(magnitude).and_then(|ones| sum(b, ones)),
            1.0 => sum(b, magnitude),
            2.0 => b
                .square(x)
                .and_then(|squares| sum(b, squares))
                .and_then(|total| build_root(b, total, 2.0)),
            f64::INFINITY => b.max(magnitude, &op.axis, op.keepdim),
            f64::NEG_INFINITY => b.min(magnitude, &op.axis, op.keepdim),
            order => {
                let powers = b.pow(magnitude, order)?;
                sum(b, powers).and_then(|total| build_root(b, total, order))
            }
        }
    })
}

pub fn normalize(b: &mut Builder, op: &Normalize) -> Result<Value> {
    apply_in_float32(b, op.x, |b, x| {
        let norm = b.p_norm(x, op.p, &[op.axis], true)?;
        let divisor = b.maximum(norm, op.epsilon)?;
        b.divide(x, divisor)
    })
}

fn accumulate_with_indices(
    b: &mut Builder,
    x: Value,
    combiner: Combiner,
    axis: i64,
    dtype: DType,
) -> Result<[Value; 2]> {
    let elements = ensure_axis(b, x)?;
    let extremes = b.accumulate(elements, combiner, axis)?;
    let is_extreme = build!(b, logical_or(equal(elements, extremes), isnan(elements)))?;
    let positions = build!(
        b,
        r#where(
            is_extreme,
            convert(build_positions(elements, axis), dtype),
            0
        )
    )?;
    let indices = b.accumulate(positions, Combiner::Max, axis)?;
    Ok([b.reshape_as(extremes, x)?, b.reshape_as(indices, x)?])
}

pub fn cummax(b: &mut Builder, op: &Cummax) -> Result<[Value; 2]> {
    accumulate_with_indices(b, op.x, Combiner::Max, op.axis, op.dtype)
}

pub fn cummin(b: &mut Builder, op: &Cummin) -> Result<[Value; 2]> {
    accumulate_with_indices(b, op.x, Combiner::Min, op.axis, op.dtype)
}

pub fn nansum(b: &mut Builder, op: &Nansum) -> Result<Value> {
    build!(
        b,
        sum(
            masked_fill(op.x, isnan(op.x), 0),
            &op.axis,
            op.dtype,
            op.keepdim
        )
    )
}

pub fn var(b: &mut Builder, op: &Var) -> Result<Value> {
    apply_in_float32(b, op.x, |b, x| {
        let mut count = b.scalar(1, DType::I64)?;
        for (axis, is_reduced) in get_axis_mask(&op.axis, b.ty(x).rank())?
            .into_iter()
            .enumerate()
        {
            if is_reduced {
                count = build!(b, multiply(count, size(x, axis)))?;
            }
        }
        let deviations = build!(b, subtract(x, mean(x, &op.axis, true)))?;
        let divisor = build!(b, maximum(subtract(cast_like(count, x), op.correction), 0))?;
        build!(
            b,
            divide(sum(square(deviations), &op.axis, None, op.keepdim), divisor)
        )
    })
}

pub fn dist(b: &mut Builder, op: &Dist) -> Result<Value> {
    build!(b, p_norm(subtract(op.x, op.y), op.p, &[], false))
}

pub fn renorm(b: &mut Builder, op: &Renorm) -> Result<Value> {
    let kept_axis = b.resolve_axis(op.x, op.axis)? as i64;
    // The extra axis keeps the list from being empty, which would select every axis.
    let slices = b.unsqueeze(op.x, &[-1])?;
    let axes: Vec<i64> = (0..b.ty(slices).rank() as i64)
        .filter(|&axis| axis != kept_axis)
        .collect();
    let norms = build!(b, squeeze(p_norm(slices, op.p, &axes, true), &[-1]))?;
    let factors = build!(
        b,
        r#where(
            greater_than(norms, op.max_norm),
            divide(op.max_norm, norms),
            1
        )
    )?;
    b.multiply(op.x, factors)
}
