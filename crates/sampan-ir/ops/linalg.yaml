# Linear algebra on the last two axes. The other axes are a batch. Decompositions are computed in
# double precision.

- op: dot
  doc: The dot products along the last axis.
  args: Tensor x, Tensor y
  accepts: number
  compose: dot(x, y)

- op: cross
  doc: The cross products along `axis`, which defaults to the first of size 3.
  args: Tensor x, Tensor y, int? axis
  accepts: number
  compose: cross

- op: kron
  doc: The Kronecker product.
  args: Tensor x, Tensor y
  accepts: number
  compose: kron(x, y)

- op: trace
  doc: The sum of a diagonal.
  args: Tensor x, int offset = 0, int axis1 = 0, int axis2 = 1
  accepts: number
  compose: trace

- op: matrix_power
  doc: The `n`-th power of square matrices. A negative one is a power of the inverse.
  args: Tensor x, int n
  accepts: inexact
  compose: matrix_power

- op: solve
  doc: The solution of `x @ out = y`. A singular `x` is an error.
  args: Tensor x, Tensor y
  accepts: inexact
  shape: solve(x, y)
  kernel: solve

- op: triangular_solve
  doc: Like `solve`, reading only one triangle of `x`, and ones for its diagonal if `unitriangular`.
  args: Tensor x, Tensor y, bool upper = true, bool transpose = false, bool unitriangular = false
  accepts: inexact
  shape: solve(x, y)
  kernel: triangular_solve

- op: inverse
  doc: The inverse. A singular matrix is an error.
  args: Tensor x
  accepts: inexact
  compose: inverse(x)

- op: cholesky
  doc: The lower or upper Cholesky factor. A matrix that is not positive definite is an error.
  args: Tensor x, bool upper = false
  accepts: inexact
  shape: square_matrices(x)
  kernel: cholesky

- op: cholesky_solve
  doc: The solution for the right-hand side `x`, given the Cholesky factor `y`.
  args: Tensor x, Tensor y, bool upper = false
  accepts: inexact
  compose: cholesky_solve

- op: lu
  doc: >-
    The LU factors with partial pivoting, in LAPACK's form. It also gives the row exchanges, from 1, and
    the position from 1 of the first zero pivot.
  args: Tensor x
  results: out, pivots, infos
  accepts: inexact
  shape: lu(x)
  kernel: lu(x)

- op: lu_unpack
  doc: The permutation matrix and the two factors that the results of `lu` hold.
  args: Tensor x, Tensor pivots
  results: p, l, u
  accepts: inexact
  compose: lu_unpack(x, pivots)

- op: lu_solve
  doc: The solution for the right-hand side `b`, given the results of `lu`. `trans` is N, T or C.
  args: Tensor b, Tensor lu, Tensor pivots, str trans = N
  accepts: inexact
  compose: lu_solve

- op: det
  doc: The determinant.
  args: Tensor x
  accepts: inexact
  compose: det(x)

- op: slogdet
  doc: The determinant's sign, and the logarithm of its magnitude.
  args: Tensor x
  results: sign, logdet
  accepts: inexact
  compose: slogdet(x)

- op: qr
  doc: The QR decomposition, with LAPACK's signs. If it is `complete`, `q` is square.
  args: Tensor x, bool complete = false
  results: q, r
  accepts: inexact
  shape: qr
  kernel: qr

- op: svd
  doc: The singular value decomposition, in descending order. The vectors' signs are arbitrary.
  args: Tensor x, bool full_matrices = false
  results: u, s, vh
  accepts: inexact
  shape: svd
  kernel: svd

- op: eigh
  doc: >-
    The ascending eigenvalues and the eigenvectors of Hermitian matrices, of which one triangle is read.
    The vectors' signs are arbitrary.
  args: Tensor x, bool upper = false
  results: values, vectors
  accepts: inexact
  shape: eigh(x)
  kernel: eigh

- op: eig
  doc: The complex eigenvalues, in no particular order, and the unit eigenvectors.
  args: Tensor x
  results: values, vectors
  accepts: inexact
  shape: eig(x)
  kernel: eig(x)

- op: matrix_rank
  doc: >-
    The number of singular values above both `atol` and `rtol` times the largest. With neither, `rtol` is
    the dtype's epsilon times the larger side.
  args: Tensor x, Tensor? atol, Tensor? rtol, bool hermitian = false
  accepts: inexact
  compose: matrix_rank

- op: lstsq
  doc: >-
    The least-squares solution of `x @ solution = y` with the smallest norm. Singular values up to `rcond`
    times the largest count as 0.
  args: Tensor x, Tensor y, Scalar rcond = 1e-7
  results: solution, residuals, rank, singular_values
  accepts: inexact
  compose: lstsq
