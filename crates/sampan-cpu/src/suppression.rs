//! Non-maximum suppression.

use std::{cmp::Reverse, collections::BinaryHeap};

use crate::Float;

/// The parameters of non-maximum suppression.
#[derive(Clone, Copy)]
pub struct NmsParams {
    /// Boxes whose score is at most this threshold are discarded.
    pub score_threshold: f64,
    /// The initial maximum IoU with a higher-scoring box of the same class.
    pub iou_threshold: f64,
    /// The factor applied to `iou_threshold` after each kept box, while it is above 0.5.
    pub decay: f64,
    /// The maximum number of candidates per class.
    pub max_candidates: usize,
    /// The maximum number of boxes kept over all classes.
    pub max_detections: usize,
    /// The index of the background class, which is skipped.
    pub background: Option<usize>,
    /// Whether coordinates are normalized. If false, they are inclusive pixel indices, so 1 is
    /// added to each width and height.
    pub normalized: bool,
}

struct ClassState {
    candidate_count: usize,
    iou_threshold: f64,
    kept: Vec<[f64; 4]>,
}

impl NmsParams {
    /// The intersection over union of two boxes.
    pub fn compute_iou(x: &[f64], y: &[f64], normalized: bool) -> f64 {
        let pixel_offset = if normalized { 0.0 } else { 1.0 };
        let area = |corners: &[f64]| {
            let [width, height] = [corners[2] - corners[0], corners[3] - corners[1]];
            if width < 0.0 || height < 0.0 {
                0.0
            } else {
                (width + pixel_offset) * (height + pixel_offset)
            }
        };
        if y[0] > x[2] || y[2] < x[0] || y[1] > x[3] || y[3] < x[1] {
            return 0.0;
        }
        let intersection = (x[2].min(y[2]) - x[0].max(y[0]) + pixel_offset)
            * (x[3].min(y[3]) - x[1].max(y[1]) + pixel_offset);
        intersection / (area(x) + area(y) - intersection)
    }
}

/// The boxes of one image, and their scores.
#[derive(Clone, Copy)]
pub struct ScoredBoxes<'a, T> {
    /// A row of corners for each box or, if `has_class_boxes`, for each class of each box.
    pub corners: &'a [[T; 4]],
    /// A row for each class or, if `has_class_boxes`, for each box.
    pub scores: &'a [T],
    /// The number of classes.
    pub class_count: usize,
    /// Whether each class has its own version of each box.
    pub has_class_boxes: bool,
}

/// A box that is kept.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct Detection {
    pub class: usize,
    pub score: f64,
    /// Its row in [`ScoredBoxes::corners`].
    pub row: usize,
}

impl<T: Float> ScoredBoxes<'_, T> {
    fn count_boxes(&self) -> usize {
        self.scores.len() / self.class_count
    }

    fn get_detection(&self, class: usize, index: usize) -> Detection {
        let (row, score_index) = match self.has_class_boxes {
            true => (
                index * self.class_count + class,
                index * self.class_count + class,
            ),
            false => (index, class * self.count_boxes() + index),
        };
        Detection {
            class,
            score: self.scores[score_index].widen(),
            row,
        }
    }

    /// Lists the index and the detection of each box of `class` whose score is above `threshold`.
    fn list_candidates(
        &self,
        class: usize,
        threshold: f64,
    ) -> impl Iterator<Item = (usize, Detection)> {
        let detections = (0..self.count_boxes()).map(move |index| self.get_detection(class, index));
        detections
            .enumerate()
            .filter(move |(_, detection)| detection.score > threshold)
    }

    fn get_corners(&self, detection: &Detection) -> [f64; 4] {
        self.corners[detection.row].map(T::widen)
    }

    fn list_classes(&self, params: &NmsParams) -> impl Iterator<Item = usize> {
        (0..self.class_count).filter(|&class| params.background != Some(class))
    }
}

