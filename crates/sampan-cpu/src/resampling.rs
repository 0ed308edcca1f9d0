//! Weighted sums of rows, which interpolate images and pool their regions.

use std::ops::Range;

use fearless_simd::prelude::*;

use crate::math::{Vector, for_each_vector, load, store};
use crate::{CpuContext, Float, Ids};

/// The operands of a weighted gather. `x` has blocks of `row_count` rows of `width` elements.
pub struct WeightedGather<'a, T> {
    /// The rows that are summed.
    pub x: &'a [T],
    /// The rows in each block.
    pub row_count: usize,
    /// The elements in each row.
    pub width: usize,
    /// The row of each term, or -1 for none. All blocks have the same terms.
    pub indices: &'a [i64],
    /// The weight of each term.
    pub weights: &'a [T],
    /// The number of terms in each sum.
    pub term_count: usize,
}

/// Writes the sum of the rows of `x` that `indices` names, times their weights, to `out`.
#[inline(always)]
fn sum_rows<T: Float, S: Simd>(simd: S, x: &[T], indices: &[i64], weights: &[T], out: &mut [T]) {
    const BLOCK_VECTORS: usize = 4;
    let width = out.len();
    let lanes = Vector::<T, S>::LEN;
    let zeros = Vector::<T, S>::splat(simd, T::zero());
    let terms = || {
        let used_terms = indices
            .iter()
            .zip(weights)
            .filter(|(index, _)| **index >= 0);
        used_terms.map(|(&index, &weight)| (&x[index as usize * width..][..width], weight))
    };
    let mut start = 0;
    while start + BLOCK_VECTORS * lanes <= width {
        let mut sums = [zeros; BLOCK_VECTORS];
        for (row, weight) in terms() {
            for (sum, values) in sums
                .iter_mut()
                .zip(row[start..][..BLOCK_VECTORS * lanes].chunks_exact(lanes))
            {
                *sum = Vector::<T, S>::from_slice(simd, values)
                    .mul_add(Vector::<T, S>::splat(simd, weight), *sum);
            }
        }
        for sum in sums {
            store::<T, S>(sum, out, start);
            start += lanes;
        }
    }
    let rest = &mut out[start..];
    for_each_vector!(rest.len(), lanes, |offset| {
        let mut sum = zeros;
        for (row, weight) in terms() {
            sum = load(simd, &row[start..], offset, T::zero())
                .mul_add(Vector::<T, S>::splat(simd, weight), sum);
        }
        store::<T, S>(sum, rest, offset);
    });
}

impl<T: Float> WeightedGather<'_, T> {
    /// Computes the sums from `first` on of one block, whose rows are single elements.
    #[inline(always)]
    fn sum_elements(&self, block: &[T], first: usize, term_count: usize, out: &mut [T]) {
        let indices = self.indices[first * term_count..].chunks_exact(term_count);
        let weights = self.weights[first * term_count..].chunks_exact(term_count);
        for (out, (indices, weights)) in out.iter_mut().zip(indices.zip(weights)) {
            let mut sum = T::zero();
            for (&index, &weight) in indices.iter().zip(weights) {
                if let Some(&element) = block.get(index as usize) {
                    sum += element * weight;
                }
            }
            *out = sum;
        }
    }

    #[inline(always)]
    fn sum_block<S: Simd>(&self, simd: S, block: &[T], first: usize, out: &mut [T]) {
        match (self.width, self.term_count) {
            // With a constant count, the loop over the terms is unrolled.
            (1, 2) => self.sum_elements(block, first, 2, out),
            (1, 4) => self.sum_elements(block, first, 4, out),
            (1, count) => self.sum_elements(block, first, count, out),
            (width, count) => {
                for (index, out) in (first..).zip(out.chunks_exact_mut(width)) {
                    let terms = index * count..(index + 1) * count;
                    sum_rows(
                        simd,
                        block,
                        &self.indices[terms.clone()],
                        &self.weights[terms],
                        out,
                    );
                }
            }
        }
    }
}

pub(crate) fn gather_weighted<T: Float>(
    cpu: CpuContext,
    params: &WeightedGather<T>,
    out: &mut [T],
) {
    let Some(sum_count) = params.indices.len().checked_div(params.term_count) else {
        return out.fill(T::zero());
    };
    let block_size = params.row_count * params.width;
    cpu.parallel_for_rows(out, params.width, 4 * params.term_count, |rows, mut out| {
        let mut row = rows.start;
        while row < rows.end {
            let first = row % sum_count;
            let count = (sum_count - first).min(rows.end - row);
            let block = &params.x[row / sum_count * block_size..][..block_size];
            let part = out
                .split_off_mut(..count * params.width)
                .expect("`out` has these rows");
            with_simd!(cpu.isa, |simd| params.sum_block(simd, block, first, part));
            row += count;
        }
    });
}

/// The operands of RoI align.
pub struct RoiAlign<'a, T> {
    /// The images, in NHWC layout.
    pub x: &'a [T],
    /// The shape of `x`.
    pub shape: [usize; 4],
    /// The left, top, right and bottom of each region.
    pub boxes: &'a [T],
    /// The image of each region.
    pub images: Ids<'a>,
    /// The number of bins along the height and along the width.
    pub bin_counts: [usize; 2],
    /// The factor from the coordinates of `boxes` to pixels.
    pub spatial_scale: f64,
    /// The samples along each side of a bin, or 0 for about one in each pixel.
    pub sample_count: usize,
    /// Whether pixel centres are at half-integer coordinates.
    pub is_aligned: bool,
}

/// The pixels along one axis that a bin reads, each with its total weight.
type AxisTaps<T> = Vec<(usize, T)>;

