//! Rules for losses, which an export has if its model returns one.

use sampan_ir::{Builder, DType, Result, Value, build, fail, require};

use super::Rule::{self, Custom};
use super::results::{RuleResult, wrap_result, wrap_results};
use crate::import::call::Call;

pub fn find_rule(name: &str) -> Option<Rule> {
    Some(match name {
        "bce_loss" => Custom(translate_binary_cross_entropy),
        "cross_entropy_with_softmax" => Custom(translate_cross_entropy),
        "hinge_loss" => Custom(|b, call| {
            let [logits, labels] = [call.get_value(0)?, call.get_value(1)?];
            wrap_result(build!(
                b,
                relu(subtract(1, multiply(logits, scale(labels, 2, -1, true))))
            ))
        }),
        "hsigmoid_loss" => Custom(translate_hierarchical_sigmoid),
        "huber_loss" => Custom(translate_huber_loss),
        "identity_loss" => Custom(|b, call| {
            let reduction = match call.take_int("reduction")? {
                0 => "sum",
                1 => "mean",
                2 => "none",
                other => fail!("`reduction` must be 0, 1 or 2, got {other}"),
            };
            wrap_result(reduce_losses(b, call.get_value(0)?, reduction))
        }),
        "kldiv_loss" => Custom(translate_divergence),
        "label_smooth" => Custom(translate_label_smooth),
        "log_loss" => Custom(|b, call| {
            let [x, labels] = [call.get_value(0)?, call.get_value(1)?];
            let epsilon = call.take_float("epsilon")?;
            let logarithms = [
                build!(b, log(add(x, epsilon)))?,
                build!(b, log(add(subtract(1, x), epsilon)))?,
            ];
            wrap_result(weigh_outcomes(b, labels, logarithms))
        }),
        "nll_loss" => Custom(translate_negative_log_likelihood),
        "sigmoid_cross_entropy_with_logits" => Custom(translate_sigmoid_cross_entropy),
        // The other attributes of these two change only their gradients.
        "warpctc" => Custom(|b, call| {
            call.discard_attributes(&["norm_by_times"]).build_op(
                b,
                "ctc_loss",
                &["logits", "labels", "input_lengths", "label_lengths"],
            )
        }),
        "warprnnt" => Custom(|b, call| {
            call.discard_attributes(&["fastemit_lambda"]).build_op(
                b,
                "rnnt_loss",
                &["input", "labels", "input_lengths", "label_lengths"],
            )
        }),
        _ => return None,
    })
}

fn reduce_losses(b: &mut Builder, losses: Value, reduction: &str) -> Result<Value> {
    match reduction {
        "none" => Ok(losses),
        "sum" => b.sum(losses, &[], None, false),
        "mean" => b.mean(losses, &[], false),
        "batchmean" => build!(
            b,
            divide(
                sum(losses, &[], None, false),
                cast_like(build_size(losses, 0), losses)
            )
        ),
        other => fail!("`reduction` must be none, sum, mean or batchmean, got {other:?}"),
    }
}

/// The cross entropy of binary `labels`, given the log probabilities of 1 and of 0.
fn weigh_outcomes(
    b: &mut Builder,
    labels: Value,
    [log_one, log_zero]: [Value; 2],
) -> Result<Value> {
    build!(
        b,
        subtract(
            multiply(subtract(labels, 1), log_zero),
            multiply(labels, log_one)
        )
    )
}

fn translate_binary_cross_entropy(b: &mut Builder, call: &mut Call) -> RuleResult {
    const MIN_LOGARITHM: f64 = -100.0;
    let x = call.get_value(0)?;
    let logarithms = [
        build!(b, maximum(log(x), MIN_LOGARITHM))?,
        build!(b, maximum(log(subtract(1, x)), MIN_LOGARITHM))?,
    ];
    wrap_result(weigh_outcomes(b, call.get_value(1)?, logarithms))
}

