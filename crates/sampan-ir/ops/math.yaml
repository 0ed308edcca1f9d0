# Functions of one element.

- op: neg
  doc: The negation.
  args: Tensor x
  accepts: number
  shape: same_as(x)
  formula: neg
  backward:
    x: neg(grad)

- op: abs
  doc: The magnitude.
  args: Tensor x
  accepts: number
  shape: real_part(x)
  formula: abs
  backward:
    x: multiply(grad, sign(x))

- op: sign
  doc: One of -1, 0 and 1. NaN stays NaN.
  args: Tensor x
  accepts: real
  shape: same_as(x)
  formula: sign
  backward:
    x: 0

- op: square
  doc: The product of `x` with itself.
  args: Tensor x
  invoke: multiply(x, x)

- op: reciprocal
  doc: The quotient `1 / x`.
  args: Tensor x
  invoke: divide(1, x)

- op: floor
  doc: Rounds down.
  args: Tensor x
  accepts: real
  shape: same_as(x)
  formula: floor
  backward:
    x: 0

- op: ceil
  doc: Rounds up.
  args: Tensor x
  accepts: real
  shape: same_as(x)
  formula: ceil
  backward:
    x: 0

- op: trunc
  doc: Rounds toward zero.
  args: Tensor x
  accepts: real
  shape: same_as(x)
  formula: trunc
  backward:
    x: 0

- op: rint
  doc: Rounds to the nearest integer, halves to the even one.
  args: Tensor x
  accepts: real
  shape: same_as(x)
  formula: rint
  backward:
    x: 0

- op: round
  doc: Rounds to a number of decimals, halves to the even one.
  args: Tensor x, int decimals = 0
  accepts: real
  compose: round

- op: sqrt
  doc: The square root.
  args: Tensor x
  accepts: inexact
  promote: x
  traits: [integers_to_float]
  shape: same_as(x)
  formula: sqrt
  backward:
    x: divide(grad, add(out, out))

- op: rsqrt
  doc: The reciprocal of the square root.
  args: Tensor x
  accepts: float
  promote: x
  traits: [integers_to_float]
  shape: same_as(x)
  formula: rsqrt
  backward:
    x: multiply(multiply(grad, -0.5), pow(out, 3))

- op: exp
  doc: The exponential.
  args: Tensor x
  accepts: inexact
  promote: x
  traits: [integers_to_float]
  shape: same_as(x)
  formula: exp
  backward:
    x: multiply(grad, out)

- op: expm1
  doc: Computes `exp(x) - 1`, accurately near 0.
  args: Tensor x
  accepts: inexact
  promote: x
  traits: [integers_to_float]
  shape: same_as(x)
  formula: expm1
  backward:
    x: multiply(grad, exp(x))

- op: log
  doc: The natural logarithm.
  args: Tensor x
  accepts: inexact
  promote: x
  traits: [integers_to_float]
  shape: same_as(x)
  formula: log
  backward:
    x: divide(grad, x)

- op: log2
  doc: The logarithm to base 2.
  args: Tensor x
  accepts: inexact
  promote: x
  traits: [integers_to_float]
  shape: same_as(x)
  formula: log2
  backward:
    x: divide(grad, multiply(x, 0.6931471805599453))

- op: log10
  doc: The logarithm to base 10.
  args: Tensor x
  accepts: inexact
  promote: x
  traits: [integers_to_float]
  shape: same_as(x)
  formula: log10
  backward:
    x: divide(grad, multiply(x, 2.302585092994046))

- op: log1p
  doc: Computes `log(1 + x)`, accurately near 0.
  args: Tensor x
  accepts: inexact
  promote: x
  traits: [integers_to_float]
  shape: same_as(x)
  formula: log1p
  backward:
    x: divide(grad, add(x, 1))

- op: erf
  doc: The error function.
  args: Tensor x
  accepts: float
  promote: x
  traits: [integers_to_float]
  shape: same_as(x)
  formula: erf
  backward:
    x: multiply(multiply(grad, 1.1283791670955126), exp(neg(square(x))))

- op: sin
  doc: The sine.
  args: Tensor x
  accepts: inexact
  promote: x
  traits: [integers_to_float]
  shape: same_as(x)
  formula: sin
  backward:
    x: multiply(grad, cos(x))

- op: asin
  doc: The arc sine.
  args: Tensor x
  accepts: inexact
  promote: x
  traits: [integers_to_float]
  shape: same_as(x)
  formula: asin
  backward:
    x: multiply(grad, rsqrt(subtract(1, square(x))))

- op: sinh
  doc: The hyperbolic sine.
  args: Tensor x
  accepts: inexact
  promote: x
  traits: [integers_to_float]
  shape: same_as(x)
  formula: sinh
  backward:
    x: multiply(grad, cosh(x))

- op: asinh
  doc: The inverse hyperbolic sine.
  args: Tensor x
  accepts: inexact
  promote: x
  traits: [integers_to_float]
  shape: same_as(x)
  formula: asinh
  backward:
    x: multiply(grad, rsqrt(add(square(x), 1)))

