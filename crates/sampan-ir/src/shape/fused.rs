use std::slice::from_ref;

use super::*;
use crate::fail;
use crate::ops::{
    FusedAttention, FusedAttentionBlock, FusedEmbeddingEltwiseLayernorm, FusedFeedforward,
    FusedFeedforwardBlock, FusedLinearTopClass, FusedResidualLayerNorm, Linear,
    ScaledDotProductAttention, SelfAttention, SequencePositions,
};

/// Checks a dense layer with input width `width`, and returns its output width.
fn check_dense_layer<'a>(
    cx: &ShapeContext<'a>,
    x: Value,
    width: &Dim,
    (weight, name): (Value, &str),
    bias: (Option<Value>, &str),
) -> Result<&'a Dim> {
    let [rows, columns] = cx.dims(weight, name)?;
    require!(
        may_equal(rows, width),
        "`{name}` must have {width} rows, but is {}",
        cx.ty(weight)
    );
    cx.check_vector(
        bias.0,
        bias.1,
        cx.check_same_dtype(x, [weight].into_iter().chain(bias.0))?,
        columns,
    )?;
    Ok(columns)
}

pub fn linear(cx: &ShapeContext, op: &Linear) -> Result<Type> {
    let (leading, width) = cx.split_last_dim(op.x, "x")?;
    let has_one_element = |bias: &Value| cx.ty(*bias).count() == 1;
    let vector_bias = op.bias.filter(|bias| !has_one_element(bias));
    let columns = check_dense_layer(
        cx,
        op.x,
        width,
        (op.weight, "weight"),
        (vector_bias, "bias"),
    )?;
    let dtype = cx.check_same_dtype(op.x, op.residual.into_iter().chain(op.bias))?;
    let product = concat_dims(dtype, &[leading, from_ref(columns)]);
    let Some(residual) = op.residual else {
        return Ok(product);
    };
    Ok(Type::new(
        dtype,
        broadcast_shapes(&product.shape, &cx.ty(residual).shape)?,
    ))
}

pub fn fused_linear_top_class(cx: &ShapeContext, op: &FusedLinearTopClass) -> Result<Types> {
    let (leading, width) = cx.split_last_dim(op.x, "x")?;
    let class_count = check_dense_layer(cx, op.x, width, (op.weight, "weight"), (op.bias, "bias"))?;
    require!(*class_count != 0, "`weight` must have at least one column");
    let dtypes = [cx.ty(op.x).dtype, DType::I64];
    Ok(dtypes
        .into_iter()
        .map(|dtype| concat_dims(dtype, &[leading]))
        .collect())
}

pub fn fused_residual_layer_norm(cx: &ShapeContext, op: &FusedResidualLayerNorm) -> Result<Type> {
    let ty = broadcast(cx, op.x, op.residual)?;
    let Some(width) = ty.shape.last() else {
        fail!("`x` must have at least one axis")
    };
    cx.check_vector(op.weight, "weight", ty.dtype, width)?;
    cx.check_vector(op.bias, "bias", ty.dtype, width)?;
    Ok(ty)
}

pub fn sequence_positions(cx: &ShapeContext, op: &SequencePositions) -> Result<Type> {
    cx.check_integers(op.offsets, "offsets")?;
    let [count] = cx.dims(op.offsets, "offsets")?;
    require!(*count != 0, "`offsets` must start with 0, but is empty");
    Ok(Type::new(DType::I64, [cx.make_unknown_dim()]))
}

