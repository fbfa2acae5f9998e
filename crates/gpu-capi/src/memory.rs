//! Allocating, and opening memory to the host.

use std::ffi::{c_int, c_void};
use std::ptr::NonNull;

use gpu_runtime::{Error, ErrorKind, MemoryKind, Result};

use crate::allocations::{self, holding};
use crate::error::{entry, gpurt_error_t, invalid};
use crate::pointers::give;
use crate::streams::{self, gpurt_stream_t};

/// Where memory lives.
pub type gpurt_memory_kind_t = c_int;

/// On the device.
pub const GPURT_MEMORY_DEVICE: gpurt_memory_kind_t = 0;
/// In the host's RAM, for asynchronous copies.
pub const GPURT_MEMORY_PINNED: gpurt_memory_kind_t = 1;
/// Pinned, and reached by kernels too.
pub const GPURT_MEMORY_MAPPED: gpurt_memory_kind_t = 2;
/// Moved by the driver to whoever uses it.
pub const GPURT_MEMORY_MANAGED: gpurt_memory_kind_t = 3;

const KINDS: [(gpurt_memory_kind_t, MemoryKind); 4] = [
    (GPURT_MEMORY_DEVICE, MemoryKind::Device),
    (GPURT_MEMORY_PINNED, MemoryKind::Pinned),
    (GPURT_MEMORY_MAPPED, MemoryKind::Mapped),
    (GPURT_MEMORY_MANAGED, MemoryKind::Managed),
];

pub(crate) fn kind_of(number: gpurt_memory_kind_t) -> Result<MemoryKind> {
    KINDS
        .iter()
        .find(|it| it.0 == number)
        .map(|it| it.1)
        .ok_or_else(|| invalid(format!("{number} is no kind of memory")))
}

pub(crate) fn number_of(kind: MemoryKind) -> gpurt_memory_kind_t {
    KINDS.iter().find(|it| it.1 == kind).map_or(-1, |it| it.0)
}

/// Allocates from the pool, at a multiple of 256. No bytes give null. Memory that the host reaches starts zeroed and mapped.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_malloc(
    stream: *mut gpurt_stream_t,
    kind: gpurt_memory_kind_t,
    bytes: usize,
    pointer: *mut *mut c_void,
) -> gpurt_error_t {
    // SAFETY: the caller vouches for the pointers.
    entry(|| unsafe {
        give(pointer, || allocations::allocate(&streams::get(stream)?, kind_of(kind)?, bytes))
    })
}

/// Allocates `rows` of `width` bytes on the device, and gives the distance from one row to the next.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_malloc_pitched(
    stream: *mut gpurt_stream_t,
    width: usize,
    rows: usize,
    pointer: *mut *mut c_void,
    pitch: *mut usize,
) -> gpurt_error_t {
    // SAFETY: the caller vouches for the pointers.
    entry(|| unsafe {
        give(pointer, || {
            let stream = streams::get(stream)?;
            give(pitch, || Ok(stream.alloc_pitched::<u8>(width, 0)?.pitch()))?;
            let overflow = || {
                Error::new(
                    ErrorKind::SizeOverflow,
                    format!("{rows} rows of {width} bytes overflow the address space"),
                )
            };
            allocations::allocate(
                &stream,
                MemoryKind::Device,
                rows.checked_mul(*pitch).ok_or_else(overflow)?,
            )
        })
    })
}

/// Frees memory of any kind, without waiting: its next owner is ordered after the work on it. Null is no error.
#[unsafe(no_mangle)]
pub extern "C" fn gpurt_free(pointer: *mut c_void) -> gpurt_error_t {
    entry(|| allocations::free(pointer))
}

/// Waits for the work on the allocation that these bytes lie in, and opens all of it to the host. That lasts until
/// `gpurt_unmap`, or until it is given to a copy, a fill, a launch or a foreign call.
#[unsafe(no_mangle)]
pub extern "C" fn gpurt_map(pointer: *mut c_void, bytes: usize) -> gpurt_error_t {
    entry(
        || {
            if pointer.is_null() && bytes == 0 { Ok(()) } else { holding(pointer, bytes)?.0.map() }
        },
    )
}

/// Gives an allocation back to the device. If it is not mapped, this does nothing.
#[unsafe(no_mangle)]
pub extern "C" fn gpurt_unmap(pointer: *mut c_void) -> gpurt_error_t {
    entry(|| {
        if pointer.is_null() {
            return Ok(());
        }
        let (allocation, _) = holding(pointer, 0)?;
        allocation.unmap();
        allocation.check_shared()
    })
}

/// Sets bytes of the library's memory, in the stream's order.
#[unsafe(no_mangle)]
pub extern "C" fn gpurt_memset(
    stream: *mut gpurt_stream_t,
    dst: *mut c_void,
    value: u8,
    bytes: usize,
) -> gpurt_error_t {
    entry(|| {
        let stream = streams::get(stream)?;
        if bytes == 0 {
            return Ok(());
        }
        let (allocation, range) = holding(dst, bytes)?;
        allocation.unmap();
        stream.fill(&mut allocation.storage.write().view_mut().slice_mut(range)?, value)
    })
}

/// Tells whether an address lies in a live allocation, and gives that one's start, size and kind to the places that
/// are not null. It never allocates or starts a driver, so a replaced `free` may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_allocation_at(
    address: *const c_void,
    base: *mut *mut c_void,
    bytes: *mut usize,
    kind: *mut gpurt_memory_kind_t,
) -> bool {
    let Some(found) = gpu_runtime::allocation_at(address.addr()) else { return false };
    // SAFETY: the caller vouches for the pointers.
    unsafe {
        NonNull::new(base)
            .inspect(|it| it.write(std::ptr::with_exposed_provenance_mut(found.base())));
        NonNull::new(bytes).inspect(|it| it.write(found.size()));
        NonNull::new(kind).inspect(|it| it.write(number_of(found.kind())));
    }
    true
}
