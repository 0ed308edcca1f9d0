//! Rules for the ops that only Paddle 1 and 2 have.

use sampan_ir::{Arg, Builder, DType, Operand, Result, Scalar, Value, build, fail, require};

use super::results::{RuleResult, wrap_result};
use super::tensors::{take_fill_value, translate_embedding};
use crate::import::call::Call;

/// Multiplies `x` by `factor`, or returns `x` if `factor` is 1.
fn scale_unless_one(b: &mut Builder, x: Value, factor: Scalar) -> Result<Value> {
    if factor.to_float() == 1.0 {
        Ok(x)
    } else {
        b.scale(x, factor, 0, true)
    }
}

/// `x * clip(x + offset, 0, threshold) / scale`.
pub fn translate_hard_swish(b: &mut Builder, call: &mut Call) -> RuleResult {
    let x = call.get_value(0)?;
    let offset = call.take_number("offset")?.to_float();
    let threshold = call.take_number("threshold")?.to_float();
    let scale = call.take_number("scale")?.to_float();
    if [offset, threshold, scale] == [3.0, 6.0, 6.0] {
        return wrap_result(b.hardswish(x));
    }
    let shifted = b.add(x, offset)?;
    let gate = b.hardtanh(shifted, 0, threshold)?;
    let gated = b.multiply(x, gate)?;
    wrap_result(b.divide(gated, scale))
}

/// Before Paddle 3, ties were rounded away from zero.
pub fn translate_round(b: &mut Builder, call: &mut Call) -> RuleResult {
    if !call.take_flag("is_before_paddle_3") {
        return call.build_op(b, "round", &["x"]);
    }
    wrap_result(b.round_half_away(call.get_value(0)?))
}

pub fn translate_soft_relu(b: &mut Builder, call: &mut Call) -> RuleResult {
    let x = call.get_value(0)?;
    let threshold = call.take_float("threshold")?;
    wrap_result(build!(b, log1p(exp(clamp(x, -threshold, threshold)))))
}