- op: cos
  doc: The cosine.
  args: Tensor x
  accepts: inexact
  promote: x
  traits: [integers_to_float]
  shape: same_as(x)
  formula: cos
  backward:
    x: neg(multiply(grad, sin(x)))

- op: acos
  doc: The arc cosine.
  args: Tensor x
  accepts: inexact
  promote: x
  traits: [integers_to_float]
  shape: same_as(x)
  formula: acos
  backward:
    x: neg(multiply(grad, rsqrt(subtract(1, square(x)))))

- op: cosh
  doc: The hyperbolic cosine.
  args: Tensor x
  accepts: inexact
  promote: x
  traits: [integers_to_float]
  shape: same_as(x)
  formula: cosh
  backward:
    x: multiply(grad, sinh(x))

- op: acosh
  doc: The inverse hyperbolic cosine.
  args: Tensor x
  accepts: inexact
  promote: x
  traits: [integers_to_float]
  shape: same_as(x)
  formula: acosh
  backward:
    x: multiply(grad, rsqrt(subtract(square(x), 1)))

- op: tan
  doc: The tangent.
  args: Tensor x
  accepts: inexact
  promote: x
  traits: [integers_to_float]
  shape: same_as(x)
  formula: tan
  backward:
    x: multiply(grad, add(square(out), 1))

- op: atan
  doc: The arc tangent.
  args: Tensor x
  accepts: inexact
  promote: x
  traits: [integers_to_float]
  shape: same_as(x)
  formula: atan
  backward:
    x: divide(grad, add(square(x), 1))

- op: tanh
  doc: The hyperbolic tangent.
  args: Tensor x
  accepts: inexact
  promote: x
  traits: [integers_to_float]
  shape: same_as(x)
  formula: tanh
  backward:
    x: multiply(grad, subtract(1, square(out)))

- op: atanh
  doc: The inverse hyperbolic tangent.
  args: Tensor x
  accepts: inexact
  promote: x
  traits: [integers_to_float]
  shape: same_as(x)
  formula: atanh
  backward:
    x: divide(grad, subtract(1, square(x)))

- op: isnan
  doc: Whether `x` is NaN.
  args: Tensor x
  shape: predicate(x)
  formula: isnan

- op: isinf
  doc: Whether `x` is infinite.
  args: Tensor x
  shape: predicate(x)
  formula: isinf

- op: isfinite
  doc: Whether `x` is neither infinite nor NaN.
  args: Tensor x
  shape: predicate(x)
  formula: isfinite

- op: real
  doc: The real part.
  args: Tensor x
  accepts: number
  shape: real_part(x)
  formula: real
  backward:
    x: grad

- op: imag
  doc: The imaginary part.
  args: Tensor x
  accepts: number
  shape: real_part(x)
  formula: imag
  backward:
    x: 0

- op: conj
  doc: The complex conjugate.
  args: Tensor x
  accepts: number
  shape: same_as(x)
  formula: conj
  backward:
    x: grad

- op: round_half_away
  doc: Rounds to the nearest integer, halves away from zero.
  args: Tensor x
  accepts: float
  shape: same_as(x)
  formula: round_half_away
  backward:
    x: 0

- op: lgamma
  doc: The logarithm of the magnitude of the gamma function.
  args: Tensor x
  accepts: float
  promote: x
  traits: [integers_to_float]
  shape: same_as(x)
  formula: lgamma

- op: digamma
  doc: The derivative of `lgamma`.
  args: Tensor x
  accepts: float
  promote: x
  traits: [integers_to_float]
  shape: same_as(x)
  formula: digamma

- op: polygamma
  doc: The `n`-th derivative of `digamma`.
  args: Tensor x, int n
  accepts: float
  compose: polygamma

- op: erfinv
  doc: The inverse of the error function.
  args: Tensor x
  accepts: float
  shape: same_as(x)
  formula: erfinv

- op: i0e
  doc: The modified Bessel function of the first kind and order 0, times `exp(-|x|)`.
  args: Tensor x
  accepts: float
  shape: same_as(x)
  formula: i0e

- op: i1e
  doc: The modified Bessel function of the first kind and order 1, times `exp(-|x|)`.
  args: Tensor x
  accepts: float
  shape: same_as(x)
  formula: i1e

- op: i0
  doc: The modified Bessel function of the first kind and order 0.
  args: Tensor x
  accepts: float
  compose: i0(x)

- op: i1
  doc: The modified Bessel function of the first kind and order 1.
  args: Tensor x
  accepts: float
  compose: i1(x)

- op: logit
  doc: The inverse of `sigmoid`. `x` is first limited to the range from `eps` to `1 - eps`.
  args: Tensor x, float eps = 0.0
  accepts: float
  compose: logit

- op: stanh
  doc: Computes `scale_b * tanh(scale_a * x)`.
  args: Tensor x, float scale_a = 0.67, float scale_b = 1.7159
  accepts: float
  compose: stanh

- op: angle
  doc: The argument of a complex number.
  args: Tensor x
  accepts: inexact
  compose: angle(x)
