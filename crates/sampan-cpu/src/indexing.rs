//! Gathers and scatters by index. A negative index counts from the end of its axis.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use smallvec::SmallVec;

use crate::reduce::{Number, by_dtype, select_max, select_min};
use crate::strided::{by_size, copy};
use crate::{AxisView, CpuContext, Reduction};

/// A slice of int32 or int64 indices.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub enum Ids<'a> {
    I32(&'a [i32]),
    I64(&'a [i64]),
}

/// Compiles `$body` for a slice of each width.
macro_rules! by_width {
    ($ids:expr, |$slice:ident| $body:expr) => {
        match $ids {
            Ids::I32($slice) => $body,
            Ids::I64($slice) => $body,
        }
    };
}

impl Ids<'_> {
    /// Returns the index at `position`, as int64.
    #[inline]
    pub fn get(self, position: usize) -> i64 {
        by_width!(self, |ids| to_i64(ids[position]))
    }

    /// Returns the number of indices.
    #[inline]
    pub fn count(self) -> usize {
        by_width!(self, |ids| ids.len())
    }

    /// Iterates over the indices, as int64.
    #[inline]
    pub fn iter(self) -> impl Iterator<Item = i64> + Clone {
        (0..self.count()).map(move |position| self.get(position))
    }

    /// Iterates over the minimum and the maximum, which are all that a range check needs.
    pub fn list_extremes(self, cpu: CpuContext) -> impl Iterator<Item = i64> {
        self.find_min_max(cpu).into_iter().flatten()
    }

    /// Returns the minimum and the maximum, or `None` if there are no integers.
    pub fn find_min_max(self, cpu: CpuContext) -> Option<[i64; 2]> {
        const CHUNK_LENGTH: usize = 32 << 10;
        let mut partial_results: SmallVec<[i64; 2], 1> =
            smallvec::from_elem([0; 2], self.count().div_ceil(CHUNK_LENGTH));
        cpu.parallel_for_rows(&mut partial_results, 1, 8 * CHUNK_LENGTH, |chunks, out| {
            by_width!(self, |ids| for (ids, out) in
                ids.chunks(CHUNK_LENGTH).skip(chunks.start).zip(out)
            {
                *out = with_simd!(cpu.isa, |_simd| ids
                    .iter()
                    .map(|&id| [to_i64(id); 2])
                    .fold(EMPTY_MIN_MAX, merge_min_max));
            });
        });
        partial_results.into_iter().reduce(merge_min_max)
    }
}

const EMPTY_MIN_MAX: [i64; 2] = [i64::MAX, i64::MIN];

#[inline(always)]
fn merge_min_max(x: [i64; 2], y: [i64; 2]) -> [i64; 2] {
    [x[0].min(y[0]), x[1].max(y[1])]
}

#[inline(always)]
fn to_i64(id: impl Into<i64>) -> i64 {
    id.into()
}

#[inline(always)]
fn resolve_index(id: i64, size: usize) -> usize {
    (if id < 0 { id + size as i64 } else { id }) as usize
}

/// Gathers the elements of `block` at the ids from `first` on into `out`.
fn gather_elements<const SIZE: usize>(block: &[u8], ids: Ids, first: usize, out: &mut [u8]) {
    let block = block.as_chunks::<SIZE>().0;
    let out = out.as_chunks_mut::<SIZE>().0;
    by_width!(
        ids,
        |ids| for (out, &id) in out.iter_mut().zip(&ids[first..]) {
            *out = block[resolve_index(to_i64(id), block.len())];
        }
    );
}

/// Returns `ids` as ranges of consecutive rows, if those are few and long, as in a roll.
fn find_contiguous_ranges(ids: Ids, rows: usize) -> Option<SmallVec<Range<usize>, 8>> {
    let mut ranges = SmallVec::<Range<usize>, 8>::new();
    for row in ids.iter().map(|id| resolve_index(id, rows)) {
        if let Some(last) = ranges.last_mut().filter(|last| last.end == row) {
            last.end += 1;
        } else if ranges.len() < ranges.capacity().min(ids.count() / 16) {
            ranges.push(row..row + 1);
        } else {
            return None;
        }
    }
    Some(ranges)
}

