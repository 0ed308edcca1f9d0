//! Ops that read or write the diagonals of matrices.

use super::arithmetic::convert_to_scalar;
use super::scatter::write_where;
use crate::ops::{Diag, DiagEmbed, Diagonal, Eye, FillDiagonalTensor, Trace};
use crate::{Builder, DType, Operand, Result, Value, build, fail, normalize_axis, require};

/// Returns the permutation that moves two distinct axes to the end.
fn order_matrix_axes_last(rank: usize, axes: [i64; 2]) -> Result<Vec<i64>> {
    let first = normalize_axis(axes[0], rank)? as i64;
    let second = normalize_axis(axes[1], rank)? as i64;
    require!(first != second, "the axes {axes:?} must be distinct");
    let others = (0..rank as i64).filter(|&axis| axis != first && axis != second);
    Ok(others.chain([first, second]).collect())
}

/// Far beyond the size of any axis, and small enough that index arithmetic does not overflow.
fn limit_offset(offset: i64) -> i64 {
    offset.clamp(-(1 << 30), 1 << 30)
}

pub fn diagonal(b: &mut Builder, op: &Diagonal) -> Result<Value> {
    let mut order = order_matrix_axes_last(b.ty(op.x).rank(), [op.axis1, op.axis2])?;
    // The pair goes where its lower axis is, so adjacent axes need no transposition.
    let pair = &order[order.len() - 2..];
    let axis = pair[0].min(pair[1]);
    order[axis as usize..].rotate_right(2);
    let matrices = b.transpose(op.x, &order)?;
    let offset = limit_offset(op.offset);
    let [first_row, first_column] = [(-offset).max(0), offset.max(0)];
    let height = b.build_size(matrices, axis)?;
    let width = b.build_size(matrices, axis + 1)?;
    let length = build!(
        b,
        minimum(subtract(height, first_row), subtract(width, first_column))
    )?;
    let rows = build!(b, add(build_range(length), first_row))?;
    let indices = build!(b, add(multiply(rows, add(width, 1)), offset))?;
    build!(
        b,
        move_axis(
            gather(flatten(matrices, axis, axis + 1), indices, axis),
            axis,
            -1
        )
    )
}

pub fn trace(b: &mut Builder, op: &Trace) -> Result<Value> {
    let dtype = b.ty(op.x).dtype;
    build!(
        b,
        sum(
            diagonal(op.x, op.offset, op.axis1, op.axis2),
            &[-1],
            Some(dtype),
            false
        )
    )
}

pub fn fill_diagonal_tensor(b: &mut Builder, op: &FillDiagonalTensor) -> Result<Value> {
    write_where(b, op.x, op.y, false, |b, element_indices| {
        b.diagonal(element_indices, op.offset, op.dim1, op.dim2)
    })
}

/// Builds square matrices of `fill_value` with the last axis of `x` on a diagonal.
fn embed_diagonal(b: &mut Builder, x: Value, offset: i64, fill_value: f64) -> Result<Value> {
    let offset = limit_offset(offset);
    let side = build!(b, add(build_size(x, -1), offset.abs()))?;
    let dtype = b.ty(x).dtype;
    let area = b.square(side)?;
    let flat = build!(
        b,
        full(replace_size(x, -1, &[area.into()]), fill_value, dtype)
    )?;
    let rows = build!(b, add(build_positions(x, -1), (-offset).max(0)))?;
    let indices = build!(b, add(multiply(rows, add(side, 1)), offset))?;
    let sides = [Operand::from(side); 2];
    build!(
        b,
        unflatten(index_write(flat, indices, -1, x, false), -1, &sides)
    )
}

pub fn diag(b: &mut Builder, op: &Diag) -> Result<Value> {
    match b.ty(op.x).rank() {
        0 | 1 => {
            let vector = b.flatten_all(op.x)?;
            embed_diagonal(b, vector, op.offset, op.padding_value)
        }
        2 => b.diagonal(op.x, op.offset, 0, 1),
        _ => fail!("`x` must be a vector or a matrix, got {}", b.ty(op.x)),
    }
}

pub fn diag_embed(b: &mut Builder, op: &DiagEmbed) -> Result<Value> {
    let matrices = embed_diagonal(b, op.input, op.offset, 0.0)?;
    let order = order_matrix_axes_last(b.ty(matrices).rank(), [op.dim1, op.dim2])?;
    let mut inverse_order = vec![0; order.len()];
    for (source, &destination) in order.iter().enumerate() {
        inverse_order[destination as usize] = source as i64;
    }
    b.transpose(matrices, &inverse_order)
}

pub fn eye(b: &mut Builder, op: &Eye) -> Result<Value> {
    let row_count = convert_to_scalar(b, op.num_rows, DType::I64)?;
    let column_count = convert_to_scalar(b, op.num_columns.unwrap_or(op.num_rows), DType::I64)?;
    let rows = build!(b, unsqueeze(build_range(row_count), &[1]))?;
    build!(b, convert(equal(rows, build_range(column_count)), op.dtype))
}
