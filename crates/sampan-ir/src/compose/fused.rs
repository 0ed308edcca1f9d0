use super::dropout::Dropout;
use crate::ops::{
    FusedAttention, FusedAttentionBlock, FusedElementwise, FusedEmbeddingEltwiseLayernorm,
    FusedFeedforward, FusedFeedforwardBlock, FusedLinearTopClass, FusedResidualLayerNorm, Linear,
};
use crate::{Builder, DType, Result, Value, Values};

/// The scale, bias and epsilon of a layer norm.
pub(super) type Norm = (Option<Value>, Option<Value>, f64);

impl FusedAttention {
    /// The block without dropout and cache, with the one layer norm that `pre_layer_norm` selects.
    pub(crate) fn to_block(&self) -> FusedAttentionBlock {
        let (norm_scale, norm_bias, epsilon) = if self.pre_layer_norm {
            (self.pre_ln_scale, self.pre_ln_bias, self.pre_ln_epsilon)
        } else {
            (self.ln_scale, self.ln_bias, self.ln_epsilon)
        };
        FusedAttentionBlock {
            pre_layer_norm: self.pre_layer_norm,
            norm_scale,
            norm_bias,
            epsilon,
            qkv_bias: self.qkv_bias,
            linear_bias: self.linear_bias,
            attn_mask: self.attn_mask,
            add_residual: self.add_residual,
            num_heads: self.num_heads,
            transpose_qkv_wb: self.transpose_qkv_wb,
            scale: self.scale,
            keys: self.keys,
            positions: self.positions,
            rows: self.rows,
            ..FusedAttentionBlock::new(self.x, self.qkv_weight, self.linear_weight)
        }
    }
}

impl FusedAttentionBlock {
    /// The scale, bias and epsilon of the layer norm.
    pub fn norm(&self) -> Norm {
        (self.norm_scale, self.norm_bias, self.epsilon)
    }
}

impl FusedFeedforward {
    /// The block without dropout, with the one layer norm that `pre_layer_norm` selects.
    pub(crate) fn to_block(&self) -> FusedFeedforwardBlock {
        let (norm_scale, norm_bias, epsilon) = if self.pre_layer_norm {
            (self.ln1_scale, self.ln1_bias, self.ln1_epsilon)
        } else {
            (self.ln2_scale, self.ln2_bias, self.ln2_epsilon)
        };
        FusedFeedforwardBlock {
            x: self.x,
            linear1_weight: self.linear1_weight,
            linear2_weight: self.linear2_weight,
            linear1_bias: self.linear1_bias,
            linear2_bias: self.linear2_bias,
            norm_scale,
            norm_bias,
            activation: self.activation,
            epsilon,
            pre_layer_norm: self.pre_layer_norm,
            add_residual: self.add_residual,
            gated: false,
        }
    }
}

impl FusedFeedforwardBlock {
    /// The scale, bias and epsilon of the layer norm.
    pub fn norm(&self) -> Norm {
        (self.norm_scale, self.norm_bias, self.epsilon)
    }
}

fn build_layer_norm(b: &mut Builder, x: Value, (scale, bias, epsilon): Norm) -> Result<Value> {
    b.layer_norm(x, &[-1], scale, bias, epsilon)
}

/// Wraps `layer` in a residual connection and at most one layer norm.
pub(super) fn build_residual_block(
    b: &mut Builder,
    mut x: Value,
    (norm, is_pre_norm, residual): (Option<Norm>, bool, Option<Value>),
    layer: impl FnOnce(&mut Builder, Value) -> Result<Value>,
) -> Result<Value> {
    if let Some(norm) = norm.filter(|_| is_pre_norm) {
        x = build_layer_norm(b, x, norm)?;
    }
    let mut output = layer(b, x)?;
    if let Some(residual) = residual {
        output = b.add(output, residual)?;
    }
    match norm.filter(|_| !is_pre_norm) {
        Some(norm) => build_layer_norm(b, output, norm),
        None => Ok(output),
    }
}

pub fn linear(b: &mut Builder, op: &Linear) -> Result<Value> {
    let mut y = b.matmul(op.x, op.weight, false, false)?;
    if let Some(bias) = op.bias {
        let bias = b.flatten(bias, 0, -1)?;
        y = b.add(y, bias)?;
    }
    let y = match op.activation {
        Some(activation) => activation.build(b, y)?,
        None => y,
    };
    match op.residual {
        Some(residual) => b.add(y, residual),
        None => Ok(y),
    }
}

pub fn fused_linear_top_class(b: &mut Builder, op: &FusedLinearTopClass) -> Result<Values> {
    let logits = b.linear(op.x, op.weight, op.bias, None, None)?;
    let probabilities = b.softmax(logits, -1)?;
    let probability = b.max(probabilities, &[-1], false)?;
    let index = b.argmax(probabilities, Some(-1), false, crate::DType::I64)?;
    Ok([probability, index].into_iter().collect())
}

