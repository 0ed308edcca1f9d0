//! Scaled dot-product attention. Each task handles one head of one sequence in blocks of queries,
//! so the scores stay in the cache.

mod positions;

use std::ops::Range;

use fearless_simd::prelude::*;

pub use self::positions::Positions;
use self::positions::{ScoreTile, Side};
use crate::buffer::Scratch;
use crate::gemm::{Epilogue, FloatMicrokernel, Int16Microkernel, Microkernel, Panel, multiply};
use crate::isa::Extension;
use crate::math::{Vector, for_each_vector, load, store};
use crate::pool::DisjointSlice;
use crate::softmax::exponentiate;
use crate::{AllocResult, CpuContext, Float, Group, Isa, Matrix, Precision};

const QUERY_BLOCK: usize = 24;

/// The fewest keys in a group, and columns in a head, for which int16 products save more than their
/// quantization costs.
const MIN_INT16_KEYS: usize = 256;
const MIN_INT16_KEYS_WITH_VNNI: usize = 96;
const MIN_INT16_WIDTH: usize = 24;

/// An additive attention mask. A stride of 0 broadcasts it along that axis.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct Mask<'a, T> {
    pub data: &'a [T],
    pub head_stride: usize,
    pub query_stride: usize,
    /// Whether each key has its own element, as opposed to one for all.
    pub varies_by_key: bool,
}

/// The operands of attention. Each matrix's columns are its concatenated heads. The output has one
/// row per query, in group order.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct Attention<'a, T> {
    pub query: Matrix<'a, T>,
    pub key: Matrix<'a, T>,
    pub value: Matrix<'a, T>,
    pub heads: usize,
    /// Multiplies the scores before the mask is added.
    pub scale: T,
    pub mask: Option<Mask<'a, T>>,
    pub groups: &'a [Group],
    /// Requires groups of equal size.
    pub dropout: Option<Dropout>,
    /// Below `Exact`, long sequences with no mask are multiplied in int16 where that is faster.
    pub precision: Precision,
    /// Its rotation must have been applied already.
    pub positions: Option<Positions<'a, T>>,
}

/// Zeroes the weights whose random numbers from stream 0 of `seed` are below `rate`, and upscales
/// the rest.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct Dropout {
    pub rate: f64,
    pub seed: u64,
}

impl<'a, T: Float> Attention<'a, T> {
    /// Returns the mask row for one query of a group.
    #[inline(always)]
    pub(crate) fn get_mask_row(&self, group: &Group, head: usize, query: usize) -> Option<&'a [T]> {
        self.mask.map(|mask| {
            let start = group.mask_start + head * mask.head_stride + query * mask.query_stride;
            &mask.data[start..][..if mask.varies_by_key {
                group.keys.len()
            } else {
                1
            }]
        })
    }

    /// The choice depends only on the group's own keys, so that batching does not change it. A
    /// masked key would affect the scale of the values.
    fn uses_int16(&self, isa: Isa, group: &Group, head: usize) -> bool {
        let min_keys = if isa.has(Extension::DotProducts) {
            MIN_INT16_KEYS_WITH_VNNI
        } else {
            MIN_INT16_KEYS
        };
        let has_same_mask_rows = self.mask.is_none_or(|mask| mask.query_stride == 0);
        let is_unmasked = || {
            self.get_mask_row(group, head, 0)
                .unwrap_or_default()
                .iter()
                .all(|bias| bias.is_zero())
        };
        self.precision != Precision::Exact
            && cfg!(target_arch = "x86_64")
            && group.keys.len() >= min_keys
            && self.key.columns().min(self.value.columns()) >= MIN_INT16_WIDTH * self.heads
            && self
                .positions
                .is_none_or(|positions| !positions.changes_scores())
            && has_same_mask_rows
            && is_unmasked()
    }

    #[inline(always)]
    pub(crate) fn apply_dropout(&self, [group, head, query]: [usize; 3], weights: &mut [T]) {
        let Some(Dropout { rate, seed }) = self.dropout else {
            return;
        };
        let first = ((group * self.heads + head) * self.groups[group].queries.len() + query)
            * weights.len();
        let factor = T::of((1.0 - rate).recip());
        for (key, weight) in weights.iter_mut().enumerate() {
            *weight = if crate::uniform(seed, 0, first + key) < rate as f32 {
                T::zero()
            } else {
                *weight * factor
            };
        }
    }
}