/// Returns the kept boxes, ordered by class and then by descending score. If each class has its own
/// boxes and `max_detections` drops any, those of a class are in their input order, as in Paddle.
///
/// All classes share one priority queue, so the work ends once enough boxes are kept.
pub(crate) fn select_boxes<T: Float>(params: &NmsParams, boxes: ScoredBoxes<T>) -> Vec<Detection> {
    let mut entries = Vec::new();
    for class in boxes.list_classes(params) {
        for (index, detection) in boxes.list_candidates(class, params.score_threshold) {
            // These bits compare as integers in the same order as the scores.
            let bits = detection.score.to_bits() as i64;
            entries.push((
                bits ^ (bits >> 63 & i64::MAX),
                Reverse((class as u32, index as u32)),
            ));
        }
    }
    let mut queue = BinaryHeap::from(entries);
    let mut classes = std::collections::HashMap::new();
    let mut kept = Vec::new();
    while kept.len() <= params.max_detections
        && let Some((_, Reverse((class, index)))) = queue.pop()
    {
        let state = classes.entry(class).or_insert_with(|| ClassState {
            candidate_count: 0,
            iou_threshold: params.iou_threshold,
            kept: Vec::new(),
        });
        state.candidate_count += 1;
        let detection = boxes.get_detection(class as usize, index as usize);
        let corners = boxes.get_corners(&detection);
        let is_below_threshold = |other: &[f64; 4]| {
            NmsParams::compute_iou(&corners, other, params.normalized) <= state.iou_threshold
        };
        if state.candidate_count <= params.max_candidates
            && state.kept.iter().all(is_below_threshold)
        {
            state.kept.push(corners);
            if params.decay < 1.0 && state.iou_threshold > 0.5 {
                state.iou_threshold *= params.decay;
            }
            kept.push(detection);
        }
    }
    if kept.len() > params.max_detections {
        kept.pop();
    }
    if boxes.has_class_boxes {
        kept.sort_by_key(|detection| detection.row);
    }
    kept.sort_by_key(|detection| detection.class);
    kept
}

/// How Matrix NMS (Wang et al., "SOLOv2", 2020) lowers scores.
#[derive(Clone, Copy)]
pub struct ScoreDecay {
    /// The factor in the exponent of a Gaussian decay, or `None` for a linear one.
    pub gaussian_sigma: Option<f64>,
    /// Boxes whose lowered score is at most this are discarded.
    pub threshold: f64,
}

/// Applies Matrix NMS, and returns the kept boxes by descending score. It reads neither the IoU
/// threshold of `params` nor its decay.
pub(crate) fn decay_scores<T: Float>(
    params: &NmsParams,
    decay: ScoreDecay,
    boxes: ScoredBoxes<T>,
) -> Vec<Detection> {
    let keep_best = |detections: &mut Vec<Detection>, max_count: usize| {
        detections.sort_by(|first, second| second.score.total_cmp(&first.score));
        detections.truncate(max_count);
    };
    let mut kept = Vec::new();
    for class in boxes.list_classes(params) {
        let candidates = boxes.list_candidates(class, params.score_threshold);
        let mut candidates = candidates.map(|(_, detection)| detection).collect();
        keep_best(&mut candidates, params.max_candidates);
        // Each better box, and its own largest overlap with a better one.
        let mut better_boxes: Vec<([f64; 4], f64)> = Vec::new();
        for mut detection in candidates {
            let corners = boxes.get_corners(&detection);
            let mut max_iou = 0.0;
            let mut min_exponent = 0.0;
            let mut min_ratio = 1.0;
            for (other, other_iou) in &better_boxes {
                let iou = NmsParams::compute_iou(&corners, other, params.normalized);
                if iou > 0.0 {
                    max_iou = iou.max(max_iou);
                    min_exponent = (other_iou * other_iou - iou * iou).min(min_exponent);
                    min_ratio = ((1.0 - iou) / (1.0 - other_iou)).min(min_ratio);
                }
            }
            better_boxes.push((corners, max_iou));
            detection.score *= decay
                .gaussian_sigma
                .map_or(min_ratio, |sigma| (min_exponent * sigma).exp());
            if detection.score > decay.threshold {
                kept.push(detection);
            }
        }
    }
    keep_best(&mut kept, params.max_detections);
    kept
}
