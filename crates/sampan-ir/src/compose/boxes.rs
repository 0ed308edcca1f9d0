//! Encodes and decodes boxes.

use crate::ops::{BoxCoder, YoloBox};
use crate::{Builder, Operand, Result, Value, build, fail, require};

/// Splits the last axis of `boxes` into its two pairs.
pub(super) fn split_pairs(b: &mut Builder, boxes: Value) -> Result<[Value; 2]> {
    let pairs = b.split(boxes, [2, 2], -1)?;
    Ok([pairs[0], pairs[1]])
}

/// Returns the centres and the sizes of boxes. `pixel_offset` is 1 if their corners are inclusive.
pub(super) fn to_center_size(
    b: &mut Builder,
    boxes: Value,
    pixel_offset: i64,
) -> Result<[Value; 2]> {
    let [first, last] = split_pairs(b, boxes)?;
    let sizes = build!(b, add(subtract(last, first), pixel_offset))?;
    Ok([build!(b, add(first, multiply(sizes, 0.5)))?, sizes])
}

/// Returns the first and the last corners of boxes.
fn to_corners(
    b: &mut Builder,
    [centers, sizes]: [Value; 2],
    pixel_offset: i64,
) -> Result<[Value; 2]> {
    let radii = b.multiply(sizes, 0.5)?;
    Ok([
        b.subtract(centers, radii)?,
        build!(b, subtract(add(centers, radii), pixel_offset))?,
    ])
}

/// Moves and scales `priors` by `deltas`, and returns the corners. Logarithms of sizes are limited to
/// `max_log_scale`.
pub(super) fn decode_boxes(
    b: &mut Builder,
    [priors, deltas]: [Value; 2],
    pixel_offset: i64,
    max_log_scale: f64,
) -> Result<[Value; 2]> {
    let [prior_centers, prior_sizes] = to_center_size(b, priors, pixel_offset)?;
    let [shifts, log_scales] = split_pairs(b, deltas)?;
    let centers = build!(b, add(multiply(shifts, prior_sizes), prior_centers))?;
    let sizes = build!(
        b,
        multiply(exp(minimum(log_scales, max_log_scale)), prior_sizes)
    )?;
    to_corners(b, [centers, sizes], pixel_offset)
}

pub fn box_coder(b: &mut Builder, op: &BoxCoder) -> Result<Value> {
    let pixel_offset = i64::from(!op.box_normalized);
    let mut priors = b.ensure_shape(op.prior_box, &[-1, 4])?;
    let mut variances = match op.prior_box_var {
        Some(variances) => b.cast_like(variances, priors)?,
        None => b.ones([1], b.ty(priors).dtype)?,
    };
    match &*op.code_type {
        "encode_center_size" => {
            let [prior_centers, prior_sizes] = to_center_size(b, priors, pixel_offset)?;
            let targets = build!(b, unsqueeze(ensure_shape(op.target_box, &[-1, 4]), &[1]))?;
            // A target's centre is the mean of its corners, even if they are inclusive.
            let [centers, sizes] = to_center_size(b, targets, 0)?;
            let parts = [
                build!(b, divide(subtract(centers, prior_centers), prior_sizes))?,
                build!(b, log(abs(divide(add(sizes, pixel_offset), prior_sizes))))?,
            ];
            build!(b, divide(concat(&parts, -1), variances))
        }
        "decode_center_size" => {
            require!(
                matches!(op.axis, 0 | 1),
                "`axis` must be 0 or 1, got {}",
                op.axis
            );
            if op.axis == 1 {
                priors = b.unsqueeze(priors, &[-2])?;
                variances = b.unsqueeze(variances, &[-2])?;
            }
            let deltas = build!(
                b,
                multiply(ensure_shape(op.target_box, &[-1, -1, 4]), variances)
            )?;
            let corners = decode_boxes(b, [priors, deltas], pixel_offset, f64::INFINITY)?;
            b.concat(&corners, -1)
        }
        other => {
            fail!("`code_type` must be encode_center_size or decode_center_size, got {other:?}")
        }
    }
}