fn translate_sigmoid_cross_entropy(b: &mut Builder, call: &mut Call) -> RuleResult {
    let [x, labels] = [call.get_value(0)?, call.get_value(1)?];
    let is_before_paddle_3 = call.take_flag("is_before_paddle_3");
    let mut linear_terms = build!(b, subtract(relu(x), multiply(x, labels)))?;
    let mut soft_terms = build!(b, log1p(exp(neg(abs(x)))))?;
    match call.get_value(2) {
        // Paddle 2 applies the factors to only a part of the term that they weigh.
        Ok(factors) if is_before_paddle_3 => soft_terms = b.multiply(soft_terms, factors)?,
        Ok(factors) => {
            linear_terms = build!(b, multiply(subtract(1, labels), x))?;
            soft_terms = build!(b, multiply(add(soft_terms, relu(neg(x))), factors))?;
        }
        Err(_) => {}
    }
    let ignored_label = call.take_int("ignore_index")?;
    let is_counted = build!(b, not_equal(trunc(labels), ignored_label))?;
    let losses = build!(b, r#where(is_counted, add(linear_terms, soft_terms), 0))?;
    if !call.take_flag("normalize") {
        return wrap_result(Ok(losses));
    }
    wrap_result(build!(
        b,
        divide(
            losses,
            maximum(cast_like(sum(is_counted, &[], None, false), x), 1e-5)
        )
    ))
}

/// Returns `labels` with 0 for the ignored ones, and whether each is counted.
fn mask_ignored_labels(b: &mut Builder, call: &mut Call, labels: Value) -> Result<[Value; 2]> {
    let labels = b.convert(labels, DType::I64)?;
    let is_counted = b.not_equal(labels, call.take_int("ignore_index")?)?;
    let labels = b.r#where(is_counted, labels, 0)?;
    Ok([
        b.ensure_non_negative(labels, "a label is negative")?,
        is_counted,
    ])
}

fn translate_cross_entropy(b: &mut Builder, call: &mut Call) -> RuleResult {
    let [x, mut labels] = [call.get_value(0)?, call.get_value(1)?];
    let axis = call
        .discard_attributes(&["numeric_stable_mode"])
        .take_int("axis")?;
    let [probabilities, logarithms] = if call.take_flag("use_softmax") {
        [b.softmax(x, axis)?, b.log_softmax(x, axis)?]
    } else {
        // Paddle limits the logarithm of 0.
        [x, build!(b, maximum(log(x), -1e20))?]
    };
    if call.take_flag("soft_label") {
        call.discard_attributes(&["ignore_index"]);
        let losses = build!(
            b,
            neg(sum(multiply(labels, logarithms), &[axis], None, true))
        )?;
        return wrap_results(Ok([probabilities, losses]));
    }
    if b.ty(labels).rank() < b.ty(x).rank() {
        labels = b.unsqueeze(labels, &[axis])?;
    }
    let [labels, is_counted] = mask_ignored_labels(b, call, labels)?;
    let losses = build!(
        b,
        r#where(
            is_counted,
            neg(take_along_axis(logarithms, labels, axis)),
            0
        )
    )?;
    wrap_results(Ok([probabilities, losses]))
}

