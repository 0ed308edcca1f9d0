//! Keeps images channels-last from one convolution to the next.
//!
//! Each image op is built between two transposes. This pass sinks the second one past
//! layout-agnostic ops and reshapes until it cancels against the next op's first.

mod depth_to_space;
mod reshape;

use std::collections::HashSet;

use sampan_ir::{Builder, Op, Program, Result, Value, Values, build, normalize_axis};

use self::depth_to_space::sink_depth_to_space;
use super::MissedOptimization;
use super::graph::Graph;
use super::rewrite::{Replacement, replace_with, rewrite};

const NHWC_TO_NCHW: [i64; 4] = [0, 3, 1, 2];

/// A value that is `transpose(source, perm)`.
struct Transposed {
    source: Value,
    perm: Vec<i64>,
}

/// The transposes that this pass has built. No other is sunk, except that of an image op, so the
/// patterns of attention stay intact.
#[derive(Default)]
struct Transposes(HashSet<Value>);

pub fn channels_last(
    program: &Program,
    missed_optimizations: &mut Vec<MissedOptimization>,
) -> Result<Program> {
    let graph = &Graph::new(program);
    let mut transposes = Transposes::default();
    rewrite(graph, missed_optimizations, |rewriter, node| {
        let op = rewriter.translate(node.op.clone());
        let has_single_use_operands = node.op.operands().iter().all(|&operand| {
            graph.is_constant_value(operand) || graph.get_single_use_producer(operand).is_some()
        });
        let b = &mut rewriter.builder;
        if op.schema().elementwise {
            return transposes.sink_past_elementwise(b, op, has_single_use_operands);
        }
        transposes.sink(b, op)
    })
}

fn invert(perm: &[i64]) -> Vec<i64> {
    let mut axes: Vec<i64> = (0..perm.len() as i64).collect();
    axes.sort_by_key(|&axis| perm[axis as usize]);
    axes
}

impl Transposed {
    fn then_transpose(&self, perm: &[i64]) -> Result<Self> {
        let mut perm = perm.to_vec();
        self.map_axes(&mut perm)?;
        Ok(Self {
            source: self.source,
            perm,
        })
    }

    /// Replaces each of `axes` with the corresponding axis of the source.
    fn map_axes(&self, axes: &mut [i64]) -> Result<()> {
        for axis in axes {
            *axis = self.perm[normalize_axis(*axis, self.perm.len())?];
        }
        Ok(())
    }
}

impl Transposes {
    fn find(&self, b: &Builder, value: Value) -> Option<Transposed> {
        let Op::Transpose(op) = b.get_defining_op(value)? else {
            return None;
        };
        (op.perm == NHWC_TO_NCHW || self.0.contains(&value)).then(|| Transposed {
            source: op.x,
            perm: op.perm.to_vec(),
        })
    }

    fn build(&mut self, b: &mut Builder, source: Value, perm: &[i64]) -> Result<Value> {
        if perm.is_sorted() {
            return Ok(source);
        }
        let value = b.transpose(source, perm)?;
        self.0.insert(value);
        Ok(value)
    }

    /// Builds the value whose transpose by `perm` is `value`, after broadcasting to that rank.
    fn undo(&mut self, b: &mut Builder, value: Value, perm: &[i64]) -> Result<Value> {
        match (self.find(b, value), b.ty(value).rank()) {
            (Some(transposed), rank) if rank == perm.len() => {
                let Transposed { source, perm } = transposed.then_transpose(&invert(perm))?;
                self.build(b, source, &perm)
            }
            (_, 0) => Ok(value),
            (_, rank) => build!(
                b,
                transpose(unsqueeze(value, &vec![0; perm.len() - rank]), &invert(perm))
            ),
        }
    }

