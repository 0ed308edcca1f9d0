//! Dynamic programs over padded sequences, as scans over one of the two axes of their tables.

use crate::ops::{CtcAlign, CtcLoss, EditDistance, RnntLoss};
use crate::{Border, Builder, Combiner, DType, Result, Value, build};

const LOG_ZERO: f64 = f64::NEG_INFINITY;

/// Converts lengths to an int64 column.
fn to_column(b: &mut Builder, lengths: Value) -> Result<Value> {
    build!(b, reshape(convert(lengths, DType::I64), [-1, 1]))
}

/// Returns each sequence's state after `step_counts` steps, as `[batch, width]`.
fn select_final_states(
    b: &mut Builder,
    [initial, history]: [Value; 2],
    step_counts: Value,
) -> Result<Value> {
    let parts = [b.unsqueeze(initial, &[0])?, history];
    let steps = to_column(b, step_counts)?;
    build!(
        b,
        squeeze(
            take_along_axis(concat(&parts, 0), unsqueeze(steps, &[0]), 0),
            &[0]
        )
    )
}

/// Replaces the padding of `labels`, which may hold anything, with `blank`.
fn mask_labels(b: &mut Builder, labels: Value, lengths: Value, blank: i64) -> Result<Value> {
    let lengths = to_column(b, lengths)?;
    build!(
        b,
        r#where(
            less_than(build_positions(labels, 1), lengths),
            convert(labels, DType::I64),
            blank
        )
    )
}