pub fn yolo_box(b: &mut Builder, op: &YoloBox) -> Result<[Value; 2]> {
    require!(
        !op.anchors.is_empty()
            && op.anchors.len().is_multiple_of(2)
            && (1..1 << 30).contains(&op.class_num),
        "`anchors` must list pairs, and `class_num` must be positive"
    );
    let anchor_count = op.anchors.len() as i64 / 2;
    let iou_count = if op.iou_aware { anchor_count } else { 0 };
    let channel_count = iou_count + anchor_count * (5 + op.class_num);
    let x = build!(
        b,
        transpose(
            ensure_shape(op.x, &[-1, channel_count, -1, -1]),
            &[0, 2, 3, 1]
        )
    )?;
    // Returns `[batch, anchors, height, width, entries]`.
    let split_anchors = |b: &mut Builder, start: i64, end: i64| {
        let sizes = [anchor_count, (end - start) / anchor_count].map(Operand::from);
        build!(
            b,
            move_axis(unflatten(slice(x, &[3], [start], [end]), 3, &sizes), 3, 1)
        )
    };
    let entries = split_anchors(b, iou_count, channel_count)?;
    let entries = b.split(entries, [2, 2, 1, op.class_num], -1)?;
    let mut confidences = b.sigmoid(entries[2])?;
    if op.iou_aware {
        let ious = split_anchors(b, 0, iou_count)?;
        let factor = op.iou_aware_factor;
        confidences = build!(
            b,
            multiply(pow(confidences, 1.0 - factor), pow(sigmoid(ious), factor))
        )?;
    }

    let cells = [
        b.build_positions(entries[0], 3)?,
        b.build_positions(entries[0], 2)?,
    ];
    let cells = b.broadcast_tensors(&cells)?;
    let grid_size = [b.size(x, 2)?, b.size(x, 1)?];
    let grid_size = build!(b, cast_like(stack(&grid_size, 0), x))?;
    let image_sizes = build!(b, flip(ensure_shape(op.img_size, &[-1, 2]), &[1]))?;
    let image_sizes = build!(b, unsqueeze(cast_like(image_sizes, x), &[1, 2, 3]))?;
    let shifts = build!(
        b,
        scale(
            sigmoid(entries[0]),
            op.scale_x_y,
            0.5 - 0.5 * op.scale_x_y,
            true
        )
    )?;
    let centers = build!(
        b,
        divide(
            multiply(add(cast_like(concat(&cells, -1), x), shifts), image_sizes),
            grid_size
        )
    )?;
    let anchors: Vec<f64> = op.anchors.iter().map(|&size| size as f64).collect();
    let dtype = b.ty(x).dtype;
    let anchors = build!(
        b,
        reshape(build_vector(&anchors, dtype), [anchor_count, 1, 1, 2])
    )?;
    let sizes = build!(b, multiply(multiply(exp(entries[1]), anchors), image_sizes))?;
    let sizes = build!(b, divide(sizes, multiply(grid_size, op.downsample_ratio)))?;
    let [mut first, mut last] = to_corners(b, [centers, sizes], 0)?;
    if op.clip_bbox {
        first = b.fmax(first, 0)?;
        last = build!(b, fmin(last, subtract(image_sizes, 1)))?;
    }

    let is_dropped = b.less_than(confidences, op.conf_thresh)?;
    let boxes = b.concat(&[first, last], -1)?;
    let scores = build!(b, multiply(confidences, sigmoid(entries[3])))?;
    Ok([
        build!(b, flatten(masked_fill(boxes, is_dropped, 0), 1, 3))?,
        build!(b, flatten(masked_fill(scores, is_dropped, 0), 1, 3))?,
    ])
}
