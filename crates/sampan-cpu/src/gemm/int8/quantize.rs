//! Quantizes rotated rows to bytes.
//!
//! A word takes its four bytes from the same lane of four consecutive vectors. Both operands are
//! permuted alike, so their product is unchanged, and no shuffle is needed.
//!
//! A packed row is its words, then any corrections, and last the bits of its scale.

use fearless_simd::prelude::*;

use super::rotation::rotate_row;
use crate::math::ROUNDING_CONSTANT;

/// The words of a group in [`Format::Grouped`].
pub const GROUP_WORDS: usize = 8;

/// In [`Format::Grouped`], the limits on the L2 norm of the 16 elements that one int16 lane sums.
/// Rounding adds at most 2 to each, and by Cauchy-Schwarz the sum is at most 166 * 197 = 32,702.
const MAX_ROW_GROUP_NORM: f32 = 164.0;
const MAX_WEIGHT_GROUP_NORM: f32 = 195.0;

/// The largest integer whose two signed digits are in -128..=127.
const MAX_TWO_DIGITS: f32 = 32_639.0;

/// The integers that a kernel multiplies.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// Both operands are signed bytes.
    Signed,
    /// Each element is `256 * high + low` with signed digits. A row has all of its high digits and
    /// then its low ones.
    TwoDigits,
    /// 128 is added to the weights, and each row has one word that cancels it.
    UnsignedWeights,
    /// Like `UnsignedWeights`, for sums in int16 lanes. A row has a correction for each group of
    /// words, and both operands are scaled so that a group's sum cannot overflow.
    Grouped,
}

/// The side of the multiplication that a row is packed for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Rows,
    Weights,
}

impl Format {
    /// The words of integers in a row of `length` rotated elements.
    pub fn count_data_words(self, length: usize) -> usize {
        if self == Self::TwoDigits {
            length / 2
        } else {
            length / 4
        }
    }

    /// The words in a packed row, a whole number of cache lines.
    pub fn count_row_words(self, length: usize) -> usize {
        let correction_count = match self {
            Self::Signed | Self::TwoDigits => 0,
            Self::UnsignedWeights => 1,
            Self::Grouped => length / 4 / GROUP_WORDS,
        };
        (self.count_data_words(length) + correction_count + 1).next_multiple_of(16)
    }

    /// Rotates and quantizes `x` into `out`. `rotated` is a buffer as long as `factors`.
    #[inline(always)]
    pub fn pack_row<S: Simd>(
        self,
        simd: S,
        side: Side,
        x: &[f32],
        factors: &[f32],
        rotated: &mut [f32],
        out: &mut [u32],
    ) {
        let max_magnitude = rotate_row(simd, x, factors, rotated);
        let max_integer = if self == Self::TwoDigits {
            MAX_TWO_DIGITS
        } else {
            127.0
        };
        let mut scale = (max_magnitude / max_integer).max(f32::MIN_POSITIVE);
        if self == Self::Grouped {
            scale *= compute_group_excess(simd, side, rotated, scale.recip());
        }
        self.write_integers(simd, side, rotated, scale.recip(), out);
        // A NaN scale propagates to every sum that uses the row.
        let scale = if max_magnitude.is_finite() {
            scale
        } else {
            f32::NAN
        };
        out[out.len() - 1] = scale.to_bits();
    }

    /// Writes `x * factor`, rounded, and its corrections to `out`. `x` is padded as a rotated row is.
    #[inline(always)]
    pub fn write_integers<S: Simd>(
        self,
        simd: S,
        side: Side,
        x: &[f32],
        factor: f32,
        out: &mut [u32],
    ) {
        let (words, trailer) = out.split_at_mut(self.count_data_words(x.len()));
        match (self, side) {
            (Self::Signed, _) => write_bytes(simd, x, factor, 0, words),
            (Self::TwoDigits, _) => write_digits(simd, x, factor, words),
            (_, Side::Weights) => write_bytes(simd, x, factor, 0x8080_8080, words),
            (Self::UnsignedWeights, Side::Rows) => {
                trailer[0] = write_corrected_bytes(simd, x, factor, words)
            }
            (Self::Grouped, Side::Rows) => write_groups(simd, x, factor, words, trailer),
        }
    }
}

/// Loads the four vectors of `x` that make one vector of words, and multiplies them by `factor`
/// and adds `addend`.
#[inline(always)]
fn load_scaled<S: Simd>(simd: S, x: &[f32], factor: f32, addend: f32) -> [S::f32s; 4] {
    let mut vectors = [S::f32s::splat(simd, 0.0); 4];
    for (vector, x) in vectors.iter_mut().zip(x.chunks_exact(S::f32s::LEN)) {
        *vector = S::f32s::from_slice(simd, x).mul_add(factor, addend);
    }
    vectors
}

/// Like `load_scaled`, but rounds. The low 22 bits of each lane are the integer's.
#[inline(always)]
fn load_rounded<S: Simd>(simd: S, x: &[f32], factor: f32) -> [S::u32s; 4] {
    let [a, b, c, d] = load_scaled(simd, x, factor, ROUNDING_CONSTANT);
    [a.bitcast(), b.bitcast(), c.bitcast(), d.bitcast()]
}

