//! The transformer blocks that plain ops could define only with quadratic memory or without fusion.

use sampan_ir::ops::{FusedAttentionBlock, FusedFeedforwardBlock};
use sampan_ir::{Activation, DType, Result, Value, build};

use super::layers::{Dense, Inputs, ModelBuilder, Norm};

/// What makes attention depend on positions. See `fused_attention_block`.
#[derive(Clone, Copy, Default)]
pub struct PositionTerms {
    pub rotary: Option<Value>,
    pub window: Option<i64>,
    pub relative_bias: Option<Value>,
    pub relative_keys: Option<Value>,
    pub relative_queries: Option<Value>,
    /// `None` means the reciprocal of the root of a head's width.
    pub scale: Option<f64>,
}

pub struct AttentionLayer {
    /// The concatenated queries, keys and values.
    pub projection: Dense,
    pub output: Dense,
    pub norm: Option<Norm>,
    pub is_pre_norm: bool,
    pub positions: PositionTerms,
}

pub struct GatedFeedForward {
    /// The concatenated gates and values.
    pub projection: Dense,
    pub output: Dense,
    pub norm: Norm,
    pub is_pre_norm: bool,
    pub activation: Activation,
}

impl ModelBuilder<'_> {
    /// Converts the mask into a bias of 0 or -inf, with shape `[batch, 1, 1, length]`.
    pub fn build_strict_mask(&mut self, inputs: &Inputs) -> Result<Value> {
        let b = &mut self.builder;
        let is_padding = build!(b, unsqueeze(equal(inputs.attention_mask, 0), &[1, 2]))?;
        build!(
            b,
            r#where(is_padding, f64::NEG_INFINITY, scalar(0.0, DType::F32))
        )
    }

    /// Joins layers of one input into one whose outputs are concatenated.
    pub fn concat_layers(&mut self, layers: &[Dense]) -> Result<Dense> {
        let weights: Vec<Value> = layers.iter().map(|layer| layer.weight).collect();
        let biases: Option<Vec<Value>> = layers.iter().map(|layer| layer.bias).collect();
        Ok(Dense {
            weight: self.builder.concat(&weights, 0)?,
            bias: biases
                .map(|biases| self.builder.concat(&biases, 0))
                .transpose()?,
        })
    }

    pub fn build_positional_attention(
        &mut self,
        x: Value,
        mask: Value,
        layer: AttentionLayer,
    ) -> Result<Value> {
        let AttentionLayer {
            projection,
            output,
            norm,
            is_pre_norm,
            positions,
        } = layer;
        let b = &mut self.builder;
        let head_shape = [
            3,
            self.config.attention_head_count,
            -1,
            self.config.hidden_size,
        ];
        let qkv_weight = b.reshape(projection.weight, head_shape)?;
        let output_weight = b.transpose(output.weight, &[1, 0])?;
        b.insert_one(FusedAttentionBlock {
            qkv_bias: projection.bias,
            linear_bias: output.bias,
            attn_mask: Some(mask),
            has_norm: norm.is_some(),
            pre_layer_norm: is_pre_norm && norm.is_some(),
            norm_scale: norm.map(|norm| norm.scale),
            norm_bias: norm.and_then(|norm| norm.bias),
            epsilon: norm.map_or(0.0, |norm| norm.epsilon),
            scale: positions.scale,
            rotary: positions.rotary,
            window: positions.window.unwrap_or(-1),
            relative_bias: positions.relative_bias,
            relative_keys: positions.relative_keys,
            relative_queries: positions.relative_queries,
            ..FusedAttentionBlock::new(x, qkv_weight, output_weight)
        })
    }

    pub fn build_gated_feed_forward(&mut self, x: Value, layer: GatedFeedForward) -> Result<Value> {
        let b = &mut self.builder;
        let first_weight = b.transpose(layer.projection.weight, &[1, 0])?;
        let second_weight = b.transpose(layer.output.weight, &[1, 0])?;
        b.insert_one(FusedFeedforwardBlock {
            linear1_bias: layer.projection.bias,
            linear2_bias: layer.output.bias,
            norm_scale: Some(layer.norm.scale),
            norm_bias: layer.norm.bias,
            epsilon: layer.norm.epsilon,
            pre_layer_norm: layer.is_pre_norm,
            activation: layer.activation,
            gated: true,
            ..FusedFeedforwardBlock::new(x, first_weight, second_weight)
        })
    }
}
