//! Quantizes rows and panels to int16 blocks.

use bytemuck::{cast_slice, cast_slice_mut};
use fearless_simd::prelude::*;

use super::tile::{CHUNK_WORDS, THIRD};
use crate::gemm::integer_weights::get_integer_scale;
use crate::isa::Extension;
use crate::math::{ROUNDING_CONSTANT, for_each_vector, load};
use crate::{Isa, Matrix};

/// Rounding adds at most 10 to the norm, and 46,010 squared is below 2^31.
const MAX_NORM: f32 = 46_000.0;

/// The magnitudes whose squares neither overflow nor underflow, and the factor that brings the
/// others into range.
const SAFE_MAGNITUDES: [f32; 2] = [1e-12, 1e12];
const PRESCALE: f32 = 1e25;

/// The division of the contracted axis into blocks.
#[derive(Clone, Copy)]
pub struct QuantizationBlocks {
    count: usize,
    /// The elements in each, a whole number of vectors. The last is padded with zeros.
    pub(super) length: usize,
    /// Whether the products use Winograd's inner product.
    pub(super) uses_winograd: bool,
    /// Whether the elements are small integers already, whose scale is 1.
    pub(super) holds_integers: bool,
}

/// The largest magnitude and the sum of squares in each lane of some vectors.
struct Statistics<S: Simd> {
    max_magnitudes: S::f32s,
    /// Two sums hide the latency of addition.
    squares: [S::f32s; 2],
}

impl<S: Simd> Statistics<S> {
    #[inline(always)]
    fn new(simd: S) -> Self {
        let zeros = S::f32s::splat(simd, 0.0);
        Self {
            max_magnitudes: zeros,
            squares: [zeros; 2],
        }
    }

    #[inline(always)]
    fn add(&mut self, vector: S::f32s) {
        self.max_magnitudes = self.max_magnitudes.max(vector.abs());
        self.squares = [self.squares[1], vector.mul_add(vector, self.squares[0])];
    }

    /// Gives every lane the statistics of all lanes.
    #[inline(always)]
    fn merge_lanes(mut self, simd: S) -> Self {
        self.max_magnitudes = S::f32s::splat(simd, self.max_magnitudes.reduce_max());
        let sum = (self.squares[0] + self.squares[1]).reduce_sum();
        self.squares = [S::f32s::splat(simd, sum), S::f32s::splat(simd, 0.0)];
        self
    }
}

/// The elements that share each scale: all of a row's block, or each lane of a panel's rows.
#[derive(Clone, Copy)]
enum Block<'a> {
    Row(&'a [f32]),
    Columns(Matrix<'a, f32>),
}

impl Block<'_> {
    #[inline(always)]
    fn compute_statistics<S: Simd>(self, simd: S, factors: S::f32s) -> Statistics<S> {
        let mut statistics = Statistics::new(simd);
        match self {
            Self::Row(x) => {
                for_each_vector!(x.len(), S::f32s::LEN, |offset| statistics
                    .add(load(simd, x, offset, 0.0) * factors));
                statistics.merge_lanes(simd)
            }
            Self::Columns(x) => {
                for index in 0..x.rows() {
                    statistics.add(S::f32s::from_slice(simd, x.row(index)) * factors);
                }
                statistics
            }
        }
    }

    /// Returns each lane's scale. A NaN scale propagates to every sum that uses the block.
    #[inline(always)]
    fn compute_scales<S: Simd>(self, simd: S, max_element: f32) -> S::f32s {
        let splat = |value| S::f32s::splat(simd, value);
        let mut prescales = splat(1.0);
        let mut statistics = self.compute_statistics(simd, prescales);
        let is_small = statistics.max_magnitudes.simd_lt(SAFE_MAGNITUDES[0]);
        let is_large = statistics.max_magnitudes.simd_gt(SAFE_MAGNITUDES[1]);
        if (is_small | is_large).any_true() {
            prescales = is_small.select(
                splat(PRESCALE.recip()),
                is_large.select(splat(PRESCALE), prescales),
            );
            statistics = self.compute_statistics(simd, splat(1.0) / prescales);
        }
        let squares = statistics.squares[0] + statistics.squares[1];
        let scales = (squares.sqrt() * MAX_NORM.recip())
            .max(statistics.max_magnitudes * max_element.recip());
        squares
            .is_finite()
            .select((scales * prescales).max(f32::MIN_POSITIVE), splat(f32::NAN))
    }
}

impl QuantizationBlocks {
    /// Divides `k` elements into blocks of at most `max_length`.
    pub fn new(k: usize, max_length: usize) -> Self {
        let count = k.div_ceil(max_length);
        Self {
            count,
            length: k.div_ceil(count).next_multiple_of(32),
            uses_winograd: false,
            holds_integers: false,
        }
    }

    /// Divides `k` integers from -128 to 127 into blocks.
    pub fn for_integers(k: usize) -> Self {
        const MAX_LENGTH: usize = 1024;
        Self {
            holds_integers: true,
            ..Self::new(k, MAX_LENGTH)
        }
    }

    #[inline(always)]
    fn compute_scales<S: Simd>(self, simd: S, block: Block) -> S::f32s {
        match block {
            _ if !self.holds_integers => block.compute_scales(simd, self.get_max_element()),
            Block::Row(x) => S::f32s::splat(simd, get_integer_scale(simd, x)),
            Block::Columns(_) => S::f32s::splat(simd, 1.0),
        }
    }

