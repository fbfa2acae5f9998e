//! The table of live allocations, which finds the Rust buffer behind an address that C passes in.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::sync::Arc;

use gpu_runtime::{
    Buffer, Device, Error, ErrorKind, Loan, MemoryKind, Result, SharedBuffer, Stream, View, ViewMut,
};
use parking_lot::{Mutex, RwLock};

use crate::chunks;
use crate::error_codes::invalid;

/// One buffer that C has allocated and not yet freed.
pub(crate) struct Allocation {
    /// The loan that keeps the memory mapped for the host. Only memory that [needs mapping](Self::needs_mapping) ever
    /// has one.
    mapping: Mutex<Option<Loan<u8>>>,
    pub(crate) storage: RwLock<Storage>,
    device: Device,
    addresses: Range<usize>,
    kind: MemoryKind,
}

pub(crate) enum Storage {
    Device(Buffer<u8>),
    Shared(SharedBuffer<u8>),
    /// The program's own host memory, which is pinned in place.
    Registered(SharedBuffer<u8>),
}

/// Every live allocation, by its start address.
static LIVE: RwLock<BTreeMap<usize, Arc<Allocation>>> = RwLock::new(BTreeMap::new());

/// Allocates a buffer and returns its address, or null if `bytes` is zero. Host-accessible memory starts out mapped.
pub(crate) fn allocate(stream: &Stream, kind: MemoryKind, bytes: usize) -> Result<*mut c_void> {
    if bytes == 0 {
        return Ok(std::ptr::null_mut());
    }
    let (base, storage) = if kind == MemoryKind::Device {
        let buffer = stream.alloc(bytes)?;
        let address = buffer
            .as_view()
            .device_address()
            .ok_or_else(|| Error::unsupported("return device pointers, since it has no SVM"))?;
        (address as usize, Storage::Device(buffer))
    } else {
        let buffer = stream.alloc_shared::<u8>(kind, bytes)?;
        (buffer.as_ptr().expose_provenance(), Storage::Shared(buffer))
    };
    insert(stream, storage, base, kind)?;
    Ok(std::ptr::with_exposed_provenance_mut(base))
}

/// Fails if the `bytes` at `pointer`, which the program wants to adopt or register, are none or overlap the library's.
pub(crate) fn check_unknown(pointer: *const c_void, bytes: usize) -> Result<()> {
    if bytes == 0 {
        return Err(invalid("the range is empty"));
    }
    let start = pointer.addr();
    let live = LIVE.read();
    let nearest = live.range(..start.saturating_add(bytes)).next_back();
    if nearest.is_some_and(|(_, it)| it.addresses.end > start) || chunks::contains(start) {
        return Err(invalid(format!(
            "the {bytes} bytes at {pointer:p} overlap memory that the library already has"
        )));
    }
    Ok(())
}

/// Adds a buffer that starts at the address `base`, and is not empty.
pub(crate) fn insert(
    stream: &Stream,
    storage: Storage,
    base: usize,
    kind: MemoryKind,
) -> Result<()> {
    let bytes = storage.view().len();
    let allocation = Allocation {
        mapping: Mutex::new(None),
        storage: RwLock::new(storage),
        device: stream.device().clone(),
        addresses: base..base + bytes,
        kind,
    };
    if allocation.needs_mapping() {
        allocation.map()?;
    }
    LIVE.write().insert(base, Arc::new(allocation));
    Ok(())
}

pub(crate) fn free(pointer: *mut c_void) -> Result<()> {
    let removed = LIVE.write().remove(&pointer.addr());
    if removed.is_some() || pointer.is_null() {
        return Ok(());
    }
    let (allocation, _) = find_range(pointer, 0)?;
    Err(invalid(format!(
        "{pointer:p} is inside the allocation at {:#x}, not its start",
        allocation.addresses.start
    )))
}

pub(crate) fn free_all_of(device: &Device) {
    let removed: Vec<_> =
        LIVE.write().extract_if(.., |_, allocation| allocation.device == *device).collect();
    // The buffers are dropped after the table's lock has been released.
    drop(removed);
}

