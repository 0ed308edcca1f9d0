use num_complex::Complex64;
use sampan_ir::ops::{Accumulate, Cumsum, Fft, Searchsorted, Sum, Topk};
use sampan_ir::{get_axis_mask, normalize_axis};

use super::*;
use crate::reference::formulas::{self, add, divide, equal, maximum, minimum, multiply};

/// Calls `combine` on the input elements of each result element.
fn reduce(
    frame: &Frame,
    x: Value,
    axes: &[i64],
    combine: impl Fn(Vec<Scalar>) -> Result<Scalar>,
) -> Result<Tensor> {
    let x = frame.get(x);
    let ty = &frame.results[0];
    let reduced = get_axis_mask(axes, x.shape().len())?;
    let select_sizes = |expected: bool| -> Sizes {
        x.shape()
            .iter()
            .zip(&reduced)
            .map(|(&size, &is_reduced)| if is_reduced == expected { size } else { 1 })
            .collect()
    };
    let kept_shape = select_sizes(false);
    let reduced_shape = select_sizes(true);
    let combined = build(&Type::fixed(ty.dtype, &kept_shape), |index| {
        let element = |offset: Sizes| {
            get_element(
                x,
                &index
                    .iter()
                    .zip(offset)
                    .map(|(start, offset)| start + offset)
                    .collect::<Sizes>(),
            )
        };
        combine(list_indices(&reduced_shape).map(element).collect())
    });
    combined?.reshaped(&sizes(ty)?)
}

fn fold(
    frame: &Frame,
    elements: Vec<Scalar>,
    start: i64,
    combine: fn(Scalar, Scalar) -> Result<Scalar>,
) -> Result<Scalar> {
    let dtype = frame.results[0].dtype;
    elements
        .into_iter()
        .try_fold(Scalar::Int(start).cast(dtype), |total, element| {
            combine(total, element.cast(dtype))
        })
}

fn extremum(elements: &[Scalar], pick: fn(Scalar, Scalar) -> Result<Scalar>) -> Result<Scalar> {
    elements.iter().copied().try_fold(elements[0], pick)
}

pub fn sum(frame: &Frame, op: &Sum) -> Result<Tensor> {
    reduce(frame, op.x, &op.axis, |elements| {
        fold(frame, elements, 0, add)
    })
}

pub fn mean(frame: &Frame, x: Value, axes: &[i64]) -> Result<Tensor> {
    reduce(frame, x, axes, |elements| {
        let count = Scalar::Float(elements.len() as f64);
        divide(fold(frame, elements, 0, add)?, count)
    })
}

pub fn prod(frame: &Frame, x: Value, axes: &[i64]) -> Result<Tensor> {
    reduce(frame, x, axes, |elements| {
        fold(frame, elements, 1, multiply)
    })
}

pub fn max(frame: &Frame, x: Value, axes: &[i64]) -> Result<Tensor> {
    reduce(frame, x, axes, |elements| extremum(&elements, maximum))
}

pub fn min(frame: &Frame, x: Value, axes: &[i64]) -> Result<Tensor> {
    reduce(frame, x, axes, |elements| extremum(&elements, minimum))
}

fn find_extremum_index(
    elements: &[Scalar],
    pick: fn(Scalar, Scalar) -> Result<Scalar>,
) -> Result<Scalar> {
    let best = extremum(elements, pick)?;
    let is_best =
        |&element: &Scalar| element == best || equal(element, best).is_ok_and(Scalar::to_bool);
    Ok(Scalar::Int(
        elements
            .iter()
            .take_while(|element| !is_best(element))
            .count() as i64,
    ))
}

fn replace_nans(mut elements: Vec<Scalar>, replacement: f64) -> Vec<Scalar> {
    for element in elements
        .iter_mut()
        .filter(|element| element.to_float().is_nan())
    {
        *element = replacement.into();
    }
    elements
}

pub fn argmax(frame: &Frame, x: Value, axis: Option<i64>) -> Result<Tensor> {
    reduce(frame, x, axis.as_slice(), |elements| {
        find_extremum_index(&replace_nans(elements, f64::NEG_INFINITY), maximum)
    })
}

pub fn argmin(frame: &Frame, x: Value, axis: Option<i64>) -> Result<Tensor> {
    reduce(frame, x, axis.as_slice(), |elements| {
        find_extremum_index(&replace_nans(elements, f64::INFINITY), minimum)
    })
}

