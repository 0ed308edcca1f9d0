//! Selects, distributes and collects region proposals.

use super::boxes::{decode_boxes, split_pairs};
use super::regions::build_image_indices;
use crate::ops::{
    CollectFpnProposals, DistributeFpnProposals, GenerateProposals, MulticlassNms, Nms,
};
use crate::{Border, Builder, DType, Operand, Result, Value, Values, build, require};

/// Applies NMS to `[batch, boxes, 4]` boxes of one class. A box whose score is -inf is dropped.
fn prepare_nms(b: &mut Builder, boxes: Value, scores: Value) -> Result<MulticlassNms> {
    let scores = b.unsqueeze(scores, &[1])?;
    Ok(MulticlassNms::new(boxes, scores, f64::NEG_INFINITY, -1, -1))
}

pub fn nms(b: &mut Builder, op: &Nms) -> Result<Value> {
    let boxes = build!(b, unsqueeze(ensure_shape(op.boxes, &[-1, 4]), &[0]))?;
    // Equal scores are taken in order.
    let dtype = b.ty(boxes).dtype;
    let scores = build!(b, unsqueeze(zeros(size(boxes, 1), dtype), &[0]))?;
    let suppression = MulticlassNms {
        nms_threshold: op.iou_threshold,
        ..prepare_nms(b, boxes, scores)?
    };
    let indices = b.insert(suppression)?[1];
    build!(b, cast(flatten_all(indices), DType::I64))
}

