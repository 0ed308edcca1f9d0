//! Rules for the less common reductions, and for the ops that sort, count and pass messages.

use sampan_ir::{Arg, Border, Builder, DType, Result, Value, build, fail, require};

use super::Rule::{self, Bind, Custom};
use super::results::{RuleResult, wrap_result, wrap_results};
use super::tensors::translate_scan;
use crate::import::call::Call;

pub fn find_rule(name: &str) -> Option<Rule> {
    Some(match name {
        "allclose" => Custom(|b, call| {
            let is_close = compare_closeness(b, call)?;
            wrap_result(b.all(is_close, &[], false))
        }),
        "isclose" => Custom(|b, call| wrap_result(compare_closeness(b, call))),
        "equal_all" => Custom(translate_equal_all),
        "is_empty" => Custom(|b, call| {
            let x = call.get_value(0)?;
            wrap_result(build!(b, equal(size(flatten_all(x), 0), 0)))
        }),

        "cumprod" => Custom(|b, call| {
            let axis = call.take_int("dim")?;
            translate_scan(b, call, axis, 1.0, Builder::cumprod)
        }),
        "logcumsumexp" => Custom(|b, call| {
            let axis = call.take_int("axis")?;
            translate_scan(b, call, axis, f32::MIN.into(), Builder::logcumsumexp)
        }),
        "frobenius_norm" => Custom(|b, call| {
            call.rename_attributes(&[("keep_dim", "keepdim")])
                .set_attribute("porder", 2.0);
            if call.take_flag("reduce_all") {
                call.operands = vec![call.get_operand(0)?, Arg::None];
            }
            call.build_op(b, "p_norm", &["x", "axis"])
        }),
        "l1_norm" => Custom(|b, call| wrap_result(b.p_norm(call.get_value(0)?, 1.0, &[], false))),
        "squared_l2_norm" => Custom(|b, call| {
            let x = call.get_value(0)?;
            wrap_result(build!(b, flatten_all(sum(square(x), &[], None, false))))
        }),
        "mean_all" => Bind("mean", &["x"]),
        "nansum" => Bind("nansum", &["x", "axis"]),
        "reduce_as" => Custom(|b, call| {
            let [x, target] = [call.get_value(0)?, call.get_value(1)?];
            wrap_result(build!(b, sum_to(x, shape(target))))
        }),
        "std" => Custom(|b, call| {
            let variance = compute_variance(b, call)?;
            wrap_result(b.sqrt(variance))
        }),
        "var" => Custom(|b, call| wrap_result(compute_variance(b, call))),
        "variance" => Custom(|b, call| {
            call.set_attribute("correction", 0)
                .build_op(b, "var", &["x"])
        }),

        "histogram" => Bind("histogram", &["input", "weight"]),
        "median" => Bind("median", &["x", "axis"]),
        "nanmedian" => Custom(|b, call| {
            call.set_attribute("ignores_nan", true)
                .build_op(b, "median", &["x", "axis"])
        }),
        "searchsorted" => Custom(|b, call| {
            let dtype = if call.take_flag("out_int32") {
                DType::I32
            } else {
                DType::I64
            };
            let indices = b.searchsorted(
                call.get_value(0)?,
                call.get_value(1)?,
                call.take_flag("right"),
            )?;
            wrap_result(b.convert(indices, dtype))
        }),
        "unique" => Custom(|b, call| {
            require!(
                call.take_flag("is_sorted"),
                "`unique` in order of appearance is not implemented"
            );
            let (axis, dtype) = take_unique_attributes(call)?;
            wrap_results(b.unique(call.get_value(0)?, axis, dtype))
        }),
        "unique_consecutive" => Custom(|b, call| {
            let (axis, dtype) = take_unique_attributes(call)?;
            let results = b.unique_consecutive(call.get_value(0)?, axis, dtype);
            wrap_results(results.map(|[out, _, inverse, counts]| [out, inverse, counts]))
        }),

        "segment_pool" => Custom(translate_segment_pool),
        "send_u_recv" => Custom(|b, call| {
            let messages = b.gather(call.get_value(0)?, call.get_value(1)?, 0)?;
            receive_messages(b, call, messages, 2)
        }),
        "send_ue_recv" => Custom(|b, call| {
            let sources = b.gather(call.get_value(0)?, call.get_value(2)?, 0)?;
            let messages = combine_messages(b, call, [sources, call.get_value(1)?])?;
            receive_messages(b, call, messages, 3)
        }),
        "send_uv" => Custom(|b, call| {
            let sources = b.gather(call.get_value(0)?, call.get_value(2)?, 0)?;
            let destinations = b.gather(call.get_value(1)?, call.get_value(3)?, 0)?;
            wrap_result(combine_messages(b, call, [sources, destinations]))
        }),
        _ => return None,
    })
}

