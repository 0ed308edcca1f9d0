# Arithmetic, comparison and logic. Operands broadcast as in NumPy, up to rank 9.

- op: add
  doc: The sum. Integers wrap, and on bool it is OR.
  args: Tensor x, Tensor y
  promote: x, y
  shape: broadcast(x, y)
  formula: add
  with_axis: elementwise_add
  backward:
    x: grad
    y: grad

- op: subtract
  doc: The difference.
  args: Tensor x, Tensor y
  accepts: number
  promote: x, y
  shape: broadcast(x, y)
  formula: subtract
  with_axis: elementwise_sub
  backward:
    x: grad
    y: neg(grad)

- op: multiply
  doc: The product. On bool it is AND.
  args: Tensor x, Tensor y
  promote: x, y
  shape: broadcast(x, y)
  formula: multiply
  with_axis: elementwise_mul
  backward:
    x: multiply(grad, y)
    y: multiply(grad, x)

- op: divide
  doc: The true quotient. Integers are divided as float32.
  args: Tensor x, Tensor y
  accepts: inexact
  promote: x, y
  traits: [integers_to_float]
  shape: broadcast(x, y)
  formula: divide
  with_axis: elementwise_div
  backward:
    x: divide(grad, y)
    y: neg(multiply(divide(grad, y), out))

- op: trunc_divide
  doc: The quotient rounded toward zero. An integer divisor of 0 is an error.
  args: Tensor x, Tensor y
  accepts: real
  promote: x, y
  shape: broadcast(x, y)
  formula: trunc_divide
  backward:
    x: 0
    y: 0

- op: floor_divide
  doc: The quotient rounded down. An integer divisor of 0 is an error.
  args: Tensor x, Tensor y
  accepts: real
  promote: x, y
  shape: broadcast(x, y)
  formula: floor_divide
  with_axis: elementwise_floordiv
  backward:
    x: 0
    y: 0

- op: remainder
  doc: The remainder, with the sign of `y`. An integer divisor of 0 is an error.
  args: Tensor x, Tensor y
  accepts: real
  promote: x, y
  shape: broadcast(x, y)
  formula: remainder
  with_axis: elementwise_mod
  backward:
    x: grad
    y: neg(multiply(grad, floor_divide(x, y)))

- op: mod
  doc: Another name for `remainder`.
  args: Tensor x, Tensor y
  invoke: remainder

- op: floor_mod
  doc: Another name for `remainder`.
  args: Tensor x, Tensor y
  invoke: remainder

- op: pow
  doc: The power `x ** y`. A negative power of an integer is rounded toward zero.
  args: Tensor x, Tensor y
  accepts: number
  promote: x, y
  shape: broadcast(x, y)
  formula: pow
  with_axis: elementwise_pow
  backward:
    x: where(equal(y, 0), 0, multiply(multiply(grad, y), pow(x, subtract(y, 1))))
    y: where(equal(x, 0), 0, multiply(multiply(grad, out), log(x)))

- op: maximum
  doc: The larger of the two, or NaN if either is.
  args: Tensor x, Tensor y
  accepts: real
  promote: x, y
  shape: broadcast(x, y)
  formula: maximum
  with_axis: elementwise_max
  backward:
    x: fn chosen
    y: fn chosen

- op: minimum
  doc: The smaller of the two, or NaN if either is.
  args: Tensor x, Tensor y
  accepts: real
  promote: x, y
  shape: broadcast(x, y)
  formula: minimum
  with_axis: elementwise_min
  backward:
    x: fn chosen
    y: fn chosen

- op: fmax
  doc: The larger of the two, ignoring NaN.
  args: Tensor x, Tensor y
  accepts: real
  promote: x, y
  shape: broadcast(x, y)
  formula: fmax
  backward:
    x: where(equal(x, out), grad, 0)
    y: where(equal(x, out), 0, grad)

- op: fmin
  doc: The smaller of the two, ignoring NaN.
  args: Tensor x, Tensor y
  accepts: real
  promote: x, y
  shape: broadcast(x, y)
  formula: fmin
  backward:
    x: where(equal(x, out), grad, 0)
    y: where(equal(x, out), 0, grad)

