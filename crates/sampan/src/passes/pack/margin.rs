//! The margin: how far below another key a mask must put a key for its attention weight to be
//! negligible for every input.
//!
//! A block's rows are `x = scale * z + bias` with `|z| <= R`, where `R` is the root of the width if a
//! layer norm made them. One head's score is then `z_i' M z_j + c' z_j` plus a term that is the same
//! for all keys, so two keys' scores differ by at most `2 R (|M| R + |c|)`. That bound is built here
//! from ordinary ops on the weights, which lowering computes once.

use sampan_ir::ops::FusedAttentionBlock;
use sampan_ir::{Border, Builder, DType, Result, Value};

use super::region::{UnpaddedRegion, find_input_norm};
use crate::passes::graph::Graph;
use crate::passes::rewrite::Rewriter;

/// A key whose score is this far below another's has a softmax weight under 1e-52.
const NEGLIGIBLE_SCORE_GAP: f64 = 120.0;

/// A safety factor for the rounding error of the bound and of the scores.
const SAFETY_FACTOR: f64 = 1.01;

/// The margin for every block of the region, as a 0-D float64.
pub fn build_margin(
    graph: &Graph,
    rewriter: &mut Rewriter,
    region: &UnpaddedRegion,
) -> Result<Value> {
    // The bound does not cover positional terms, so only a key that is masked with -inf is dropped.
    if region.is_positional() {
        return rewriter.builder.scalar(f64::from(f32::MAX), DType::F64);
    }
    let mut score_range = rewriter.builder.scalar(0.0, DType::F64)?;
    // The first block comes last, since only its bound can depend on the input.
    for block in region
        .layers
        .iter()
        .rev()
        .filter(|block| block.attn_mask.is_some())
    {
        let other = build_score_range(graph, rewriter, block)?;
        score_range = rewriter.builder.maximum(score_range, other)?;
    }
    rewriter
        .builder
        .scale(score_range, SAFETY_FACTOR, NEGLIGIBLE_SCORE_GAP, true)
}

fn build_score_range(
    graph: &Graph,
    rewriter: &mut Rewriter,
    block: &FusedAttentionBlock,
) -> Result<Value> {
    let norm = find_input_norm(graph, block);
    let [scale, bias] = norm.unwrap_or_default();
    let [weight, qkv_bias, scale, bias] = [Some(block.qkv_weight), block.qkv_bias, scale, bias]
        .map(|value| value.map(|value| rewriter.hoist(graph, value)).transpose());
    let (heads, width) = block.heads(graph.ty(block.qkv_weight))?;
    let hidden =
        graph.ty(block.qkv_weight).shape[if block.transpose_qkv_wb { 0 } else { 3 }].as_static();
    let (Some(weight), Some(heads), Some(width), Some(hidden)) =
        (weight?, heads.as_static(), width.as_static(), hidden)
    else {
        return rewriter.builder.scalar(f64::INFINITY, DType::F64);
    };

    let x = norm.is_none().then(|| rewriter.get(block.x));
    let b = &mut rewriter.builder;
    let matrix = if block.transpose_qkv_wb {
        weight
    } else {
        b.flatten(weight, 0, 2)
            .and_then(|rows| b.transpose(rows, &[1, 0]))?
    };
    let projection = Projection {
        matrix,
        heads,
        width,
        hidden,
        scale: scale?,
    };
    let query_gram = projection.build_gram_matrix(b, 0)?;
    let key_gram = projection.build_gram_matrix(b, 1)?;
    let spectral_norm_bound = build_spectral_norm_bound(b, query_gram, key_gram)?;
    let offset = projection.build_query_offset(b, bias?, qkv_bias?)?;
    let offset_norm = b.matmul(offset, key_gram, false, false)?;
    let terms = b.multiply(offset_norm, offset)?;
    let offset_norm = b.sum(terms, &[1, 2], None, false)?;
    let square = b.abs(offset_norm)?;
    let offset_norm = b.sqrt(square)?;

    let radius = match x {
        None => b.scalar((hidden as f64).sqrt(), DType::F64)?,
        Some(x) => build_max_row_norm(b, x)?,
    };
    let half_range = b.multiply(spectral_norm_bound, radius)?;
    let by_head = b.add(half_range, offset_norm)?;
    let half_range = b.max(by_head, &[], false)?;
    let score_range = b.multiply(half_range, radius)?;
    b.multiply(
        score_range,
        2.0 * block.scale.map_or((width as f64).sqrt().recip(), f64::abs),
    )
}

