//! Rules for Paddle 1's ops on concatenated sequences. Those that regroup the rows have the new sequence
//! offsets as their last result.

use sampan_ir::{
    Activation, Arg, Border, Builder, DType, Error, Operand, Result, Value, build, fail, require,
};

use super::Rule::{self, Custom};
use super::results::{RuleResult, wrap_result, wrap_results};
use crate::import::call::Call;

pub fn find_rule(name: &str) -> Option<Rule> {
    Some(match name {
        "add_position_encoding" => Custom(translate_position_encoding),
        "box_clip" => Custom(translate_box_clip),
        "ctc_align" => Custom(translate_ctc_align),
        "gru_unit" => Custom(translate_gru_unit),
        "im2sequence" => Custom(translate_image_to_sequence),
        "lod_reset" => Custom(translate_offset_reset),
        "row_conv" => Custom(translate_row_convolution),
        "sequence_expand" => Custom(translate_expand),
        "sequence_expand_as" => Custom(|b, call| {
            let offsets = get_offsets(call, 2)?;
            wrap_results(
                repeat_for_rows(b, call.get_value(0)?, offsets).map(|rows| [rows, offsets]),
            )
        }),
        "sequence_pad" => Custom(translate_pad),
        "sequence_unpad" => Custom(|b, call| {
            let lengths = b.flatten_all(call.get_value(1)?)?;
            wrap_results(remove_padding(b, call.get_value(0)?, lengths))
        }),
        _ => return None,
    })
}

fn get_offsets(call: &Call, index: usize) -> Result<Value> {
    call.get_value(index).map_err(|_| {
        Error::new("an operand must derive from a model input that has sequence offsets")
    })
}

fn build_lengths(b: &mut Builder, offsets: Value) -> Result<Value> {
    build!(
        b,
        subtract(
            slice(offsets, &[0], [1], [i64::MAX]),
            slice(offsets, &[0], [0], [-1])
        )
    )
}

fn build_offsets(b: &mut Builder, lengths: Value) -> Result<Value> {
    build!(
        b,
        pad(
            cumsum(convert(lengths, DType::I64), None),
            [1, 0],
            Border::Constant,
            0
        )
    )
}

/// Repeats each element of `values` for each row of its sequence.
fn repeat_for_rows(b: &mut Builder, values: Value, offsets: Value) -> Result<Value> {
    let lengths = build_lengths(b, offsets)?;
    b.repeat_by_counts(values, lengths, 0)
}

/// Converts `[batch, steps, ...]` to concatenated rows and their offsets.
fn remove_padding(b: &mut Builder, padded: Value, lengths: Value) -> Result<[Value; 2]> {
    let is_real = build!(
        b,
        less_than(build_range(build_size(padded, 1)), unsqueeze(lengths, &[1]))
    )?;
    let rows = build!(
        b,
        gather(flatten(padded, 0, 1), find_indices(flatten_all(is_real)), 0)
    )?;
    Ok([rows, build_offsets(b, lengths)?])
}

/// Converts concatenated rows to `[batch, steps, ...]`. With no `step_count`, the longest sequence fits.
fn add_padding(
    b: &mut Builder,
    [rows, offsets, fill]: [Value; 3],
    step_count: Option<i64>,
) -> Result<[Value; 2]> {
    let lengths = build_lengths(b, offsets)?;
    let step_count = match step_count {
        Some(count) => b.scalar(count, DType::I64)?,
        None => build!(
            b,
            max(pad(lengths, [0, 1], Border::Constant, 0), &[], false)
        )?,
    };
    let sequences = b.build_positions(lengths, 0)?;
    let coordinates = [
        repeat_for_rows(b, sequences, offsets)?,
        b.sequence_positions(offsets)?,
    ];
    let sizes = [b.size(lengths, 0)?.into(), step_count.into()];
    let filled = build!(
        b,
        expand(cast_like(fill, rows), replace_size(rows, 0, &sizes))
    )?;
    Ok([b.index_put(filled, &coordinates, rows, false)?, lengths])
}

fn translate_pad(b: &mut Builder, call: &mut Call) -> RuleResult {
    let step_count = Some(call.take_int("padded_length")?).filter(|&count| count >= 0);
    wrap_results(add_padding(
        b,
        [
            call.get_value(0)?,
            get_offsets(call, 1)?,
            call.get_value(2)?,
        ],
        step_count,
    ))
}

