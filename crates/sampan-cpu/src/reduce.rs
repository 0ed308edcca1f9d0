//! Reductions and prefix sums along one axis.

use std::ops::{Add, Mul};

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use crate::{AllocResult, CpuContext, DType, Float, Reduction};

/// A tensor viewed as `[blocks, length, inner]`, where the middle axis is the one operated on.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct AxisView<'a> {
    pub dtype: DType,
    pub data: &'a [u8],
    pub length: usize,
    pub inner: usize,
}

impl AxisView<'_> {
    /// Whether the kernels here take this type.
    pub fn supports(dtype: DType) -> bool {
        matches!(dtype, DType::I32 | DType::I64 | DType::F32 | DType::F64)
    }
}

pub(crate) trait Number:
    Pod + Default + PartialOrd + Add<Output = Self> + Mul<Output = Self> + num_traits::One + Send + Sync
{
}

impl<T: Pod + Default + PartialOrd + Add<Output = T> + num_traits::One + Send + Sync> Number for T {}

macro_rules! by_dtype {
    ($x:expr, $function:ident($($arg:expr),+)) => {
        match $x.dtype {
            $crate::DType::I32 => $function::<std::num::Wrapping<i32>>($($arg),+),
            $crate::DType::I64 => $function::<std::num::Wrapping<i64>>($($arg),+),
            $crate::DType::F32 => $function::<f32>($($arg),+),
            $crate::DType::F64 => $function::<f64>($($arg),+),
            other => unreachable!("{other:?} is not supported"),
        }
    };
}

pub(crate) use by_dtype;

/// Whether `x` is NaN.
#[inline(always)]
pub(crate) fn is_nan<T: PartialOrd>(x: T) -> bool {
    x.partial_cmp(&x).is_none()
}

/// The larger of the two, or NaN if either is.
#[inline(always)]
pub(crate) fn select_max<T: Copy + PartialOrd>(x: T, y: T) -> T {
    if (x >= y) | is_nan(x) { x } else { y }
}

/// The smaller of the two, or NaN if either is.
#[inline(always)]
pub(crate) fn select_min<T: Copy + PartialOrd>(x: T, y: T) -> T {
    if (x <= y) | is_nan(x) { x } else { y }
}

/// Combines the elements along the axis. The extrema propagate NaN.
pub fn reduce(cpu: CpuContext, reduction: Reduction, x: AxisView, out: &mut [u8]) -> AllocResult {
    fn run_typed<T: Number>(
        cpu: CpuContext,
        reduction: Reduction,
        x: AxisView,
        out: &mut [u8],
    ) -> AllocResult {
        match reduction {
            Reduction::Product if x.length == 0 => cast_slice_mut(out).fill(T::one()),
            _ if x.length == 0 => out.fill(0),
            Reduction::Sum => fold(cpu, x, out, T::add)?,
            Reduction::Product => fold(cpu, x, out, T::mul)?,
            Reduction::Max => fold(cpu, x, out, select_max::<T>)?,
            Reduction::Min => fold(cpu, x, out, select_min::<T>)?,
        }
        Ok(())
    }
    by_dtype!(x, run_typed(cpu, reduction, x, out))?;
    Ok(())
}

/// The number of accumulators that rows are reduced into. They fit the L1 cache and vectorise.
const ACCUMULATOR_COUNT: usize = 256;

/// A long axis is split into segments of this many elements, which are reduced first. That gives
/// the threads their tasks, and keeps a sum's rounding error small.
const SEGMENT_LENGTH: usize = 128 * ACCUMULATOR_COUNT;

fn fold<T: Number>(
    cpu: CpuContext,
    x: AxisView,
    out: &mut [u8],
    combine: impl Fn(T, T) -> T + Copy + Sync,
) -> AllocResult {
    let data = cast_slice::<_, T>(x.data);
    let AxisView { length, inner, .. } = x;
    let rows = (SEGMENT_LENGTH / inner).max(128);
    let segments = length.div_ceil(rows);
    let mut scratch = crate::buffer::Scratch::new();
    let results = if segments == 1 {
        &mut *out
    } else {
        scratch.elements(out.len() * segments)?
    };
    cpu.parallel_for_rows(
        cast_slice_mut::<_, T>(results),
        inner,
        rows.min(length) * size_of::<T>(),
        |tasks, out| {
            let mut accumulators = [T::default(); ACCUMULATOR_COUNT];
            with_simd!(
                cpu.isa,
                |_simd| for (task, out) in tasks.zip(out.chunks_exact_mut(inner)) {
                    let (block, first) = if segments == 1 {
                        (task, 0)
                    } else {
                        (task / segments, task % segments * rows)
                    };
                    let segment = &data[(block * length + first) * inner..]
                        [..rows.min(length - first) * inner];
                    fold_segment(segment, out, &mut accumulators, combine);
                }
            );
        },
    );
    if segments > 1 {
        fold(
            cpu,
            AxisView {
                data: scratch.elements(out.len() * segments)?,
                length: segments,
                ..x
            },
            out,
            combine,
        )?;
    }
    Ok(())
}