    /// Uses Winograd's inner product if that is faster on `isa`.
    pub fn allow_winograd(self, isa: Isa) -> Self {
        let has_spare_ports = isa.has(Extension::AdditionPorts) && isa.has(Extension::DotProducts);
        // In a shorter block, the corrections cost much of what the inner product saves.
        Self {
            uses_winograd: has_spare_ports && self.length >= 4 * CHUNK_WORDS,
            ..self
        }
    }

    /// The words in one block.
    pub(super) fn count_block_words(self) -> usize {
        self.length / 2 + 1 + usize::from(self.uses_winograd)
    }

    /// The words in one row.
    pub(super) fn count_row_words(self) -> usize {
        self.count * self.count_block_words()
    }

    /// Winograd's inner product adds elements of both operands, so each needs a spare bit.
    fn get_max_element(self) -> f32 {
        f32::from(i16::MAX >> u8::from(self.uses_winograd))
    }

    /// Packs one row of the left-hand matrix.
    #[inline(always)]
    pub(super) fn pack_row<S: Simd>(self, simd: S, row: &[f32], out: &mut [u32]) {
        let lanes = S::f32s::LEN;
        let mut blocks = row.chunks(self.length);
        for out in out.chunks_exact_mut(self.count_block_words()) {
            let x = blocks.next().unwrap_or_default();
            let (words, trailer) = out.split_at_mut(self.length / 2);
            let scales = self.compute_scales(simd, Block::Row(x));
            let factors = S::f32s::splat(simd, 1.0) / scales;
            for (index, pairs) in cast_slice_mut::<_, i16>(words)
                .chunks_exact_mut(2 * lanes)
                .enumerate()
            {
                let offset = 2 * index * lanes;
                let low = round::<S>(load(simd, x, offset.min(x.len()), 0.0), factors);
                let high = round::<S>(load(simd, x, (offset + lanes).min(x.len()), 0.0), factors);
                low.narrow(high).store_slice(pairs);
            }
            if self.uses_winograd {
                let mut sums = S::i32s::splat(simd, 0);
                for chunk in words.as_chunks::<CHUNK_WORDS>().0 {
                    for offset in (0..THIRD).step_by(lanes) {
                        sums += multiply_words(simd, chunk, offset, offset + THIRD);
                    }
                }
                trailer[0] = sums.reduce_sum().wrapping_neg().cast_unsigned();
            }
            trailer[trailer.len() - 1] = scales[0].to_bits();
        }
    }

    /// Packs a panel of floats, whose columns are a whole number of vectors.
    #[inline(always)]
    pub(super) fn pack_panel<S: Simd>(self, simd: S, panel: Matrix<f32>, out: &mut [u32]) {
        let lanes = S::f32s::LEN;
        let stride = panel.columns();
        let word_count = self.length / 2;
        for (index, out) in out
            .chunks_exact_mut(self.count_block_words() * stride)
            .enumerate()
        {
            let rows =
                panel.rows().min(index * self.length)..panel.rows().min((index + 1) * self.length);
            for column in (0..stride).step_by(lanes) {
                let x = panel.block(rows.clone(), column..column + lanes);
                let out = &mut out[column..];
                let scales = self.compute_scales(simd, Block::Columns(x));
                let factors = S::f32s::splat(simd, 1.0) / scales;
                for word in 0..word_count {
                    let mut pair = [S::i32s::splat(simd, 0); 2];
                    for (integers, row) in pair.iter_mut().zip(2 * word..x.rows()) {
                        *integers = round::<S>(S::f32s::from_slice(simd, x.row(row)), factors);
                    }
                    store_words::<S>((pair[0] & 0xffff) | (pair[1] << 16), out, word * stride);
                }
                if self.uses_winograd {
                    let mut sums = S::i32s::splat(simd, 0);
                    for chunk in 0..word_count / CHUNK_WORDS {
                        for word in chunk * CHUNK_WORDS..chunk * CHUNK_WORDS + THIRD {
                            sums -=
                                multiply_words(simd, out, word * stride, (word + THIRD) * stride);
                        }
                    }
                    store_words::<S>(sums, out, word_count * stride);
                }
                store_words::<S>(
                    scales.bitcast(),
                    out,
                    (self.count_block_words() - 1) * stride,
                );
            }
        }
    }
}

/// Rounds `x * factors`. The low 16 bits of each lane are the integer's.
#[inline(always)]
fn round<S: Simd>(x: S::f32s, factors: S::f32s) -> S::i32s {
    x.mul_add(factors, ROUNDING_CONSTANT).bitcast()
}

#[inline(always)]
fn store_words<S: Simd>(words: S::i32s, out: &mut [u32], offset: usize) {
    words.store_slice(cast_slice_mut(&mut out[offset..][..S::i32s::LEN]));
}

/// Multiplies the vectors of `words` at two offsets. Winograd's inner product adds these products
/// of an operand's own elements, so its correction is minus their sum.
#[inline(always)]
fn multiply_words<S: Simd>(simd: S, words: &[u32], first: usize, second: usize) -> S::i32s {
    let first = S::i16s::from_slice(simd, cast_slice(&words[first..][..S::i32s::LEN]));
    first.pairwise_dot_product(S::i16s::from_slice(
        simd,
        cast_slice(&words[second..][..S::i32s::LEN]),
    ))
}
