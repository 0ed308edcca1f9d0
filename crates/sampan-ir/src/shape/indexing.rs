use super::*;
use crate::fail;
use crate::ops::{
    Embedding, Gather, GatherNd, IndexCombine, IndexWrite, Nonzero, OneHot, Searchsorted,
    StridedSlice, TakeAlongAxis, WeightedGather,
};

/// The indices that Python's `start:end:step` selects from an axis.
#[derive(Clone, Copy, Debug)]
pub struct SliceRange {
    /// The first position.
    pub start: usize,
    /// The distance from one position to the next.
    pub step: isize,
    /// The number of positions.
    pub count: usize,
}

impl SliceRange {
    /// Resolves the slice for an axis of `size`. A step of 0 selects nothing.
    pub fn new(size: usize, start: i64, end: i64, step: i64) -> Self {
        let size = size as i128;
        let step = i128::from(step);
        let lowest = -i128::from(step < 0);
        let clamp =
            |i: i64| (i128::from(i) + if i < 0 { size } else { 0 }).clamp(lowest, size + lowest);
        let start = clamp(start);
        let end = clamp(end);
        match (end - start + step - step.signum()).checked_div(step) {
            Some(count @ 2..) => Self {
                start: start as usize,
                step: step as isize,
                count: count as usize,
            },
            Some(1) => Self {
                start: start as usize,
                step: 1,
                count: 1,
            },
            _ => Self {
                start: 0,
                step: 1,
                count: 0,
            },
        }
    }

    /// The position of the `index`-th element.
    pub fn position(self, index: usize) -> usize {
        self.start.wrapping_add_signed(index as isize * self.step)
    }
}

fn infer_slice_length(size: &Dim, start: &Dim, end: &Dim, step: i64) -> Option<Dim> {
    if let (Some(size), Some(start), Some(end)) =
        (size.as_static(), start.as_static(), end.as_static())
    {
        return Some((SliceRange::new(size as usize, start, end, step).count as i64).into());
    }
    // Exporters write the largest int32 for an open end.
    let is_open = |bound: &Dim| {
        bound
            .as_static()
            .is_some_and(|n| n.unsigned_abs() >= i32::MAX as u64)
    };
    if step < 0 {
        let reverses = step == -1 && (*start == -1 || (is_open(start) && start.is_non_negative()));
        return (reverses && is_open(end) && !end.is_non_negative()).then(|| size.clone());
    }
    let clamp = |bound: &Dim| match bound.is_non_negative() {
        true if is_open(bound) => Some(size.clone()),
        true => Some(bound.minimum(size)),
        false => bound.as_static().map(|_| (size + bound).maximum(&0.into())),
    };
    let span = (&clamp(end)? - &clamp(start)?).maximum(&0.into());
    (&span + &Dim::from(step - 1)).floor_div(&step.into())
}

pub fn strided_slice(cx: &ShapeContext, op: &StridedSlice) -> Result<Type> {
    let mut ty = cx.ty(op.x).clone();
    let starts = cx.read_int_array(op.starts, "starts")?;
    let ends = cx.read_int_array(op.ends, "ends")?;
    let strides = cx.read_int_array(op.strides, "strides")?;
    let lengths = [starts.len(), ends.len(), strides.len()];
    require!(
        lengths == [op.axes.len(); 3],
        "each of {} axes needs a start, an end and a stride",
        op.axes.len()
    );
    let distinct_axis_count = get_axis_mask(&op.axes, ty.rank())?
        .iter()
        .filter(|&&sliced| sliced)
        .count();
    require!(
        distinct_axis_count >= op.axes.len(),
        "{:?} repeats an axis",
        op.axes
    );
    for (i, &axis) in op.axes.iter().enumerate() {
        let axis = normalize_axis(axis, ty.rank())?;
        let step = strides[i].as_ref().and_then(Dim::as_static);
        require!(step != Some(0), "a stride must not be 0");
        let infer_length = || {
            infer_slice_length(
                &ty.shape[axis],
                starts[i].as_ref()?,
                ends[i].as_ref()?,
                step?,
            )
        };
        ty.shape[axis] = infer_length().unwrap_or_else(|| cx.make_unknown_dim());
    }
    Ok(ty)
}

pub fn gather(cx: &ShapeContext, op: &Gather) -> Result<Type> {
    let x = cx.ty(op.x);
    let index = cx.check_integers(op.index, "index")?;
    let axis = normalize_axis(op.axis, x.rank())?;
    Ok(concat_dims(
        x.dtype,
        &[&x.shape[..axis], &index.shape, &x.shape[axis + 1..]],
    ))
}

