use super::*;
use crate::Combiner;
use crate::ops::{Accumulate, Cumsum, Sum, Topk};

pub fn reduce(cx: &ShapeContext, x: Value, axes: &[i64], keepdim: bool) -> Result<Type> {
    let x = cx.ty(x);
    let size = |(dim, reduced): (&Dim, bool)| {
        if reduced {
            keepdim.then(|| 1.into())
        } else {
            Some(dim.clone())
        }
    };
    Ok(Type::new(
        x.dtype,
        x.shape
            .iter()
            .zip(get_axis_mask(axes, x.rank())?)
            .filter_map(size),
    ))
}

pub fn sum(cx: &ShapeContext, op: &Sum) -> Result<Type> {
    let ty = reduce(cx, op.x, &op.axis, op.keepdim)?;
    Ok(Type {
        dtype: op.dtype.unwrap_or(ty.dtype.promote_with(DType::I64)),
        ..ty
    })
}

/// A reduction that is undefined for an empty input.
pub fn extremum(cx: &ShapeContext, x: Value, axes: &[i64], keepdim: bool) -> Result<Type> {
    let input = cx.ty(x);
    let ty = reduce(cx, x, axes, keepdim)?;
    let is_undefined = input.count() == 0 && ty.count().as_static().is_some_and(|count| count > 0);
    require!(!is_undefined, "{input} has no elements to choose from");
    Ok(ty)
}

pub fn position(
    cx: &ShapeContext,
    x: Value,
    axis: Option<i64>,
    keepdim: bool,
    dtype: DType,
) -> Result<Type> {
    require!(
        matches!(dtype, DType::I32 | DType::I64),
        "`dtype` must be int32 or int64, not {dtype}"
    );
    Ok(Type {
        dtype,
        ..extremum(cx, x, axis.as_slice(), keepdim)?
    })
}

pub fn along_axis(cx: &ShapeContext, x: Value, axis: i64) -> Result<Type> {
    normalize_axis(axis, cx.ty(x).rank().max(1))?;
    same_as(cx, x)
}

pub fn fft(cx: &ShapeContext, x: Value, axis: i64) -> Result<Type> {
    require!(
        cx.ty(x).dtype.is_complex(),
        "`x` must be complex, got {}",
        cx.ty(x)
    );
    normalize_axis(axis, cx.ty(x).rank())?;
    same_as(cx, x)
}

pub fn cumsum(cx: &ShapeContext, op: &Cumsum) -> Result<Type> {
    match op.axis {
        Some(axis) => along_axis(cx, op.x, axis),
        None => Ok(Type::new(cx.ty(op.x).dtype, [cx.ty(op.x).count()])),
    }
}

pub fn topk(cx: &ShapeContext, op: &Topk) -> Result<Types> {
    cx.check_scalar(op.k, "k")?;
    let mut ty = cx.ty(op.x).clone();
    let k = cx
        .read_int_array(op.k, "k")?
        .pop()
        .flatten()
        .unwrap_or_else(|| cx.make_unknown_dim());
    let axis = normalize_axis(op.axis, ty.rank())?;
    let size = std::mem::replace(&mut ty.shape[axis], k.clone());
    require!(
        k.as_static()
            .zip(size.as_static())
            .is_none_or(|(k, size)| k <= size),
        "`k` is {k}, but the axis has {size} elements"
    );
    Ok([ty.clone(), ty.with_dtype(DType::I64)].into())
}

pub(super) fn check_combiner(combiner: Combiner, dtype: DType) -> Result<()> {
    let is_defined = match combiner {
        Combiner::Product => true,
        Combiner::Max | Combiner::Min => !dtype.is_complex(),
        Combiner::LogAddExp => dtype.is_float(),
    };
    require!(is_defined, "`combiner` is not defined for {dtype}");
    Ok(())
}

pub fn accumulate(cx: &ShapeContext, op: &Accumulate) -> Result<Type> {
    check_combiner(op.combiner, cx.ty(op.x).dtype)?;
    along_axis(cx, op.x, op.axis)
}
