//! Kernels that move elements.

use sampan_types::Strided;
use smallvec::SmallVec;

use crate::kernel::{Kernel, KernelSource};
use crate::memory::DeviceSlice;
use crate::parameters::parameters;
use crate::session::{Scratch, Session};

/// The width of the widest vector load.
const MAX_VECTOR_BYTES: usize = 16;

fn make_kernel(source: KernelSource, element_bytes: usize) -> Kernel {
    let mut kernel = Kernel::new(source, 256);
    kernel.define(
        "ELEMENT",
        ["char", "short", "int", "Int", "uint4"][element_bytes.ilog2() as usize],
    );
    kernel
}

/// Returns the largest power-of-two element count that is contiguous and aligned in `layout`.
fn count_adjacent_elements(layout: &Strided) -> usize {
    let (offset, axes) = layout.parts();
    let (inner_size, inner_stride) = axes[0];
    if inner_stride != 1 {
        return 1;
    }
    let strides = axes[1..].iter().map(|(_, stride)| stride.unsigned_abs());
    1 << strides
        .fold(offset | inner_size | MAX_VECTOR_BYTES, |bits, stride| {
            bits | stride
        })
        .trailing_zeros()
}

impl Session {
    /// Stages `layout` for `compute_offset`, in units of `group_size` adjacent elements.
    pub(crate) fn stage_layout(&mut self, layout: &Strided, group_size: usize) -> DeviceSlice {
        let (offset, axes) = layout.parts();
        let group_size = group_size as i64;
        let mut words = SmallVec::<i64, 16>::from([offset as i64 / group_size, axes.len() as i64]);
        words.extend([axes[0].0 as i64 / group_size, axes[0].1 as i64]);
        for &(size, stride) in &axes[1..] {
            words.extend([size as i64, stride as i64 / group_size]);
        }
        self.stage(&words)
    }

    /// Copies `count` elements of `element_bytes` each from one layout to another.
    pub fn copy(
        &mut self,
        count: usize,
        element_bytes: usize,
        (source, source_layout): (DeviceSlice, &Strided),
        (destination, destination_layout): (DeviceSlice, &Strided),
    ) {
        let group_size = (MAX_VECTOR_BYTES / element_bytes)
            .min(count_adjacent_elements(source_layout))
            .min(count_adjacent_elements(destination_layout));
        let parameters = parameters![
            count / group_size,
            source,
            self.stage_layout(source_layout, group_size),
            destination,
            self.stage_layout(destination_layout, group_size),
        ];
        self.launch(
            &make_kernel(KernelSource::Copy, group_size * element_bytes),
            count / group_size,
            &parameters,
        );
    }

    /// Makes a contiguous copy of strided float32 data. A step may hold one for each `operand`, 0
    /// and 1.
    pub fn copy_to_scratch(
        &mut self,
        operand: u8,
        count: usize,
        source: DeviceSlice,
        layout: &Strided,
    ) -> DeviceSlice {
        let copy = self.allocate_scratch(Scratch::Operand(operand), count, 4);
        self.copy(
            count,
            4,
            (source, layout),
            (copy, &Strided::broadcast(&[count], &[count])),
        );
        copy
    }

    /// Writes `sum_count` weighted sums of the float32 rows of each block. The sums share `ids` and
    /// `weights` equally, and the id -1 adds nothing.
    pub fn gather_weighted(
        &mut self,
        [source, weights]: [DeviceSlice; 2],
        [block_count, row_count, width]: [usize; 3],
        (ids, sum_count): (&[i64], usize),
        output: DeviceSlice,
    ) {
        let count = block_count * sum_count * width;
        let term_count = ids.len() / sum_count.max(1);
        let parameters = parameters![
            count,
            row_count,
            width,
            sum_count,
            term_count,
            source,
            self.stage(ids),
            weights,
            output
        ];
        self.launch(
            &Kernel::new(KernelSource::WeightedGather, 256),
            count,
            &parameters,
        );
    }

    /// Copies the rows listed in `ids` from each of `block_count` blocks. The id -1 gives zeros.
    pub fn gather(
        &mut self,
        source: DeviceSlice,
        [block_count, row_count, row_bytes]: [usize; 3],
        ids: &[i64],
        output: DeviceSlice,
    ) {
        let element_bytes = 1 << (row_bytes | MAX_VECTOR_BYTES).trailing_zeros();
        let width = row_bytes / element_bytes;
        let count = block_count * ids.len() * width;
        let parameters = parameters![
            count,
            row_count,
            width,
            ids.len(),
            source,
            self.stage(ids),
            output
        ];
        self.launch(
            &make_kernel(KernelSource::Gather, element_bytes),
            count,
            &parameters,
        );
    }
}
