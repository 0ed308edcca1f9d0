use sampan_ir::ops::{
    Bitcast, Concat, EnsureNonNegative, Gather, GatherNd, IndexCombine, IndexWrite, Nonzero, Split,
    StridedSlice, TakeAlongAxis, Transpose,
};
use sampan_ir::validate::check_non_negative;
use sampan_ir::{SliceRange, normalize_axis};
use smallvec::SmallVec;

use super::*;
use crate::reference::formulas::{add, combine};

pub fn view(frame: &Frame, x: Value) -> Result<Tensor> {
    frame
        .get(x)
        .to_tensor()?
        .reshaped(&sizes(&frame.results[0])?)
}

pub fn ensure_non_negative(frame: &Frame, op: &EnsureNonNegative) -> Result<Tensor> {
    check_non_negative(op, frame.get(op.x).scalars().map(Scalar::to_int))?;
    view(frame, op.x)
}

pub fn repeat(frame: &Frame, x: Value) -> Result<Tensor> {
    frame.build(|index| Ok(get_element(frame.get(x), index)))
}

pub fn transpose(frame: &Frame, op: &Transpose) -> Result<Tensor> {
    frame.build(|index| {
        let mut source = Sizes::from(index);
        for (&axis, &coordinate) in op.perm.iter().zip(index) {
            source[normalize_axis(axis, index.len())?] = coordinate;
        }
        Ok(get_element(frame.get(op.x), &source))
    })
}

/// Returns the indices that a slice selects from each axis of its operand.
pub fn get_slice_ranges<'a>(
    op: &StridedSlice,
    get: impl Fn(Value) -> TensorView<'a>,
) -> Result<SmallVec<SliceRange, 6>> {
    let shape = get(op.x).shape();
    let mut ranges: SmallVec<_, _> = shape
        .iter()
        .map(|&size| SliceRange::new(size, 0, i64::MAX, 1))
        .collect();
    for (position, &axis) in op.axes.iter().enumerate() {
        let axis = normalize_axis(axis, shape.len())?;
        let [start, end, step] =
            [op.starts, op.ends, op.strides].map(|bounds| get(bounds).get(position).to_int());
        ranges[axis] = SliceRange::new(shape[axis], start, end, step);
    }
    Ok(ranges)
}

pub fn strided_slice(frame: &Frame, op: &StridedSlice) -> Result<Tensor> {
    let ranges = get_slice_ranges(op, |value| frame.get(value))?;
    frame.build(|index| {
        let source: Sizes = ranges
            .iter()
            .zip(index)
            .map(|(range, &coordinate)| range.position(coordinate))
            .collect();
        Ok(get_element(frame.get(op.x), &source))
    })
}

pub fn concat(frame: &Frame, op: &Concat) -> Result<Tensor> {
    let axis = normalize_axis(op.axis, frame.results[0].rank())?;
    let parts = op.x.iter().map(|&part| frame.get(part));
    let sources: Vec<_> = parts
        .flat_map(|part| (0..part.shape()[axis]).map(move |coordinate| (part, coordinate)))
        .collect();
    frame.build(|index| {
        let (part, coordinate) = sources[index[axis]];
        Ok(get_element(
            part,
            &replace_coordinate(index, axis, coordinate),
        ))
    })
}

pub fn split(frame: &Frame, op: &Split) -> Result<Results> {
    let x = frame.get(op.x);
    let mut start = 0;
    let axis = normalize_axis(op.axis, x.shape().len())?;
    let part = |ty: &Type| {
        let part = build(ty, |index| {
            Ok(get_element(
                x,
                &replace_coordinate(index, axis, start + index[axis]),
            ))
        })?;
        start += part.shape()[axis];
        Ok(part)
    };
    frame
        .results
        .iter()
        .map(part)
        .collect::<Result<_>>()
        .map(Results)
}

fn read_checked_coordinate(
    frame: &Frame,
    indices: Value,
    index: &[usize],
    size: usize,
) -> Result<usize> {
    let coordinate = get_element(frame.get(indices), index).to_int();
    check_indices(indices, [coordinate].into_iter(), size)?;
    Ok(coordinate.rem_euclid(size as i64) as usize)
}

