//! Keeps the library's own host allocations out of a program's replacement for `malloc`.
//!
//! Such a replacement may allocate from this library. It would then be re-entered while it holds a lock, also from the
//! library's own threads, for which no entry point has suspended tracking. So the library calls glibc's allocator by
//! the names that a replacement leaves alone.
#![cfg(all(target_os = "linux", target_env = "gnu"))]

use std::alloc::{GlobalAlloc, Layout};

/// The alignment of every block from glibc's `malloc`.
const MALLOC_ALIGNMENT: usize = 2 * size_of::<usize>();

unsafe extern "C" {
    fn __libc_malloc(bytes: usize) -> *mut u8;
    fn __libc_free(pointer: *mut u8);
}

struct Glibc;

#[global_allocator]
static ALLOCATOR: Glibc = Glibc;

// A block with a larger alignment is cut from a longer one, whose address is stored just before it. `__libc_memalign`
// cannot serve, because AddressSanitizer replaces it and not `__libc_free`.
// SAFETY: the blocks come from glibc's allocator, with the size and the alignment of their layouts.
unsafe impl GlobalAlloc for Glibc {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let alignment = layout.align();
        // SAFETY: the padding is between `MALLOC_ALIGNMENT` and `alignment` bytes, so it holds a pointer, and the block
        // fits after it.
        unsafe {
            if alignment <= MALLOC_ALIGNMENT {
                return __libc_malloc(layout.size().max(alignment));
            }
            let whole = __libc_malloc(layout.size() + alignment);
            if whole.is_null() {
                return whole;
            }
            let block = whole.add(alignment - whole.addr() % alignment);
            block.cast::<*mut u8>().sub(1).write(whole);
            block
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller guarantees that the block came from `alloc` with this layout.
        unsafe {
            let is_padded = layout.align() > MALLOC_ALIGNMENT;
            __libc_free(if is_padded { block.cast::<*mut u8>().sub(1).read() } else { block });
        }
    }
}