/// Builds `[batch, width]` log probabilities that are certain of position 0.
fn build_start_states(b: &mut Builder, like: Value) -> Result<Value> {
    let is_first = build!(b, equal(build_positions(like, 1), 0))?;
    build!(
        b,
        expand_as(r#where(is_first, scalar(0, DType::F64), LOG_ZERO), like)
    )
}

pub fn gather_tree(b: &mut Builder, ids: Value, parents: Value) -> Result<Value> {
    let dtype = b.ty(ids).dtype;
    let step_shape = b.replace_size(ids, 0, &[])?;
    let initial_ids = b.zeros(step_shape, dtype)?;
    let beams = build!(
        b,
        expand_as(cast_like(build_positions(ids, 2), parents), initial_ids)
    )?;
    let results = b.build_scan(
        &[initial_ids, beams],
        &[ids, parents],
        &[],
        true,
        |b, [state, slices, _]| {
            slices
                .iter()
                .map(|&slice| b.take_along_axis(slice, state[1], 1))
                .collect()
        },
    )?;
    Ok(results[0])
}

pub fn ctc_align(b: &mut Builder, op: &CtcAlign) -> Result<[Value; 2]> {
    let tokens = mask_labels(b, op.input, op.input_length, op.blank)?;
    let mut is_kept = b.not_equal(tokens, op.blank)?;
    if op.merge_repeated {
        is_kept = build!(
            b,
            logical_and(
                is_kept,
                not_equal(tokens, shift_forward(tokens, 1, op.blank))
            )
        )?;
    }
    let [_, order] = build!(b, sort_ascending(cast(logical_not(is_kept), DType::I32), 1))?;
    let kept_tokens = b.r#where(is_kept, op.input, op.padding_value)?;
    Ok([
        b.take_along_axis(kept_tokens, order, 1)?,
        build!(b, cast_like(sum(is_kept, &[1], None, true), op.input))?,
    ])
}

pub fn edit_distance(b: &mut Builder, op: &EditDistance) -> Result<Value> {
    // The column of padding stands for the empty prefix.
    let labels = b.pad(op.label, [0, 0, 1, 0], Border::Constant, 0)?;
    let initial = build!(b, expand_as(build_positions(labels, 1), labels))?;
    let tokens = b.transpose(op.input, &[1, 0])?;
    let results = b.build_scan(
        &[initial],
        &[tokens],
        &[labels],
        false,
        |b, [state, slices, captured]| {
            let differs = build!(b, not_equal(unsqueeze(slices[0], &[1]), captured[0]))?;
            let substituted = build!(
                b,
                add(
                    shift_forward(state[0], 1, i64::from(i32::MAX)),
                    cast(differs, DType::I64)
                )
            )?;
            let costs = build!(b, minimum(substituted, add(state[0], 1)))?;
            // Each insertion costs 1, so the best chain of them is a running minimum.
            let positions = b.build_positions(costs, 1)?;
            Ok(vec![build!(
                b,
                add(
                    accumulate(subtract(costs, positions), Combiner::Min, 1),
                    positions
                )
            )?])
        },
    )?;
    let rows = select_final_states(b, [initial, results[0]], op.input_length)?;
    let label_lengths = to_column(b, op.label_length)?;
    let distances = build!(b, cast(take_along_axis(rows, label_lengths, 1), DType::F32))?;
    if op.normalized {
        build!(b, divide(distances, cast(label_lengths, DType::F32)))
    } else {
        Ok(distances)
    }
}

/// The forward algorithm of Graves et al., 2006. A sequence that no alignment fits has a loss of 0, as
/// in Paddle.
pub fn ctc_loss(b: &mut Builder, op: &CtcLoss) -> Result<Value> {
    let labels = mask_labels(b, op.labels, op.label_lengths, op.blank)?;
    let pairs = [b.full_like(labels, op.blank, None)?, labels];
    let states = build!(
        b,
        pad(
            flatten(stack(&pairs, 2), 1, 2),
            [0, 0, 0, 1],
            Border::Constant,
            op.blank
        )
    )?;
    let two_before = build!(
        b,
        shift_forward(shift_forward(states, 1, op.blank), 1, op.blank)
    )?;
    let may_skip = b.not_equal(states, two_before)?;
    let emissions = build!(
        b,
        take_along_axis(log_softmax(op.logits, 2), unsqueeze(states, &[0]), 2)
    )?;
    let emissions = b.convert(emissions, DType::F64)?;
    let initial = build_start_states(b, states)?;
    let results = b.build_scan(
        &[initial],
        &[emissions],
        &[may_skip],
        false,
        |b, [state, slices, captured]| {
            let previous = b.shift_forward(state[0], 1, LOG_ZERO)?;
            let skipped = build!(
                b,
                r#where(captured[0], shift_forward(previous, 1, LOG_ZERO), LOG_ZERO)
            )?;
            Ok(vec![build!(
                b,
                add(
                    logsumexp(stack(&[state[0], previous, skipped], 0), &[0], false),
                    slices[0]
                )
            )?])
        },
    )?;
    let last_states = select_final_states(b, [initial, results[0]], op.input_lengths)?;
    let endings = [last_states, b.shift_forward(last_states, 1, LOG_ZERO)?];
    let label_lengths = to_column(b, op.label_lengths)?;
    let endings = build!(b, logsumexp(stack(&endings, 0), &[0], false))?;
    let losses = build!(
        b,
        neg(take_along_axis(endings, multiply(label_lengths, 2), 1))
    )?;
    build!(
        b,
        cast_like(masked_fill(losses, isinf(losses), 0), op.logits)
    )
}

/// The forward algorithm of Graves, 2012. A state is the probability of leaving a step with a blank.
pub fn rnnt_loss(b: &mut Builder, op: &RnntLoss) -> Result<Value> {
    let labels = mask_labels(b, op.labels, op.label_lengths, op.blank)?;
    let labels = b.pad(labels, [0, 0, 0, 1], Border::Constant, op.blank)?;
    let emissions = build!(
        b,
        squeeze(
            take_along_axis(op.input, unsqueeze(labels, &[1, 3]), 3),
            &[3]
        )
    )?;
    let emissions = build!(b, move_axis(convert(emissions, DType::F64), 1, 0))?;
    let prefix_sums = build!(b, cumsum(shift_forward(emissions, 2, 0), Some(2)))?;
    let blanks = build!(
        b,
        move_axis(convert(gather(op.input, op.blank, 3), DType::F64), 1, 0)
    )?;
    let initial = build_start_states(b, labels)?;
    let results = b.build_scan(
        &[initial],
        &[prefix_sums, blanks],
        &[],
        false,
        |b, [state, slices, _]| {
            let arrivals = build!(
                b,
                add(logcumsumexp(subtract(state[0], slices[0]), 1), slices[0])
            )?;
            Ok(vec![b.add(arrivals, slices[1])?])
        },
    )?;
    let last_states = select_final_states(b, [initial, results[0]], op.input_lengths)?;
    let label_lengths = to_column(b, op.label_lengths)?;
    build!(
        b,
        cast_like(
            neg(flatten_all(take_along_axis(last_states, label_lengths, 1))),
            op.input
        )
    )
}
