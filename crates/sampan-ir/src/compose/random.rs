//! Distributions, as functions of uniform numbers.

use std::f64::consts::TAU;

use super::arithmetic::convert_to_scalar;
use crate::ops::{Bernoulli, Gaussian, GumbelSoftmax, Multinomial, Randint, Randperm, Uniform};
use crate::{Builder, DType, Result, Value, build, require};

/// The uniform numbers of one op, which share its seed.
struct UniformSource {
    seed: Value,
    shape: Value,
    next_stream: i64,
}

impl UniformSource {
    fn new(b: &mut Builder, seed: Option<Value>, shape: Value) -> Result<Self> {
        Ok(Self {
            seed: seed.map_or_else(|| b.random_seed(), Ok)?,
            shape,
            next_stream: 0,
        })
    }

    /// Builds numbers in `[0, 1)`: float64 ones of 48 bits if `dtype` is that, and otherwise float32.
    fn draw(&mut self, b: &mut Builder, dtype: DType) -> Result<Value> {
        let high = b.random_uniform(self.shape, self.seed, self.next_stream)?;
        self.next_stream += 1;
        if dtype != DType::F64 {
            return Ok(high);
        }
        let low = self.draw(b, DType::F32)?;
        build!(
            b,
            add(
                cast(high, dtype),
                multiply(cast(low, dtype), 2f64.powi(-24))
            )
        )
    }

    /// Builds finite, positive samples of the standard exponential distribution.
    fn draw_exponential(&mut self, b: &mut Builder, dtype: DType) -> Result<Value> {
        let numbers = self.draw(b, dtype)?;
        build!(b, neg(log(maximum(numbers, 1e-20))))
    }
}

pub fn uniform(b: &mut Builder, op: &Uniform) -> Result<Value> {
    require!(
        op.dtype.is_float(),
        "`dtype` must be a float, got {}",
        op.dtype
    );
    let numbers = UniformSource::new(b, op.seed, op.shape)?.draw(b, op.dtype)?;
    let dtype = b.ty(numbers).dtype;
    let min = convert_to_scalar(b, op.min, dtype)?;
    let max = convert_to_scalar(b, op.max, dtype)?;
    build!(b, convert(lerp(min, max, numbers), op.dtype))
}

/// Uses the Box-Muller transform.
pub fn gaussian(b: &mut Builder, op: &Gaussian) -> Result<Value> {
    require!(
        op.dtype.is_float(),
        "`dtype` must be a float, got {}",
        op.dtype
    );
    let mut source = UniformSource::new(b, op.seed, op.shape)?;
    let first = source.draw(b, op.dtype)?;
    let second = source.draw(b, op.dtype)?;
    let radii = build!(b, sqrt(multiply(log(subtract(1, first)), -2)))?;
    let numbers = build!(b, multiply(radii, cos(multiply(second, TAU))))?;
    build!(b, convert(scale(numbers, op.std, op.mean, true), op.dtype))
}

pub fn randint(b: &mut Builder, op: &Randint) -> Result<Value> {
    require!(
        op.low < op.high,
        "`low` is {}, and must be below `high`, which is {}",
        op.low,
        op.high
    );
    let numbers = UniformSource::new(b, op.seed, op.shape)?.draw(b, DType::F64)?;
    let offsets = build!(b, floor(multiply(numbers, op.high.abs_diff(op.low) as f64)))?;
    build!(b, convert(add(cast(offsets, DType::I64), op.low), op.dtype))
}

pub fn randperm(b: &mut Builder, op: &Randperm) -> Result<Value> {
    let shape = b.dims(vec![op.n.into()])?;
    let keys = UniformSource::new(b, op.seed, shape)?.draw(b, DType::F64)?;
    let [_, order] = b.sort_ascending(keys, 0)?;
    b.convert(order, op.dtype)
}

pub fn bernoulli(b: &mut Builder, op: &Bernoulli) -> Result<Value> {
    let shape = b.shape(op.x)?;
    let dtype = b.ty(op.x).dtype;
    let numbers = UniformSource::new(b, op.seed, shape)?.draw(b, dtype)?;
    build!(b, convert(less_than(numbers, op.x), dtype))
}

pub fn multinomial(b: &mut Builder, op: &Multinomial) -> Result<Value> {
    let weights = b.convert(op.x, DType::F64)?;
    let sample_count = convert_to_scalar(b, op.num_samples, DType::I64)?;
    if !op.replacement {
        // The largest ratios to exponential noise are a sample without replacement (Efraimidis and
        // Spirakis, 2006). Their logarithms cannot overflow.
        let shape = b.shape(op.x)?;
        let noise = UniformSource::new(b, op.seed, shape)?.draw_exponential(b, DType::F64)?;
        return Ok(build!(
            b,
            topk(subtract(log(weights), log(noise)), sample_count, -1, true)
        )?[1]);
    }
    let sizes = b.replace_size(op.x, -1, &[sample_count.into()])?;
    let shape = build!(b, shape(zeros(sizes, DType::Bool)))?;
    let numbers = UniformSource::new(b, op.seed, shape)?.draw(b, DType::F64)?;
    let bounds = b.cumsum(weights, Some(-1))?;
    build!(
        b,
        searchsorted(bounds, multiply(numbers, max(bounds, &[-1], true)), true)
    )
}

pub fn gumbel_softmax(b: &mut Builder, op: &GumbelSoftmax) -> Result<Value> {
    let shape = b.shape(op.x)?;
    let dtype = b.ty(op.x).dtype;
    let noise = UniformSource::new(b, op.seed, shape)?.draw_exponential(b, dtype)?;
    let logits = build!(
        b,
        divide(subtract(op.x, convert(log(noise), dtype)), op.temperature)
    )?;
    if !op.hard {
        return b.softmax(logits, op.axis);
    }
    let choices = b.argmax(logits, Some(op.axis), true, DType::I64)?;
    build!(
        b,
        convert(equal(build_positions(logits, op.axis), choices), dtype)
    )
}