/// Forgets the device's host-accessible allocations without freeing them, so that the host may use them for ever.
pub(crate) fn leak_shared_of(device: &Device) -> Result<()> {
    let is_leaked = |allocation: &Allocation| {
        allocation.device == *device && matches!(*allocation.storage.read(), Storage::Shared(_))
    };
    let leaked: Vec<_> =
        LIVE.write().extract_if(.., |_, allocation| is_leaked(allocation)).collect();
    let leaked = ManuallyDrop::new(leaked);
    leaked.iter().filter(|(_, it)| it.needs_mapping()).try_for_each(|(_, it)| it.map())
}

/// Returns the device's allocations that the host can access only while they are mapped.
pub(crate) fn needing_mapping(device: &Device) -> Vec<Arc<Allocation>> {
    if !device.info().maps_managed_memory() {
        return Vec::new();
    }
    LIVE.read()
        .values()
        .filter(|allocation| allocation.device == *device && allocation.needs_mapping())
        .cloned()
        .collect()
}

/// Returns the allocation that contains `pointer`.
pub(crate) fn find(pointer: *const c_void) -> Option<Arc<Allocation>> {
    let address = pointer.addr();
    let live = LIVE.read();
    let (_, nearest) = live.range(..=address).next_back()?;
    if nearest.addresses.contains(&address) { Some(nearest.clone()) } else { None }
}

/// Returns the allocation that contains the `bytes` bytes at `pointer`, and their range of offsets within it.
pub(crate) fn find_range(
    pointer: *const c_void,
    bytes: usize,
) -> Result<(Arc<Allocation>, Range<usize>)> {
    let allocation = find(pointer).ok_or_else(|| {
        invalid(format!("{pointer:p} is not this library's memory, or has been freed"))
    })?;
    let offset = pointer.addr() - allocation.addresses.start;
    allocation.check_fits(pointer, bytes)?;
    Ok((allocation, offset..offset + bytes))
}

impl Allocation {
    /// Fails unless the `bytes` at `pointer`, which lies in the allocation, end within it.
    pub(crate) fn check_fits(&self, pointer: *const c_void, bytes: usize) -> Result<()> {
        let offset = pointer.addr() - self.addresses.start;
        let size = self.addresses.len();
        if bytes > size - offset {
            let message = format!(
                "{bytes} bytes at offset {offset} do not fit in an allocation of {size} bytes"
            );
            return Err(Error::new(ErrorKind::OutOfBounds, message));
        }
        Ok(())
    }

    pub(crate) fn is_host_accessible(&self) -> bool {
        self.kind.is_host_accessible()
    }

    /// Waits for the device's work on the allocation, and makes it accessible to the host.
    pub(crate) fn map(&self) -> Result<()> {
        self.check_host_accessible()?;
        let mut mapping = self.mapping.lock();
        if mapping.is_none() {
            let mut storage = self.storage.write();
            // Taking the loan does the waiting, so it is taken even where it need not be kept.
            let loan = storage.view_mut().lend_mut()?;
            if self.needs_mapping() {
                *mapping = Some(loan);
            }
        }
        Ok(())
    }

    /// Makes the allocation accessible to the device. Returns whether there was a mapping to end.
    pub(crate) fn unmap(&self) -> bool {
        self.needs_mapping() && self.mapping.lock().take().is_some()
    }

    pub(crate) fn check_host_accessible(&self) -> Result<()> {
        if !self.is_host_accessible() {
            return Err(invalid("the host cannot access device memory"));
        }
        Ok(())
    }

    /// Returns whether the host can access the memory only while it is mapped, as with OpenCL's coarse-grained SVM.
    fn needs_mapping(&self) -> bool {
        self.kind == MemoryKind::Managed && self.device.info().maps_managed_memory()
    }
}

impl Storage {
    pub(crate) fn view(&self) -> View<'_, u8> {
        match self {
            Self::Device(buffer) => buffer.into(),
            Self::Shared(buffer) | Self::Registered(buffer) => buffer.into(),
        }
    }

    pub(crate) fn view_mut(&mut self) -> ViewMut<'_, u8> {
        match self {
            Self::Device(buffer) => buffer.into(),
            Self::Shared(buffer) | Self::Registered(buffer) => buffer.into(),
        }
    }
}
