//! Rules for the ops of quantised exports. All are built as `step * clamp(round(multiplier * x))`, or as
//! half of that, so that one fusion covers them.

use sampan_ir::{Arg, Builder, DType, Result, Value, build, fail, require};

use super::Rule::{self, Custom};
use super::results::{RuleResult, wrap_result, wrap_results};
use crate::import::call::Call;

pub fn find_rule(name: &str) -> Option<Rule> {
    Some(match name {
        "quantize_linear" => Custom(translate_quantize_linear),
        "dequantize_linear" => Custom(translate_dequantize_linear),
        "fake_quantize_abs_max" | "fake_channel_wise_quantize_abs_max" => {
            Custom(|b, call| translate_abs_max(b, call, false))
        }
        "fake_quantize_dequantize_abs_max" | "fake_channel_wise_quantize_dequantize_abs_max" => {
            Custom(|b, call| translate_abs_max(b, call, true))
        }
        "fake_quantize_range_abs_max" | "fake_quantize_moving_average_abs_max" => {
            Custom(|b, call| translate_stored_scale(b, call, false))
        }
        "fake_quantize_dequantize_moving_average_abs_max" => {
            Custom(|b, call| translate_stored_scale(b, call, true))
        }
        "fake_dequantize_max_abs" | "dequantize_abs_max" => Custom(|b, call| {
            let scale = align_scale(b, call.get_value(1)?, call.get_value(0)?, None)?;
            wrap_result(dequantize(
                b,
                call.get_value(0)?,
                scale,
                call.take_number("max_range")?.to_float(),
            ))
        }),
        "fake_channel_wise_dequantize_max_abs" => Custom(translate_channel_dequantize),
        "dequantize_log" => Custom(translate_dequantize_log),
        // At inference, this only observes its input.
        "moving_average_abs_max_scale" => Custom(|_, call| {
            Ok(vec![
                call.discard_attributes(&["moving_rate", "is_test"])
                    .get_operand(0)?,
            ])
        }),
        _ => return None,
    })
}

fn get_max_integer(bit_length: i64) -> Result<i64> {
    require!(
        (2..=24).contains(&bit_length),
        "`bit_length` must be from 2 to 24, got {bit_length}"
    );
    Ok((1 << (bit_length - 1)) - 1)
}

/// Takes the largest integer from `qmax`, which Paddle 3 added, or else from `bit_length`.
fn take_max_integer(call: &mut Call) -> Result<i64> {
    // Paddle reads these two values as the ranges of its 8-bit floats.
    const FLOAT8_MAXIMA: [i64; 2] = [448, 57_344];
    let from_bits = get_max_integer(call.take_int("bit_length")?);
    // Paddle's kernels derive the smallest integer from the largest.
    call.discard_attributes(&["qmin"]);
    match call.take_int("qmax") {
        Ok(max) if max <= 0 || FLOAT8_MAXIMA.contains(&max) => {
            fail!("a `qmax` of {max} is not implemented")
        }
        Ok(max) => Ok(max),
        Err(_) => from_bits,
    }
}

fn require_inference_mode(call: &mut Call) -> Result<()> {
    require!(
        call.take_flag("is_test"),
        "the quantiser is in training mode; call `eval()` before exporting"
    );
    Ok(())
}

/// Reshapes `scale` to a number or, with a `channel_axis`, to broadcast along that axis of `x`.
fn align_scale(
    b: &mut Builder,
    scale: Value,
    x: Value,
    channel_axis: Option<i64>,
) -> Result<Value> {
    match channel_axis {
        Some(axis) => build!(b, align_vector(flatten_all(scale), x, axis)),
        None => b.reshape(scale, []),
    }
}

