//! The forms of ops that have kernels, which legalisation and fusion query.
//!
//! A device back end falls back to the CPU for each op that it lacks, so these are the CPU's forms.

use sampan_ir::{DType, Op, Program, Value};

/// Whether the kernels of the fused ops accept `dtype`.
pub fn supports_fused_dtype(dtype: DType) -> bool {
    matches!(dtype, DType::F32 | DType::F64)
}

/// Whether `op` has no kernel in this form, and must be replaced by its decomposition.
pub fn needs_decomposition(program: &Program, op: &Op) -> bool {
    let is_boolean_mask =
        |mask: Option<Value>| mask.is_some_and(|mask| !program.ty(mask).dtype.is_float());
    match op {
        Op::StopGradient(_) | Op::FusedAttention(_) | Op::FusedFeedforward(_) => true,
        Op::FusedAttentionBlock(op) => is_boolean_mask(op.attn_mask),
        Op::ScaledDotProductAttention(op) => {
            op.is_causal || is_boolean_mask(op.attn_mask) || (op.training && op.dropout_p > 0.0)
        }
        // Converting a whole table for a few rows would cost more than the fusion saves.
        Op::FusedEmbeddingEltwiseLayernorm(op) => {
            op.offsets.is_some() || program.ty(op.embs[0]).dtype.is_half()
        }
        _ => false,
    }
}

/// Whether `op` is a transformer block in a form that the GPU's fused kernels lack.
pub fn is_cpu_only_block(op: &Op) -> bool {
    match op {
        Op::FusedAttentionBlock(op) => op.is_positional() || !op.has_norm,
        Op::FusedFeedforwardBlock(op) => op.gated,
        _ => false,
    }
}
