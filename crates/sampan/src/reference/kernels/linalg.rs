//! Applies the decompositions of `sampan-linalg` to each matrix of a batch.

use num_complex::Complex64;
use sampan_ir::limits::check_available_memory;
use sampan_ir::ops::{Cholesky, Eigh, Qr, Solve, Svd, TriangularSolve};
use sampan_linalg::{Decompose, Matrix};

use super::*;

/// A number in which matrices are decomposed.
trait Number: Decompose + Into<Scalar> {
    fn from_scalar(scalar: Scalar) -> Self;
}

impl Number for f64 {
    fn from_scalar(scalar: Scalar) -> Self {
        scalar.to_float()
    }
}

impl Number for Complex64 {
    fn from_scalar(scalar: Scalar) -> Self {
        scalar.to_complex()
    }
}

/// The elements of each result, in row-major order.
struct Outputs([Vec<Scalar>; 3]);

impl Outputs {
    fn push_matrix<T: Number>(&mut self, result: usize, matrix: &Matrix<T>) {
        self.push_numbers(result, matrix.transpose().iter().copied());
    }

    fn push_numbers<T: Into<Scalar>>(
        &mut self,
        result: usize,
        numbers: impl IntoIterator<Item = T>,
    ) {
        self.0[result].extend(numbers.into_iter().map(Into::into));
    }
}

/// Reads the matrix of `x` at `batch_index`, against which its batch axes broadcast.
fn read_matrix<T: Number>(x: TensorView, batch_index: &[usize]) -> Matrix<T> {
    let (batch_shape, &[row_count, column_count]) =
        x.shape().split_last_chunk().expect("the rank was checked");
    let coordinates = &batch_index[batch_index.len() - batch_shape.len()..];
    let mut position = 0;
    for (size, coordinate) in batch_shape.iter().zip(coordinates) {
        position = position * size + coordinate % size;
    }
    Matrix::from_fn(row_count, column_count, |row, column| {
        T::from_scalar(x.get((position * row_count + row) * column_count + column))
    })
}

/// Calls `decompose` with the matrices of `operands` at each index of the batch. An empty matrix
/// gives zeros.
fn map_matrices<T: Number, const COUNT: usize>(
    frame: &Frame,
    operands: [Value; COUNT],
    decompose: impl Fn([Matrix<T>; COUNT], &mut Outputs) -> sampan_linalg::Result<()>,
) -> Result<Results> {
    const BYTES_PER_ELEMENT: usize = 128;
    let operands = operands.map(|operand| frame.get(operand));
    let shapes = frame
        .results
        .iter()
        .map(sizes)
        .collect::<Result<Vec<_>>>()?;
    let element_count: usize = shapes
        .iter()
        .map(|shape| shape.iter().product::<usize>())
        .sum();
    check_available_memory(element_count.saturating_mul(BYTES_PER_ELEMENT))?;
    let batch_rank = operands
        .iter()
        .map(|operand| operand.shape().len() - 2)
        .max()
        .unwrap_or(0);
    let mut outputs = Outputs(Default::default());
    if operands.iter().all(|operand| operand.count() > 0) {
        for (position, index) in list_indices(&shapes[0][..batch_rank]).enumerate() {
            decompose(
                operands.map(|operand| read_matrix(operand, &index)),
                &mut outputs,
            )
            .map_err(|cause| Error::new(format!("matrix {position} of the batch: {cause}")))?;
        }
    }
    let mut results = Vec::new();
    for ((ty, shape), mut scalars) in frame.results.iter().zip(&shapes).zip(outputs.0) {
        scalars.resize(shape.iter().product(), Scalar::Int(0));
        results.push(Tensor::from_scalars(ty.dtype, shape, scalars)?);
    }
    Ok(Results(results))
}

/// Calls `map_matrices` with real or complex numbers, as the first operand has.
macro_rules! decompose {
    ($frame:expr, $operands:expr, |$matrices:pat_param, $outputs:ident| $body:block) => {
        if $frame.get($operands[0]).dtype().is_complex() {
            map_matrices::<Complex64, _>($frame, $operands, |$matrices, $outputs| $body)
        } else {
            map_matrices::<f64, _>($frame, $operands, |$matrices, $outputs| $body)
        }
    };
}

