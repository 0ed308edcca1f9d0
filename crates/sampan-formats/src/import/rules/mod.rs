//! The rules that translate each Paddle op into IR ops.

mod anchors;
mod detection;
mod indexing;
mod layout;
mod legacy;
mod linalg;
mod losses;
mod quantization;
mod ragged;
mod random;
mod results;
mod sequence;
mod statistics;
mod tensors;
mod transformer;
mod vision;

use sampan_ir::schema::Schema;
use sampan_ir::{Arg, Builder, DType, Result};

use self::results::{RuleResult, wrap_result};
use super::call::Call;

pub enum Rule {
    /// Builds the op of the same name, with the operands as its first arguments.
    Identical(&'static Schema),
    /// Builds the named op, with the operands bound to the named arguments.
    Bind(&'static str, &'static [&'static str]),
    /// Like `Bind`, after renaming attributes from the first of each pair to the second.
    Renamed(
        &'static str,
        &'static [&'static str],
        &'static [(&'static str, &'static str)],
    ),
    /// Like `Bind`, for an op over concatenated sequences with offsets.
    Sequence(&'static str, &'static [&'static str]),
    Custom(fn(&mut Builder, &mut Call) -> RuleResult),
}

/// The ops whose operands and attributes match those of the IR op of the same name.
const IDENTICAL_OPS: &str = "
    add subtract multiply trunc_divide floor_divide remainder maximum minimum fmax fmin atan2
    equal not_equal less_than less_equal greater_than greater_equal logical_and logical_or
    logical_xor logical_not bitwise_and bitwise_or bitwise_xor bitwise_not where masked_fill cast
    abs sign square reciprocal floor ceil trunc rint sqrt rsqrt exp expm1 log log2 log10 log1p
    erf sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh isnan isinf isfinite real imag conj
    relu relu6 gelu sigmoid silu swish hardswish leaky_relu elu celu selu hardsigmoid softplus softsign
    softshrink thresholded_relu scale reshape unsqueeze flatten transpose expand tile flip
    stack split index_select scatter scatter_nd_add nonzero masked_select grid_sample
    pixel_shuffle channel_shuffle elementwise_add elementwise_sub elementwise_mul elementwise_div
    elementwise_floordiv elementwise_mod elementwise_pow elementwise_max elementwise_min
    gather_nd tril triu
    matmul bmm one_hot softmax log_softmax viterbi_decode fused_embedding_eltwise_layernorm
    arange linspace logspace full_like squeeze roll broadcast_tensors multiplex index_put
    diag diag_embed diagonal fill_diagonal_tensor bitwise_left_shift bitwise_right_shift copysign
    nextafter heaviside lerp lgamma digamma polygamma erfinv gammaincc i0 i0e i1 i1e logit stanh
    angle complex as_complex as_real fft_c2c fft_r2c fft_c2r frame overlap_add
    cummax cummin dist renorm kthvalue mode bincount dot kron trace matrix_power inverse det
    cholesky cholesky_solve triangular_solve lu_solve svd eig bernoulli multinomial gumbel_softmax
    affine_grid unfold fold pixel_unshuffle temporal_shift lrn bilinear maxout swiglu spectral_norm
    gather_tree yolo_box matrix_nms generate_proposals";

/// The modules that list the rules of their own area.
const AREAS: [fn(&str) -> Option<Rule>; 9] = [
    detection::find_rule,
    layout::find_rule,
    linalg::find_rule,
    losses::find_rule,
    quantization::find_rule,
    ragged::find_rule,
    random::find_rule,
    statistics::find_rule,
    vision::find_rule,
];

pub fn find_rule(tag: &str) -> Option<Rule> {
    use Rule::{Bind, Custom, Identical, Renamed, Sequence};

    // The in-place form of an op gives the same result.
    let name = tag.trim_end_matches('_');
    Some(match name {
        "index_add" => Bind("index_add", &["x", "index", "value"]),
        "gammaln" => Bind("lgamma", &["x"]),
        "logsigmoid" => Bind("log_sigmoid", &["x"]),
        "tanh_shrink" => Bind("tanhshrink", &["x"]),
        "shape64" => Bind("shape", &["input"]),
        "full_with_tensor" => Bind("full", &["fill_value", "shape"]),
        "einsum" => Bind("einsum", &["operands"]),
        "unbind" => Bind("unstack", &["x"]),

        "assign" | "assign_out" | "share_data" => Custom(|_, call| Ok(vec![call.get_operand(0)?])),
        "shape" => Custom(|b, call| {
            let shape = b.shape(call.get_value(0)?)?;
            wrap_result(b.cast(shape, DType::I32))
        }),
        "unstack" => Custom(|b, call| {
            call.discard_attributes(&["num"])
                .build_op(b, "unstack", &["x"])
        }),
        "split_with_num" => Renamed("split", &["x", "axis"], &[("num", "num_or_sections")]),
        "hardtanh" => Renamed("hardtanh", &["x"], &[("t_min", "min"), ("t_max", "max")]),
        "mish" => Custom(|b, call| {
            call.discard_attributes(&["lambda", "threshold"])
                .build_op(b, "mish", &["x"])
        }),
        "sum" => Custom(|b, call| tensors::translate_reduction(b, call, "sum")),
        "mean" => Custom(|b, call| tensors::translate_reduction(b, call, "mean")),
        "max" | "amax" => Custom(|b, call| tensors::translate_reduction(b, call, "max")),
        "min" | "amin" => Custom(|b, call| tensors::translate_reduction(b, call, "min")),
        "all" => Custom(|b, call| tensors::translate_reduction(b, call, "all")),
        "any" => Custom(|b, call| tensors::translate_reduction(b, call, "any")),
        "prod" => Custom(|b, call| tensors::translate_reduction(b, call, "prod")),
        "logsumexp" => Custom(|b, call| tensors::translate_reduction(b, call, "logsumexp")),
        "argmax" => Custom(|b, call| tensors::translate_arg_reduction(b, call, "argmax")),
        "argmin" => Custom(|b, call| tensors::translate_arg_reduction(b, call, "argmin")),
        "add_n" => Custom(tensors::translate_add_n),
        "addmm" => Custom(tensors::translate_addmm),
        "assign_value" => Custom(tensors::translate_assign_value),
        "clip" => Custom(tensors::translate_clip),

        "cumsum" => Custom(tensors::translate_cumsum),
        "divide" => Custom(tensors::translate_divide),
        "dropout" => Custom(transformer::translate_dropout),
        "embedding" => Custom(tensors::translate_embedding),
        "expand_as" => Custom(tensors::translate_expand_as),
        "full" => Custom(tensors::translate_full),
        "full_batch_size_like" => Custom(tensors::translate_full_batch_size_like),
        "full_int_array" => Custom(tensors::translate_full_int_array),
        "fused_attention" => Custom(transformer::translate_fused_attention),
        "fused_feedforward" => Custom(transformer::translate_fused_feedforward),

        "layer_norm" => Custom(tensors::translate_layer_norm),
        "linear_v2" => Custom(tensors::translate_linear),
        "p_norm" => Custom(tensors::translate_p_norm),
        "pad" => Renamed("pad", &["x", "value"], &[("paddings", "pad")]),
        "pow" => Custom(tensors::translate_pow),
        "combine" => Custom(|_, call| {
            let get_item = |index| call.get_value(index).map(Arg::from);
            Ok(vec![Arg::List(
                (0..call.operands.len())
                    .map(get_item)
                    .collect::<Result<_>>()?,
            )])
        }),
        "unpack" => Custom(|_, call| Ok(call.get_values(0)?.into_iter().map(Arg::from).collect())),
        "increment" => Custom(|b, call| {
            wrap_result(b.scale(call.get_value(0)?, 1, call.take_number("value")?, true))
        }),
        "numel" => Custom(|b, call| {
            let flat = b.flatten(call.get_value(0)?, 0, -1)?;
            wrap_result(b.size(flat, 0))
        }),
        "tril_triu" => Custom(|b, call| {
            let op = if call.take_flag("lower") {
                "tril"
            } else {
                "triu"
            };
            call.build_op(b, op, &["x"])
        }),

        "argsort" => Custom(indexing::translate_argsort),
        "concat" => Custom(indexing::translate_concat),
        "gather" => Custom(indexing::translate_gather),
        "index_sample" => Custom(|b, call| {
            wrap_result(b.take_along_axis(call.get_value(0)?, call.get_value(1)?, 1))
        }),
        "meshgrid" => Custom(indexing::translate_meshgrid),
        "take_along_axis" => Custom(indexing::translate_take_along_axis),
        "put_along_axis" => Custom(indexing::translate_put_along_axis),
        "set_value" => Custom(|b, call| {
            call.operands.insert(call.operands.len().min(1), Arg::None);
            indexing::translate_set_value(b, call)
        }),
        "set_value_with_tensor" => Custom(indexing::translate_set_value),
        "slice" => Custom(indexing::translate_slice),
        "strided_slice" => Custom(indexing::translate_strided_slice),
        "topk" => Custom(|b, call| {
            call.discard_attributes(&["sorted"])
                .build_op(b, "topk", &["x", "k"])
        }),

        "array_length" => Custom(sequence::translate_array_length),
        "array_read" | "slice_array_dense" => Custom(sequence::translate_array_read),
        "array_to_tensor" => Custom(sequence::translate_array_to_tensor),
        "array_write" => Custom(sequence::translate_array_write),
        "create_array" => Custom(sequence::translate_create_array),
        "edit_distance" => Custom(sequence::translate_edit_distance),
        "rnn" => Custom(sequence::translate_rnn),
        "sequence_mask" => Custom(sequence::translate_sequence_mask),

        "fill_constant" => Custom(legacy::translate_fill_constant),
        "flatten2" => Custom(legacy::translate_flatten),
        "hard_swish" => Custom(legacy::translate_hard_swish),
        "lookup_table" => Custom(legacy::translate_lookup_table),
        "matmul_alpha" => Custom(legacy::translate_matmul),
        "mul" => Custom(legacy::translate_mul),
        "norm" => Custom(legacy::translate_norm),
        "range" => Custom(legacy::translate_range),
        "round" => Custom(legacy::translate_round),
        "hardshrink" => Custom(legacy::translate_hardshrink),
        "soft_relu" => Custom(legacy::translate_soft_relu),
        "swish_beta" => Custom(legacy::translate_swish),
        "crf_decoding" => Sequence("crf_decoding", &["emission", "offsets", "transition"]),
        "sequence_conv" => Sequence("sequence_conv", &["x", "offsets", "filter"]),
        "sequence_gru" => Sequence("sequence_gru", &["x", "offsets", "weight", "bias", "h0"]),
        "sequence_lstm" => Sequence(
            "sequence_lstm",
            &["x", "offsets", "weight", "bias", "h0", "c0"],
        ),
        "sequence_pool" => Sequence("sequence_pool", &["x", "offsets"]),
        "sequence_reverse" => Sequence("sequence_reverse", &["x", "offsets"]),
        "sequence_softmax" => Sequence("sequence_softmax", &["x", "offsets"]),
        _ if IDENTICAL_OPS.split_ascii_whitespace().any(|op| op == name) => {
            Identical(Schema::find(name)?)
        }
        _ => return AREAS.iter().find_map(|find_rule| find_rule(name)),
    })
}

impl Rule {
    pub fn apply(&self, builder: &mut Builder, call: &mut Call) -> RuleResult {
        match *self {
            Self::Identical(schema) => {
                let names: Vec<_> = schema.params.iter().map(|param| param.name).collect();
                call.build_op(builder, schema.name, &names)
            }
            Self::Bind(op, names) => call.build_op(builder, op, names),
            Self::Renamed(op, names, pairs) => {
                call.rename_attributes(pairs).build_op(builder, op, names)
            }
            Self::Sequence(op, names) => legacy::translate_sequence_op(builder, call, op, names),
            Self::Custom(rule) => rule(builder, call),
        }
    }
}
