//! Rules for tensor creation, arithmetic and reductions.

use sampan_ir::{Arg, Builder, Operand, Result, Scalar, Value, fail, normalize_axis};

use super::results::{RuleResult, build_constant, wrap_result};
use crate::import::call::Call;

pub fn translate_full(b: &mut Builder, call: &mut Call) -> RuleResult {
    let shape = call.take_ints("shape")?;
    let value = call.take_number("value")?;
    let dtype = call.take_string("dtype")?.parse()?;
    // Rules that read a scalar operand need it to be a constant.
    if shape.iter().all(|&size| size == 1) {
        build_constant(b, dtype, &shape, vec![value])
    } else {
        wrap_result(b.full(shape, value, dtype))
    }
}

/// Takes the fill value. `value` is rounded to float32, so the exact `str_value` overrides it.
pub fn take_fill_value(call: &mut Call) -> Result<Scalar> {
    let float32_value = call.take_number("value")?;
    let text = call.take_string("str_value").unwrap_or_default();
    if let Ok(int) = text.parse() {
        return Ok(Scalar::Int(int));
    }
    Ok(text.parse().map_or(float32_value, Scalar::Float))
}

/// Takes the attribute `shape`, with one size replaced by a size of operand 0.
pub fn take_shape_with_batch_size(b: &mut Builder, call: &mut Call) -> Result<Vec<Operand>> {
    let input = call.get_value(0)?;
    let mut shape: Vec<Operand> = call
        .take_ints("shape")?
        .into_iter()
        .map(Into::into)
        .collect();
    let input_axis = normalize_axis(call.take_int("input_dim_idx")?, b.ty(input).rank())?;
    let output_axis = normalize_axis(call.take_int("output_dim_idx")?, shape.len())?;
    shape[output_axis] = b.size(input, input_axis)?.into();
    Ok(shape)
}

pub fn translate_full_batch_size_like(b: &mut Builder, call: &mut Call) -> RuleResult {
    let shape = take_shape_with_batch_size(b, call)?;
    wrap_result(b.full(
        shape,
        take_fill_value(call)?,
        call.take_string("dtype")?.parse()?,
    ))
}

pub fn translate_full_int_array(b: &mut Builder, call: &mut Call) -> RuleResult {
    let values = call.take_numbers("value")?;
    build_constant(
        b,
        call.take_string("dtype")?.parse()?,
        &[values.len() as i64],
        values,
    )
}

pub fn translate_assign_value(b: &mut Builder, call: &mut Call) -> RuleResult {
    build_constant(
        b,
        call.take_string("dtype")?.parse()?,
        &call.take_ints("shape")?,
        call.take_numbers("values")?,
    )
}

pub fn translate_divide(b: &mut Builder, call: &mut Call) -> RuleResult {
    let truncates = b.ty(call.get_value(0)?).dtype.is_integer();
    call.build_op(
        b,
        if truncates { "trunc_divide" } else { "divide" },
        &["x", "y"],
    )
}

pub fn translate_pow(b: &mut Builder, call: &mut Call) -> RuleResult {
    let x = call.get_value(0)?;
    let y = call.take_number("y")?.cast(b.ty(x).dtype);
    wrap_result(match call.get_value(1) {
        Ok(y) => b.pow(x, y),
        Err(_) => b.pow(x, y),
    })
}

pub fn translate_clip(b: &mut Builder, call: &mut Call) -> RuleResult {
    let x = call.get_value(0)?;
    let dtype = b.ty(x).dtype;
    let mut convert_bound = |operand_index| {
        let bound = call.get_value(operand_index)?;
        if let Some(number) = b.get_scalar(bound) {
            return b.scalar(number, dtype);
        }
        let scalar = b.reshape(bound, [])?;
        b.convert(scalar, dtype)
    };
    let min = convert_bound(1)?;
    let max = convert_bound(2)?;
    wrap_result(b.clip(x, Some(min), Some(max)))
}

pub fn translate_add_n(b: &mut Builder, call: &mut Call) -> RuleResult {
    let terms = call.get_values(0)?;
    let Some((&first, rest)) = terms.split_first() else {
        fail!("operand 0 must contain at least one tensor")
    };
    wrap_result(rest.iter().try_fold(first, |sum, &term| b.add(sum, term)))
}

