//! The loop for each elementwise function and dtype.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use fearless_simd::prelude::*;
use num_complex::Complex;
use num_traits::{PrimInt, WrappingAdd, WrappingMul, WrappingSub};
use sampan_types::ElementwiseFunction::{self, *};

use super::loops::{Loop, map};
use crate::math::{self, Vector, for_each_vector, load, store};
use crate::reduce::{is_nan, select_max, select_min};
use crate::{DType, Float, Isa, special};

pub struct ElementLoop {
    pub run: Loop,
    pub result: DType,
    /// The cost of one element, relative to copying it.
    pub cost: usize,
}

const LOW_COST: usize = 1;
const HIGH_COST: usize = 8;

pub fn find_loop(function: ElementwiseFunction, dtype: DType) -> Option<ElementLoop> {
    match dtype {
        DType::Bool => {
            find_bool_loop(function).or_else(|| find_ordered_loop::<u8>(function, dtype))
        }
        DType::U8 => find_integer_loop::<u8>(function, dtype),
        DType::I8 => find_integer_loop::<i8>(function, dtype),
        DType::I16 => find_integer_loop::<i16>(function, dtype),
        DType::I32 => find_integer_loop::<i32>(function, dtype),
        DType::I64 => find_integer_loop::<i64>(function, dtype),
        DType::F32 => find_float_loop::<f32>(function, dtype),
        DType::F64 => find_float_loop::<f64>(function, dtype),
        DType::C64 => find_complex_loop::<f32>(function, dtype, DType::F32),
        DType::C128 => find_complex_loop::<f64>(function, dtype, DType::F64),
        DType::F16 | DType::BF16 => None,
    }
}

#[inline(always)]
fn zip<T: Pod, R: Pod>(
    isa: Isa,
    [x, y, _]: [&[u8]; 3],
    out: &mut [u8],
    compute: impl Fn(T, T) -> R,
) -> bool {
    let x = cast_slice::<_, T>(x);
    let y = cast_slice::<_, T>(y);
    let out = cast_slice_mut::<_, R>(out);
    with_simd!(
        isa,
        |_simd| for ((out, &x), &y) in out.iter_mut().zip(x).zip(y) {
            *out = compute(x, y);
        }
    );
    true
}

/// Creates the loop for a closure over elements.
macro_rules! element_loop {
    ($result:expr, |$x:ident: $ty:ty| $body:expr) => {
        ElementLoop {
            run: |isa, [x, ..], out| map(isa, x, out, |$x: $ty| $body),
            result: $result,
            cost: LOW_COST,
        }
    };
    ($result:expr, |$x:ident: $ty:ty, $y:ident| $body:expr) => {
        ElementLoop {
            run: |isa, args, out| zip(isa, args, out, |$x: $ty, $y| $body),
            result: $result,
            cost: LOW_COST,
        }
    };
}

fn select<T: Pod>(isa: Isa, [condition, x, y]: [&[u8]; 3], out: &mut [u8]) -> bool {
    let x = cast_slice::<_, T>(x);
    let y = cast_slice::<_, T>(y);
    let out = cast_slice_mut::<_, T>(out);
    with_simd!(isa, |_simd| for (((out, &condition_value), &x), &y) in
        out.iter_mut().zip(condition).zip(x).zip(y)
    {
        *out = std::hint::select_unpredictable(condition_value != 0, x, y);
    });
    true
}

fn find_generic_loop<T: Pod + PartialEq>(
    function: ElementwiseFunction,
    dtype: DType,
) -> Option<ElementLoop> {
    Some(match function {
        Equal => element_loop!(DType::Bool, |x: T, y| u8::from(x == y)),
        NotEqual => element_loop!(DType::Bool, |x: T, y| u8::from(x != y)),
        Where => ElementLoop {
            run: select::<T>,
            result: dtype,
            cost: LOW_COST,
        },
        _ => return None,
    })
}

fn find_ordered_loop<T: Pod + PartialOrd>(
    function: ElementwiseFunction,
    dtype: DType,
) -> Option<ElementLoop> {
    Some(match function {
        LessThan => element_loop!(DType::Bool, |x: T, y| u8::from(x < y)),
        LessEqual => element_loop!(DType::Bool, |x: T, y| u8::from(x <= y)),
        GreaterThan => element_loop!(DType::Bool, |x: T, y| u8::from(x > y)),
        GreaterEqual => element_loop!(DType::Bool, |x: T, y| u8::from(x >= y)),
        Maximum => element_loop!(dtype, |x: T, y| select_max(x, y)),
        Minimum => element_loop!(dtype, |x: T, y| select_min(x, y)),
        Fmax => element_loop!(dtype, |x: T, y| if x >= y || is_nan(y) { x } else { y }),
        Fmin => element_loop!(dtype, |x: T, y| if x <= y || is_nan(y) { x } else { y }),
        _ => return find_generic_loop::<T>(function, dtype),
    })
}