impl<T: Float> RoiAlign<'_, T> {
    /// Bilinear sampling is separable, so a bin's weights are the outer product of those of its axes.
    fn list_axis_taps(&self, region: usize, axis: usize, bin: usize, taps: &mut AxisTaps<T>) {
        let to_float = |count: usize| T::of(count as f64);
        let length = self.shape[axis + 1];
        let offset = T::of(if self.is_aligned { 0.5 } else { 0.0 });
        let [start, end] = [1, 3].map(|corner| {
            self.boxes[4 * region + corner - axis] * T::of(self.spatial_scale) - offset
        });
        let size = if self.is_aligned {
            end - start
        } else {
            (end - start).max(T::one())
        };
        let bin_size = size / to_float(self.bin_counts[axis]);
        let to_index = |number: T| number.to_usize().unwrap_or(0);
        let mut samples = 0..self.sample_count;
        if self.sample_count == 0 {
            samples.end = to_index(bin_size.ceil());
        }
        let sample_count = to_float(samples.end);
        if self.sample_count == 0 {
            // These samples are at least half a pixel apart, so only this many can be inside the image.
            let bin_start = start + bin_size * to_float(bin);
            samples.start = to_index((-bin_start - T::of(3.0)) / bin_size * sample_count);
            samples.end = samples
                .end
                .min(samples.start.saturating_add(2 * length + 16));
        }

        taps.clear();
        for sample in samples {
            let position =
                start + bin_size * (to_float(bin) + (to_float(sample) + T::of(0.5)) / sample_count);
            if length == 0 || !(-T::one()..=to_float(length)).contains(&position) {
                continue;
            }
            let position = position.max(T::zero()).min(to_float(length - 1));
            let first = to_index(position);
            let fraction = position - to_float(first);
            for (pixel, weight) in [
                (first, T::one() - fraction),
                ((first + 1).min(length - 1), fraction),
            ] {
                match taps.iter_mut().rev().take(2).find(|tap| tap.0 == pixel) {
                    Some(tap) => tap.1 += weight / sample_count,
                    None => taps.push((pixel, weight / sample_count)),
                }
            }
        }
    }
}

pub(crate) fn align_regions<T: Float>(cpu: CpuContext, params: &RoiAlign<T>, out: &mut [T]) {
    let [_, height, width, channels] = params.shape;
    let [row_count, column_count] = params.bin_counts;
    let region_size = row_count * column_count * channels;
    cpu.parallel_for_rows(out, region_size, 32, |regions, out| {
        let mut row_taps = Vec::new();
        let mut column_taps = vec![Vec::new(); column_count];
        let mut indices = Vec::new();
        let mut weights = Vec::new();
        for (region, out) in regions.zip(out.chunks_exact_mut(region_size)) {
            let first_row = params.images.get(region) as usize * height;
            for (column, taps) in column_taps.iter_mut().enumerate() {
                params.list_axis_taps(region, 1, column, taps);
            }
            for (row, out) in out.chunks_exact_mut(column_count * channels).enumerate() {
                params.list_axis_taps(region, 0, row, &mut row_taps);
                with_simd!(cpu.isa, |simd| for (taps, out) in
                    column_taps.iter().zip(out.chunks_exact_mut(channels))
                {
                    indices.clear();
                    weights.clear();
                    for &(y, row_weight) in &row_taps {
                        indices.extend(
                            taps.iter()
                                .map(|&(x, _)| ((first_row + y) * width + x) as i64),
                        );
                        weights.extend(taps.iter().map(|&(_, weight)| weight * row_weight));
                    }
                    sum_rows(simd, params.x, &indices, &weights, out);
                });
            }
        }
    });
}

/// The operands of the pooling of rectangles.
pub struct RegionPooling<'a, T> {
    /// The images, in NHWC layout.
    pub x: &'a [T],
    /// The shape of `x`.
    pub shape: [usize; 4],
    /// The image of each rectangle.
    pub images: Ids<'a>,
    /// The top, bottom, left and right of each rectangle, which may be outside the image.
    pub bounds: Ids<'a>,
    /// Whether the result is the mean, as opposed to the maximum.
    pub is_average: bool,
}

pub(crate) fn pool_regions<T: Float>(cpu: CpuContext, params: &RegionPooling<T>, out: &mut [T]) {
    let [_, height, width, channels] = params.shape;
    let get_range = |first_bound: usize, length: usize| -> Range<usize> {
        let [start, end] = [0, 1].map(|side| {
            params
                .bounds
                .get(first_bound + side)
                .clamp(0, length as i64) as usize
        });
        start..end.max(start)
    };
    cpu.parallel_for_rows(out, channels, 32, |regions, out| {
        with_simd!(
            cpu.isa,
            |_simd| for (region, out) in regions.zip(out.chunks_exact_mut(channels)) {
                let rows = get_range(4 * region, height);
                let columns = get_range(4 * region + 2, width);
                let pixel_count = rows.len() * columns.len();
                out.fill(if params.is_average || pixel_count == 0 {
                    T::zero()
                } else {
                    T::min_value()
                });
                for row in rows {
                    let first_pixel =
                        (params.images.get(region) as usize * height + row) * width + columns.start;
                    for pixel in params.x[first_pixel * channels..]
                        .chunks_exact(channels)
                        .take(columns.len())
                    {
                        for (out, &value) in out.iter_mut().zip(pixel) {
                            *out = if params.is_average {
                                *out + value
                            } else if value > *out {
                                value
                            } else {
                                *out
                            };
                        }
                    }
                }
                if params.is_average && pixel_count > 0 {
                    for sum in out {
                        *sum /= T::of(pixel_count as f64);
                    }
                }
            }
        );
    });
}