pub fn gather_nd(cx: &ShapeContext, op: &GatherNd) -> Result<Type> {
    let x = cx.ty(op.x);
    let index = cx.check_integers(op.index, "index")?;
    let (leading, depth) = cx.split_last_dim(op.index, "index")?;
    let Some(rest) = depth
        .as_static()
        .and_then(|depth| x.shape.get(depth as usize..))
    else {
        fail!(
            "the last axis of {index} must have a fixed size of at most {}",
            x.rank()
        )
    };
    Ok(concat_dims(x.dtype, &[leading, rest]))
}

pub fn take_along_axis(cx: &ShapeContext, op: &TakeAlongAxis) -> Result<Type> {
    let x = cx.ty(op.arr);
    let indices = cx.check_integers(op.indices, "indices")?;
    require!(
        x.rank() == indices.rank(),
        "{x} and {indices} differ in rank"
    );
    let mut others = x.shape.clone();
    others[normalize_axis(op.axis, x.rank())?] = 1.into();
    Ok(Type {
        dtype: x.dtype,
        shape: broadcast_shapes(&others, &indices.shape)?,
    })
}

pub fn embedding(cx: &ShapeContext, op: &Embedding) -> Result<Type> {
    let ids = cx.check_integers(op.x, "x")?;
    let [rows, width] = cx.dims(op.weight, "weight")?;
    if let (Some(padding), Some(rows)) = (op.padding_idx, rows.as_static()) {
        require!(
            (-rows..rows).contains(&padding),
            "`padding_idx` is {padding}, but the table has {rows} rows"
        );
    }
    Ok(concat_dims(
        cx.ty(op.weight).dtype,
        &[&ids.shape, std::slice::from_ref(width)],
    ))
}

pub fn one_hot(cx: &ShapeContext, op: &OneHot) -> Result<Type> {
    let classes = cx.read_integer_operand(op.num_classes, "num_classes")?;
    Ok(concat_dims(
        DType::F32,
        &[&cx.check_integers(op.x, "x")?.shape, &[classes]],
    ))
}

pub fn index_write(cx: &ShapeContext, op: &IndexWrite) -> Result<Type> {
    let x = cx.ty(op.x);
    let value = cx.ty(op.value);
    let [count] = cx.dims(op.index, "index")?;
    cx.check_integers(op.index, "index")?;
    cx.check_same_dtype(op.x, [op.value])?;
    let mut slices = x.shape.clone();
    slices[normalize_axis(op.axis, x.rank())?] = count.clone();
    require!(
        may_broadcast_to(&value.shape, &slices),
        "{value} does not broadcast to the {slices:?} that it is written to"
    );
    Ok(x.clone())
}

pub fn nonzero(cx: &ShapeContext, op: &Nonzero) -> Result<Type> {
    Ok(Type::new(
        DType::I64,
        [cx.make_unknown_dim(), (cx.ty(op.x).rank() as i64).into()],
    ))
}

pub fn index_combine(cx: &ShapeContext, op: &IndexCombine) -> Result<Type> {
    check_combiner(op.combiner, cx.ty(op.x).dtype)?;
    index_write(cx, &IndexWrite::new(op.x, op.index, op.axis, op.value))
}

pub fn weighted_gather(cx: &ShapeContext, op: &WeightedGather) -> Result<Type> {
    let x = cx.ty(op.x);
    let index = cx.check_integers(op.index, "index")?;
    let weight = cx.ty(op.weight);
    let have_same_shape = index.rank() == weight.rank()
        && index
            .shape
            .iter()
            .zip(&weight.shape)
            .all(|(x, y)| may_equal(x, y));
    require!(
        have_same_shape,
        "`index` is {index}, but `weight` is {weight}"
    );
    let (leading, _) = cx.split_last_dim(op.index, "index")?;
    let axis = normalize_axis(op.axis, x.rank())?;
    let dtype = cx.check_same_dtype(op.x, [op.weight])?;
    Ok(concat_dims(
        dtype,
        &[&x.shape[..axis], leading, &x.shape[axis + 1..]],
    ))
}

pub fn searchsorted(cx: &ShapeContext, op: &Searchsorted) -> Result<Type> {
    cx.check_same_dtype(op.sorted_sequence, [op.values])?;
    let (leading, _) = cx.split_last_dim(op.sorted_sequence, "sorted_sequence")?;
    let values = cx.ty(op.values);
    let have_same_rows = values.rank() == leading.len() + 1
        && leading
            .iter()
            .zip(&values.shape)
            .all(|(x, y)| may_equal(x, y));
    require!(
        leading.is_empty() || have_same_rows,
        "`sorted_sequence` must be a vector or have the rows of {values}, got {}",
        cx.ty(op.sorted_sequence)
    );
    Ok(values.with_dtype(DType::I64))
}
