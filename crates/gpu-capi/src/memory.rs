//! Entry points that allocate, adopt, free, map and fill memory.

use std::ffi::c_void;

use gpu_runtime::{Error, ErrorKind, MemoryKind, RawMemory};

use crate::allocations::{self, Storage};
use crate::arguments::write_output;
use crate::error_codes::{gpurt_error_t, invalid};
use crate::handles::gpurt_stream_t;
use crate::kinds::{gpurt_memory_kind_t, memory_kind_from_c, memory_kind_to_c};
use crate::last_error::entry_point;
use crate::open_devices::{get_stream, get_stream_object};
use crate::operands::Operands;

/// Allocates `bytes` bytes from the pool of the stream's device. The address is a multiple of 256, or null if `bytes`
/// is zero. Pinned, mapped and managed memory starts out zeroed and accessible to the host, as after `gpurt_map`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_malloc(
    stream: *mut gpurt_stream_t,
    kind: gpurt_memory_kind_t,
    bytes: usize,
    pointer: *mut *mut c_void,
) -> gpurt_error_t {
    // SAFETY: the header requires each pointer to be null or valid.
    entry_point(|| unsafe {
        write_output(pointer, || {
            allocations::allocate(&get_stream(stream)?, memory_kind_from_c(kind)?, bytes)
        })
    })
}

/// Allocates device memory for `rows` rows of `width` bytes each. `pitch` receives the distance in bytes from the start
/// of one row to the start of the next.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_malloc_pitched(
    stream: *mut gpurt_stream_t,
    width: usize,
    rows: usize,
    pointer: *mut *mut c_void,
    pitch: *mut usize,
) -> gpurt_error_t {
    // SAFETY: the header requires each pointer to be null or valid.
    entry_point(|| unsafe {
        write_output(pointer, || {
            let stream = get_stream(stream)?;
            write_output(pitch, || Ok(stream.alloc_pitched::<u8>(width, 0)?.pitch()))?;
            let Some(bytes) = rows.checked_mul(*pitch) else {
                let message = format!("{rows} rows of {width} bytes overflow the address space");
                return Err(Error::new(ErrorKind::SizeOverflow, message));
            };
            allocations::allocate(&stream, MemoryKind::Device, bytes)
        })
    })
}

/// Makes the program's own device memory, such as from `cudaMalloc` or `clSVMAlloc`, count as the library's. Streams
/// that use it are then ordered with each other. The program's earlier work on it must have finished, or be on the
/// stream.
///
/// `gpurt_free` waits for the work on the memory and ends that, but does not free it. It must stay valid until then.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_memory_adopt(
    stream: *mut gpurt_stream_t,
    pointer: *mut c_void,
    bytes: usize,
) -> gpurt_error_t {
    // SAFETY: the header requires the memory to be valid until it is passed to `gpurt_free`.
    entry_point(|| unsafe {
        let stream = get_stream(stream)?;
        allocations::check_unknown(pointer, bytes)?;
        let kind = Operands::default().try_locate(&stream, pointer, bytes)?.map(|it| it.kind());
        if let Some(kind) = kind.filter(|kind| kind.is_host_accessible()) {
            return Err(invalid(format!("{pointer:p} is {kind:?} memory, not device memory"))
                .with_hint("copies, fills and launches take it as it is"));
        }
        let address = pointer.expose_provenance();
        let buffer = stream.adopt(RawMemory::Address(address as u64), bytes, ())?;
        allocations::insert(&stream, Storage::Device(buffer), address, MemoryKind::Device)
    })
}

/// Pins the program's own host memory in place, after which it counts as the library's pinned memory.
///
/// `gpurt_free` waits for the work on the memory and unpins it, but does not free it. It must stay valid until then.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_host_register(
    stream: *mut gpurt_stream_t,
    pointer: *mut c_void,
    bytes: usize,
) -> gpurt_error_t {
    // SAFETY: the header requires the memory to be valid until it is passed to `gpurt_free`.
    entry_point(|| unsafe {
        let stream = get_stream(stream)?;
        allocations::check_unknown(pointer, bytes)?;
        let buffer = stream.register_raw(pointer.cast::<u8>(), bytes)?;
        allocations::insert(
            &stream,
            Storage::Registered(buffer),
            pointer.addr(),
            MemoryKind::Pinned,
        )
    })
}

/// Frees an allocation of any kind. `pointer` must be its start, and a null pointer is ignored. The call does not wait
/// for unfinished work on the memory: if the memory is allocated again, the new work on it is ordered after the old.
///
/// Never pass the library's memory to `cudaFree`, or the vendor's memory to this function.
#[unsafe(no_mangle)]
pub extern "C" fn gpurt_free(pointer: *mut c_void) -> gpurt_error_t {
    entry_point(|| allocations::free(pointer))
}

/// Makes pinned, mapped or managed memory accessible to the host. It waits for the work on the allocation that contains
/// the `bytes` bytes at `pointer`, and maps that whole allocation. The host may access it until it is passed to
/// `gpurt_unmap`, a launch, `gpurt_foreign_use`, or a copy or a fill that does not wait for it.
#[unsafe(no_mangle)]
pub extern "C" fn gpurt_map(pointer: *mut c_void, bytes: usize) -> gpurt_error_t {
    entry_point(|| {
        if pointer.is_null() && bytes == 0 {
            return Ok(());
        }
        let (allocation, _) = allocations::find_range(pointer, bytes)?;
        allocation.map()
    })
}

/// Ends the host's access to the allocation that contains `pointer`. It does nothing if `pointer` is null or the
/// allocation is not mapped. Passing device memory returns an error.
#[unsafe(no_mangle)]
pub extern "C" fn gpurt_unmap(pointer: *mut c_void) -> gpurt_error_t {
    entry_point(|| {
        if pointer.is_null() {
            return Ok(());
        }
        let (allocation, _) = allocations::find_range(pointer, 0)?;
        allocation.unmap();
        allocation.check_host_accessible()
    })
}

/// Sets `bytes` bytes at `dst` to `value`, in stream order. `dst` must point into the library's memory or the vendor's.
/// It waits in the same cases as `gpurt_memcpy` does for the library's memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_memset(
    stream: *mut gpurt_stream_t,
    dst: *mut c_void,
    value: u8,
    bytes: usize,
) -> gpurt_error_t {
    entry_point(|| {
        let object = get_stream_object(stream)?;
        if bytes == 0 {
            return Ok(());
        }
        Operands::transfer(&object, |operands| {
            // SAFETY: `operands` outlives the result, and the header requires any other memory to be valid.
            let mut memory = unsafe { operands.locate(&object.stream, dst, bytes) }?;
            object.stream.fill(&mut memory.as_view_mut().slice_mut(..bytes)?, value)
        })
    })
}

/// Returns whether `address` lies inside a live allocation. If it does, `base`, `bytes` and `kind` receive the
/// allocation's start, size and kind. Any of the three may be null. This function never allocates or starts a driver,
/// so a program's replacement for `free` may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_allocation_at(
    address: *const c_void,
    base: *mut *mut c_void,
    bytes: *mut usize,
    kind: *mut gpurt_memory_kind_t,
) -> bool {
    let Some(found) = gpu_runtime::allocation_at(address.addr()) else { return false };
    // SAFETY: the header requires each pointer to be null or valid.
    unsafe {
        if !base.is_null() {
            base.write(std::ptr::with_exposed_provenance_mut(found.base()));
        }
        if !bytes.is_null() {
            bytes.write(found.size());
        }
        if !kind.is_null() {
            kind.write(memory_kind_to_c(found.kind()));
        }
    }
    true
}
