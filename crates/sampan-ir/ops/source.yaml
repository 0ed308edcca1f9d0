# Ops that make a tensor from nothing, or from shapes.

- op: constant
  doc: A tensor that is part of the program.
  args: Data value
  shape: constant
  kernel: constant

- op: parameter
  doc: A tensor from the model's weights, bound by name when the model is loaded.
  args: str name, DType dtype, int[] shape
  shape: parameter
  kernel: parameter

- op: dims
  doc: The values of dimension expressions, as a vector.
  args: Dim[] values
  traits: [host_only]
  shape: dims
  kernel: dims

- op: shape
  doc: The dimensions of `input`, as an int64 vector.
  args: Tensor input
  traits: [host_only]
  shape: shape
  kernel: shape

- op: full
  doc: A tensor filled with one value.
  args: IntArray shape, Scalar fill_value, DType dtype = float32
  compose: full

- op: zeros
  doc: A tensor of zeros.
  args: IntArray shape, DType dtype = float32
  invoke: full(shape, 0, dtype)

- op: ones
  doc: A tensor of ones.
  args: IntArray shape, DType dtype = float32
  invoke: full(shape, 1, dtype)

- op: full_like
  doc: A tensor shaped like `x` and filled with one value.
  args: Tensor x, Scalar fill_value, DType? dtype
  compose: full_like

- op: zeros_like
  doc: Zeros shaped like `x`.
  args: Tensor x, DType? dtype
  invoke: full_like(x, 0, dtype)

- op: ones_like
  doc: Ones shaped like `x`.
  args: Tensor x, DType? dtype
  invoke: full_like(x, 1, dtype)

- op: cast_like
  doc: Converts `x` to the dtype of `other`.
  args: Tensor x, Tensor other
  invoke: cast(x, other.dtype)

- op: arange
  doc: The numbers from `start` up to `end`, or from 0 up to `start` if there is no `end`.
  args: Scalar start, Scalar? end, Scalar step = 1, DType? dtype
  traits: [host_only]
  shape: arange
  kernel: arange

- op: linspace
  doc: Evenly spaced numbers from `start` to `stop`, both included.
  args: Scalar start, Scalar stop, Scalar num, DType dtype = float32
  compose: linspace

- op: random_seed
  doc: The next seed from the process's generator, as a 0-D int64 tensor.
  traits: [stateful, host_only]
  shape: random_seed()
  kernel: random_seed()

- op: random_uniform
  doc: Float32 numbers in `[0, 1)` that depend only on `seed`, `stream` and their position.
  args: IntArray shape, Scalar seed, int stream = 0
  shape: random_uniform
  kernel: random_uniform

- op: eye
  doc: A matrix with ones on its diagonal. It is square if `num_columns` is absent.
  args: Scalar num_rows, Scalar? num_columns, DType dtype = float32
  compose: eye

- op: logspace
  doc: The powers of `base` with the exponents that `linspace` gives.
  args: Scalar start, Scalar stop, Scalar num, Scalar base = 10.0, DType dtype = float32
  compose: logspace
