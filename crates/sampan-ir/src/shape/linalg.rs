use super::*;
use crate::fail;
use crate::ops::{Qr, Svd};

/// A batch of matrices.
struct Matrices<'a> {
    dtype: DType,
    batch: &'a [Dim],
    rows: Dim,
    columns: Dim,
}

impl<'a> Matrices<'a> {
    fn new(cx: &ShapeContext<'a>, x: Value) -> Result<Self> {
        let ty = cx.ty(x);
        let [batch @ .., rows, columns] = &ty.shape[..] else {
            fail!("a batch of matrices must have at least two axes, got {ty}")
        };
        Ok(Self {
            dtype: ty.dtype,
            batch,
            rows: rows.clone(),
            columns: columns.clone(),
        })
    }

    fn new_square(cx: &ShapeContext<'a>, x: Value) -> Result<Self> {
        let matrices = Self::new(cx, x)?;
        let side = unify_dims(
            &matrices.rows,
            &matrices.columns,
            "the sides of a square matrix",
        )?;
        Ok(Self {
            rows: side.clone(),
            columns: side,
            ..matrices
        })
    }

    fn get_min_side(&self) -> Dim {
        self.rows.minimum(&self.columns)
    }

    /// The type of a result with `sizes` for each matrix.
    fn make_type<const RANK: usize>(&self, dtype: DType, sizes: [&Dim; RANK]) -> Type {
        concat_dims(dtype, &[self.batch, &sizes.map(Dim::clone)])
    }
}

pub fn square_matrices(cx: &ShapeContext, x: Value) -> Result<Type> {
    Matrices::new_square(cx, x)?;
    same_as(cx, x)
}

pub fn solve(cx: &ShapeContext, x: Value, y: Value) -> Result<Type> {
    let coefficients = Matrices::new_square(cx, x)?;
    let targets = Matrices::new(cx, y)?;
    let rows = unify_dims(&coefficients.rows, &targets.rows, "the numbers of rows")?;
    let batch = broadcast_shapes(coefficients.batch, targets.batch)?;
    Ok(concat_dims(
        cx.check_same_dtype(x, [y])?,
        &[&batch, &[rows, targets.columns]],
    ))
}

pub fn lu(cx: &ShapeContext, x: Value) -> Result<Types> {
    let matrices = Matrices::new(cx, x)?;
    Ok([
        cx.ty(x).clone(),
        matrices.make_type(DType::I32, [&matrices.get_min_side()]),
        matrices.make_type(DType::I32, []),
    ]
    .into())
}

pub fn qr(cx: &ShapeContext, op: &Qr) -> Result<Types> {
    let x = Matrices::new(cx, op.x)?;
    let inner = if op.complete {
        x.rows.clone()
    } else {
        x.get_min_side()
    };
    Ok([
        x.make_type(x.dtype, [&x.rows, &inner]),
        x.make_type(x.dtype, [&inner, &x.columns]),
    ]
    .into())
}

pub fn svd(cx: &ShapeContext, op: &Svd) -> Result<Types> {
    let x = Matrices::new(cx, op.x)?;
    let side = x.get_min_side();
    let [left_count, right_count] = if op.full_matrices {
        [&x.rows, &x.columns]
    } else {
        [&side; 2]
    };
    Ok([
        x.make_type(x.dtype, [&x.rows, left_count]),
        x.make_type(x.dtype.real(), [&side]),
        x.make_type(x.dtype, [right_count, &x.columns]),
    ]
    .into())
}

pub fn eigh(cx: &ShapeContext, x: Value) -> Result<Types> {
    let x = Matrices::new_square(cx, x)?;
    Ok([
        x.make_type(x.dtype.real(), [&x.rows]),
        x.make_type(x.dtype, [&x.rows; 2]),
    ]
    .into())
}

pub fn eig(cx: &ShapeContext, x: Value) -> Result<Types> {
    let x = Matrices::new_square(cx, x)?;
    let dtype = if x.dtype.real() == DType::F64 {
        DType::C128
    } else {
        DType::C64
    };
    Ok([
        x.make_type(dtype, [&x.rows]),
        x.make_type(dtype, [&x.rows; 2]),
    ]
    .into())
}
