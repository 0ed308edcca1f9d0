# Ops that run programs. A region is closed, so it takes `captured` as its last inputs.

- op: cond
  doc: Runs one of two programs on `captured`.
  args: Tensor pred, Tensor[] captured, Region true_fn, Region false_fn
  results: out[]
  traits: [stateful]
  shape: cond
  kernel: cond

- op: while_loop
  doc: While `cond` holds, runs `body`, which gives the next `cond` and then the next `loop_vars`.
  args: Tensor cond, Tensor[] loop_vars, Tensor[] captured, Region body
  results: out[]
  traits: [stateful]
  shape: while_loop
  kernel: while_loop

- op: scan
  doc: >-
    Runs `body` on the state and on each slice of `xs` along the first axis, for the next state. The
    results are the first part of the state at every step, and then the last state.
  args: Tensor[] state, Tensor[] xs, Tensor[] captured, Region body, bool reverse = false
  results: out[]
  traits: [stateful]
  shape: scan
  kernel: scan

- op: array_write
  doc: >-
    Replaces or appends element `i` of a list of tensors. The list is the vector `data`, and `shapes`,
    which has a row for each element: its rank and then its sizes.
  args: Tensor x, Scalar i, Tensor data, Tensor shapes
  results: data, shapes
  shape: array_write
  kernel: array_write

- op: array_read
  doc: Joins `count` elements of such a list along `axis`, from `i` on. Each has the given `rank`.
  args: Tensor data, Tensor shapes, Scalar i, Scalar count, int rank, int axis = 0, bool stacks = false
  shape: array_read
  kernel: array_read