pub fn cumsum(frame: &Frame, op: &Cumsum) -> Result<Tensor> {
    scan_axis(frame, op.x, op.axis.unwrap_or(0), &add)
}

pub fn accumulate(frame: &Frame, op: &Accumulate) -> Result<Tensor> {
    scan_axis(frame, op.x, op.axis, &|x, y| {
        formulas::combine(op.combiner, x, y)
    })
}

pub fn searchsorted(frame: &Frame, op: &Searchsorted) -> Result<Tensor> {
    let sorted = frame.get(op.sorted_sequence);
    let values = frame.get(op.values);
    let length = sorted.shape()[sorted.shape().len() - 1];
    frame.build(|index| {
        let value = get_element(values, index);
        let row_index = &index[..index.len().saturating_sub(1)];
        let mut count = 0;
        for column in 0..length {
            let element = get_element(sorted, &[row_index, &[column]].concat());
            let precedes = if op.right {
                formulas::less_equal(element, value)?
            } else {
                formulas::less_than(element, value)?
            };
            count += i64::from(precedes.to_bool() || value.to_float().is_nan());
        }
        Ok(count.into())
    })
}

fn scan_axis(
    frame: &Frame,
    x: Value,
    axis: i64,
    combine: &dyn Fn(Scalar, Scalar) -> Result<Scalar>,
) -> Result<Tensor> {
    let x = frame.get(x);
    let shape = sizes(&frame.results[0])?;
    let axis = normalize_axis(axis, shape.len().max(1))?;
    let step: usize = shape.iter().skip(axis + 1).product();
    let mut sums: Vec<Scalar> = Vec::new();
    frame.build(|index| {
        let element = x.get(sums.len());
        let is_first = index.get(axis).is_none_or(|&coordinate| coordinate == 0);
        sums.push(if is_first {
            element
        } else {
            combine(sums[sums.len() - step], element)?
        });
        Ok(sums[sums.len() - 1])
    })
}

pub fn fft(frame: &Frame, op: &Fft) -> Result<Tensor> {
    let x = frame.get(op.x);
    let axis = normalize_axis(op.axis, x.shape().len())?;
    let length = x.shape()[axis];
    frame.build(|index| {
        let compute_term = |step: usize| {
            // Reducing the angle in integers keeps it exact.
            let turns = (step * index[axis] % length) as f64 / length as f64;
            get_element(x, &replace_coordinate(index, axis, step)).to_complex()
                * Complex64::cis(-std::f64::consts::TAU * turns)
        };
        Ok(Scalar::Complex((0..length).map(compute_term).sum()))
    })
}

pub fn topk(frame: &Frame, op: &Topk) -> Result<Results> {
    let x = frame.get(op.x);
    let shape = sizes(&frame.results[0])?;
    let axis = normalize_axis(op.axis, shape.len())?;
    let length = x.shape()[axis];
    let inner = shape[axis + 1..].iter().product::<usize>();
    let mut values = vec![Scalar::Int(0); shape.iter().product()];
    let mut positions = vec![0; shape.iter().product()];
    for (block, column) in (0..shape[..axis].iter().product())
        .flat_map(|block: usize| (0..inner).map(move |column| (block, column)))
    {
        let mut line: Vec<(Scalar, i64)> = (0..length)
            .map(|axis_index| {
                (
                    x.get((block * length + axis_index) * inner + column),
                    axis_index as i64,
                )
            })
            .collect();
        // NaN counts as the largest, and the two zeros as equal.
        let key = |number: Scalar| {
            (
                if number.to_float().is_nan() {
                    f64::NAN
                } else {
                    number.to_float() + 0.0
                },
                number.to_int(),
            )
        };
        let order = |x: &(Scalar, i64), y: &(Scalar, i64)| {
            key(x.0)
                .0
                .total_cmp(&key(y.0).0)
                .then(key(x.0).1.cmp(&key(y.0).1))
        };
        line.sort_by(|x, y| if op.largest { order(y, x) } else { order(x, y) });
        for (rank, &chosen) in line[..shape[axis]].iter().enumerate() {
            let position = (block * shape[axis] + rank) * inner + column;
            (values[position], positions[position]) = chosen;
        }
    }
    Ok(Results(vec![
        Tensor::from_scalars(x.dtype(), &shape, values)?,
        Tensor::new(&shape, positions)?,
    ]))
}
