//! Copies that reorder elements: broadcasts, transposes, slices and concatenations.

use bytemuck::{Pod, cast_slice_mut, pod_read_unaligned};
use smallvec::SmallVec;

use crate::gemm::transpose_rows;
use crate::{CpuContext, Isa, Matrix, Strided};

/// Calls `$function::<SIZE>` for an element size that is known only at run time.
macro_rules! by_size {
    ($size:expr, $function:ident($($arg:expr),+)) => {
        match $size {
            1 => $function::<1>($($arg),+),
            2 => $function::<2>($($arg),+),
            4 => $function::<4>($($arg),+),
            8 => $function::<8>($($arg),+),
            16 => $function::<16>($($arg),+),
            other => unreachable!("no element has {other} bytes"),
        }
    };
}

pub(crate) use by_size;

/// Copies the whole tensor, whose elements have `size` bytes, from `source` to `out`.
pub fn copy_strided(cpu: CpuContext, layout: &Strided, size: usize, source: &[u8], out: &mut [u8]) {
    let (offset, axes) = layout.parts();
    match *axes {
        // Interleaves three planes into pixels.
        [(3, plane @ 2..), (pixels, 1), ..] if size == 4 => {
            let source = source.as_chunks::<4>().0;
            let out = out.as_chunks_mut::<4>().0.as_chunks_mut::<3>().0;
            cpu.parallel_for_rows(out, 1, 24, |range, mut out| {
                let mut pixel = range.start;
                while let Some(part) = out
                    .split_off_mut(..out.len().min(pixels - pixel % pixels))
                    .filter(|part| !part.is_empty())
                {
                    let [red, green, blue] = [0, 1, 2].map(|index| {
                        &source[layout.get_source_offset(3 * pixel) + index * plane as usize..]
                            [..part.len()]
                    });
                    with_simd!(
                        cpu.isa,
                        |_simd| for (index, out) in part.iter_mut().enumerate() {
                            *out = [red[index], green[index], blue[index]];
                        }
                    );
                    pixel += part.len();
                }
            });
        }
        [(columns @ 8.., ..0 | 2..), (rows @ 8.., 1), ..] => {
            // A block with fewer rows than a vector has lanes takes as long as a full one.
            cpu.parallel_for_row_blocks(
                out,
                [rows.min(16), size * columns],
                4,
                |row_range, mut out| {
                    let mut row = row_range.start;
                    while row < row_range.end {
                        let count = (rows - row % rows).min(row_range.end - row);
                        let row_block = out
                            .split_off_mut(..count * size * columns)
                            .unwrap_or_default();
                        let start = layout.get_source_offset(row * columns);
                        if transpose_words(cpu.isa, layout, source, (size, start), row_block)
                            .is_none()
                        {
                            by_size!(size, transpose(layout, source, start, row_block));
                        }
                        row += count;
                    }
                },
            );
        }
        [(_, 0)] if out.as_ptr().addr().is_multiple_of(size.min(8)) => {
            let element = source.get(offset * size..).unwrap_or_default();
            cpu.parallel_for_rows(out, size, 1, |_, out| fill(cpu.isa, &element[..size], out));
        }
        _ => cpu.parallel_for_rows(out, size, 2, |positions, out| {
            read_strided(layout, size, source, positions.start, out)
        }),
    }
}

/// Copies as many elements as `out` holds, from row-major position `start` on.
pub(crate) fn read_strided(
    layout: &Strided,
    size: usize,
    source: &[u8],
    start: usize,
    out: &mut [u8],
) {
    by_size!(size, read(layout, source, start, out));
}

fn read<const SIZE: usize>(layout: &Strided, source: &[u8], mut position: usize, out: &mut [u8]) {
    let source = source.as_chunks::<SIZE>().0;
    let mut out = out.as_chunks_mut::<SIZE>().0;
    const MAX_NARROW_LENGTH: usize = 6;
    const MAX_BLOCK_ROWS: usize = 512;
    let (length, step) = layout.innermost();
    let (rows, row_step) = layout.parts().1.get(1).copied().unwrap_or((1, 0));
    while !out.is_empty() {
        // Division locates the start of a plane. Within it, addition locates each row.
        let mut skip = position % length;
        let first_row = position / length % rows;
        let mut row_start = layout.get_source_offset(position - skip);
        let block_rows = (rows - first_row)
            .min(out.len() / length)
            .min(MAX_BLOCK_ROWS);
        if skip == 0 && length <= MAX_NARROW_LENGTH && block_rows > length {
            // The overhead of a loop per row would exceed its work, so this copies by columns.
            let (row_block, rest) = out.split_at_mut(block_rows * length);
            for column in 0..length {
                let column_start = row_start.wrapping_add_signed(column as isize * step);
                for (row, out) in (0..).zip(row_block.chunks_exact_mut(length)) {
                    out[column] = source[column_start.wrapping_add_signed(row * row_step)];
                }
            }
            position += block_rows * length;
            out = rest;
            continue;
        }
        for _ in first_row..if length <= MAX_NARROW_LENGTH && skip > 0 {
            first_row + 1
        } else {
            rows
        } {
            let (run, rest) = out.split_at_mut((length - skip).min(out.len()));
            let start = row_start.wrapping_add_signed(skip as isize * step);
            match step {
                0 => run.fill(source[start]),
                1 if run.len() * SIZE >= 32 => run.copy_from_slice(&source[start..][..run.len()]),
                _ => (0..)
                    .zip(&mut *run)
                    .for_each(|(i, out)| *out = source[start.wrapping_add_signed(i * step)]),
            }
            position += run.len();
            out = rest;
            skip = 0;
            row_start = row_start.wrapping_add_signed(row_step);
            if out.is_empty() {
                return;
            }
        }
    }
}

