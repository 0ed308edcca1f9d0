//! Elementary functions for both precisions. Each reduces its argument to a short interval and sums
//! as much of a Taylor series as the precision needs.

use std::f64::consts::{
    FRAC_1_SQRT_2, FRAC_2_PI, FRAC_PI_2, FRAC_PI_4, LN_2, LOG2_E, LOG10_E, SQRT_2,
};

use fearless_simd::prelude::*;
use num_traits::Float as _;

use super::Floats;
use crate::Float;

/// Returns the coefficients `sign^i / (first + step * i)`. If `factorial` is set, each divisor is
/// replaced by its factorial.
const fn make_series<const N: usize>(
    sign: f64,
    first: usize,
    step: usize,
    factorial: bool,
) -> [f64; N] {
    let mut terms = [0.0; N];
    let mut index = 0;
    let mut numerator = 1.0;
    while index < N {
        let mut divisor = first + step * index;
        terms[index] = numerator / divisor as f64;
        while factorial && divisor > 2 {
            divisor -= 1;
            terms[index] /= divisor as f64;
        }
        numerator *= sign;
        index += 1;
    }
    terms
}

const EXPM1: [f64; 12] = make_series(1.0, 2, 1, true);
const SINE: [f64; 8] = make_series(-1.0, 3, 2, true);
const COSINE: [f64; 8] = make_series(-1.0, 2, 2, true);
const ATANH: [f64; 10] = make_series(1.0, 3, 2, false);
const ATAN: [f64; 19] = make_series(-1.0, 3, 2, false);

/// Returns `single` or `double`, according to the vector's precision.
#[inline(always)]
fn select_by_precision<S: Simd, V: Floats<S>, R>(_: V, single: R, double: R) -> R {
    if size_of::<V::Element>() == 4 {
        single
    } else {
        double
    }
}

/// Adding this to a float rounds it to an integer, and leaves that integer, biased as an exponent,
/// in the low bits.
#[inline(always)]
pub(super) fn get_rounding_constant<S: Simd, V: Floats<S>>(x: V) -> V {
    x.splat_like((3u64 << (V::Element::MANTISSA_BITS - 1)) as f64 + V::Element::EXPONENT_BIAS)
}

/// Two to the power of the integer that [`get_rounding_constant`] left in `rounded`.
#[inline(always)]
pub(super) fn power_of_two<S: Simd, V: Floats<S>>(rounded: V) -> V {
    V::from_bits(rounded.to_bits() << V::Element::MANTISSA_BITS)
}

/// The integer `n` and the small `p` for which `exp(x) = 2^n (1 + p)`.
#[inline(always)]
fn split_exp<S: Simd, V: Floats<S>>(x: V) -> (V, V) {
    // The first part of ln 2 has so few bits that its product with `n` is exact.
    let (high, low) = select_by_precision(
        x,
        (0.693359375, -2.1219444005469058e-4),
        (0.6931471803691238, 1.9082149292705877e-10),
    );
    let n = x.mul_add(x.splat_like(LOG2_E), get_rounding_constant(x)) - get_rounding_constant(x);
    let r = n.mul_add(x.splat_like(-low), n.mul_add(x.splat_like(-high), x));
    (
        n,
        (r * r).mul_add(r.polynomial(&EXPM1[..select_by_precision(x, 6, 12)]), r),
    )
}

#[inline(always)]
pub fn exp<S: Simd, V: Floats<S>>(x: V) -> V {
    let limit = V::Element::EXPONENT_BIAS;
    let (n, p) = split_exp(x.at_least(-limit).at_most(limit));
    // Scaling in two steps reaches both infinity and the subnormals.
    let half = n.mul_add(x.splat_like(0.5), get_rounding_constant(x));
    let rest = n - (half - get_rounding_constant(x)) + get_rounding_constant(x);
    p.mul_add(power_of_two(half), power_of_two(half)) * power_of_two(rest)
}

/// Computes `exp(x) - 1` for `x` in [-80, 80].
#[inline(always)]
fn expm1_in_range<S: Simd, V: Floats<S>>(x: V) -> V {
    let (n, p) = split_exp(x);
    let scale = power_of_two(n + get_rounding_constant(x));
    scale.mul_add(p, scale - x.splat_like(1.0))
}

#[inline(always)]
pub fn expm1<S: Simd, V: Floats<S>>(x: V) -> V {
    let in_range_value = expm1_in_range(x.at_least(-80.0).at_most(80.0)).copysign(x);
    let large = x.simd_gt(x.splat_like(80.0));
    if large.any_true() {
        large.select(exp(x), in_range_value)
    } else {
        in_range_value
    }
}

