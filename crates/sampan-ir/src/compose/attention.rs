use super::dropout::Dropout;
use super::fused::build_residual_block;
use super::layout::build_diagonal_offsets;
use super::positions::build_positional_attention;
use crate::ops::{FusedAttention, FusedAttentionBlock, ScaledDotProductAttention, SelfAttention};
use crate::{Builder, DType, DropoutMode, Operand, Result, Value, Values};

/// Converts a bool or integer mask to an additive one. Returns `None` for a float mask.
fn to_additive_mask(b: &mut Builder, mask: Option<Value>, dtype: DType) -> Result<Option<Value>> {
    let Some(mask) = mask.filter(|&mask| !b.ty(mask).dtype.is_float()) else {
        return Ok(None);
    };
    let attended = b.convert(mask, dtype)?;
    let mask_magnitude = if dtype == DType::F16 { 6e4 } else { 1e9 };
    b.scale(attended, mask_magnitude, -1.0, false).map(Some)
}

fn build_attention(
    b: &mut Builder,
    op: &ScaledDotProductAttention,
    dropout: Dropout,
) -> Result<Value> {
    let swap_head_axis = |b: &mut Builder, x| b.transpose(x, &[0, 2, 1, 3]);
    let query = swap_head_axis(b, op.query)?;
    let key = swap_head_axis(b, op.key)?;
    let value = swap_head_axis(b, op.value)?;
    let scale = match op.scale {
        Some(scale) => Operand::from(scale),
        None => {
            let width = b.size(query, 3)?;
            let width = b.cast(width, DType::F64)?;
            b.rsqrt(width)?.into()
        }
    };
    let query = b.scale(query, scale, 0.0, true)?;
    let mut scores = b.matmul(query, key, false, true)?;
    if op.is_causal {
        let diagonals = build_diagonal_offsets(b, scores)?;
        let future = b.greater_than(diagonals, 0)?;
        scores = b.masked_fill(scores, future, f64::NEG_INFINITY)?;
    }
    let scores = match op.attn_mask {
        Some(mask) => b.add(scores, mask)?,
        None => scores,
    };
    let weights = b.softmax(scores, -1)?;
    let weights = dropout.apply(b, weights, &[])?;
    let context = b.matmul(weights, value, false, false)?;
    swap_head_axis(b, context)
}

pub fn scaled_dot_product_attention(
    b: &mut Builder,
    op: &ScaledDotProductAttention,
) -> Result<Value> {
    if let attn_mask @ Some(_) = to_additive_mask(b, op.attn_mask, b.ty(op.query).dtype)? {
        return b.insert_one(ScaledDotProductAttention {
            attn_mask,
            ..op.clone()
        });
    }
    let mode = DropoutMode::UpscaleInTrain;
    build_attention(
        b,
        op,
        Dropout {
            rate: op.dropout_p,
            training: op.training,
            mode,
            seed: None,
            stream: 0,
        },
    )
}

/// Queries, keys and values, each `[batch, length, heads, width]`.
fn split_heads(b: &mut Builder, qkv: Value, heads: Value) -> Result<Values> {
    let qkv = b.reshape(
        qkv,
        vec![
            Operand::from(0),
            0.into(),
            3.into(),
            heads.into(),
            (-1).into(),
        ],
    )?;
    (0..3).map(|part| b.gather(qkv, part, 2)).collect()
}

/// Builds attention with dropout on its weights, and concatenates the heads.
fn build_multi_head_attention(
    b: &mut Builder,
    qkv: &[Value],
    attn_mask: Option<Value>,
    scale: Option<f64>,
    dropout: Dropout,
) -> Result<Value> {
    let attention = ScaledDotProductAttention {
        attn_mask,
        scale,
        ..ScaledDotProductAttention::new(qkv[0], qkv[1], qkv[2])
    };
    let context = if dropout.is_identity() {
        b.insert_one(attention)
    } else {
        build_attention(b, &attention, dropout)
    }?;
    b.flatten(context, 2, 3)
}