- op: atan2
  doc: The angle of the point `(y, x)`, which is the arc tangent of `x / y`.
  args: Tensor x, Tensor y
  accepts: float
  promote: x, y
  traits: [integers_to_float]
  shape: broadcast(x, y)
  formula: atan2
  backward:
    x: divide(multiply(grad, y), add(square(x), square(y)))
    y: divide(multiply(grad, neg(x)), add(square(x), square(y)))

- op: equal
  doc: Whether `x == y`.
  args: Tensor x, Tensor y
  promote: x, y
  shape: comparison(x, y)
  formula: equal

- op: not_equal
  doc: Whether `x != y`.
  args: Tensor x, Tensor y
  promote: x, y
  shape: comparison(x, y)
  formula: not_equal

- op: less_than
  doc: Whether `x < y`.
  args: Tensor x, Tensor y
  accepts: ordered
  promote: x, y
  shape: comparison(x, y)
  formula: less_than

- op: less_equal
  doc: Whether `x <= y`.
  args: Tensor x, Tensor y
  accepts: ordered
  promote: x, y
  shape: comparison(x, y)
  formula: less_equal

- op: greater_than
  doc: Whether `x > y`.
  args: Tensor x, Tensor y
  accepts: ordered
  promote: x, y
  shape: comparison(x, y)
  formula: greater_than

- op: greater_equal
  doc: Whether `x >= y`.
  args: Tensor x, Tensor y
  accepts: ordered
  promote: x, y
  shape: comparison(x, y)
  formula: greater_equal

- op: logical_and
  doc: Whether both are not zero.
  args: Tensor x, Tensor y
  compose: logical_and(x, y)

- op: logical_or
  doc: Whether either is not zero.
  args: Tensor x, Tensor y
  compose: logical_or(x, y)

- op: logical_xor
  doc: Whether exactly one is not zero.
  args: Tensor x, Tensor y
  compose: logical_xor(x, y)

- op: logical_not
  doc: Whether `x` is zero.
  args: Tensor x
  compose: logical_not(x)

- op: bitwise_and
  doc: Bitwise AND.
  args: Tensor x, Tensor y
  accepts: integral
  promote: x, y
  shape: broadcast(x, y)
  formula: bitwise_and

- op: bitwise_or
  doc: Bitwise OR.
  args: Tensor x, Tensor y
  accepts: integral
  promote: x, y
  shape: broadcast(x, y)
  formula: bitwise_or

- op: bitwise_xor
  doc: Bitwise XOR.
  args: Tensor x, Tensor y
  accepts: integral
  promote: x, y
  shape: broadcast(x, y)
  formula: bitwise_xor

- op: bitwise_not
  doc: Bitwise NOT.
  args: Tensor x
  accepts: integral
  shape: same_as(x)
  formula: bitwise_not

- op: shift_left
  doc: Shifts the bits of `x` left by `y`. A negative count shifts out every bit.
  args: Tensor x, Tensor y
  accepts: integral
  promote: x, y
  shape: broadcast(x, y)
  formula: shift_left

- op: shift_right
  doc: Shifts the bits of `x` right by `y`, and repeats the sign. A negative count shifts out every bit.
  args: Tensor x, Tensor y
  accepts: integral
  promote: x, y
  shape: broadcast(x, y)
  formula: shift_right

- op: bitwise_left_shift
  doc: Like `shift_left`. Both kinds of shift give the same result.
  args: Tensor x, Tensor y, bool is_arithmetic = true
  invoke: shift_left(x, y)

- op: bitwise_right_shift
  doc: Like `shift_right`. A shift that is not arithmetic fills with zeros.
  args: Tensor x, Tensor y, bool is_arithmetic = true
  accepts: integral
  promote: x, y
  compose: bitwise_right_shift

- op: copysign
  doc: The magnitude of `x` with the sign of `y`.
  args: Tensor x, Tensor y
  accepts: real
  promote: x, y
  shape: broadcast(x, y)
  formula: copysign

- op: nextafter
  doc: The next representable number after `x` in the direction of `y`.
  args: Tensor x, Tensor y
  accepts: float
  promote: x, y
  compose: nextafter(x, y)

- op: heaviside
  doc: The step function, which is `y` where `x` is 0.
  args: Tensor x, Tensor y
  accepts: real
  promote: x, y
  compose: heaviside(x, y)

- op: lerp
  doc: Interpolates linearly from `x`, at a `weight` of 0, to `y`, at 1.
  args: Tensor x, Tensor y, Tensor weight
  accepts: float
  promote: x, y, weight
  compose: lerp(x, y, weight)

