//! Rules for the post-processing of object detectors.

use sampan_ir::{Arg, Builder, fail};

use super::Rule::{self, Custom, Renamed};
use super::anchors;
use super::results::RuleResult;
use crate::import::call::Call;

pub fn find_rule(name: &str) -> Option<Rule> {
    Some(match name {
        "anchor_generator" => Custom(anchors::translate_anchor_generator),
        "density_prior_box" => Custom(anchors::translate_density_prior_box),
        "prior_box" => Custom(anchors::translate_prior_box),
        "box_coder" => Custom(translate_box_coder),
        "collect_fpn_proposals" => Renamed(
            "collect_fpn_proposals",
            &["rois", "scores", "rois_num"],
            &[("post_nms_topn", "post_nms_top_n")],
        ),
        "distribute_fpn_proposals" => Custom(translate_distribute_proposals),
        "multiclass_nms3" => Custom(translate_multiclass_nms),
        "nms" => Renamed("nms", &["boxes"], &[("threshold", "iou_threshold")]),
        "psroi_pool" => Custom(|b, call| {
            // The number of output channels follows from the input's.
            translate_region_pooling(
                b,
                call.discard_attributes(&["output_channels"]),
                "psroi_pool",
            )
        }),
        "roi_align" => Custom(|b, call| translate_region_pooling(b, call, "roi_align")),
        "roi_pool" => Custom(|b, call| translate_region_pooling(b, call, "roi_pool")),
        _ => return None,
    })
}

fn translate_region_pooling(b: &mut Builder, call: &mut Call, op_name: &str) -> RuleResult {
    let output_size = [
        call.take_int("pooled_height")?,
        call.take_int("pooled_width")?,
    ];
    call.set_attribute("output_size", &output_size[..])
        .build_op(b, op_name, &["x", "boxes", "boxes_num"])
}

/// Paddle reads `rois_num` only if the scores are a matrix.
fn translate_multiclass_nms(b: &mut Builder, call: &mut Call) -> RuleResult {
    let counts = if b.ty(call.get_value(1)?).rank() == 2 {
        "rois_num"
    } else {
        "_"
    };
    call.build_op(b, "multiclass_nms", &["bboxes", "scores", counts])
}

/// The variances are operand 1 or, if that is absent, the attribute.
fn translate_box_coder(b: &mut Builder, call: &mut Call) -> RuleResult {
    let variances = call.take_floats("variance")?;
    if call.get_operand(1)? == Arg::None && !variances.is_empty() {
        let dtype = b.ty(call.get_value(0)?).dtype;
        call.operands[1] = b.build_vector(&variances, dtype)?.into();
    }
    call.build_op(
        b,
        "box_coder",
        &["prior_box", "prior_box_var", "target_box"],
    )
}

fn translate_distribute_proposals(b: &mut Builder, call: &mut Call) -> RuleResult {
    let results = call.build_op(b, "distribute_fpn_proposals", &["fpn_rois", "rois_num"])?;
    let [Arg::List(results)] = &results[..] else {
        fail!("expected a list of results")
    };
    let (boxes, rest) = results.split_at(results.len() / 2);
    let (counts, restore_index) = rest.split_at(boxes.len());
    Ok(vec![
        Arg::List(boxes.to_vec()),
        Arg::List(counts.to_vec()),
        restore_index[0].clone(),
    ])
}