/// Each tolerance is an operand or, in Paddle 2, an attribute that holds the number as text.
fn compare_closeness(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let mut read_tolerance = |index: usize, name: &str| {
        let text = call.take_string(name).unwrap_or_default();
        match (call.get_value(index), text.parse::<f64>()) {
            (Ok(operand), _) => Ok(operand),
            (_, Ok(number)) => b.scalar(number, DType::F64),
            _ => fail!("`{name}` must be a number, got {text:?}"),
        }
    };
    let rtol = read_tolerance(2, "rtol")?;
    let atol = read_tolerance(3, "atol")?;
    b.isclose(
        call.get_value(0)?,
        call.get_value(1)?,
        rtol,
        atol,
        call.take_flag("equal_nan"),
    )
}

/// Tensors of different shapes are unequal, which is not an error.
fn translate_equal_all(b: &mut Builder, call: &mut Call) -> RuleResult {
    let [x, y] = [call.get_value(0)?, call.get_value(1)?];
    if b.ty(x).rank() != b.ty(y).rank() {
        return wrap_result(b.scalar(false, DType::Bool));
    }
    let have_same_shape = build!(b, all(equal(shape(x), shape(y)), &[], false))?;
    let [x, y] = [b.flatten_all(x)?, b.flatten_all(y)?];
    let count = build!(b, minimum(size(x, 0), size(y, 0)))?;
    let are_equal = build!(
        b,
        equal(slice(x, &[0], [0], count), slice(y, &[0], [0], count))
    )?;
    wrap_result(build!(
        b,
        logical_and(have_same_shape, all(are_equal, &[], false))
    ))
}

fn compute_variance(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let correction = call.take_float("correction")?;
    // Paddle's Python functions have already applied `unbiased` to `correction`.
    call.discard_attributes(&["unbiased"]);
    b.var(
        call.get_value(0)?,
        &call.take_ints("axis")?,
        correction,
        call.take_flag("keepdim"),
    )
}

/// All results are built, and the unused ones are removed later.
fn take_unique_attributes(call: &mut Call) -> Result<(Option<i64>, DType)> {
    call.discard_attributes(&["return_index", "return_inverse", "return_counts"]);
    Ok((
        call.take_ints("axis")?.first().copied(),
        call.take_string("dtype")?.parse()?,
    ))
}

fn take_reduction(call: &mut Call, name: &str) -> Result<&'static str> {
    Ok(match &*call.take_string(name)? {
        "SUM" => "add",
        "MEAN" => "mean",
        "MAX" => "max",
        "MIN" => "min",
        other => fail!("`{name}` must be SUM, MEAN, MAX or MIN, got {other:?}"),
    })
}

fn translate_segment_pool(b: &mut Builder, call: &mut Call) -> RuleResult {
    let ids = b.flatten_all(call.get_value(1)?)?;
    let count = build!(
        b,
        max(pad(add(ids, 1), [0, 1], Border::Constant, 0), &[], false)
    )?;
    wrap_result(b.segment_reduce(
        call.get_value(0)?,
        ids,
        count,
        take_reduction(call, "pooltype")?,
    ))
}

/// Applies `message_op` to two rows for each edge. The other axes broadcast from the last.
fn combine_messages(b: &mut Builder, call: &mut Call, mut terms: [Value; 2]) -> Result<Value> {
    let rank = b.ty(terms[0]).rank().max(b.ty(terms[1]).rank());
    for term in &mut terms {
        *term = b.unsqueeze(*term, &vec![1; rank - b.ty(*term).rank()])?;
    }
    match &*call.take_string("message_op")? {
        "ADD" => b.add(terms[0], terms[1]),
        "MUL" => b.multiply(terms[0], terms[1]),
        other => fail!("`message_op` must be ADD or MUL, got {other:?}"),
    }
}

/// The destinations are the operand at `index`. The next is their count, if that is positive.
fn receive_messages(b: &mut Builder, call: &mut Call, messages: Value, index: usize) -> RuleResult {
    let given_count = call.get_value(index + 1)?;
    let given_count = build!(b, convert(reshape(given_count, []), DType::I64))?;
    let node_count = b.build_size(call.get_value(0)?, 0)?;
    let count = build!(
        b,
        r#where(greater_than(given_count, 0), given_count, node_count)
    )?;
    wrap_result(b.segment_reduce(
        messages,
        call.get_value(index)?,
        count,
        take_reduction(call, "reduce_op")?,
    ))
}