pub(crate) fn attention<T: Float>(
    cpu: CpuContext,
    attention: &Attention<T>,
    out: &mut [T],
) -> AllocResult {
    let Attention { heads, groups, .. } = *attention;
    let stride = attention.value.columns();
    if out.is_empty() {
        return Ok(());
    }
    let mut scratch = Scratch::new();
    let starts = scratch.elements::<usize>(groups.len())?;
    let mut row_count = 0;
    let mut score_count = 0;
    for (start, group) in starts.iter_mut().zip(groups) {
        *start = row_count;
        row_count += group.queries.len();
        score_count += group.queries.len().max(12) * group.keys.len();
    }
    let out = DisjointSlice::new(out);
    let width = stride / heads;
    cpu.limit_threads_for(4 * score_count * stride)
        .try_for_each(groups.len() * heads, |task| {
            let group = &groups[task / heads];
            let head = task % heads;
            let start = starts[task / heads];
            if let Some(last) = group.queries.len().checked_sub(1) {
                let output_start = out.get_pointer(
                    start * stride + head * width..(start + last) * stride + (head + 1) * width,
                );
                // SAFETY: `get_pointer` checked the block's bounds, and no other task has this head of this
                // group's rows.
                unsafe {
                    let cpu = cpu.to_single_thread();
                    let indices = [task / heads, head];
                    if const { size_of::<T>() == 4 } && attention.uses_int16(cpu.isa, group, head) {
                        let lengths = [attention.key.columns() / heads, group.keys.len()];
                        compute_head(
                            cpu,
                            lengths.map(Int16Microkernel::for_activations),
                            attention,
                            indices,
                            output_start,
                        )?;
                    } else {
                        compute_head(cpu, [FloatMicrokernel; 2], attention, indices, output_start)?;
                    }
                }
            }
            Ok(())
        })?;
    Ok(())
}

