//! Rules for the ops that read or write parts of tensors.

use sampan_ir::{Arg, Builder, DType, Operand, Result, Value, normalize_axis, require};

use super::results::{RuleResult, build_constant, wrap_result};
use super::sequence;
use crate::import::call::{Call, get_value_at};

pub fn translate_gather(b: &mut Builder, call: &mut Call) -> RuleResult {
    let index = call.get_value(1)?;
    if b.ty(index).rank() == 2 {
        call.operands[1] = b.flatten(index, 0, 1)?.into();
    }
    call.build_op(b, "gather", &["x", "index", "axis"])
}

/// Before Paddle 2.5 a scalar had shape `[1]`, so older programs concatenate scalars.
pub fn translate_concat(b: &mut Builder, call: &mut Call) -> RuleResult {
    let mut tensors = Vec::new();
    for mut tensor in call.get_values(0)? {
        if b.ty(tensor).rank() == 0 {
            tensor = b.reshape(tensor, [1])?;
        }
        tensors.push(tensor.into());
    }
    call.operands[0] = Arg::List(tensors);
    call.build_op(b, "concat", &["x", "axis"])
}

/// Returns element `index` of an operand that is a vector or a list of scalars.
pub fn get_index_element(
    b: &mut Builder,
    call: &Call,
    operand_index: usize,
    index: usize,
) -> Result<Value> {
    if let Arg::List(items) = call.get_operand(operand_index)? {
        return b.reshape(get_value_at(&items, index)?, []);
    }
    let vector = b.flatten(call.get_value(operand_index)?, 0, -1)?;
    b.gather(vector, index as i64, 0)
}

/// An axis in `decrease_axis` is indexed, and the others are sliced.
pub fn translate_slice(b: &mut Builder, call: &mut Call) -> RuleResult {
    let axes = call.take_ints("axes")?;
    let dropped_axes = call.take_ints("decrease_axis")?;
    if sequence::unpack_array(call).is_ok() {
        require!(
            !dropped_axes.is_empty(),
            "only one element can be taken from a tensor array"
        );
        return sequence::translate_array_read(b, call);
    }
    let mut x = call.get_value(0)?;
    let rank = b.ty(x).rank();
    let mut ranges = Vec::new();
    for (index, &axis) in axes.iter().enumerate() {
        let axis = normalize_axis(axis, rank)? as i64;
        let start = get_index_element(b, call, 1, index)?;
        let end = get_index_element(b, call, 2, index)?;
        ranges.push((axis, start, end));
    }
    // Dropping the last axis first keeps the indices of the others valid.
    ranges.sort_by_key(|&(axis, ..)| -axis);
    for (axis, start, end) in ranges {
        let is_dropped =
            dropped_axes.contains(&axis) || dropped_axes.contains(&(axis - rank as i64));
        x = if is_dropped {
            b.gather(x, start, axis)?
        } else {
            b.slice(x, &[axis], start, end)?
        };
    }
    Ok(vec![x.into()])
}

/// Before Paddle 3, an end of -1 with a negative step means "through the first element".
fn convert_paddle_2_end(b: &mut Builder, end: Value, step: Value) -> Result<Value> {
    let is_minus_one = b.equal(end, -1)?;
    let is_backward = b.less_than(step, 0)?;
    let is_open = b.logical_and(is_minus_one, is_backward)?;
    b.r#where(is_open, i64::from(i32::MIN), end)
}

pub fn translate_strided_slice(b: &mut Builder, call: &mut Call) -> RuleResult {
    let dropped_axes = call.take_ints("decrease_axis").unwrap_or_default();
    if call.take_flag("is_before_paddle_3") {
        convert_paddle_2_slice_ends(b, call, &dropped_axes)?;
    }
    let results = call.build_op(b, "strided_slice", &["x", "starts", "ends", "strides"])?;
    if dropped_axes.is_empty() {
        return Ok(results);
    }
    wrap_result(b.squeeze(get_value_at(&results, 0)?, &dropped_axes))
}

