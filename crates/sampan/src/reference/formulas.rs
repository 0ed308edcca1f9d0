//! The elementwise ops, as scalar functions.

use std::cmp::Ordering;
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, LN_2, LN_10};

use num_complex::Complex64;
use sampan_cpu::special;
use sampan_ir::Scalar::{self, Bool, Complex, Float, Int};
use sampan_ir::{Combiner, Result, Tensor, Value, require};

use super::frame::{Frame, build, get_element};

pub const DIVISION_BY_ZERO: &str = "an integer was divided by zero";

type ScalarResult = Result<Scalar>;

/// Evaluates `formula` for each element of the result.
pub fn apply(
    frame: &Frame,
    formula: impl Fn(&dyn Fn(Value) -> Scalar) -> ScalarResult,
) -> Result<Tensor> {
    build(&frame.results[0], |index| {
        formula(&|value| get_element(frame.get(value), index))
    })
}

fn apply_arithmetic(
    x: Scalar,
    y: Scalar,
    int: fn(i64, i64) -> i64,
    float: fn(f64, f64) -> f64,
    complex: fn(Complex64, Complex64) -> Complex64,
) -> ScalarResult {
    Ok(match x {
        Bool(_) | Int(_) => Int(int(x.to_int(), y.to_int())),
        Float(x) => Float(float(x, y.to_float())),
        Complex(x) => Complex(complex(x, y.to_complex())),
    })
}

pub fn add(x: Scalar, y: Scalar) -> ScalarResult {
    apply_arithmetic(x, y, i64::wrapping_add, |x, y| x + y, |x, y| x + y)
}

pub fn subtract(x: Scalar, y: Scalar) -> ScalarResult {
    apply_arithmetic(x, y, i64::wrapping_sub, |x, y| x - y, |x, y| x - y)
}

pub fn multiply(x: Scalar, y: Scalar) -> ScalarResult {
    apply_arithmetic(x, y, i64::wrapping_mul, |x, y| x * y, |x, y| x * y)
}

pub fn divide(x: Scalar, y: Scalar) -> ScalarResult {
    require!(y != Int(0), "{DIVISION_BY_ZERO}");
    apply_arithmetic(x, y, i64::wrapping_div, |x, y| x / y, |x, y| x / y)
}

pub fn trunc_divide(x: Scalar, y: Scalar) -> ScalarResult {
    trunc(divide(x, y)?)
}

pub fn remainder(x: Scalar, y: Scalar) -> ScalarResult {
    divide(x, y)?;
    let rest = if let (Int(x), Int(y)) = (x, y) {
        Int(x.wrapping_rem(y))
    } else {
        Float(x.to_float() % y.to_float())
    };
    match rest {
        _ if rest.to_float() * y.to_float().signum() < 0.0 => add(rest, y),
        Float(rest) => Ok(Float(rest.copysign(y.to_float()))),
        _ => Ok(rest),
    }
}

pub fn floor_divide(x: Scalar, y: Scalar) -> ScalarResult {
    let quotient = divide(x, y)?;
    let rest = remainder(x, y)?;
    Ok(match (x, y) {
        (Int(x), Int(y)) => {
            Int(quotient.to_int() - i64::from(rest.to_bool() && (x < 0) != (y < 0)))
        }
        _ if !y.to_bool() => quotient,
        _ if y.to_float().is_infinite() && rest.to_float().is_infinite() => Float(-1.0),
        _ => Float(((x.to_float() - rest.to_float()) / y.to_float()).round()),
    })
}

pub fn pow(x: Scalar, y: Scalar) -> ScalarResult {
    let int = |base: i64, exponent: i64| match exponent {
        ..0 if base.unsigned_abs() != 1 => 0,
        _ => (0..64).rev().fold(1i64, |power, bit| {
            power
                .wrapping_mul(power)
                .wrapping_mul(if exponent >> bit & 1 == 1 { base } else { 1 })
        }),
    };
    apply_arithmetic(x, y, int, f64::powf, Complex64::powc)
}

pub fn atan2(x: Scalar, y: Scalar) -> ScalarResult {
    Ok(Float(x.to_float().atan2(y.to_float())))
}

