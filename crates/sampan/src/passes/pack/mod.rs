//! Padding removal: runs an encoder only on the positions that can affect an output.
//!
//! 1. A masked position is left out of the keys and values (`build_margin`).
//! 2. If no output observes it either, it is not computed at all (`build_observed_masks`).
//! 3. If one does, it is only a query, and shares a row with equal positions of its sequence.
//! 4. In the last layer, only observed rows go past the keys and values.
//!
//! The pass inserts ops that decide all this at each call, from the actual mask.

mod margin;
mod observed;
mod region;

use std::collections::HashMap;

use sampan_ir::ops::{FusedAttentionBlock, FusedEmbeddingEltwiseLayernorm};
use sampan_ir::{Node, Op, Program, Result, Value, Values};

use self::region::{RowSet, UnpaddedRegion};
use super::MissedOptimization;
use super::graph::Graph;
use super::rewrite::{Replacement, Rewriter, replace_with, rewrite};

/// The name under which missed optimisations are recorded.
pub const PADDING_REMOVAL: &str = "packing";

/// Each encoder takes one traversal of the program.
const MAX_ENCODERS: usize = 16;

pub fn pack<const IS_TRAINING: bool>(
    program: &Program,
    missed_optimizations: &mut Vec<MissedOptimization>,
) -> Result<Program> {
    let mut program = program.clone();
    for _ in 0..MAX_ENCODERS {
        let graph = &Graph::with_mode(&program, IS_TRAINING);
        let Some(region) = UnpaddedRegion::find(graph) else {
            break;
        };
        let mut remover = PaddingRemover {
            graph,
            region,
            plan: None,
            packed: HashMap::new(),
        };
        program = rewrite(graph, missed_optimizations, |rewriter, node| {
            remover.rewrite(rewriter, node)
        })?;
    }
    let graph = &Graph::new(&program);
    rewrite(graph, missed_optimizations, |rewriter, node| {
        match &node.op {
            Op::FusedAttentionBlock(op) if op.keys.is_none() => rewriter.record_missed(
                PADDING_REMOVAL,
                region::find_unsupported_reason(graph, op)
                    .unwrap_or("the model has too many encoders"),
            ),
            Op::ScaledDotProductAttention(_) => {
                rewriter.record_missed(PADDING_REMOVAL, "its attention is not a standard block")
            }
            _ => Ok(None),
        }
    })
}

/// The position of each unpadded row, and the row of each position.
#[derive(Clone, Copy)]
struct RowMapping {
    positions: Value,
    rows: Value,
}

#[derive(Clone, Copy)]
struct RowPlan {
    keys: Value,
    needed: RowMapping,
    observed: RowMapping,
}

struct PaddingRemover<'a> {
    graph: &'a Graph<'a>,
    region: UnpaddedRegion<'a>,
    plan: Option<RowPlan>,
    /// The unpadded value in the new program for each value of the old one.
    packed: HashMap<Value, Value>,
}

impl PaddingRemover<'_> {
    fn rewrite(&mut self, rewriter: &mut Rewriter, node: &Node) -> Replacement {
        let Some(&rows) = self.region.members.get(&node.results[0]) else {
            return self.gather_from_row_plan(rewriter, node);
        };
        let plan = match self.plan {
            Some(plan) => plan,
            None => self.build_row_plan(rewriter)?,
        };
        let mapping = if rows == RowSet::Observed {
            plan.observed
        } else {
            plan.needed
        };
        let op = match node.op.map_operands(|operand| {
            self.packed
                .get(&operand)
                .copied()
                .unwrap_or_else(|| rewriter.get(operand))
        }) {
            Op::FusedAttentionBlock(op) => FusedAttentionBlock {
                keys: Some(plan.keys),
                positions: Some(mapping.positions),
                rows: Some(plan.needed.rows),
                ..op
            }
            .into(),
            op => op,
        };
        let packed = rewriter.builder.insert_one(op)?;
        self.packed.insert(node.results[0], packed);
        // This is dead code unless something outside the region reads it.
        replace_with(rewriter.builder.unpack_rows(packed, mapping.rows))
    }

    /// Builds the row plan, and removes the padding from the region's input.
    fn build_row_plan(&mut self, rewriter: &mut Rewriter) -> Result<RowPlan> {
        let graph = self.graph;
        let region = &self.region;
        let first = region.layers[0];
        let embedding = match graph.get_defining_op(first.x) {
            Some(Op::FusedEmbeddingEltwiseLayernorm(op))
                if op.ids.iter().all(|&ids| graph.ty(ids).rank() == 2) =>
            {
                Some(op)
            }
            _ => None,
        };
        let mut sources: Vec<Value> = embedding
            .map_or(&[first.x][..], |op| &op.ids)
            .iter()
            .map(|&source| rewriter.get(source))
            .collect();
        let margin = margin::build_margin(graph, rewriter, region)?;
        let [observed_anywhere, observed_at_end] =
            observed::build_observed_masks(graph, rewriter, region, &sources)?;

        if region.is_positional() || (graph.is_training && embedding.is_none()) {
            // Equal rows then have results or gradients of their own, so they must not be merged.
            let b = &mut rewriter.builder;
            let length = b.size(sources[0], 1)?;
            let steps = b.arange(length, None, 1, None)?;
            sources.push(b.unsqueeze(steps, &[0])?);
        }
        let mask = first.attn_mask.map(|mask| rewriter.get(mask));
        let [keys, positions, rows] =
            rewriter
                .builder
                .plan_rows(&sources, mask, margin, observed_anywhere)?;
        let needed = RowMapping { positions, rows };
        let observed = observed_at_end
            .map(|observed| rewriter.builder.select_rows(rows, observed))
            .transpose()?;
        let observed = observed.map_or(needed, |[positions, rows]| RowMapping { positions, rows });

        let (old, new): (Values, Values) = match embedding.zip(graph.get_defining_node(first.x)) {
            Some((op, node)) => {
                let Op::FusedEmbeddingEltwiseLayernorm(op) = rewriter.translate(op.clone()) else {
                    unreachable!("translating keeps the op")
                };
                let op = FusedEmbeddingEltwiseLayernorm {
                    positions: Some(positions),
                    rows: Some(rows),
                    ..op
                };
                (
                    graph.nodes()[node].results.clone(),
                    rewriter.builder.insert(op)?,
                )
            }
            None => (
                [first.x][..].into(),
                [rewriter.builder.pack_rows(sources[0], positions, rows)?][..].into(),
            ),
        };
        self.packed.extend(old.into_iter().zip(new));
        Ok(*self.plan.insert(RowPlan {
            keys,
            needed,
            observed,
        }))
    }

    /// Gathers tokens from the row plan instead of the padded result, which then need not be
    /// computed.
    fn gather_from_row_plan(&self, rewriter: &mut Rewriter, node: &Node) -> Replacement {
        let Op::Gather(gather) = &node.op else {
            return Ok(None);
        };
        let unpacked = Some(gather.x)
            .filter(|x| self.region.members.contains_key(x) && [1, -2].contains(&gather.axis));
        let Some(Op::UnpackRows(unpack)) = unpacked
            .and_then(|x| rewriter.builder.get_defining_op(rewriter.get(x)))
            .cloned()
        else {
            return Ok(None);
        };
        let rows = rewriter
            .builder
            .gather(unpack.rows, rewriter.get(gather.index), 1)?;
        replace_with(rewriter.builder.unpack_rows(unpack.x, rows))
    }
}
