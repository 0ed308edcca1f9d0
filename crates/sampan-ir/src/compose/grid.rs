//! Ops that read images at positions which are data: grid sampling and deformable convolution.

use super::vision::{apply_channels_last, check_image};
use super::windows::{check_window_parameters, expand_per_axis, get_static_sizes};
use crate::ops::{AffineGrid, DeformConv2d, FusedConv2d, GridSample};
use crate::{
    Border, Builder, DType, Layout, Operand, Result, Sampling, Value, build, fail, require,
};

/// One of the pixels that each sample reads.
#[derive(Clone, Copy)]
struct Tap {
    index: Value,
    weight: Value,
    is_inside: Value,
}

/// Builds the taps around `position` along an axis of `length`.
fn build_axis_taps(
    b: &mut Builder,
    position: Value,
    length: Value,
    mode: Sampling,
) -> Result<Vec<Tap>> {
    let one = b.scalar(1, b.ty(position).dtype)?;
    let pixels = if mode == Sampling::Nearest {
        vec![(b.rint(position)?, one)]
    } else {
        let first = b.floor(position)?;
        let fraction = b.subtract(position, first)?;
        vec![
            (first, b.subtract(one, fraction)?),
            (b.add(first, one)?, fraction),
        ]
    };
    let mut taps = Vec::new();
    for (pixel, weight) in pixels {
        taps.push(Tap {
            index: b.cast(pixel, DType::I64)?,
            weight,
            is_inside: b.is_in_range(pixel, length)?,
        });
    }
    Ok(taps)
}

/// Samples the channels-last `x`, with zeros outside it. The first axis of each of `positions` is
/// the batch, and `weight` multiplies the samples.
fn sample_pixels(
    b: &mut Builder,
    x: Value,
    (positions, mode): (&[Value], Sampling),
    weight: Value,
) -> Result<Value> {
    let mut taps = vec![Tap {
        index: build!(b, align_vector(build_range(size(x, 0)), positions[0], 0))?,
        weight,
        is_inside: b.scalar(true, DType::Bool)?,
    }];
    for (axis, &position) in positions.iter().enumerate() {
        let length = b.size(x, axis + 1)?;
        let axis_taps = build_axis_taps(b, position, length, mode)?;
        for outer in std::mem::take(&mut taps) {
            for inner in &axis_taps {
                taps.push(Tap {
                    index: build!(b, add(multiply(outer.index, length), inner.index))?,
                    weight: b.multiply(outer.weight, inner.weight)?,
                    is_inside: b.logical_and(outer.is_inside, inner.is_inside)?,
                });
            }
        }
    }
    let mut indices = Vec::new();
    let mut weights = Vec::new();
    for tap in taps {
        let index = b.r#where(tap.is_inside, tap.index, -1)?;
        indices.push(index);
        weights.push(b.expand_as(tap.weight, index)?);
    }
    build!(
        b,
        weighted_gather(
            flatten(x, 0, -2),
            stack(&indices, -1),
            stack(&weights, -1),
            0
        )
    )
}

/// Converts the grid's coordinates along an axis of `length` to pixels, and applies the padding
/// mode.
fn build_pixel_coordinates(
    b: &mut Builder,
    op: &GridSample,
    normalized: Value,
    length: Value,
) -> Result<Value> {
    let length = b.cast_like(length, normalized)?;
    let last = b.subtract(length, 1)?;
    let (span, edge) = if op.align_corners {
        (last, 0.0)
    } else {
        (length, -0.5)
    };
    let mut from_edge = build!(b, multiply(add(normalized, 1), multiply(span, 0.5)))?;
    if op.padding_mode == Border::Reflect {
        let period = build!(b, maximum(multiply(span, 2), 1e-30))?;
        let phase = build!(b, remainder(abs(from_edge), period))?;
        from_edge = build!(b, minimum(phase, subtract(period, phase)))?;
    }
    let position = b.add(from_edge, edge)?;
    match op.padding_mode {
        Border::Constant => Ok(position),
        Border::Circular => fail!("`padding_mode` cannot be circular"),
        _ => build!(b, relu(minimum(position, last))),
    }
}

pub fn grid_sample(b: &mut Builder, op: &GridSample) -> Result<Value> {
    let rank = b.ty(op.x).rank();
    require!(
        matches!(rank, 4 | 5) && b.ty(op.grid).rank() == rank,
        "`x` and `grid` must both have 4 axes or 5, got {} and {}",
        b.ty(op.x),
        b.ty(op.grid)
    );
    require!(
        op.mode != Sampling::Cubic,
        "`mode` must be nearest or bilinear"
    );
    let mut grid_shape = vec![-1; rank];
    grid_shape[rank - 1] = rank as i64 - 2;
    let components = build!(b, unstack(ensure_shape(op.grid, &grid_shape), -1))?;
    apply_channels_last(b, op.x, Layout::ChannelsFirst, |b, x| {
        let mut positions = Vec::new();
        // The grid lists the innermost axis first.
        for (axis, &component) in components.iter().rev().enumerate() {
            let length = b.size(x, axis + 1)?;
            positions.push(build_pixel_coordinates(b, op, component, length)?);
        }
        let one = b.scalar(1, b.ty(x).dtype)?;
        sample_pixels(b, x, (&positions, op.mode), one)
    })
}

