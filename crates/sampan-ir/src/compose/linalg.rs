//! Linear algebra in terms of products and the basic decompositions.

use super::arithmetic::convert_to_scalar;
use crate::ops::{CholeskySolve, Cross, Lstsq, LuSolve, MatrixPower, MatrixRank};
use crate::{Builder, DType, Operand, Result, Value, build, fail};

pub fn dot(b: &mut Builder, x: Value, y: Value) -> Result<Value> {
    let dtype = b.ty(x).dtype;
    build!(b, sum(multiply(x, y), &[-1], Some(dtype), false))
}

pub fn cross(b: &mut Builder, op: &Cross) -> Result<Value> {
    let shape = &b.ty(op.x).shape;
    let first_of_three = shape
        .iter()
        .position(|dim| *dim == 3)
        .map(|axis| axis as i64);
    let Some(axis) = op.axis.or(first_of_three) else {
        fail!("`x` must have an axis of size 3, got {}", b.ty(op.x))
    };
    let mut expected_shape = vec![-1; shape.len()];
    expected_shape[b.resolve_axis(op.x, axis)?] = 3;
    let x = b.ensure_shape(op.x, &expected_shape)?;
    let y = b.ensure_shape(op.y, &expected_shape)?;
    let next = b.build_vector(&[1.0, 2.0, 0.0], DType::I64)?;
    let previous = b.build_vector(&[2.0, 0.0, 1.0], DType::I64)?;
    let forward = build!(
        b,
        multiply(gather(x, next, axis), gather(y, previous, axis))
    )?;
    let backward = build!(
        b,
        multiply(gather(x, previous, axis), gather(y, next, axis))
    )?;
    b.subtract(forward, backward)
}

/// Gathering along each axis keeps the rank, which interleaved axes would double.
pub fn kron(b: &mut Builder, x: Value, y: Value) -> Result<Value> {
    let rank = b.ty(x).rank().max(b.ty(y).rank());
    let [x_axes, y_axes] = [x, y].map(|factor| vec![0; rank - b.ty(factor).rank()]);
    let mut x = b.unsqueeze(x, &x_axes)?;
    let y = b.unsqueeze(y, &y_axes)?;
    let counts = b.shape(x)?;
    for axis in (0..rank).rev() {
        let repeat_count = b.size(y, axis)?;
        let positions = build!(b, build_range(multiply(size(x, axis), repeat_count)))?;
        x = build!(
            b,
            gather(x, floor_divide(positions, repeat_count), axis as i64)
        )?;
    }
    build!(b, multiply(x, tile(y, counts)))
}

fn build_identity_like(b: &mut Builder, x: Value) -> Result<Value> {
    let dtype = b.ty(x).dtype;
    build!(b, eye(build_size(x, -1), None, dtype))
}

fn build_adjoint(b: &mut Builder, x: Value) -> Result<Value> {
    let transposed = b.move_axis(x, -1, -2)?;
    if b.ty(x).dtype.is_complex() {
        b.conj(transposed)
    } else {
        Ok(transposed)
    }
}

pub fn inverse(b: &mut Builder, x: Value) -> Result<Value> {
    let identity = build_identity_like(b, x)?;
    b.solve(x, identity)
}

pub fn matrix_power(b: &mut Builder, op: &MatrixPower) -> Result<Value> {
    if op.n == 0 {
        let identity = build_identity_like(b, op.x)?;
        return b.expand_as(identity, op.x);
    }
    let base = if op.n < 0 { b.inverse(op.x)? } else { op.x };
    let exponent = op.n.unsigned_abs();
    let mut power = base;
    for bit in (0..exponent.ilog2()).rev() {
        power = b.matmul(power, power, false, false)?;
        if exponent >> bit & 1 == 1 {
            power = b.matmul(power, base, false, false)?;
        }
    }
    Ok(power)
}

pub fn cholesky_solve(b: &mut Builder, op: &CholeskySolve) -> Result<Value> {
    let adjoint = build_adjoint(b, op.y)?;
    let [lower, upper] = if op.upper {
        [adjoint, op.y]
    } else {
        [op.y, adjoint]
    };
    let halfway = b.triangular_solve(lower, op.x, false, false, false)?;
    b.triangular_solve(upper, halfway, true, false, false)
}

