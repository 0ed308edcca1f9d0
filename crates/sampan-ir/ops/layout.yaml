# Ops that move elements without computing new ones.

- op: reshape
  doc: The same elements in another shape. One entry may be -1, and 0 copies a dimension of `x`.
  args: Tensor x, IntArray shape
  traits: [view]
  shape: reshape
  kernel: view(x)
  backward:
    x: reshape(grad, shape(x))

- op: squeeze
  doc: Removes the given axes where their size is 1, or every axis of size 1.
  args: Tensor x, int[] axis = none
  traits: [view]
  shape: squeeze
  kernel: view(x)
  backward:
    x: reshape(grad, shape(x))

- op: unsqueeze
  doc: Inserts axes of size 1, one after another.
  args: Tensor x, int[] axis
  traits: [view]
  shape: unsqueeze
  kernel: view(x)
  backward:
    x: reshape(grad, shape(x))

- op: flatten
  doc: Merges the axes from `start_axis` to `stop_axis` into one.
  args: Tensor x, int start_axis = 0, int stop_axis = -1
  traits: [view]
  shape: flatten
  kernel: view(x)
  backward:
    x: reshape(grad, shape(x))

- op: ensure_shape
  doc: Passes `x` on if it has these sizes, where -1 is any. The compiler can then count on them.
  args: Tensor x, int[] shape
  traits: [view]
  shape: ensure_shape
  kernel: view(x)
  backward:
    x: grad

- op: ensure_non_negative
  doc: Passes the integers `x` on if none is negative, and otherwise fails with `message`.
  args: Tensor x, str message
  traits: [host_only]
  shape: ensure_non_negative(x)
  validate: validate_non_negative
  kernel: ensure_non_negative

- op: transpose
  doc: Permutes the axes.
  args: Tensor x, int[] perm
  shape: transpose
  kernel: transpose
  backward:
    x: fn transpose

- op: expand
  doc: Broadcasts `x` to `shape`, in which -1 keeps a dimension.
  args: Tensor x, IntArray shape
  shape: expand
  kernel: repeat(x)
  backward:
    x: sum_to(grad, shape(x))

- op: expand_as
  doc: Broadcasts `x` to the shape of `y`.
  args: Tensor x, Tensor y
  compose: expand_as

- op: tile
  doc: Repeats `x` along each axis.
  args: Tensor x, IntArray repeat_times
  shape: tile
  kernel: repeat(x)
  backward:
    x: fn moved

- op: strided_slice
  doc: Slices each of `axes` as Python's `start:end:stride` does.
  args: Tensor x, int[] axes, IntArray starts, IntArray ends, IntArray strides
  shape: strided_slice
  kernel: strided_slice
  backward:
    x: fn strided_slice

- op: slice
  doc: Slices each of `axes` as Python's `start:end` does.
  args: Tensor input, int[] axes, IntArray starts, IntArray ends
  compose: slice

- op: flip
  doc: Reverses the given axes.
  args: Tensor x, int[] axis
  compose: flip

- op: roll
  doc: Shifts along each of `axis`, wrapping around. With no axis, it shifts the flattened tensor.
  args: Tensor x, int[] shifts, int[] axis = none
  compose: roll

- op: pad
  doc: Surrounds `x` as `mode` says. `pad` lists how much goes before and after each axis in turn.
  args: Tensor x, IntArray pad, Border mode = constant, Scalar value = 0.0
  compose: pad

- op: repeat_interleave
  doc: Repeats each slice along `axis`, or each element of the flattened tensor.
  args: Tensor x, int repeats, int? axis
  compose: repeat_interleave

- op: concat
  doc: Joins tensors along an axis.
  args: Tensor[] x, int axis = 0
  shape: concat
  kernel: concat
  backward:
    x: fn concat

- op: stack
  doc: Joins tensors along a new axis.
  args: Tensor[] x, int axis = 0
  compose: stack

- op: split
  doc: Cuts `x` into a number of equal parts, or into listed sizes of which one may be -1.
  args: Tensor x, IntArray num_or_sections, int axis = 0
  results: out[]
  shape: split
  kernel: split
  backward:
    x: fn split

- op: unstack
  doc: Cuts `x` into its slices along an axis of fixed size.
  args: Tensor x, int axis = 0
  results: out[]
  compose: unstack

- op: gather
  doc: >-
    Takes the slices of `x` along `axis` that `index` names.
    Its axes replace `axis`. Negative indices count from the end.
  args: Tensor x, Tensor index, int axis = 0
  host_operands: index
  shape: gather
  validate: validate_indices(x, index, axis)
  kernel: gather
  backward:
    x: fn gather

- op: index_select
  doc: Another name for `gather`.
  args: Tensor x, Tensor index, int axis = 0
  invoke: gather

- op: gather_nd
  doc: Takes the slices of `x` whose leading coordinates are along the last axis of `index`.
  args: Tensor x, Tensor index
  host_operands: index
  shape: gather_nd
  kernel: gather_nd
  backward:
    x: fn moved

- op: take_along_axis
  doc: Takes one element along `axis` for each of `indices`. The other axes broadcast.
  args: Tensor arr, Tensor indices, int axis
  shape: take_along_axis
  validate: validate_indices(arr, indices, axis)
  kernel: take_along_axis
  backward:
    arr: fn moved