fn find_bool_loop(function: ElementwiseFunction) -> Option<ElementLoop> {
    Some(match function {
        Add | BitwiseOr => element_loop!(DType::Bool, |x: u8, y| u8::from(x | y != 0)),
        Multiply | BitwiseAnd => element_loop!(DType::Bool, |x: u8, y| u8::from(x.min(y) != 0)),
        BitwiseXor => element_loop!(DType::Bool, |x: u8, y| u8::from((x != 0) != (y != 0))),
        BitwiseNot => element_loop!(DType::Bool, |x: u8| u8::from(x == 0)),
        _ => return None,
    })
}

trait Integer: Pod + PrimInt + WrappingAdd + WrappingSub + WrappingMul {
    #[inline(always)]
    fn wrapping_negate(self) -> Self {
        Self::zero().wrapping_sub(&self)
    }

    /// Returns the truncated quotient, whether flooring decrements it, and the floored remainder.
    #[inline(always)]
    fn divide_with_remainder(self, divisor: Self) -> (Self, bool, Self) {
        // Division fails only for 0, which the caller reports, and where the quotient wraps.
        let quotient = self.checked_div(&divisor).unwrap_or(self);
        let remainder = self.wrapping_sub(&quotient.wrapping_mul(&divisor));
        let rounds_down =
            !remainder.is_zero() && (remainder < Self::zero()) != (divisor < Self::zero());
        (
            quotient,
            rounds_down,
            if rounds_down {
                remainder.wrapping_add(&divisor)
            } else {
                remainder
            },
        )
    }

    /// Returns `self` as a count of bits, unless a shift by it would leave none.
    #[inline(always)]
    fn get_shift_count(self) -> Option<usize> {
        self.to_usize()
            .filter(|&count| count < 8 * size_of::<Self>())
    }

    fn power(self, exponent: Self) -> Self {
        let (one, minus_one) = (Self::one(), Self::one().wrapping_negate());
        if exponent < Self::zero() && self != one && self != minus_one {
            return Self::zero();
        }
        let mut power = one;
        let mut square = self;
        let mut bits = exponent;
        while !bits.is_zero() {
            power = if (bits & one).is_zero() {
                power
            } else {
                power.wrapping_mul(&square)
            };
            square = square.wrapping_mul(&square);
            bits = bits.unsigned_shr(1);
        }
        power
    }
}

impl<T: Pod + PrimInt + WrappingAdd + WrappingSub + WrappingMul> Integer for T {}

fn find_integer_loop<T: Integer>(
    function: ElementwiseFunction,
    dtype: DType,
) -> Option<ElementLoop> {
    macro_rules! division {
        (|$parts:pat_param| $body:expr) => {
            ElementLoop {
                run: |isa, args, out| {
                    let pick = |$parts: (T, bool, T)| $body;
                    !cast_slice(args[1]).contains(&T::zero())
                        && zip(isa, args, out, |x: T, y| pick(x.divide_with_remainder(y)))
                },
                result: dtype,
                cost: HIGH_COST,
            }
        };
    }
    Some(match function {
        Add => element_loop!(dtype, |x: T, y| x.wrapping_add(&y)),
        Subtract => element_loop!(dtype, |x: T, y| x.wrapping_sub(&y)),
        Multiply => element_loop!(dtype, |x: T, y| x.wrapping_mul(&y)),
        TruncDivide => division!(|(quotient, _, _)| quotient),
        FloorDivide => {
            division!(|(quotient, rounds_down, _)| if rounds_down {
                quotient - T::one()
            } else {
                quotient
            })
        }
        Remainder => division!(|(_, _, remainder)| remainder),
        Pow => ElementLoop {
            cost: HIGH_COST,
            ..element_loop!(dtype, |x: T, y| x.power(y))
        },
        BitwiseAnd => element_loop!(dtype, |x: T, y| x & y),
        BitwiseOr => element_loop!(dtype, |x: T, y| x | y),
        BitwiseXor => element_loop!(dtype, |x: T, y| x ^ y),
        BitwiseNot => element_loop!(dtype, |x: T| !x),
        ShiftLeft => element_loop!(dtype, |x: T, y| y
            .get_shift_count()
            .map_or(T::zero(), |count| x << count)),
        ShiftRight => element_loop!(dtype, |x: T, y| {
            let sign_bits = if x < T::zero() { !T::zero() } else { T::zero() };
            y.get_shift_count().map_or(sign_bits, |count| x >> count)
        }),
        Neg => element_loop!(dtype, |x: T| x.wrapping_negate()),
        Abs => element_loop!(dtype, |x: T| if x < T::zero() {
            x.wrapping_negate()
        } else {
            x
        }),
        Relu => element_loop!(dtype, |x: T| x.max(T::zero())),
        Sign => {
            element_loop!(dtype, |x: T| if x < T::zero() {
                T::one().wrapping_negate()
            } else {
                x.min(T::one())
            })
        }
        Floor | Ceil | Trunc | Rint => element_loop!(dtype, |x: T| x),
        _ => return find_ordered_loop::<T>(function, dtype),
    })
}

