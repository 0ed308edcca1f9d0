//! Special functions of single elements, in double precision.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use spec_math::cephes64;
pub use spec_math::cephes64::{i0e, i1e};

/// The regularised upper incomplete gamma function.
pub fn gammaincc(shape: f64, x: f64) -> f64 {
    // Here the result is above 0.01, so the far cheaper series of its complement loses little precision.
    if shape >= 0.05 && (0.0..=1.0).contains(&x) {
        1.0 - cephes64::igam(shape, x)
    } else {
        cephes64::igamc(shape, x)
    }
}

/// The derivative of the logarithm of the gamma function.
pub fn digamma(x: f64) -> f64 {
    cephes64::psi(x)
}

/// The inverse of the error function.
pub fn erfinv(x: f64) -> f64 {
    let estimate = -cephes64::ndtri(0.5 - 0.5 * x.abs()) * FRAC_1_SQRT_2;
    if x.abs() >= 0.05 {
        return estimate.copysign(x);
    }
    // The subtraction above loses the precision of a small `x`, which one Newton step restores.
    let slope = FRAC_2_SQRT_PI * (-estimate * estimate).exp();
    (estimate - (libm::erf(estimate) - x.abs()) / slope).copysign(x)
}

/// The Hurwitz zeta function. It is NaN for an `offset` below -1e6, whose terms are summed one by one.
pub fn zeta(exponent: f64, offset: f64) -> f64 {
    if offset < -1e6 {
        f64::NAN
    } else {
        cephes64::zeta(exponent, offset)
    }
}

/// The logarithm of `exp(x) + exp(y)`.
pub fn logaddexp(x: f64, y: f64) -> f64 {
    // Two equal infinities have no difference.
    let distance = if x == y { 0.0 } else { (x - y).abs() };
    x.max(y) + (-distance).exp().ln_1p()
}