/// A `round_type` of 0 rounds halves to even and reaches `-max - 1`. Otherwise halves round away from
/// zero, and the range is symmetric.
fn quantize(b: &mut Builder, x: Value, scale: Value, max: i64, round_type: i64) -> Result<Value> {
    let scale = b.cast_like(scale, x)?;
    let is_zero = b.less_equal(scale, 1e-30)?;
    let fallback = if round_type == 0 { 1e6 } else { 0.0 };
    let multiplier = build!(
        b,
        multiply(r#where(is_zero, fallback, reciprocal(scale)), max)
    )?;
    let scaled = b.multiply(x, multiplier)?;
    if round_type == 0 {
        build!(b, clamp(rint(scaled), -max - 1, max))
    } else {
        build!(b, clamp(round_half_away(scaled), -max, max))
    }
}

fn dequantize(b: &mut Builder, integers: Value, scale: Value, max: f64) -> Result<Value> {
    let dtype = b.ty(scale).dtype;
    build!(b, multiply(convert(integers, dtype), divide(scale, max)))
}

/// Returns the scale of either linear op, or `None` if it only observes its input. Paddle's kernels do
/// not read the zero point.
fn take_linear_scale(b: &mut Builder, call: &mut Call) -> Result<Option<Value>> {
    let channel_axis = Some(call.take_int("quant_axis")?).filter(|&axis| axis >= 0);
    if call.take_flag("only_observer") {
        return Ok(None);
    }
    align_scale(b, call.get_value(1)?, call.get_value(0)?, channel_axis).map(Some)
}

fn translate_quantize_linear(b: &mut Builder, call: &mut Call) -> RuleResult {
    let x = call.get_value(0)?;
    let max = take_max_integer(call)?;
    let round_type = call.take_int("round_type")?;
    require_inference_mode(call)?;
    wrap_result(
        take_linear_scale(b, call)?.map_or(Ok(x), |scale| quantize(b, x, scale, max, round_type)),
    )
}

fn translate_dequantize_linear(b: &mut Builder, call: &mut Call) -> RuleResult {
    let x = call.get_value(0)?;
    let max = take_max_integer(call)? as f64;
    call.discard_attributes(&["round_type", "is_test"]);
    wrap_result(take_linear_scale(b, call)?.map_or(Ok(x), |scale| dequantize(b, x, scale, max)))
}

fn apply_fake_quantization(
    b: &mut Builder,
    call: &mut Call,
    scale: Value,
    dequantizes: bool,
) -> Result<Value> {
    let max = take_max_integer(call)?;
    let integers = quantize(
        b,
        call.get_value(0)?,
        scale,
        max,
        call.take_int("round_type")?,
    )?;
    if dequantizes {
        dequantize(b, integers, scale, max as f64)
    } else {
        Ok(integers)
    }
}

/// The scale is the largest magnitude of the tensor or, with a `quant_axis`, of each channel.
fn translate_abs_max(b: &mut Builder, call: &mut Call, dequantizes: bool) -> RuleResult {
    let x = call.discard_attributes(&["is_test"]).get_value(0)?;
    let magnitudes = b.abs(x)?;
    let channel_axis = call.take_int("quant_axis").ok();
    let scales = match channel_axis {
        Some(axis) => build!(
            b,
            max(
                flatten(unsqueeze(move_axis(magnitudes, axis, 0), &[1]), 1, -1),
                &[1],
                false
            )
        )?,
        None => build!(b, flatten_all(max(magnitudes, &[], false)))?,
    };
    let scale = align_scale(b, scales, x, channel_axis)?;
    wrap_results(apply_fake_quantization(b, call, scale, dequantizes).map(|out| [out, scales]))
}

/// Operand 1 is the scale that training or calibration found.
fn translate_stored_scale(b: &mut Builder, call: &mut Call, dequantizes: bool) -> RuleResult {
    require_inference_mode(call)?;
    call.discard_attributes(&["window_size", "moving_rate"]);
    let stored_scale = call.get_value(1)?;
    let scale = align_scale(b, stored_scale, call.get_value(0)?, None)?;
    wrap_results(
        apply_fake_quantization(b, call, scale, dequantizes).map(|out| [out, stored_scale]),
    )
}

/// The scales are those of the weights' channels and, after a product, that of its input.
fn translate_channel_dequantize(b: &mut Builder, call: &mut Call) -> RuleResult {
    let x = call.get_value(0)?;
    let weight_axis = call.take_int("quant_axis")?;
    let product_axis = call.take_int("x_num_col_dims")?.max(1);
    let (scale, max) = match (&call.get_values(1)?[..], &call.take_ints("quant_bits")?[..]) {
        (&[channel_scales], &[bits, ..]) => (
            align_scale(b, channel_scales, x, Some(weight_axis))?,
            get_max_integer(bits)?,
        ),
        (&[channel_scales, input_scale], &[weight_bits, input_bits]) => {
            let channel_scales = align_scale(b, channel_scales, x, Some(product_axis))?;
            let scale = build!(b, multiply(channel_scales, reshape(input_scale, [])))?;
            (
                scale,
                get_max_integer(weight_bits)? * get_max_integer(input_bits)?,
            )
        }
        _ => fail!("`Scales` and `quant_bits` must both have one item or two"),
    };
    wrap_result(dequantize(b, x, scale, max as f64))
}

/// A code's low seven bits index the table, and its high bit is the sign.
fn translate_dequantize_log(b: &mut Builder, call: &mut Call) -> RuleResult {
    let codes = b.convert(call.get_value(0)?, DType::I64)?;
    let table = call.get_value(1)?;
    let magnitudes = build!(b, gather(table, bitwise_and(codes, 127), 0))?;
    Ok(vec![Arg::from(build!(
        b,
        r#where(less_than(codes, 0), neg(magnitudes), magnitudes)
    )?)])
}