pub fn fused_embedding(cx: &ShapeContext, op: &FusedEmbeddingEltwiseLayernorm) -> Result<Types> {
    let Some(&first) = op.embs.first() else {
        fail!("there must be at least one table")
    };
    let tables = op.embs.len();
    let expected_count = op.embs.len() - usize::from(op.offsets.is_some());
    require!(
        op.ids.len() == expected_count,
        "{tables} tables need {expected_count} tensors of ids, not {}",
        op.ids.len()
    );
    require!(
        [0, tables].contains(&op.padding_idx.len()),
        "`padding_idx` must have one entry for each table"
    );
    let dtype = cx.check_same_dtype(first, op.embs.iter().copied())?;
    crate::schema::TypeConstraint::Float.check(dtype)?;

    let mut width = cx.dims::<2>(first, "embs")?[1].clone();
    for (index, &table) in op.embs.iter().enumerate() {
        let [rows, columns] = cx.dims(table, "embs")?;
        width = unify_dims(&width, columns, "the widths of the tables")?;
        let padding = op.padding_idx.get(index).copied().unwrap_or(-1);
        let is_valid = (-1..rows.as_static().unwrap_or(i64::MAX)).contains(&padding);
        require!(
            is_valid,
            "`padding_idx` is {padding} for a table of {rows} rows"
        );
    }
    cx.check_vector(op.scale, "scale", dtype, &width)?;
    cx.check_vector(op.bias, "bias", dtype, &width)?;

    let mut shape = Shape::new();
    if let Some(offsets) = op.offsets {
        shape = sequence_positions(cx, &SequencePositions { offsets })?.shape;
        for &ids in &op.ids {
            cx.dims::<1>(ids, "ids")?;
        }
    }
    for &ids in &op.ids {
        shape = broadcast_shapes(&shape, &cx.check_integers(ids, "ids")?.shape)?;
    }
    match (op.positions, op.rows, op.offsets) {
        (None, None, _) => {}
        (Some(positions), Some(rows), None) => {
            let (count, grid) = cx.check_row_plan(positions, rows)?;
            let is_valid =
                may_broadcast_to(&shape, grid) && op.ids.iter().all(|&ids| cx.ty(ids).rank() == 2);
            require!(
                is_valid,
                "the ids must have two axes, which broadcast to {grid:?}"
            );
            shape = [count.clone()].into();
        }
        _ => fail!("`positions` and `rows` go together, and not with `offsets`"),
    }
    shape.push(width);
    Ok(smallvec::from_elem(
        Type { dtype, shape },
        1 + usize::from(op.return_sum),
    ))
}

fn check_probability(rate: f64, name: &str) -> Result<()> {
    require!(
        (0.0..=1.0).contains(&rate),
        "`{name}` must be from 0 to 1, not {rate}"
    );
    Ok(())
}

/// Checks the attributes that the attention and feed-forward blocks share.
fn check_block_attributes(pre_layer_norm: bool, add_residual: bool, ring_id: i64) -> Result<()> {
    require!(
        ring_id == -1,
        "`ring_id` is {ring_id}, but sums across devices are not supported; pass -1"
    );
    require!(
        pre_layer_norm || add_residual,
        "`add_residual` can be false only with `pre_layer_norm`"
    );
    Ok(())
}

fn check_mask_dtype(mask: &Type, dtype: DType) -> Result<()> {
    require!(
        mask.dtype == dtype || mask.dtype.is_integral(),
        "the mask must be {dtype}, bool or integer, not {}",
        mask.dtype
    );
    Ok(())
}

/// Checks a mask against the scores and returns the batch size after broadcasting.
fn get_masked_batch_size(
    cx: &ShapeContext,
    mask: Option<Value>,
    dtype: DType,
    scores: [&Dim; 4],
) -> Result<Dim> {
    let Some(mask) = mask.map(|mask| cx.ty(mask)) else {
        return Ok(scores[0].clone());
    };
    check_mask_dtype(mask, dtype)?;
    let mut scores = scores.map(Dim::clone);
    if let [batch, _, _, _] = &mask.shape[..] {
        scores[0] = scores[0]
            .broadcast(batch)
            .unwrap_or_else(|| scores[0].clone());
    }
    require!(
        may_broadcast_to(&mask.shape, &scores),
        "the mask is {mask}, which does not broadcast to {scores:?}"
    );
    Ok(scores[0].clone())
}

