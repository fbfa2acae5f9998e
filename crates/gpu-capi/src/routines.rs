//! Lets a C program replace the routines with which a device allocates and copies.

use std::cell::RefCell;
use std::ffi::c_void;
use std::sync::Arc;

use gpu_core::{Allocator, Copier, Endpoint, Memory, Pitched, Span, Transfer};
use gpu_runtime::{DeviceBuilder, Error, ErrorKind, MemoryKind, Result};

use crate::arguments::write_output;
use crate::chunks::{self, address_of};
use crate::error_codes::{self, GPURT_SUCCESS, gpurt_error_t, invalid};
use crate::kinds::{
    gpurt_memcpy_kind_t, gpurt_memory_kind_t, memcpy_kind_to_c, memory_kind_from_c,
    memory_kind_to_c,
};
use crate::last_error::{self, entry_point};

/// One copy that a `copy` routine must enqueue. It is the copy that the driver would receive, so a large `gpurt_memcpy`
/// arrives as several pieces. `width` and the pitches are in bytes, and a one-dimensional copy has one row.
#[repr(C)]
pub struct gpurt_copy_t {
    pub dst: *mut c_void,
    pub dst_pitch: usize,
    pub src: *const c_void,
    pub src_pitch: usize,
    pub width: usize,
    pub rows: usize,
    /// The direction, which is never GPURT_INFERRED.
    pub kind: gpurt_memcpy_kind_t,
    /// The driver's stream on which the routine must enqueue the copy. On the host backend it is null, and the routine
    /// must call `gpurt_default_copy`.
    pub raw_stream: *mut c_void,
}

/// Routines that replace a device's own, for `gpurt_device_open`. A null routine keeps the default. The routines may be
/// called from any thread. The only functions of this library that they may call are `gpurt_default_malloc`,
/// `gpurt_default_free` and `gpurt_default_copy`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct gpurt_routines_t {
    /// Must be `sizeof(gpurt_routines_t)`. It lets later releases add fields.
    pub size: usize,
    /// Passed to each routine as its first argument.
    pub user: *mut c_void,
    /// Allocates a chunk of memory, which the pool divides among many `gpurt_malloc` calls. The address must be a
    /// multiple of 256. `allocate` and `release` must both be set or both be null.
    pub allocate: Option<
        unsafe extern "C" fn(
            user: *mut c_void,
            kind: gpurt_memory_kind_t,
            bytes: usize,
            pointer: *mut *mut c_void,
        ) -> gpurt_error_t,
    >,
    /// Frees a chunk that `allocate` returned. It is called only after the work on the chunk has finished.
    pub release: Option<
        unsafe extern "C" fn(
            user: *mut c_void,
            kind: gpurt_memory_kind_t,
            bytes: usize,
            pointer: *mut c_void,
        ) -> gpurt_error_t,
    >,
    /// Returns the pitch in bytes that `gpurt_malloc_pitched` uses for rows of `width` bytes.
    pub pitch: Option<unsafe extern "C" fn(user: *mut c_void, width: usize) -> usize>,
    /// Enqueues a copy.
    pub copy:
        Option<unsafe extern "C" fn(user: *mut c_void, copy: *const gpurt_copy_t) -> gpurt_error_t>,
}

// SAFETY: the header requires the routines to be callable from any thread.
unsafe impl Send for gpurt_routines_t {}
// SAFETY: the header requires the routines to be callable from any thread.
unsafe impl Sync for gpurt_routines_t {}

/// The device's own version of a routine, which the `gpurt_default_*` functions call.
#[derive(Clone)]
enum DefaultRoutine {
    Allocator(Arc<dyn Allocator>),
    Copy(*const dyn Fn() -> Result<()>),
}

thread_local! {
    /// Set while one of the program's routines is running on this thread.
    static DEFAULT: RefCell<Option<DefaultRoutine>> = const { RefCell::new(None) };
}

/// The allocator beneath a device's pool. It calls the program's routine where there is one and the default otherwise,
/// and records every chunk in [`chunks`].
struct ChunkAllocator {
    routines: gpurt_routines_t,
    default: Arc<dyn Allocator>,
}

