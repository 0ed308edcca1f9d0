//! Rewrites ops into forms that have kernels: it decomposes fused ops, and converts half-precision
//! arithmetic to float32.

use sampan_ir::ops::Linear;
use sampan_ir::{
    Builder, DType, Op, Operand, Program, Result, Value, Values, get_axis_mask, normalize_axis, ops,
};

use super::MissedOptimization;
use super::graph::Graph;
use super::rewrite::rewrite;
use crate::kernel_support::{is_cpu_only_block, needs_decomposition};

pub fn legalize(
    program: &Program,
    missed_optimizations: &mut Vec<MissedOptimization>,
) -> Result<Program> {
    replace_all(program, missed_optimizations, |_| true)
}

/// Like `legalize`, but keeps `stop_gradient`, so that the program can still be differentiated.
pub fn legalize_for_gradients(
    program: &Program,
    missed_optimizations: &mut Vec<MissedOptimization>,
) -> Result<Program> {
    replace_all(program, missed_optimizations, |op| {
        !matches!(op, Op::StopGradient(_))
    })
}

/// Decomposes the blocks that only the CPU has kernels for, so that a GPU runs their plain ops.
pub fn legalize_for_gpu(
    program: &Program,
    missed_optimizations: &mut Vec<MissedOptimization>,
) -> Result<Program> {
    rewrite(
        &Graph::new(program),
        missed_optimizations,
        |rewriter, node| {
            if !is_cpu_only_block(&node.op) {
                return Ok(None);
            }
            let op = rewriter.translate(node.op.clone());
            op.decompose(&mut rewriter.builder).transpose()
        },
    )
}

fn replace_all(
    program: &Program,
    missed_optimizations: &mut Vec<MissedOptimization>,
    is_replaceable: fn(&Op) -> bool,
) -> Result<Program> {
    let mut program = program.clone();
    loop {
        let mut changed = false;
        program = rewrite(
            &Graph::new(&program),
            missed_optimizations,
            |rewriter, node| {
                if !is_replaceable(&node.op) {
                    return Ok(None);
                }
                let op = rewriter.translate(node.op.clone());
                let results = node.results.iter().map(|&result| program.ty(result).dtype);
                let replacement = replace(&mut rewriter.builder, &op, results)
                    .map_err(|error| error.in_op(op.schema().reported_name))?;
                changed |= replacement.is_some();
                Ok(replacement)
            },
        )?;
        if !changed {
            return Ok(program);
        }
    }
}

fn replace(
    b: &mut Builder,
    op: &Op,
    result_dtypes: impl Iterator<Item = DType>,
) -> Result<Option<Values>> {
    let operands = op.operands();
    let is_half = |b: &Builder, value: Value| b.ty(value).dtype.is_half();
    if needs_decomposition(b, op) {
        return op.decompose(b).transpose();
    }
    if op.schema().float32_compute && operands.iter().any(|&operand| is_half(b, operand)) {
        let widen = |&operand: &Value| {
            if is_half(b, operand) {
                b.cast(operand, DType::F32)
            } else {
                Ok(operand)
            }
        };
        let mut wide = operands
            .iter()
            .map(widen)
            .collect::<Result<Values>>()?
            .into_iter();
        let computed = b.insert(op.map_operands(|operand| wide.next().unwrap_or(operand)))?;
        return computed
            .into_iter()
            .zip(result_dtypes)
            .map(|(value, dtype)| b.convert(value, dtype))
            .collect::<Result<_>>()
            .map(Some);
    }
    Ok(adapt_to_kernel(b, op)?.map(|value| [value].into_iter().collect()))
}

/// The kernels of `linear` take a bias for each column, and a residual shaped like the product.
fn remove_broadcasts(b: &mut Builder, op: &Linear) -> Result<Option<Value>> {
    let columns = b.ty(op.weight).shape[1].clone();
    if let Some(bias) = op.bias.filter(|&bias| b.ty(bias).count() != columns) {
        let shape = vec![Operand::from(b.size(op.weight, 1)?)];
        let flat = b.flatten(bias, 0, -1)?;
        let expanded = b.expand(flat, shape.clone())?;
        let bias = b.reshape(expanded, shape)?;
        if b.ty(bias).count() != columns {
            return Ok(Op::from(op.clone())
                .decompose(b)
                .transpose()?
                .map(|values| values[0]));
        }
        return b
            .insert_one(Linear {
                bias: Some(bias),
                ..op.clone()
            })
            .map(Some);
    }
    let Some(residual) = op.residual else {
        return Ok(None);
    };
    let mut product_shape = b.ty(op.x).shape.clone();
    product_shape.pop();
    product_shape.push(columns);
    if b.ty(residual).shape == product_shape {
        return Ok(None);
    }
    let product = b.insert_one(Linear {
        residual: None,
        ..op.clone()
    })?;
    b.add(product, residual).map(Some)
}