pub fn scaled_dot_product_attention(
    cx: &ShapeContext,
    op: &ScaledDotProductAttention,
) -> Result<Type> {
    check_probability(op.dropout_p, "dropout_p")?;
    let dtype = cx.check_same_dtype(op.query, [op.key, op.value])?;
    let [batch, queries, heads, width] = cx.dims(op.query, "query")?;
    let [key_batch, keys, key_heads, key_width] = cx.dims(op.key, "key")?;
    let [value_batch, values, value_heads, value_width] = cx.dims(op.value, "value")?;
    unify_dims(width, key_width, "the widths of queries and keys")?;
    let mut scores = broadcast_shapes(
        &[batch, heads, queries, keys].map(Dim::clone),
        &[key_batch.clone(), key_heads.clone(), 1.into(), 1.into()],
    )?;
    if let Some(mask) = op.attn_mask.map(|mask| cx.ty(mask)) {
        check_mask_dtype(mask, dtype)?;
        let Some(masked) = broadcast_shapes(&scores, &mask.shape)
            .ok()
            .filter(|masked| masked.len() == 4)
        else {
            fail!("the mask is {mask}, which does not broadcast to {scores:?}")
        };
        scores = masked;
    }
    unify_dims(&scores[3], values, "the numbers of keys and values")?;
    let leading = broadcast_shapes(&scores[..2], &[value_batch.clone(), value_heads.clone()])?;
    Ok(Type::new(
        dtype,
        [&leading[0], &scores[2], &leading[1], value_width].map(Dim::clone),
    ))
}

/// The dimensions of attention's input.
struct AttentionInput<'a> {
    batch: &'a Dim,
    length: &'a Dim,
    width: &'a Dim,
    /// The number of result rows, if padding has been removed.
    unpadded_row_count: Option<&'a Dim>,
}

fn check_attention_input<'a>(
    cx: &ShapeContext<'a>,
    x: Value,
    mask: Option<Value>,
    row_plan: [Option<Value>; 3],
) -> Result<AttentionInput<'a>> {
    let [Some(keys), Some(positions), Some(rows)] = row_plan else {
        require!(
            row_plan == [None; 3],
            "`keys`, `positions` and `rows` go together"
        );
        return cx
            .dims(x, "x")
            .map(|[batch, length, width]| AttentionInput {
                batch,
                length,
                width,
                unpadded_row_count: None,
            });
    };
    cx.check_row_plan(keys, rows)?;
    let (count, [batch, length]) = cx.check_row_plan(positions, rows)?;
    let [_, width] = cx.dims(x, "x")?;
    let is_valid = |mask: Value| {
        cx.ty(mask).dtype == cx.ty(x).dtype
            && get_key_mask_shape(cx.ty(mask))
                .is_some_and(|sizes| may_broadcast_to(&sizes, &cx.ty(rows).shape))
    };
    require!(
        mask.is_none_or(is_valid),
        "with `keys`, the mask must be floats that broadcast to [{batch}, 1, 1, {length}]"
    );
    Ok(AttentionInput {
        batch,
        length,
        width,
        unpadded_row_count: Some(count),
    })
}

pub fn self_attention(cx: &ShapeContext, op: &SelfAttention) -> Result<Type> {
    check_probability(op.dropout_rate, "dropout_rate")?;
    let dtype = cx.check_same_dtype(op.qkv, op.attn_mask)?;
    let AttentionInput {
        batch,
        length,
        width,
        unpadded_row_count,
    } = check_attention_input(cx, op.qkv, op.attn_mask, [op.keys, op.positions, op.rows])?;
    if let Some(seed) = op.seed {
        cx.check_scalar(seed, "seed")?;
        cx.check_integers(seed, "seed")?;
    }
    require!(
        unpadded_row_count.is_none() || op.seed.is_none(),
        "`seed` and `keys` cannot both be given"
    );
    let heads = cx.read_integer_operand(op.num_heads, "num_heads")?;
    let is_divisible = |(width, heads): (i64, i64)| {
        heads > 0 && heads.checked_mul(3).is_some_and(|parts| width % parts == 0)
    };
    require!(
        width
            .as_static()
            .zip(heads.as_static())
            .is_none_or(is_divisible),
        "the last axis of `qkv` is {width}, which is not a multiple of 3 * {heads} heads"
    );
    let inner = width
        .floor_div(&3.into())
        .unwrap_or_else(|| cx.make_unknown_dim());
    let scores = [batch, &heads, length, length].map(Dim::clone);
    let is_valid = op
        .attn_mask
        .is_none_or(|mask| may_broadcast_to(&cx.ty(mask).shape, &scores));
    require!(is_valid, "the mask does not broadcast to {scores:?}");
    Ok(match unpadded_row_count {
        Some(count) => Type::new(dtype, [count.clone(), inner]),
        None => Type::new(dtype, [batch.clone(), length.clone(), inner]),
    })
}

