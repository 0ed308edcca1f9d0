use super::*;
use crate::fail;
use crate::ops::{Concat, Expand, Flatten, Reshape, Split, Squeeze, Tile, Transpose, Unsqueeze};

pub fn reshape(cx: &ShapeContext, op: &Reshape) -> Result<Type> {
    let x = cx.ty(op.x);
    let target = cx.read_int_array(op.shape, "shape")?;
    let make_mismatch_error = || {
        let target = crate::text::join(target.iter().flatten(), ", ");
        Error::new(format!("{x} cannot take the shape [{target}]"))
    };
    let mut inferred_axis = None;
    let mut shape = Shape::new();
    for (axis, size) in target.iter().enumerate() {
        shape.push(match size {
            None => cx.make_unknown_dim(),
            Some(size) if *size == 0 => x.shape.get(axis).unwrap_or(size).clone(),
            Some(size) if *size == -1 && inferred_axis.replace(axis).is_none() => 1.into(),
            Some(size) => size.clone(),
        });
    }
    let count = |shape: &Shape| shape.iter().product::<Dim>();
    if x.count() == 0 && count(&shape) != 0 && inferred_axis.is_none() && !target.contains(&None) {
        // For an empty tensor, a 0 in the target is a literal size and not a copy of the input's.
        shape = target.iter().flatten().cloned().collect();
    }
    if let Some(axis) = inferred_axis {
        // Zero sizes on both sides cancel, so that an empty batch keeps its other dimensions.
        let cancels_zeros = count(&shape) == 0;
        let product = |shape: &Shape| {
            shape
                .iter()
                .filter(|&dim| !cancels_zeros || *dim != 0)
                .product::<Dim>()
        };
        // A dynamic size may be zero too, so it cancels before the division.
        let mut dividend = x.shape.clone();
        let mut divisor = shape.clone();
        divisor.retain(|dim| {
            let index = dividend
                .iter()
                .position(|other| other == dim && dim.as_static().is_none());
            index.map(|index| dividend.remove(index)).is_none()
        });
        shape[axis] = product(&dividend)
            .floor_div(&product(&divisor))
            .ok_or_else(make_mismatch_error)?;
    }
    let overflows = shape
        .iter()
        .try_fold(1i64, |n, dim| n.checked_mul(dim.as_static().unwrap_or(1)))
        .is_none();
    if overflows || !may_equal(&x.count(), &count(&shape)) {
        return Err(make_mismatch_error());
    }
    Ok(Type {
        dtype: x.dtype,
        shape,
    })
}

pub fn squeeze(cx: &ShapeContext, op: &Squeeze) -> Result<Type> {
    let x = cx.ty(op.x);
    let is_selected = get_axis_mask(&op.axis, x.rank())?;
    let is_one = |dim: &Dim| *dim == 1 || (dim.as_static().is_none() && !op.axis.is_empty());
    let kept = x
        .shape
        .iter()
        .zip(is_selected)
        .filter(|(dim, is_selected)| !(*is_selected && is_one(dim)));
    Ok(Type::new(x.dtype, kept.map(|(dim, _)| dim.clone())))
}

pub fn unsqueeze(cx: &ShapeContext, op: &Unsqueeze) -> Result<Type> {
    let mut ty = cx.ty(op.x).clone();
    for &axis in &op.axis {
        ty.shape
            .insert(normalize_axis(axis, ty.rank() + 1)?, 1.into());
    }
    Ok(ty)
}

pub fn flatten(cx: &ShapeContext, op: &Flatten) -> Result<Type> {
    let x = cx.ty(op.x);
    if x.rank() == 0 {
        return Ok(Type::fixed(x.dtype, &[1]));
    }
    let start = normalize_axis(op.start_axis, x.rank())?;
    let stop = normalize_axis(op.stop_axis, x.rank())?;
    require!(start <= stop, "`start_axis` comes after `stop_axis`");
    let merged = x.shape[start..=stop].iter().product();
    Ok(concat_dims(
        x.dtype,
        &[&x.shape[..start], &[merged], &x.shape[stop + 1..]],
    ))
}

pub fn transpose(cx: &ShapeContext, op: &Transpose) -> Result<Type> {
    let x = cx.ty(op.x);
    let is_permutation =
        op.perm.len() == x.rank() && get_axis_mask(&op.perm, x.rank())?.iter().all(|&seen| seen);
    require!(
        is_permutation,
        "{:?} is not a permutation of the axes of {x}",
        op.perm
    );
    let dims = op
        .perm
        .iter()
        .map(|&axis| Ok(x.shape[normalize_axis(axis, x.rank())?].clone()));
    Ok(Type {
        dtype: x.dtype,
        shape: dims.collect::<Result<_>>()?,
    })
}

pub fn expand(cx: &ShapeContext, op: &Expand) -> Result<Type> {
    let x = cx.ty(op.x);
    let target = cx.read_int_array(op.shape, "shape")?;
    let Some(added_axis_count) = target.len().checked_sub(x.rank()) else {
        fail!("{x} cannot expand to {} axes", target.len())
    };
    let size = |(axis, size): (usize, Option<Dim>)| match size {
        Some(size) if size == -1 && axis >= added_axis_count => {
            x.shape[axis - added_axis_count].clone()
        }
        size => size.unwrap_or_else(|| cx.make_unknown_dim()),
    };
    let ty = Type::new(x.dtype, target.into_iter().enumerate().map(size));
    require!(
        may_broadcast_to(&x.shape, &ty.shape),
        "{x} cannot expand to {:?}",
        ty.shape
    );
    Ok(ty)
}

