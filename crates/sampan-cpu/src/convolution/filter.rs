//! Packs a filter for the algorithm that suits its shape, and runs that algorithm.

use super::params::{Convolution, WindowAxis};
use super::{dense, depthwise, winograd};
use crate::gemm::LayerKind;
use crate::{AllocResult, CpuContext, Float, Matrix, PackedMatrix, Precision, Slab};

/// A filter that is packed for its algorithm.
pub struct Filter<T> {
    pub(super) windows: [WindowAxis; 2],
    pub(super) outputs: usize,
    pub(super) algorithm: Algorithm<T>,
}

pub(super) enum Algorithm<T> {
    /// A matrix for each group, with a row for each tap and channel.
    Dense(Vec<PackedMatrix<T>>),
    /// A row of channels for each tap.
    Depthwise(Vec<T>),
    Winograd(winograd::TransformedFilter<T>),
}

impl<T: Float> Filter<T> {
    /// `weights` has a row for each tap and each channel of a group, and a column for each output.
    pub(crate) fn new(
        cpu: CpuContext,
        weights: Matrix<T>,
        windows: [WindowAxis; 2],
        groups: usize,
        (precision, kind): (Precision, LayerKind),
        slab: &mut Slab,
    ) -> AllocResult<Self> {
        let taps = windows[0].size * windows[1].size;
        let outputs = weights.columns();
        let inputs = weights.rows() / taps;
        let width = outputs / groups;
        let is_quantized = kind == LayerKind::Quantized;
        let algorithm = if !is_quantized && groups > 1 && (inputs, width) == (1, 1) {
            Algorithm::Depthwise(
                (0..taps)
                    .flat_map(|tap| weights.row(tap))
                    .copied()
                    .collect(),
            )
        } else if !is_quantized && groups == 1 && winograd::is_profitable(windows, inputs, outputs)
        {
            Algorithm::Winograd(winograd::transform_filter(cpu, weights, slab)?)
        } else {
            let group = |index: usize| {
                let matrix = weights.block(0..weights.rows(), index * width..(index + 1) * width);
                let precision = if taps == 1 {
                    precision
                } else {
                    Precision::Exact
                };
                PackedMatrix::pack_layer(cpu, matrix, precision, kind, slab)
            };
            Algorithm::Dense((0..groups).map(group).collect::<AllocResult<_>>()?)
        };
        Ok(Self {
            windows,
            outputs,
            algorithm,
        })
    }

    /// Returns the matrix of each group. Panics unless the filter is dense, as a pointwise one is.
    pub(super) fn get_matrices(&self) -> &[PackedMatrix<T>] {
        match &self.algorithm {
            Algorithm::Dense(matrices) => matrices,
            _ => panic!("the filter must be dense"),
        }
    }

    /// Whether the algorithm can multiply the input channels by `Convolution::gate` as it reads
    /// them.
    pub fn supports_gate(&self) -> bool {
        matches!(self.algorithm, Algorithm::Dense(_))
    }
}

pub(crate) fn convolve<T: Float>(
    cpu: CpuContext,
    filter: &Filter<T>,
    params: &Convolution<T>,
    out: &mut [T],
) -> AllocResult {
    assert!(
        params.x.len() == params.shape.iter().product()
            && ((params.gate.is_none() && params.quantization.is_none()) || filter.supports_gate())
    );
    assert!(out.len() == params.shape[0] * params.result[0] * params.result[1] * filter.outputs);
    match &filter.algorithm {
        Algorithm::Dense(groups) => {
            dense::convolve(cpu, filter.windows, filter.outputs, groups, params, out)?
        }
        Algorithm::Depthwise(taps) => {
            depthwise::convolve(cpu, filter.windows, taps, params, 0, out)
        }
        Algorithm::Winograd(weights) => {
            winograd::convolve(cpu, weights, filter.outputs, params, out)?
        }
    }
    Ok(())
}