/// The integer `e` and the `f` near 0 for which a normal positive `x` is `2^e (1 + f)`.
#[inline(always)]
fn split_normal<S: Simd, V: Floats<S>>(x: V) -> (V, V) {
    let mantissa = V::Element::MANTISSA_BITS;
    let one = x.splat_like(1.0);
    let bits = x.to_bits() + one.to_bits();
    let mantissa_scale = x.splat_like((1u64 << mantissa) as f64);
    let exponent = (bits - x.splat_like(FRAC_1_SQRT_2).to_bits()) >> mantissa;
    let e = V::from_bits(exponent | mantissa_scale.to_bits())
        - (mantissa_scale + x.splat_like(V::Element::EXPONENT_BIAS));
    (e, V::from_bits(bits - (exponent << mantissa)) - one)
}

/// The integer `e` and the `m` near 0 for which `ln(x) = e ln(2) + m`. Outside the finite positive
/// numbers, `m` alone is the answer.
#[inline(always)]
fn split_log<S: Simd, V: Floats<S>>(x: V) -> (V, V) {
    let subnormal = x.simd_lt(V::splat(x.token(), V::Element::min_positive_value()));
    let (e, f) = split_normal(subnormal.select(x * x.splat_like((1u64 << 60) as f64), x));
    let e = subnormal.select(e - x.splat_like(60.0), e);
    // ln(1 + f) = 2 atanh(s), arranged so that its leading term, f, is exact.
    let s = f / (f + x.splat_like(2.0));
    let tail = (s * s).polynomial(&ATANH[..select_by_precision(x, 4, 10)]) * (s * s);
    let m = s.mul_add(tail + tail - f, f);
    let non_positive_result = x
        .simd_eq(x.splat_like(0.0))
        .select(x.splat_like(f64::NEG_INFINITY), x.splat_like(f64::NAN));
    let m = x.simd_lt(x.splat_like(f64::INFINITY)).select(m, x);
    (
        e,
        x.simd_le(x.splat_like(0.0)).select(non_positive_result, m),
    )
}

/// `x^y` for finite positive `x`, with about ten digits. That is enough to round to `f32`.
#[inline(always)]
pub(super) fn pow_low_precision<S: Simd, V: Floats<S>>(x: V, y: V) -> V {
    let (e, f) = split_normal(x);
    let s = f / (f + x.splat_like(2.0));
    let half_log = (s * s * s).mul_add((s * s).polynomial(&ATANH[..5]), s);
    let exponent = (y * half_log.mul_add(x.splat_like(2.0 * LOG2_E), e))
        .clamp(x.splat_like(-200.0), x.splat_like(200.0));
    let rounded = exponent + get_rounding_constant(x);
    let r = (exponent - (rounded - get_rounding_constant(x))) * x.splat_like(LN_2);
    (r * r)
        .mul_add(r.polynomial(&EXPM1[..6]), r)
        .mul_add(power_of_two(rounded), power_of_two(rounded))
}

#[inline(always)]
pub fn log<S: Simd, V: Floats<S>>(x: V) -> V {
    let (e, m) = split_log(x);
    e.mul_add(x.splat_like(LN_2), m)
}

#[inline(always)]
pub fn log2<S: Simd, V: Floats<S>>(x: V) -> V {
    let (e, m) = split_log(x);
    m.mul_add(x.splat_like(LOG2_E), e)
}

#[inline(always)]
pub fn log10<S: Simd, V: Floats<S>>(x: V) -> V {
    log(x) * x.splat_like(LOG10_E)
}

#[inline(always)]
pub fn log1p<S: Simd, V: Floats<S>>(x: V) -> V {
    let sum = x + x.splat_like(1.0);
    let rounding_error = (x - (sum - x.splat_like(1.0))) / sum;
    (log(sum)
        + rounding_error
            .is_nan()
            .select(x.splat_like(0.0), rounding_error))
    .copysign(x)
}

/// `sin(x)` and `cos(x)`, for `x` within the range that [`fix_large_arguments`] checks.
#[inline(always)]
fn sine_and_cosine<S: Simd, V: Floats<S>>(x: V) -> (V, V) {
    // Cody-Waite range reduction: the parts sum to pi / 2, and the products of all but the last
    // with the quadrant count are exact.
    let parts = select_by_precision(
        x,
        [
            1.5703125,
            4.837512969970703e-4,
            7.549533620476723e-8,
            2.5633440682570896e-12,
        ],
        [
            1.5707963267341256,
            6.077100506303966e-11,
            2.0222662487111665e-21,
            8.4784276603689e-32,
        ],
    );
    let rounding_constant = x.splat_like((3u64 << (V::Element::MANTISSA_BITS - 1)) as f64);
    let rounded = x.mul_add(x.splat_like(FRAC_2_PI), rounding_constant);
    let mut r = x;
    for part in parts {
        r = (rounded - rounding_constant).mul_add(x.splat_like(-part), r);
    }
    let z = r * r;
    let sine = (-z * r).mul_add(z.polynomial(&SINE[..select_by_precision(x, 4, 8)]), r);
    let cosine = (-z).mul_add(
        z.polynomial(&COSINE[..select_by_precision(x, 5, 8)]),
        x.splat_like(1.0),
    );
    // The two low bits of `rounded` give the quadrant. Each is moved to the sign bit in turn.
    let sign_shift = 8 * size_of::<V::Element>() as u32 - 1;
    let odd = rounded.to_bits() << sign_shift;
    let sign_flip = rounded.to_bits() >> 1u32 << sign_shift;
    let swapped = V::from_bits(odd).is_sign_negative();
    let (sine, cosine) = (swapped.select(cosine, sine), swapped.select(sine, cosine));
    (
        V::from_bits(sine.to_bits() ^ sign_flip),
        V::from_bits(cosine.to_bits() ^ sign_flip ^ odd),
    )
}

