//! Rules for the less common ops that make tensors or move their elements.

use sampan_ir::{Arg, Builder, DType, Result, Value, build, require};

use super::Rule::{self, Bind, Custom, Renamed};
use super::indexing::get_index_element;
use super::results::{RuleResult, wrap_result};
use crate::import::call::Call;

pub fn find_rule(name: &str) -> Option<Rule> {
    Some(match name {
        "as_strided" => Custom(translate_as_strided),
        "crop" => Custom(translate_crop),
        "empty" => Bind("zeros", &["shape"]),
        "empty_like" => Bind("zeros_like", &["x"]),
        "eye" => Custom(|b, call| {
            // Paddle 2 writes -1 for a square matrix.
            if call
                .get_value(1)
                .ok()
                .and_then(|count| b.get_integers(count))
                == Some(vec![-1])
            {
                call.operands[1] = Arg::None;
            }
            call.build_op(b, "eye", &["num_rows", "num_columns"])
        }),
        "fill" => Bind("full_like", &["x", "fill_value"]),
        "fill_diagonal" => Custom(translate_fill_diagonal),
        "index_select_strided" => Bind("gather", &["x"]),
        "repeat_interleave" | "repeat_interleave_with_tensor_index" => {
            Custom(translate_repeat_interleave)
        }
        "reverse" => Bind("flip", &["x", "axis"]),
        "shard_index" => Custom(translate_shard_index),
        "shuffle_channel" => Renamed("channel_shuffle", &["x"], &[("group", "groups")]),
        "tril_indices" => {
            Custom(|b, call| translate_triangle_indices(b, call, ["rows", "cols"], Builder::tril))
        }
        "triu_indices" => {
            Custom(|b, call| translate_triangle_indices(b, call, ["row", "col"], Builder::triu))
        }
        "view_dtype" => Bind("bitcast", &["x"]),
        "view_shape" => Renamed("reshape", &["x"], &[("dims", "shape")]),
        "view_slice" => Custom(|b, call| {
            wrap_result(b.slice(
                call.get_value(0)?,
                &[0],
                [call.take_int("begin_idx")?],
                [call.take_int("end_idx")?],
            ))
        }),
        _ => return None,
    })
}

/// The counts are operand 1 or, if that is absent, the attribute.
fn translate_repeat_interleave(b: &mut Builder, call: &mut Call) -> RuleResult {
    call.discard_attributes(&["output_size"]);
    if call.get_value(1).is_err() {
        return call.build_op(b, "repeat_interleave", &["x", "_"]);
    }
    call.discard_attributes(&["repeats"])
        .build_op(b, "repeat_by_counts", &["x", "counts"])
}

/// The strides count elements, and the offset counts bytes.
fn translate_as_strided(b: &mut Builder, call: &mut Call) -> RuleResult {
    let x = call.get_value(0)?;
    let sizes = call.take_ints("dims")?;
    let strides = call.take_ints("stride")?;
    require!(
        sizes.len() == strides.len(),
        "`dims` and `stride` must be equally long"
    );
    let mut indices = b.scalar(
        call.take_int("offset")? / b.ty(x).dtype.size() as i64,
        DType::I64,
    )?;
    for (size, stride) in sizes.into_iter().zip(strides) {
        indices = build!(
            b,
            add(
                unsqueeze(indices, &[-1]),
                multiply(build_range(size), stride)
            )
        )?;
    }
    wrap_result(build!(b, gather(flatten_all(x), indices, 0)))
}

/// Operands 1 and 2 are the sizes, where -1 reaches the end, and the offsets.
fn translate_crop(b: &mut Builder, call: &mut Call) -> RuleResult {
    let mut x = call.get_value(0)?;
    let has_offsets = !call
        .get_value(2)
        .is_ok_and(|offsets| b.ty(offsets).count() == 0);
    for axis in 0..b.ty(x).rank() {
        let size = get_index_element(b, call, 1, axis)?;
        let start = if has_offsets {
            get_index_element(b, call, 2, axis)?
        } else {
            b.scalar(0, DType::I64)?
        };
        let [size, start] = [b.convert(size, DType::I64)?, b.convert(start, DType::I64)?];
        let end = build!(
            b,
            r#where(less_than(size, 0), size(x, axis), add(start, size))
        )?;
        // Unlike a slice, this fails if the range passes the end of the axis.
        x = build!(b, gather(x, arange(start, Some(end), 1, None), axis as i64))?;
    }
    wrap_result(Ok(x))
}

/// With `wrap`, the diagonal of a tall matrix starts again after one blank row.
fn translate_fill_diagonal(b: &mut Builder, call: &mut Call) -> RuleResult {
    let x = call.get_value(0)?;
    let offset = call.take_int("offset")?;
    let width = b.build_size(x, 1)?;
    let mut step = b.scalar(0, DType::I64)?;
    for axis in 0..b.ty(x).rank() {
        step = build!(b, add(multiply(step, size(x, axis)), 1))?;
    }
    let flat = b.flatten_all(x)?;
    let mut end = b.size(flat, 0)?;
    if !call.take_flag("wrap") {
        end = build!(b, minimum(end, square(width)))?;
    }
    let positions = b.arange(0, Some(end), step, None)?;
    let is_inside = build!(
        b,
        is_in_range(add(remainder(positions, width), offset), width)
    )?;
    let indices = build!(b, add(masked_select(positions, is_inside), offset))?;
    let value = b.scalar(call.take_number("value")?, b.ty(x).dtype)?;
    wrap_result(build!(
        b,
        reshape_as(index_write(flat, indices, 0, value, false), x)
    ))
}

fn translate_shard_index(b: &mut Builder, call: &mut Call) -> RuleResult {
    let x = call.get_value(0)?;
    let index_count = call.take_int("index_num")?;
    let shard_count = call.take_int("nshards")?;
    require!(
        index_count > 0 && shard_count > 0,
        "`index_num` and `nshards` must be positive"
    );
    let shard_size = (index_count - 1) / shard_count + 1;
    let shard = call.take_int("shard_id")?;
    let other_value = call.take_int("ignore_value")?;
    wrap_result(build!(
        b,
        r#where(
            equal(floor_divide(x, shard_size), shard),
            remainder(x, shard_size),
            other_value
        )
    ))
}

fn translate_triangle_indices(
    b: &mut Builder,
    call: &mut Call,
    size_attributes: [&str; 2],
    keep_triangle: fn(&mut Builder, Value, i64) -> Result<Value>,
) -> RuleResult {
    let shape = [
        call.take_int(size_attributes[0])?,
        call.take_int(size_attributes[1])?,
    ];
    let matrix = b.ones(shape, DType::Bool)?;
    let triangle = keep_triangle(b, matrix, call.take_int("offset")?)?;
    let dtype: DType = call.take_string("dtype")?.parse()?;
    wrap_result(build!(
        b,
        convert(transpose(nonzero(triangle), &[1, 0]), dtype)
    ))
}
