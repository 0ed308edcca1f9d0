//! Eigenvalues and singular values, which are found by iteration.

use nalgebra::DVector;
use num_complex::Complex64;

use crate::factorization::complete_basis;
use crate::{Decompose, Error, Matrix, Result};

/// The tolerance with which `nalgebra`'s own constructors decompose.
const TOLERANCE: f64 = 5.0 * f64::EPSILON;

/// Returns the iteration limit for `x`. Each value takes about three iterations.
fn check_iterable<T: Decompose>(x: &Matrix<T>) -> Result<usize> {
    let is_finite = x.iter().all(T::is_finite);
    is_finite
        .then(|| 100 * (x.nrows().min(x.ncols()) + 10))
        .ok_or(Error::NotFinite)
}

pub fn compute_svd<T: Decompose>(
    x: Matrix<T>,
    is_full: bool,
) -> Result<(Vec<f64>, [Matrix<T>; 2])> {
    let max_iterations = check_iterable(&x)?;
    let svd = x
        .try_svd(true, true, TOLERANCE, max_iterations)
        .ok_or(Error::NoConvergence)?;
    let (mut left, mut right) = svd.u.zip(svd.v_t).expect("both were requested");
    if is_full {
        left = complete_basis(left);
        right = complete_basis(right.adjoint()).adjoint();
    }
    Ok((svd.singular_values.data.into(), [left, right]))
}

pub fn compute_hermitian_eigen<T: Decompose>(x: Matrix<T>) -> Result<(Vec<f64>, Matrix<T>)> {
    let triangle = x.lower_triangle();
    let max_iterations = check_iterable(&triangle)?;
    let eigen = triangle
        .try_symmetric_eigen(f64::EPSILON, max_iterations)
        .ok_or(Error::NoConvergence)?;
    let mut order: Vec<usize> = (0..x.nrows()).collect();
    order.sort_by(|&first, &second| eigen.eigenvalues[first].total_cmp(&eigen.eigenvalues[second]));
    let values = order
        .iter()
        .map(|&index| eigen.eigenvalues[index])
        .collect();
    Ok((values, eigen.eigenvectors.select_columns(&order)))
}

/// Returns Q and the triangular T for which `x` is Q T Q*.
fn compute_schur(x: Matrix<Complex64>) -> Result<(Matrix<Complex64>, Matrix<Complex64>)> {
    let max_iterations = check_iterable(&x)?;
    if let Some(schur) = x.clone().try_schur(f64::EPSILON, max_iterations) {
        return Ok(schur.unpack());
    }
    // The shifts stall on some structured matrices, such as cyclic permutations. A reflection removes
    // the structure and keeps the eigenvalues.
    let size = x.nrows();
    let normal =
        DVector::from_fn(size, |index, _| Complex64::cis((index * index + 1) as f64)).normalize();
    let reflection =
        Matrix::identity(size, size) - &normal * normal.adjoint() * Complex64::from(2.0);
    let schur = (&reflection * x * &reflection).try_schur(TOLERANCE, max_iterations);
    let (basis, triangle) = schur.ok_or(Error::NoConvergence)?.unpack();
    Ok((reflection * basis, triangle))
}

/// Returns the eigenvalues and the eigenvectors of a square matrix. As in LAPACK, each vector has unit
/// length, and its largest element is real.
pub fn compute_eigen(x: Matrix<Complex64>) -> Result<(Vec<Complex64>, Matrix<Complex64>)> {
    let (basis, triangle) = compute_schur(x)?;
    let values = triangle.diagonal();
    let min_gap = (f64::EPSILON * triangle.norm()).max(1e-150);
    let mut vectors = basis.clone();
    for (index, &value) in values.iter().enumerate() {
        // Back substitution solves for an eigenvector of the triangle that ends at `index`.
        let mut coordinates = DVector::from_element(index + 1, Complex64::ZERO);
        coordinates[index] = Complex64::ONE;
        for row in (0..index).rev() {
            let terms =
                (row + 1..=index).map(|column| triangle[(row, column)] * coordinates[column]);
            let gap = value - values[row];
            coordinates[row] = terms.sum::<Complex64>()
                / if gap.norm() < min_gap {
                    min_gap.into()
                } else {
                    gap
                };
            // Repeated eigenvalues would otherwise make the coordinates overflow.
            coordinates.unscale_mut(coordinates[row].norm().max(1.0));
        }
        let vector = basis.columns(0, index + 1) * coordinates;
        let largest = vector
            .iter()
            .max_by(|first, second| first.norm().total_cmp(&second.norm()));
        let phase = largest.map_or(0.0, |element| element.arg());
        vectors.set_column(index, &(vector.normalize() * Complex64::cis(-phase)));
    }
    Ok((values.data.into(), vectors))
}
