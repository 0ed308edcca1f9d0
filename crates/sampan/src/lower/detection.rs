//! Non-maximum suppression, and the pooling of regions.

use sampan_cpu::{Detection, Kernels, NmsParams, RegionPooling, RoiAlign, ScoredBoxes};
use sampan_ir::limits::check_available_memory;
use sampan_ir::ops::{AlignRegions, MatrixNms, MulticlassNms, PoolRegions};
use sampan_ir::validate::check_box_counts;
use sampan_ir::{Node, Op, Pooling, Result, Value};

use super::vision::to_image_shape;
use super::{LoweringContext, dispatch_float, make_kernel};
use crate::exec::Kernel;
use crate::reference::get_matrix_nms_params;

pub fn select_kernel(cx: &mut LoweringContext, node: &Node) -> Result<Option<Kernel>> {
    Ok(match &node.op {
        Op::MulticlassNms(op) => dispatch_float!(cx, op.scores, lower_multiclass_nms(op)),
        Op::MatrixNms(op) => dispatch_float!(cx, op.scores, lower_matrix_nms(op)),
        Op::AlignRegions(op) => dispatch_float!(cx, op.x, lower_align_regions(op)),
        Op::PoolRegions(op) => dispatch_float!(cx, op.x, lower_pool_regions(op)),
        _ => None,
    })
}

/// Creates the kernel that applies `select` to each image. `box_counts` is the op's `rois_num`.
fn make_nms_kernel<T: Kernels>(
    [boxes, scores]: [Value; 2],
    box_counts: Option<Value>,
    select: impl Fn(ScoredBoxes<T>) -> Vec<Detection> + Send + Sync + 'static,
) -> Kernel {
    const BYTES_PER_SCORE: usize = 64;
    make_kernel(move |frame, outputs| {
        let shape = frame.shape(scores);
        let class_count = shape[1];
        let (ranges, rows_per_box) = match box_counts {
            Some(counts) => (
                check_box_counts(counts, frame.ids(counts).iter(), shape[0])?,
                class_count,
            ),
            None => (
                (0..shape[0])
                    .map(|image| image * shape[2]..(image + 1) * shape[2])
                    .collect(),
                1,
            ),
        };
        check_available_memory(frame.get(scores).count() * BYTES_PER_SCORE)?;
        let corners = frame.elements::<T>(boxes).as_chunks().0;
        let [out, indices, counts] = &mut outputs.results[..] else {
            unreachable!("the op has three results")
        };
        let mut numbers = Vec::new();
        let mut rows = Vec::new();
        for (range, count) in ranges.into_iter().zip(counts.elements::<i32>()) {
            let first_row = range.start * rows_per_box;
            let detections = select(ScoredBoxes {
                corners: &corners[first_row..range.end * rows_per_box],
                scores: &frame.elements(scores)[range.start * class_count..range.end * class_count],
                class_count,
                has_class_boxes: box_counts.is_some(),
            });
            *count = detections.len() as i32;
            for Detection { class, score, row } in detections {
                numbers.extend([T::of(class as f64), T::of(score)]);
                numbers.extend(corners[first_row + row]);
                rows.push((first_row + row) as i32);
            }
        }
        out.resize(&[rows.len(), 6])?;
        indices.resize(&[rows.len(), 1])?;
        out.elements::<T>().copy_from_slice(&numbers);
        indices.elements().copy_from_slice(&rows);
        Ok(())
    })
}

fn lower_multiclass_nms<T: Kernels>(op: &MulticlassNms) -> Result<Kernel> {
    let to_limit = |count: i64| usize::try_from(count).unwrap_or(usize::MAX);
    let params = NmsParams {
        score_threshold: op.score_threshold,
        iou_threshold: op.nms_threshold,
        decay: op.nms_eta,
        max_candidates: to_limit(op.nms_top_k),
        max_detections: to_limit(op.keep_top_k),
        background: usize::try_from(op.background_label).ok(),
        normalized: op.normalized,
    };
    Ok(make_nms_kernel(
        [op.bboxes, op.scores],
        op.rois_num,
        move |boxes| T::select_boxes(&params, boxes),
    ))
}

fn lower_matrix_nms<T: Kernels>(op: &MatrixNms) -> Result<Kernel> {
    let (params, decay) = get_matrix_nms_params(op);
    Ok(make_nms_kernel(
        [op.bboxes, op.scores],
        None,
        move |boxes| T::decay_scores(&params, decay, boxes),
    ))
}

fn lower_align_regions<T: Kernels>(op: &AlignRegions) -> Result<Kernel> {
    let op = op.clone();
    Ok(make_kernel(move |frame, outputs| {
        let params = RoiAlign {
            x: frame.elements(op.x),
            shape: to_image_shape(frame.shape(op.x)),
            boxes: frame.elements(op.boxes),
            images: frame.ids(op.images),
            bin_counts: [0, 1].map(|axis| op.output_size[axis] as usize),
            spatial_scale: op.spatial_scale,
            sample_count: op.sampling_ratio.max(0) as usize,
            is_aligned: op.aligned,
        };
        T::align_regions(frame.cpu, &params, outputs.results[0].elements());
        Ok(())
    }))
}

fn lower_pool_regions<T: Kernels>(op: &PoolRegions) -> Result<Kernel> {
    let op = op.clone();
    Ok(make_kernel(move |frame, outputs| {
        let params = RegionPooling {
            x: frame.elements(op.x),
            shape: to_image_shape(frame.shape(op.x)),
            images: frame.ids(op.images),
            bounds: frame.ids(op.bounds),
            is_average: op.pooling_type == Pooling::Average,
        };
        T::pool_regions(frame.cpu, &params, outputs.results[0].elements());
        Ok(())
    }))
}
