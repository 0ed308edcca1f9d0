# The layers of a network.

- op: matmul
  doc: The matrix product over the last two axes. The others broadcast.
  args: Tensor x, Tensor y, bool transpose_x = false, bool transpose_y = false
  accepts: number
  traits: [float32_compute, compute_intensive]
  shape: matmul
  kernel: matmul
  backward:
    x: fn matmul
    y: fn matmul

- op: bmm
  doc: The products of two batches of matrices.
  args: Tensor x, Tensor y
  invoke: matmul

- op: einsum
  doc: Sums products over the axes that `equation` labels, as in `"bij,bjk->bik"`.
  args: str equation, Tensor[] operands
  compose: einsum

- op: fftn
  doc: The discrete Fourier transform over `axes`, or over all.
  args: Tensor x, int[] axes = none
  accepts: inexact
  compose: fftn

- op: fft
  doc: The discrete Fourier transform of complex numbers along `axis`.
  args: Tensor x, int axis = -1
  traits: [float32_compute, compute_intensive]
  shape: fft(x, axis)
  kernel: fft

- op: embedding
  doc: Looks up rows of `weight`. The id `padding_idx` gives zeros, and an id out of range is an error.
  args: Tensor x, Tensor weight, int? padding_idx
  traits: [compute_intensive]
  host_operands: x
  shape: embedding
  validate: validate_ids(x, weight)
  kernel: embedding
  backward:
    weight: fn embedding

- op: one_hot
  doc: Float32 rows that are 1 at each id of `x` and 0 elsewhere.
  args: Tensor x, Scalar num_classes
  traits: [float32_compute, compute_intensive]
  shape: one_hot
  validate: validate_one_hot
  kernel: one_hot

- op: layer_norm
  doc: Normalises over the trailing axes, whose sizes are `normalized_shape` (-1 for any size).
  args: Tensor x, int[] normalized_shape, Tensor? weight, Tensor? bias, float epsilon = 1e-5
  accepts: float
  traits: [float32_compute, compute_intensive]
  row_operands: x
  shape: layer_norm
  kernel: layer_norm
  backward:
    x: fn layer_norm
    weight: fn layer_norm
    bias: fn layer_norm

- op: softmax
  doc: Exponentials that sum to 1 along `axis`.
  args: Tensor x, int axis = -1
  accepts: float
  traits: [float32_compute, compute_intensive]
  shape: along_axis(x, axis)
  kernel: softmax
  backward:
    x: multiply(out, subtract(grad, sum(multiply(grad, out), axis, none, true)))

- op: log_softmax
  doc: The logarithm of `softmax`, without underflow.
  args: Tensor x, int axis = -1
  accepts: float
  compose: log_softmax

- op: normalize
  doc: Divides by the norm of order `p` along `axis`, or by `epsilon` if that is larger.
  args: Tensor x, float p = 2.0, int axis = 1, float epsilon = 1e-12
  accepts: float
  compose: normalize

- op: dropout
  doc: Zeroes each element with probability `p` in training. A `seed` fixes the mask.
  args: >-
    Tensor x, float p = 0.5, int[] axis = none, bool training = true,
    DropoutMode mode = upscale_in_train, Scalar? seed
  accepts: float
  compose: dropout

- op: viterbi_decode
  doc: >-
    The best tag sequence of each row and its score. With `include_bos_eos_tag`, the last row of
    `transition_params` scores the first tag and the row before it scores the last tag. The path is
    as wide as the longest length and is padded with 0. Ties go to the lowest tag.
  args: Tensor potentials, Tensor transition_params, Tensor lengths, bool include_bos_eos_tag = true
  results: scores, path
  accepts: float
  traits: [float32_compute, compute_intensive]
  host_operands: lengths
  shape: viterbi_decode
  kernel: viterbi_decode

- op: bilinear
  doc: For each row and each matrix of `weight`, computes `x @ matrix @ y`, and adds `bias`.
  args: Tensor x, Tensor y, Tensor weight, Tensor? bias
  accepts: float
  compose: bilinear

- op: maxout
  doc: The maximum of each run of `groups` channels along `axis`.
  args: Tensor x, int groups, int axis = 1
  accepts: real
  compose: maxout

- op: swiglu
  doc: Computes `silu(x) * y`. With no `y`, they are the halves of the last axis.
  args: Tensor x, Tensor? y
  accepts: float
  compose: swiglu

- op: spectral_norm
  doc: Divides `weight` by its largest singular value, which power iterations estimate from `u` and `v`.
  args: Tensor weight, Tensor u, Tensor v, int dim = 0, int power_iters = 1, float eps = 1e-12
  accepts: float
  compose: spectral_norm