fn compare_scalars(x: Scalar, y: Scalar) -> Option<Ordering> {
    match (x, y) {
        (Int(x), Int(y)) => Some(x.cmp(&y)),
        (Complex(x), Complex(y)) => (x == y).then_some(Ordering::Equal),
        _ => x.to_float().partial_cmp(&y.to_float()),
    }
}

fn to_shift_count(count: Scalar) -> u32 {
    u32::try_from(count.to_int()).unwrap_or(u32::MAX)
}

macro_rules! binary {
    ($($name:ident: |$x:ident, $y:ident| $body:expr;)+) => {$(
        pub fn $name($x: Scalar, $y: Scalar) -> ScalarResult {
            Ok($body.into())
        }
    )+};
}

binary! {
    equal: |x, y| compare_scalars(x, y).is_some_and(Ordering::is_eq);
    not_equal: |x, y| compare_scalars(x, y).is_none_or(Ordering::is_ne);
    less_than: |x, y| compare_scalars(x, y).is_some_and(Ordering::is_lt);
    less_equal: |x, y| compare_scalars(x, y).is_some_and(Ordering::is_le);
    greater_than: |x, y| compare_scalars(x, y).is_some_and(Ordering::is_gt);
    greater_equal: |x, y| compare_scalars(x, y).is_some_and(Ordering::is_ge);
    maximum: |x, y| if x.to_float().is_nan() || compare_scalars(x, y).is_some_and(Ordering::is_ge) { x } else { y };
    minimum: |x, y| if x.to_float().is_nan() || compare_scalars(x, y).is_some_and(Ordering::is_le) { x } else { y };
    fmax: |x, y| if y.to_float().is_nan() || compare_scalars(x, y).is_some_and(Ordering::is_ge) { x } else { y };
    fmin: |x, y| if y.to_float().is_nan() || compare_scalars(x, y).is_some_and(Ordering::is_le) { x } else { y };
    bitwise_and: |x, y| x.to_int() & y.to_int();
    bitwise_or: |x, y| x.to_int() | y.to_int();
    bitwise_xor: |x, y| x.to_int() ^ y.to_int();
    shift_left: |x, y| x.to_int().unbounded_shl(to_shift_count(y));
    shift_right: |x, y| x.to_int().unbounded_shr(to_shift_count(y));
    copysign: |x, y| match x {
        Int(x) => Int(if (x < 0) == (y.to_int() < 0) { x } else { x.wrapping_neg() }),
        _ => Float(x.to_float().copysign(y.to_float())),
    };
    zeta: |x, y| special::zeta(x.to_float(), y.to_float());
    gammaincc: |x, y| special::gammaincc(x.to_float(), y.to_float());
}

pub fn combine(combiner: Combiner, x: Scalar, y: Scalar) -> ScalarResult {
    match combiner {
        Combiner::Product => multiply(x, y),
        Combiner::Max => maximum(x, y),
        Combiner::Min => minimum(x, y),
        Combiner::LogAddExp => Ok(Float(special::logaddexp(x.to_float(), y.to_float()))),
    }
}

pub fn select(condition: Scalar, x: Scalar, y: Scalar) -> ScalarResult {
    Ok(if condition.to_bool() { x } else { y })
}

macro_rules! unary {
    ($($name:ident: |$x:ident| $body:expr;)+) => {$(
        pub fn $name($x: Scalar) -> ScalarResult {
            Ok($body.into())
        }
    )+};
}

/// Rounds a float, and returns an integer unchanged.
fn apply_rounding(x: Scalar, round: fn(f64) -> f64) -> Scalar {
    if let Float(x) = x { Float(round(x)) } else { x }
}

/// Applies the real or the complex form of a function.
fn apply_real_or_complex(
    x: Scalar,
    real: fn(f64) -> f64,
    complex: fn(Complex64) -> Complex64,
) -> Scalar {
    if let Complex(z) = x {
        Complex(complex(z))
    } else {
        Float(real(x.to_float()))
    }
}

