//! The microkernel for int8 quantization, with one scale for each row and each column.
//!
//! Both operands are rotated along the contracted axis first, so that no calibration is needed.
//! The whole axis is summed in one `i32`, and nothing depends on other rows.
//!
//! With two digits for each element, the same instructions give about 15 bits. The product of the
//! low digits is as small as the rounding error, so three products are enough.

#[cfg(target_arch = "x86_64")]
mod amx;
mod dequantize;
mod instructions;
mod products;
mod quantize;
mod rotation;
#[cfg(target_arch = "aarch64")]
mod smmla;

use std::mem::MaybeUninit;

use bytemuck::{cast_slice, cast_slice_mut};

use self::dequantize::TileSums;
pub use self::instructions::Instruction;
use self::instructions::{MAX_TILE_ROWS, MAX_TILE_SUMS};
use self::products::Operands;
pub use self::quantize::Format;
use self::quantize::Side;
use self::rotation::{PRODUCT_SCALE, get_rotated_length, make_rotation_factors};
use super::integer_weights::{find_column_steps, get_integer_scale};
use super::matrix::Rows;
use super::microkernel::Microkernel;
use super::panel::{get_columns, transpose_words};
use super::tile::Tile;
use super::{Matrix, Panel};
use crate::buffer::Scratch;
use crate::{AllocResult, CpuContext, Float, Isa};

/// The longest contracted axis whose sums fit 32 bits in every format.
pub const MAX_K: usize = 65_000;

/// How the operands of one matrix are quantized.
pub struct Int8Encoding {
    instruction: Instruction,
    format: Format,
    /// The factors of the rotation, for the rows and for the weights.
    row_factors: Vec<f32>,
    weight_factors: Vec<f32>,
    /// Whether the operands are a quantised model's own integers, which are not rotated.
    holds_integers: bool,
}

impl Int8Encoding {
    /// `format` must be the instruction's own or, if that is `Signed`, `TwoDigits`. Each input is
    /// multiplied by its smoothing factor, which is at most 1, and its weights are divided by it.
    pub fn new(instruction: Instruction, format: Format, smoothing_factors: &[f32]) -> Self {
        let own_format = instruction.get_format();
        assert!(
            format == own_format || (format, own_format) == (Format::TwoDigits, Format::Signed)
        );
        assert!(smoothing_factors.len() <= MAX_K);
        Self {
            instruction,
            format,
            row_factors: make_rotation_factors(smoothing_factors.iter().copied()),
            weight_factors: make_rotation_factors(
                smoothing_factors.iter().map(|factor| factor.recip()),
            ),
            holds_integers: false,
        }
    }

    /// The encoding for `k` inputs that are integers from -128 to 127, and weights that have steps.
    pub fn for_integers(instruction: Instruction, k: usize) -> Self {
        Self {
            holds_integers: true,
            ..Self::new(instruction, instruction.get_format(), &vec![1.0; k])
        }
    }

    fn count_data_words(&self) -> usize {
        self.format.count_data_words(self.row_factors.len())
    }

    fn count_row_words(&self) -> usize {
        self.format.count_row_words(self.row_factors.len())
    }

    fn pack_rows(
        &self,
        cpu: CpuContext,
        side: Side,
        x: Matrix<f32>,
        out: &mut [u32],
    ) -> AllocResult {
        let factors = match side {
            Side::Rows => &self.row_factors,
            Side::Weights => &self.weight_factors,
        };
        assert!(get_rotated_length(x.columns()) == factors.len());
        let word_count = self.count_row_words();
        let mut steps = Vec::new();
        if self.holds_integers && side == Side::Weights {
            steps = find_column_steps(x.transposed())
                .expect("the encoding was selected for these weights");
        }
        cpu.try_parallel_for_rows(out, word_count, 64, |rows, out| {
            let mut scratch = Scratch::new();
            let rotated = scratch.elements(factors.len())?;
            if self.holds_integers {
                rotated.fill(0.0);
            }
            with_simd!(cpu.isa, |simd| for (index, out) in
                rows.zip(out.chunks_exact_mut(word_count))
            {
                let row = x.row(index);
                if !self.holds_integers {
                    self.format.pack_row(simd, side, row, factors, rotated, out);
                    continue;
                }
                rotated[..row.len()].copy_from_slice(row);
                let (factor, scale) = match steps.get(index) {
                    Some(step) => (step.recip(), step / PRODUCT_SCALE),
                    None => (1.0, get_integer_scale(simd, row)),
                };
                self.format.write_integers(simd, side, rotated, factor, out);
                out[word_count - 1] = scale.to_bits();
            });
            Ok(())
        })
    }

    /// Transposes packed columns into a panel: their words, and then a row of their scales.
    fn write_panel(&self, isa: Isa, columns: &[u32], stride: usize, out: &mut [u32]) {
        let row_words = self.count_row_words();
        let data_words = self.count_data_words();
        let column_count = columns.len() / row_words;
        let (data, scales) = out.split_at_mut(data_words * stride);
        // The digits are in the opposite order to a row's, so that one pass gives both cross terms.
        let (digit_count, digit_scale) = if self.format == Format::TwoDigits {
            (2, 256.0)
        } else {
            (1, 1.0)
        };
        let word_count = data_words / digit_count;
        for (digit, out) in data.chunks_exact_mut(word_count * stride).rev().enumerate() {
            let words = &columns[digit * word_count..];
            if self.instruction.reads_word_pairs() {
                let pairs = Matrix::<u64>::with_stride(
                    cast_slice(words),
                    column_count,
                    word_count / 2,
                    row_words / 2,
                );
                transpose_words(isa, pairs, stride, out);
            } else {
                transpose_words(
                    isa,
                    Matrix::with_stride(words, column_count, word_count, row_words),
                    stride,
                    out,
                );
            }
        }
        let scales = cast_slice_mut::<_, f32>(scales);
        scales.fill(0.0);
        for (scale, column) in scales.iter_mut().zip(columns.chunks_exact(row_words)) {
            *scale = f32::from_bits(column[row_words - 1]) * PRODUCT_SCALE * digit_scale;
        }
    }