/// Allocates memory with the device's own allocator. Only an `allocate` or `release` routine may call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_default_malloc(
    kind: gpurt_memory_kind_t,
    bytes: usize,
    pointer: *mut *mut c_void,
) -> gpurt_error_t {
    // SAFETY: the header requires each pointer to be null or valid.
    entry_point(|| unsafe {
        write_output(pointer, || {
            let memory = default_allocator()?.allocate(memory_kind_from_c(kind)?, bytes.max(1))?;
            Ok(address_of(&chunks::insert(memory)) as _)
        })
    })
}

/// Frees memory that came from `gpurt_default_malloc`, and that nothing uses any more. Only an `allocate` or `release`
/// routine may call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_default_free(pointer: *mut c_void) -> gpurt_error_t {
    entry_point(|| {
        let default = default_allocator()?;
        let memory = chunks::take(pointer.addr()).ok_or_else(|| {
            invalid(format!("{pointer:p} did not come from gpurt_default_malloc"))
        })?;
        // SAFETY: the header requires that the memory came from the default allocator, and that nothing uses it.
        unsafe { default.free(memory) }
    })
}

/// Enqueues the current copy with the device's own routine. Only a `copy` routine may call this.
#[unsafe(no_mangle)]
pub extern "C" fn gpurt_default_copy() -> gpurt_error_t {
    entry_point(|| {
        match DEFAULT.with_borrow(Clone::clone) {
            // SAFETY: the pointer is set only while the program's routine runs, and the closure outlives that call.
            Some(DefaultRoutine::Copy(default)) => unsafe { (*default)() },
            _ => Err(invalid("only a copy routine may call this")),
        }
    })
}

/// Copies and checks the routines that C passed in. A null pointer replaces no routine.
///
/// # Safety
/// `routines` must be null, or point to as many bytes as its `size` field says.
pub(crate) unsafe fn read(routines: *const gpurt_routines_t) -> Result<gpurt_routines_t> {
    // SAFETY: `size` is the first field, so every version of the struct has it.
    let Some(&size) = (unsafe { routines.cast::<usize>().as_ref() }) else {
        return Ok(gpurt_routines_t::default());
    };
    if size != size_of::<gpurt_routines_t>() {
        return Err(invalid(format!("the routines' size is {size}, not sizeof(gpurt_routines_t)")));
    }
    // SAFETY: the caller guarantees `size` bytes, which is the whole struct.
    let routines = unsafe { *routines };
    if routines.allocate.is_some() != routines.release.is_some() {
        return Err(invalid("`allocate` and `release` must be replaced together"));
    }
    Ok(routines)
}

impl gpurt_routines_t {
    /// The allocator is installed even if no routine replaces it, because it records the pool's chunks.
    pub(crate) fn install(self, builder: DeviceBuilder) -> DeviceBuilder {
        let builder = builder.allocator(move |default| ChunkAllocator { routines: self, default });
        if self.copy.is_some() { builder.copier(self) } else { builder }
    }
}

// SAFETY: a chunk comes from the default allocator, or from a routine that the header holds to the same contract.
unsafe impl Allocator for ChunkAllocator {
    fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<Memory> {
        let Some(allocate) = self.routines.allocate else {
            return self.default.allocate(kind, bytes).map(chunks::insert);
        };
        let mut pointer = std::ptr::null_mut();
        call_routine("allocate", DefaultRoutine::Allocator(self.default.clone()), || {
            // SAFETY: the header requires the routine to be callable with these arguments.
            unsafe { allocate(self.routines.user, memory_kind_to_c(kind), bytes, &mut pointer) }
        })?;

        let address = pointer.expose_provenance();
        if address == 0 {
            return Err(Error::new(ErrorKind::OutOfMemory, "the allocate routine returned null"));
        }
        // If the routine passed on a whole allocation from `gpurt_default_malloc`, keep the driver's handle to it.
        if let Some(memory) = chunks::starting_at(address)
            && memory.size() == bytes
        {
            return Ok(memory);
        }
        if !address.is_multiple_of(Memory::ALIGNMENT) {
            let message = format!(
                "the allocate routine returned {pointer:p}, which is not a multiple of 256"
            );
            return Err(Error::new(ErrorKind::Misaligned, message));
        }
        Ok(chunks::insert(Memory::at_address(address, bytes, kind)))
    }

