//! Pooling of images and volumes. The windows are separable, so some ops pool one axis at a time.

use super::convolution::build_same_padding;
use super::vision::{apply_channels_last, check_image};
use super::windows::{check_window_parameters, expand_per_axis, resolve_padding};
use crate::ops::{
    FractionalMaxPool, LpPool2d, MaxPoolWithIndex, MaxUnpool, Pool2d, Pool3d, PoolWindows,
};
use crate::{
    Builder, DType, Layout, Operand, Padding, Pooling, Result, Value, build, fail, require,
};

pub fn pool2d(b: &mut Builder, op: &Pool2d) -> Result<Value> {
    let size = expand_per_axis::<2>(&op.kernel_size)?;
    let &Pool2d {
        pooling_type,
        ceil_mode,
        exclusive,
        adaptive,
        ..
    } = op;
    let stride = if op.stride.is_empty() {
        size
    } else {
        expand_per_axis::<2>(&op.stride)?
    }
    .into();
    let padding = resolve_padding::<2>(&op.padding, op.padding_algorithm)?.concat();
    let same = op.padding_algorithm == Padding::Same;
    apply_channels_last(b, check_image(b, op.x)?, op.data_format, |b, x| {
        match (adaptive && size == [1, 1], pooling_type) {
            (true, Pooling::Average) => b.mean(x, &[1, 2], true),
            (true, Pooling::Max) => b.max(x, &[1, 2], true),
            _ => b.insert_one(PoolWindows {
                x,
                pooling_type,
                kernel_size: size.into(),
                stride,
                padding,
                same,
                ceil_mode,
                exclusive,
                adaptive,
            }),
        }
    })
}

pub fn pool3d(b: &mut Builder, op: &Pool3d) -> Result<Value> {
    require!(
        b.ty(op.x).rank() == 5,
        "`x` must have 5 axes, got {}",
        b.ty(op.x)
    );
    let size = expand_per_axis::<3>(&op.kernel_size)?;
    let stride = if op.stride.is_empty() {
        size
    } else {
        expand_per_axis(&op.stride)?
    };
    let padding = resolve_padding::<3>(&op.padding, op.padding_algorithm)?;
    let pool = |b: &mut Builder, x, size: &[i64], stride: &[i64], padding: &[[i64; 2]]| {
        b.pool2d(
            x,
            size,
            stride,
            padding.as_flattened(),
            op.ceil_mode,
            op.exclusive,
            Layout::ChannelsLast,
            op.pooling_type,
            op.adaptive,
            op.padding_algorithm,
        )
    };
    apply_channels_last(b, op.x, op.data_format, |b, x| {
        let leading_sizes = b.list_sizes(x)?;
        let slices = b.flatten(x, 0, 1)?;
        let slices = pool(b, slices, &size[1..], &stride[1..], &padding[1..])?;
        let volumes = b.unflatten(slices, 0, &leading_sizes[..2])?;
        let columns = build!(b, unsqueeze(flatten(volumes, 2, 4), &[2]))?;
        let pooled = pool(
            b,
            columns,
            &[size[0], 1],
            &[stride[0], 1],
            &[padding[0], [0; 2]],
        )?;
        let depth = b.size(pooled, 1)?;
        build!(
            b,
            reshape(pooled, replace_size(volumes, 1, &[depth.into()]))
        )
    })
}

pub fn lp_pool2d(b: &mut Builder, op: &LpPool2d) -> Result<Value> {
    if op.norm_type == f64::INFINITY {
        return pool_for_norm(b, op, op.x, Pooling::Max);
    }
    let powers = b.pow(op.x, op.norm_type)?;
    let mut sums = pool_for_norm(b, op, powers, Pooling::Average)?;
    let size = expand_per_axis::<2>(&op.kernel_size)?;
    let stride = if op.stride.is_empty() {
        size
    } else {
        expand_per_axis(&op.stride)?
    };
    let padding = resolve_padding::<2>(&op.padding, op.padding_algorithm)?;
    // Multiplying by the number of pixels in each window turns its mean into its sum.
    for index in 0..2 {
        let axis = index as i64
            + if op.data_format == Layout::ChannelsFirst {
                2
            } else {
                1
            };
        let length = b.build_size(op.x, axis)?;
        let mut before = Operand::from(padding[index][0]);
        if op.padding_algorithm == Padding::Same {
            (before, _) = build_same_padding(b, length, size[index], stride[index])?;
        }
        let starts = build!(
            b,
            subtract(multiply(build_positions(sums, axis), stride[index]), before)
        )?;
        let counts = build!(
            b,
            subtract(minimum(add(starts, size[index]), length), relu(starts))
        )?;
        sums = build!(b, multiply(sums, cast_like(counts, sums)))?;
    }
    b.pow(sums, op.norm_type.recip())
}

