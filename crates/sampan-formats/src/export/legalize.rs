//! Rewrites a program so that Paddle has each op and accepts its operands.

use sampan_ir::ops::{self, FusedConv2d};
use sampan_ir::remove_dead_code;
use sampan_ir::{Builder, DType, Op, Program, Result, Value, Values, build, normalize_axis};

pub fn legalize_for_export(program: &Program) -> Result<Program> {
    let mut program = program.clone();
    // A decomposition may contain ops that need to be decomposed in turn.
    let mut has_changed = true;
    while has_changed {
        has_changed = false;
        program = rewrite_ops(&program, |b, op| {
            let replacement = decompose_op(b, op)?;
            has_changed |= replacement.is_some();
            Ok(replacement)
        })?;
    }
    rewrite_ops(&program, |b, op| {
        Ok(expand_broadcast(b, op)?.map(|value| [value].into_iter().collect()))
    })
}

fn rewrite_ops(
    program: &Program,
    replace: impl FnMut(&mut Builder, &Op) -> Result<Option<Values>>,
) -> Result<Program> {
    let mut builder = Builder::new();
    let inputs = builder.copy_inputs(program);
    let outputs = builder.inline_with(program, &inputs, replace)?;
    let output_names = program.outputs().iter().map(|output| &output.name);
    remove_dead_code(&builder.finish(output_names.zip(outputs)))
}

/// Builds simpler ops that replace `op`, or returns `None` to keep it.
fn decompose_op(b: &mut Builder, op: &Op) -> Result<Option<Values>> {
    if let Some(value) = simplify_op(b, op)? {
        return Ok(Some([value].into_iter().collect()));
    }
    match op {
        Op::FusedConv2d(op) if op.bias.is_none() && has_at_most_bias(op) => Ok(None),
        _ => op.decompose(b).transpose(),
    }
}

/// Returns whether the epilogue of `op` is empty apart from the bias.
fn has_at_most_bias(op: &FusedConv2d) -> bool {
    op.activation.is_none() && [op.residual, op.scale, op.shift, op.gate] == [None; 4]
}

/// Replaces the ops, and the variants of ops, that Paddle lacks and that have no decomposition.
fn simplify_op(b: &mut Builder, op: &Op) -> Result<Option<Value>> {
    Ok(Some(match op.clone() {
        Op::EnsureShape(op) => {
            let shape: Vec<i64> = op.shape.iter().map(|&size| size.max(0)).collect();
            b.reshape(op.x, shape)?
        }
        Op::EnsureNonNegative(op) => op.x,
        Op::Neg(op) => b.multiply(op.x, -1)?,
        Op::RoundHalfAway(ops::RoundHalfAway { x }) => {
            let truncated = b.trunc(x)?;
            let rounds_away = build!(b, greater_equal(abs(subtract(x, truncated)), 0.5))?;
            build!(b, r#where(rounds_away, add(truncated, sign(x)), truncated))?
        }
        Op::TruncDivide(op) if b.ty(op.x).dtype.is_float() => {
            let quotient = b.divide(op.x, op.y)?;
            b.trunc(quotient)?
        }
        Op::Where(op) if b.ty(op.x).dtype == DType::Bool => {
            let x = b.cast(op.x, DType::I32)?;
            let y = b.cast(op.y, DType::I32)?;
            let selected = b.r#where(op.condition, x, y)?;
            b.cast(selected, DType::Bool)?
        }
        Op::Arange(op) if op.end.is_none() => b.arange(0, Some(op.start), op.step, op.dtype)?,
        Op::Cumsum(ops::Cumsum { x, axis: None }) => {
            let flat = b.flatten(x, 0, -1)?;
            b.cumsum(flat, Some(0))?
        }
        Op::Gather(op) if b.ty(op.index).rank() > 1 => {
            let axis = normalize_axis(op.axis, b.ty(op.x).rank())?;
            let mut shape = b.list_sizes(op.x)?;
            shape.splice(axis..=axis, b.list_sizes(op.index)?);
            let flat_index = b.flatten(op.index, 0, -1)?;
            let slices = b.gather(op.x, flat_index, op.axis)?;
            b.reshape(slices, shape)?
        }
        Op::FusedConv2d(
            op @ FusedConv2d {
                bias: Some(bias), ..
            },
        ) if has_at_most_bias(&op) => {
            let output = b.insert_one(FusedConv2d { bias: None, ..op })?;
            let bias = b.flatten(bias, 0, -1)?;
            b.add(output, bias)?
        }
        _ => return Ok(None),
    }))
}

/// Makes broadcasting explicit for the ops that do not broadcast in Paddle.
fn expand_broadcast(b: &mut Builder, op: &Op) -> Result<Option<Value>> {
    match op {
        Op::Where(op) => expand_where(b, op).map(Some),
        Op::TakeAlongAxis(op) => expand_take_along_axis(b, op).map(Some),
        Op::IndexWrite(op) => expand_index_write(b, op).map(Some),
        _ => Ok(None),
    }
}

fn expand_where(b: &mut Builder, op: &ops::Where) -> Result<Value> {
    let mut operands = [op.condition, op.x, op.y];
    let shape = sampan_ir::infer(&op.clone().into(), &**b, None)?
        .swap_remove(0)
        .shape;
    // Only the shape of this value matters: it is that of the result.
    let mut template = b.scalar(0, DType::I32)?;
    if let Some(&operand) = operands
        .iter()
        .find(|&&operand| b.ty(operand).shape == shape)
    {
        template = operand;
    } else {
        for operand in operands {
            let zeros = b.zeros_like(operand, Some(DType::I32))?;
            template = b.add(template, zeros)?;
        }
    }
    for operand in &mut operands {
        if b.ty(*operand).shape != shape {
            *operand = b.expand_as(*operand, template)?;
        }
    }
    let [condition, x, y] = operands;
    b.r#where(condition, x, y)
}

fn expand_take_along_axis(b: &mut Builder, op: &ops::TakeAlongAxis) -> Result<Value> {
    let indexed_axis = normalize_axis(op.axis, b.ty(op.arr).rank())?;
    let mut shape = b.list_sizes(op.indices)?;
    for (axis, source_size) in b.list_sizes(op.arr)?.into_iter().enumerate() {
        if axis != indexed_axis {
            let is_broadcast = b.equal(shape[axis], 1)?;
            shape[axis] = b.r#where(is_broadcast, source_size, shape[axis])?.into();
        }
    }
    let indices = b.expand(op.indices, shape.clone())?;
    shape[indexed_axis] = (-1).into();
    let source = b.expand(op.arr, shape)?;
    b.take_along_axis(source, indices, op.axis)
}

/// Also moves the indexed axis to the front, since Paddle's `scatter` writes only along axis 0.
fn expand_index_write(b: &mut Builder, op: &ops::IndexWrite) -> Result<Value> {
    let axis = normalize_axis(op.axis, b.ty(op.x).rank())?;
    let mut shape = b.list_sizes(op.x)?;
    shape[axis] = b.size(op.index, 0)?.into();
    let mut permutation: Vec<i64> = (0..shape.len() as i64).collect();
    permutation.swap(0, axis);
    let value = b.expand(op.value, shape)?;
    let x = b.transpose(op.x, &permutation)?;
    let value = b.transpose(value, &permutation)?;
    let updated = b.index_write(x, op.index, 0, value, op.accumulate)?;
    b.transpose(updated, &permutation)
}
