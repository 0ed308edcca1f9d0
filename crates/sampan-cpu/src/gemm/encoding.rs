//! Selects the operand type of a constant matrix, from the precision and the weights alone.

use std::ops::Range;

use super::Matrix;
use super::int8::{Format, Instruction, Int8Encoding, MAX_K};
use super::int16::{CONVOLUTION_BLOCK_LENGTH, DENSE_BLOCK_LENGTH, QuantizationBlocks};
use super::integer_weights::find_column_steps;
use crate::math::dot;
use crate::{CpuContext, Float, Precision};

/// Quantizing a row costs about as much as multiplying it by 16 columns, so smaller matrices stay
/// in their own dtype.
const MIN_INT16_SHAPE: [usize; 2] = [64, 48];

/// The rotation needs nearly a whole block to spread outliers over, and costs about 48 columns.
const MIN_INT8_SHAPE: [usize; 2] = [112, 96];

/// Converting integers needs no statistics, but a row is padded to 32 or 64 elements.
const MIN_QUANTIZED_SHAPE: [usize; 2] = [28, 16];

/// The largest [`compute_sensitivity`] of a matrix that is quantized to int8.
const MAX_INT8_SENSITIVITY: f32 = 1.5;

/// The microkernel that a matrix is packed for.
pub enum Encoding {
    Float,
    Int16 {
        blocks: QuantizationBlocks,
        /// The factor for each input, by which its weights are divided, or empty.
        smoothing_factors: Vec<f32>,
    },
    Int8(Int8Encoding),
}

/// The kind of layer that a matrix belongs to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LayerKind {
    /// A dense layer.
    Dense,
    /// Its inputs differ widely in magnitude, and no norm follows it to keep errors small.
    Convolution,
    /// Either pointwise convolution of a feed-forward block. Like a transformer's, such a block adds
    /// to a residual stream, which keeps errors small.
    FeedForwardConvolution,
    /// A layer of a quantised model. Its inputs are integers from -128 to 127, and so are its weights,
    /// times a step for each output. Its integer products are exact, so every precision uses them.
    Quantized,
}

impl Encoding {
    pub fn select<T: Float>(
        cpu: CpuContext,
        weights: Matrix<T>,
        precision: Precision,
        kind: LayerKind,
    ) -> Self {
        let k = weights.rows();
        let is_at_least = |[rows, columns]: [usize; 2]| k >= rows && weights.columns() >= columns;
        if kind == LayerKind::Quantized {
            let is_large = size_of::<T>() == 4 && is_at_least(MIN_QUANTIZED_SHAPE) && k <= MAX_K;
            let has_integers = is_large && find_column_steps(weights.cast::<f32>()).is_some();
            return if has_integers {
                Self::select_for_integers(cpu, k)
            } else {
                Self::Float
            };
        }
        if precision == Precision::Exact || size_of::<T>() != 4 || !is_at_least(MIN_INT16_SHAPE) {
            return Self::Float;
        }
        let weights = weights.cast::<f32>();
        let is_large_dense_layer = kind != LayerKind::Convolution && is_at_least(MIN_INT8_SHAPE);
        // On ARM, every int16 instruction is at most as fast as float32.
        let may_use_bytes = k <= MAX_K && (is_large_dense_layer || cfg!(target_arch = "aarch64"));
        if may_use_bytes && let Some(instruction) = Instruction::select(cpu.isa) {
            let format = instruction.get_format();
            let allows_int8 = precision == Precision::Int8 && is_large_dense_layer;
            if allows_int8 || format == Format::Signed {
                let factors = compute_smoothing_factors(cpu, weights);
                if allows_int8 && compute_sensitivity(&factors) <= MAX_INT8_SENSITIVITY {
                    return Self::Int8(Int8Encoding::new(instruction, format, &factors));
                } else if format == Format::Signed {
                    return Self::Int8(Int8Encoding::new(instruction, Format::TwoDigits, &factors));
                }
            }
        }
        match kind {
            LayerKind::Dense => Self::Int16 {
                blocks: QuantizationBlocks::new(k, DENSE_BLOCK_LENGTH).allow_winograd(cpu.isa),
                smoothing_factors: Vec::new(),
            },
            LayerKind::FeedForwardConvolution => Self::Int16 {
                blocks: QuantizationBlocks::new(k, DENSE_BLOCK_LENGTH).allow_winograd(cpu.isa),
                smoothing_factors: compute_smoothing_factors(cpu, weights),
            },
            LayerKind::Convolution | LayerKind::Quantized => Self::Int16 {
                blocks: QuantizationBlocks::new(k, CONVOLUTION_BLOCK_LENGTH),
                smoothing_factors: compute_smoothing_factors(cpu, weights),
            },
        }
    }

    fn select_for_integers(cpu: CpuContext, k: usize) -> Self {
        // Without dot-product instructions, byte products saturate unless the operands leave room.
        match Instruction::select(cpu.isa)
            .filter(|instruction| instruction.get_format() != Format::Grouped)
        {
            Some(instruction) => Self::Int8(Int8Encoding::for_integers(instruction, k)),
            None => Self::Int16 {
                blocks: QuantizationBlocks::for_integers(k),
                smoothing_factors: Vec::new(),
            },
        }
    }
}

/// Returns a factor of at most 1 for each input. Training gives large inputs small weights, so
/// moving the square root of each row's norm to its input balances both, as in SmoothQuant (Xiao et
/// al., 2023).
fn compute_smoothing_factors(cpu: CpuContext, weights: Matrix<f32>) -> Vec<f32> {
    let mut factors = vec![0.0; weights.rows()];
    cpu.parallel_for_rows(&mut factors, 1, 4 * weights.columns(), |rows, sums| {
        sum_row_squares(cpu, weights, rows, sums);
    });
    for factor in &mut factors {
        *factor = factor.sqrt().clamp(1e-15, 1e15).sqrt();
    }
    // `max` ignores NaN, and a row that has one needs no particular factor.
    let max_factor = factors.iter().copied().fold(0.0, f32::max);
    for factor in &mut factors {
        *factor = (*factor / max_factor).min(1.0);
    }
    factors
}

/// Adds the sum of the squares of each of `rows` to `sums`.
fn sum_row_squares(cpu: CpuContext, weights: Matrix<f32>, rows: Range<usize>, sums: &mut [f32]) {
    let weights = weights.block(rows, 0..weights.columns());
    with_simd!(cpu.isa, |simd| if weights.has_dense_rows() {
        for (index, sum) in sums.iter_mut().enumerate() {
            *sum += dot(simd, weights.row(index), weights.row(index));
        }
    } else {
        for index in 0..weights.columns() {
            for (sum, weight) in sums.iter_mut().zip(weights.transposed().row(index)) {
                *sum += weight * weight;
            }
        }
    });
}

/// Estimates the quantization error of a matrix, relative to that of one whose rows have equal
/// norms. It assumes that each input contributes equally to the output, so that its magnitude is
/// inversely proportional to its row's norm `n`. The estimate is `sqrt(mean(n) * mean(1 / n))`.
fn compute_sensitivity(smoothing_factors: &[f32]) -> f32 {
    let mut count = 0.0;
    let mut norm_sum = 0.0;
    let mut reciprocal_sum = 0.0;
    // A row that is all but zero is unused, and says nothing about its input.
    for factor in smoothing_factors.iter().filter(|&&factor| factor > 1e-3) {
        count += 1.0;
        norm_sum += factor * factor;
        reciprocal_sum += (factor * factor).recip();
    }
    (norm_sum * reciprocal_sum).sqrt() / count
}
