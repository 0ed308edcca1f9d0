//! Factorisations that take a fixed number of steps, and the solvers that use them.

use nalgebra::DVector;

use crate::{Decompose, Error, Matrix, Result};

pub fn solve<T: Decompose>(x: Matrix<T>, mut y: Matrix<T>) -> Result<Matrix<T>> {
    x.lu().solve_mut(&mut y).then_some(y).ok_or(Error::Singular)
}

pub fn solve_triangular<T: Decompose>(
    x: Matrix<T>,
    mut y: Matrix<T>,
    is_upper: bool,
) -> Result<Matrix<T>> {
    let is_solved = if is_upper {
        x.solve_upper_triangular_mut(&mut y)
    } else {
        x.solve_lower_triangular_mut(&mut y)
    };
    is_solved.then_some(y).ok_or(Error::Singular)
}

pub fn factor_cholesky<T: Decompose>(x: Matrix<T>) -> Result<Matrix<T>> {
    let factor = x.cholesky().ok_or(Error::NotPositiveDefinite)?.unpack();
    // A negative pivot has a complex square root, which `nalgebra` accepts.
    let is_positive = |root: &T| root.real() > root.imaginary().abs();
    let is_definite = factor.diagonal().iter().all(is_positive);
    is_definite
        .then_some(factor)
        .ok_or(Error::NotPositiveDefinite)
}

pub fn factor_lu<T: Decompose>(x: Matrix<T>) -> (Matrix<T>, Vec<usize>) {
    let (row_count, column_count) = x.shape();
    let decomposition = x.lu();
    let mut final_order = DVector::from_iterator(row_count, 0..row_count);
    decomposition.p().permute_rows(&mut final_order);

    // Each step brings the row that ends at its index there, so the exchanges can be replayed.
    let mut order: Vec<usize> = (0..row_count).collect();
    let mut pivots = Vec::new();
    for step in 0..row_count.min(column_count) {
        let pivot = order
            .iter()
            .position(|&row| row == final_order[step])
            .unwrap_or(step);
        order.swap(step, pivot);
        pivots.push(pivot);
    }
    (decomposition.lu_internal().clone(), pivots)
}

pub fn factor_qr<T: Decompose>(x: Matrix<T>, is_complete: bool) -> [Matrix<T>; 2] {
    let (row_count, column_count) = x.shape();
    let (mut q, mut r) = x.qr().unpack();
    for (index, sign) in compute_lapack_signs(q.clone()).into_iter().enumerate() {
        q.column_mut(index).scale_mut(sign);
        r.row_mut(index).scale_mut(sign);
    }
    if !is_complete {
        return [q, r];
    }
    [
        complete_basis(q),
        r.resize(row_count, column_count, T::zero()),
    ]
}

/// `nalgebra` makes the diagonal of R positive, while LAPACK gives each element the opposite sign to the
/// one that it reflects. Eliminating `q` minus the signs finds those (Ballard et al., "Reconstructing
/// Householder vectors from tall-skinny QR", 2015).
fn compute_lapack_signs<T: Decompose>(mut q: Matrix<T>) -> Vec<f64> {
    let mut signs = Vec::new();
    for index in 0..q.ncols() {
        let pivot = q[(index, index)];
        let tail = q.column(index).rows_range(index + 1..).into_owned();
        let pivot_sign = if pivot.real() < 0.0 { -1.0 } else { 1.0 };
        // LAPACK does not reflect a column that is already real and triangular.
        if tail.norm() == 0.0 && pivot.imaginary() == 0.0 {
            signs.push(pivot_sign);
            continue;
        }
        signs.push(-pivot_sign);
        let divisor = pivot + T::from_real(pivot_sign);
        for column in index + 1..q.ncols() {
            let factor = -q[(index, column)] / divisor;
            q.column_mut(column)
                .rows_range_mut(index + 1..)
                .axpy(factor, &tail, T::one());
        }
    }
    signs
}

/// Appends orthonormal columns to those of `basis` until it is square.
pub fn complete_basis<T: Decompose>(basis: Matrix<T>) -> Matrix<T> {
    let (size, count) = basis.shape();
    if count == size {
        return basis;
    }
    let mut adjoint = Matrix::identity(size, size);
    basis.clone().qr().q_tr_mul(&mut adjoint);
    let mut complete = adjoint.adjoint();
    complete.columns_mut(0, count).copy_from(&basis);
    complete
}
