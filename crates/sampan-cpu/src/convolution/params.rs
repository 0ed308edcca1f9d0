//! The parameters of a convolution.

use fearless_simd::prelude::*;

use crate::math::{Vector, for_each_vector, load, round_half_away, store};
use crate::{Epilogue, Float};

/// The geometry of a sliding window along one axis.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WindowAxis {
    /// The kernel size.
    pub size: usize,
    /// The distance between windows.
    pub stride: usize,
    /// The distance between kernel elements.
    pub dilation: usize,
}

/// Rounds a convolution's input to the integers of a quantised model.
#[derive(Clone, Copy)]
pub struct InputQuantization<T> {
    /// The factor before rounding.
    pub multiplier: T,
    /// The smallest and the largest integer.
    pub range: [T; 2],
    /// Whether halves are rounded away from zero, as opposed to the even integer.
    pub rounds_half_away: bool,
}

impl<T: Float> InputQuantization<T> {
    /// Writes the integers for `source` to `out`, or for `out` itself if there is none. NaN is kept.
    #[inline(always)]
    pub(super) fn apply<S: Simd>(&self, simd: S, source: Option<&[T]>, out: &mut [T]) {
        let [min, max] = self.range.map(|bound| Vector::<T, S>::splat(simd, bound));
        let multiplier = Vector::<T, S>::splat(simd, self.multiplier);
        for_each_vector!(out.len(), Vector::<T, S>::LEN, |offset| {
            let scaled = load(simd, source.unwrap_or(out), offset, T::zero()) * multiplier;
            let limited = scaled.simd_lt(min).select(min, scaled);
            let limited = limited.simd_gt(max).select(max, limited);
            let rounded = if self.rounds_half_away {
                round_half_away(limited)
            } else {
                limited.round_ties_even()
            };
            store::<T, S>(rounded, out, offset);
        });
    }
}

/// The input and parameters of a convolution.
#[derive(Clone, Copy)]
pub struct Convolution<'a, T> {
    /// The input images, in NHWC layout.
    pub x: &'a [T],
    /// The shape of `x`: batch size, height, width and channels.
    pub shape: [usize; 4],
    /// The height and width of the result.
    pub result: [usize; 2],
    /// The zero padding above and to the left of each image.
    pub padding: [usize; 2],
    /// A factor for each channel of each image, if the filter [supports
    /// it](crate::Filter::supports_gate).
    pub gate: Option<&'a [T]>,
    /// Applied after the gate. Only a filter of [`crate::LayerKind::Quantized`] supports it.
    pub quantization: Option<InputQuantization<T>>,
    /// The epilogue, with one row for each output pixel.
    pub epilogue: Epilogue<'a, T>,
}

impl<'a, T: Float> Convolution<'a, T> {
    /// Returns row `y` of the padded input image, or `None` if that is padding.
    #[inline(always)]
    pub(super) fn get_input_row(&self, image: usize, y: usize) -> Option<&'a [T]> {
        let [_, height, width, channels] = self.shape;
        let y = y.checked_sub(self.padding[0]).filter(|&y| y < height)?;
        Some(&self.x[(image * height + y) * width * channels..][..width * channels])
    }
}
