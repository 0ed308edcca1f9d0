use std::ops::Range;

use sampan_cpu::{Detection, Kernels, NmsParams, ScoreDecay, ScoredBoxes};
use sampan_ir::ops::{AlignRegions, MatrixNms, MulticlassNms, PoolRegions};
use sampan_ir::validate::check_box_counts;
use sampan_ir::{DType, Pooling};

use super::*;

/// Keeps the `limit` highest-scoring detections, or all if that is negative. The sort is stable.
fn keep_best(detections: &mut Vec<Detection>, limit: i64) {
    detections.sort_by(|x, y| y.score.total_cmp(&x.score));
    detections.truncate(usize::try_from(limit).unwrap_or(usize::MAX));
}

/// Builds the three results of NMS from the detections of each image, whose rows index `corners`.
fn build_results(dtype: DType, corners: &[[f64; 4]], images: &[Vec<Detection>]) -> Result<Results> {
    let detections = || images.iter().flatten();
    let list_numbers = |detection: &Detection| {
        [detection.class as f64, detection.score]
            .into_iter()
            .chain(corners[detection.row])
    };
    let rows: Vec<i32> = detections().map(|detection| detection.row as i32).collect();
    let numbers = detections().flat_map(list_numbers).map(Scalar::Float);
    Ok(Results(vec![
        Tensor::from_scalars(dtype, &[rows.len(), 6], numbers)?,
        Tensor::new(&[rows.len(), 1], rows)?,
        Tensor::new(
            &[images.len()],
            images.iter().map(|kept| kept.len() as i32).collect(),
        )?,
    ]))
}

fn suppress_class(
    op: &MulticlassNms,
    corners: &[[f64; 4]],
    mut candidates: Vec<Detection>,
) -> Vec<Detection> {
    candidates.retain(|candidate| candidate.score > op.score_threshold);
    keep_best(&mut candidates, op.nms_top_k);
    let mut threshold = op.nms_threshold;
    let mut kept: Vec<Detection> = Vec::new();
    for candidate in candidates {
        let compute_iou = |other: &Detection| {
            NmsParams::compute_iou(&corners[candidate.row], &corners[other.row], op.normalized)
        };
        if kept.iter().all(|other| compute_iou(other) <= threshold) {
            kept.push(candidate);
            if op.nms_eta < 1.0 && threshold > 0.5 {
                threshold *= op.nms_eta;
            }
        }
    }
    kept
}

pub fn multiclass_nms(frame: &Frame, op: &MulticlassNms) -> Result<Results> {
    let corners = to_floats(frame.get(op.bboxes));
    let corners = corners.as_chunks().0;
    let scores = frame.get(op.scores);
    let shape = scores.shape();
    let ranges: Vec<Range<usize>> = match op.rois_num {
        Some(counts) => check_box_counts(
            counts,
            frame.get(counts).scalars().map(Scalar::to_int),
            shape[0],
        )?,
        None => (0..shape[0])
            .map(|image| image * shape[2]..(image + 1) * shape[2])
            .collect(),
    };
    let mut images = Vec::new();
    for (image, boxes) in ranges.into_iter().enumerate() {
        let mut kept = Vec::new();
        for class in (0..shape[1]).filter(|&class| class as i64 != op.background_label) {
            let get_candidate = |index: usize| {
                let (row, score) = match op.rois_num {
                    Some(_) => (
                        index * shape[1] + class,
                        get_element(scores, &[index, class]),
                    ),
                    None => (
                        index,
                        get_element(scores, &[image, class, index - boxes.start]),
                    ),
                };
                Detection {
                    class,
                    score: score.to_float(),
                    row,
                }
            };
            kept.extend(suppress_class(
                op,
                corners,
                boxes.clone().map(get_candidate).collect(),
            ));
        }
        let kept_count = kept.len();
        keep_best(&mut kept, op.keep_top_k);
        if op.rois_num.is_some() && kept.len() < kept_count {
            kept.sort_by_key(|detection| detection.row);
        }
        kept.sort_by_key(|detection| detection.class);
        images.push(kept);
    }
    build_results(scores.dtype(), corners, &images)
}

/// Returns the parameters of the CPU's kernel, which is also the op's definition.
pub fn get_matrix_nms_params(op: &MatrixNms) -> (NmsParams, ScoreDecay) {
    let to_limit = |count: i64| usize::try_from(count).unwrap_or(usize::MAX);
    let params = NmsParams {
        score_threshold: op.score_threshold,
        iou_threshold: 1.0,
        decay: 1.0,
        max_candidates: to_limit(op.nms_top_k),
        max_detections: to_limit(op.keep_top_k),
        background: usize::try_from(op.background_label).ok(),
        normalized: op.normalized,
    };
    let decay = ScoreDecay {
        gaussian_sigma: op.use_gaussian.then_some(op.gaussian_sigma),
        threshold: op.post_threshold,
    };
    (params, decay)
}

