//! The definition of attention with rotary embedding, a local window or relative positions.

use crate::ops::FusedAttentionBlock;
use crate::{Builder, Operand, Result, Value, build};

impl FusedAttentionBlock {
    /// Whether the attention depends on the positions of the tokens.
    pub fn is_positional(&self) -> bool {
        let tables = [
            self.rotary,
            self.relative_bias,
            self.relative_keys,
            self.relative_queries,
        ];
        self.window >= 0 || tables.iter().any(Option::is_some)
    }
}

/// Rotates element `i` of each head with element `i + width / 2`.
fn rotate(b: &mut Builder, heads: Value, table: Value) -> Result<Value> {
    let [cosines, sines] = b.split_halves(table)?;
    let [x, y] = b.split_halves(heads)?;
    let rotated = [
        build!(b, subtract(multiply(x, cosines), multiply(y, sines)))?,
        build!(b, add(multiply(y, cosines), multiply(x, sines)))?,
    ];
    b.concat(&rotated, -1)
}

/// Builds, for each row of `heads`, its product with the row of `table` at each of its `indices`.
fn build_relative_products(
    b: &mut Builder,
    heads: Value,
    table: Value,
    indices: Value,
) -> Result<Value> {
    let head_sizes: [Operand; 2] = [b.size(heads, 1)?.into(), b.size(heads, 3)?.into()];
    let products = build!(
        b,
        matmul(
            heads,
            transpose(unflatten(table, 1, &head_sizes), &[1, 2, 0]),
            false,
            false
        )
    )?;
    build!(b, take_along_axis(products, unsqueeze(indices, &[0, 1]), 3))
}

/// `qkv` holds the queries, keys and values, each `[batch, length, heads, width]`.
pub(super) fn build_positional_attention(
    b: &mut Builder,
    op: &FusedAttentionBlock,
    qkv: &[Value],
    mask: Option<Value>,
) -> Result<Value> {
    let mut query = b.transpose(qkv[0], &[0, 2, 1, 3])?;
    let mut key = b.transpose(qkv[1], &[0, 2, 1, 3])?;
    let value = b.transpose(qkv[2], &[0, 2, 1, 3])?;
    if let Some(table) = op.rotary {
        query = rotate(b, query, table)?;
        key = rotate(b, key, table)?;
    }
    let length = b.size(query, 2)?;
    let steps = b.build_range(length)?;
    let distances = build!(b, subtract(steps, unsqueeze(steps, &[1])))?;
    let indices = b.add(distances, length)?;

    let mut scores = b.matmul(query, key, false, true)?;
    if let Some(table) = op.relative_keys {
        let products = build_relative_products(b, query, table, indices)?;
        scores = b.add(scores, products)?;
    }
    if let Some(table) = op.relative_queries {
        let key_indices = b.transpose(indices, &[1, 0])?;
        let products = build_relative_products(b, key, table, key_indices)?;
        scores = build!(b, add(scores, transpose(products, &[0, 1, 3, 2])))?;
    }
    let scale: Operand = match op.scale {
        Some(scale) => scale.into(),
        None => build!(b, rsqrt(cast_like(size(query, 3), query)))?.into(),
    };
    scores = b.multiply(scores, scale)?;

    let mut bias = build!(b, zeros_like(cast_like(distances, query), None))?;
    if let Some(table) = op.relative_bias {
        bias = build!(
            b,
            unflatten(
                gather(table, flatten_all(indices), 1),
                1,
                &[length.into(); 2]
            )
        )?;
    }
    if let Some(mask) = mask {
        bias = b.add(bias, mask)?;
    }
    if op.window >= 0 {
        bias = build!(
            b,
            r#where(
                greater_than(abs(distances), op.window),
                f64::NEG_INFINITY,
                bias
            )
        )?;
    }
    let has_keys = build!(b, any(not_equal(bias, f64::NEG_INFINITY), &[-1], true))?;
    let weights = build!(b, softmax(add(scores, r#where(has_keys, bias, 0)), -1))?;
    let context = build!(
        b,
        r#where(has_keys, matmul(weights, value, false, false), 0)
    )?;
    build!(b, flatten(transpose(context, &[0, 2, 1, 3]), 2, 3))
}
