//! The interface through which fused elementwise formulas are built.

use crate::DType;

/// An elementwise op with its attributes. Code generated from the op files converts each op to its
/// variant here, so a missing variant or attribute is a compile error.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum ElementwiseFunction {
    Abs,
    Acos,
    Acosh,
    Add,
    Asin,
    Asinh,
    Atan,
    Atan2,
    Atanh,
    BitwiseAnd,
    BitwiseNot,
    BitwiseOr,
    BitwiseXor,
    Ceil,
    Conj,
    Copysign,
    Cos,
    Cosh,
    Digamma,
    Divide,
    Equal,
    Erf,
    Erfinv,
    Exp,
    Expm1,
    Floor,
    FloorDivide,
    Fmax,
    Fmin,
    Gammaincc,
    Gelu { approximate: bool },
    GreaterEqual,
    GreaterThan,
    Hardswish,
    I0e,
    I1e,
    Imag,
    Isfinite,
    Isinf,
    Isnan,
    LessEqual,
    LessThan,
    Lgamma,
    Log,
    Log10,
    Log1p,
    Log2,
    Maximum,
    Minimum,
    Multiply,
    Neg,
    NotEqual,
    Pow,
    Real,
    Relu,
    Remainder,
    Rint,
    RoundHalfAway,
    Rsqrt,
    ShiftLeft,
    ShiftRight,
    Sigmoid,
    Sign,
    Silu,
    Sin,
    Sinh,
    Sqrt,
    Subtract,
    Tan,
    Tanh,
    Trunc,
    TruncDivide,
    Where,
    Zeta,
}

/// Builds a function of one element of each input. Each back end implements it.
pub trait FormulaWriter: Default {
    /// An input, a constant or an intermediate result.
    type Term: Copy;

    /// Adds an input. Inputs come before all other terms.
    fn add_input(&mut self, dtype: DType) -> Self::Term;
    /// Adds a constant, given the bytes of one element.
    fn add_constant(&mut self, dtype: DType, element: &[u8]) -> Self::Term;
    /// Adds a conversion.
    fn add_cast(&mut self, term: Self::Term, to: DType) -> Self::Term;
    /// Adds a call of `function`. Returns `None` if the back end lacks it for these dtypes.
    fn add_call(
        &mut self,
        function: ElementwiseFunction,
        args: &[Self::Term],
    ) -> Option<Self::Term>;
}