impl FusedAttentionBlock {
    /// The number of heads and the width of each, given the type of `qkv_weight`.
    pub fn heads(&self, weight: &Type) -> Result<(Dim, Dim)> {
        match (self.transpose_qkv_wb, &weight.shape[..]) {
            (false, [three, heads, width, _]) if may_equal(three, &3.into()) => {
                Ok((heads.clone(), width.clone()))
            }
            (false, _) => fail!("`qkv_weight` must be [3, heads, width, hidden], but is {weight}"),
            (true, [_, columns]) => {
                let heads = self.num_heads;
                let parts = Dim::from(heads.saturating_mul(3));
                let width = columns
                    .floor_div(&parts)
                    .filter(|width| heads > 0 && may_equal(&(width * &parts), columns));
                let make_error = || {
                    Error::new(format!(
                        "`num_heads` is {heads}, which does not fit a `qkv_weight` of {weight}"
                    ))
                };
                Ok((heads.into(), width.ok_or_else(make_error)?))
            }
            (true, _) => fail!("`qkv_weight` must be [hidden, 3 * heads * width], but is {weight}"),
        }
    }
}

pub fn fused_attention(cx: &ShapeContext, op: &FusedAttention) -> Result<Types> {
    check_block_attributes(op.pre_layer_norm, op.add_residual, op.ring_id)?;
    check_probability(op.dropout_rate, "dropout_rate")?;
    check_probability(op.attn_dropout_rate, "attn_dropout_rate")?;
    infer_attention_types(cx, &op.to_block(), op.cache_kv)
}

pub fn fused_attention_block(cx: &ShapeContext, op: &FusedAttentionBlock) -> Result<Types> {
    infer_attention_types(cx, op, None)
}

fn check_position_tables(
    cx: &ShapeContext,
    op: &FusedAttentionBlock,
    [length, heads, width]: [&Dim; 3],
) -> Result<()> {
    let distance_count = &(length + length);
    let inner = &(heads * width);
    for (table, name, expected) in [
        (op.rotary, "rotary", [length, width]),
        (op.relative_bias, "relative_bias", [heads, distance_count]),
        (op.relative_keys, "relative_keys", [distance_count, inner]),
        (
            op.relative_queries,
            "relative_queries",
            [distance_count, inner],
        ),
    ] {
        let Some(table) = table else { continue };
        cx.check_same_dtype(op.x, [table])?;
        let dims: &[Dim; 2] = cx.dims(table, name)?;
        require!(
            dims.iter().zip(expected).all(|(x, y)| may_equal(x, y)),
            "`{name}` must be {expected:?}, but is {dims:?}"
        );
    }
    let is_even = width
        .as_static()
        .is_none_or(|width| width > 0 && width % 2 == 0);
    require!(
        op.rotary.is_none() || is_even,
        "`rotary` needs heads of even width, got {width}"
    );
    require!(
        op.window >= -1,
        "`window` must be at least -1, got {}",
        op.window
    );
    let has_norm_parameters = op.pre_layer_norm || op.norm_scale.or(op.norm_bias).is_some();
    require!(
        op.has_norm || !has_norm_parameters,
        "a norm is configured, but `has_norm` is false"
    );
    Ok(())
}