/// Packs all of `matrix` into `scratch`, and returns each panel with its first column.
fn pack_panels<'a, T: Float, K: Microkernel<T>>(
    cpu: CpuContext,
    kernel: K,
    matrix: Matrix<T>,
    scratch: &'a mut Scratch,
) -> AllocResult<impl Iterator<Item = (usize, Panel<'a, K::Operand>)> + Clone + use<'a, T, K>> {
    let lanes = cpu.isa.lanes::<T>();
    let k = kernel.get_packed_k(matrix.rows());
    let columns = matrix.columns();
    let width = kernel.get_panel_width(cpu.isa);
    let buffer = scratch.elements(k * columns.next_multiple_of(lanes))?;
    let first_columns = (0..columns).step_by(width);
    for first_column in first_columns.clone() {
        let block = matrix.block(
            0..matrix.rows(),
            first_column..columns.min(first_column + width),
        );
        kernel.pack_rhs(cpu, block, &mut buffer[first_column * k..])?;
    }
    let buffer = &*buffer;
    Ok(first_columns.map(move |first_column| {
        let columns = width.min(columns - first_column);
        let stride = columns.next_multiple_of(lanes);
        let panel = Panel {
            data: &buffer[first_column * k..][..k * stride],
            columns,
            stride,
            prefetches_next: false,
        };
        (first_column, panel)
    }))
}

/// Adds the products with the relative keys and queries to the scores of the rows `query_rows`.
fn add_relative_scores<'a, T: Float>(
    cpu: CpuContext,
    attention: &Attention<T>,
    [query_rows, key_rows, columns]: [Range<usize>; 3],
    key_panels: impl Iterator<Item = (usize, Panel<'a, T>)>,
    (scores, stride): (&mut [T], usize),
) -> AllocResult {
    let Some(positions) = attention.positions else {
        return Ok(());
    };
    let query_steps = &positions.query_steps[query_rows.clone()];
    let key_steps = &positions.key_steps[key_rows];
    let mut scratch = Scratch::new();
    if let Some(table) = positions.relative_keys {
        let table = table.block(0..table.rows(), columns.clone());
        let queries = attention
            .query
            .block(query_rows, columns.clone())
            .transposed();
        let mut query_scratch = Scratch::new();
        for (first, panel) in pack_panels(cpu, FloatMicrokernel, queries, &mut query_scratch)? {
            let query_steps = &query_steps[first..][..panel.columns];
            let tile = ScoreTile {
                scores: &mut scores[first * stride..],
                stride,
                query_steps,
                key_steps,
            };
            positions.add_relative_products(
                cpu,
                table,
                (Side::Queries, panel),
                tile,
                &mut scratch,
            )?;
        }
    }
    if let Some(table) = positions.relative_queries {
        let table = table.block(0..table.rows(), columns.clone());
        for (first, panel) in key_panels {
            let key_steps = &key_steps[first..][..panel.columns];
            let tile = ScoreTile {
                scores: &mut scores[first..],
                stride,
                query_steps,
                key_steps,
            };
            positions.add_relative_products(cpu, table, (Side::Keys, panel), tile, &mut scratch)?;
        }
    }
    Ok(())
}

/// Computes one head of one group, with a kernel for the scores and another for the result.
///
/// # Safety
/// `out` must be valid for one head's width for each query of the group, with a row stride of all
/// heads' width. Nothing else may access those elements. The kernels must need no preparation.
unsafe fn compute_head<T: Float, K: Microkernel<T>>(
    cpu: CpuContext,
    [score_kernel, value_kernel]: [K; 2],
    attention: &Attention<T>,
    [group_index, head]: [usize; 2],
    out: *mut T,
) -> AllocResult {
    let isa = cpu.isa;
    let Attention {
        query,
        key,
        value,
        heads,
        scale,
        groups,
        ..
    } = *attention;
    let group = &groups[group_index];
    let key_count = group.keys.len();
    let stride = value.columns();
    let [key_columns, value_columns] = [key, value]
        .map(|m| m.columns() / heads)
        .map(|width| head * width..(head + 1) * width);
    let padded_keys = key_count.next_multiple_of(isa.lanes::<T>());

    let mut score_scratch = Scratch::new();
    let mut key_scratch = Scratch::new();
    let mut value_scratch = Scratch::new();
    let mut lhs_scratch = None;
    let scores = score_scratch.elements::<T>(QUERY_BLOCK * padded_keys)?;
    let keys = key
        .block(group.keys.clone(), key_columns.clone())
        .transposed();
    let values = value.block(
        group.first_value..group.first_value + key_count,
        value_columns.clone(),
    );
    let key_panels = pack_panels(cpu, score_kernel, keys, &mut key_scratch)?;
    let value_panels = pack_panels(cpu, value_kernel, values, &mut value_scratch)?;

    let positions = attention.positions;
    let key_steps = positions.map_or(&[][..], |positions| {
        &positions.key_steps[group.keys.clone()]
    });
    let mut bias_scratch = Scratch::new();
    let biases = bias_scratch.elements::<T>(key_steps.len())?;

    for first in (0..group.queries.len()).step_by(QUERY_BLOCK) {
        let count = QUERY_BLOCK.min(group.queries.len() - first);
        let query_rows = group.queries.start + first..group.queries.start + first + count;
        let mut attended = 0..key_count;
        if let Some(positions) = positions {
            attended =
                positions.find_attended_keys(&positions.query_steps[query_rows.clone()], key_steps);
            attended.start -= attended.start % score_kernel.get_panel_width(isa);
        }
        let attended_panels = key_panels
            .clone()
            .filter(|(first_key, _)| attended.contains(first_key));
        let queries = query.block(query_rows.clone(), key_columns.clone());
        let queries = score_kernel.pack_lhs(cpu, queries, &mut lhs_scratch)?;
        for (first_column, panel) in attended_panels.clone() {
            let padded_panel = Panel {
                columns: panel.stride,
                ..panel
            };
            // SAFETY: `scores` has `QUERY_BLOCK` rows that are padded as the panels are.
            unsafe {
                multiply(
                    score_kernel,
                    isa,
                    queries,
                    padded_panel,
                    &Epilogue::default(),
                    scores.as_mut_ptr().add(first_column),
                    padded_keys,
                )
            };
        }
        if !attended.is_empty() && positions.is_some_and(|positions| positions.changes_scores()) {
            // Such attention uses the float kernel, so the cast changes nothing.
            let float_panels = attended_panels.map(
                |(
                    first_key,
                    Panel {
                        data,
                        columns,
                        stride,
                        prefetches_next,
                    },
                )| {
                    (
                        first_key,
                        Panel {
                            data: bytemuck::cast_slice(data),
                            columns,
                            stride,
                            prefetches_next,
                        },
                    )
                },
            );
            let ranges = [query_rows.clone(), group.keys.clone(), key_columns.clone()];
            add_relative_scores(cpu, attention, ranges, float_panels, (scores, padded_keys))?;
        }
        let mut denominators = [T::zero(); QUERY_BLOCK];
        with_simd!(isa, |simd| for (index, denominator) in
            denominators[..count].iter_mut().enumerate()
        {
            let row = &mut scores[index * padded_keys + attended.start..]
                [..attended.len().next_multiple_of(isa.lanes::<T>())];
            let mut bias = attention.get_mask_row(group, head, first + index);
            if let Some(positions) =
                positions.filter(|positions| bias.is_some() || positions.changes_scores())
            {
                let mask = bias.map(|mask| {
                    if mask.len() == key_count {
                        &mask[attended.clone()]
                    } else {
                        mask
                    }
                });
                let biases = &mut biases[attended.clone()];
                let indices = [head, positions.query_steps[query_rows.start + index]];
                positions.fill_bias_row(indices, &key_steps[attended.clone()], mask, biases);
                if biases.iter().all(|&bias| bias == T::neg_infinity()) {
                    row.fill(T::zero());
                    *denominator = T::one();
                    continue;
                }
                bias = Some(biases);
            }
            *denominator = compute_softmax_numerators(simd, row, attended.len(), scale, bias);
            attention.apply_dropout(
                [group_index, head, first + index],
                &mut row[..attended.len()],
            );
        });
        let weights = Matrix::with_stride(
            &scores[attended.start..],
            count,
            attended.len(),
            padded_keys,
        );
        let weights = value_kernel.pack_lhs(cpu, weights, &mut lhs_scratch)?;
        // SAFETY: these are `count` of the rows and exactly the columns that the caller guarantees.
        unsafe {
            let out = out.add(first * stride);
            for (first_column, mut panel) in value_panels.clone() {
                // Only a window narrows the keys, and a float panel has a row for each.
                if attended.len() < key_count {
                    panel.data =
                        &panel.data[attended.start * panel.stride..attended.end * panel.stride];
                }
                multiply(
                    value_kernel,
                    isa,
                    weights,
                    panel,
                    &Epilogue::default(),
                    out.add(first_column),
                    stride,
                );
            }
            with_simd!(isa, |_simd| for (index, denominator) in
                denominators[..count].iter().enumerate()
            {
                let factor = if key_count == 0 {
                    T::zero()
                } else {
                    denominator.recip()
                };
                let row =
                    std::slice::from_raw_parts_mut(out.add(index * stride), value_columns.len());
                for sum in row.iter_mut() {
                    *sum *= factor;
                }
            });
        }
    }
    Ok(())
}

/// Replaces a padded row of scores with softmax numerators, and returns their sum.
#[inline(always)]
pub(crate) fn compute_softmax_numerators<T: Float, S: Simd>(
    simd: S,
    row: &mut [T],
    key_count: usize,
    scale: T,
    bias: Option<&[T]>,
) -> T {
    let lanes = Vector::<T, S>::LEN;
    let splat = |value| Vector::<T, S>::splat(simd, value);
    let positions = Vector::<T, S>::from_fn(simd, |lane| T::of(lane as f64));
    let scale = splat(scale);
    let masked_score = splat(T::neg_infinity());
    let mut max_value = masked_score;
    macro_rules! score {
        (|$offset:ident| $bias:expr) => {
            for_each_vector!(key_count, lanes, |$offset| {
                let mut score = load(simd, row, $offset, T::zero()).mul_add(scale, $bias);
                if key_count - $offset < lanes {
                    score = positions
                        .simd_lt(T::of((key_count - $offset) as f64))
                        .select(score, masked_score);
                }
                store::<T, S>(score, row, $offset);
                max_value = max_value.max(score);
            })
        };
    }
    match bias {
        Some(bias @ [_, _, ..]) => score!(|offset| load(simd, bias, offset, T::zero())),
        _ => {
            let bias = splat(bias.and_then(<[T]>::first).copied().unwrap_or_default());
            score!(|offset| bias);
        }
    }
    exponentiate(simd, row, max_value.reduce_max())
}