fn find_float_loop<T: Float>(function: ElementwiseFunction, dtype: DType) -> Option<ElementLoop> {
    /// Creates the loop for an expression over SIMD vectors.
    macro_rules! vector_loop {
        ($cost:expr, |$($arg:ident),+| $body:expr) => {{
            #[inline(always)]
            fn run<T: Float, S: Simd>(simd: S, args: [&[u8]; 3], out: &mut [u8]) -> bool {
                let out = cast_slice_mut::<_, T>(out);
let [$($arg,)+ ..] = args;
                $(let $arg = &cast_slice::<_, T>($arg)[..out.len()];)+
                for_each_vector!(out.len(), Vector::<T, S>::LEN, |offset| {
                    $(let $arg = load(simd, $arg, offset, T::one());)+
                    store::<T, S>($body, out, offset);
                });
                true
            }
            ElementLoop { run: |isa, args, out| with_simd!(isa, |simd| run::<T, _>(simd, args, out)), result: dtype, cost: $cost }
        }};
    }
    /// Creates the loop for a function that is computed in `f64`.
    macro_rules! special_loop {
        ($function:path, $x:ident $(, $y:ident)?) => {
            ElementLoop {
                cost: 16 * HIGH_COST,
                ..element_loop!(dtype, |$x: T $(, $y)?| T::of($function($x.widen() $(, $y.widen())?)))
            }
        };
    }
    Some(match function {
        Add => element_loop!(dtype, |x: T, y| x + y),
        Subtract => element_loop!(dtype, |x: T, y| x - y),
        Multiply => element_loop!(dtype, |x: T, y| x * y),
        Divide => element_loop!(dtype, |x: T, y| x / y),
        TruncDivide => vector_loop!(LOW_COST, |x, y| (x / y).trunc()),
        FloorDivide => ElementLoop {
            cost: HIGH_COST,
            ..element_loop!(dtype, |x: T, y| compute_divmod(x, y).0)
        },
        Remainder => ElementLoop {
            cost: HIGH_COST,
            ..element_loop!(dtype, |x: T, y| compute_divmod(x, y).1)
        },
        Atan2 => vector_loop!(HIGH_COST, |x, y| math::atan2(x, y)),
        Pow => vector_loop!(4 * HIGH_COST, |x, y| <T as Float>::pow::<S>(x, y)),
        Neg => element_loop!(dtype, |x: T| -x),
        Abs => element_loop!(dtype, |x: T| x.abs()),
        Sign => {
            element_loop!(dtype, |x: T| if x.abs() > T::zero() {
                T::one().copysign(x)
            } else {
                x.abs()
            })
        }
        Floor => vector_loop!(LOW_COST, |x| x.floor()),
        Ceil => vector_loop!(LOW_COST, |x| x.ceil()),
        Trunc => vector_loop!(LOW_COST, |x| x.trunc()),
        Rint => vector_loop!(LOW_COST, |x| x.round_ties_even()),
        RoundHalfAway => vector_loop!(LOW_COST, |x| math::round_half_away(x)),
        Copysign => element_loop!(dtype, |x: T, y| x.copysign(y)),
        Lgamma => special_loop!(libm::lgamma, x),
        Digamma => special_loop!(special::digamma, x),
        Erfinv => special_loop!(special::erfinv, x),
        I0e => special_loop!(special::i0e, x),
        I1e => special_loop!(special::i1e, x),
        Zeta => special_loop!(special::zeta, x, y),
        Gammaincc => special_loop!(special::gammaincc, x, y),
        Sqrt => vector_loop!(2 * LOW_COST, |x| x.sqrt()),
        Rsqrt => vector_loop!(4 * LOW_COST, |x| x.sqrt().recip()),
        Relu => vector_loop!(LOW_COST, |x| math::relu(x)),
        Hardswish => vector_loop!(LOW_COST, |x| math::hardswish(x)),
        Erf => vector_loop!(HIGH_COST, |x| T::erf::<S>(x)),
        Gelu { approximate: false } => vector_loop!(HIGH_COST, |x| T::gelu::<S>(x)),
        Isnan => element_loop!(DType::Bool, |x: T| u8::from(x.is_nan())),
        Isinf => element_loop!(DType::Bool, |x: T| u8::from(x.is_infinite())),
        Isfinite => element_loop!(DType::Bool, |x: T| u8::from(x.is_finite())),
        Exp => vector_loop!(HIGH_COST, |x| math::exp(x)),
        Expm1 => vector_loop!(HIGH_COST, |x| math::expm1(x)),
        Log => vector_loop!(HIGH_COST, |x| math::log(x)),
        Log2 => vector_loop!(HIGH_COST, |x| math::log2(x)),
        Log10 => vector_loop!(HIGH_COST, |x| math::log10(x)),
        Log1p => vector_loop!(HIGH_COST, |x| math::log1p(x)),
        Sin => vector_loop!(HIGH_COST, |x| math::sin(x)),
        Cos => vector_loop!(HIGH_COST, |x| math::cos(x)),
        Tan => vector_loop!(HIGH_COST, |x| math::tan(x)),
        Asin => vector_loop!(HIGH_COST, |x| math::asin(x)),
        Acos => vector_loop!(HIGH_COST, |x| math::acos(x)),
        Atan => vector_loop!(HIGH_COST, |x| math::atan(x)),
        Sinh => vector_loop!(HIGH_COST, |x| math::sinh(x)),
        Cosh => vector_loop!(HIGH_COST, |x| math::cosh(x)),
        Tanh => vector_loop!(HIGH_COST, |x| math::tanh(x)),
        Asinh => vector_loop!(HIGH_COST, |x| math::asinh(x)),
        Acosh => vector_loop!(HIGH_COST, |x| math::acosh(x)),
        Atanh => vector_loop!(HIGH_COST, |x| math::atanh(x)),
        Sigmoid => vector_loop!(HIGH_COST, |x| math::sigmoid(x)),
        Silu => vector_loop!(HIGH_COST, |x| math::silu(x)),
        Gelu { approximate: true } => vector_loop!(HIGH_COST, |x| math::gelu_tanh(x)),
        _ => return find_ordered_loop::<T>(function, dtype),
    })
}

