//! A program's own routines beneath the pool and the copies.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::Arc;

use gpu_core::{Allocator, Copier, Endpoint, Memory, Pitched, Transfer};
use gpu_runtime::{DeviceBuilder, Error, ErrorKind, MemoryKind, Result};
use parking_lot::RwLock;

use crate::copies::{self, gpurt_memcpy_kind_t};
use crate::error::{entry, from_routine, gpurt_error_t, invalid};
use crate::memory::{gpurt_memory_kind_t, kind_of, number_of};
use crate::pointers::give;

/// One copy as it would reach the driver, so a large one comes in pieces. A 1D copy has one row.
#[repr(C)]
pub struct gpurt_copy_t {
    pub dst: *mut c_void,
    pub dst_pitch: usize,
    pub src: *const c_void,
    pub src_pitch: usize,
    pub width: usize,
    pub rows: usize,
    /// Never GPURT_INFERRED.
    pub kind: gpurt_memcpy_kind_t,
    /// Where a routine's own copy must be enqueued. On the host it is null, and only the default can copy.
    pub raw_stream: *mut c_void,
}

/// Routines that replace a device's own. Each may be null, and is called from any thread. The only functions of this
/// library that they may call are `gpurt_default_malloc`, `gpurt_default_free` and `gpurt_default_copy`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct gpurt_routines_t {
    /// `sizeof(gpurt_routines_t)`, so that later releases can add to it.
    pub size: usize,
    /// What each routine is given first.
    pub user: *mut c_void,
    /// Gets the pool a chunk, at a multiple of 256. It comes with `release`.
    pub allocate: Option<
        unsafe extern "C" fn(
            user: *mut c_void,
            kind: gpurt_memory_kind_t,
            bytes: usize,
            pointer: *mut *mut c_void,
        ) -> gpurt_error_t,
    >,
    /// Frees what `allocate` gave, once the work on it has finished.
    pub release: Option<
        unsafe extern "C" fn(
            user: *mut c_void,
            kind: gpurt_memory_kind_t,
            bytes: usize,
            pointer: *mut c_void,
        ) -> gpurt_error_t,
    >,
    /// Gives the pitch for rows of `width` bytes.
    pub pitch: Option<unsafe extern "C" fn(user: *mut c_void, width: usize) -> usize>,
    /// Enqueues a copy.
    pub copy:
        Option<unsafe extern "C" fn(user: *mut c_void, copy: *const gpurt_copy_t) -> gpurt_error_t>,
}

// SAFETY: the header says that any thread may call the routines.
unsafe impl Send for gpurt_routines_t {}
// SAFETY: as for `Send`.
unsafe impl Sync for gpurt_routines_t {}

/// Every pool's chunks, and whatever else a routine has from the default, by address.
static CHUNKS: RwLock<BTreeMap<usize, Memory>> = RwLock::new(BTreeMap::new());

/// What the routine that is running on this thread replaces.
#[derive(Clone)]
enum Replaced {
    Allocator(Arc<dyn Allocator>),
    Copy(*const dyn Fn() -> Result<()>),
}

thread_local! {
    static REPLACED: RefCell<Option<Replaced>> = const { RefCell::new(None) };
}

struct Chunks {
    routines: gpurt_routines_t,
    default: Arc<dyn Allocator>,
}

/// In `allocate`, gets memory as the device would have.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_default_malloc(
    kind: gpurt_memory_kind_t,
    bytes: usize,
    pointer: *mut *mut c_void,
) -> gpurt_error_t {
    // SAFETY: the caller vouches for the pointers.
    entry(|| unsafe {
        give(pointer, || {
            Ok(address_of(&listed(default_allocator()?.allocate(kind_of(kind)?, bytes.max(1))?))
                as _)
        })
    })
}

/// In `release`, frees what `gpurt_default_malloc` gave.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_default_free(pointer: *mut c_void) -> gpurt_error_t {
    // SAFETY: the caller has finished with the memory, which the default made.
    entry(|| unsafe {
        let (default, memory) = (default_allocator()?, CHUNKS.write().remove(&pointer.addr()));
        default.free(memory.ok_or_else(|| {
            invalid(format!("{pointer:p} did not come from gpurt_default_malloc"))
        })?)
    })
}

/// In `copy`, makes that copy as the device would have.
#[unsafe(no_mangle)]
pub extern "C" fn gpurt_default_copy() -> gpurt_error_t {
    entry(|| {
        match REPLACED.with_borrow(Clone::clone) {
            // SAFETY: the closure outlives the routine that is running.
            Some(Replaced::Copy(default)) => unsafe { (*default)() },
            _ => Err(invalid("only a copy routine may call this")),
        }
    })
}

/// # Safety
/// The pointer is null, or to as many bytes as its first field says.
pub(crate) unsafe fn read(routines: *const gpurt_routines_t) -> Result<gpurt_routines_t> {
    // SAFETY: passed on to the caller.
    let routines = match unsafe { routines.cast::<usize>().as_ref() } {
        None => return Ok(gpurt_routines_t::default()),
        // SAFETY: it is that long.
        Some(&size) if size == size_of::<gpurt_routines_t>() => unsafe { *routines },
        Some(size) => {
            return Err(invalid(format!(
                "the routines' size is {size}, not sizeof(gpurt_routines_t)"
            )));
        }
    };
    let paired = routines.allocate.is_some() == routines.release.is_some();
    paired
        .then_some(routines)
        .ok_or_else(|| invalid("`allocate` and `release` must be replaced together"))
}