/// Folds the rows of `segment`, each as long as `out`.
#[inline(always)]
fn fold_segment<T: Number>(
    segment: &[T],
    out: &mut [T],
    accumulators: &mut [T; ACCUMULATOR_COUNT],
    combine: impl Fn(T, T) -> T,
) {
    let inner = out.len();
    if inner == 1 {
        let (wide, rest) = fold_chunks::<T, 64>(segment, &combine);
        let (narrow, rest) = fold_chunks::<T, 8>(rest, &combine);
        let parts = wide.into_iter().chain(narrow).chain(rest.iter().copied());
        out[0] = parts.reduce(combine).unwrap_or_default();
        return;
    }
    // Narrow rows are taken several at a time.
    let mut rows = (ACCUMULATOR_COUNT.min(segment.len()) / inner).max(1);
    let is_narrow = 2 * inner <= ACCUMULATOR_COUNT;
    let totals = if is_narrow {
        &mut accumulators[..rows * inner]
    } else {
        &mut *out
    };
    let mut chunks = segment.chunks(totals.len());
    totals.copy_from_slice(chunks.next().unwrap_or_default());
    for chunk in chunks {
        for (total, &x) in totals.iter_mut().zip(chunk) {
            *total = combine(*total, x);
        }
    }
    if is_narrow {
        while rows > 1 {
            let (low, high) = accumulators[..rows * inner].split_at_mut(rows.div_ceil(2) * inner);
            for (total, &mut x) in low.iter_mut().zip(high) {
                *total = combine(*total, x);
            }
            rows = rows.div_ceil(2);
        }
        out.copy_from_slice(&accumulators[..inner]);
    }
}

/// Reduces the whole chunks, if there are any, with `LANES` accumulators that stay in registers.
#[inline(always)]
fn fold_chunks<T: Number, const LANES: usize>(
    elements: &[T],
    combine: impl Fn(T, T) -> T,
) -> (Option<T>, &[T]) {
    let ([first, chunks @ ..], rest) = elements.as_chunks::<LANES>() else {
        return (None, elements);
    };
    let mut totals = *first;
    for chunk in chunks {
        for (total, &x) in totals.iter_mut().zip(chunk) {
            *total = combine(*total, x);
        }
    }
    // Without this barrier, the tree reduction below makes the compiler narrow the loop above.
    let mut totals = std::hint::black_box(totals);
    for half in [32, 16, 8, 4, 2, 1] {
        if half < LANES {
            for lane in 0..half {
                totals[lane] = combine(totals[lane], totals[lane + half]);
            }
        }
    }
    (Some(totals[0]), rest)
}

