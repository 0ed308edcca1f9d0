# Random numbers. Each op draws from the process's generator, unless it is given a `seed`.

- op: uniform
  doc: Numbers that are uniform from `min` up to `max`.
  args: IntArray shape, DType dtype = float32, Scalar min = -1.0, Scalar max = 1.0, Scalar? seed
  compose: uniform

- op: gaussian
  doc: Normally distributed numbers.
  args: IntArray shape, float mean = 0.0, float std = 1.0, DType dtype = float32, Scalar? seed
  compose: gaussian

- op: randint
  doc: Integers that are uniform from `low` up to `high`.
  args: int low, int high, IntArray shape, DType dtype = int64, Scalar? seed
  compose: randint

- op: randperm
  doc: A permutation of the integers from 0 up to `n`.
  args: int n, DType dtype = int64, Scalar? seed
  compose: randperm

- op: bernoulli
  doc: One with probability `x`, and otherwise zero.
  args: Tensor x, Scalar? seed
  accepts: float
  compose: bernoulli

- op: multinomial
  doc: Indices along the last axis, drawn in proportion to `x`.
  args: Tensor x, Scalar num_samples = 1, bool replacement = false, Scalar? seed
  accepts: float
  compose: multinomial

- op: gumbel_softmax
  doc: The softmax of `x` plus Gumbel noise. If `hard`, the largest element becomes 1 and the others 0.
  args: Tensor x, float temperature = 1.0, bool hard = false, int axis = -1, Scalar? seed
  accepts: float
  compose: gumbel_softmax

- op: random_sample
  doc: >-
    A sample for each element of `parameter`, which is a Poisson rate, a gamma shape, or the probability of
    each of `count` binomial trials.
  args: Tensor parameter, Distribution distribution, Scalar seed, Tensor? count
  accepts: float
  shape: random_sample
  kernel: random_sample
