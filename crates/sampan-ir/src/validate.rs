//! Checks of operand values, which shape rules cannot make.
//!
//! The `validate` key of an op names a function here, which runs before the op's kernel on every
//! back end. The `check_*` functions produce the error messages.

use std::ops::Range;

use crate::ops::{
    EnsureNonNegative, FusedEmbeddingEltwiseLayernorm, OneHot, SelectRows, SumRows, UnpackRows,
    ViterbiDecode,
};
use crate::{Error, Result, Value, normalize_axis};

/// Gives a `validate` hook access to the operands of the current call.
pub trait ValidationContext {
    /// Returns the actual shape of an operand or result.
    fn get_shape(&self, value: Value) -> &[usize];
    /// Returns the minimum and maximum of an int32 or int64 operand, or `None` if it is empty.
    fn find_min_max(&self, value: Value) -> Option<[i64; 2]>;
}

fn list_extremes(cx: &dyn ValidationContext, value: Value) -> impl Iterator<Item = i64> {
    cx.find_min_max(value).into_iter().flatten()
}

pub(crate) fn validate_ids(cx: &dyn ValidationContext, ids: Value, table: Value) -> Result<()> {
    check_ids(ids, list_extremes(cx, ids), cx.get_shape(table)[0])
}

pub(crate) fn validate_non_negative(
    cx: &dyn ValidationContext,
    op: &EnsureNonNegative,
) -> Result<()> {
    check_non_negative(op, list_extremes(cx, op.x))
}

/// Checks the integers of an `ensure_non_negative`.
pub fn check_non_negative(
    op: &EnsureNonNegative,
    mut integers: impl Iterator<Item = i64>,
) -> Result<()> {
    if integers.any(i64::is_negative) {
        return Err(Error::new(&*op.message).with_invalid_operand(op.x));
    }
    Ok(())
}

pub(crate) fn validate_fused_embedding(
    cx: &dyn ValidationContext,
    op: &FusedEmbeddingEltwiseLayernorm,
) -> Result<()> {
    // With `offsets`, the first table has no ids.
    let tables = &op.embs[op.embs.len() - op.ids.len()..];
    for (&ids, &table) in op.ids.iter().zip(tables) {
        validate_ids(cx, ids, table)?;
    }
    Ok(())
}

pub(crate) fn validate_one_hot(cx: &dyn ValidationContext, op: &OneHot) -> Result<()> {
    let class_count = list_extremes(cx, op.num_classes).next().unwrap_or(0);
    check_ids(op.x, list_extremes(cx, op.x), class_count as usize)
}

pub(crate) fn validate_indices(
    cx: &dyn ValidationContext,
    x: Value,
    indices: Value,
    axis: i64,
) -> Result<()> {
    let shape = cx.get_shape(x);
    check_indices(
        indices,
        list_extremes(cx, indices),
        shape[normalize_axis(axis, shape.len())?],
    )
}

pub(crate) fn validate_terms(
    cx: &dyn ValidationContext,
    x: Value,
    indices: Value,
    axis: i64,
) -> Result<()> {
    let shape = cx.get_shape(x);
    let used_indices = list_extremes(cx, indices).filter(|&index| index != -1);
    check_ids(
        indices,
        used_indices,
        shape[normalize_axis(axis, shape.len())?],
    )
}

pub(crate) fn validate_unpack_rows(cx: &dyn ValidationContext, op: &UnpackRows) -> Result<()> {
    check_rows(
        op.rows,
        list_extremes(cx, op.rows),
        -1..cx.get_shape(op.x)[0] as i64,
    )
}

pub(crate) fn validate_select_rows(cx: &dyn ValidationContext, op: &SelectRows) -> Result<()> {
    let position_count: usize = cx.get_shape(op.rows).iter().product();
    check_rows(
        op.rows,
        list_extremes(cx, op.rows),
        -1..position_count as i64,
    )
}

