//! Rules for image ops.

use sampan_ir::{Arg, Builder, DType, Scalar, Tensor, build, require};

use super::Rule::{self, Custom, Renamed};
use super::results::{RuleResult, wrap_result};
use crate::import::call::Call;

const WINDOW_ATTRIBUTES: [(&str, &str); 3] = [
    ("strides", "stride"),
    ("paddings", "padding"),
    ("dilations", "dilation"),
];

pub fn find_rule(name: &str) -> Option<Rule> {
    Some(match name {
        "affine_channel" => Custom(translate_affine_channel),
        "batch_norm" | "sync_batch_norm" => Custom(translate_batch_norm),
        "conv2d" | "depthwise_conv2d" => Renamed("conv2d", &["x", "weight"], &WINDOW_ATTRIBUTES),
        "conv2d_transpose" | "depthwise_conv2d_transpose" => Custom(translate_conv2d_transpose),
        "group_norm" | "instance_norm" => Custom(translate_group_norm),
        "max_pool2d_with_index" | "max_pool3d_with_index" => {
            Custom(|b, call| translate_pool(b, call, "max_pool_with_index"))
        }
        "nearest_interp" | "linear_interp" | "bilinear_interp" | "trilinear_interp"
        | "bicubic_interp" => Custom(translate_interpolate),
        "pad2d" => Custom(|b, call| translate_spatial_pad(b, call, &[0, 1])),
        "pad3d" => Custom(|b, call| translate_spatial_pad(b, call, &[2, 1, 0])),
        "pool2d" => Custom(|b, call| translate_pool(b, call, "pool2d")),
        "prelu" => Custom(|b, call| {
            call.discard_attributes(&["mode"])
                .build_op(b, "prelu", &["x", "weight"])
        }),
        "conv3d" | "depthwise_conv3d" => Renamed("conv3d", &["x", "weight"], &WINDOW_ATTRIBUTES),
        "conv3d_transpose" => Renamed("conv3d_transpose", &["x", "weight"], &WINDOW_ATTRIBUTES),
        "deformable_conv" => Custom(|b, call| {
            // This sets only the size of Paddle's own buffer.
            call.discard_attributes(&["im2col_step"])
                .rename_attributes(&WINDOW_ATTRIBUTES)
                .build_op(b, "deform_conv2d", &["x", "offset", "weight", "mask"])
        }),
        "fractional_max_pool2d" | "fractional_max_pool3d" => Custom(|b, call| {
            call.discard_attributes(&["return_mask"])
                .build_op(b, "fractional_max_pool", &["x"])
        }),
        "interp_antialias" => {
            Custom(|b, call| translate_interpolate(b, call.set_attribute("antialias", true)))
        }
        "lp_pool2d" => Custom(|b, call| {
            require!(
                !call.take_flag("adaptive") && !call.take_flag("global_pooling"),
                "adaptive and global `lp_pool2d` are not implemented"
            );
            translate_pool(
                b,
                call.discard_attributes(&["exclusive", "pooling_type"]),
                "lp_pool2d",
            )
        }),
        "pool3d" => Custom(|b, call| translate_pool(b, call, "pool3d")),
        "unpool" | "unpool3d" => Custom(translate_unpool),
        _ => return None,
    })
}

fn translate_conv2d_transpose(b: &mut Builder, call: &mut Call) -> RuleResult {
    if call.get_value(2).is_ok_and(|size| b.ty(size).count() == 0) {
        call.operands.truncate(2);
    }
    call.discard_empty_lists()
        .rename_attributes(&WINDOW_ATTRIBUTES)
        .build_op(b, "conv2d_transpose", &["x", "weight", "output_size"])
}

fn translate_pool(b: &mut Builder, call: &mut Call, op_name: &str) -> RuleResult {
    if call.take_flag("global_pooling") {
        call.operands.truncate(1);
        call.set_attribute("adaptive", true)
            .set_attribute("kernel_size", &[1][..]);
    }
    call.rename_attributes(&WINDOW_ATTRIBUTES)
        .build_op(b, op_name, &["x", "kernel_size"])
}