pub fn affine_grid(b: &mut Builder, op: &AffineGrid) -> Result<Value> {
    let Some(rank @ (4 | 5)) = b.ty(op.out_shape).count().as_static() else {
        fail!(
            "`out_shape` must have 4 sizes or 5, got {}",
            b.ty(op.out_shape)
        )
    };
    let axis_count = rank - 2;
    let theta = b.ensure_shape(op.theta, &[-1, axis_count, axis_count + 1])?;
    let theta = b.unsqueeze(theta, &vec![1; axis_count as usize])?;
    let columns = b.unstack(theta, -1)?;
    let mut grid = columns[axis_count as usize];
    for component in 0..axis_count {
        let length = b.gather(op.out_shape, rank - 1 - component, 0)?;
        let mut coordinates = b.linspace(-1, 1, length, b.ty(theta).dtype)?;
        if !op.align_corners {
            let length = b.cast_like(length, theta)?;
            coordinates = build!(
                b,
                multiply(coordinates, divide(subtract(length, 1), length))
            )?;
        }
        let coordinates = b.unsqueeze(coordinates, &vec![-1; component as usize + 1])?;
        grid = build!(
            b,
            add(grid, multiply(coordinates, columns[component as usize]))
        )?;
    }
    Ok(grid)
}

/// Each deformable group is sampled as an image of its own. A pointwise convolution then takes all
/// samples of a window as its channels.
pub fn deform_conv2d(b: &mut Builder, op: &DeformConv2d) -> Result<Value> {
    let [_, _, height, width] = get_static_sizes(b, op.weight)?;
    let deformable_groups = op.deformable_groups;
    check_window_parameters(
        &[
            &[height, width, deformable_groups, op.groups],
            &op.stride,
            &op.dilation,
        ],
        &op.padding,
    )?;
    let stride = expand_per_axis::<2>(&op.stride)?;
    let padding = expand_per_axis::<2>(&op.padding)?;
    let dilation = expand_per_axis::<2>(&op.dilation)?;
    let tap_count = height * width;
    let group_sizes = [deformable_groups, -1].map(Operand::from);
    // Returns `[batch * groups, height, width, taps * count]`.
    let split_groups = |b: &mut Builder, x: Value, count: i64| {
        let x = b.ensure_shape(x, &[-1, deformable_groups * tap_count * count, -1, -1])?;
        build!(
            b,
            move_axis(flatten(unflatten(x, 1, &group_sizes), 0, 1), 1, 3)
        )
    };

    apply_channels_last(b, check_image(b, op.x)?, Layout::ChannelsFirst, |b, x| {
        let offsets = split_groups(b, op.offset, 2)?;
        let offsets = build!(
            b,
            unstack(unflatten(offsets, 3, &[tap_count.into(), 2.into()]), -1)
        )?;
        let taps = b.build_range(tap_count)?;
        let tap_coordinates = [b.floor_divide(taps, width)?, b.remainder(taps, width)?];
        let mut positions = Vec::new();
        for axis in 0..2 {
            let span = ([height, width][axis] - 1) * dilation[axis] + 1;
            let count = build!(
                b,
                add(
                    floor_divide(
                        add(size(x, axis + 1), 2 * padding[axis] - span),
                        stride[axis]
                    ),
                    1
                )
            )?;
            let starts = build!(
                b,
                scale(build_range(count), stride[axis], -padding[axis], true)
            )?;
            let starts = b.align_vector(starts, x, axis as i64 + 1)?;
            let regular = build!(
                b,
                add(starts, multiply(tap_coordinates[axis], dilation[axis]))
            )?;
            positions.push(build!(b, add(offsets[axis], cast_like(regular, x)))?);
        }
        let mask = match op.mask {
            Some(mask) => split_groups(b, mask, 1)?,
            None => b.scalar(1, b.ty(x).dtype)?,
        };
        let images = build!(
            b,
            flatten(move_axis(unflatten(x, 3, &group_sizes), 3, 1), 0, 1)
        )?;
        let mut samples = sample_pixels(b, images, (&positions, Sampling::Linear), mask)?;
        if deformable_groups > 1 {
            let batch_sizes = [-1, deformable_groups].map(Operand::from);
            samples = build!(
                b,
                flatten(move_axis(unflatten(samples, 0, &batch_sizes), 1, 4), 4, 5)
            )?;
        }
        if op.groups > 1 {
            let channel_sizes = [op.groups, -1].map(Operand::from);
            samples = build!(b, move_axis(unflatten(samples, 4, &channel_sizes), 4, 3))?;
        }
        let columns = b.flatten(samples, 3, -1)?;
        let weight = build!(
            b,
            unsqueeze(flatten(transpose(op.weight, &[2, 3, 1, 0]), 0, 2), &[0, 1])
        )?;
        b.insert_one(FusedConv2d {
            bias: op.bias,
            groups: op.groups,
            ..FusedConv2d::new(columns, weight)
        })
    })
}