- op: index_write
  doc: >-
    Writes slices of `value` to the positions along `axis` that the vector `index` names, the later over
    the earlier, or adds them there. `value` broadcasts.
  args: Tensor x, Tensor index, int axis, Tensor value, bool accumulate = false
  host_operands: index
  shape: index_write
  validate: validate_indices(x, index, axis)
  kernel: index_write
  backward:
    x: fn index_write
    value: fn index_write

- op: index_add
  doc: Adds slices of `value` at the positions along `axis` that `index` names.
  args: Tensor x, Tensor index, int axis, Tensor value
  invoke: index_write(x, index, axis, value, true)

- op: scatter
  doc: Replaces the rows that `index` names with `updates` or, without `overwrite`, with their sums.
  args: Tensor x, Tensor index, Tensor updates, bool overwrite = true
  compose: scatter

- op: scatter_nd_add
  doc: Adds `updates` to the slices that `gather_nd` would take.
  args: Tensor x, Tensor index, Tensor updates
  compose: scatter_nd_add

- op: put_along_axis
  doc: Writes or adds `values` where `take_along_axis` would read.
  args: Tensor arr, Tensor indices, Tensor values, int axis, bool accumulate = false
  compose: put_along_axis

- op: slice_scatter
  doc: Writes `value`, which broadcasts, where `strided_slice` would read.
  args: Tensor x, Tensor value, int[] axes, IntArray starts, IntArray ends, IntArray strides
  compose: slice_scatter

- op: nonzero
  doc: The coordinates of each element that is not zero, a row for each.
  args: Tensor x
  shape: nonzero
  kernel: nonzero

- op: masked_select
  doc: The elements of `x` where `mask` holds, as a vector.
  args: Tensor x, Tensor mask
  compose: masked_select

- op: tril
  doc: Zeroes what is above a diagonal of the last two axes.
  args: Tensor x, int diagonal = 0
  compose: tril

- op: triu
  doc: Zeroes what is below a diagonal of the last two axes.
  args: Tensor x, int diagonal = 0
  compose: triu

- op: bitcast
  doc: Reads the bytes of `x` as another dtype. The size of the last axis changes with the element's.
  args: Tensor x, DType dtype
  accepts: number
  shape: bitcast
  kernel: bitcast

- op: as_complex
  doc: Reads a last axis of size 2 as real and imaginary parts.
  args: Tensor x
  accepts: float
  compose: as_complex(x)

- op: as_real
  doc: The inverse of `as_complex`.
  args: Tensor x
  compose: as_real(x)

- op: weighted_gather
  doc: >-
    Weighted sums of the slices of `x` along `axis`. The last axis of `index` and `weight` lists the
    terms of a sum, and their other axes replace `axis`. The index -1 adds nothing.
  args: Tensor x, Tensor index, Tensor weight, int axis = 0
  accepts: float
  traits: [float32_compute, compute_intensive]
  host_operands: index
  shape: weighted_gather
  validate: validate_terms(x, index, axis)
  decompose: weighted_gather

- op: index_combine
  doc: Like `index_add`, with another function than the sum.
  args: Tensor x, Tensor index, int axis, Tensor value, Combiner combiner
  accepts: real
  traits: [float32_compute]
  shape: index_combine
  validate: validate_indices(x, index, axis)
  kernel: index_combine

- op: scatter_reduce
  doc: >-
    Reduces `values` into the elements that `take_along_axis` would read. `reduce` is add, mean, mul, amax
    or amin. Without `include_self`, an element that is written loses its old value.
  args: Tensor arr, Tensor indices, Tensor values, int axis, str reduce, bool include_self = true
  accepts: real
  compose: scatter_reduce

- op: index_put
  doc: Writes or adds `value` where NumPy's `x[indices]` would read. An index may be a bool mask.
  args: Tensor x, Tensor[] indices, Tensor value, bool accumulate = false
  compose: index_put

- op: repeat_by_counts
  doc: Repeats each slice along `axis` as often as its element of `counts` says.
  args: Tensor x, Tensor counts, int axis = 0
  compose: repeat_by_counts

- op: broadcast_tensors
  doc: Broadcasts tensors to their common shape.
  args: Tensor[] input
  results: out[]
  compose: broadcast_tensors

- op: multiplex
  doc: Takes each row from the one of `inputs` that `index` names.
  args: Tensor[] inputs, Tensor index
  compose: multiplex

- op: diagonal
  doc: A diagonal of two axes, as the last axis. A positive `offset` is above the main one.
  args: Tensor x, int offset = 0, int axis1 = 0, int axis2 = 1
  compose: diagonal

- op: diag
  doc: The diagonal of a matrix, or the matrix that has a vector as its diagonal.
  args: Tensor x, int offset = 0, float padding_value = 0.0
  compose: diag

- op: diag_embed
  doc: Matrices on the axes `dim1` and `dim2`, whose diagonals are the last axis of `input`.
  args: Tensor input, int offset = 0, int dim1 = -2, int dim2 = -1
  compose: diag_embed

- op: fill_diagonal_tensor
  doc: Writes `y`, which broadcasts, where `diagonal` would read.
  args: Tensor x, Tensor y, int offset = 0, int dim1 = 0, int dim2 = 1
  compose: fill_diagonal_tensor