pub fn fused_residual_layer_norm(b: &mut Builder, op: &FusedResidualLayerNorm) -> Result<Value> {
    let sum = b.add(op.x, op.residual)?;
    build_layer_norm(b, sum, (op.weight, op.bias, op.epsilon))
}

pub fn fused_elementwise(b: &mut Builder, op: &FusedElementwise) -> Result<Value> {
    let mut result = b.inline(&op.body, &op.inputs)?[0];
    // An input that the body ignores still takes part in the broadcast.
    let used = |input: Value| {
        op.body
            .nodes()
            .iter()
            .any(|node| node.op.operands().contains(&input))
    };
    for (_, &input) in op
        .body
        .inputs()
        .iter()
        .zip(&op.inputs)
        .filter(|(named_value, _)| !used(named_value.value))
    {
        let all_true = b.full_like(input, true, Some(DType::Bool))?;
        result = b.r#where(all_true, result, result)?;
    }
    Ok(result)
}

pub fn fused_embedding(b: &mut Builder, op: &FusedEmbeddingEltwiseLayernorm) -> Result<Values> {
    if let Some(offsets) = op.offsets {
        let positions = b.sequence_positions(offsets)?;
        let tokens = b.shape(positions)?;
        // The reshape checks that `offsets` matches the number of ids. A single id would otherwise
        // broadcast.
        let ids = op.ids.iter().map(|&ids| b.reshape(ids, tokens));
        let ids = [Ok(positions)]
            .into_iter()
            .chain(ids)
            .collect::<Result<_>>()?;
        return b.insert(FusedEmbeddingEltwiseLayernorm {
            ids,
            offsets: None,
            ..op.clone()
        });
    }
    if let (Some(positions), Some(rows)) = (op.positions, op.rows) {
        let dense = b.insert(FusedEmbeddingEltwiseLayernorm {
            positions: None,
            rows: None,
            ..op.clone()
        })?;
        return dense
            .into_iter()
            .map(|result| b.pack_rows(result, positions, rows))
            .collect();
    }
    let lookup = |b: &mut Builder, table: usize| {
        let padding = op
            .padding_idx
            .get(table)
            .copied()
            .filter(|&padding| padding >= 0);
        b.embedding(op.ids[table], op.embs[table], padding)
    };
    let mut sum = lookup(b, 0)?;
    for table in 1..op.embs.len() {
        let rows = lookup(b, table)?;
        sum = b.add(sum, rows)?;
    }
    let out = build_layer_norm(b, sum, (op.scale, op.bias, op.epsilon))?;
    Ok(if op.return_sum {
        [out, sum].into()
    } else {
        [out].into()
    })
}

/// Without dropout this becomes a [`FusedFeedforwardBlock`], and otherwise plain ops.
pub fn fused_feedforward(b: &mut Builder, op: &FusedFeedforward) -> Result<Value> {
    let make_dropout = |rate, stream| Dropout {
        rate,
        training: op.training,
        mode: op.mode,
        seed: op.seed,
        stream,
    };
    let dropouts = [
        make_dropout(op.dropout1_rate, 0),
        make_dropout(op.dropout2_rate, 1),
    ];
    if dropouts.iter().all(|dropout| dropout.is_identity()) {
        return b.insert_one(op.to_block());
    }
    build_feedforward_block(b, &op.to_block(), dropouts)
}

pub fn fused_feedforward_block(b: &mut Builder, op: &FusedFeedforwardBlock) -> Result<Value> {
    build_feedforward_block(b, op, [Dropout::NONE; 2])
}

fn build_feedforward_block(
    b: &mut Builder,
    op: &FusedFeedforwardBlock,
    [hidden_dropout, output_dropout]: [Dropout; 2],
) -> Result<Value> {
    let residual = op.add_residual.then_some(op.x);
    build_residual_block(
        b,
        op.x,
        (Some(op.norm()), op.pre_layer_norm, residual),
        |b, x| {
            let activation = (!op.gated).then_some(op.activation);
            let mut hidden = b.linear(x, op.linear1_weight, op.linear1_bias, activation, None)?;
            if op.gated {
                let halves = b.split_halves(hidden)?;
                let gates = op.activation.build(b, halves[0])?;
                hidden = b.multiply(gates, halves[1])?;
            }
            let hidden = hidden_dropout.apply(b, hidden, &[])?;
            let output = b.linear(hidden, op.linear2_weight, op.linear2_bias, None, None)?;
            output_dropout.apply(b, output, &[])
        },
    )
}
