//! The microkernel for block-wise int16 quantization.
//!
//! The contracted axis is split into blocks. Each block of a row, or of a weight column, is scaled
//! so that its L2 norm is at most 46,000 and its elements fit 16 bits. By Cauchy-Schwarz, the dot
//! product of two blocks then fits 32 bits. Nothing depends on other rows.
//!
//! A packed block is a sequence of 32-bit words: its integers in pairs, the correction of
//! Winograd's inner product if that is used, and the bits of its scale.

mod quantize;
mod tile;

pub use self::quantize::QuantizationBlocks;
use self::tile::dispatch_shape;
use super::integer_weights::find_column_steps;
use super::microkernel::{Microkernel, TILE_ROWS, select_register_tile_height};
use super::registers::with_registers;
use super::tile::Tile;
use super::{Panel, get_panel_width, pack_panel};
use crate::buffer::Scratch;
use crate::{AllocResult, CpuContext, Float, Isa, Matrix};

/// The maximum block lengths. Longer blocks cost accuracy, and shorter ones time. Image models have
/// no norms between their layers to keep errors small.
pub const DENSE_BLOCK_LENGTH: usize = 384;
pub const CONVOLUTION_BLOCK_LENGTH: usize = 128;

/// Multiplies float32 matrices as block-wise quantized int16.
#[derive(Clone, Copy)]
pub struct Int16Microkernel<'a> {
    pub blocks: QuantizationBlocks,
    /// The factor for each input before it is quantized, or empty.
    pub smoothing_factors: &'a [f32],
}

impl Int16Microkernel<'_> {
    /// The kernel for a contracted axis of `k` elements, at least 1, if both operands change at
    /// each call.
    pub fn for_activations(k: usize) -> Self {
        Self {
            blocks: QuantizationBlocks::new(k, DENSE_BLOCK_LENGTH),
            smoothing_factors: &[],
        }
    }
}

impl<T: Float> Microkernel<T> for Int16Microkernel<'_> {
    type Operand = u32;

    #[inline(always)]
    fn select_tile_height(self, row_count: usize, vector_count: usize) -> usize {
        let height = select_register_tile_height(row_count, vector_count);
        if self.blocks.uses_winograd {
            height.min(TILE_ROWS)
        } else {
            height
        }
    }

    fn get_panel_width(self, isa: Isa) -> usize {
        match self.blocks.uses_winograd {
            true => 3 * isa.lanes::<T>(),
            false => get_panel_width::<T>(isa),
        }
    }

    fn get_packed_k(self, _: usize) -> usize {
        self.blocks.count_row_words()
    }

    fn get_k_granularity(self) -> usize {
        self.blocks.count_block_words()
    }

    fn pack_lhs<'a>(
        self,
        cpu: CpuContext,
        x: Matrix<'a, T>,
        scratch: &'a mut Option<Scratch>,
    ) -> AllocResult<Matrix<'a, u32>> {
        let word_count = self.blocks.count_row_words();
        let factors = self.smoothing_factors;
        let x = x.cast::<f32>();
        let packed = scratch
            .get_or_insert_with(Scratch::new)
            .elements(x.rows() * word_count)?;
        cpu.try_parallel_for_rows(packed, word_count, 24, |rows, out| {
            let mut scratch = Scratch::new();
            let smoothed = scratch.elements::<f32>(factors.len())?;
            with_simd!(cpu.isa, |simd| for (index, out) in
                rows.zip(out.chunks_exact_mut(word_count))
            {
                let row = x.row(index);
                for (smoothed, (x, factor)) in smoothed.iter_mut().zip(row.iter().zip(factors)) {
                    *smoothed = x * factor;
                }
                self.blocks
                    .pack_row(simd, if factors.is_empty() { row } else { smoothed }, out);
            });
            Ok(())
        })?;
        Ok(Matrix::new(packed, x.rows(), word_count))
    }

    fn pack_rhs<'a>(
        self,
        cpu: CpuContext,
        weights: Matrix<T>,
        buffer: &'a mut [u32],
    ) -> AllocResult<Panel<'a, u32>> {
        let stride = weights.columns().next_multiple_of(cpu.isa.lanes::<f32>());
        let mut scratch = Scratch::new();
        let floats = scratch.elements(weights.rows() * stride)?;
        pack_panel(cpu.isa, weights.cast::<f32>(), floats);
        for (row, factor) in floats.chunks_exact_mut(stride).zip(self.smoothing_factors) {
            for weight in row {
                *weight /= factor;
            }
        }
        let mut steps = Vec::new();
        if self.blocks.holds_integers {
            steps = find_column_steps(weights.cast::<f32>())
                .expect("the encoding was selected for these weights");
            for row in floats.chunks_exact_mut(stride) {
                for (weight, step) in row.iter_mut().zip(&steps) {
                    *weight /= step;
                }
            }
        }
        let floats = Matrix::new(floats, weights.rows(), stride);
        let data = &mut buffer[..self.blocks.count_row_words() * stride];
        with_simd!(cpu.isa, |simd| self.blocks.pack_panel(simd, floats, data));
        for block in data.chunks_exact_mut(self.blocks.count_block_words() * stride) {
            let scales = block.rchunks_exact_mut(stride).next().unwrap_or_default();
            for (scale, step) in scales.iter_mut().zip(&steps) {
                *scale = step.to_bits();
            }
        }
        Ok(Panel {
            data,
            columns: weights.columns(),
            stride,
            prefetches_next: false,
        })
    }

    #[inline(always)]
    unsafe fn multiply_tile(self, isa: Isa, tile: &Tile<T, u32>, vector_count: usize) {
        let tile = tile.as_single_precision();
        // SAFETY: the contract is the caller's.
        unsafe {
            with_registers!(isa, |registers| dispatch_shape(
                registers,
                isa,
                self.blocks,
                tile,
                vector_count
            ));
            if !tile.epilogue.fits_in_registers() {
                tile.apply_epilogue_in_memory(isa);
            }
        }
    }
}
