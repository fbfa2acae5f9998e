//! Virtual memory on Unix. A reserved range is an anonymous mapping that allows no access, and mapping pages allows it.

use std::ffi::{c_int, c_void};
use std::io;
use std::ptr::{null_mut, with_exposed_provenance_mut, without_provenance_mut};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use gpu_core::{Memory, MemoryKind, Span};

/// The page size of a typical GPU, so that a program holds the same memory on the host.
pub(crate) const PAGE_SIZE: usize = 2 << 20;

/// With `is_isolated`, it asks for addresses that are far from all others. The system may choose others.
pub(crate) fn reserve(bytes: usize, is_isolated: bool) -> io::Result<Memory> {
    let hint = if is_isolated { next_isolated_address() } else { null_mut() };
    // SAFETY: without `MAP_FIXED`, the call replaces no mapping.
    let start = unsafe { map_inaccessible(hint, bytes, 0) }?;
    Ok(Memory::at_address(start.expose_provenance(), bytes, MemoryKind::Device))
}

/// # Safety
/// The pages lie in a reserved range.
pub(crate) unsafe fn map(pages: Span<'_>) -> io::Result<()> {
    let start = with_exposed_provenance_mut(pages.address());
    // SAFETY: passed on to the caller.
    check(unsafe { libc::mprotect(start, pages.bytes, libc::PROT_READ | libc::PROT_WRITE) })
}

/// # Safety
/// The pages lie in a reserved range, and nothing uses them.
pub(crate) unsafe fn unmap(pages: Span<'_>) -> io::Result<()> {
    let start = with_exposed_provenance_mut(pages.address());
    // SAFETY: passed on to the caller. The new mapping frees the old pages, and keeps their addresses reserved.
    unsafe { map_inaccessible(start, pages.bytes, libc::MAP_FIXED) }.map(drop)
}

/// # Safety
/// The range came from `reserve`, and is not used again.
pub(crate) unsafe fn release(range: Memory) -> io::Result<()> {
    // SAFETY: passed on to the caller.
    check(unsafe { libc::munmap(with_exposed_provenance_mut(range.handle()), range.size()) })
}

/// # Safety
/// With `MAP_FIXED` in `flags`, nothing uses the range.
unsafe fn map_inaccessible(at: *mut c_void, bytes: usize, flags: c_int) -> io::Result<*mut c_void> {
    let flags = flags | libc::MAP_PRIVATE | libc::MAP_ANON;
    // SAFETY: passed on to the caller.
    let start = unsafe { libc::mmap(at, bytes, libc::PROT_NONE, flags, -1, 0) };
    if start == libc::MAP_FAILED { Err(io::Error::last_os_error()) } else { Ok(start) }
}

/// Returns addresses between 16 and 80 TiB, where Linux puts nothing of its own accord. Multiples of the golden ratio
/// keep them about as far apart as their number allows.
fn next_isolated_address() -> *mut c_void {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    let fraction = COUNT.fetch_add(1, Relaxed).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    without_provenance_mut(((1 << 44) + (fraction >> 18)) as usize & !(PAGE_SIZE - 1))
}

fn check(status: c_int) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