fn translate_negative_log_likelihood(b: &mut Builder, call: &mut Call) -> RuleResult {
    let x = call.get_value(0)?;
    let [labels, is_counted] = mask_ignored_labels(b, call, call.get_value(1)?)?;
    let mut weights = b.cast_like(is_counted, x)?;
    if let Ok(class_weights) = call.get_value(2) {
        weights = build!(b, multiply(weights, gather(class_weights, labels, 0)))?;
    }
    let selected = build!(
        b,
        squeeze(take_along_axis(x, unsqueeze(labels, &[1]), 1), &[1])
    )?;
    let losses = build!(b, r#where(is_counted, neg(multiply(selected, weights)), 0))?;
    let total_weight = b.sum(weights, &[], None, false)?;
    let out = match &*call.take_string("reduction")? {
        "mean" => build!(
            b,
            divide(
                sum(losses, &[], None, false),
                r#where(equal(total_weight, 0), 1, total_weight)
            )
        )?,
        reduction => reduce_losses(b, losses, reduction)?,
    };
    wrap_results(Ok([out, total_weight]))
}

fn translate_huber_loss(b: &mut Builder, call: &mut Call) -> RuleResult {
    let delta = call.take_float("delta")?;
    let residuals = b.subtract(call.get_value(1)?, call.get_value(0)?)?;
    let distances = b.abs(residuals)?;
    let quadratic = build!(b, multiply(square(residuals), 0.5))?;
    let linear = b.scale(distances, delta, -0.5 * delta, false)?;
    wrap_results(
        build!(b, r#where(less_equal(distances, delta), quadratic, linear))
            .map(|out| [out, residuals]),
    )
}

fn translate_divergence(b: &mut Builder, call: &mut Call) -> RuleResult {
    let [x, target] = [call.get_value(0)?, call.get_value(1)?];
    let losses = if call.take_flag("log_target") {
        build!(b, multiply(exp(target), subtract(target, x)))?
    } else {
        build!(
            b,
            r#where(
                less_equal(target, 0),
                0,
                multiply(target, subtract(log(target), x))
            )
        )?
    };
    wrap_result(reduce_losses(b, losses, &call.take_string("reduction")?))
}

fn translate_label_smooth(b: &mut Builder, call: &mut Call) -> RuleResult {
    let labels = call.get_value(0)?;
    let epsilon = call.take_float("epsilon")?;
    let prior = match call.get_value(1) {
        Ok(prior) => b.flatten_all(prior)?,
        Err(_) => build!(b, reciprocal(cast_like(build_size(labels, -1), labels)))?,
    };
    wrap_result(build!(
        b,
        add(multiply(labels, 1.0 - epsilon), multiply(prior, epsilon))
    ))
}

/// Returns the nodes on each label's path in a complete binary tree, padded with -1, and the branch that
/// it takes at each.
fn build_default_paths(b: &mut Builder, labels: Value, class_count: i64) -> Result<[Value; 2]> {
    require!(
        (2..1 << 32).contains(&class_count),
        "`num_classes` must be at least 2, got {class_count}"
    );
    let depths = b.build_range(i64::from((class_count - 1).ilog2()) + 1)?;
    let leaves = build!(
        b,
        add(reshape(convert(labels, DType::I64), [-1, 1]), class_count)
    )?;
    let nodes = b.shift_right(leaves, depths)?;
    Ok([
        build!(b, subtract(shift_right(nodes, 1), 1))?,
        b.bitwise_and(nodes, 1)?,
    ])
}

/// As in Paddle, each padding entry of a path adds the logarithm of 2.
fn translate_hierarchical_sigmoid(b: &mut Builder, call: &mut Call) -> RuleResult {
    let [x, weights] = [call.get_value(0)?, call.get_value(2)?];
    let class_count = call
        .discard_attributes(&["is_sparse"])
        .take_int("num_classes")?;
    let [nodes, branches] = match (call.get_value(4), call.get_value(5)) {
        (Ok(nodes), Ok(branches)) => [nodes, branches],
        _ => build_default_paths(b, call.get_value(1)?, class_count)?,
    };
    let rows = b.maximum(nodes, 0)?;
    let mut logits = build!(b, dot(gather(weights, rows, 0), unsqueeze(x, &[1])))?;
    if let Ok(bias) = call.get_value(3) {
        logits = build!(b, add(logits, gather(flatten_all(bias), rows, 0)))?;
    }
    let logits = build!(b, r#where(less_than(nodes, 0), 0, clamp(logits, -40, 40)))?;
    let losses = build!(
        b,
        subtract(
            log1p(exp(logits)),
            r#where(not_equal(branches, 0), logits, 0)
        )
    )?;
    wrap_result(b.sum(losses, &[1], None, true))
}