fn pool_for_norm(b: &mut Builder, op: &LpPool2d, x: Value, pooling_type: Pooling) -> Result<Value> {
    b.pool2d(
        x,
        &op.kernel_size,
        &op.stride,
        &op.padding,
        op.ceil_mode,
        true,
        op.data_format,
        pooling_type,
        false,
        op.padding_algorithm,
    )
}

/// The windows along one axis: the start and the end of each, and the step between their pixels.
struct AxisWindows {
    starts: Value,
    ends: Value,
    dilation: i64,
}

/// Returns the entry for spatial axis `index` of a list with one for each axis, or one for all.
fn get_axis_entry(values: &[i64], index: usize, axis_count: usize) -> Result<i64> {
    require!(
        values.len() == 1 || values.len() == axis_count,
        "{values:?} must be one number or {axis_count}"
    );
    Ok(values[index % values.len()])
}

/// Returns the first maximum of each window and its index. `build_windows` is given the index of a
/// spatial axis, and its length.
fn find_window_maxima(
    b: &mut Builder,
    x: Value,
    mut build_windows: impl FnMut(&mut Builder, usize, Value) -> Result<AxisWindows>,
) -> Result<[Value; 2]> {
    let rank = b.ty(x).rank();
    require!(
        rank > 2,
        "`x` must have a batch, channels and pixels, got {}",
        b.ty(x)
    );
    let lowest = if b.ty(x).dtype == DType::F64 {
        f64::MIN
    } else {
        f32::MIN.into()
    };
    let mut maxima = b.fmax(x, lowest)?;
    let spatial_sizes = b.list_sizes(x)?.split_off(2);
    let pixel_indices = build!(b, cast(build_positions(flatten(x, 2, -1), 2), DType::I32))?;
    let mut indices = build!(b, unsqueeze(reshape(pixel_indices, spatial_sizes), &[0, 1]))?;
    // The last axis is first, so that ties go to the first pixel in row-major order.
    for axis in (2..rank as i64).rev() {
        let length = b.build_size(x, axis)?;
        let AxisWindows {
            starts,
            ends,
            dilation,
        } = build_windows(b, axis as usize - 2, length)?;
        let span = build!(b, max(subtract(ends, starts), &[], false))?;
        let offsets = b.arange(0, Some(span), dilation, None)?;
        // With the windows along the inner axis, the reduction runs over whole rows.
        let positions = build!(b, add(unsqueeze(offsets, &[1]), starts))?;
        let is_inside = build!(b, is_in_range(positions, minimum(ends, length)))?;
        let positions = b.r#where(is_inside, positions, 0)?;
        let is_inside = b.align_vector(is_inside, x, axis)?;
        let pixels = build!(
            b,
            r#where(is_inside, gather(maxima, positions, axis), lowest)
        )?;
        let choices = b.argmax(pixels, Some(axis), true, DType::I64)?;
        maxima = b.max(pixels, &[axis], false)?;
        indices = build!(
            b,
            squeeze(
                take_along_axis(gather(indices, positions, axis), choices, axis),
                &[axis]
            )
        )?;
    }
    Ok([
        maxima,
        build!(b, r#where(equal(maxima, lowest), -1, indices))?,
    ])
}

pub fn max_pool_with_index(b: &mut Builder, op: &MaxPoolWithIndex) -> Result<[Value; 2]> {
    let strides = if op.stride.is_empty() {
        &op.kernel_size
    } else {
        &op.stride
    };
    check_window_parameters(&[&op.kernel_size, strides, &op.dilation], &op.padding)?;
    let axis_count = b.ty(op.x).rank().saturating_sub(2);
    let [maxima, indices] = find_window_maxima(b, op.x, |b, index, length| {
        let get_entry = |values| get_axis_entry(values, index, axis_count);
        let size = get_entry(&op.kernel_size)?;
        if op.adaptive {
            let products = build!(b, multiply(build_range(size), length))?;
            return Ok(AxisWindows {
                starts: b.floor_divide(products, size)?,
                ends: build!(b, floor_divide(add(add(products, length), size - 1), size))?,
                dilation: 1,
            });
        }
        let stride = get_entry(strides)?;
        let padding = get_entry(&op.padding)?;
        let dilation = get_entry(&op.dilation)?;
        let span = (size - 1) * dilation + 1;
        let rounding = if op.ceil_mode { stride - 1 } else { 0 };
        let count = build!(
            b,
            add(
                trunc_divide(add(length, 2 * padding - span + rounding), stride),
                1
            )
        )?;
        let starts = build!(b, scale(build_range(count), stride, -padding, true))?;
        Ok(AxisWindows {
            starts,
            ends: b.add(starts, span)?,
            dilation,
        })
    })?;
    if op.dilation.iter().any(|&dilation| dilation != 1) || !matches!(axis_count, 2 | 3) {
        return Ok([maxima, indices]);
    }
    // These maxima do not depend on the search for the indices, which may be unused.
    let pool = if axis_count == 2 {
        Builder::pool2d
    } else {
        Builder::pool3d
    };
    let numbers = b.fmax(op.x, f64::NEG_INFINITY)?;
    let maxima = pool(
        b,
        numbers,
        &op.kernel_size,
        strides,
        &op.padding,
        op.ceil_mode,
        true,
        Layout::ChannelsFirst,
        Pooling::Max,
        op.adaptive,
        Padding::Explicit,
    )?;
    Ok([maxima, indices])
}

/// The windows are those of Graham, "Fractional Max-Pooling", 2015, computed in float32 as in Paddle.
pub fn fractional_max_pool(b: &mut Builder, op: &FractionalMaxPool) -> Result<[Value; 2]> {
    check_window_parameters(&[&op.output_size], &op.kernel_size)?;
    let fraction = match op.random_u {
        0.0 => build!(b, random_uniform([], random_seed(), 0))?,
        0.0..1.0 => b.scalar(op.random_u, DType::F32)?,
        other => fail!("`random_u` must be from 0 up to 1, got {other}"),
    };
    let axis_count = b.ty(op.x).rank().saturating_sub(2);
    find_window_maxima(b, op.x, |b, index, length| {
        let count = get_axis_entry(&op.output_size, index, axis_count)?;
        let size = if op.kernel_size.is_empty() {
            0
        } else {
            get_axis_entry(&op.kernel_size, index, axis_count)?
        };
        let step = build!(
            b,
            divide(subtract(length, size), (count - i64::from(size > 0)).max(1))
        )?;
        let mut phase = fraction;
        if size == 0 {
            let base = b.floor_divide(length, count)?;
            let first_limit = build!(b, subtract(divide(add(base, 2), step), 1))?;
            let last_limit = build!(
                b,
                subtract(divide(subtract(add(length, 1), base), step), count - 1)
            )?;
            phase = build!(b, multiply(fraction, minimum(first_limit, last_limit)))?;
        }
        let origin = build!(b, cast(multiply(phase, step), DType::I64))?;
        let edges = build!(
            b,
            subtract(
                cast(
                    multiply(add(build_range(count + 1), phase), step),
                    DType::I64
                ),
                origin
            )
        )?;
        let starts = b.slice(edges, &[0], [0], [count])?;
        let ends = if size > 0 {
            b.add(starts, size)?
        } else {
            b.slice(edges, &[0], [1], [count + 1])?
        };
        Ok(AxisWindows {
            starts,
            ends,
            dilation: 1,
        })
    })
}

pub fn max_unpool(b: &mut Builder, op: &MaxUnpool) -> Result<Value> {
    let output_size = b.convert(op.output_size, DType::I64)?;
    let parts = [build!(b, slice(shape(op.x), &[0], [0], [2]))?, output_size];
    let shape = b.concat(&parts, 0)?;
    let dtype = b.ty(op.x).dtype;
    let zeros = build!(b, flatten(zeros(shape, dtype), 2, -1))?;
    let written = build!(
        b,
        put_along_axis(
            zeros,
            flatten(op.indices, 2, -1),
            flatten(op.x, 2, -1),
            2,
            false
        )
    )?;
    b.reshape(written, shape)
}
