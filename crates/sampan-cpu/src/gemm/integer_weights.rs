//! Recovers the integers of weights that a quantised model has scaled.
//!
//! Exporters store those scales in many forms, and constant folding merges them with batch norms. The
//! product of all of them is still one step for each output, which the weights themselves show.

use fearless_simd::prelude::*;

use super::Matrix;
use crate::math::{for_each_vector, load};

/// Rounding in float32 moves a multiple of the step by much less than this fraction of it.
const MAX_DEVIATION: f32 = 1e-3;

/// Returns a step of which each weight is a multiple from -128 to 127, if there is one.
fn find_step(weights: impl Iterator<Item = f32> + Clone) -> Option<f32> {
    let extreme = weights
        .clone()
        .max_by(|first, second| first.abs().total_cmp(&second.abs()))?;
    if extreme == 0.0 {
        return Some(1.0);
    }
    let divides_all = |step: &f32| {
        weights.clone().all(|weight| {
            let multiple = weight / step;
            multiple < 127.5 && (multiple - multiple.round_ties_even()).abs() <= MAX_DEVIATION
        })
    };
    // The extreme weight is a negative multiple, since only that side reaches 128.
    (1..=128u8)
        .rev()
        .map(|count| -extreme / f32::from(count))
        .find(divides_all)
}

/// Returns the step of each column of `weights`, if all have one.
pub fn find_column_steps(weights: Matrix<f32>) -> Option<Vec<f32>> {
    let (data, [row_stride, column_stride]) = weights.get_parts();
    let list_column = |column: usize| {
        (0..weights.rows()).map(move |row| data[row * row_stride + column * column_stride])
    };
    (0..weights.columns())
        .map(|column| find_step(list_column(column)))
        .collect()
}

/// Returns the scale of a row of integers: 1, or NaN if it has one, so that its sums are NaN too.
#[inline(always)]
pub fn get_integer_scale<S: Simd>(simd: S, row: &[f32]) -> f32 {
    let mut sums = S::f32s::splat(simd, 0.0);
    for_each_vector!(row.len(), S::f32s::LEN, |offset| sums +=
        load(simd, row, offset, 0.0));
    if sums.is_finite().all_true() {
        1.0
    } else {
        f32::NAN
    }
}