/// The first position along the axis of the largest element, or of the smallest. NaN ranks last.
pub fn argmax(cpu: CpuContext, smallest: bool, x: AxisView, out: &mut [i64]) -> AllocResult {
    /// Returns whether there is a NaN, in which case some positions are those of one.
    fn run_typed<T: Number>(
        cpu: CpuContext,
        smallest: bool,
        x: AxisView,
        out: &mut [i64],
    ) -> AllocResult<bool> {
        let data = cast_slice::<_, T>(x.data);
        let AxisView { length, inner, .. } = x;
        let mut scratch = crate::buffer::Scratch::new();
        let extrema = scratch.elements::<T>(out.len())?;
        reduce(
            cpu,
            if smallest {
                Reduction::Min
            } else {
                Reduction::Max
            },
            x,
            cast_slice_mut(extrema),
        )?;
        let has_nan = extrema
            .iter()
            .fold(false, |found, &extremum| found | is_nan(extremum));
        let is_extreme = |x: T, extremum: T| (x == extremum) | is_nan(x);
        cpu.parallel_for_rows(out, 1, length * size_of::<T>(), |positions, mut out| {
            with_simd!(cpu.isa, |_simd| for block in
                positions.start / inner..positions.end.div_ceil(inner)
            {
                let range =
                    positions.start.max(block * inner)..positions.end.min((block + 1) * inner);
                let out = out.split_off_mut(..range.len()).unwrap_or_default();
                let extrema = &extrema[range.clone()];
                let rows = &data[block * length * inner + range.start - block * inner..];
                if inner == 1 {
                    let has_extreme = |part: &[T]| {
                        part.iter()
                            .fold(false, |found, &x| found | is_extreme(x, extrema[0]))
                    };
                    let start = 32
                        * rows[..length]
                            .chunks(32)
                            .take_while(|part| !has_extreme(part))
                            .count();
                    out[0] = (start
                        + rows[start..]
                            .iter()
                            .take_while(|&&x| !is_extreme(x, extrema[0]))
                            .count()) as i64;
                    continue;
                }
                for row in (0..length).rev() {
                    for ((out, &x), &extremum) in
                        out.iter_mut().zip(&rows[row * inner..]).zip(extrema)
                    {
                        *out = if is_extreme(x, extremum) {
                            row as i64
                        } else {
                            *out
                        };
                    }
                }
            });
        });
        Ok(has_nan)
    }
    match (by_dtype!(x, run_typed(cpu, smallest, x, out))?, x.dtype) {
        (true, DType::F32) => skip_nans::<f32>(smallest, x, out),
        (true, DType::F64) => skip_nans::<f64>(smallest, x, out),
        _ => {}
    }
    Ok(())
}

/// Searches again wherever a position in `out` is that of a NaN.
fn skip_nans<T: Pod + num_traits::Float>(smallest: bool, x: AxisView, out: &mut [i64]) {
    let data = cast_slice::<_, T>(x.data);
    for (index, position) in out.iter_mut().enumerate() {
        let column = &data[index / x.inner * x.length * x.inner + index % x.inner..];
        if !column[*position as usize * x.inner].is_nan() {
            continue;
        }
        let mut max_value = T::neg_infinity();
        *position = 0;
        for row in 0..x.length {
            let element = if smallest {
                -column[row * x.inner]
            } else {
                column[row * x.inner]
            };
            if element > max_value {
                (max_value, *position) = (element, row as i64);
            }
        }
    }
}

fn scan<T: Pod + Send + Sync>(
    cpu: CpuContext,
    x: AxisView,
    cost: usize,
    out: &mut [T],
    combine: impl Fn(T, T) -> T + Sync,
) {
    let data = cast_slice::<_, T>(x.data);
    let block = x.length * x.inner;
    cpu.parallel_for_rows(out, block, cost, |blocks, out| {
        with_simd!(
            cpu.isa,
            |_simd| for (index, out) in blocks.zip(out.chunks_exact_mut(block)) {
                let (first_row, rows) = data[index * block..][..block].split_at(x.inner);
                let (mut previous_row, rest) = out.split_at_mut(x.inner);
                previous_row.copy_from_slice(first_row);
                if let [mut total] = *first_row {
                    for (out, &x) in rest.iter_mut().zip(rows) {
                        total = combine(total, x);
                        *out = total;
                    }
                    continue;
                }
                for (out, row) in rest
                    .chunks_exact_mut(x.inner)
                    .zip(rows.chunks_exact(x.inner))
                {
                    for ((out, &total), &x) in out.iter_mut().zip(&*previous_row).zip(row) {
                        *out = combine(total, x);
                    }
                    previous_row = out;
                }
            }
        );
    });
}

/// Writes the reduction of each prefix along the axis.
pub fn accumulate(cpu: CpuContext, reduction: Reduction, x: AxisView, out: &mut [u8]) {
    fn run_typed<T: Number>(cpu: CpuContext, reduction: Reduction, x: AxisView, out: &mut [u8]) {
        let out = cast_slice_mut::<_, T>(out);
        let cost = 4 * size_of::<T>();
        match reduction {
            Reduction::Sum => scan(cpu, x, cost, out, T::add),
            Reduction::Product => scan(cpu, x, cost, out, T::mul),
            Reduction::Max => scan(cpu, x, cost, out, select_max),
            Reduction::Min => scan(cpu, x, cost, out, select_min),
        }
    }
    by_dtype!(x, run_typed(cpu, reduction, x, out));
}

pub(crate) fn accumulate_log_sum<T: Float>(cpu: CpuContext, x: AxisView, out: &mut [T]) {
    scan(cpu, x, 256, out, |x, y| {
        T::of(crate::special::logaddexp(x.widen(), y.widen()))
    });
}
