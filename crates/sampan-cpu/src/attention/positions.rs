//! The parts of attention that depend on where tokens are: rotary embedding, a local window, and terms
//! of the distance between a query and a key. None needs memory that is quadratic in the length.

use std::ops::Range;

use crate::buffer::Scratch;
use crate::gemm::{Epilogue, FloatMicrokernel, Panel, multiply};
use crate::{AllocResult, CpuContext, Float, Matrix};

/// A step is a token's index in its sequence. The tables of distances have `2 * length` entries, and are
/// read at `key step - query step + length`. A query whose keys are all masked gives zeros.
#[derive(Clone, Copy)]
pub struct Positions<'a, T> {
    /// The number of steps.
    pub length: usize,
    /// The step of each row of the queries.
    pub query_steps: &'a [usize],
    /// The step of each row of the keys. They ascend within a group.
    pub key_steps: &'a [usize],
    /// For each step, the cosines and then the sines of its angles.
    pub rotary: Option<&'a [T]>,
    /// The largest distance at which a key is attended.
    pub window: Option<usize>,
    /// For each head, the bias of each distance.
    pub bias: Option<&'a [T]>,
    /// For each distance, a row that multiplies the query and is added to the score.
    pub relative_keys: Option<Matrix<'a, T>>,
    /// For each distance, a row that multiplies the key and is added to the score.
    pub relative_queries: Option<Matrix<'a, T>>,
}

/// The side of the scores that the columns of a panel belong to.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    Queries,
    Keys,
}

/// A part of the scores, with the steps of its rows and of its columns.
pub(super) struct ScoreTile<'a, T> {
    pub scores: &'a mut [T],
    pub stride: usize,
    pub query_steps: &'a [usize],
    pub key_steps: &'a [usize],
}

fn find_extremes(steps: &[usize]) -> [usize; 2] {
    [steps.iter().min(), steps.iter().max()].map(|step| step.copied().unwrap_or(0))
}

impl<T: Float> Positions<'_, T> {
    /// Whether the scores need more than the product of the queries and the keys.
    pub(super) fn changes_scores(&self) -> bool {
        self.window.is_some()
            || self.bias.is_some()
            || self.relative_keys.or(self.relative_queries).is_some()
    }

    /// Rotates `columns` of each of `rows`, which hold heads of `head_width` elements.
    pub(crate) fn rotate(
        &self,
        cpu: CpuContext,
        rows: &mut [T],
        steps: &[usize],
        columns: Range<usize>,
        head_width: usize,
    ) {
        let (Some(table), Some(stride)) = (self.rotary, rows.len().checked_div(steps.len())) else {
            return;
        };
        let half = head_width / 2;
        cpu.parallel_for_rows(rows, stride, 1, |range, rows| {
            with_simd!(cpu.isa, |_simd| for (row, step) in
                rows.chunks_exact_mut(stride).zip(&steps[range])
            {
                let (cosines, sines) = table[step * head_width..][..head_width].split_at(half);
                for head in row[columns.clone()].chunks_exact_mut(head_width) {
                    let (first, second) = head.split_at_mut(half);
                    let angles = cosines.iter().zip(sines);
                    for ((x, y), (&cosine, &sine)) in first.iter_mut().zip(second).zip(angles) {
                        (*x, *y) = (*x * cosine - *y * sine, *y * cosine + *x * sine);
                    }
                }
            });
        });
    }

    /// Returns the indices of the keys that are in the window of some query.
    pub(super) fn find_attended_keys(
        &self,
        query_steps: &[usize],
        key_steps: &[usize],
    ) -> Range<usize> {
        let window = self.window.unwrap_or(self.length);
        let [first, last] = find_extremes(query_steps);
        key_steps.partition_point(|&step| step + window < first)
            ..key_steps.partition_point(|&step| step <= last + window)
    }

    /// Writes the sum of `mask`, the distance bias and the window for one query.
    #[inline(always)]
    pub(super) fn fill_bias_row(
        &self,
        [head, query_step]: [usize; 2],
        key_steps: &[usize],
        mask: Option<&[T]>,
        row: &mut [T],
    ) {
        match mask {
            Some(mask @ [_, _, ..]) => row.copy_from_slice(mask),
            _ => row.fill(mask.and_then(<[T]>::first).copied().unwrap_or_default()),
        }
        if let (Some(table), [first, ..], [.., last]) = (self.bias, key_steps, key_steps) {
            let biases = &table[(2 * head + 1) * self.length - query_step..];
            // Consecutive steps are the usual case, and need no gather.
            if last - first + 1 == key_steps.len() {
                row.iter_mut()
                    .zip(&biases[*first..])
                    .for_each(|(sum, &bias)| *sum += bias);
            } else {
                row.iter_mut()
                    .zip(key_steps)
                    .for_each(|(sum, &step)| *sum += biases[step]);
            }
        }
        if self.window.is_some() {
            let attended = self.find_attended_keys(&[query_step], key_steps);
            row[..attended.start].fill(T::neg_infinity());
            row[attended.end..].fill(T::neg_infinity());
        }
    }

    /// Multiplies `panel` by the rows of `table` for the distances in `tile`, and adds to each score the
    /// product for its own distance.
    pub(super) fn add_relative_products(
        &self,
        cpu: CpuContext,
        table: Matrix<T>,
        (side, panel): (Side, Panel<T>),
        tile: ScoreTile<T>,
        scratch: &mut Scratch,
    ) -> AllocResult {
        let [first_query, last_query] = find_extremes(tile.query_steps);
        let [first_key, last_key] = find_extremes(tile.key_steps);
        let distances =
            first_key + self.length - last_query..last_key + self.length - first_query + 1;
        let products = scratch.elements::<T>(distances.len() * panel.stride)?;
        let padded_panel = Panel {
            columns: panel.stride,
            ..panel
        };
        let rows = table.block(distances, 0..table.columns());
        // SAFETY: `products` has a row for each of `rows`, which is as wide as the padded panel.
        unsafe {
            multiply(
                FloatMicrokernel,
                cpu.isa,
                rows,
                padded_panel,
                &Epilogue::default(),
                products.as_mut_ptr(),
                panel.stride,
            );
        }
        let score_rows = tile.scores.chunks_mut(tile.stride);
        for (query, (scores, query_step)) in score_rows.zip(tile.query_steps).enumerate() {
            let products = &products[(last_query - query_step) * panel.stride..];
            for (key, (score, key_step)) in scores.iter_mut().zip(tile.key_steps).enumerate() {
                let column = if side == Side::Keys { key } else { query };
                *score += products[(key_step - first_key) * panel.stride + column];
            }
        }
        Ok(())
    }
}
