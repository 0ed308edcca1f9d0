//! The floating-point types that kernels are generic over.

use bytemuck::Pod;
use fearless_simd::{Simd, SimdFloatElement};

/// The widest vector of `T` that the instruction set `S` has.
pub type Vector<T, S> = <T as SimdFloatElement>::Native<S>;

/// `f32` or `f64`.
pub trait Float: SimdFloatElement + num_traits::Float + Pod + Send + Sync {
    /// The stored bits of the significand.
    const MANTISSA_BITS: u32;
    /// The exponent bias.
    const EXPONENT_BIAS: f64;

    /// Converts `value`, rounding to the nearest representable number.
    fn of(value: f64) -> Self;

    /// Converts to `f64`, which is exact.
    #[inline(always)]
    fn widen(self) -> f64 {
        self.to_f64().unwrap_or(f64::NAN)
    }

    #[doc(hidden)]
    fn erf<S: Simd>(x: Vector<Self, S>) -> Vector<Self, S>;
    #[doc(hidden)]
    fn gelu<S: Simd>(x: Vector<Self, S>) -> Vector<Self, S>;
    #[doc(hidden)]
    fn exp_of_negative<S: Simd>(x: Vector<Self, S>) -> Vector<Self, S>;
    #[doc(hidden)]
    fn pow<S: Simd>(x: Vector<Self, S>, y: Vector<Self, S>) -> Vector<Self, S>;
}