/// Keeps `fast_result` where the range reduction is exact, and calls `exact` for the other lanes.
#[inline(always)]
fn fix_large_arguments<S: Simd, V: Floats<S>>(
    x: V,
    mut fast_result: V,
    exact: fn(V::Element) -> V::Element,
) -> V {
    let is_out_of_range = x
        .abs()
        .simd_gt(x.splat_like(select_by_precision(x, 8e3, 1e6)));
    if is_out_of_range.any_true() {
        for lane in (0..V::LEN).filter(|&lane| is_out_of_range.test(lane)) {
            fast_result[lane] = exact(x[lane]);
        }
    }
    fast_result
}

#[inline(always)]
pub fn sin<S: Simd, V: Floats<S>>(x: V) -> V {
    fix_large_arguments(x, sine_and_cosine(x).0, V::Element::sin)
}

#[inline(always)]
pub fn cos<S: Simd, V: Floats<S>>(x: V) -> V {
    fix_large_arguments(x, sine_and_cosine(x).1, V::Element::cos)
}

#[inline(always)]
pub fn tan<S: Simd, V: Floats<S>>(x: V) -> V {
    let (sine, cosine) = sine_and_cosine(x);
    fix_large_arguments(x, sine / cosine, V::Element::tan)
}

/// The angle of the point `(x_coordinate, y_coordinate)` in the first quadrant.
#[inline(always)]
fn compute_angle<S: Simd, V: Floats<S>>(y_coordinate: V, x_coordinate: V) -> V {
    let is_above_upper_bound =
        y_coordinate.simd_gt(x_coordinate * x_coordinate.splat_like(SQRT_2 + 1.0));
    let is_above_lower_bound =
        y_coordinate.simd_gt(x_coordinate * x_coordinate.splat_like(SQRT_2 - 1.0));
    let t = is_above_upper_bound.select(
        -x_coordinate,
        is_above_lower_bound.select(y_coordinate - x_coordinate, y_coordinate),
    ) / is_above_upper_bound.select(
        y_coordinate,
        is_above_lower_bound.select(y_coordinate + x_coordinate, x_coordinate),
    );
    let base = is_above_upper_bound.select(
        t.splat_like(FRAC_PI_2),
        is_above_lower_bound.select(t.splat_like(FRAC_PI_4), t.splat_like(0.0)),
    );
    base + (-t * t * t).mul_add(
        (t * t).polynomial(&ATAN[..select_by_precision(t, 8, 19)]),
        t,
    )
}

#[inline(always)]
pub fn atan<S: Simd, V: Floats<S>>(x: V) -> V {
    compute_angle(x.abs(), x.splat_like(1.0)).copysign(x)
}

#[inline(always)]
pub fn atan2<S: Simd, V: Floats<S>>(y_coordinate: V, x_coordinate: V) -> V {
    // Dividing first keeps large operands from overflowing. Equal zeros and infinities give NaN
    // here.
    let slope = y_coordinate.abs() / x_coordinate.abs();
    let one = y_coordinate.splat_like(1.0);
    let equal_magnitude_slope = y_coordinate
        .simd_eq(y_coordinate.splat_like(0.0))
        .select(y_coordinate.abs(), one);
    let acute = compute_angle(
        y_coordinate
            .abs()
            .simd_eq(x_coordinate.abs())
            .select(equal_magnitude_slope, slope),
        one,
    );
    x_coordinate
        .is_sign_negative()
        .select(y_coordinate.splat_like(2.0 * FRAC_PI_2) - acute, acute)
        .copysign(y_coordinate)
}

#[inline(always)]
pub fn asin<S: Simd, V: Floats<S>>(x: V) -> V {
    compute_angle(
        x.abs(),
        ((x.splat_like(1.0) - x) * (x.splat_like(1.0) + x)).sqrt(),
    )
    .copysign(x)
}

