//! Evenly spaced numbers.

use crate::{CpuContext, Float};

/// Sets `out[i] = start + i * step`, wrapping on overflow.
pub fn fill_arange(cpu: CpuContext, start: i64, step: i64, out: &mut [i64]) {
    // AVX2 cannot multiply 64-bit integers.
    if step == 1 {
        return fill(cpu, out, |index| start.wrapping_add(index));
    }
    fill(cpu, out, |index| {
        start.wrapping_add(index.wrapping_mul(step))
    });
}

pub(crate) fn fill_float_arange<T: Float>(cpu: CpuContext, start: f64, step: f64, out: &mut [T]) {
    fill(cpu, out, |index| T::of(start + step * index as f64));
}

fn fill<T: Send>(cpu: CpuContext, out: &mut [T], compute_element: impl Fn(i64) -> T + Sync) {
    cpu.parallel_for_rows(out, 1, size_of::<T>(), |range, out| {
        with_simd!(
            cpu.isa,
            |_simd| for (offset, out) in out.iter_mut().enumerate() {
                *out = compute_element((range.start + offset) as i64);
            }
        );
    });
}