/// Applies the exchanges of `pivots` to the row indices of `factors`.
fn build_row_order(b: &mut Builder, factors: Value, pivots: Value) -> Result<Value> {
    let row_count = b.build_size(factors, -2)?;
    let order = build!(
        b,
        expand(
            build_range(row_count),
            replace_size(pivots, -1, &[row_count.into()])
        )
    )?;
    let partners = build!(
        b,
        move_axis(subtract(convert(pivots, DType::I64), 1), -1, 0)
    )?;
    let rows = b.build_positions(pivots, -1)?;
    let results = b.build_scan(
        &[order],
        &[rows, partners],
        &[],
        false,
        |b, [state, slices, _]| {
            let row = slices[0];
            let partner = b.unsqueeze(slices[1], &[-1])?;
            let positions = b.build_positions(state[0], -1)?;
            let sources = build!(b, r#where(equal(positions, partner), row, positions))?;
            let sources = build!(b, r#where(equal(positions, row), partner, sources))?;
            Ok(vec![b.take_along_axis(state[0], sources, -1)?])
        },
    )?;
    Ok(results[1])
}

fn build_permutation_matrix(b: &mut Builder, factors: Value, pivots: Value) -> Result<Value> {
    let order = build_row_order(b, factors, pivots)?;
    build!(
        b,
        cast_like(
            equal(build_positions(factors, -2), unsqueeze(order, &[-2])),
            factors
        )
    )
}

pub fn lu_unpack(b: &mut Builder, x: Value, pivots: Value) -> Result<[Value; 3]> {
    let rank = build!(b, minimum(build_size(x, -2), build_size(x, -1)))?;
    let is_diagonal = build!(b, equal(build_positions(x, -2), build_positions(x, -1)))?;
    Ok([
        build_permutation_matrix(b, x, pivots)?,
        build!(
            b,
            slice(masked_fill(tril(x, 0), is_diagonal, 1), &[-1], [0], rank)
        )?,
        build!(b, slice(triu(x, 0), &[-2], [0], rank))?,
    ])
}

pub fn lu_solve(b: &mut Builder, op: &LuSolve) -> Result<Value> {
    let permutation = build_permutation_matrix(b, op.lu, op.pivots)?;
    if op.trans == "N" {
        let permuted = b.matmul(permutation, op.b, true, false)?;
        let halfway = b.triangular_solve(op.lu, permuted, false, false, true)?;
        return b.triangular_solve(op.lu, halfway, true, false, false);
    }
    let factors = match &*op.trans {
        "T" => b.move_axis(op.lu, -1, -2)?,
        "C" => build_adjoint(b, op.lu)?,
        other => fail!("`trans` must be N, T or C, got {other:?}"),
    };
    let halfway = b.triangular_solve(factors, op.b, false, false, false)?;
    let permuted = b.triangular_solve(factors, halfway, true, false, true)?;
    b.matmul(permutation, permuted, false, false)
}

/// Builds the factors whose product is the determinant, in double precision.
fn build_determinant_factors(b: &mut Builder, x: Value) -> Result<Value> {
    let dtype = b.ty(x).dtype;
    let wide = b.convert(
        x,
        if dtype.is_complex() {
            DType::C128
        } else {
            DType::F64
        },
    )?;
    let mismatch = build!(b, neg(abs(subtract(build_size(x, -1), build_size(x, -2)))))?;
    let zero = b.ensure_non_negative(mismatch, "`x` must hold square matrices")?;
    let [factors, pivots, _] = b.lu(wide)?;
    let is_exchanged = build!(
        b,
        not_equal(
            cast(pivots, DType::I64),
            add(build_positions(pivots, -1), add(zero, 1))
        )
    )?;
    let diagonal = b.diagonal(factors, 0, -2, -1)?;
    build!(b, r#where(is_exchanged, neg(diagonal), diagonal))
}

pub fn det(b: &mut Builder, x: Value) -> Result<Value> {
    let factors = build_determinant_factors(b, x)?;
    build!(b, cast_like(prod(factors, &[-1], false), x))
}

pub fn slogdet(b: &mut Builder, x: Value) -> Result<[Value; 2]> {
    let dtype = b.ty(x).dtype;
    let factors = build_determinant_factors(b, x)?;
    let magnitudes = b.abs(factors)?;
    let signs = build!(
        b,
        divide(factors, r#where(equal(magnitudes, 0), 1, magnitudes))
    )?;
    Ok([
        build!(b, convert(prod(signs, &[-1], false), dtype))?,
        build!(
            b,
            convert(sum(log(magnitudes), &[-1], None, false), dtype.real())
        )?,
    ])
}

pub fn matrix_rank(b: &mut Builder, op: &MatrixRank) -> Result<Value> {
    let values = if op.hermitian {
        let [eigenvalues, _] = b.eigh(op.x, false)?;
        b.abs(eigenvalues)?
    } else {
        b.svd(op.x, false)?[1]
    };
    let epsilon = if b.ty(values).dtype == DType::F64 {
        f64::EPSILON
    } else {
        f32::EPSILON.into()
    };
    let rtol: Operand = match (op.rtol, op.atol) {
        (Some(rtol), _) => rtol.into(),
        (None, Some(_)) => 0.0.into(),
        (None, None) => {
            let side = build!(b, maximum(build_size(op.x, -2), build_size(op.x, -1)))?;
            build!(b, multiply(cast_like(side, values), epsilon))?.into()
        }
    };
    let mut threshold = build!(b, multiply(max(values, &[-1], false), rtol))?;
    if let Some(atol) = op.atol {
        threshold = b.maximum(threshold, atol)?;
    }
    build!(
        b,
        sum(
            greater_than(values, unsqueeze(threshold, &[-1])),
            &[-1],
            None,
            false
        )
    )
}

pub fn lstsq(b: &mut Builder, op: &Lstsq) -> Result<[Value; 4]> {
    let [u, values, vh] = b.svd(op.x, false)?;
    let dtype = b.ty(values).dtype;
    let rcond = convert_to_scalar(b, op.rcond, dtype)?;
    let is_kept = build!(
        b,
        greater_than(values, multiply(max(values, &[-1], true), rcond))
    )?;
    let reciprocals = build!(b, unsqueeze(r#where(is_kept, reciprocal(values), 0), &[-1]))?;
    let uh = build_adjoint(b, u)?;
    let v = build_adjoint(b, vh)?;
    let coordinates = build!(b, multiply(matmul(uh, op.y, false, false), reciprocals))?;
    let solution = b.matmul(v, coordinates, false, false)?;
    let errors = build!(b, abs(subtract(matmul(op.x, solution, false, false), op.y)))?;
    Ok([
        solution,
        build!(b, sum(square(errors), &[-2], None, false))?,
        b.sum(is_kept, &[-1], Some(DType::I32), false)?,
        values,
    ])
}
