//! Sinks `depth_to_space` past elementwise ops, which can then be fused into a convolution.

use sampan_ir::{Builder, Op, Result, Value, Values};

/// Rewrites `op(depth_to_space(x), vectors)` as `depth_to_space(op(x, tiled vectors))`.
pub fn sink_depth_to_space(b: &mut Builder, op: &Op) -> Result<Option<Value>> {
    let operands = op.operands();
    let as_depth_to_space = |&operand: &Value| {
        if let Op::DepthToSpace(depth_to_space) = b.get_defining_op(operand)? {
            Some((operand, depth_to_space.clone()))
        } else {
            None
        }
    };
    let Some((image, depth_to_space)) = operands
        .iter()
        .find_map(as_depth_to_space)
        .filter(|_| op.schema().elementwise)
    else {
        return Ok(None);
    };
    let is_vector = |operand: Value| {
        b.ty(operand).rank() <= 4
            && b.ty(operand)
                .shape
                .iter()
                .rev()
                .skip(1)
                .all(|dim| *dim == 1)
    };
    let is_valid = |operand: Value| {
        b.ty(operand).count() == 1 || b.ty(operand).shape.last() == b.ty(image).shape.last()
    };
    if !operands
        .iter()
        .all(|&operand| operand == image || (is_vector(operand) && is_valid(operand)))
    {
        return Ok(None);
    }
    let repeat = |operand: Value| match operand == image {
        true => Ok(depth_to_space.x),
        false if b.ty(operand).count() == 1 => Ok(operand),
        false => b.tile(operand, [depth_to_space.block[0] * depth_to_space.block[1]]),
    };
    let mut repeated = operands
        .into_iter()
        .map(repeat)
        .collect::<Result<Values>>()?
        .into_iter();
    let blocks = b.insert_one(op.map_operands(|operand| repeated.next().unwrap_or(operand)))?;
    b.depth_to_space(blocks, &depth_to_space.block).map(Some)
}