/// Repeats each sequence of `x`, or each row if it has no offsets, by the length of one of `y`.
fn translate_expand(b: &mut Builder, call: &mut Call) -> RuleResult {
    let level = call.take_int("ref_level")?;
    require!(
        matches!(level, -1 | 0),
        "`ref_level` must be -1 or 0, got {level}"
    );
    let x = call.get_value(0)?;
    let reference_offsets = get_offsets(call, 3)?;
    let Ok(offsets) = call.get_value(1) else {
        return wrap_results(
            repeat_for_rows(b, x, reference_offsets).map(|rows| [rows, reference_offsets]),
        );
    };
    let lengths = build_lengths(b, offsets)?;
    let lengths = repeat_for_rows(b, lengths, reference_offsets)?;
    let starts = b.slice(offsets, &[0], [0], [-1])?;
    let starts = repeat_for_rows(b, starts, reference_offsets)?;
    let new_offsets = build_offsets(b, lengths)?;
    let sources = build!(
        b,
        add(
            repeat_by_counts(starts, lengths, 0),
            sequence_positions(new_offsets)
        )
    )?;
    wrap_results(b.gather(x, sources, 0).map(|rows| [rows, new_offsets]))
}

/// The offsets are those of `y`, or its elements, or the attribute.
fn translate_offset_reset(b: &mut Builder, call: &mut Call) -> RuleResult {
    require!(
        !call.take_flag("append"),
        "more than one level of sequences is not implemented"
    );
    let given_offsets = call.take_floats("target_lod")?;
    let offsets = match call.get_value(2).or_else(|_| call.get_value(1)) {
        Ok(offsets) => build!(b, convert(flatten_all(offsets), DType::I64))?,
        Err(_) => b.build_vector(&given_offsets, DType::I64)?,
    };
    wrap_results(Ok([call.get_value(0)?, offsets]))
}

fn translate_image_to_sequence(b: &mut Builder, call: &mut Call) -> RuleResult {
    require!(
        call.get_value(1).is_err(),
        "the real sizes of images are not implemented"
    );
    let [sizes, strides, paddings] = [
        call.take_ints("kernels")?,
        call.take_ints("strides")?,
        call.take_ints("paddings")?,
    ];
    let columns = b.unfold(
        call.discard_attributes(&["out_stride"]).get_value(0)?,
        &sizes,
        &strides,
        &paddings,
        &[1],
    )?;
    let rows = build!(b, flatten(transpose(columns, &[0, 2, 1]), 0, 1))?;
    let offsets = build!(
        b,
        multiply(build_range(add(size(columns, 0), 1)), size(columns, 2))
    )?;
    wrap_results(Ok([rows, offsets]))
}

/// The input is padded if operand 1 gives its lengths, and otherwise has offsets.
fn translate_ctc_align(b: &mut Builder, call: &mut Call) -> RuleResult {
    if call.get_value(1).is_ok() {
        return call.build_op(b, "ctc_align", &["input", "input_length", "_"]);
    }
    let tokens = b.flatten_all(call.get_value(0)?)?;
    let fill = b.scalar(0, DType::I64)?;
    let [padded, lengths] = add_padding(b, [tokens, get_offsets(call, 2)?, fill], None)?;
    let blank = call
        .discard_attributes(&["padding_value"])
        .take_int("blank")?;
    let [aligned, lengths] =
        b.ctc_align(padded, lengths, blank, call.take_flag("merge_repeated"), -1)?;
    let lengths = b.flatten_all(lengths)?;
    let [rows, offsets] = remove_padding(b, aligned, lengths)?;
    // Paddle returns one row of -1 in place of none.
    let row_count = build!(b, maximum(size(rows, 0), 1))?;
    let rows = build!(
        b,
        unsqueeze(
            slice(
                pad(rows, [0, 1], Border::Constant, -1),
                &[0],
                [0],
                row_count
            ),
            &[1]
        )
    )?;
    Ok(vec![rows.into(), Arg::None, offsets.into()])
}

/// Applies `apply` to `[batch, steps, width]`, which is operand 0 itself unless that has offsets.
fn apply_to_padded(
    b: &mut Builder,
    call: &Call,
    apply: impl FnOnce(&mut Builder, Value) -> Result<Value>,
) -> RuleResult {
    let x = call.get_value(0)?;
    if b.ty(x).rank() == 3 {
        return wrap_result(apply(b, x));
    }
    let zero = b.scalar(0, DType::F32)?;
    let [padded, lengths] = add_padding(b, [x, get_offsets(call, 1)?, zero], None)?;
    let results = apply(b, padded)?;
    wrap_result(remove_padding(b, results, lengths).map(|[rows, _]| rows))
}