/// As `transpose`, in vectors, for aligned elements of four bytes. It only moves their bits.
fn transpose_words(
    isa: Isa,
    layout: &Strided,
    source: &[u8],
    (size, start): (usize, usize),
    out: &mut [u8],
) -> Option<()> {
    let (columns, step) = layout.innermost();
    let step = usize::try_from(step).ok().filter(|_| size == 4)?;
    let words = bytemuck::try_cast_slice::<_, f32>(source).ok()?;
    let out = bytemuck::try_cast_slice_mut(out).ok()?;
    let matrix = Matrix::with_stride(&words[start..], columns, out.len() / columns, step);
    with_simd!(isa, |simd| transpose_rows(simd, matrix, out, columns));
    Some(())
}

/// Copies one plane whose rows are columns of the source, in tiles that stay in the cache.
fn transpose<const SIZE: usize>(layout: &Strided, source: &[u8], start: usize, out: &mut [u8]) {
    const TILE_SIZE: usize = 32;
    let source = source.as_chunks::<SIZE>().0;
    let out = out.as_chunks_mut::<SIZE>().0;
    let (columns, step) = layout.innermost();
    for (row_block, out) in out.chunks_mut(TILE_SIZE * columns).enumerate() {
        for left in (0..columns).step_by(TILE_SIZE) {
            for (row, out) in out.chunks_exact_mut(columns).enumerate() {
                for (column, out) in
                    (left as isize..).zip(&mut out[left..columns.min(left + TILE_SIZE)])
                {
                    *out = source
                        [(start + row_block * TILE_SIZE + row).wrapping_add_signed(column * step)];
                }
            }
        }
    }
}

/// Fills `out` from the start of `source`.
pub fn copy(cpu: CpuContext, source: &[u8], out: &mut [u8]) {
    cpu.parallel_for_rows(out, 1, 2, |range, out| out.copy_from_slice(&source[range]));
}

/// Concatenates each of the `blocks` blocks of `parts`, so that `out` has one block of each part in
/// turn.
pub fn concat(cpu: CpuContext, parts: &[&[u8]], blocks: usize, out: &mut [u8]) {
    let (width, lengths): (_, SmallVec<usize, 8>) = (
        out.len() / blocks,
        parts.iter().map(|part| part.len() / blocks).collect(),
    );
    fn interleave<const SIZE: usize>(parts: &[&[u8]], first: usize, out: &mut [u8]) {
        // With a constant stride, the loop is vectorised.
        if let [left, right] = parts {
            let pairs = out.as_chunks_mut::<SIZE>().0.as_chunks_mut().0;
            let [left, right] = [left, right].map(|part| &part.as_chunks().0[first..]);
            for ((pair, &left), &right) in pairs.iter_mut().zip(left).zip(right) {
                *pair = [left, right];
            }
            return;
        }
        for (index, part) in parts.iter().enumerate() {
            let rows = out.as_chunks_mut::<SIZE>().0.chunks_exact_mut(parts.len());
            for (row, element) in rows.zip(&part.as_chunks().0[first..]) {
                row[index] = *element;
            }
        }
    }
    if matches!(lengths[0], 1 | 2 | 4 | 8 | 16)
        && lengths.iter().all(|&length| length == lengths[0])
    {
        return cpu.parallel_for_rows(out, width, 4, |range, out| {
            by_size!(lengths[0], interleave(parts, range.start, out))
        });
    } else if blocks < cpu.threads {
        let mut out = out;
        for (block, (part, &length)) in
            (0..blocks).flat_map(|block| parts.iter().zip(&lengths).map(move |part| (block, part)))
        {
            let target = out.split_off_mut(..length).unwrap_or_default();
            copy(cpu, &part[block * length..], target);
        }
        return;
    }
    cpu.parallel_for_rows(out, width, 2, |blocks, mut out| {
        for block in blocks {
            for (part, &length) in parts.iter().zip(&lengths) {
                out.split_off_mut(..length)
                    .unwrap_or_default()
                    .copy_from_slice(&part[block * length..][..length]);
            }
        }
    });
}

/// Repeats one element through `out`.
pub(crate) fn fill(isa: Isa, element: &[u8], out: &mut [u8]) {
    fn run_typed<T: Pod>(isa: Isa, element: &[u8], out: &mut [u8]) {
        let element = pod_read_unaligned::<T>(element);
        let out = cast_slice_mut::<_, T>(out);
        with_simd!(isa, |_simd| out.fill(element));
    }
    match element.len() {
        1 => out.fill(element[0]),
        2 => run_typed::<u16>(isa, element, out),
        4 => run_typed::<u32>(isa, element, out),
        8 => run_typed::<u64>(isa, element, out),
        _ => run_typed::<[u64; 2]>(isa, element, out),
    }
}
