use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::{Binomial, Gamma, Poisson};
use sampan_ir::ops::{
    Arange, Constant, Dims, Parameter, RandomSample, RandomUniform, SequencePositions, Shape,
};
use sampan_ir::{Dim, Distribution, fail, require};

use super::*;
use crate::reference::formulas::{add, multiply};

pub fn constant(_: &Frame, op: &Constant) -> Result<Tensor> {
    Ok(op.value.clone())
}

pub fn parameter(frame: &Frame, op: &Parameter) -> Result<Tensor> {
    let Some(tensor) = frame.parameters.get(&op.name) else {
        fail!("there are no weights named {:?}", op.name)
    };
    Ok(tensor.clone())
}

/// The value of a dimension in this call.
pub fn evaluate_dims(dim: &Dim, symbols: &[(u32, i64)]) -> Result<i64> {
    let bound = |index| {
        symbols
            .iter()
            .find(|(symbol, _)| *symbol == index)
            .map(|(_, size)| *size)
    };
    dim.evaluate(&bound)
        .ok_or_else(|| Error::new("the shapes do not broadcast together"))
}

pub fn dims(frame: &Frame, op: &Dims) -> Result<Tensor> {
    frame.build(|index| evaluate_dims(&op.values[index[0]], frame.symbols).map(Scalar::Int))
}

pub fn shape(frame: &Frame, op: &Shape) -> Result<Tensor> {
    frame.build(|index| Ok(Scalar::Int(frame.get(op.input).shape()[index[0]] as i64)))
}

pub fn arange(frame: &Frame, op: &Arange) -> Result<Tensor> {
    let start = if op.end.is_some() {
        frame.get(op.start).get(0)
    } else {
        Scalar::Int(0)
    };
    let step = frame.get(op.step).get(0);
    let compute_dtype = start
        .dtype()
        .promote_with(step.dtype())
        .promote_with(sampan_ir::DType::I64);
    frame.build(|index| {
        add(
            start.cast(compute_dtype),
            multiply(step.cast(compute_dtype), Scalar::Int(index[0] as i64))?,
        )
    })
}

pub fn random_seed(frame: &Frame) -> Result<Tensor> {
    frame.build(|_| Ok(crate::random::next_seed().into()))
}

pub fn random_uniform(frame: &Frame, op: &RandomUniform) -> Result<Tensor> {
    let seed = frame.get(op.seed).get(0).to_int() as u64;
    let mut positions = 0..;
    frame.build(|_| {
        Ok(f64::from(sampan_cpu::uniform(
            seed,
            op.stream as u64,
            positions.next().unwrap_or(0),
        ))
        .into())
    })
}

pub fn random_sample(frame: &Frame, op: &RandomSample) -> Result<Tensor> {
    let mut generator =
        Xoshiro256PlusPlus::seed_from_u64(frame.get(op.seed).get(0).to_int() as u64);
    frame.build(|index| {
        let parameter = get_element(frame.get(op.parameter), index).to_float();
        let count = op
            .count
            .map_or(0, |count| get_element(frame.get(count), index).to_int());
        require!(count >= 0, "`count` must not be negative, got {count}");
        let sample = match op.distribution {
            _ if parameter == 0.0 => Some(0.0),
            Distribution::Binomial => Binomial::new(count as u64, parameter)
                .ok()
                .map(|binomial| generator.sample(binomial) as f64),
            Distribution::Gamma => Gamma::new(parameter, 1.0)
                .ok()
                .map(|gamma| generator.sample(gamma)),
            Distribution::Poisson => Poisson::new(parameter)
                .ok()
                .map(|poisson| generator.sample(poisson)),
        };
        let Some(sample) = sample else {
            fail!("{parameter} is not a valid parameter of the distribution")
        };
        Ok(sample.into())
    })
}

pub fn sequence_positions(frame: &Frame, op: &SequencePositions) -> Result<Tensor> {
    let offsets: Vec<i64> = frame
        .get(op.offsets)
        .scalars()
        .map(Scalar::to_int)
        .collect();
    require!(
        offsets[0] == 0 && offsets.is_sorted(),
        "`offsets` must start at 0 and be non-decreasing"
    );
    let positions = offsets.windows(2).flat_map(|pair| 0..pair[1] - pair[0]);
    Tensor::from_scalars(
        sampan_ir::DType::I64,
        &[offsets[offsets.len() - 1] as usize],
        positions.map(Scalar::Int),
    )
}