/// Builds the mask of a padded batch whose keys are the first rows of a plan.
fn build_plan_mask(
    b: &mut Builder,
    mask: Option<Value>,
    [keys, rows]: [Value; 2],
    dtype: DType,
) -> Result<Value> {
    let count = b.size(keys, 0)?;
    let present = b.greater_equal(rows, 0)?;
    let is_key_row = b.less_than(rows, count)?;
    let is_key = b.logical_and(present, is_key_row)?;
    // A sequence with no computed rows would otherwise give NaN, and so would its gradient.
    let has_rows = b.any(present, &[1], true)?;
    let has_no_rows = b.logical_not(has_rows)?;
    let is_key = b.logical_or(is_key, has_no_rows)?;
    let is_key = b.unsqueeze(is_key, &[1, 2])?;
    let mask = mask.map_or_else(|| b.scalar(0.0, dtype), Ok)?;
    b.r#where(is_key, mask, f64::NEG_INFINITY)
}

pub fn self_attention(b: &mut Builder, op: &SelfAttention) -> Result<Value> {
    if let (Some(keys), Some(positions), Some(rows)) = (op.keys, op.positions, op.rows) {
        let attn_mask = Some(build_plan_mask(
            b,
            op.attn_mask,
            [keys, rows],
            b.ty(op.qkv).dtype,
        )?);
        let qkv = b.unpack_rows(op.qkv, rows)?;
        let dense = b.insert_one(SelfAttention {
            qkv,
            attn_mask,
            keys: None,
            positions: None,
            rows: None,
            ..op.clone()
        })?;
        return b.pack_rows(dense, positions, rows);
    }
    let rate = op.dropout_rate;
    let seed = op.seed;
    let mode = DropoutMode::UpscaleInTrain;
    let qkv = split_heads(b, op.qkv, op.num_heads)?;
    build_multi_head_attention(
        b,
        &qkv,
        op.attn_mask,
        op.scale,
        Dropout {
            rate,
            training: seed.is_some(),
            mode,
            seed,
            stream: 0,
        },
    )
}

/// Builds the QKV projection. Returns it with the number of heads.
fn build_qkv_projection(
    b: &mut Builder,
    op: &FusedAttentionBlock,
    x: Value,
) -> Result<(Value, Value)> {
    let (weight, heads) = if op.transpose_qkv_wb {
        (op.qkv_weight, b.scalar(op.num_heads, DType::I64)?)
    } else {
        let rows = b.flatten(op.qkv_weight, 0, 2)?;
        (b.transpose(rows, &[1, 0])?, b.size(op.qkv_weight, 1)?)
    };
    Ok((b.linear(x, weight, op.qkv_bias, None, None)?, heads))
}

/// Broadcasts the batch axis of `x` to that of the mask.
fn broadcast_batch(b: &mut Builder, x: Value, mask: Option<Value>) -> Result<Value> {
    let needs_broadcast = |&mask: &Value| {
        let shape = &b.ty(x).shape;
        let mask = &b.ty(mask).shape;
        shape.len() == 3
            && mask.len() == 4
            && shape[0].broadcast(&mask[0]).as_ref() != Some(&shape[0])
    };
    let Some(mask) = mask.filter(needs_broadcast) else {
        return Ok(x);
    };
    let batch = b.size(mask, 0)?;
    let zeros = b.zeros(
        vec![Operand::from(batch), 1.into(), 1.into()],
        b.ty(x).dtype,
    )?;
    b.add(x, zeros)
}

/// The forms that [`FusedAttentionBlock`] covers become that op, and the others become plain ops.
pub fn fused_attention(b: &mut Builder, op: &FusedAttention) -> Result<Values> {
    let mut block = op.to_block();
    if let Some(mask) = to_additive_mask(b, op.attn_mask, b.ty(op.x).dtype)? {
        block.attn_mask = Some(mask);
    }
    let make_dropout = |rate, stream| Dropout {
        rate,
        training: op.training,
        mode: op.mode,
        seed: op.seed,
        stream,
    };
    let dropouts = [
        make_dropout(op.attn_dropout_rate, 0),
        make_dropout(op.dropout_rate, 1),
    ];
    if op.cache_kv.is_none() && dropouts.iter().all(|dropout| dropout.is_identity()) {
        return b.insert(block);
    }
    build_attention_block(b, &block, dropouts, op.cache_kv)
}