/// An output size that is not positive is that of the smallest input of the pooling.
fn translate_unpool(b: &mut Builder, call: &mut Call) -> RuleResult {
    let x = call.get_value(0)?;
    let layout = call.take_string("data_format")?;
    require!(
        layout.starts_with("NC"),
        "`data_format` must be channels-first, got {layout:?}"
    );
    let mut take_vector = |name| b.build_vector(&call.take_floats(name)?, DType::I64);
    let [sizes, strides] = [take_vector("ksize")?, take_vector("strides")?];
    let paddings = take_vector("paddings").or_else(|_| take_vector("padding"))?;
    let given_sizes = take_vector("output_size").or_else(|_| call.get_value(2))?;
    let lengths = build!(b, slice(shape(x), &[0], [2], [i64::MAX]))?;
    let min_sizes = build!(
        b,
        add(
            multiply(subtract(lengths, 1), strides),
            subtract(sizes, multiply(paddings, 2))
        )
    )?;
    let output_size = build!(
        b,
        r#where(greater_than(given_sizes, 0), given_sizes, min_sizes)
    )?;
    wrap_result(b.max_unpool(x, call.get_value(1)?, output_size))
}

fn translate_batch_norm(b: &mut Builder, call: &mut Call) -> RuleResult {
    let is_test = call.take_flag("is_test");
    let has_trainable_statistics = call.take_flag("trainable_statistics");
    let uses_global_statistics = call.take_flag("use_global_stats");
    require!(
        uses_global_statistics || (is_test && !has_trainable_statistics),
        "batch normalization is in training mode; call `eval()` before exporting"
    );
    call.discard_attributes(&["momentum"]).build_op(
        b,
        "batch_norm",
        &["x", "running_mean", "running_var", "weight", "bias"],
    )
}

fn translate_affine_channel(b: &mut Builder, call: &mut Call) -> RuleResult {
    let scale = call.get_value(1)?;
    let mean = b.zeros_like(scale, None)?;
    let variance = b.ones_like(scale, None)?;
    call.operands.splice(1..1, [mean.into(), variance.into()]);
    call.set_attribute("epsilon", 0.0).build_op(
        b,
        "batch_norm",
        &["x", "running_mean", "running_var", "weight", "bias"],
    )
}

fn translate_group_norm(b: &mut Builder, call: &mut Call) -> RuleResult {
    call.rename_attributes(&[("groups", "num_groups")])
        .build_op(b, "group_norm", &["x", "weight", "bias"])
}

/// Operands override attributes, and sizes override scales.
fn translate_interpolate(b: &mut Builder, call: &mut Call) -> RuleResult {
    let x = call.get_value(0)?;
    let sizes = [
        call.take_int("out_d")?,
        call.take_int("out_h")?,
        call.take_int("out_w")?,
    ];
    let scales = match call.take_attribute("scale")? {
        Arg::List(scales) => call
            .set_attribute("scale", Arg::List(scales))
            .take_numbers("scale")?,
        single => vec![call.set_attribute("scale", single).take_number("scale")?],
    };
    let (size, scale) = match (call.get_operand(2)?, call.get_value(1), call.get_value(3)) {
        (sizes @ Arg::List(_), ..) => (sizes, Arg::None),
        (_, Ok(sizes), _) => (sizes.into(), Arg::None),
        (_, _, Ok(scale)) => (Arg::None, scale.into()),
        _ if scales
            .first()
            .is_some_and(|&scale| Scalar::to_float(scale) > 0.0) =>
        {
            // A Paddle version that stores the scale as float32 also computes the output size in
            // float32.
            let is_float32 = scales.iter().all(|&scale| scale.cast(DType::F32) == scale);
            let dtype = if is_float32 { DType::F32 } else { DType::F64 };
            (
                Arg::None,
                b.constant(Tensor::from_scalars(dtype, &[scales.len()], scales)?)?
                    .into(),
            )
        }
        _ => {
            let spatial_rank = b.ty(x).rank().saturating_sub(2).min(3);
            (sizes[3 - spatial_rank..].into(), Arg::None)
        }
    };
    call.operands = vec![x.into(), size, scale];
    call.rename_attributes(&[("interp_method", "mode")])
        .build_op(b, "interpolate", &["x", "size", "scale_factor"])
}

/// Pads the spatial axes. Operand 1 holds a (before, after) pair per axis, and `order` gives the
/// index of each spatial axis's pair.
fn translate_spatial_pad(b: &mut Builder, call: &mut Call, order: &[i64]) -> RuleResult {
    let paddings = call.get_value(1)?;
    let mut pad = vec![Arg::from(0); 2];
    for side in order.iter().flat_map(|axis| [2 * axis, 2 * axis + 1]) {
        pad.push(b.gather(paddings, side, 0)?.into());
    }
    let channel_offset = if call.take_string("data_format")?.ends_with('C') {
        pad.len()
    } else {
        2
    };
    pad.splice(channel_offset..channel_offset, [0.into(), 0.into()]);
    call.operands[1] = Arg::List(pad);
    call.rename_attributes(&[("pad_value", "value")])
        .build_op(b, "pad", &["x", "pad"])
}