pub(crate) fn is_in_a_pool(address: usize) -> bool {
    CHUNKS
        .read()
        .range(..=address)
        .next_back()
        .is_some_and(|(base, memory)| address - base < memory.size())
}

impl gpurt_routines_t {
    pub(crate) fn install(self, builder: DeviceBuilder) -> DeviceBuilder {
        let builder = builder.allocator(move |default| Chunks { routines: self, default });
        if self.copy.is_some() { builder.copier(self) } else { builder }
    }
}

// SAFETY: a chunk is the default's, or the routine's, which the header holds to the same terms.
unsafe impl Allocator for Chunks {
    fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<Memory> {
        let Some(allocate) = self.routines.allocate else {
            return self.default.allocate(kind, bytes).map(listed);
        };
        let mut pointer = std::ptr::null_mut();
        // SAFETY: the program vouches for its routine.
        let call = || unsafe { allocate(self.routines.user, number_of(kind), bytes, &mut pointer) };
        from_routine(replacing(Replaced::Allocator(self.default.clone()), call), "allocate")?;
        let from_default =
            CHUNKS.read().get(&pointer.addr()).filter(|it| it.size() == bytes).copied();
        match (from_default, pointer.expose_provenance()) {
            (_, 0) => Err(Error::new(ErrorKind::OutOfMemory, "the allocate routine gave null")),
            (Some(memory), _) => Ok(memory),
            (None, address) if address.is_multiple_of(Memory::ALIGNMENT) => {
                Ok(listed(Memory::at_address(address, bytes, kind)))
            }
            _ => Err(Error::new(
                ErrorKind::Misaligned,
                format!("the allocate routine gave {pointer:p}, which is no multiple of 256"),
            )),
        }
    }

    fn pitch(&self, width: usize) -> usize {
        // SAFETY: the program vouches for its routine.
        self.routines.pitch.map_or_else(
            || self.default.pitch(width),
            |pitch| unsafe { pitch(self.routines.user, width) },
        )
    }

    unsafe fn free(&self, memory: Memory) -> Result<()> {
        let (address, user) = (address_of(&memory), self.routines.user);
        // SAFETY: passed on to the caller; the program vouches for its routine.
        let freed = unsafe {
            match self.routines.release {
                None => self.default.free(memory),
                Some(release) => {
                    let call =
                        || release(user, number_of(memory.kind()), memory.size(), address as _);
                    from_routine(
                        replacing(Replaced::Allocator(self.default.clone()), call),
                        "release",
                    )
                }
            }
        };
        CHUNKS.write().extract_if(address..=address, |_, it| *it == memory).for_each(drop);
        freed
    }
}

// SAFETY: the header holds the routine to the trait's terms.
unsafe impl Copier for gpurt_routines_t {
    unsafe fn copy(
        &self,
        transfer: &Transfer<'_>,
        default: &dyn Fn(&Transfer<'_>) -> Result<()>,
    ) -> Result<()> {
        let Some(routine) = self.copy else { return default(transfer) };
        let pointer = |side| match side {
            Endpoint::Memory(memory, offset) => (address_of(memory) + offset) as *mut c_void,
            Endpoint::Host(pointer) => pointer.cast(),
        };
        let Pitched { width, rows, dst_pitch, src_pitch } = transfer.rows();
        let (kind, raw_stream) =
            (copies::number_of(transfer.kind()), transfer.raw_queue.unwrap_or(0) as _);
        let copy = gpurt_copy_t {
            dst: pointer(transfer.dst),
            dst_pitch,
            src: pointer(transfer.src),
            src_pitch,
            width,
            rows,
            kind,
            raw_stream,
        };
        let as_it_is: &dyn Fn() -> Result<()> = &|| default(transfer);
        // SAFETY: only the closure's lifetime changes, and `replacing` forgets it. The program vouches for its routine.
        let code = unsafe {
            let default = std::mem::transmute::<
                &dyn Fn() -> Result<()>,
                *const dyn Fn() -> Result<()>,
            >(as_it_is);
            replacing(Replaced::Copy(default), || routine(self.user, &copy))
        };
        from_routine(code, "copy")
    }
}

fn replacing(replaced: Replaced, routine: impl FnOnce() -> gpurt_error_t) -> gpurt_error_t {
    let before = REPLACED.replace(Some(replaced));
    let code = routine();
    REPLACED.set(before);
    code
}

fn default_allocator() -> Result<Arc<dyn Allocator>> {
    match REPLACED.with_borrow(Clone::clone) {
        Some(Replaced::Allocator(default)) => Ok(default),
        _ => Err(invalid("only an allocate or a release routine may call this")),
    }
}

/// Zero, on a device with no addresses.
fn address_of(memory: &Memory) -> usize {
    memory
        .host_pointer()
        .map_or(memory.device_address().unwrap_or(0) as usize, |it| it.as_ptr().expose_provenance())
}

fn listed(memory: Memory) -> Memory {
    if address_of(&memory) != 0 {
        CHUNKS.write().entry(address_of(&memory)).or_insert(memory);
    }
    memory
}