    /// # Safety
    /// As for [`Microkernel::multiply_tile`].
    #[inline(never)]
    unsafe fn multiply_tile(&self, isa: Isa, tile: &Tile<f32, u32>, vector_count: usize) {
        #[repr(align(64))]
        struct Sums([MaybeUninit<i32>; MAX_TILE_SUMS]);

        let width = vector_count * isa.lanes::<f32>();
        let word_count = tile.k_length - 1;
        let mut sums = Sums([MaybeUninit::uninit(); MAX_TILE_SUMS]);
        let mut high_sums = Sums([MaybeUninit::uninit(); MAX_TILE_SUMS]);
        let operands = Operands {
            x: tile.x,
            weights: tile.weights,
            word_count,
            row_count: tile.row_count,
            vector_count,
            sums: sums.0.as_mut_ptr().cast(),
            prefetch_address: tile.prefetch_address,
            prefetch_step: tile.prefetch_step,
        };
        // SAFETY: `pack_lhs` and `pack_rhs` made the operands, with the scales last.
        // `sum_products` initialises the tile's sums.
        unsafe {
            self.instruction.sum_products(isa, &operands);
            let mut parts = TileSums {
                sums: Rows {
                    start: operands.sums,
                    stride: width,
                },
                high_sums: None,
                column_scales: tile.weights.add(word_count * width).cast(),
                row_scales: Rows {
                    start: tile.x.start.add(tile.x.stride - 1).cast(),
                    stride: tile.x.stride,
                },
            };
            if self.format == Format::TwoDigits {
                let high_operands = Operands {
                    weights: tile.weights.add(word_count / 2 * width),
                    word_count: word_count / 2,
                    sums: high_sums.0.as_mut_ptr().cast(),
                    prefetch_step: 0,
                    ..operands
                };
                self.instruction.sum_products(isa, &high_operands);
                parts.high_sums = Some(Rows {
                    start: high_operands.sums,
                    stride: width,
                });
            }
            with_simd!(isa, |simd| parts.dequantize(simd, tile));
            if !tile.epilogue.is_additive() {
                tile.apply_epilogue_in_memory(isa);
            }
        }
    }
}

impl<T: Float> Microkernel<T> for &Int8Encoding {
    type Operand = u32;

    fn get_tile_rows(self) -> usize {
        self.instruction.get_tile_rows()
    }

    #[inline(always)]
    fn select_tile_height(self, row_count: usize, vector_count: usize) -> usize {
        self.instruction.select_tile_height(row_count, vector_count)
    }

    fn get_panel_width(self, isa: Isa) -> usize {
        self.instruction.get_panel_width(isa)
    }

    fn get_packed_k(self, _: usize) -> usize {
        self.count_data_words() + 1
    }

    fn get_panel_height(self, length: usize) -> usize {
        assert!(length == self.count_row_words());
        self.count_data_words() + 1
    }

    fn get_k_granularity(self) -> usize {
        self.count_data_words() + 1
    }

    fn pack_lhs<'a>(
        self,
        cpu: CpuContext,
        x: Matrix<'a, T>,
        scratch: &'a mut Option<Scratch>,
    ) -> AllocResult<Matrix<'a, u32>> {
        let word_count = self.count_row_words();
        // Matrix instructions read past the last row, and those sums are discarded.
        let packed = scratch
            .insert(Scratch::new())
            .elements((x.rows() + MAX_TILE_ROWS) * word_count)?;
        self.pack_rows(
            cpu,
            Side::Rows,
            x.cast(),
            &mut packed[..x.rows() * word_count],
        )?;
        Ok(Matrix::new(packed, x.rows(), word_count))
    }

    fn pack_rhs<'a>(
        self,
        cpu: CpuContext,
        weights: Matrix<T>,
        buffer: &'a mut [u32],
    ) -> AllocResult<Panel<'a, u32>> {
        let mut column_scratch = Scratch::new();
        let columns = get_columns(cpu.isa, weights.cast::<f32>(), &mut column_scratch)?;
        let mut packed_scratch = Scratch::new();
        let packed = packed_scratch.elements(columns.rows() * self.count_row_words())?;
        self.pack_rows(cpu, Side::Weights, columns, packed)?;

        let stride = columns.rows().next_multiple_of(cpu.isa.lanes::<f32>());
        let data = &mut buffer[..(self.count_data_words() + 1) * stride];
        self.write_panel(cpu.isa, packed, stride, data);
        Ok(Panel {
            data,
            columns: columns.rows(),
            stride,
            prefetches_next: false,
        })
    }

    fn prepare_thread(self) {
        self.instruction.prepare_thread();
    }

    fn release_thread(self) {
        self.instruction.release_thread();
    }

    #[inline(always)]
    unsafe fn multiply_tile(self, isa: Isa, tile: &Tile<T, u32>, vector_count: usize) {
        // SAFETY: the contract is the caller's.
        unsafe { Int8Encoding::multiply_tile(self, isa, tile.as_single_precision(), vector_count) }
    }
}
