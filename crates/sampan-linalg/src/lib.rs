//! Matrix decompositions in double precision, with LAPACK's conventions, on top of `nalgebra`.
//!
//! This is a crate of its own so that `nalgebra`'s generic code is compiled once.

#![forbid(unsafe_code)]

mod factorization;
mod spectral;

pub use nalgebra::DMatrix as Matrix;
use num_complex::Complex64;

/// The reason why a matrix has no result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error("the matrix is singular")]
    Singular,
    #[error("the matrix is not positive definite")]
    NotPositiveDefinite,
    #[error("the matrix holds NaN or infinity")]
    NotFinite,
    #[error("the decomposition did not converge")]
    NoConvergence,
}

/// The result of a decomposition.
pub type Result<T> = std::result::Result<T, Error>;

macro_rules! decompositions {
    ($($(#[$doc:meta])+ fn $name:ident($($arg:ident: $ty:ty),+) -> $result:ty = $body:path;)+) => {
        /// The operations on real and on complex matrices, none of which may be empty.
        pub trait Decompose: nalgebra::ComplexField<RealField = f64> + Copy {
            $($(#[$doc])+ fn $name($($arg: $ty),+) -> $result;)+
        }

        decompositions!(@impl f64; $($name($($arg: $ty),+) -> $result = $body;)+);
        decompositions!(@impl Complex64; $($name($($arg: $ty),+) -> $result = $body;)+);
    };
    (@impl $element:ty; $($name:ident($($arg:ident: $ty:ty),+) -> $result:ty = $body:path;)+) => {
        impl Decompose for $element {$(
            #[inline(never)]
            fn $name($($arg: $ty),+) -> $result {
                $body($($arg),+)
            }
        )+}
    };
}

decompositions! {
    /// Solves `x * out = y`.
    fn solve(x: Matrix<Self>, y: Matrix<Self>) -> Result<Matrix<Self>> = factorization::solve;
    /// Solves `x * out = y`, reading only one triangle of `x`.
    fn solve_triangular(x: Matrix<Self>, y: Matrix<Self>, is_upper: bool) -> Result<Matrix<Self>> = factorization::solve_triangular;
    /// Returns the lower Cholesky factor, reading only the lower triangle of `x`.
    fn factor_cholesky(x: Matrix<Self>) -> Result<Matrix<Self>> = factorization::factor_cholesky;
    /// Returns both LU factors in one matrix, and the row that each step exchanged with its own.
    fn factor_lu(x: Matrix<Self>) -> (Matrix<Self>, Vec<usize>) = factorization::factor_lu;
    /// Returns Q and R. If `is_complete`, Q is square.
    fn factor_qr(x: Matrix<Self>, is_complete: bool) -> [Matrix<Self>; 2] = factorization::factor_qr;
    /// Returns the descending singular values, U and the adjoint of V. If `is_full`, both are square.
    fn compute_svd(x: Matrix<Self>, is_full: bool) -> Result<(Vec<f64>, [Matrix<Self>; 2])> = spectral::compute_svd;
    /// Returns the ascending eigenvalues and the eigenvectors, reading only the lower triangle of `x`.
    fn compute_hermitian_eigen(x: Matrix<Self>) -> Result<(Vec<f64>, Matrix<Self>)> = spectral::compute_hermitian_eigen;
}

pub use self::spectral::compute_eigen;