/// Combines the low byte of each lane of four vectors into words.
#[inline(always)]
fn combine_bytes<S: Simd>([a, b, c, d]: [S::u32s; 4]) -> S::u32s {
    (a & 0xff) | ((b & 0xff) << 8) | ((c & 0xff) << 16) | (d << 24)
}

/// Pairs each vector of `words` with the elements of `x` that it holds.
#[inline(always)]
fn zip_vectors<'a, S: Simd>(
    x: &'a [f32],
    words: &'a mut [u32],
) -> impl Iterator<Item = (&'a [f32], &'a mut [u32])> {
    x.chunks_exact(4 * S::u32s::LEN)
        .zip(words.chunks_exact_mut(S::u32s::LEN))
}

#[inline(always)]
fn write_bytes<S: Simd>(simd: S, x: &[f32], factor: f32, flipped_bits: u32, words: &mut [u32]) {
    for (x, words) in zip_vectors::<S>(x, words) {
        (combine_bytes::<S>(load_rounded(simd, x, factor)) ^ flipped_bits).store_slice(words);
    }
}

#[inline(always)]
fn write_digits<S: Simd>(simd: S, x: &[f32], factor: f32, words: &mut [u32]) {
    let (high_words, low_words) = words.split_at_mut(words.len() / 2);
    for ((x, high_words), low_words) in
        zip_vectors::<S>(x, high_words).zip(low_words.chunks_exact_mut(S::u32s::LEN))
    {
        let mut integers = load_rounded(simd, x, factor);
        combine_bytes::<S>(integers).store_slice(low_words);
        for integer in &mut integers {
            *integer = (*integer + 128) >> 8;
        }
        combine_bytes::<S>(integers).store_slice(high_words);
    }
}

/// Returns -128 times the sum of the integers.
#[inline(always)]
fn write_corrected_bytes<S: Simd>(simd: S, x: &[f32], factor: f32, words: &mut [u32]) -> u32 {
    let mut sums = S::u32s::splat(simd, 0);
    for (x, words) in zip_vectors::<S>(x, words) {
        let [a, b, c, d] = load_rounded(simd, x, factor);
        combine_bytes::<S>([a, b, c, d]).store_slice(words);
        sums += (a + b) + (c + d);
    }
    // The bits of the rounding constant are shifted out, since there are 64 or more of them.
    (sums.reduce_sum() << 7).wrapping_neg()
}

/// Writes the words and, for each int16 lane of each group, -128 times the sum of its integers.
#[inline(always)]
fn write_groups<S: Simd>(
    simd: S,
    x: &[f32],
    factor: f32,
    words: &mut [u32],
    corrections: &mut [u32],
) {
    assert!(S::u32s::LEN == GROUP_WORDS);
    for ((x, words), correction) in zip_vectors::<S>(x, words).zip(corrections) {
        let [a, b, c, d] = load_rounded(simd, x, factor);
        combine_bytes::<S>([a, b, c, d]).store_slice(words);
        // Only the low 9 bits of each sum reach its correction, and they cannot carry into the
        // other sum.
        let sums = (((a + b) & 0x1ff) | ((c + d) << 16)).reduce_sum();
        let low = (sums << 7).wrapping_neg() & 0xffff;
        let high = (sums >> 16 << 23).wrapping_neg();
        *correction = low | high;
    }
}

/// Returns the factor, at least 1, by which `factor * x` exceeds the limits of [`Format::Grouped`].
#[inline(always)]
fn compute_group_excess<S: Simd>(simd: S, side: Side, x: &[f32], factor: f32) -> f32 {
    assert!(S::f32s::LEN == GROUP_WORDS);
    let mut max_squares = S::f32s::splat(simd, 0.0);
    let mut max_pair = max_squares;
    for x in x.as_chunks::<{ 4 * GROUP_WORDS }>().0 {
        let [a, b, c, d] = load_scaled(simd, x, factor, 0.0);
        max_pair = max_pair.max((a + b).abs().max((c + d).abs()));
        // This leaves the sum of one int16 lane's squares in the even lanes, and the other's in
        // the odd lanes.
        let (low, high) = a.mul_add(a, b * b).interleave(c.mul_add(c, d * d));
        let mut squares = low + high;
        squares += squares.rotate_elements_left::<4>();
        squares += squares.slide_within_blocks::<2>(squares);
        max_squares = max_squares.max(squares);
    }
    let max_norm = max_squares.reduce_max().sqrt();
    match side {
        Side::Weights => (max_norm / MAX_WEIGHT_GROUP_NORM).max(1.0),
        // `vpmaddubsw` saturates unless a pair's sum is at most 128, since weights reach 255.
        Side::Rows => (max_norm / MAX_ROW_GROUP_NORM)
            .max(max_pair.reduce_max() / 127.0)
            .max(1.0),
    }
}
