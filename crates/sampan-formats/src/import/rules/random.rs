//! Rules for random ops. An op's `seed` attribute fixes its numbers, unless that is 0.

use std::f64::consts::SQRT_2;

use sampan_ir::{Arg, Builder, DType, Distribution, Result, Value, build, require};

use super::Rule::{self, Custom};
use super::results::{RuleResult, wrap_result};
use super::tensors::take_shape_with_batch_size;
use crate::import::call::Call;

pub fn find_rule(name: &str) -> Option<Rule> {
    Some(match name {
        "uniform" => {
            Custom(|b, call| translate_seeded(b, call, "uniform", &["shape", "min", "max"]))
        }
        "uniform_inplace" => Custom(|b, call| {
            describe_like_operand(b, call)?;
            translate_seeded(b, call, "uniform", &["shape"])
        }),
        "uniform_random_batch_size_like" => Custom(|b, call| {
            let shape = take_shape_with_batch_size(b, call)?;
            call.operands[0] = build!(b, shape(zeros(shape, DType::Bool)))?.into();
            translate_seeded(b, call, "uniform", &["shape"])
        }),
        "gaussian" => Custom(|b, call| translate_seeded(b, call, "gaussian", &["shape"])),
        "gaussian_inplace" => Custom(|b, call| {
            describe_like_operand(b, call)?;
            translate_seeded(b, call, "gaussian", &["shape"])
        }),
        "truncated_gaussian_random" => Custom(translate_truncated_gaussian),
        "randint" => Custom(|b, call| translate_seeded(b, call, "randint", &["shape"])),
        "random" => Custom(|b, call| {
            describe_like_operand(b, call)?;
            call.rename_attributes(&[("from", "low"), ("to", "high")])
                .build_op(b, "randint", &["shape"])
        }),
        "randperm" => Custom(|b, call| translate_seeded(b, call, "randperm", &[])),
        "exponential" => Custom(|b, call| {
            let x = call.get_value(0)?;
            let rate = call.take_float("lam")?;
            let dtype = b.ty(x).dtype;
            wrap_result(build!(
                b,
                divide(log1p(neg(uniform(shape(x), dtype, 0, 1, None))), -rate)
            ))
        }),
        "poisson" => Custom(|b, call| {
            wrap_result(draw_samples(
                b,
                call.get_value(0)?,
                Distribution::Poisson,
                None,
            ))
        }),
        "standard_gamma" => Custom(|b, call| {
            wrap_result(draw_samples(
                b,
                call.get_value(0)?,
                Distribution::Gamma,
                None,
            ))
        }),
        "dirichlet" => Custom(|b, call| {
            let samples = draw_samples(b, call.get_value(0)?, Distribution::Gamma, None)?;
            wrap_result(build!(b, divide(samples, sum(samples, &[-1], None, true))))
        }),
        "binomial" => Custom(|b, call| {
            let samples = draw_samples(
                b,
                call.get_value(1)?,
                Distribution::Binomial,
                Some(call.get_value(0)?),
            )?;
            wrap_result(b.cast(samples, DType::I64))
        }),
        "rrelu" => Custom(translate_rrelu),
        _ => return None,
    })
}

fn take_seed(b: &mut Builder, call: &mut Call) -> Result<Option<Value>> {
    match call.take_int("seed") {
        Ok(0) | Err(_) => Ok(None),
        Ok(seed) => b.scalar(seed, DType::I64).map(Some),
    }
}

fn translate_seeded(
    b: &mut Builder,
    call: &mut Call,
    op_name: &str,
    operand_names: &[&str],
) -> RuleResult {
    require!(!call.take_flag("diag_num"), "`diag_num` is not implemented");
    call.discard_attributes(&["diag_step", "diag_val"]);
    if let Some(seed) = take_seed(b, call)? {
        call.set_attribute("seed", seed);
    }
    call.build_op(b, op_name, operand_names)
}

/// Replaces operand 0, which an in-place op would overwrite, with its shape and its dtype.
fn describe_like_operand(b: &mut Builder, call: &mut Call) -> Result<()> {
    let x = call.get_value(0)?;
    call.set_attribute("dtype", Arg::DType(b.ty(x).dtype));
    call.operands[0] = b.shape(x)?.into();
    Ok(())
}

fn draw_samples(
    b: &mut Builder,
    parameter: Value,
    distribution: Distribution,
    count: Option<Value>,
) -> Result<Value> {
    build!(
        b,
        random_sample(parameter, distribution, random_seed(), count)
    )
}

/// Inverts the normal distribution's CDF between the bounds `a` and `b`. Paddle 2 has none, and truncates
/// at two standard deviations.
fn translate_truncated_gaussian(b: &mut Builder, call: &mut Call) -> RuleResult {
    let mean = call.take_float("mean")?;
    let deviation = call.take_float("std")?;
    let mut build_bound = |name, default_score: f64| {
        let score = call
            .take_float(name)
            .map_or(default_score, |bound| (bound - mean) / deviation);
        build!(b, erf(scalar(score / SQRT_2, DType::F64)))
    };
    let [low, high] = [build_bound("a", -2.0)?, build_bound("b", 2.0)?];
    let seed = take_seed(b, call)?;
    let numbers = b.uniform(call.take_ints("shape")?, DType::F64, low, high, seed)?;
    let dtype: DType = call.take_string("dtype")?.parse()?;
    wrap_result(build!(
        b,
        convert(
            scale(erfinv(numbers), deviation * SQRT_2, mean, true),
            dtype
        )
    ))
}

fn translate_rrelu(b: &mut Builder, call: &mut Call) -> RuleResult {
    let x = call.get_value(0)?;
    let [lower, upper] = [call.take_float("lower")?, call.take_float("upper")?];
    if call.take_flag("is_test") {
        return wrap_result(b.leaky_relu(x, lower.midpoint(upper)));
    }
    let dtype = b.ty(x).dtype;
    let slopes = build!(b, uniform(shape(x), dtype, lower, upper, None))?;
    wrap_result(build!(b, r#where(less_than(x, 0), multiply(x, slopes), x)))
}