/// Python's `divmod`.
#[inline(always)]
fn compute_divmod<T: Float>(x: T, y: T) -> (T, T) {
    let remainder = x % y;
    let rounds_down = !remainder.is_zero() && (remainder < T::zero()) != (y < T::zero());
    let quotient = ((x - remainder) / y).round() - if rounds_down { T::one() } else { T::zero() };
    let remainder = if rounds_down {
        remainder + y
    } else {
        remainder
    };
    (
        if y.is_zero() { x / y } else { quotient },
        remainder.copysign(y),
    )
}

fn find_complex_loop<T: Float>(
    function: ElementwiseFunction,
    dtype: DType,
    real: DType,
) -> Option<ElementLoop> {
    Some(match function {
        Add => element_loop!(dtype, |x: Complex<T>, y| x + y),
        Subtract => element_loop!(dtype, |x: Complex<T>, y| x - y),
        Multiply => element_loop!(dtype, |x: Complex<T>, y| x * y),
        Divide => element_loop!(dtype, |x: Complex<T>, y| {
            // Scaling keeps the square of the divisor's magnitude in range.
            let size = y.re.abs().max(y.im.abs());
            x.unscale(size) / y.unscale(size)
        }),
        Neg => element_loop!(dtype, |x: Complex<T>| -x),
        Conj => element_loop!(dtype, |x: Complex<T>| x.conj()),
        Abs => ElementLoop {
            cost: HIGH_COST,
            ..element_loop!(real, |x: Complex<T>| x.norm())
        },
        Real => element_loop!(real, |x: Complex<T>| x.re),
        Imag => element_loop!(real, |x: Complex<T>| x.im),
        _ => return find_generic_loop::<Complex<T>>(function, dtype),
    })
}
