//! Pooling of regions of interest.

use super::vision::{apply_channels_last, check_image};
use super::windows::{check_window_parameters, expand_per_axis};
use crate::ops::{PsroiPool, RoiAlign, RoiPool};
use crate::{Builder, DType, Layout, Operand, Pooling, Result, Value, build};

/// Builds the index of each box's image. With no `counts`, there must be one image.
pub(super) fn build_image_indices(
    b: &mut Builder,
    boxes: Value,
    counts: Option<Value>,
) -> Result<Value> {
    let box_count = b.build_size(boxes, 0)?;
    let Some(counts) = counts else {
        return b.zeros(box_count, DType::I64);
    };
    let indices = build!(
        b,
        repeat_by_counts(build_range(build_size(counts, 0)), counts, 0)
    )?;
    // This fails unless the counts sum to the number of boxes.
    b.reshape(indices, box_count)
}

/// Without box counts, all boxes belong to the only image.
fn check_batch(b: &mut Builder, x: Value, counts: Option<Value>) -> Result<Value> {
    let x = check_image(b, x)?;
    if counts.is_some() {
        Ok(x)
    } else {
        b.ensure_shape(x, &[1, -1, -1, -1])
    }
}

pub fn roi_align(b: &mut Builder, op: &RoiAlign) -> Result<Value> {
    let output_size = expand_per_axis::<2>(&op.output_size)?;
    let images = build_image_indices(b, op.boxes, op.boxes_num)?;
    let x = check_batch(b, op.x, op.boxes_num)?;
    apply_channels_last(b, x, Layout::ChannelsFirst, |b, x| {
        b.align_regions(
            x,
            op.boxes,
            images,
            &output_size,
            op.spatial_scale,
            op.sampling_ratio,
            op.aligned,
        )
    })
}

/// Builds `[top, bottom, left, right]` for each box and bin. `build_edges` is given an axis's first
/// and last coordinate of each box, and its number of bins. It returns each bin's start and end.
fn build_bin_bounds(
    b: &mut Builder,
    boxes: Value,
    output_size: [i64; 2],
    build_edges: impl Fn(&mut Builder, [Value; 2], i64) -> Result<[Value; 2]>,
) -> Result<Value> {
    check_window_parameters(&[&output_size], &[])?;
    let corners = build!(b, split(ensure_shape(boxes, &[-1, 4]), vec![1; 4], 1))?;
    let mut bounds = Vec::new();
    for (axis, bin_count) in output_size.into_iter().enumerate() {
        for edge in build_edges(b, [corners[1 - axis], corners[3 - axis]], bin_count)? {
            bounds.push(build!(
                b,
                unsqueeze(cast(edge, DType::I64), &[2 - axis as i64])
            )?);
        }
    }
    let bounds = b.broadcast_tensors(&bounds)?;
    b.stack(&bounds, -1)
}

/// Pools the regions of `bounds`, which has a row for each box and bin, to channels-first images.
fn pool_bins(
    b: &mut Builder,
    [x, images, bounds]: [Value; 3],
    pooling_type: Pooling,
) -> Result<Value> {
    let leading_sizes = b.list_sizes(bounds)?[..3].to_vec();
    let images = build!(b, flatten_all(expand(images, leading_sizes.clone())))?;
    let pooled = build!(
        b,
        pool_regions(x, images, flatten(bounds, 0, 2), pooling_type)
    )?;
    build!(
        b,
        transpose(unflatten(pooled, 0, &leading_sizes), &[0, 3, 1, 2])
    )
}

pub fn roi_pool(b: &mut Builder, op: &RoiPool) -> Result<Value> {
    let boxes = build!(
        b,
        cast(
            round_half_away(multiply(op.boxes, op.spatial_scale)),
            DType::F32
        )
    )?;
    let bounds = build_bin_bounds(
        b,
        boxes,
        expand_per_axis(&op.output_size)?,
        |b, [first, last], bin_count| {
            let bin_size = build!(
                b,
                divide(maximum(add(subtract(last, first), 1), 1), bin_count)
            )?;
            let bins = build!(b, cast_like(build_range(bin_count), first))?;
            Ok([
                build!(b, add(floor(multiply(bins, bin_size)), first))?,
                build!(b, add(ceil(multiply(add(bins, 1), bin_size)), first))?,
            ])
        },
    )?;
    let images = build_image_indices(b, op.boxes, op.boxes_num)?;
    let images = b.unsqueeze(images, &[1, 2])?;
    let x = check_batch(b, op.x, op.boxes_num)?;
    let x = b.transpose(x, &[0, 2, 3, 1])?;
    pool_bins(b, [x, images, bounds], Pooling::Max)
}

/// Each bin's channels are pooled as an image of their own.
pub fn psroi_pool(b: &mut Builder, op: &PsroiPool) -> Result<Value> {
    let output_size @ [height, width] = expand_per_axis(&op.output_size)?;
    let boxes = b.round_half_away(op.boxes)?;
    let bounds = build_bin_bounds(b, boxes, output_size, |b, [first, last], bin_count| {
        let start = b.multiply(first, op.spatial_scale)?;
        let end = b.scale(last, op.spatial_scale, 1, false)?;
        let bin_size = build!(b, divide(maximum(subtract(end, start), 0.1), bin_count))?;
        let bins = build!(b, cast_like(build_range(bin_count), first))?;
        Ok([
            build!(b, floor(add(multiply(bins, bin_size), start)))?,
            build!(b, ceil(add(multiply(add(bins, 1), bin_size), start)))?,
        ])
    })?;
    let images = build_image_indices(b, op.boxes, op.boxes_num)?;
    let bins = build!(b, reshape(build_range(height * width), output_size))?;
    let images = build!(
        b,
        add(multiply(unsqueeze(images, &[1, 2]), height * width), bins)
    )?;
    let x = check_batch(b, op.x, op.boxes_num)?;
    let x = build!(
        b,
        flatten(
            move_axis(
                unflatten(x, 1, &[-1, height * width].map(Operand::from)),
                1,
                4
            ),
            0,
            1
        )
    )?;
    pool_bins(b, [x, images, bounds], Pooling::Average)
}