pub fn generate_proposals(b: &mut Builder, op: &GenerateProposals) -> Result<[Value; 3]> {
    // A box grows to at most 1000 pixels for each 16 of its anchor.
    let max_log_scale = (1000.0_f64 / 16.0).ln();
    let pixel_offset = i64::from(op.pixel_offset);
    let row_sizes = [-1, 4].map(Operand::from);
    let scores = build!(b, flatten(transpose(op.scores, &[0, 2, 3, 1]), 1, 3))?;
    let deltas = build!(
        b,
        flatten(
            unflatten(transpose(op.bbox_deltas, &[0, 2, 3, 1]), 3, &row_sizes),
            1,
            3
        )
    )?;
    let mut candidate_count = b.size(scores, 1)?;
    if op.pre_nms_top_n > 0 {
        candidate_count = b.minimum(candidate_count, op.pre_nms_top_n)?;
    }
    let [scores, indices] = b.topk(scores, candidate_count, 1, true)?;
    let anchors = build!(b, gather(reshape(op.anchors, [-1, 4]), indices, 0))?;
    let variances = build!(b, gather(reshape(op.variances, [-1, 4]), indices, 0))?;
    let deltas = build!(
        b,
        multiply(
            take_along_axis(deltas, unsqueeze(indices, &[2]), 1),
            variances
        )
    )?;
    let [first, last] = decode_boxes(b, [anchors, deltas], pixel_offset, max_log_scale)?;

    let image_sizes = build!(
        b,
        unsqueeze(flip(slice(op.img_size, &[1], [0], [2]), &[1]), &[1])
    )?;
    let limits = b.subtract(image_sizes, pixel_offset)?;
    let first = b.clamp(first, 0, limits)?;
    let last = b.clamp(last, 0, limits)?;
    let sizes = build!(b, add(subtract(last, first), pixel_offset))?;
    let is_large = build!(
        b,
        all(greater_equal(sizes, op.min_size.max(1.0)), &[2], false)
    )?;

    // An image with no large box gets one box of zeros.
    let dtype = b.ty(scores).dtype;
    let has_box = b.any(is_large, &[1], true)?;
    let score_parts = [
        b.r#where(is_large, scores, f64::NEG_INFINITY)?,
        build!(b, r#where(has_box, f64::NEG_INFINITY, scalar(0, dtype)))?,
    ];
    let scores = b.concat(&score_parts, 1)?;
    let boxes = build!(
        b,
        pad(
            concat(&[first, last], 2),
            [0, 0, 0, 1, 0, 0],
            Border::Constant,
            0
        )
    )?;
    let suppresses = op.nms_thresh > 0.0;
    let suppression = MulticlassNms {
        keep_top_k: if suppresses && op.post_nms_top_n > 0 {
            op.post_nms_top_n
        } else {
            -1
        },
        nms_threshold: if suppresses {
            op.nms_thresh
        } else {
            f64::INFINITY
        },
        normalized: !op.pixel_offset,
        nms_eta: op.eta,
        ..prepare_nms(b, boxes, scores)?
    };
    let results = b.insert(suppression)?;
    let columns = b.split(results[0], [1, 1, 4], 1)?;
    Ok([columns[2], columns[1], results[2]])
}

/// Counts how many of `images`, which are image indices, name each of `image_count` images.
fn count_by_image(b: &mut Builder, images: Value, image_count: Operand) -> Result<Value> {
    build!(
        b,
        segment_reduce(
            ones_like(images, Some(DType::I32)),
            images,
            image_count,
            "add"
        )
    )
}

pub fn distribute_fpn_proposals(b: &mut Builder, op: &DistributeFpnProposals) -> Result<Values> {
    require!(
        0 <= op.min_level && op.min_level <= op.max_level && op.max_level < 64,
        "`min_level` and `max_level` must be in order, from 0 to 63, got {} and {}",
        op.min_level,
        op.max_level
    );
    let boxes = b.ensure_shape(op.fpn_rois, &[-1, 4])?;
    let [first, last] = split_pairs(b, boxes)?;
    let sizes = b.subtract(last, first)?;
    let areas = build!(b, prod(add(sizes, i64::from(op.pixel_offset)), &[1], false))?;
    let areas = build!(
        b,
        masked_fill(areas, any(less_than(sizes, 0), &[1], false), 0)
    )?;
    let octaves = build!(b, log2(add(divide(sqrt(areas), op.refer_scale), 1e-6)))?;
    // `fmax` assigns a box with NaN to the first level.
    let levels = build!(
        b,
        fmin(
            fmax(floor(add(octaves, op.refer_level)), op.min_level),
            op.max_level
        )
    )?;

    let images = build_image_indices(b, boxes, op.rois_num)?;
    let image_count = match op.rois_num {
        Some(counts) => b.build_size(counts, 0)?.into(),
        None => Operand::from(1),
    };
    let mut results = Values::new();
    let mut counts = Vec::new();
    let mut order = Vec::new();
    for level in op.min_level..=op.max_level {
        let indices = build!(b, find_indices(equal(levels, level)))?;
        results.push(b.gather(boxes, indices, 0)?);
        let level_images = b.gather(images, indices, 0)?;
        counts.push(count_by_image(b, level_images, image_count)?);
        order.push(indices);
    }
    results.extend(counts);
    let positions = build!(b, cast(build_positions(boxes, 0), DType::I32))?;
    results.push(build!(
        b,
        index_write(positions, concat(&order, 0), 0, positions, false)
    )?);
    Ok(results)
}

pub fn collect_fpn_proposals(b: &mut Builder, op: &CollectFpnProposals) -> Result<[Value; 2]> {
    require!(
        !op.rois.is_empty() && op.rois.len() == op.rois_num.len(),
        "`rois` and `rois_num` must have an item for each level"
    );
    let mut images = Vec::new();
    for (&boxes, &counts) in op.rois.iter().zip(&op.rois_num) {
        images.push(build_image_indices(b, boxes, Some(counts))?);
    }
    let scores = build!(b, flatten_all(concat(&op.scores, 0)))?;
    let [_, best] = build!(
        b,
        topk(scores, minimum(size(scores, 0), op.post_nms_top_n), 0, true)
    )?;
    let [images, order] = build!(b, sort_ascending(gather(concat(&images, 0), best, 0), 0))?;
    let image_count = b.build_size(op.rois_num[0], 0)?;
    Ok([
        build!(b, gather(concat(&op.rois, 0), gather(best, order, 0), 0))?,
        count_by_image(b, images, image_count.into())?,
    ])
}