/// Rewrites the `ends` operand of `strided_slice` to the semantics of Paddle 3.
fn convert_paddle_2_slice_ends(
    b: &mut Builder,
    call: &mut Call,
    dropped_axes: &[i64],
) -> Result<()> {
    let x = call.get_value(0)?;
    let axes = call.take_ints("axes")?;
    let mut ends = Vec::new();
    for (index, &axis) in axes.iter().enumerate() {
        let length = b.size(x, normalize_axis(axis, b.ty(x).rank())?)?;
        let mut end = get_index_element(b, call, 2, index)?;
        let stride = get_index_element(b, call, 3, index)?;
        end = b.convert(end, DType::I64)?;
        if dropped_axes.contains(&axis) {
            // Index `i` is stored as the range `i..i + 1`, which ends at 0 for -1.
            let start = get_index_element(b, call, 1, index)?;
            let is_last = b.equal(start, -1)?;
            end = b.r#where(is_last, length, end)?;
        } else if b
            .get_scalar(stride)
            .is_none_or(|stride| stride.to_int() < 0)
        {
            // Paddle 2 clamps an end below `-length` to 0, which excludes the first element.
            let negated_length = b.multiply(length, -1)?;
            let min_end = b.minimum(negated_length, -2)?;
            let is_before_first = b.less_than(end, min_end)?;
            end = b.r#where(is_before_first, 0, end)?;
            end = convert_paddle_2_end(b, end, stride)?;
        }
        ends.push(end.into());
    }
    call.operands[2] = Arg::List(ends);
    call.set_attribute("axes", &axes[..]);
    Ok(())
}

/// The assigned value is operand 1 or, if that is absent, the `values` attribute.
pub fn translate_set_value(b: &mut Builder, call: &mut Call) -> RuleResult {
    let x = call.get_value(0)?;
    let axes = call.take_ints("axes")?;
    let mut dropped_axes = call.take_ints("decrease_axes")?;
    let new_axes = call.take_ints("none_axes")?;
    if call.get_value(1).is_err() {
        let shape = call.take_ints("shape")?;
        let numbers = call.take_numbers("values")?;
        call.operands[1] = build_constant(b, b.ty(x).dtype, &shape, numbers)?.remove(0);
    }
    call.discard_attributes(&["shape", "values"]);
    dropped_axes.sort_unstable();
    dropped_axes.dedup();
    let rank = b.ty(x).rank();
    let value = align_assigned_value(b, call.get_value(1)?, rank, &dropped_axes, &new_axes)?;

    let is_before_paddle_3 = call.take_flag("is_before_paddle_3");
    let mut starts: Vec<Operand> = Vec::new();
    let mut ends: Vec<Operand> = Vec::new();
    let mut steps: Vec<Operand> = Vec::new();
    for (index, &axis) in axes.iter().enumerate() {
        let start = get_index_element(b, call, 2, index)?;
        let mut end = get_index_element(b, call, 3, index)?;
        let step = get_index_element(b, call, 4, index)?;
        if is_before_paddle_3 {
            end = convert_paddle_2_end(b, end, step)?;
        }
        if dropped_axes.contains(&axis) {
            // Index -1 is stored as the range `-1..0`.
            let is_last = b.equal(start, -1)?;
            let length = b.size(x, normalize_axis(axis, rank)?)?;
            let length = b.cast_like(length, end)?;
            end = b.r#where(is_last, length, end)?;
        }
        starts.push(start.into());
        ends.push(end.into());
        steps.push(step.into());
    }
    wrap_result(b.slice_scatter(x, value, &axes, starts, ends, steps))
}

/// Reshapes `value` to the target's `rank`. Paddle broadcasts it against the slice as written,
/// which lacks `dropped_axes` and has the `new_axes` that `None` inserted.
fn align_assigned_value(
    b: &mut Builder,
    value: Value,
    rank: usize,
    dropped_axes: &[i64],
    new_axes: &[i64],
) -> Result<Value> {
    let slice_rank = (rank + new_axes.len()).saturating_sub(dropped_axes.len());
    let mut padded_sizes: Vec<Operand> = vec![1.into(); slice_rank];
    for axis in 0..b.ty(value).rank() {
        padded_sizes.push(b.size(value, axis)?.into());
    }
    let mut sizes = padded_sizes
        .split_off(padded_sizes.len() - slice_rank)
        .into_iter();
    let mut shape = Vec::new();
    for axis in 0..rank as i64 {
        for &new_axis in new_axes {
            if new_axis == axis {
                sizes.next();
            }
        }
        let size = if dropped_axes.contains(&axis) {
            None
        } else {
            sizes.next()
        };
        shape.push(size.unwrap_or(1.into()));
    }
    b.reshape(value, shape)
}