pub fn tile(cx: &ShapeContext, op: &Tile) -> Result<Type> {
    let mut ty = cx.ty(op.x).clone();
    let times = cx.read_int_array(op.repeat_times, "repeat_times")?;
    while ty.rank() < times.len() {
        ty.shape.insert(0, 1.into());
    }
    for (dim, times) in ty.shape.iter_mut().rev().zip(times.iter().rev()) {
        *dim = times
            .as_ref()
            .map_or_else(|| cx.make_unknown_dim(), |times| &*dim * times);
    }
    Ok(ty)
}

pub fn concat(cx: &ShapeContext, op: &Concat) -> Result<Type> {
    let Some((&first, rest)) = op.x.split_first() else {
        fail!("`x` must contain at least one tensor")
    };
    cx.check_same_dtype(first, rest.iter().copied())?;
    let mut ty = cx.ty(first).clone();
    let axis = normalize_axis(op.axis, ty.rank())?;
    for part in rest.iter().map(|&part| cx.ty(part)) {
        require!(
            part.rank() == ty.rank(),
            "{} and {part} differ in rank",
            cx.ty(first)
        );
        for (index, (dim, other)) in ty.shape.iter_mut().zip(&part.shape).enumerate() {
            if index != axis {
                *dim = unify_dims(dim, other, "the other axes")?;
            }
        }
    }
    ty.shape[axis] = op.x.iter().map(|&part| &cx.ty(part).shape[axis]).sum();
    Ok(ty)
}

pub fn split(cx: &ShapeContext, op: &Split) -> Result<Types> {
    const MAX_PARTS: i64 = 1 << 16;
    let x = cx.ty(op.x);
    let sections = cx.read_int_array(op.num_or_sections, "num_or_sections")?;
    let axis = normalize_axis(op.axis, x.rank())?;
    let axis_size = &x.shape[axis];
    let mut sizes: Shape = sections
        .into_iter()
        .map(|size| size.unwrap_or_else(|| cx.make_unknown_dim()))
        .collect();
    let total = |sizes: &Shape| sizes.iter().sum::<Dim>();
    if cx.ty(op.num_or_sections).rank() == 0 {
        let parts = sizes[0]
            .as_static()
            .filter(|parts| (1..=MAX_PARTS).contains(parts));
        let Some((parts, size)) = parts.zip(axis_size.floor_div(&sizes[0])) else {
            fail!("the number of parts must be a constant from 1 to {MAX_PARTS}")
        };
        sizes = smallvec::from_elem(size, parts as usize);
    } else if let Some(inferred_index) = sizes.iter().position(|size| *size == -1) {
        sizes[inferred_index] = &(axis_size - &total(&sizes)) - &Dim::from(1);
    }
    require!(
        may_equal(&total(&sizes), axis_size),
        "axis {axis} of {x} does not divide into {sizes:?}"
    );
    Ok(sizes
        .into_iter()
        .map(|size| concat_dims(x.dtype, &[&x.shape[..axis], &[size], &x.shape[axis + 1..]]))
        .collect())
}

pub fn ensure_non_negative(cx: &ShapeContext, x: Value) -> Result<Type> {
    let ty = cx.ty(x);
    require!(
        matches!(ty.dtype, DType::I32 | DType::I64),
        "expected int32 or int64, got {ty}"
    );
    Ok(ty.clone())
}

pub fn ensure_shape(cx: &ShapeContext, op: &crate::ops::EnsureShape) -> Result<Type> {
    let x = cx.ty(op.x);
    let resolve_dim =
        |(dim, &size): (&Dim, &i64)| if size == -1 { dim.clone() } else { size.into() };
    let ty = Type::new(x.dtype, x.shape.iter().zip(&op.shape).map(resolve_dim));
    let is_valid =
        x.rank() == op.shape.len() && x.shape.iter().zip(&ty.shape).all(|(x, y)| may_equal(x, y));
    if is_valid {
        Ok(ty)
    } else {
        Err(
            Error::new(format!("{x} must have the shape {:?}", op.shape))
                .with_invalid_operand(op.x),
        )
    }
}

pub fn bitcast(cx: &ShapeContext, op: &crate::ops::Bitcast) -> Result<Type> {
    require!(op.dtype != DType::Bool, "`dtype` must not be bool");
    let x = cx.ty(op.x);
    let mut ty = x.with_dtype(op.dtype);
    if op.dtype.size() != x.dtype.size() {
        let (_, last) = cx.split_last_dim(op.x, "x")?;
        let byte_count = last * &Dim::from(x.dtype.size() as i64);
        let element_size = Dim::from(op.dtype.size() as i64);
        let size = byte_count
            .floor_div(&element_size)
            .filter(|size| may_equal(&(size * &element_size), &byte_count));
        let Some(size) = size else {
            fail!("the rows of {x} do not hold whole elements of {}", op.dtype)
        };
        ty.shape[x.rank() - 1] = size;
    }
    Ok(ty)
}
