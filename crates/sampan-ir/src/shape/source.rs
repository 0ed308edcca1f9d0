use super::*;
use crate::ops::{self, Arange, Constant, Dims, Parameter, RandomSample, RandomUniform};

pub fn constant(_: &ShapeContext, op: &Constant) -> Result<Type> {
    Ok(op.value.view().ty())
}

pub fn parameter(_: &ShapeContext, op: &Parameter) -> Result<Type> {
    Ok(Type::new(
        op.dtype,
        op.shape.iter().map(|&size| size.into()),
    ))
}

pub fn dims(_: &ShapeContext, op: &Dims) -> Result<Type> {
    Ok(Type::fixed(DType::I64, &[op.values.len()]))
}

pub fn shape(cx: &ShapeContext, op: &ops::Shape) -> Result<Type> {
    Ok(Type::fixed(DType::I64, &[cx.ty(op.input).rank()]))
}

pub fn arange(cx: &ShapeContext, op: &Arange) -> Result<Type> {
    let mut integral = true;
    for (value, name) in [
        (Some(op.start), "start"),
        (op.end, "end"),
        (Some(op.step), "step"),
    ] {
        if let Some(value) = value {
            integral &= cx.check_scalar(value, name)?.dtype.is_integral();
        }
    }
    let dtype = op
        .dtype
        .unwrap_or(if integral { DType::I64 } else { DType::F32 });
    let (start, end) = op.end.map_or((None, op.start), |end| (Some(op.start), end));
    let int = |value: Value| cx.context.get_symbolic_values(value)?.pop();
    let float = |value: Value| cx.context.scalar(value).map(Scalar::to_float);
    require!(float(op.step) != Some(0.0), "`step` must not be 0");
    let compute_integer_count = || {
        let span = &int(end)? - &start.map_or(Some(0.into()), int)?;
        let step = int(op.step)?;
        let toward_zero = Dim::from(step.as_static()?.signum());
        (&(&span + &step) - &toward_zero).floor_div(&step)
    };
    let compute_float_count = || {
        let start = start.map_or(Some(0.0), float)?;
        let end = float(end)?;
        let step = float(op.step)?;
        // Paddle computes the count in the result's dtype: in float32, 2.1 / 0.7 is exactly 3.
        let steps = match dtype {
            DType::F32 => f64::from((end as f32 - start as f32) / step as f32),
            _ => (end - start) / step,
        };
        Some(Dim::from(steps.ceil() as i64))
    };
    let count = compute_integer_count()
        .or_else(compute_float_count)
        .map_or_else(|| cx.make_unknown_dim(), |count| count.maximum(&0.into()));
    Ok(Type::new(dtype, [count]))
}

pub fn random_seed(_: &ShapeContext) -> Result<Type> {
    Ok(Type::new(DType::I64, []))
}

pub fn random_uniform(cx: &ShapeContext, op: &RandomUniform) -> Result<Type> {
    cx.check_scalar(op.seed, "seed")?;
    cx.check_integers(op.seed, "seed")?;
    let sizes = cx.read_int_array(op.shape, "shape")?.into_iter();
    Ok(Type::new(
        DType::F32,
        sizes.map(|size| size.unwrap_or_else(|| cx.make_unknown_dim())),
    ))
}

pub fn random_sample(cx: &ShapeContext, op: &RandomSample) -> Result<Type> {
    cx.check_scalar(op.seed, "seed")?;
    cx.check_integers(op.seed, "seed")?;
    require!(
        op.count.is_some() == (op.distribution == crate::Distribution::Binomial),
        "`count` goes with the binomial distribution"
    );
    let mut ty = cx.ty(op.parameter).clone();
    if let Some(count) = op.count {
        ty.shape = broadcast_shapes(&ty.shape, &cx.ty(count).shape)?;
    }
    Ok(ty)
}
