//! Convolution as im2col and GEMM. The windows of a block of pixels are copied into rows that stay
//! in the cache. A pointwise filter reads the image in place.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::{Convolution, WindowAxis};
use crate::buffer::Scratch;
use crate::math::{Vector, for_each_vector, load, store};
use crate::{AllocResult, CpuContext, Float, Matrix, PackedMatrix, Weights};

/// The L2 cache budget for the rows of one block.
const BLOCK_BYTES: usize = 192 << 10;
const BLOCK_PIXELS: Range<usize> = 48..384;

/// The maximum number of pixels in a block whose rows have `k` elements.
pub fn get_max_block_pixels<T>(k: usize) -> usize {
    (BLOCK_BYTES / size_of::<T>() / k.max(1)).clamp(BLOCK_PIXELS.start, BLOCK_PIXELS.end)
}

/// The step, at most `max_count`, that divides `count` into the fewest and most even parts.
pub fn get_even_step(count: usize, max_count: usize) -> usize {
    count.div_ceil(count.div_ceil(max_count.max(1)))
}

pub fn has_few_pixels(cpu: CpuContext, pixels: usize) -> bool {
    pixels < 2 * BLOCK_PIXELS.start * cpu.threads
}

/// Calls `compute_block` with the indices and the part of `out` of each block of pixels. A pixel has
/// `outputs` elements in `out`, and `k` in the widest intermediate.
pub fn for_each_pixel_block<T: Float>(
    cpu: CpuContext,
    out: &mut [T],
    outputs: usize,
    k: usize,
    compute_block: impl Fn(CpuContext, Range<usize>, &mut [T]) -> AllocResult + Sync,
) -> AllocResult {
    let pixel_count = out.len() / outputs;
    if has_few_pixels(cpu, pixel_count) {
        // With so few pixels, the threads divide the output channels instead.
        return compute_block(cpu, 0..pixel_count, out);
    }
    cpu.try_parallel_for_rows(out, outputs, 8 + k / 4, |range, out| {
        let step = get_even_step(range.len(), get_max_block_pixels::<T>(k)).next_multiple_of(12);
        for (first, out) in range.step_by(step).zip(out.chunks_mut(step * outputs)) {
            compute_block(
                cpu.to_single_thread(),
                first..first + out.len() / outputs,
                out,
            )?;
        }
        Ok(())
    })
}

/// Returns a row for each of `pixels`, with the given channels of its window. It is the image itself
/// if that has those rows.
pub fn gather_windows<'a, T: Float>(
    cpu: CpuContext,
    windows: [WindowAxis; 2],
    params: &Convolution<'a, T>,
    pixels: Range<usize>,
    channels: Range<usize>,
    scratch: &'a mut Scratch,
) -> AllocResult<Matrix<'a, T>> {
    let k = windows[0].size * windows[1].size * channels.len();
    let is_pointwise = windows
        .iter()
        .all(|window| (window.size, window.stride) == (1, 1))
        && params.result[..] == params.shape[1..3];
    let stride = params.shape[3];
    let is_in_place = is_pointwise && params.gate.is_none();
    if is_in_place && params.quantization.is_none() {
        let data = &params.x[pixels.start * stride + channels.start..];
        return Ok(Matrix::with_stride(data, pixels.len(), k, stride));
    }
    let rows = scratch.elements(pixels.len() * k)?;
    let source = (is_in_place && k == stride).then(|| &params.x[pixels.start * k..pixels.end * k]);
    if source.is_none() {
        with_simd!(cpu.isa, |simd| copy_windows(
            simd,
            windows,
            params,
            pixels.start,
            channels,
            rows
        ));
    }
    if let Some(quantization) = &params.quantization {
        with_simd!(cpu.isa, |simd| quantization.apply(simd, source, rows));
    }
    Ok(Matrix::new(rows, pixels.len(), k))
}