/// Treats `source` as blocks of `rows` rows of `row_bytes`, and copies the rows that `ids` names
/// from each block. The id `zero_id` gives a row of zeros.
pub fn gather(
    cpu: CpuContext,
    source: &[u8],
    [rows, row_bytes]: [usize; 2],
    ids: Ids,
    zero_id: Option<i64>,
    out: &mut [u8],
) {
    let is_narrow = zero_id.is_none() && matches!(row_bytes, 1 | 2 | 4 | 8 | 16);
    let has_blocks = source.len() > rows * row_bytes;
    if let Some(ranges) = (is_narrow && has_blocks)
        .then(|| find_contiguous_ranges(ids, rows))
        .flatten()
    {
        return cpu.parallel_for_rows(out, ids.count() * row_bytes, 2, |blocks, mut out| {
            for block in blocks {
                for range in &ranges {
                    let bytes = &source[(block * rows + range.start) * row_bytes..];
                    let part = out
                        .split_off_mut(..range.len() * row_bytes)
                        .unwrap_or_default();
                    part.copy_from_slice(&bytes[..part.len()]);
                }
            }
        });
    }
    cpu.parallel_for_rows(
        out,
        row_bytes,
        if is_narrow { 4 } else { 2 },
        |positions, mut out| {
            let mut first = positions.start % ids.count();
            for block in positions.start / ids.count()..positions.end.div_ceil(ids.count()) {
                let block = &source[block * rows * row_bytes..][..rows * row_bytes];
                let length = out.len().min((ids.count() - first) * row_bytes);
                let part = out.split_off_mut(..length).unwrap_or_default();
                if is_narrow {
                    by_size!(row_bytes, gather_elements(block, ids, first, part));
                } else {
                    for (index, out) in (first..).zip(part.chunks_exact_mut(row_bytes)) {
                        match ids.get(index) {
                            id if Some(id) == zero_id => out.fill(0),
                            id => out.copy_from_slice(
                                &block[resolve_index(id, rows) * row_bytes..][..row_bytes],
                            ),
                        }
                    }
                }
                first = 0;
            }
        },
    );
}

/// Takes one element along the axis for each id. The ids form blocks of `count` rows, which are as
/// wide as those of `x`.
pub fn take_along_axis(cpu: CpuContext, x: AxisView, ids: Ids, count: usize, out: &mut [u8]) {
    fn run_typed<const SIZE: usize>(
        cpu: CpuContext,
        x: AxisView,
        ids: Ids,
        count: usize,
        out: &mut [u8],
    ) {
        let data = x.data.as_chunks::<SIZE>().0;
        let AxisView { length, inner, .. } = x;
        cpu.parallel_for_rows(
            out.as_chunks_mut::<SIZE>().0,
            count * inner,
            24,
            |blocks, out| {
                for (block, out) in blocks.zip(out.chunks_exact_mut(count * inner)) {
                    let data = &data[block * length * inner..][..length * inner];
                    let mut column = 0;
                    if inner == 1 {
                        gather_elements::<SIZE>(
                            data.as_flattened(),
                            ids,
                            block * count,
                            out.as_flattened_mut(),
                        );
                        continue;
                    }
                    by_width!(ids, |ids| for (out, &id) in
                        out.iter_mut().zip(&ids[block * count * inner..])
                    {
                        *out = data[resolve_index(to_i64(id), length) * inner + column];
                        column = if column + 1 == inner { 0 } else { column + 1 };
                    });
                }
            },
        );
    }
    by_size!(x.dtype.size(), run_typed(cpu, x, ids, count, out));
}