unary! {
    // Storing the result converts it.
    cast: |x| x;
    bitwise_not: |x| if let Bool(x) = x { Bool(!x) } else { Int(!x.to_int()) };
    neg: |x| if let Int(x) = x { Int(x.wrapping_neg()) } else { apply_real_or_complex(x, |x| -x, |z| -z) };
    abs: |x| if let Int(x) = x { Int(x.wrapping_abs()) } else { Float(x.to_complex().norm()) };
    sign: |x| if x.to_bool() { x.to_float().signum() } else { 0.0 };
    floor: |x| apply_rounding(x, f64::floor);
    ceil: |x| apply_rounding(x, f64::ceil);
    trunc: |x| apply_rounding(x, f64::trunc);
    rint: |x| apply_rounding(x, f64::round_ties_even);
    sqrt: |x| apply_real_or_complex(x, f64::sqrt, Complex64::sqrt);
    round_half_away: |x| x.to_float().round();
    lgamma: |x| libm::lgamma(x.to_float());
    digamma: |x| special::digamma(x.to_float());
    erfinv: |x| special::erfinv(x.to_float());
    i0e: |x| special::i0e(x.to_float());
    i1e: |x| special::i1e(x.to_float());
    rsqrt: |x| x.to_float().sqrt().recip();
    exp: |x| apply_real_or_complex(x, f64::exp, Complex64::exp);
    expm1: |x| apply_real_or_complex(x, f64::exp_m1, |z| z.exp() - 1.0);
    log: |x| apply_real_or_complex(x, f64::ln, Complex64::ln);
    log2: |x| apply_real_or_complex(x, f64::log2, |z| z.ln() / LN_2);
    log10: |x| apply_real_or_complex(x, f64::log10, |z| z.ln() / LN_10);
    log1p: |x| apply_real_or_complex(x, f64::ln_1p, |z| (z + 1.0).ln());
    erf: |x| libm::erf(x.to_float());
    sin: |x| apply_real_or_complex(x, f64::sin, Complex64::sin);
    cos: |x| apply_real_or_complex(x, f64::cos, Complex64::cos);
    tan: |x| apply_real_or_complex(x, f64::tan, Complex64::tan);
    asin: |x| apply_real_or_complex(x, f64::asin, Complex64::asin);
    acos: |x| apply_real_or_complex(x, f64::acos, Complex64::acos);
    atan: |x| apply_real_or_complex(x, f64::atan, Complex64::atan);
    sinh: |x| apply_real_or_complex(x, f64::sinh, Complex64::sinh);
    cosh: |x| apply_real_or_complex(x, f64::cosh, Complex64::cosh);
    tanh: |x| apply_real_or_complex(x, f64::tanh, Complex64::tanh);
    asinh: |x| apply_real_or_complex(x, libm::asinh, Complex64::asinh);
    acosh: |x| apply_real_or_complex(x, |x| if x < 1.0 { f64::NAN } else { libm::acosh(x) }, Complex64::acosh);
    atanh: |x| apply_real_or_complex(x, libm::atanh, Complex64::atanh);
    isnan: |x| x.to_complex().is_nan();
    isinf: |x| x.to_complex().re.is_infinite() || x.to_complex().im.is_infinite();
    isfinite: |x| x.to_complex().is_finite();
    real: |x| if let Complex(z) = x { Float(z.re) } else { x };
    imag: |x| x.to_complex().im;
    conj: |x| if let Complex(z) = x { Complex(z.conj()) } else { x };
    relu: |x| if x.to_float() > 0.0 { x } else { Int(0) };
    sigmoid: |x| apply_real_or_complex(x, |x| 1.0 / (1.0 + (-x).exp()), |z| 1.0 / (1.0 + (-z).exp()));
    silu: |x| x.to_float() * sigmoid(x)?.to_float();
    hardswish: |x| x.to_float() * (x.to_float() + 3.0).clamp(0.0, 6.0) / 6.0;
}

pub fn gelu(x: Scalar, approximate: bool) -> ScalarResult {
    let x = x.to_float();
    let gate = if approximate {
        (FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))).tanh()
    } else {
        libm::erf(x * FRAC_1_SQRT_2)
    };
    Ok(Float(0.5 * x * (1.0 + gate)))
}