pub fn convolve<T: Float>(
    cpu: CpuContext,
    windows: [WindowAxis; 2],
    outputs: usize,
    groups: &[PackedMatrix<T>],
    params: &Convolution<T>,
    out: &mut [T],
) -> AllocResult {
    let group_channels = params.shape[3] / groups.len();
    let width = outputs / groups.len();
    for_each_pixel_block(cpu, out, outputs, groups[0].k, |cpu, pixels, out| {
        let mut scratch = Scratch::new();
        for (index, weights) in groups.iter().enumerate() {
            let channels = index * group_channels..(index + 1) * group_channels;
            let x = gather_windows(cpu, windows, params, pixels.clone(), channels, &mut scratch)?;
            let epilogue = params
                .epilogue
                .block(pixels.clone(), index * width..(index + 1) * width);
            let out = &mut out[index * width..];
            Weights::Packed(weights).apply(cpu, x, &epilogue, 0..width, out, outputs)?;
        }
        Ok(())
    })
}

/// Fills each of `rows` with the given channels of the window of one pixel, from `first` on.
#[inline(always)]
fn copy_windows<T: Float, S: Simd>(
    simd: S,
    [vertical, horizontal]: [WindowAxis; 2],
    params: &Convolution<T>,
    first: usize,
    group_channels: Range<usize>,
    rows: &mut [T],
) {
    let [_, _, width, channels] = params.shape;
    let [result_height, result_width] = params.result;
    let window_row_length = horizontal.size * group_channels.len();
    let is_contiguous =
        horizontal.dilation == 1 && group_channels.len() == channels && params.gate.is_none();
    let k = vertical.size * window_row_length;
    let mut pixel = first;
    let mut rest = rows;
    // The pixels of one row of the result read the same rows of the image.
    while !rest.is_empty() {
        let first_x = pixel % result_width;
        let y = pixel / result_width % result_height;
        let image = pixel / result_width / result_height;
        let (rows, after) = rest.split_at_mut(rest.len().min((result_width - first_x) * k));
        pixel += result_width - first_x;
        rest = after;
        let gate = params
            .gate
            .map(|gate| &gate[image * channels..][group_channels.clone()]);
        for tap in 0..vertical.size {
            let input = params.get_input_row(image, y * vertical.stride + tap * vertical.dilation);
            for (x, row) in (first_x..).zip(rows.chunks_exact_mut(k)) {
                let left = (x * horizontal.stride).wrapping_sub(params.padding[1]);
                let out = &mut row[tap * window_row_length..][..window_row_length];
                match input {
                    None => out.fill(T::zero()),
                    Some(input)
                        if is_contiguous && left < width && left + horizontal.size <= width =>
                    {
                        copy(
                            simd,
                            &input[left * channels..][..window_row_length],
                            None,
                            out,
                        )
                    }
                    Some(input) => {
                        for tap in 0..horizontal.size {
                            let column = left.wrapping_add(tap * horizontal.dilation);
                            let out =
                                &mut out[tap * group_channels.len()..][..group_channels.len()];
                            if column < width {
                                copy(
                                    simd,
                                    &input[column * channels..][group_channels.clone()],
                                    gate,
                                    out,
                                )
                            } else {
                                out.fill(T::zero())
                            }
                        }
                    }
                }
            }
        }
    }
}

/// Copies `source` to `out`, multiplied by `gate` if present. The slices are short, so a call to
/// `memcpy` would cost more than the copy.
#[inline(always)]
fn copy<T: Float, S: Simd>(simd: S, source: &[T], gate: Option<&[T]>, out: &mut [T]) {
    let source = &source[..out.len()];
    let gate = gate.map(|gate| &gate[..out.len()]);
    for_each_vector!(out.len(), Vector::<T, S>::LEN, |offset| {
        let mut vector = load(simd, source, offset, T::zero());
        if let Some(gate) = gate {
            vector *= load(simd, gate, offset, T::zero());
        }
        store::<T, S>(vector, out, offset);
    });
}