- op: zeta
  doc: The Hurwitz zeta function, the sum of `(y + k) ** -x` over `k` from 0.
  args: Tensor x, Tensor y
  accepts: float
  promote: x, y
  shape: broadcast(x, y)
  formula: zeta

- op: gammaincc
  doc: The regularised upper incomplete gamma function with shape `x`, from `y` on.
  args: Tensor x, Tensor y
  accepts: float
  promote: x, y
  shape: broadcast(x, y)
  formula: gammaincc

- op: complex
  doc: The complex numbers with real part `x` and imaginary part `y`.
  args: Tensor x, Tensor y
  accepts: float
  promote: x, y
  compose: complex(x, y)

- op: isclose
  doc: Whether `|x - y| <= atol + rtol * |y|`.
  args: Tensor x, Tensor y, Scalar rtol = 1e-5, Scalar atol = 1e-8, bool equal_nan = false
  promote: x, y
  compose: isclose

- op: where
  doc: Takes `x` where `condition` holds and `y` elsewhere.
  args: Tensor condition, Tensor x, Tensor y
  promote: x, y
  shape: select
  formula: select
  backward:
    condition: 0
    x: where(condition, grad, 0)
    y: where(condition, 0, grad)

- op: masked_fill
  doc: Replaces `x` with `value` where `mask` holds.
  args: Tensor x, Tensor mask, Scalar value
  compose: masked_fill

- op: clip
  doc: Limits `x` to the range from `min` to `max`.
  args: Tensor x, Tensor? min, Tensor? max
  accepts: real
  compose: clip

- op: cast
  doc: Converts to another dtype. A float is rounded toward zero to make an integer.
  args: Tensor x, DType dtype
  shape: cast
  formula: cast(x)
  backward:
    x: grad

- op: scale
  doc: Computes `scale * x + bias`, or `scale * (x + bias)`, in the dtype of `x`.
  args: Tensor x, Scalar scale = 1.0, Scalar bias = 0.0, bool bias_after_scale = true
  accepts: number
  compose: scale

# Paddle 1's forms, which line the operand of lower rank up with the other's axes from `axis` on.

- op: elementwise_add
  doc: Like `add`, with the operand of lower rank lined up from `axis` on.
  args: Tensor x, Tensor y, int axis = -1
  promote: x, y
  compose: elementwise_add(x, y, axis)

- op: elementwise_sub
  doc: Like `subtract`, with the operand of lower rank lined up from `axis` on.
  args: Tensor x, Tensor y, int axis = -1
  promote: x, y
  compose: elementwise_sub(x, y, axis)

- op: elementwise_mul
  doc: Like `multiply`, with the operand of lower rank lined up from `axis` on.
  args: Tensor x, Tensor y, int axis = -1
  promote: x, y
  compose: elementwise_mul(x, y, axis)

- op: elementwise_div
  doc: Like `divide`, with the operand of lower rank lined up from `axis` on.
  args: Tensor x, Tensor y, int axis = -1
  promote: x, y
  compose: elementwise_div(x, y, axis)

- op: elementwise_floordiv
  doc: Like `floor_divide`, with the operand of lower rank lined up from `axis` on.
  args: Tensor x, Tensor y, int axis = -1
  promote: x, y
  compose: elementwise_floordiv(x, y, axis)

- op: elementwise_mod
  doc: Like `remainder`, with the operand of lower rank lined up from `axis` on.
  args: Tensor x, Tensor y, int axis = -1
  promote: x, y
  compose: elementwise_mod(x, y, axis)

- op: elementwise_pow
  doc: Like `pow`, with the operand of lower rank lined up from `axis` on.
  args: Tensor x, Tensor y, int axis = -1
  promote: x, y
  compose: elementwise_pow(x, y, axis)

- op: elementwise_max
  doc: Like `maximum`, with the operand of lower rank lined up from `axis` on.
  args: Tensor x, Tensor y, int axis = -1
  promote: x, y
  compose: elementwise_max(x, y, axis)

- op: elementwise_min
  doc: Like `minimum`, with the operand of lower rank lined up from `axis` on.
  args: Tensor x, Tensor y, int axis = -1
  promote: x, y
  compose: elementwise_min(x, y, axis)