/// The reduction kernels need adjacent axes and their result's dtype, softmax needs the last axis,
/// `nonzero` needs bools, and indices are computed in int64.
fn adapt_to_kernel(b: &mut Builder, op: &Op) -> Result<Option<Value>> {
    let (x, axes, keepdim) = match op {
        Op::Linear(op) => return remove_broadcasts(b, op),
        Op::Softmax(op) => {
            let last = b.ty(op.x).rank().max(1) - 1;
            let axis = normalize_axis(op.axis, last + 1)?;
            if axis == last {
                return Ok(None);
            }
            let mut swap: Vec<i64> = (0..=last as i64).collect();
            swap.swap(axis, last);
            let swapped = b.transpose(op.x, &swap)?;
            let weights = b.softmax(swapped, -1)?;
            return b.transpose(weights, &swap).map(Some);
        }
        Op::Sum(op) => match op
            .dtype
            .unwrap_or(b.ty(op.x).dtype.promote_with(DType::I64))
        {
            dtype if dtype == b.ty(op.x).dtype => (op.x, &op.axis, op.keepdim),
            dtype => {
                let x = b.cast(op.x, dtype)?;
                let wide = if dtype.is_half() {
                    b.cast(x, DType::F32)?
                } else {
                    x
                };
                let sum = b.sum(wide, &op.axis, Some(b.ty(wide).dtype), op.keepdim)?;
                return b.convert(sum, dtype).map(Some);
            }
        },
        Op::Argmax(ops::Argmax {
            dtype: DType::I32, ..
        })
        | Op::Argmin(ops::Argmin {
            dtype: DType::I32, ..
        }) => {
            let mut wide = op.clone();
            if let Op::Argmax(ops::Argmax { dtype, .. }) | Op::Argmin(ops::Argmin { dtype, .. }) =
                &mut wide
            {
                *dtype = DType::I64;
            }
            let positions = b.insert_one(wide)?;
            return b.cast(positions, DType::I32).map(Some);
        }
        Op::Arange(
            op @ ops::Arange {
                dtype: Some(dtype), ..
            },
        ) if *dtype != DType::I64
            && [op.start, op.step]
                .iter()
                .chain(&op.end)
                .all(|&bound| b.ty(bound).dtype.is_integer()) =>
        {
            let numbers = b.insert_one(ops::Arange {
                dtype: None,
                ..op.clone()
            })?;
            return b.cast(numbers, *dtype).map(Some);
        }
        Op::Nonzero(op) if b.ty(op.x).dtype != DType::Bool => {
            let flags = b.cast(op.x, DType::Bool)?;
            return b.nonzero(flags).map(Some);
        }
        Op::Prod(op) => (op.x, &op.axis, op.keepdim),
        Op::Mean(op) => (op.x, &op.axis, op.keepdim),
        Op::Max(op) => (op.x, &op.axis, op.keepdim),
        Op::Min(op) => (op.x, &op.axis, op.keepdim),
        _ => return Ok(None),
    };
    let reduced = get_axis_mask(axes, b.ty(x).rank())?;
    let axes: Vec<i64> = (0..)
        .zip(reduced)
        .filter_map(|(axis, reduced)| reduced.then_some(axis))
        .collect();
    let runs: Vec<&[i64]> = axes.chunk_by(|x, y| x + 1 == *y).collect();
    if runs.len() < 2 {
        return Ok(None);
    }
    let reduce = |x, run: &&[i64]| match op {
        Op::Sum(op) => b.sum(x, run, op.dtype, keepdim),
        Op::Prod(_) => b.prod(x, run, keepdim),
        Op::Mean(_) => b.mean(x, run, keepdim),
        Op::Max(_) => b.max(x, run, keepdim),
        _ => b.min(x, run, keepdim),
    };
    runs.iter().rev().try_fold(x, reduce).map(Some)
}