pub(crate) fn validate_sum_rows(cx: &dyn ValidationContext, op: &SumRows) -> Result<()> {
    let row_count = list_extremes(cx, op.count).next().unwrap_or(0);
    check_rows(op.index, list_extremes(cx, op.index), -1..row_count)
}

/// Checks `ids` against the number of rows in their table.
pub fn check_ids(
    operand: Value,
    mut ids: impl Iterator<Item = i64>,
    row_count: usize,
) -> Result<()> {
    let max_id = row_count as i64 - 1;
    let Some(id) = ids.find(|id| !(0..=max_id).contains(id)) else {
        return Ok(());
    };
    let message =
        format!("id {id} is out of range: the table has {row_count} rows, for ids 0 to {max_id}");
    Err(Error::new(message).with_invalid_operand(operand))
}

/// Checks `indices`, which may be negative, against the `size` of an axis.
pub fn check_indices(
    operand: Value,
    mut indices: impl Iterator<Item = i64>,
    size: usize,
) -> Result<()> {
    let range = -(size as i64)..size as i64;
    let Some(index) = indices.find(|index| !range.contains(index)) else {
        return Ok(());
    };
    let message = format!("index {index} is out of range for an axis of size {size}");
    Err(Error::new(message).with_invalid_operand(operand))
}

/// Checks that the row or position `indices` of a `plan_rows` result are in `range`.
pub fn check_rows(
    operand: Value,
    mut indices: impl Iterator<Item = i64>,
    range: Range<i64>,
) -> Result<()> {
    let Some(index) = indices.find(|index| !range.contains(index)) else {
        return Ok(());
    };
    let message = format!("the row plan contains {index}, which is outside {range:?}");
    Err(Error::new(message).with_invalid_operand(operand))
}

/// Checks a CRF's `labels` against the number of tags.
pub fn check_labels(
    operand: Value,
    mut labels: impl Iterator<Item = i64>,
    tag_count: usize,
) -> Result<()> {
    let Some(label) = labels.find(|label| !(0..tag_count as i64).contains(label)) else {
        return Ok(());
    };
    let message = format!("label {label} is out of range: there are {tag_count} tags");
    Err(Error::new(message).with_invalid_operand(operand))
}

/// Checks a CRF's lengths and transitions, and returns the maximum length.
pub fn check_lengths(
    op: &ViterbiDecode,
    lengths: impl Iterator<Item = i64>,
    step_count: usize,
    has_nan_transition: bool,
) -> Result<usize> {
    if has_nan_transition {
        return Err(
            Error::new("`transition_params` holds NaN").with_invalid_operand(op.transition_params)
        );
    }
    let mut max_length = 0;
    for length in lengths {
        if !(0..=step_count as i64).contains(&length) {
            let message =
                format!("length {length} is out of range: the sequences have {step_count} steps");
            return Err(Error::new(message).with_invalid_operand(op.lengths));
        }
        max_length = max_length.max(length as usize);
    }
    Ok(max_length)
}

/// Creates the error for a NaN in a CRF's potentials.
pub fn make_nan_error(sequence: usize, step: usize) -> Error {
    Error::new(format!(
        "`potentials` holds NaN at step {step} of sequence {sequence}"
    ))
}

/// Checks that `counts` divide `box_count` boxes among images, and returns the range of each image.
pub fn check_box_counts(
    operand: Value,
    counts: impl Iterator<Item = i64>,
    box_count: usize,
) -> Result<Vec<Range<usize>>> {
    let mut ranges = Vec::new();
    let mut end = 0usize;
    for count in counts {
        let start = end;
        end = start.saturating_add(usize::try_from(count).unwrap_or(usize::MAX));
        ranges.push(start..end);
    }
    if end == box_count {
        return Ok(ranges);
    }
    let message =
        format!("`rois_num` must be non-negative counts that sum to the {box_count} boxes");
    Err(Error::new(message).with_invalid_operand(operand))
}
