//! Fuses the quantisation of a layer's input into the layer, which can then multiply integers.
//!
//! Every exporter's ops are imported as `step * clamp(round(multiplier * x))`. The step moves into the
//! weights, where lowering finds the integers again.

use sampan_ir::ops::{FusedConv2d, Linear, QuantizedConv2d};
use sampan_ir::{Builder, DType, Op, Program, Result, Value, build};

use super::convolution::match_gate;
use crate::passes::MissedOptimization;
use crate::passes::graph::Graph;
use crate::passes::rewrite::{Rewriter, replace_with, rewrite};

/// The parts of `step * clamp(round(multiplier * source))`.
struct Quantization {
    source: Value,
    multiplier: Option<Value>,
    rounds_half_away: bool,
    range: [i64; 2],
    step: Option<Value>,
}

/// Splits off a constant factor of one element, if `value` has one.
fn split_factor(graph: &Graph, value: Value) -> (Value, Option<Value>) {
    match graph.get_defining_op(value) {
        Some(Op::Multiply(op)) if graph.is_constant_value(op.y) && graph.ty(op.y).rank() == 0 => {
            (op.x, Some(op.y))
        }
        _ => (value, None),
    }
}

fn match_quantization(graph: &Graph, value: Value) -> Option<Quantization> {
    let get_bound = |bound: Value| {
        let number = graph.get_scalar(bound)?.to_float();
        let is_int8 = number.fract() == 0.0 && (-128.0..=127.0).contains(&number);
        (is_int8 && graph.ty(bound).rank() == 0).then_some(number as i64)
    };
    let (integers, step) = split_factor(graph, value);
    let Op::Maximum(lower) = graph.get_defining_op(integers)? else {
        return None;
    };
    let Op::Minimum(upper) = graph.get_defining_op(lower.x)? else {
        return None;
    };
    let (scaled, rounds_half_away) = match graph.get_defining_op(upper.x)? {
        Op::Rint(op) => (op.x, false),
        Op::RoundHalfAway(op) => (op.x, true),
        _ => return None,
    };
    let range = [get_bound(lower.y)?, get_bound(upper.y)?];
    let (source, multiplier) = split_factor(graph, scaled);
    // Zero padding must stay zero.
    let is_valid = graph.ty(value).dtype == DType::F32 && range[0] <= 0 && range[1] >= 0;
    is_valid.then_some(Quantization {
        source,
        multiplier,
        rounds_half_away,
        range,
        step,
    })
}

pub fn quantization(
    program: &Program,
    missed_optimizations: &mut Vec<MissedOptimization>,
) -> Result<Program> {
    let graph = &Graph::new(program);
    rewrite(graph, missed_optimizations, |rewriter, node| {
        let (x, weight) = match &node.op {
            Op::FusedConv2d(op) if op.groups == 1 && op.gate.is_none() => (op.x, op.weight),
            Op::Linear(op) if graph.ty(op.x).rank() > 0 => (op.x, op.weight),
            _ => return Ok(None),
        };
        // A model's input is quantised before it is made channels-last.
        let (x, perm) = match graph.get_defining_op(x) {
            Some(Op::Transpose(op)) => (op.x, Some(&op.perm)),
            _ => (x, None),
        };
        let Some(quantization) =
            match_quantization(graph, x).filter(|_| graph.is_constant_value(weight))
        else {
            return Ok(None);
        };
        let mut source = rewriter.get(quantization.source);
        if let Some(perm) = perm {
            source = rewriter.builder.transpose(source, perm)?;
        }
        match rewriter.translate(node.op.clone()) {
            Op::FusedConv2d(mut convolution) => {
                let gated = graph
                    .get_single_use_producer(quantization.source)
                    .filter(|_| perm.is_none())
                    .and_then(|_| match_gate(graph, quantization.source));
                convolution.x = gated.map_or(source, |(image, _)| rewriter.get(image));
                convolution.gate = gated.map(|(_, gate)| rewriter.get(gate));
                replace_with(build_convolution(rewriter, convolution, &quantization))
            }
            Op::Linear(layer) => replace_with(build_linear(
                rewriter,
                Linear { x: source, ..layer },
                &quantization,
            )),
            _ => Ok(None),
        }
    })
}

/// `convolution` has the new program's values, and reads the source of `quantization`.
fn build_convolution(
    rewriter: &mut Rewriter,
    convolution: FusedConv2d,
    quantization: &Quantization,
) -> Result<Value> {
    let [multiplier, step] = [quantization.multiplier, quantization.step]
        .map(|value| value.map(|value| rewriter.get(value)));
    let b: &mut Builder = &mut rewriter.builder;
    let weight = step.map_or(Ok(convolution.weight), |step| {
        b.multiply(convolution.weight, step)
    })?;
    let multiplier = multiplier.map_or_else(|| b.scalar(1, DType::F32), Ok)?;
    b.insert_one(QuantizedConv2d {
        x: convolution.x,
        weight,
        multiplier,
        range: quantization.range.into(),
        rounds_half_away: quantization.rounds_half_away,
        bias: convolution.bias,
        stride: convolution.stride,
        padding: convolution.padding,
        dilation: convolution.dilation,
        same: convolution.same,
        residual: convolution.residual,
        activation: convolution.activation,
        scale: convolution.scale,
        shift: convolution.shift,
        gate: convolution.gate,
    })
}

/// A dense layer is a pointwise convolution of one row of pixels.
fn build_linear(
    rewriter: &mut Rewriter,
    layer: Linear,
    quantization: &Quantization,
) -> Result<Value> {
    let source = layer.x;
    let b = &mut rewriter.builder;
    let pixels = build!(
        b,
        unsqueeze(flatten(unsqueeze(source, &[0]), 0, -2), &[0, 1])
    )?;
    let convolution = FusedConv2d {
        bias: layer.bias,
        activation: layer.activation,
        ..FusedConv2d::new(pixels, b.unsqueeze(layer.weight, &[0, 1])?)
    };
    let products = build_convolution(rewriter, convolution, quantization)?;
    let b = &mut rewriter.builder;
    let width = b.size(layer.weight, 1)?;
    let out = build!(
        b,
        reshape(products, replace_size(source, -1, &[width.into()]))
    )?;
    layer
        .residual
        .map_or(Ok(out), |residual| b.add(out, residual))
}