pub fn solve(frame: &Frame, op: &Solve) -> Result<Results> {
    decompose!(frame, [op.x, op.y], |[x, y], outputs| {
        outputs.push_matrix(0, &Decompose::solve(x, y)?);
        Ok(())
    })
}

pub fn triangular_solve(frame: &Frame, op: &TriangularSolve) -> Result<Results> {
    decompose!(frame, [op.x, op.y], |[mut x, y], outputs| {
        if op.transpose {
            x.transpose_mut();
        }
        if op.unitriangular {
            x.fill_diagonal(Number::from_scalar(Scalar::Int(1)));
        }
        outputs.push_matrix(
            0,
            &Decompose::solve_triangular(x, y, op.upper != op.transpose)?,
        );
        Ok(())
    })
}

/// Returns the adjoint of `x` if `is_upper`, so that its upper triangle becomes the lower one.
fn swap_triangles<T: Number>(x: Matrix<T>, is_upper: bool) -> Matrix<T> {
    if is_upper { x.adjoint() } else { x }
}

pub fn cholesky(frame: &Frame, op: &Cholesky) -> Result<Results> {
    decompose!(frame, [op.x], |[x], outputs| {
        let factor = Decompose::factor_cholesky(swap_triangles(x, op.upper))?;
        outputs.push_matrix(0, &swap_triangles(factor, op.upper));
        Ok(())
    })
}

pub fn lu(frame: &Frame, x: Value) -> Result<Results> {
    decompose!(frame, [x], |[x], outputs| {
        let (factors, pivots) = Decompose::factor_lu(x);
        let first_zero =
            (0..pivots.len()).find(|&index| !Scalar::to_bool(factors[(index, index)].into()));
        outputs.push_matrix(0, &factors);
        outputs.push_numbers(1, pivots.iter().map(|&row| row as i64 + 1));
        outputs.push_numbers(2, [first_zero.map_or(0, |index| index as i64 + 1)]);
        Ok(())
    })
}

pub fn qr(frame: &Frame, op: &Qr) -> Result<Results> {
    decompose!(frame, [op.x], |[x], outputs| {
        let [q, r] = Decompose::factor_qr(x, op.complete);
        outputs.push_matrix(0, &q);
        outputs.push_matrix(1, &r);
        Ok(())
    })
}

fn make_identity_matrices(ty: &Type) -> Result<Tensor> {
    let shape = sizes(ty)?;
    let is_diagonal =
        list_indices(&shape).map(|index| matches!(index[..], [.., row, column] if row == column));
    Tensor::from_scalars(ty.dtype, &shape, is_diagonal.map(Scalar::Bool))
}

pub fn svd(frame: &Frame, op: &Svd) -> Result<Results> {
    if frame.get(op.x).count() == 0 {
        return frame
            .results
            .iter()
            .map(make_identity_matrices)
            .collect::<Result<_>>()
            .map(Results);
    }
    decompose!(frame, [op.x], |[x], outputs| {
        let (values, [u, vh]) = Decompose::compute_svd(x, op.full_matrices)?;
        outputs.push_matrix(0, &u);
        outputs.push_numbers(1, values);
        outputs.push_matrix(2, &vh);
        Ok(())
    })
}

pub fn eigh(frame: &Frame, op: &Eigh) -> Result<Results> {
    decompose!(frame, [op.x], |[x], outputs| {
        let (values, vectors) = Decompose::compute_hermitian_eigen(swap_triangles(x, op.upper))?;
        outputs.push_numbers(0, values);
        outputs.push_matrix(1, &vectors);
        Ok(())
    })
}

pub fn eig(frame: &Frame, x: Value) -> Result<Results> {
    map_matrices(frame, [x], |[x], outputs| {
        let (values, vectors) = sampan_linalg::compute_eigen(x)?;
        outputs.push_numbers(0, values);
        outputs.push_matrix(1, &vectors);
        Ok(())
    })
}