/// The concatenated QKV weights, `[hidden, 3 * heads * width]`, and the scale of the preceding
/// layer norm.
struct Projection {
    matrix: Value,
    heads: i64,
    width: i64,
    hidden: i64,
    scale: Option<Value>,
}

impl Projection {
    fn slice_projection(&self, b: &mut Builder, x: Value, part: i64) -> Result<Value> {
        let inner = self.heads * self.width;
        b.slice(x, &[1], [part * inner], [(part + 1) * inner])
    }

    /// `W' W` for each head, where `W` maps `z` to the queries (part 0) or the keys (part 1).
    fn build_gram_matrix(&self, b: &mut Builder, part: i64) -> Result<Value> {
        let mut weights = self.slice_projection(b, self.matrix, part)?;
        if let Some(scale) = self.scale {
            let column = b.reshape(scale, [self.hidden, 1])?;
            weights = b.multiply(weights, column)?;
        }
        let by_head = b.reshape(weights, [self.hidden, self.heads, self.width])?;
        let by_head = b.transpose(by_head, &[1, 0, 2])?;
        let gram = b.matmul(by_head, by_head, true, false)?;
        b.convert(gram, DType::F64)
    }

    /// The query that `z = 0` gives, as `[heads, 1, width]`.
    fn build_query_offset(
        &self,
        b: &mut Builder,
        norm_bias: Option<Value>,
        qkv_bias: Option<Value>,
    ) -> Result<Value> {
        let dtype = b.ty(self.matrix).dtype;
        let mut row = |vector: Option<Value>, size| match vector {
            Some(vector) => b.reshape(vector, [1, size]),
            None => b.zeros([1, size], dtype),
        };
        let x = row(norm_bias, self.hidden)?;
        let bias = row(qkv_bias, 3 * self.heads * self.width)?;
        let weights = self.slice_projection(b, self.matrix, 0)?;
        let bias = self.slice_projection(b, bias, 0)?;
        let product = b.matmul(x, weights, false, false)?;
        let query = b.add(product, bias)?;
        let by_head = b.reshape(query, [self.heads, 1, self.width])?;
        b.convert(by_head, DType::F64)
    }
}

/// Builds a tight upper bound on the spectral norm `|M|` for each head: the Schatten 8-norm. The
/// eigenvalues of the product of the two Gram matrices are the squared singular values of `M`, so
/// the trace of its fourth power is the sum of their eighth powers.
fn build_spectral_norm_bound(b: &mut Builder, query_gram: Value, key_gram: Value) -> Result<Value> {
    let product = b.matmul(query_gram, key_gram, false, false)?;
    let square = b.matmul(product, product, false, false)?;
    let transposed = b.transpose(square, &[0, 2, 1])?;
    let terms = b.multiply(square, transposed)?;
    let trace = b.sum(terms, &[1, 2], None, false)?;
    let trace = b.abs(trace)?;
    b.pow(trace, 0.125)
}

/// The largest norm among the rows of `x`, or 0 if it has none.
fn build_max_row_norm(b: &mut Builder, x: Value) -> Result<Value> {
    let norms = b.p_norm(x, 2.0, &[-1], false)?;
    let norms = b.flatten(norms, 0, -1)?;
    let norms = b.pad(norms, [0, 1], Border::Constant, 0)?;
    let max_norm = b.max(norms, &[], false)?;
    b.convert(max_norm, DType::F64)
}