/// Before Paddle 3, values equal to the threshold were zeroed too.
pub fn translate_hardshrink(b: &mut Builder, call: &mut Call) -> RuleResult {
    if !call.take_flag("is_before_paddle_3") {
        return call.build_op(b, "hardshrink", &["x"]);
    }
    let x = call.get_value(0)?;
    let threshold = call.take_number("threshold")?;
    let magnitude = b.abs(x)?;
    let is_small = b.less_equal(magnitude, threshold)?;
    wrap_result(b.r#where(is_small, 0.0, x))
}

/// The result has the dtype of the bounds.
pub fn translate_range(b: &mut Builder, call: &mut Call) -> RuleResult {
    let dtype = b.ty(call.get_value(0)?).dtype;
    call.set_attribute("dtype", Arg::Str(dtype.name().into()))
        .build_op(b, "arange", &["start", "end", "step"])
}

/// `x * sigmoid(beta * x)`.
pub fn translate_swish(b: &mut Builder, call: &mut Call) -> RuleResult {
    let x = call.get_value(0)?;
    let scaled = scale_unless_one(b, x, call.take_number("beta")?)?;
    if scaled == x {
        return wrap_result(b.swish(x));
    }
    let gate = b.sigmoid(scaled)?;
    wrap_result(b.multiply(x, gate))
}

pub fn translate_fill_constant(b: &mut Builder, call: &mut Call) -> RuleResult {
    let value = take_fill_value(call)?;
    if call.get_value(1).is_err() {
        call.operands[1] = value.into();
    }
    call.build_op(b, "full", &["shape", "fill_value"])
}

/// A tensor reshaped to a matrix, with the sizes that were merged into each of the two axes.
struct FlattenedMatrix {
    value: Value,
    row_sizes: Vec<Value>,
    column_sizes: Vec<Value>,
}

fn multiply_sizes(b: &mut Builder, sizes: &[Value]) -> Result<Operand> {
    let mut product = b.scalar(Scalar::Int(1), DType::I64)?;
    for &size in sizes {
        product = b.multiply(product, size)?;
    }
    Ok(product.into())
}

/// Merges the first `row_axis_count` axes of `x` into rows, and the others into columns.
fn flatten_to_matrix(b: &mut Builder, x: Value, row_axis_count: i64) -> Result<FlattenedMatrix> {
    let rank = b.ty(x).rank();
    require!(
        (0..=rank as i64).contains(&row_axis_count),
        "cannot flatten the first {row_axis_count} axes of {}",
        b.ty(x)
    );
    let mut row_sizes = (0..rank)
        .map(|axis| b.size(x, axis))
        .collect::<Result<Vec<_>>>()?;
    let column_sizes = row_sizes.split_off(row_axis_count as usize);
    let shape = vec![
        multiply_sizes(b, &row_sizes)?,
        multiply_sizes(b, &column_sizes)?,
    ];
    Ok(FlattenedMatrix {
        value: b.reshape(x, shape)?,
        row_sizes,
        column_sizes,
    })
}

pub fn translate_flatten(b: &mut Builder, call: &mut Call) -> RuleResult {
    let matrix = flatten_to_matrix(b, call.get_value(0)?, call.take_int("axis")?)?;
    Ok(vec![matrix.value.into()])
}

pub fn translate_mul(b: &mut Builder, call: &mut Call) -> RuleResult {
    let x = call.get_value(0)?;
    let y = call.get_value(1)?;
    let x_row_axis_count = call.take_int("x_num_col_dims")?;
    let y_row_axis_count = call.take_int("y_num_col_dims")?;
    if b.ty(x).rank() as i64 - 1 == x_row_axis_count && b.ty(y).rank() == 2 && y_row_axis_count == 1
    {
        return wrap_result(b.matmul(x, y, false, false));
    }
    let x = flatten_to_matrix(b, x, x_row_axis_count)?;
    let y = flatten_to_matrix(b, y, y_row_axis_count)?;
    let product = b.matmul(x.value, y.value, false, false)?;
    let shape: Vec<Operand> = x
        .row_sizes
        .into_iter()
        .chain(y.column_sizes)
        .map(Operand::from)
        .collect();
    wrap_result(b.reshape(product, shape))
}

pub fn translate_matmul(b: &mut Builder, call: &mut Call) -> RuleResult {
    let product = b.matmul(
        call.get_value(0)?,
        call.get_value(1)?,
        call.take_flag("transpose_x"),
        call.take_flag("transpose_y"),
    )?;
    wrap_result(scale_unless_one(b, product, call.take_number("alpha")?))
}

pub fn translate_lookup_table(b: &mut Builder, call: &mut Call) -> RuleResult {
    call.operands[0] = b.squeeze(call.get_value(0)?, &[-1])?.into();
    translate_embedding(b, call)
}

/// `x / sqrt(sum(x², axis) + epsilon)`.
pub fn translate_norm(b: &mut Builder, call: &mut Call) -> RuleResult {
    let x = call.get_value(0)?;
    let axis = call.take_int("axis")?;
    let epsilon = call.take_number("epsilon")?;
    let squares = b.square(x)?;
    let sum = b.sum(squares, &[axis], None, true)?;
    let sum = b.add(sum, epsilon)?;
    let norm = b.sqrt(sum)?;
    wrap_result(b.divide(x, norm))
}

/// Translates an op whose operand 1 is the sequence offsets. Operands beyond `operand_names` select
/// variants that are not implemented.
pub fn translate_sequence_op(
    b: &mut Builder,
    call: &mut Call,
    op_name: &str,
    operand_names: &[&str],
) -> RuleResult {
    let extra_operands = call
        .operands
        .split_off(operand_names.len().min(call.operands.len()));
    if extra_operands.iter().any(|operand| *operand != Arg::None) {
        fail!("labels, padded input and trainable padding are not implemented")
    }
    require!(
        call.get_value(1).is_ok(),
        "operand 0 must derive from a model input that has sequence offsets"
    );
    call.build_op(b, op_name, operand_names)
}
