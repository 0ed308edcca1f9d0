//! Binary search in sorted rows.

use bytemuck::cast_slice;

use crate::reduce::{Number, by_dtype, is_nan};
use crate::{AxisView, CpuContext};

/// Writes the index at which each of `values` would be inserted into its row of `sorted`: before equal
/// elements, or after them if `is_right`. The rows share the values equally. NaN is the largest.
pub fn search_sorted(
    cpu: CpuContext,
    sorted: AxisView,
    values: &[u8],
    is_right: bool,
    out: &mut [i64],
) {
    fn run_typed<T: Number>(
        cpu: CpuContext,
        sorted: AxisView,
        values: &[u8],
        is_right: bool,
        out: &mut [i64],
    ) {
        let rows = cast_slice::<_, T>(sorted.data);
        let values = cast_slice::<_, T>(values);
        let Some(row_count) = rows.len().checked_div(sorted.length) else {
            return out.fill(0);
        };
        let values_per_row = values.len() / row_count;
        cpu.parallel_for_rows(out, 1, 128, |positions, out| {
            let first_row = positions.start / values_per_row;
            let mut row_end = (first_row + 1) * values_per_row;
            let mut rows = &rows[first_row * sorted.length..];
            for (position, out) in positions.zip(out) {
                if position == row_end {
                    row_end += values_per_row;
                    rows = &rows[sorted.length..];
                }
                let (row, value) = (&rows[..sorted.length], values[position]);
                *out = match (is_nan(value), is_right) {
                    (true, _) => row.len(),
                    (false, true) => row.partition_point(|&element| element <= value),
                    (false, false) => row.partition_point(|&element| element < value),
                } as i64;
            }
        });
    }
    by_dtype!(sorted, run_typed(cpu, sorted, values, is_right, out));
}