pub fn gather(frame: &Frame, op: &Gather) -> Result<Tensor> {
    let x = frame.get(op.x);
    let axis = normalize_axis(op.axis, x.shape().len())?;
    let end = axis + frame.get(op.index).shape().len();
    frame.build(|index| {
        let chosen = read_checked_coordinate(frame, op.index, &index[axis..end], x.shape()[axis])?;
        Ok(get_element(
            x,
            &[&index[..axis], &[chosen], &index[end..]].concat(),
        ))
    })
}

pub fn gather_nd(frame: &Frame, op: &GatherNd) -> Result<Tensor> {
    let x = frame.get(op.x);
    let shape = frame.get(op.index).shape();
    frame.build(|index| {
        let (outer, inner) = index.split_at(shape.len() - 1);
        let chosen = (0..shape[outer.len()]).map(|axis| {
            read_checked_coordinate(frame, op.index, &[outer, &[axis]].concat(), x.shape()[axis])
        });
        Ok(get_element(
            x,
            &chosen
                .chain(inner.iter().copied().map(Ok))
                .collect::<Result<Sizes>>()?,
        ))
    })
}

pub fn take_along_axis(frame: &Frame, op: &TakeAlongAxis) -> Result<Tensor> {
    let x = frame.get(op.arr);
    let axis = normalize_axis(op.axis, x.shape().len())?;
    frame.build(|index| {
        Ok(get_element(
            x,
            &replace_coordinate(
                index,
                axis,
                read_checked_coordinate(frame, op.indices, index, x.shape()[axis])?,
            ),
        ))
    })
}

pub fn bitcast(frame: &Frame, op: &Bitcast) -> Result<Tensor> {
    let shape = sizes(&frame.results[0])?;
    TensorView::from_bytes(op.dtype, &shape, frame.get(op.x).bytes())?.to_tensor()
}

pub fn index_write(frame: &Frame, op: &IndexWrite) -> Result<Tensor> {
    update_slices(frame, op, &|old, new| {
        if op.accumulate {
            add(old, new)
        } else {
            Ok(new)
        }
    })
}

pub fn index_combine(frame: &Frame, op: &IndexCombine) -> Result<Tensor> {
    let write = IndexWrite::new(op.x, op.index, op.axis, op.value);
    update_slices(frame, &write, &|old, new| combine(op.combiner, old, new))
}

fn update_slices(
    frame: &Frame,
    op: &IndexWrite,
    update: &dyn Fn(Scalar, Scalar) -> Result<Scalar>,
) -> Result<Tensor> {
    let x = frame.get(op.x);
    let (axis, mut elements): (_, Vec<Scalar>) = (
        normalize_axis(op.axis, x.shape().len())?,
        x.scalars().collect(),
    );
    for index in list_indices(&replace_coordinate(
        x.shape(),
        axis,
        frame.get(op.index).count(),
    )) {
        let target_index = replace_coordinate(
            &index,
            axis,
            read_checked_coordinate(frame, op.index, &index[axis..=axis], x.shape()[axis])?,
        );
        let position = x
            .shape()
            .iter()
            .zip(target_index)
            .fold(0, |position, (size, coordinate)| {
                position * size + coordinate
            });
        let value = get_element(frame.get(op.value), &index);
        elements[position] = update(elements[position], value)?;
    }
    Tensor::from_scalars(x.dtype(), x.shape(), elements)
}

pub fn nonzero(frame: &Frame, op: &Nonzero) -> Result<Tensor> {
    let x = frame.get(op.x);
    let positions: Vec<Sizes> = list_indices(x.shape())
        .zip(x.scalars())
        .filter(|(_, element)| element.to_bool())
        .map(|(index, _)| index)
        .collect();
    Tensor::new(
        &[positions.len(), x.shape().len()],
        positions
            .iter()
            .flatten()
            .map(|&coordinate| coordinate as i64)
            .collect(),
    )
}