/// The leading part of a tensor that has the sizes of an index tensor. Paddle's `*_along_axis` kernels
/// do not broadcast their indices, and so reach only that part.
struct IndexedRegion {
    axes: Vec<i64>,
    ends: Vec<Operand>,
}

impl IndexedRegion {
    fn new(b: &mut Builder, x: Value, indices: Value, indexed_axis: Option<usize>) -> Result<Self> {
        let sizes = b.ty(x).shape.iter().zip(&b.ty(indices).shape);
        let differs: Vec<bool> = sizes.map(|(size, index_size)| size != index_size).collect();
        let mut region = Self {
            axes: Vec::new(),
            ends: Vec::new(),
        };
        for axis in (0..differs.len()).filter(|&axis| differs[axis] && Some(axis) != indexed_axis) {
            region.axes.push(axis as i64);
            region.ends.push(b.size(indices, axis)?.into());
        }
        Ok(region)
    }

    fn read(&self, b: &mut Builder, x: Value) -> Result<Value> {
        if self.axes.is_empty() {
            return Ok(x);
        }
        b.slice(x, &self.axes, vec![0; self.axes.len()], self.ends.clone())
    }

    fn write(self, b: &mut Builder, x: Value, part: Value) -> Result<Value> {
        let count = self.axes.len();
        if count == 0 {
            return Ok(part);
        }
        b.slice_scatter(
            x,
            part,
            &self.axes,
            vec![0; count],
            self.ends,
            vec![1; count],
        )
    }
}

pub fn translate_take_along_axis(b: &mut Builder, call: &mut Call) -> RuleResult {
    let [x, indices] = [call.get_value(0)?, call.get_value(1)?];
    let axis = b.resolve_axis(x, call.take_int("axis")?)?;
    let part = IndexedRegion::new(b, x, indices, Some(axis))?.read(b, x)?;
    wrap_result(b.take_along_axis(part, indices, axis as i64))
}

pub fn translate_put_along_axis(b: &mut Builder, call: &mut Call) -> RuleResult {
    let [x, indices, values] = [call.get_value(0)?, call.get_value(1)?, call.get_value(2)?];
    let axis = b.resolve_axis(x, call.take_int("axis")?)?;
    let region = IndexedRegion::new(b, x, indices, Some(axis))?;
    call.operands[0] = region.read(b, x)?.into();
    if b.ty(values).rank() == b.ty(indices).rank() {
        call.operands[2] = IndexedRegion::new(b, values, indices, None)?
            .read(b, values)?
            .into();
    }
    call.set_attribute("axis", Arg::from(axis as i64));
    let reduction = call.take_string("reduce")?;
    let op_name = if reduction == "assign" {
        call.discard_attributes(&["include_self"]);
        "put_along_axis"
    } else {
        call.set_attribute("reduce", Arg::Str(reduction));
        "scatter_reduce"
    };
    let results = call.build_op(b, op_name, &["arr", "indices", "values"])?;
    wrap_result(region.write(b, x, get_value_at(&results, 0)?))
}

pub fn translate_argsort(b: &mut Builder, call: &mut Call) -> RuleResult {
    call.discard_attributes(&["stable"]);
    let x = call.get_value(0)?;
    let axis = call.take_int("axis")?;
    let length = b.size(x, normalize_axis(axis, b.ty(x).rank())?)?;
    let [sorted, order] = b.topk(x, length, axis, call.take_flag("descending"))?;
    Ok(vec![sorted.into(), order.into()])
}

pub fn translate_meshgrid(b: &mut Builder, call: &mut Call) -> RuleResult {
    let mut vectors = Vec::new();
    for tensor in call.get_values(0)? {
        vectors.push(b.flatten(tensor, 0, -1)?);
    }
    let mut grid_shape: Vec<Operand> = Vec::new();
    for &vector in &vectors {
        grid_shape.push(b.size(vector, 0)?.into());
    }
    let mut grids = Vec::new();
    for (axis, &vector) in vectors.iter().enumerate() {
        let mut shape = vec![1_i64; vectors.len()];
        shape[axis] = -1;
        let reshaped = b.reshape(vector, shape)?;
        grids.push(b.expand(reshaped, grid_shape.clone())?.into());
    }
    Ok(vec![Arg::List(grids)])
}