pub fn fused_attention_block(b: &mut Builder, op: &FusedAttentionBlock) -> Result<Values> {
    if let attn_mask @ Some(_) = to_additive_mask(b, op.attn_mask, b.ty(op.x).dtype)? {
        return b.insert(FusedAttentionBlock {
            attn_mask,
            ..op.clone()
        });
    }
    build_attention_block(b, op, [Dropout::NONE; 2], None)
}

fn build_attention_block(
    b: &mut Builder,
    op: &FusedAttentionBlock,
    [weight_dropout, output_dropout]: [Dropout; 2],
    cache_kv: Option<Value>,
) -> Result<Values> {
    let x = broadcast_batch(b, op.x, op.attn_mask)?;
    let mut residual = op.add_residual.then_some(x);
    if op.add_residual
        && let (Some(positions), Some(rows)) = (op.positions, op.rows)
    {
        let query_rows = b.pack_rows(rows, positions, rows)?;
        residual = Some(b.unpack_rows(x, query_rows)?);
    }
    let mut extended_cache = None;
    let norm = op.has_norm.then(|| op.norm());
    let output = build_residual_block(b, x, (norm, op.pre_layer_norm, residual), |b, x| {
        let (qkv, num_heads) = build_qkv_projection(b, op, x)?;
        let context = if let Some(cache_kv) = cache_kv {
            let mut qkv = split_heads(b, qkv, num_heads)?;
            extended_cache = Some(extend_cache(b, cache_kv, &mut qkv[1..])?);
            build_multi_head_attention(b, &qkv, op.attn_mask, op.scale, weight_dropout)?
        } else if op.is_positional() {
            build_padded_positional_attention(b, op, qkv, num_heads)?
        } else {
            build_self_attention(b, op, qkv, num_heads, weight_dropout)?
        };
        let output = b.linear(context, op.linear_weight, op.linear_bias, None, None)?;
        output_dropout.apply(b, output, &[])
    })?;
    Ok([output].into_iter().chain(extended_cache).collect())
}

/// Appends the keys and values to the cache, and replaces them with all that it then holds.
fn extend_cache(b: &mut Builder, cache_kv: Value, key_value: &mut [Value]) -> Result<Value> {
    let stacked = b.stack(key_value, 0)?;
    let by_head = b.transpose(stacked, &[0, 1, 3, 2, 4])?;
    let extended = b.concat(&[cache_kv, by_head], 3)?;
    let by_token = b.transpose(extended, &[0, 1, 3, 2, 4])?;
    key_value.copy_from_slice(&b.unstack(by_token, 0)?);
    Ok(extended)
}

fn build_padded_positional_attention(
    b: &mut Builder,
    op: &FusedAttentionBlock,
    qkv: Value,
    num_heads: Value,
) -> Result<Value> {
    let (Some(keys), Some(positions), Some(rows)) = (op.keys, op.positions, op.rows) else {
        let heads = split_heads(b, qkv, num_heads)?;
        return build_positional_attention(b, op, &heads, op.attn_mask);
    };
    let mask = build_plan_mask(b, op.attn_mask, [keys, rows], b.ty(qkv).dtype)?;
    let padded = b.unpack_rows(qkv, rows)?;
    let heads = split_heads(b, padded, num_heads)?;
    let context = build_positional_attention(b, op, &heads, Some(mask))?;
    b.pack_rows(context, positions, rows)
}

fn build_self_attention(
    b: &mut Builder,
    op: &FusedAttentionBlock,
    qkv: Value,
    num_heads: Value,
    dropout: Dropout,
) -> Result<Value> {
    let mut seed = None;
    if dropout.training && !dropout.is_identity() {
        seed = Some(dropout.get_seed(b)?);
    }
    let FusedAttentionBlock {
        attn_mask,
        scale,
        keys,
        positions,
        rows,
        ..
    } = *op;
    let context = b.insert_one(SelfAttention {
        qkv,
        num_heads,
        attn_mask,
        scale,
        dropout_rate: dropout.rate,
        seed,
        keys,
        positions,
        rows,
    })?;
    if dropout.mode == DropoutMode::UpscaleInTrain {
        return Ok(context);
    }
    // `self_attention` upscales, so the other mode is smaller by the keep probability.
    b.scale(context, 1.0 - dropout.rate, 0.0, true)
}
