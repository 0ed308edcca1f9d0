//! Chains of convolutions, computed for one block of pixels at a time so that the images between
//! them stay in the cache.

use std::ops::Range;

use super::filter::{Algorithm, Filter};
use super::params::Convolution;
use super::{dense, depthwise};
use crate::buffer::Scratch;
use crate::{AllocResult, CpuContext, Epilogue, Float, Matrix, Weights};

/// An expanding and a projecting pointwise convolution, optionally after a depthwise one.
pub struct FeedForwardFilters<'a, T> {
    /// The filter that the block's [`Convolution`] applies first.
    pub depthwise: Option<&'a Filter<T>>,
    /// The expanding filter, and its bias and activation.
    pub expansion: (&'a Filter<T>, Epilogue<'a, T>),
    /// The projecting filter, and its bias.
    pub projection: (&'a Filter<T>, Epilogue<'a, T>),
    /// Whether the input of the expansion is added to the result.
    pub adds_input: bool,
}

/// The parameters of a pointwise convolution of `pixels`, as one row of one image.
fn make_pointwise<'a, T: Float>(
    pixels: &'a [T],
    channels: usize,
    epilogue: Epilogue<'a, T>,
) -> Convolution<'a, T> {
    let pixel_count = pixels.len() / channels;
    Convolution {
        x: pixels,
        shape: [1, 1, pixel_count, channels],
        result: [1, pixel_count],
        padding: [0; 2],
        gate: None,
        quantization: None,
        epilogue,
    }
}

/// Applies a depthwise filter to blocks of rows, and calls `consume` with each block's pixel
/// indices, filtered pixels and part of `out`, which has `outputs` elements for each pixel.
fn for_each_filtered_block<T: Float>(
    cpu: CpuContext,
    filter: &Filter<T>,
    params: &Convolution<T>,
    (out, outputs): (&mut [T], usize),
    consume: impl Fn(CpuContext, Range<usize>, &[T], &mut [T]) -> AllocResult + Sync,
) -> AllocResult {
    let Algorithm::Depthwise(taps) = &filter.algorithm else {
        panic!("the filter must be depthwise")
    };
    let [batch, _, _, channels] = params.shape;
    let [height, width] = params.result;
    assert!(
        params.x.len() == params.shape.iter().product()
            && out.len() == batch * height * width * outputs
    );
    let convolve_rows = |cpu: CpuContext, first_row: usize, out: &mut [T]| {
        let pixel_count = out.len() / outputs;
        let mut scratch = Scratch::new();
        let filtered = scratch.elements(pixel_count * channels)?;
        depthwise::convolve(cpu, filter.windows, taps, params, first_row, filtered);
        consume(
            cpu,
            first_row * width..first_row * width + pixel_count,
            filtered,
            out,
        )
    };
    let has_few_rows = cpu.threads > 1 && batch * height < 2 * cpu.threads;
    if has_few_rows || dense::has_few_pixels(cpu, batch * height * width) {
        return convolve_rows(cpu, 0, out);
    }
    cpu.try_parallel_for_rows(out, width * outputs, 16 + channels / 4, |rows, out| {
        let step = dense::get_even_step(
            rows.len(),
            dense::get_max_block_pixels::<T>(channels) / width,
        );
        for (row, out) in rows
            .step_by(step)
            .zip(out.chunks_mut(step * width * outputs))
        {
            convolve_rows(cpu.to_single_thread(), row, out)?;
        }
        Ok(())
    })
}

pub(crate) fn convolve_separable<T: Float>(
    cpu: CpuContext,
    [first, second]: [&Filter<T>; 2],
    params: &Convolution<T>,
    epilogue: &Epilogue<T>,
    out: &mut [T],
) -> AllocResult {
    let outputs = second.outputs;
    for_each_filtered_block(
        cpu,
        first,
        params,
        (out, outputs),
        |cpu, pixels, filtered, out| {
            let pointwise = make_pointwise(
                filtered,
                params.shape[3],
                epilogue.block(pixels, 0..outputs),
            );
            dense::convolve(
                cpu,
                second.windows,
                outputs,
                second.get_matrices(),
                &pointwise,
                out,
            )
        },
    )
}

pub(crate) fn convolve_feed_forward<T: Float>(
    cpu: CpuContext,
    filters: &FeedForwardFilters<T>,
    params: &Convolution<T>,
    out: &mut [T],
) -> AllocResult {
    let Some(depthwise) = filters.depthwise else {
        return expand_and_project(cpu, filters, params, out);
    };
    assert!(params.gate.is_none());
    let outputs = filters.projection.0.outputs;
    for_each_filtered_block(
        cpu,
        depthwise,
        params,
        (out, outputs),
        |cpu, _, filtered, out| {
            let pointwise = make_pointwise(filtered, params.shape[3], Epilogue::default());
            expand_and_project(cpu, filters, &pointwise, out)
        },
    )
}

/// Reads only the image and the gate of `params`.
fn expand_and_project<T: Float>(
    cpu: CpuContext,
    filters: &FeedForwardFilters<T>,
    params: &Convolution<T>,
    out: &mut [T],
) -> AllocResult {
    let (expansion, expansion_epilogue) = filters.expansion;
    let (projection, projection_epilogue) = filters.projection;
    let hidden_width = expansion.outputs;
    let outputs = projection.outputs;
    dense::for_each_pixel_block(cpu, out, outputs, hidden_width, |cpu, pixels, out| {
        let mut input_scratch = Scratch::new();
        let channels = 0..params.shape[3];
        let input = dense::gather_windows(
            cpu,
            expansion.windows,
            params,
            pixels,
            channels,
            &mut input_scratch,
        )?;
        let mut hidden_scratch = Scratch::new();
        let hidden = hidden_scratch.elements(input.rows() * hidden_width)?;
        let weights = Weights::Packed(&expansion.get_matrices()[0]);
        weights.apply(
            cpu,
            input,
            &expansion_epilogue,
            0..hidden_width,
            hidden,
            hidden_width,
        )?;

        let epilogue = Epilogue {
            residual: filters.adds_input.then_some(input),
            ..projection_epilogue
        };
        let hidden = Matrix::new(hidden, input.rows(), hidden_width);
        let weights = Weights::Packed(&projection.get_matrices()[0]);
        weights.apply(cpu, hidden, &epilogue, 0..outputs, out, outputs)
    })
}
