# Reductions and scans. With no axis, a reduction covers the whole tensor.

- op: sum
  doc: The sum over axes. Bool and int32 are summed as int64 unless `dtype` says otherwise.
  args: Tensor x, int[] axis = none, DType? dtype, bool keepdim = false
  traits: [float32_compute]
  shape: sum
  kernel: sum
  backward:
    x: fn sum

- op: mean
  doc: The mean over axes.
  args: Tensor x, int[] axis = none, bool keepdim = false
  accepts: inexact
  traits: [float32_compute]
  shape: reduce(x, axis, keepdim)
  kernel: mean(x, axis)
  backward:
    x: fn mean

- op: max
  doc: The largest element over axes, or NaN if there is one.
  args: Tensor x, int[] axis = none, bool keepdim = false
  accepts: real
  traits: [float32_compute]
  shape: extremum(x, axis, keepdim)
  kernel: max(x, axis)
  backward:
    x: fn max

- op: min
  doc: The smallest element over axes, or NaN if there is one.
  args: Tensor x, int[] axis = none, bool keepdim = false
  accepts: real
  traits: [float32_compute]
  shape: extremum(x, axis, keepdim)
  kernel: min(x, axis)
  backward:
    x: fn min

- op: prod
  doc: The product over axes.
  args: Tensor x, int[] axis = none, bool keepdim = false
  accepts: number
  traits: [float32_compute]
  shape: reduce(x, axis, keepdim)
  kernel: prod(x, axis)
  backward:
    x: fn prod

- op: all
  doc: Whether every element over axes is not zero.
  args: Tensor x, int[] axis = none, bool keepdim = false
  compose: all

- op: any
  doc: Whether some element over axes is not zero.
  args: Tensor x, int[] axis = none, bool keepdim = false
  compose: any

- op: logsumexp
  doc: The logarithm of the sum of exponentials over axes, without overflow.
  args: Tensor x, int[] axis = none, bool keepdim = false
  accepts: float
  compose: logsumexp

- op: argmax
  doc: The first position of the largest element along `axis`, or in the flattened tensor. NaN ranks last.
  args: Tensor x, int? axis, bool keepdim = false, DType dtype = int64
  accepts: real
  traits: [float32_compute]
  shape: position(x, axis, keepdim, dtype)
  kernel: argmax(x, axis)

- op: argmin
  doc: The first position of the smallest element along `axis`, or in the flattened tensor. NaN ranks last.
  args: Tensor x, int? axis, bool keepdim = false, DType dtype = int64
  accepts: real
  traits: [float32_compute]
  shape: position(x, axis, keepdim, dtype)
  kernel: argmin(x, axis)

- op: p_norm
  doc: The vector norm of order `porder` over axes.
  args: Tensor x, float porder = 2.0, int[] axis = -1, bool keepdim = false
  accepts: float
  compose: p_norm

- op: cumsum
  doc: The running sum along `axis`, or through the flattened tensor.
  args: Tensor x, int? axis
  accepts: number
  traits: [float32_compute]
  shape: cumsum
  kernel: cumsum
  backward:
    x: fn cumsum

- op: topk
  doc: The `k` largest or smallest elements along `axis`, in order. Of equals, the first comes first.
  args: Tensor x, Scalar k, int axis = -1, bool largest = true
  results: out, indices
  accepts: real
  traits: [float32_compute]
  shape: topk
  kernel: topk
  backward:
    x: fn topk

- op: accumulate
  doc: Like `cumsum`, with another function than the sum.
  args: Tensor x, Combiner combiner, int axis = -1
  accepts: number
  traits: [float32_compute]
  shape: accumulate
  kernel: accumulate

- op: cumprod
  doc: The running product along `dim`.
  args: Tensor x, int dim = -1
  invoke: accumulate(x, 'prod', dim)

- op: logcumsumexp
  doc: The logarithm of the running sum of exponentials along `axis`, without overflow.
  args: Tensor x, int axis = -1
  invoke: accumulate(x, 'logaddexp', axis)

- op: cummax
  doc: The running maximum along `axis`, and its last index.
  args: Tensor x, int axis = -1, DType dtype = int64
  results: out, indices
  accepts: real
  compose: cummax

- op: cummin
  doc: The running minimum along `axis`, and its last index.
  args: Tensor x, int axis = -1, DType dtype = int64
  results: out, indices
  accepts: real
  compose: cummin

- op: nansum
  doc: Like `sum`, with NaN counted as 0.
  args: Tensor x, int[] axis = none, DType? dtype, bool keepdim = false
  compose: nansum

- op: var
  doc: The variance over axes. The divisor is their size minus `correction`.
  args: Tensor x, int[] axis = none, float correction = 1.0, bool keepdim = false
  accepts: float
  compose: var

- op: dist
  doc: The norm of order `p` of `x - y`.
  args: Tensor x, Tensor y, float p = 2.0
  accepts: float
  compose: dist

- op: renorm
  doc: Scales down each slice along `axis` whose norm of order `p` exceeds `max_norm`.
  args: Tensor x, float p, int axis, float max_norm
  accepts: float
  compose: renorm