pub fn matrix_nms(frame: &Frame, op: &MatrixNms) -> Result<Results> {
    let corners = to_floats(frame.get(op.bboxes));
    let corners = corners.as_chunks().0;
    let scores = frame.get(op.scores);
    let [image_count, class_count, box_count] = [0, 1, 2].map(|axis| scores.shape()[axis]);
    let (params, decay) = get_matrix_nms_params(op);
    let mut images = Vec::new();
    for image in 0..image_count {
        let boxes = ScoredBoxes {
            corners: &corners[image * box_count..][..box_count],
            scores: &to_floats(scores.row(image)?),
            class_count,
            has_class_boxes: false,
        };
        let mut kept = f64::decay_scores(&params, decay, boxes);
        for detection in &mut kept {
            detection.row += image * box_count;
        }
        images.push(kept);
    }
    build_results(scores.dtype(), corners, &images)
}

/// Returns the two pixels around `position` with their weights, or none if it is outside the image.
fn list_neighbors(position: f64, length: usize) -> Vec<(usize, f64)> {
    if length == 0 || !(-1.0..=length as f64).contains(&position) {
        return Vec::new();
    }
    let position = position.clamp(0.0, (length - 1) as f64);
    let first = position as usize;
    vec![
        (first, 1.0 - position.fract()),
        ((first + 1).min(length - 1), position.fract()),
    ]
}

pub fn align_regions(frame: &Frame, op: &AlignRegions) -> Result<Tensor> {
    const MAX_SAMPLE_COUNT: f64 = 65_536.0;
    let x = frame.get(op.x);
    let images = frame.get(op.images);
    check_ids(
        op.images,
        images.scalars().map(Scalar::to_int),
        x.shape()[0],
    )?;
    frame.build(|index| {
        let mut axis_taps = [Vec::new(), Vec::new()];
        for (axis, taps) in axis_taps.iter_mut().enumerate() {
            let get_corner = |corner: usize| {
                get_element(frame.get(op.boxes), &[index[0], corner - axis]).to_float()
            };
            let offset = if op.aligned { 0.5 } else { 0.0 };
            let [start, end] = [1, 3].map(|corner| get_corner(corner) * op.spatial_scale - offset);
            let size = if op.aligned {
                end - start
            } else {
                (end - start).max(1.0)
            };
            let bin_size = size / op.output_size[axis] as f64;
            let count = if op.sampling_ratio > 0 {
                op.sampling_ratio as f64
            } else {
                bin_size.ceil()
            };
            sampan_ir::require!(
                count.is_nan() || count <= MAX_SAMPLE_COUNT,
                "a bin of {bin_size} pixels is too large"
            );
            for sample in 0..count as usize {
                let position =
                    start + bin_size * (index[axis + 1] as f64 + (sample as f64 + 0.5) / count);
                let neighbors = list_neighbors(position, x.shape()[axis + 1]);
                taps.extend(
                    neighbors
                        .into_iter()
                        .map(|(pixel, weight)| (pixel, weight / count)),
                );
            }
        }
        let image = images.get(index[0]).to_int() as usize;
        let mut sum = 0.0;
        for &(row, row_weight) in &axis_taps[0] {
            for &(column, column_weight) in &axis_taps[1] {
                sum += row_weight
                    * column_weight
                    * get_element(x, &[image, row, column, index[3]]).to_float();
            }
        }
        Ok(sum.into())
    })
}

pub fn pool_regions(frame: &Frame, op: &PoolRegions) -> Result<Tensor> {
    let x = frame.get(op.x);
    let images = frame.get(op.images);
    check_ids(
        op.images,
        images.scalars().map(Scalar::to_int),
        x.shape()[0],
    )?;
    frame.build(|index| {
        let image = images.get(index[0]).to_int() as usize;
        let [top, bottom, left, right] = [0, 1, 2, 3].map(|side| {
            let bound = get_element(frame.get(op.bounds), &[index[0], side]).to_int();
            bound.clamp(0, x.shape()[1 + side / 2] as i64) as usize
        });
        let mut pixels = Vec::new();
        for row in top..bottom {
            pixels.extend(
                (left..right)
                    .map(|column| get_element(x, &[image, row, column, index[1]]).to_float()),
            );
        }
        Ok(Scalar::Float(match op.pooling_type {
            _ if pixels.is_empty() => 0.0,
            Pooling::Max => pixels
                .into_iter()
                .fold(get_lowest_float(x.dtype()), f64::max),
            Pooling::Average => pixels.iter().sum::<f64>() / pixels.len() as f64,
        }))
    })
}