pub fn translate_addmm(b: &mut Builder, call: &mut Call) -> RuleResult {
    let product = b.matmul(call.get_value(1)?, call.get_value(2)?, false, false)?;
    let product = b.scale(product, call.take_number("alpha")?, 0, true)?;
    let input = b.scale(call.get_value(0)?, call.take_number("beta")?, 0, true)?;
    wrap_result(b.add(product, input))
}

pub fn translate_linear(b: &mut Builder, call: &mut Call) -> RuleResult {
    let product = b.matmul(
        call.get_value(0)?,
        call.get_value(1)?,
        false,
        call.take_flag("transpose_weight"),
    )?;
    wrap_result(match call.get_value(2) {
        Ok(bias) => b.add(product, bias),
        Err(_) => Ok(product),
    })
}

pub fn translate_expand_as(b: &mut Builder, call: &mut Call) -> RuleResult {
    let x = call.get_value(0)?;
    let shape = call.take_ints("target_shape")?;
    wrap_result(match call.get_value(1) {
        Ok(y) => b.expand_as(x, y),
        Err(_) => b.expand(x, shape),
    })
}

pub fn translate_reduction(b: &mut Builder, call: &mut Call, op: &str) -> RuleResult {
    if call.take_flag("reduce_all") {
        call.operands.truncate(1);
        call.discard_attributes(&["axis"]);
    }
    call.build_op(b, op, &["x", "axis"])
}

pub fn translate_arg_reduction(b: &mut Builder, call: &mut Call, op: &str) -> RuleResult {
    let axis = if call.take_flag("flatten") {
        "_"
    } else {
        "axis"
    };
    call.rename_attributes(&[("keepdims", "keepdim")])
        .build_op(b, op, &["x", axis])
}

pub fn translate_p_norm(b: &mut Builder, call: &mut Call) -> RuleResult {
    if call.take_flag("asvector") {
        call.set_attribute("axis", Arg::None);
    }
    call.discard_attributes(&["epsilon"])
        .build_op(b, "p_norm", &["x"])
}

pub fn translate_cumsum(b: &mut Builder, call: &mut Call) -> RuleResult {
    let Some(axis) = b.get_scalar(call.get_value(1)?).map(Scalar::to_int) else {
        fail!("`axis` must be a constant")
    };
    translate_scan(b, call, axis, 0.0, |b, x, axis| b.cumsum(x, Some(axis)))
}

/// Translates a running reduction, which `accumulate` builds and whose empty prefix is `identity`.
pub fn translate_scan(
    b: &mut Builder,
    call: &mut Call,
    axis: i64,
    identity: f64,
    accumulate: fn(&mut Builder, Value, i64) -> Result<Value>,
) -> RuleResult {
    let (x, axis) = if call.take_flag("flatten") {
        (b.flatten_all(call.get_value(0)?)?, 0)
    } else {
        (call.get_value(0)?, axis)
    };
    let reverse = call.take_flag("reverse");
    let flip_if_reversed = |b: &mut Builder, x| if reverse { b.flip(x, &[axis]) } else { Ok(x) };
    let terms = flip_if_reversed(b, x)?;
    let mut totals = accumulate(b, terms, axis)?;
    if call.take_flag("exclusive") {
        totals = b.shift_forward(totals, axis, identity)?;
    }
    wrap_result(flip_if_reversed(b, totals))
}

pub fn translate_embedding(b: &mut Builder, call: &mut Call) -> RuleResult {
    let padding = Some(call.take_int("padding_idx")?).filter(|&padding| padding != -1);
    wrap_result(b.embedding(call.get_value(0)?, call.get_value(1)?, padding))
}

pub fn translate_layer_norm(b: &mut Builder, call: &mut Call) -> RuleResult {
    let ty = b.ty(call.get_value(0)?);
    let first = normalize_axis(call.take_int("begin_norm_axis")?, ty.rank())?;
    let sizes: Vec<i64> = ty.shape[first..]
        .iter()
        .map(|dim| dim.as_static().unwrap_or(-1))
        .collect();
    call.set_attribute("normalized_shape", &sizes[..]).build_op(
        b,
        "layer_norm",
        &["x", "weight", "bias"],
    )
}