#[inline(always)]
pub fn acos<S: Simd, V: Floats<S>>(x: V) -> V {
    let acute = compute_angle(
        ((x.splat_like(1.0) - x) * (x.splat_like(1.0) + x)).sqrt(),
        x.abs(),
    );
    x.simd_lt(x.splat_like(0.0))
        .select(x.splat_like(2.0 * FRAC_PI_2) - acute, acute)
}

#[inline(always)]
pub fn cosh<S: Simd, V: Floats<S>>(x: V) -> V {
    // The square root of the exponential stays finite wherever the result does.
    let root = exp(x.abs() * x.splat_like(0.5));
    let half = root * x.splat_like(0.5) * root;
    half + x.splat_like(0.25) / half
}

#[inline(always)]
pub fn sinh<S: Simd, V: Floats<S>>(x: V) -> V {
    let exp_minus_one = expm1_in_range(x.abs().at_most(40.0));
    let in_range_value =
        (exp_minus_one + exp_minus_one / (exp_minus_one + x.splat_like(1.0))) * x.splat_like(0.5);
    let large = x.abs().simd_gt(x.splat_like(40.0));
    if large.any_true() {
        large.select(cosh(x), in_range_value)
    } else {
        in_range_value
    }
    .copysign(x)
}

#[inline(always)]
pub fn tanh<S: Simd, V: Floats<S>>(x: V) -> V {
    let exp_minus_one = expm1_in_range((x + x).abs().at_most(80.0));
    (exp_minus_one / (exp_minus_one + x.splat_like(2.0))).copysign(x)
}

/// `log1p(in_range_value)`, or `ln(2x)` where `x` is too large to square.
#[inline(always)]
fn inverse_hyperbolic<S: Simd, V: Floats<S>>(x: V, in_range_value: V) -> V {
    let large = x.simd_gt(x.splat_like(1e18));
    log1p(large.select(x, in_range_value)) + large.select(x.splat_like(LN_2), x.splat_like(0.0))
}

#[inline(always)]
pub fn asinh<S: Simd, V: Floats<S>>(x: V) -> V {
    let magnitude = x.abs();
    let one = x.splat_like(1.0);
    inverse_hyperbolic(
        magnitude,
        magnitude + x * x / (one + x.mul_add(x, one).sqrt()),
    )
    .copysign(x)
}

#[inline(always)]
pub fn acosh<S: Simd, V: Floats<S>>(x: V) -> V {
    let excess = x - x.splat_like(1.0);
    inverse_hyperbolic(x, excess + excess.sqrt() * (x + x.splat_like(1.0)).sqrt())
}

#[inline(always)]
pub fn atanh<S: Simd, V: Floats<S>>(x: V) -> V {
    (log1p((x + x).abs() / (x.splat_like(1.0) - x.abs())) * x.splat_like(0.5)).copysign(x)
}

#[inline(always)]
pub fn relu<S: Simd, V: Floats<S>>(x: V) -> V {
    // As in Paddle, NaN gives 0.
    x.simd_gt(x.splat_like(0.0)).select(x, x.splat_like(0.0))
}

#[inline(always)]
pub fn clamp<S: Simd, V: Floats<S>>(x: V, upper_bound: f64) -> V {
    x.at_least(0.0).at_most(upper_bound)
}

#[inline(always)]
pub fn sigmoid<S: Simd, V: Floats<S>>(x: V) -> V {
    x.splat_like(1.0) / (x.splat_like(1.0) + exp(-x))
}

#[inline(always)]
pub fn silu<S: Simd, V: Floats<S>>(x: V) -> V {
    x / (x.splat_like(1.0) + exp(-x))
}

#[inline(always)]
pub fn hardswish<S: Simd, V: Floats<S>>(x: V) -> V {
    // The factor `x` propagates NaN, so the clamp does not need to.
    x * (x + x.splat_like(3.0))
        .max(x.splat_like(0.0))
        .min(x.splat_like(6.0))
        * x.splat_like(1.0 / 6.0)
}

#[inline(always)]
pub fn gelu_tanh<S: Simd, V: Floats<S>>(x: V) -> V {
    const SLOPE: f64 = -2.0 * 0.7978845608028654;
    x / (x.splat_like(1.0) + exp(x * (x * x).polynomial(&[SLOPE, SLOPE * 0.044715])))
}

/// Rounds to the nearest integer, and halves away from zero.
#[inline(always)]
pub fn round_half_away<S: Simd, V: Floats<S>>(x: V) -> V {
    // Adding a whole half would round the number just below it up to 1.
    let almost_half = 0.5 - 0.5f64.powi(V::Element::MANTISSA_BITS as i32 + 2);
    (x + x.splat_like(almost_half).copysign(x)).trunc()
}
