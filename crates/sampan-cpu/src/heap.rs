//! Controls for glibc's allocator, which keeps the free pages between live blocks. They do nothing elsewhere.

/// Returns the allocator's free pages to the system.
pub fn trim_heap() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it has no preconditions.
    unsafe {
        libc::malloc_trim(0)
    };
}

/// Gives each large allocation its own mapping, so that it cannot fragment the heap. This affects the whole
/// process, so only an application should call it.
pub fn map_large_allocations() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it has no preconditions.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 4 << 20)
    };
}
