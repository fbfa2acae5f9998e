//! Keeps the library's own host allocations out of a program's replacement for `malloc`.
//!
//! Such a replacement may allocate from this library. It would then be re-entered while it holds a lock, also from the
//! library's own threads, for which no entry point has suspended tracking. So the library calls glibc's allocator by the
//! names that a replacement leaves alone.
#![cfg(all(target_os = "linux", target_env = "gnu"))]

use std::alloc::{GlobalAlloc, Layout};

/// The alignment of every block from glibc's `malloc`.
const MALLOC_ALIGNMENT: usize = 2 * size_of::<usize>();

unsafe extern "C" {
    fn __libc_memalign(alignment: usize, bytes: usize) -> *mut u8;
    fn __libc_malloc(bytes: usize) -> *mut u8;
    fn __libc_free(pointer: *mut u8);
}

struct Glibc;

#[global_allocator]
static ALLOCATOR: Glibc = Glibc;

// SAFETY: the blocks come from glibc's allocator with the size and the alignment of their layouts.
unsafe impl GlobalAlloc for Glibc {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: a layout's alignment is a power of two.
        unsafe {
            if layout.align() <= MALLOC_ALIGNMENT.min(layout.size()) {
                __libc_malloc(layout.size())
            } else {
                __libc_memalign(layout.align(), layout.size())
            }
        }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, _: Layout) {
        // SAFETY: the caller guarantees that the block came from `alloc`.
        unsafe { __libc_free(pointer) }
    }
}
