//! Aligned buffers that are reused across calls.

use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::{cell::RefCell, ptr::NonNull, slice, sync::Arc};

use bytemuck::Pod;
use sampan_types::AllocationError;

/// The result of an operation that can fail only by running out of memory.
pub type AllocResult<T = ()> = Result<T, AllocationError>;

const CACHE_LINE: usize = 64;
const HUGE_PAGE: usize = 2 << 20;

/// Bytes aligned to a cache line. A new buffer is zeroed, and a reused one has stale contents.
pub struct Buffer {
    owner: Owner,
    start: NonNull<u8>,
    length: usize,
}

enum Owner {
    Empty,
    Allocation(NonNull<u8>, Layout),
    /// The buffer is a range of this slab, which is held only to keep it allocated.
    Slab(#[allow(dead_code)] Arc<Buffer>),
}

// SAFETY: a buffer owns its memory, as a `Vec<u8>` does.
unsafe impl Send for Buffer {}
// SAFETY: a shared buffer gives out only shared bytes.
unsafe impl Sync for Buffer {}

impl Default for Buffer {
    fn default() -> Self {
        Self {
            owner: Owner::Empty,
            start: NonNull::<u128>::dangling().cast(),
            length: 0,
        }
    }
}

impl Buffer {
    /// Allocates a buffer of `length` bytes.
    pub fn new(length: usize) -> AllocResult<Self> {
        // With a small alignment this is `calloc`, which does not write fresh pages.
        let alignment = if length >= HUGE_PAGE {
            HUGE_PAGE
        } else {
            CACHE_LINE
        };
        let layout = match cfg!(debug_assertions) {
            // With no padding, a memory checker sees the first byte past the end.
            true => Layout::from_size_align(length.max(1), alignment),
            false => Layout::from_size_align(length.saturating_add(alignment), 1),
        };
        let layout = layout.map_err(|_| AllocationError)?;
        // SAFETY: the layout is not empty, and the offset is 0 or less than the padding that it adds.
        let (base, start) = unsafe {
            let base = NonNull::new(alloc_zeroed(layout)).ok_or(AllocationError)?;
            (base, base.add(base.align_offset(alignment)))
        };

        #[cfg(target_os = "linux")]
        if length >= HUGE_PAGE {
            // SAFETY: the range is inside the allocation, and the advice leaves its contents alone.
            unsafe {
                libc::madvise(
                    start.as_ptr().cast(),
                    length - length % HUGE_PAGE,
                    libc::MADV_HUGEPAGE,
                )
            };
        }
        Ok(Self {
            owner: Owner::Allocation(base, layout),
            start,
            length,
        })
    }

    /// Makes the buffer at least `length` bytes long. Its contents are lost if it has to grow.
    #[inline]
    pub fn reserve(&mut self, length: usize) -> AllocResult {
        if length > self.length {
            *self = Self::default();
            *self = Self::new(length)?;
        }
        Ok(())
    }

    /// Like `reserve`, but keeps the contents, and at least doubles the length if it has to grow.
    pub fn grow(&mut self, length: usize) -> AllocResult {
        if length > self.length {
            let mut larger = Self::new(length.max(2 * self.length))?;
            larger.bytes_mut()[..self.length].copy_from_slice(self.bytes());
            *self = larger;
        }
        Ok(())
    }

    /// All of the bytes.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: `start` points to `length` initialised bytes that the buffer owns.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.length) }
    }

    /// All of the bytes.
    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `bytes`, and `self` is borrowed uniquely.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr(), self.length) }
    }

    /// Returns the first `count` elements, growing the buffer if necessary.
    #[inline]
    pub fn elements<T: Pod>(&mut self, count: usize) -> AllocResult<&mut [T]> {
        let length = count.checked_mul(size_of::<T>()).ok_or(AllocationError)?;
        self.reserve(length)?;
        Ok(bytemuck::cast_slice_mut(&mut self.bytes_mut()[..length]))
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Owner::Allocation(base, layout) = self.owner {
            // SAFETY: `new` allocated `base` with this layout.
            unsafe { dealloc(base.as_ptr(), layout) }
        }
    }
}

/// Suballocates a model's packed weights from a few large allocations. Those get huge pages, which
/// are faster both to fill and to stream.
#[derive(Default)]
pub struct Slab {
    current: Arc<Buffer>,
    used: usize,
}

impl Slab {
    /// Whether the allocation in use is large enough for huge pages.
    pub fn is_large(&self) -> bool {
        self.current.length >= HUGE_PAGE
    }

    pub(crate) fn take(&mut self, length: usize) -> AllocResult<Buffer> {
        const MAX_SLAB_BYTES: usize = 256 << 20;
        if length > self.current.length - self.used {
            // Pages that are never suballocated are never touched, and use no physical memory.
            let size = length
                .max(MAX_SLAB_BYTES.min(8 * self.current.length.max(length.min(MAX_SLAB_BYTES))));
            let allocate = |size: usize| {
                Buffer::new(
                    size.checked_next_multiple_of(CACHE_LINE)
                        .ok_or(AllocationError)?,
                )
            };
            *self = Self {
                current: Arc::new(allocate(size).or_else(|_| allocate(length))?),
                used: 0,
            };
        }
        // SAFETY: the range is inside the slab, is given out only once, and nothing else reads the
        // slab.
        let start = unsafe { self.current.start.add(self.used) };
        self.used += length.next_multiple_of(CACHE_LINE);
        Ok(if length == 0 {
            Buffer::default()
        } else {
            Buffer {
                owner: Owner::Slab(self.current.clone()),
                start,
                length,
            }
        })
    }
}

/// A buffer from the current thread's free list, to which it returns when dropped.
pub(crate) struct Scratch(Buffer);

thread_local! {
    static FREE_BUFFERS: RefCell<Vec<Buffer>> = const { RefCell::new(Vec::new()) };
}

/// Frees this thread's scratch buffers, and returns the allocator's free pages to the system.
pub fn trim_scratch() {
    FREE_BUFFERS.take();
    crate::trim_heap();
}

impl Scratch {
    pub fn new() -> Self {
        Self(FREE_BUFFERS.with_borrow_mut(Vec::pop).unwrap_or_default())
    }

    #[inline]
    pub fn elements<T: Pod>(&mut self, count: usize) -> AllocResult<&mut [T]> {
        self.0.elements(count)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        FREE_BUFFERS.with_borrow_mut(|buffers| buffers.push(std::mem::take(&mut self.0)));
    }
}
