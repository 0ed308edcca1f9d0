# Ops that sort, search or count.

- op: kthvalue
  doc: The `k`-th smallest element along `axis`, from 1, and its index.
  args: Tensor x, int k, int axis = -1, bool keepdim = false
  results: out, indices
  accepts: real
  compose: kthvalue

- op: median
  doc: >-
    The median over axes, and its index. Of two middle elements, the `mode` avg takes the mean and both
    indices, and min takes the lower. NaN gives NaN unless `ignores_nan`.
  args: Tensor x, int[] axis = none, bool keepdim = false, str mode = avg, bool ignores_nan = false
  results: out, indices
  accepts: real
  compose: median

- op: mode
  doc: The smallest of the most frequent elements along `axis`, and its last index.
  args: Tensor x, int axis = -1, bool keepdim = false
  results: out, indices
  accepts: real
  compose: mode

- op: searchsorted
  doc: >-
    The index at which each of `values` would be inserted into a sorted row, before equal elements or, with
    `right`, after them. A vector serves for all values.
  args: Tensor sorted_sequence, Tensor values, bool right = false
  accepts: real
  promote: sorted_sequence, values
  traits: [float32_compute]
  shape: searchsorted
  kernel: searchsorted

- op: unique
  doc: >-
    The distinct elements, or slices along `axis`, in ascending order. It also gives the first index of
    each, the index in the result of each input, and the count of each.
  args: Tensor x, int? axis, DType dtype = int64
  results: out, indices, inverse, counts
  accepts: real
  compose: unique

- op: unique_consecutive
  doc: Like `unique`, but it merges only adjacent equal ones, and does not sort.
  args: Tensor x, int? axis, DType dtype = int64
  results: out, indices, inverse, counts
  compose: unique_consecutive

- op: bincount
  doc: How often each integer from 0 occurs in the vector `x`, or the sum of its `weights`.
  args: Tensor x, Tensor? weights, Scalar minlength = 0
  accepts: integral
  compose: bincount

- op: histogram
  doc: The counts in `bins` equal intervals from `min` to `max`. If those are equal, the data's range is used.
  args: >-
    Tensor input, int bins = 100, float min = 0.0, float max = 0.0, Tensor? weight,
    bool density = false
  accepts: real
  compose: histogram

- op: segment_reduce
  doc: >-
    Reduces the rows of `x` that have the same id to one of `count` rows. `reduce` is add, mean, max or min.
    A row with no id is zeros.
  args: Tensor x, Tensor ids, Scalar count, str reduce = add
  accepts: real
  compose: segment_reduce