/// Copies `x`, with the rows that `ids` names in each block replaced by those of `values` in turn.
pub fn write_rows(cpu: CpuContext, x: AxisView, ids: Ids, values: &[u8], out: &mut [u8]) {
    fn run_typed<const SIZE: usize>(
        cpu: CpuContext,
        x: AxisView,
        ids: Ids,
        values: &[u8],
        out: &mut [u8],
    ) {
        let values = values.as_chunks::<SIZE>().0;
        let out = out.as_chunks_mut().0;
        scatter_rows(cpu, x, ids, values, out, |_, value| value);
    }
    by_size!(x.dtype.size(), run_typed(cpu, x, ids, values, out));
}

/// Copies `x` to `out`, and reduces each row of `values` into the row that its index names.
pub fn combine_rows(
    cpu: CpuContext,
    reduction: Reduction,
    x: AxisView,
    ids: Ids,
    values: &[u8],
    out: &mut [u8],
) {
    fn run_typed<T: Number>(
        cpu: CpuContext,
        reduction: Reduction,
        x: AxisView,
        ids: Ids,
        values: &[u8],
        out: &mut [u8],
    ) {
        let values = cast_slice::<_, T>(values);
        let out = cast_slice_mut(out);
        match reduction {
            Reduction::Sum => scatter_rows(cpu, x, ids, values, out, T::add),
            Reduction::Product => scatter_rows(cpu, x, ids, values, out, T::mul),
            Reduction::Max => scatter_rows(cpu, x, ids, values, out, select_max),
            Reduction::Min => scatter_rows(cpu, x, ids, values, out, select_min),
        }
    }
    by_dtype!(x, run_typed(cpu, reduction, x, ids, values, out));
}

fn scatter_rows<T: bytemuck::Pod + Send + Sync>(
    cpu: CpuContext,
    x: AxisView,
    ids: Ids,
    values: &[T],
    out: &mut [T],
    combine: impl Fn(T, T) -> T + Sync,
) {
    let AxisView { length, inner, .. } = x;
    copy(cpu, x.data, cast_slice_mut(out));
    let cost = 2 * size_of::<T>() * values.len() / out.len();
    cpu.parallel_for_rows(out, length * inner, cost, |blocks, out| {
        with_simd!(cpu.isa, |_simd| for (block, out) in
            blocks.zip(out.chunks_exact_mut(length * inner))
        {
            let values = &values[block * ids.count() * inner..];
            if inner == 1 {
                by_width!(ids, |ids| for (&id, &value) in ids.iter().zip(values) {
                    let target = &mut out[resolve_index(to_i64(id), length)];
                    *target = combine(*target, value);
                });
                continue;
            }
            for (id, row) in ids.iter().zip(values.chunks_exact(inner)) {
                let targets = &mut out[resolve_index(id, length) * inner..];
                for (target, &value) in targets.iter_mut().zip(row) {
                    *target = combine(*target, value);
                }
            }
        });
    });
}

/// Writes the coordinates of each nonzero element of `flags` to one row of `out`.
pub fn nonzero(flags: &[u8], shape: &[usize], out: &mut [i64]) {
    let Some((&width, leading)) = shape.split_last().filter(|_| !out.is_empty()) else {
        return;
    };
    let rank = shape.len();
    let mut count = 0;
    let mut index: SmallVec<i64, 8> = smallvec::from_elem(0, leading.len());
    for row in flags.chunks_exact(width) {
        let first = count;
        // Every column is written and then conditionally kept, so that no branch depends on the
        // flags.
        for (column, &flag) in (0..).zip(row) {
            if let Some(last) = out.get_mut(count * rank + rank - 1) {
                *last = column;
            }
            count += usize::from(flag != 0);
        }
        for (axis, &coordinate) in index.iter().enumerate() {
            for output_row in first..count {
                out[output_row * rank + axis] = coordinate;
            }
        }
        for (coordinate, &size) in index.iter_mut().zip(leading).rev() {
            *coordinate = if *coordinate + 1 == size as i64 {
                0
            } else {
                *coordinate + 1
            };
            if *coordinate > 0 {
                break;
            }
        }
    }
}