/// The lookahead convolution of Deep Speech 2, with a weight for each future step and channel.
fn translate_row_convolution(b: &mut Builder, call: &mut Call) -> RuleResult {
    let filter = call.get_value(2)?;
    apply_to_padded(b, call, |b, x| {
        let offsets = build!(b, build_range(build_size(filter, 0)))?;
        let steps = build!(b, add(build_positions(x, 1), offsets))?;
        let padded = b.pad(x, [0, 0, 0, 1, 0, 0], Border::Constant, 0)?;
        let windows = build!(b, gather(padded, minimum(steps, size(x, 1)), 1))?;
        build!(b, sum(multiply(windows, filter), &[2], None, false))
    })
}

/// The first half of the channels get sines of the position, and the second half cosines.
fn translate_position_encoding(b: &mut Builder, call: &mut Call) -> RuleResult {
    let [alpha, beta] = [call.take_float("alpha")?, call.take_float("beta")?];
    apply_to_padded(b, call, |b, x| {
        let half_width = build!(b, floor_divide(size(x, 2), 2))?;
        let exponents = build!(
            b,
            divide(
                cast(build_range(half_width), DType::F64),
                cast(maximum(subtract(half_width, 1), 1), DType::F64)
            )
        )?;
        let exponents = build!(b, r#where(equal(half_width, 1), 1, exponents))?;
        let angles = build!(
            b,
            divide(
                cast(build_positions(x, 1), DType::F64),
                pow(10_000, exponents)
            )
        )?;
        let waves = [b.sin(angles)?, b.cos(angles)?];
        build!(
            b,
            add(
                multiply(x, alpha),
                cast_like(multiply(concat(&waves, 1), beta), x)
            )
        )
    })
}

/// Each row of operand 2 is an image's height, width and scale.
fn translate_box_clip(b: &mut Builder, call: &mut Call) -> RuleResult {
    let boxes = call.get_value(0)?;
    let mut images = call.get_value(2)?;
    if let Ok(offsets) = call.get_value(1) {
        images = repeat_for_rows(b, images, offsets)?;
    }
    let sides = build!(
        b,
        gather(images, build_vector(&[1.0, 0.0, 1.0, 0.0], DType::I64), 1)
    )?;
    let limits = build!(
        b,
        subtract(
            round_half_away(divide(sides, slice(images, &[1], [2], [3]))),
            1
        )
    )?;
    let inner_axes = vec![1; b.ty(boxes).rank().saturating_sub(2)];
    wrap_result(build!(b, clamp(boxes, 0, unsqueeze(limits, &inner_axes))))
}

fn apply_numbered_activation(b: &mut Builder, x: Value, number: i64) -> Result<Value> {
    match number {
        0 => Ok(x),
        1 => Activation::Sigmoid.build(b, x),
        2 => Activation::Tanh.build(b, x),
        3 => Activation::Relu.build(b, x),
        other => fail!("an activation must be from 0 to 3, got {other}"),
    }
}

/// One step of Paddle 1's GRU. The weights of both gates come first in memory, then the candidate's.
fn translate_gru_unit(b: &mut Builder, call: &mut Call) -> RuleResult {
    let [mut inputs, hidden, weights] =
        [call.get_value(0)?, call.get_value(1)?, call.get_value(2)?];
    if let Ok(bias) = call.get_value(3) {
        inputs = b.add(inputs, bias)?;
    }
    let width = b.build_size(weights, 0)?;
    let gate_width = b.multiply(width, 2)?;
    let weights = build!(b, reshape(weights, vec![(-1).into(), Operand::from(width)]))?;
    let gate_weights = build!(
        b,
        reshape(
            slice(weights, &[0], [0], gate_width),
            vec![Operand::from(width), (-1).into()]
        )
    )?;
    let candidate_weights = b.slice(weights, &[0], gate_width, [i64::MAX])?;

    let gates = build!(
        b,
        add(
            slice(inputs, &[1], [0], gate_width),
            matmul(hidden, gate_weights, false, false)
        )
    )?;
    let gates = apply_numbered_activation(b, gates, call.take_int("gate_activation")?)?;
    let update = b.slice(gates, &[1], [0], width)?;
    let reset_hidden = build!(b, multiply(slice(gates, &[1], width, gate_width), hidden))?;
    let candidate = build!(
        b,
        add(
            slice(inputs, &[1], gate_width, [i64::MAX]),
            matmul(reset_hidden, candidate_weights, false, false)
        )
    )?;
    let candidate = apply_numbered_activation(b, candidate, call.take_int("activation")?)?;
    let [start, end] = if call.take_flag("origin_mode") {
        [candidate, hidden]
    } else {
        [hidden, candidate]
    };
    wrap_results(Ok([
        b.concat(&[gates, candidate], 1)?,
        reset_hidden,
        b.lerp(start, end, update)?,
    ]))
}