    fn page_size(&self) -> Option<usize> {
        self.default.page_size().filter(|_| self.routines.allocate.is_none())
    }

    fn reserve_addresses(&self, bytes: usize) -> Result<Memory> {
        self.default.reserve_addresses(bytes).map(chunks::insert)
    }

    unsafe fn map_pages(&self, pages: Span<'_>) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { self.default.map_pages(pages) }
    }

    unsafe fn unmap_pages(&self, pages: Span<'_>) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { self.default.unmap_pages(pages) }
    }

    unsafe fn release_addresses(&self, range: Memory) -> Result<()> {
        chunks::remove(&range);
        // SAFETY: passed on to the caller.
        unsafe { self.default.release_addresses(range) }
    }

    fn pitch(&self, width: usize) -> usize {
        match self.routines.pitch {
            // SAFETY: the header requires the routine to be callable with these arguments.
            Some(pitch) => unsafe { pitch(self.routines.user, width) },
            None => self.default.pitch(width),
        }
    }

    unsafe fn free(&self, memory: Memory) -> Result<()> {
        let freed = match self.routines.release {
            // SAFETY: with no routine, the default allocator made the memory. The caller guarantees that it is unused.
            None => unsafe { self.default.free(memory) },
            Some(release) => {
                let kind = memory_kind_to_c(memory.kind());
                let pointer = address_of(&memory) as _;
                call_routine("release", DefaultRoutine::Allocator(self.default.clone()), || {
                    // SAFETY: the `allocate` routine made the memory, and the caller guarantees that it is unused.
                    unsafe { release(self.routines.user, kind, memory.size(), pointer) }
                })
            }
        };
        chunks::remove(&memory);
        freed
    }
}

// SAFETY: the header holds the program's routine to the trait's contract.
unsafe impl Copier for gpurt_routines_t {
    unsafe fn copy(
        &self,
        transfer: &Transfer<'_>,
        default: &dyn Fn(&Transfer<'_>) -> Result<()>,
    ) -> Result<()> {
        let Some(routine) = self.copy else { return default(transfer) };
        let pointer_to = |endpoint| match endpoint {
            Endpoint::Memory(memory, offset) => (address_of(memory) + offset) as *mut c_void,
            Endpoint::Host(pointer) => pointer.cast(),
        };
        let Pitched { width, rows, dst_pitch, src_pitch } = transfer.rows();
        let copy = gpurt_copy_t {
            dst: pointer_to(transfer.dst),
            dst_pitch,
            src: pointer_to(transfer.src),
            src_pitch,
            width,
            rows,
            kind: memcpy_kind_to_c(transfer.kind()),
            raw_stream: transfer.raw_queue.unwrap_or(0) as _,
        };
        let default_copy: &dyn Fn() -> Result<()> = &|| default(transfer);
        // SAFETY: only the closure's lifetime changes, and `call_routine` discards the pointer before it returns.
        let default_copy = unsafe {
            std::mem::transmute::<&dyn Fn() -> Result<()>, *const dyn Fn() -> Result<()>>(
                default_copy,
            )
        };
        call_routine("copy", DefaultRoutine::Copy(default_copy), || {
            // SAFETY: the header requires the routine to be callable with these arguments.
            unsafe { routine(self.user, &copy) }
        })
    }
}

/// Calls one of the program's routines with `default` available to it, and turns the code that it returns into a
/// `Result`.
fn call_routine(
    name: &str,
    default: DefaultRoutine,
    routine: impl FnOnce() -> gpurt_error_t,
) -> Result<()> {
    let outer = DEFAULT.replace(Some(default));
    let code = routine();
    DEFAULT.set(outer);
    if code == GPURT_SUCCESS {
        return Ok(());
    }
    let kind = error_codes::to_kind(code).unwrap_or(ErrorKind::Foreign);
    let cause = last_error::message_for(code);
    Err(Error::new(kind, format!("the {name} routine returned {code}: {cause}")))
}

fn default_allocator() -> Result<Arc<dyn Allocator>> {
    match DEFAULT.with_borrow(Clone::clone) {
        Some(DefaultRoutine::Allocator(default)) => Ok(default),
        _ => Err(invalid("only an allocate or a release routine may call this")),
    }
}
