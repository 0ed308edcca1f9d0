//! Rules for recurrent layers and tensor arrays. A tensor array is represented by its concatenated
//! data, the shapes of its elements, and their rank.

use sampan_ir::limits::MAX_RANK;
use sampan_ir::{Arg, Builder, DType, Result, Value, fail, require};

use super::results::{RuleResult, wrap_result};
use crate::import::call::Call;

pub fn translate_rnn(b: &mut Builder, call: &mut Call) -> RuleResult {
    let is_training = !call.take_flag("is_test");
    let has_dropout = call.take_flag("dropout_prob");
    require!(
        !(is_training && has_dropout),
        "dropout is in training mode; call `eval()` before exporting"
    );
    call.discard_attributes(&["input_size", "hidden_size", "seed"]);
    let results = call.build_op(
        b,
        "rnn",
        &["x", "pre_state", "weight_list", "sequence_length", "_"],
    )?;
    let [Arg::List(results)] = &results[..] else {
        fail!("expected a list of results")
    };
    Ok(vec![
        results[0].clone(),
        Arg::None,
        Arg::List(results[1..].to_vec()),
    ])
}

pub fn translate_sequence_mask(b: &mut Builder, call: &mut Call) -> RuleResult {
    let lengths = call.get_value(0)?;
    let mut max_length = call.get_value(1)?;
    if b.get_scalar(max_length)
        .is_some_and(|length| length.to_int() < 0)
    {
        max_length = b.max(lengths, &[], false)?;
    }
    let positions = b.arange(max_length, None, 1, Some(b.ty(lengths).dtype))?;
    let lengths = b.unsqueeze(lengths, &[-1])?;
    let dtype = call.take_string("out_dtype")?.parse()?;
    let mask = b.less_than(positions, lengths)?;
    wrap_result(b.cast(mask, dtype))
}

/// The first result is the number of sequences.
pub fn translate_edit_distance(b: &mut Builder, call: &mut Call) -> RuleResult {
    let sequence_count = b.build_size(call.get_value(0)?, 0)?;
    let mut results = call.build_op(
        b,
        "edit_distance",
        &["input", "label", "input_length", "label_length"],
    )?;
    results.insert(0, b.flatten_all(sequence_count)?.into());
    Ok(results)
}

fn pack_array(data: Value, shapes: Value, rank: i64) -> RuleResult {
    Ok(vec![Arg::List(vec![
        data.into(),
        shapes.into(),
        rank.into(),
    ])])
}

/// Returns the data, shapes and element rank of operand 0, which must be a tensor array.
pub fn unpack_array(call: &Call) -> Result<(Value, Value, i64)> {
    if let Some(Arg::List(items)) = call.operands.first()
        && let [Arg::Value(data), Arg::Value(shapes), Arg::Scalar(rank)] = items[..]
    {
        return Ok((data, shapes, rank.to_int()));
    }
    fail!("operand 0 must be a tensor array")
}

pub fn translate_create_array(b: &mut Builder, call: &mut Call) -> RuleResult {
    let Some((dtype, shape)) = call.discard_attributes(&["dtype"]).declared_type.clone() else {
        fail!("the element dtype is not supported")
    };
    pack_array(
        b.zeros([0], dtype)?,
        b.zeros([0, 1 + MAX_RANK as i64], DType::I64)?,
        shape.len() as i64,
    )
}

pub fn translate_array_length(b: &mut Builder, call: &mut Call) -> RuleResult {
    let (_, shapes, _) = unpack_array(call)?;
    let length = b.size(shapes, 0)?;
    wrap_result(b.reshape(length, [1]))
}

pub fn translate_array_write(b: &mut Builder, call: &mut Call) -> RuleResult {
    let (data, shapes, _) = unpack_array(call)?;
    let x = call.get_value(1)?;
    let [data, shapes] = b.array_write(x, call.get_value(2)?, data, shapes)?;
    pack_array(data, shapes, b.ty(x).rank() as i64)
}

pub fn translate_array_read(b: &mut Builder, call: &mut Call) -> RuleResult {
    let (data, shapes, rank) = unpack_array(call)?;
    wrap_result(b.array_read(data, shapes, call.get_value(1)?, 1, rank, 0, false))
}

pub fn translate_array_to_tensor(b: &mut Builder, call: &mut Call) -> RuleResult {
    let (data, shapes, rank) = unpack_array(call)?;
    let count = b.size(shapes, 0)?;
    wrap_result(b.array_read(
        data,
        shapes,
        0,
        count,
        rank,
        call.take_int("axis")?,
        call.take_flag("use_stack"),
    ))
}
