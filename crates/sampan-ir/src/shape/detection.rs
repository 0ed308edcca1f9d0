use super::*;
use crate::ops::{AlignRegions, MatrixNms, MulticlassNms, PoolRegions};

/// Checks `[batch, boxes, 4]` boxes against their `[batch, classes, boxes]` scores, and returns the
/// batch size.
fn check_batched_boxes(cx: &ShapeContext, boxes: Value, scores: Value) -> Result<Dim> {
    let [batch, box_count, coordinate_count] = cx.dims(boxes, "bboxes")?;
    let [image_count, _, score_count] = cx.dims(scores, "scores")?;
    unify_dims(
        coordinate_count,
        &4.into(),
        "the coordinates of a box and 4",
    )?;
    unify_dims(
        box_count,
        score_count,
        "the numbers of boxes and of their scores",
    )?;
    unify_dims(batch, image_count, "the batch sizes")
}

fn infer_detection_types(
    cx: &ShapeContext,
    boxes: Value,
    scores: Value,
    batch: Dim,
) -> Result<Types> {
    let detection_count = cx.make_unknown_dim();
    let dtype = cx.check_same_dtype(boxes, [scores])?;
    Ok([
        Type::new(dtype, [detection_count.clone(), 6.into()]),
        Type::new(DType::I32, [detection_count, 1.into()]),
        Type::new(DType::I32, [batch]),
    ]
    .into())
}

pub fn multiclass_nms(cx: &ShapeContext, op: &MulticlassNms) -> Result<Types> {
    let Some(counts) = op.rois_num else {
        let batch = check_batched_boxes(cx, op.bboxes, op.scores)?;
        return infer_detection_types(cx, op.bboxes, op.scores, batch);
    };
    let [box_count, class_count, coordinate_count] = cx.dims(op.bboxes, "bboxes")?;
    let [score_count, scored_class_count] = cx.dims(op.scores, "scores")?;
    unify_dims(
        coordinate_count,
        &4.into(),
        "the coordinates of a box and 4",
    )?;
    unify_dims(
        box_count,
        score_count,
        "the numbers of boxes and of their scores",
    )?;
    unify_dims(class_count, scored_class_count, "the numbers of classes")?;
    cx.check_integers(counts, "rois_num")?;
    let [batch] = cx.dims(counts, "rois_num")?;
    infer_detection_types(cx, op.bboxes, op.scores, batch.clone())
}

pub fn matrix_nms(cx: &ShapeContext, op: &MatrixNms) -> Result<Types> {
    let batch = check_batched_boxes(cx, op.bboxes, op.scores)?;
    infer_detection_types(cx, op.bboxes, op.scores, batch)
}

/// Checks that `regions` has four numbers for each of `images`, and returns their count.
fn check_regions(cx: &ShapeContext, regions: Value, images: Value) -> Result<Dim> {
    let [region_count, coordinate_count] = cx.dims(regions, "boxes")?;
    unify_dims(
        coordinate_count,
        &4.into(),
        "the coordinates of a box and 4",
    )?;
    cx.check_integers(images, "images")?;
    let [index_count] = cx.dims(images, "images")?;
    unify_dims(
        index_count,
        region_count,
        "the numbers of boxes and of image indices",
    )
}

pub fn align_regions(cx: &ShapeContext, op: &AlignRegions) -> Result<Type> {
    let [_, _, _, channels] = cx.dims(op.x, "x")?;
    let [
        height @ 1..=MAX_WINDOW_PARAMETER,
        width @ 1..=MAX_WINDOW_PARAMETER,
    ] = op.output_size[..]
    else {
        crate::fail!(
            "`output_size` must be two sizes from 1 to {MAX_WINDOW_PARAMETER}, got {:?}",
            op.output_size
        )
    };
    require!(
        op.sampling_ratio <= MAX_WINDOW_PARAMETER,
        "`sampling_ratio` must be at most {MAX_WINDOW_PARAMETER}, got {}",
        op.sampling_ratio
    );
    let region_count = check_regions(cx, op.boxes, op.images)?;
    let dtype = cx.check_same_dtype(op.x, [op.boxes])?;
    Ok(Type::new(
        dtype,
        [region_count, height.into(), width.into(), channels.clone()],
    ))
}

pub fn pool_regions(cx: &ShapeContext, op: &PoolRegions) -> Result<Type> {
    let [_, _, _, channels] = cx.dims(op.x, "x")?;
    cx.check_integers(op.bounds, "bounds")?;
    let region_count = check_regions(cx, op.bounds, op.images)?;
    Ok(Type::new(
        cx.ty(op.x).dtype,
        [region_count, channels.clone()],
    ))
}