fn infer_attention_types(
    cx: &ShapeContext,
    op: &FusedAttentionBlock,
    cache_kv: Option<Value>,
) -> Result<Types> {
    let other_operands = [Some(op.qkv_weight), op.qkv_bias, cache_kv];
    let dtype = cx.check_same_dtype(op.x, other_operands.into_iter().flatten())?;
    require!(
        op.keys.is_none() || cache_kv.is_none(),
        "`keys` and `cache_kv` cannot both be given"
    );
    let AttentionInput {
        batch,
        length,
        width: hidden,
        unpadded_row_count,
    } = check_attention_input(cx, op.x, op.attn_mask, [op.keys, op.positions, op.rows])?;

    let weight = cx.ty(op.qkv_weight);
    let (heads, head_width) = op.heads(weight)?;
    let context_width = &heads * &head_width;
    let input_width = &weight.shape[if op.transpose_qkv_wb { 0 } else { 3 }];
    let hidden = unify_dims(
        hidden,
        input_width,
        "the hidden sizes of `x` and `qkv_weight`",
    )?;
    cx.check_vector(
        op.qkv_bias,
        "qkv_bias",
        dtype,
        &(&context_width * &Dim::from(3)),
    )?;
    let output_width = check_dense_layer(
        cx,
        op.x,
        &context_width,
        (op.linear_weight, "linear_weight"),
        (op.linear_bias, "linear_bias"),
    )?;
    let hidden = unify_dims(
        &hidden,
        output_width,
        "the hidden sizes of `x` and `linear_weight`",
    )?;
    cx.check_vector(op.norm_scale, "the norm's scale", dtype, &hidden)?;
    cx.check_vector(op.norm_bias, "the norm's bias", dtype, &hidden)?;
    check_position_tables(cx, op, [length, &heads, &head_width])?;
    if let Some(row_count) = unpadded_row_count {
        return Ok(Type::new(dtype, [row_count.clone(), hidden]).into_types());
    }

    let mut key_count = length.clone();
    let mut cache_type = None;
    if let Some(cache_kv) = cache_kv {
        let dims @ [_, _, _, cached_count, _] = cx.dims(cache_kv, "cache_kv")?;
        let mut shape = [
            2.into(),
            batch.clone(),
            heads.clone(),
            cached_count.clone(),
            head_width,
        ];
        let is_valid = dims.iter().zip(&shape).all(|(x, y)| may_equal(x, y));
        require!(is_valid, "`cache_kv` must be {shape:?}, but is {dims:?}");
        key_count = cached_count + length;
        shape[3] = key_count.clone();
        cache_type = Some(Type::new(dtype, shape));
    }
    let batch =
        get_masked_batch_size(cx, op.attn_mask, dtype, [batch, &heads, length, &key_count])?;
    let mut types = Type::new(dtype, [batch, length.clone(), hidden]).into_types();
    types.extend(cache_type);
    Ok(types)
}

pub fn fused_feedforward(cx: &ShapeContext, op: &FusedFeedforward) -> Result<Type> {
    check_block_attributes(op.pre_layer_norm, op.add_residual, op.ring_id)?;
    check_probability(op.dropout1_rate, "dropout1_rate")?;
    check_probability(op.dropout2_rate, "dropout2_rate")?;
    fused_feedforward_block(cx, &op.to_block())
}

pub fn fused_feedforward_block(cx: &ShapeContext, op: &FusedFeedforwardBlock) -> Result<Type> {
    let (leading, hidden) = cx.split_last_dim(op.x, "x")?;
    let inner = check_dense_layer(
        cx,
        op.x,
        hidden,
        (op.linear1_weight, "linear1_weight"),
        (op.linear1_bias, "linear1_bias"),
    )?;
    let part_count = Dim::from(1 + i64::from(op.gated));
    let part = inner
        .floor_div(&part_count)
        .filter(|part| may_equal(&(part * &part_count), inner));
    let Some(inner) = &part else {
        fail!("a gated `linear1_weight` must have an even number of columns, got {inner}")
    };
    let columns = check_dense_layer(
        cx,
        op.x,
        inner,
        (op.linear2_weight, "linear2_weight"),
        (op.linear2_bias, "linear2_bias"),
    )?;
    let hidden = unify_dims(
        hidden,
        columns,
        "the hidden sizes of `x` and `linear2_weight`",
    )?;
    let dtype = cx.ty(op.x).dtype;
    let (scale, bias, _) = op.norm();
    cx.check_vector(scale, "the norm's scale", dtype, &hidden)?;
    cx.check_vector(bias, "the norm's bias", dtype, &hidden)?;
    Ok(concat_dims(dtype, &[leading, &[hidden]]))
}
