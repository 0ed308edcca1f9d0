//! Less common functions of single elements.

use std::f64::consts::PI;

use super::arithmetic::convert_to_scalar;
use crate::ops::{BitwiseRightShift, Isclose, Logit, Polygamma, Stanh};
use crate::{Builder, DType, Result, Value, build, fail, require};

pub fn polygamma(b: &mut Builder, op: &Polygamma) -> Result<Value> {
    // 171! overflows float64.
    require!(
        (0..=170).contains(&op.n),
        "`n` must be from 0 to 170, got {}",
        op.n
    );
    if op.n == 0 {
        return b.digamma(op.x);
    }
    let factor = -(1..=op.n).map(|term| -term as f64).product::<f64>();
    build!(b, multiply(zeta(op.n + 1, op.x), factor))
}

pub fn i0(b: &mut Builder, x: Value) -> Result<Value> {
    build!(b, multiply(i0e(x), exp(abs(x))))
}

pub fn i1(b: &mut Builder, x: Value) -> Result<Value> {
    build!(b, multiply(i1e(x), exp(abs(x))))
}

pub fn logit(b: &mut Builder, op: &Logit) -> Result<Value> {
    let mut x = op.x;
    if op.eps != 0.0 {
        x = b.clamp(x, op.eps, 1.0 - op.eps)?;
    }
    build!(b, log(divide(x, subtract(1, x))))
}

pub fn stanh(b: &mut Builder, op: &Stanh) -> Result<Value> {
    build!(b, multiply(tanh(multiply(op.x, op.scale_a)), op.scale_b))
}

pub fn angle(b: &mut Builder, x: Value) -> Result<Value> {
    if b.ty(x).dtype.is_complex() {
        return build!(b, atan2(imag(x), real(x)));
    }
    build!(b, maximum(0.0, multiply(sign(x), -PI)))
}

pub fn bitwise_right_shift(b: &mut Builder, op: &BitwiseRightShift) -> Result<Value> {
    let shifted = b.shift_right(op.x, op.y)?;
    let dtype = b.ty(op.x).dtype;
    if op.is_arithmetic || dtype == DType::U8 {
        return Ok(shifted);
    }
    let bit_count = 8 * dtype.size() as i64;
    let mask = build!(b, bitwise_not(shift_left(-1, subtract(bit_count, op.y))))?;
    build!(
        b,
        r#where(is_in_range(op.y, bit_count), bitwise_and(shifted, mask), 0)
    )
}

/// The bits of a float, read as an integer, count up with its magnitude.
pub fn nextafter(b: &mut Builder, x: Value, y: Value) -> Result<Value> {
    let dtype = b.ty(x).dtype;
    let integer_dtype = match dtype.size() {
        2 => DType::I16,
        4 => DType::I32,
        _ => DType::I64,
    };
    let start = build!(b, r#where(equal(x, 0), copysign(x, y), x))?;
    let moves_outward = build!(
        b,
        logical_or(equal(x, 0), equal(less_than(x, y), greater_than(x, 0)))
    )?;
    let step = build!(b, convert(r#where(moves_outward, 1, -1), integer_dtype))?;
    let next = build!(b, bitcast(add(bitcast(start, integer_dtype), step), dtype))?;
    let is_ordered = build!(b, logical_or(less_than(x, y), greater_than(x, y)))?;
    build!(b, r#where(is_ordered, next, r#where(isnan(x), x, y)))
}

pub fn heaviside(b: &mut Builder, x: Value, y: Value) -> Result<Value> {
    build!(b, r#where(equal(x, 0), y, cast_like(greater_than(x, 0), x)))
}

pub fn lerp(b: &mut Builder, x: Value, y: Value, weight: Value) -> Result<Value> {
    build!(b, add(x, multiply(weight, subtract(y, x))))
}

pub fn isclose(b: &mut Builder, op: &Isclose) -> Result<Value> {
    let dtype = b.ty(op.x).dtype;
    let wide_dtype = if dtype.is_complex() {
        DType::C128
    } else {
        DType::F64
    };
    let x = b.convert(op.x, wide_dtype)?;
    let y = b.convert(op.y, wide_dtype)?;
    let rtol = convert_to_scalar(b, op.rtol, DType::F64)?;
    let atol = convert_to_scalar(b, op.atol, DType::F64)?;
    let distance = build!(b, abs(subtract(x, y)))?;
    let is_within = build!(b, less_equal(distance, add(atol, multiply(rtol, abs(y)))))?;
    let is_close = build!(
        b,
        logical_or(equal(x, y), logical_and(is_within, isfinite(distance)))
    )?;
    if !op.equal_nan {
        return Ok(is_close);
    }
    build!(b, logical_or(is_close, logical_and(isnan(x), isnan(y))))
}

pub fn complex(b: &mut Builder, x: Value, y: Value) -> Result<Value> {
    let parts = b.broadcast_tensors(&[x, y])?;
    build!(b, as_complex(stack(&parts, -1)))
}

pub fn as_complex(b: &mut Builder, x: Value) -> Result<Value> {
    let ty = b.ty(x);
    let dtype = match ty.dtype {
        DType::F32 => DType::C64,
        DType::F64 => DType::C128,
        other => fail!("`x` must be float32 or float64, got {other}"),
    };
    let mut shape = vec![-1; b.resolve_axis(x, -1)?];
    shape.push(2);
    build!(b, squeeze(bitcast(ensure_shape(x, &shape), dtype), &[-1]))
}

pub fn as_real(b: &mut Builder, x: Value) -> Result<Value> {
    let dtype = b.ty(x).dtype;
    require!(dtype.is_complex(), "`x` must be complex, got {dtype}");
    build!(b, bitcast(unsqueeze(x, &[-1]), dtype.real()))
}
