//! Fourier transforms over several axes, and frames of signals.

use crate::ops::{FftC2c, FftC2r, FftR2c, Fftn, Frame, OverlapAdd};
use crate::{Builder, DType, Result, Value, build, fail, get_axis_mask, require};

pub fn fftn(b: &mut Builder, op: &Fftn) -> Result<Value> {
    let dtype = b.ty(op.x).dtype;
    let rank = b.ty(op.x).rank();
    let mut x = b.convert(
        op.x,
        if dtype.real() == DType::F64 {
            DType::C128
        } else {
            DType::C64
        },
    )?;
    for (axis, is_transformed) in (0..rank as i64).zip(get_axis_mask(&op.axes, rank)?) {
        if is_transformed {
            x = b.fft(x, axis)?;
        }
    }
    Ok(x)
}

/// Scales the unnormalised transform `x`, whose axes have the sizes of those of `signal`.
fn normalize_transform(
    b: &mut Builder,
    x: Value,
    (signal, axes): (Value, &[i64]),
    normalization: &str,
    is_forward: bool,
) -> Result<Value> {
    let exponent = match (normalization, is_forward) {
        ("backward", true) | ("forward", false) => return Ok(x),
        ("backward" | "forward", _) => -1.0,
        ("ortho", _) => -0.5,
        (other, _) => fail!("`normalization` must be backward, forward or ortho, got {other:?}"),
    };
    let mut count = b.scalar(1, DType::F64)?;
    for &axis in axes {
        count = build!(
            b,
            multiply(count, convert(build_size(signal, axis), DType::F64))
        )?;
    }
    let dtype = b.ty(x).dtype;
    build!(b, multiply(x, convert(pow(count, exponent), dtype)))
}

/// The inverse transform is the conjugate of the forward transform of the conjugate.
fn transform_axes(b: &mut Builder, x: Value, axes: &[i64], is_forward: bool) -> Result<Value> {
    if axes.is_empty() {
        Ok(x)
    } else if is_forward {
        b.fftn(x, axes)
    } else if b.ty(x).dtype.is_complex() {
        build!(b, conj(fftn(conj(x), axes)))
    } else {
        build!(b, conj(fftn(x, axes)))
    }
}

fn split_last_axis(axes: &[i64]) -> Result<(i64, &[i64])> {
    let Some((&last, others)) = axes.split_last() else {
        fail!("`axes` must not be empty")
    };
    Ok((last, others))
}

pub fn fft_c2c(b: &mut Builder, op: &FftC2c) -> Result<Value> {
    split_last_axis(&op.axes)?;
    let spectrum = transform_axes(b, op.x, &op.axes, op.forward)?;
    normalize_transform(b, spectrum, (op.x, &op.axes), &op.normalization, op.forward)
}

pub fn fft_r2c(b: &mut Builder, op: &FftR2c) -> Result<Value> {
    let (last, others) = split_last_axis(&op.axes)?;
    let mut spectrum = transform_axes(b, op.x, &[last], op.forward)?;
    if op.onesided {
        let bin_count = build!(b, add(floor_divide(build_size(op.x, last), 2), 1))?;
        spectrum = b.slice(spectrum, &[last], [0], bin_count)?;
    }
    let spectrum = transform_axes(b, spectrum, others, op.forward)?;
    normalize_transform(b, spectrum, (op.x, &op.axes), &op.normalization, op.forward)
}

/// Each bin but the first and the Nyquist one stands for itself and its conjugate, so the result is
/// the real part of the transform with those doubled.
pub fn fft_c2r(b: &mut Builder, op: &FftC2r) -> Result<Value> {
    let dtype = b.ty(op.x).dtype;
    require!(dtype.is_complex(), "`x` must be complex, got {dtype}");
    let (last, others) = split_last_axis(&op.axes)?;
    let half = transform_axes(b, op.x, others, op.forward)?;
    let length = match op.last_dim_size {
        ..=0 => build!(b, scale(build_size(op.x, last), 2, -2, true))?,
        size => b.scalar(size, DType::I64)?,
    };
    let half = build!(
        b,
        slice(half, &[last], [0], add(floor_divide(length, 2), 1))
    )?;
    let doubled_bins = build!(b, multiply(build_positions(half, last), 2))?;
    let is_single = build!(
        b,
        logical_or(equal(doubled_bins, 0), equal(doubled_bins, length))
    )?;
    let mut weighted = build!(b, multiply(half, convert(r#where(is_single, 1, 2), dtype)))?;
    if !op.forward {
        weighted = b.conj(weighted)?;
    }
    let missing_count = build!(b, subtract(length, build_size(half, last)))?;
    let zeros = build!(
        b,
        zeros(replace_size(half, last, &[missing_count.into()]), dtype)
    )?;
    let signal = build!(b, real(fft(concat(&[weighted, zeros], last), last)))?;
    normalize_transform(b, signal, (signal, &op.axes), &op.normalization, op.forward)
}

/// Builds the position in the signal of each element of the frames, in the layout for `axis`.
fn build_frame_positions(
    b: &mut Builder,
    [frame_count, frame_length]: [Value; 2],
    hop_length: i64,
    axis: i64,
) -> Result<Value> {
    let starts = build!(b, multiply(build_range(frame_count), hop_length))?;
    let offsets = b.build_range(frame_length)?;
    match axis {
        0 => build!(b, add(unsqueeze(starts, &[1]), offsets)),
        -1 => build!(b, add(starts, unsqueeze(offsets, &[1]))),
        _ => fail!("`axis` must be 0 or -1, got {axis}"),
    }
}

pub fn frame(b: &mut Builder, op: &Frame) -> Result<Value> {
    require!(
        op.frame_length > 0 && op.hop_length > 0,
        "`frame_length` and `hop_length` must be positive"
    );
    let frame_length = b.scalar(op.frame_length, DType::I64)?;
    let excess = build!(b, subtract(build_size(op.x, op.axis), frame_length))?;
    let excess = b.ensure_non_negative(excess, "the signal is shorter than one frame")?;
    let frame_count = build!(b, add(floor_divide(excess, op.hop_length), 1))?;
    let positions = build_frame_positions(b, [frame_count, frame_length], op.hop_length, op.axis)?;
    b.gather(op.x, positions, op.axis)
}

pub fn overlap_add(b: &mut Builder, op: &OverlapAdd) -> Result<Value> {
    require!(
        op.hop_length > 0,
        "`hop_length` must be positive, got {}",
        op.hop_length
    );
    let [count_axis, length_axis] = if op.axis == 0 { [0, 1] } else { [-1, -2] };
    let sizes = [
        b.build_size(op.x, count_axis)?,
        b.build_size(op.x, length_axis)?,
    ];
    let positions = build_frame_positions(b, sizes, op.hop_length, op.axis)?;
    let length = build!(
        b,
        add(multiply(subtract(sizes[0], 1), op.hop_length), sizes[1])
    )?;
    let terms = b.flatten(
        op.x,
        count_axis.min(length_axis),
        count_axis.max(length_axis),
    )?;
    let dtype = b.ty(op.x).dtype;
    let zeros = build!(
        b,
        zeros(replace_size(terms, op.axis, &[length.into()]), dtype)
    )?;
    build!(b, index_add(zeros, flatten_all(positions), op.axis, terms))
}