    fn undo_operands(&mut self, b: &mut Builder, op: Op, perm: &[i64]) -> Result<Op> {
        let operands = op
            .operands()
            .into_iter()
            .map(|operand| self.undo(b, operand, perm));
        let mut operands = operands.collect::<Result<Values>>()?.into_iter();
        Ok(op.map_operands(|operand| operands.next().unwrap_or(operand)))
    }

    /// Finds a transposed operand of the highest rank.
    fn find_in_operands(&self, b: &Builder, op: &Op) -> Option<Transposed> {
        let operands = op.operands();
        let rank = operands.iter().map(|&operand| b.ty(operand).rank()).max()?;
        let mut candidates = operands.iter().filter_map(|&operand| self.find(b, operand));
        candidates.find(|transposed| transposed.perm.len() == rank)
    }

    fn sink_past_elementwise(
        &mut self,
        b: &mut Builder,
        mut op: Op,
        has_single_use_operands: bool,
    ) -> Replacement {
        let perm = self
            .find_in_operands(b, &op)
            .map(|transposed| transposed.perm);
        if let Some(perm) = &perm {
            op = self.undo_operands(b, op, perm)?;
        }
        if has_single_use_operands && let Some(image) = sink_depth_to_space(b, &op)? {
            return replace_with(self.build(b, image, &perm.unwrap_or_default()));
        }
        perm.map_or(Ok(None), |perm| self.insert_transposed(b, op, &perm))
    }

    fn insert_transposed(&mut self, b: &mut Builder, op: Op, perm: &[i64]) -> Replacement {
        let results = b.insert(op)?.into_iter();
        results
            .map(|result| self.build(b, result, perm))
            .collect::<Result<_>>()
            .map(Some)
    }

    fn sink(&mut self, b: &mut Builder, mut op: Op) -> Replacement {
        if let Some(part) = self.find_in_operands(b, &op)
            && let Op::Concat(concat) = &mut op
        {
            part.map_axes(std::slice::from_mut(&mut concat.axis))?;
            let op = self.undo_operands(b, op, &part.perm)?;
            return self.insert_transposed(b, op, &part.perm);
        }
        let Some(input) = op.operands().first().and_then(|&first| self.find(b, first)) else {
            return Ok(None);
        };
        let one_axis = std::slice::from_mut;
        let (x, axes) = match &mut op {
            Op::Transpose(op) => {
                let Transposed { source, perm } = input.then_transpose(&op.perm)?;
                return replace_with(self.build(b, source, &perm));
            }
            Op::Shape(_) => {
                let order = b.constant(sampan_ir::Tensor::new(&[input.perm.len()], input.perm)?)?;
                return replace_with(build!(b, gather(shape(input.source), order, 0)));
            }
            Op::Reshape(_) | Op::Flatten(_) | Op::Squeeze(_) | Op::Unsqueeze(_) => {
                let reshaped = b.insert_one(op)?;
                return replace_with(match reshape::reshape_source(b, &input, reshaped)? {
                    Some(Transposed { source, perm }) => self.build(b, source, &perm),
                    None => Ok(reshaped),
                });
            }
            Op::Split(op) => (&mut op.x, one_axis(&mut op.axis)),
            Op::StridedSlice(op) => (&mut op.x, &mut op.axes[..]),
            Op::Gather(op) if b.ty(op.index).rank() == 1 => (&mut op.x, one_axis(&mut op.axis)),
            Op::WeightedGather(op) if b.ty(op.index).rank() == 2 => {
                (&mut op.x, one_axis(&mut op.axis))
            }
            Op::Sum(op) if op.keepdim => (&mut op.x, &mut op.axis[..]),
            Op::Mean(op) if op.keepdim => (&mut op.x, &mut op.axis[..]),
            Op::Max(op) if op.keepdim => (&mut op.x, &mut op.axis[..]),
            Op::Min(op) if op.keepdim => (&mut op.x, &mut op.axis[..]),
            _ => return Ok(None),
        };
        *x = input.source;
        input.map_axes(axes)?;
        self.insert_transposed(b, op, &input.perm)
    }
}
