//! Finds the ops that can run without padding: attention blocks that share a mask, and the row-wise
//! ops between them.

use std::collections::BTreeMap;

use sampan_ir::ops::FusedAttentionBlock;
use sampan_ir::{Op, Value, get_key_mask_shape};

use crate::passes::graph::Graph;

/// Which rows an unpadded value contains.
#[derive(Clone, Copy, PartialEq)]
pub enum RowSet {
    /// The rows that are unmasked attention keys, or that an output depends on.
    Needed,
    /// Only the rows that an output depends on. This applies after the last attention block.
    Observed,
}

pub struct UnpaddedRegion<'a> {
    /// The attention blocks, in order.
    pub layers: Vec<&'a FusedAttentionBlock>,
    /// The results of the ops in the region. Each is `[batch, length, width]`.
    pub members: BTreeMap<Value, RowSet>,
    /// Whether each value of the program is computed from a member.
    pub is_downstream: Vec<bool>,
}

/// Returns the reason that padding removal cannot apply to an attention block.
pub fn find_unsupported_reason(graph: &Graph, op: &FusedAttentionBlock) -> Option<&'static str> {
    let (scale, bias, _) = op.norm();
    if op
        .attn_mask
        .is_some_and(|mask| get_key_mask_shape(graph.ty(mask)).is_none())
    {
        Some("the mask may differ between queries or heads")
    } else if [Some(op.qkv_weight), op.qkv_bias, scale, bias]
        .iter()
        .flatten()
        .any(|&weight| !graph.is_constant_value(weight))
    {
        Some("the weights are not constant")
    } else {
        None
    }
}

impl<'a> UnpaddedRegion<'a> {
    /// Finds the region that starts at the first supported block that still has padding.
    pub fn find(graph: &'a Graph) -> Option<Self> {
        let is_candidate = |op: &FusedAttentionBlock| {
            op.keys.is_none() && find_unsupported_reason(graph, op).is_none()
        };
        let live = || {
            graph
                .nodes()
                .iter()
                .enumerate()
                .filter(|(index, _)| graph.is_live(*index))
                .map(|(_, node)| node)
        };
        let start = live()
            .position(|node| matches!(&node.op, Op::FusedAttentionBlock(op) if is_candidate(op)))?;
        // The first traversal finds the last block, and the second the values that need only its
        // rows.
        let mut region = Self {
            layers: Vec::new(),
            members: BTreeMap::new(),
            is_downstream: Vec::new(),
        };
        for _ in 0..2 {
            let last = region.layers.pop();
            region = Self {
                layers: Vec::new(),
                members: BTreeMap::new(),
                is_downstream: vec![false; graph.value_count()],
            };
            for node in live().skip(start) {
                let rows = match &node.op {
                    Op::FusedAttentionBlock(op)
                        if is_candidate(op) && region.can_append_block(graph, op) =>
                    {
                        region.layers.push(op);
                        Some(if last.is_some_and(|last| std::ptr::eq(last, op)) {
                            RowSet::Observed
                        } else {
                            RowSet::Needed
                        })
                    }
                    op => region.infer_rows(graph, op),
                };
                let is_downstream = rows.is_some()
                    || node
                        .op
                        .operands()
                        .iter()
                        .any(|operand| region.is_downstream[operand.index()]);
                for result in node.results.iter() {
                    region.is_downstream[result.index()] = is_downstream;
                }
                if let Some(rows) = rows {
                    region.members.insert(node.results[0], rows);
                }
            }
        }
        Some(region)
    }

    pub fn is_positional(&self) -> bool {
        self.layers.iter().any(|block| block.is_positional())
    }

    fn can_append_block(&self, graph: &Graph, op: &FusedAttentionBlock) -> bool {
        self.layers.first().is_none_or(|first| {
            self.members.get(&op.x) == Some(&RowSet::Needed)
                && op.attn_mask == first.attn_mask
                && find_input_norm(graph, op).is_some()
        })
    }

    /// Returns the rows of the result, if `op` is row-wise and its row operands are in the region.
    fn infer_rows(&self, graph: &Graph, op: &Op) -> Option<RowSet> {
        let is_vector_or_scalar = |value: &Value| graph.ty(*value).rank() <= 1;
        let row_operands: Vec<Value> = match op {
            Op::LayerNorm(op) if op.normalized_shape.len() > 1 => return None,
            op if op.schema().elementwise => op
                .operands()
                .into_iter()
                .filter(|operand| !is_vector_or_scalar(operand))
                .collect(),
            op => op.list_row_operands().to_vec(),
        };
        let rows = *self.members.get(row_operands.first()?)?;
        let members = op
            .operands()
            .iter()
            .filter(|operand| self.members.contains_key(operand))
            .count();
        (members == row_operands.len()
            && row_operands
                .iter()
                .all(|operand| self.members.get(operand) == Some(&rows)))
        .then_some(rows)
    }
}

/// The scale and bias of the layer norm whose output the block projects, if there is one.
pub fn find_input_norm(graph: &Graph, block: &FusedAttentionBlock) -> Option<[Option<Value>; 2]> {
    let is_first_result = graph
        .get_defining_node(block.x)
        .is_some_and(|node| graph.nodes()[node].results[0] == block.x);
    let (scale, bias, epsilon) = match graph.get_defining_op(block.x).filter(|_| is_first_result) {
        _ if block.pre_layer_norm => block.norm(),
        Some(Op::LayerNorm(op)) if op.normalized_shape.len() == 1 => {
            (op.weight, op.bias, op.epsilon)
        }
        Some(Op::FusedResidualLayerNorm(op)) => (op.weight, op.bias, op.epsilon),
        Some(Op::FusedEmbeddingEltwiseLayernorm(op)) => (op.scale, op.bias, op.epsilon),
        Some(Op::FusedFeedforwardBlock(op)) if !op.pre_layer_norm => op.norm(),
        Some(Op::FusedAttentionBlock(op)) if op.has_norm && !op.pre_layer_norm => op.norm(),
        _ => return None,
    };
    (epsilon >= 0.0
        && scale
            .iter()
            .chain(&bias)
            .all(|&vector| graph.is_constant_value(vector)))
    .then_some([scale, bias])
}
