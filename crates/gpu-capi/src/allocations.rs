//! The buffers that C holds by address.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ops::Range;
use std::sync::Arc;

use gpu_runtime::{
    Buffer, Device, Error, ErrorKind, Loan, MemoryKind, Result, SharedBuffer, Stream, View, ViewMut,
};
use parking_lot::{Mutex, RwLock};

use crate::error::invalid;

static LIVE: RwLock<BTreeMap<usize, Arc<Allocation>>> = RwLock::new(BTreeMap::new());

pub(crate) struct Allocation {
    /// Held while the host has it mapped, on a device where that means something.
    mapping: Mutex<Option<Loan<u8>>>,
    pub(crate) storage: RwLock<Storage>,
    device: Device,
    addresses: Range<usize>,
    kind: MemoryKind,
}

pub(crate) enum Storage {
    Device(Buffer<u8>),
    Shared(SharedBuffer<u8>),
}

/// Null, for no bytes. Memory that the host reaches starts mapped.
pub(crate) fn allocate(stream: &Stream, kind: MemoryKind, bytes: usize) -> Result<*mut c_void> {
    if bytes == 0 {
        return Ok(std::ptr::null_mut());
    }
    let (base, storage) = if kind == MemoryKind::Device {
        let buffer = stream.alloc(bytes)?;
        let address = buffer
            .as_view()
            .device_address()
            .ok_or_else(|| Error::unsupported("give addresses, since it has no SVM"))?;
        (address as usize, Storage::Device(buffer))
    } else {
        let mut buffer = stream.alloc_shared::<u8>(kind, bytes)?;
        let address = buffer.write()?.as_mut_ptr().expose_provenance();
        (address, Storage::Shared(buffer))
    };
    let (storage, device) = (RwLock::new(storage), stream.device().clone());
    let allocation = Allocation {
        mapping: Mutex::new(None),
        storage,
        device,
        addresses: base..base + bytes,
        kind,
    };
    if allocation.needs_mapping() {
        allocation.map()?;
    }
    LIVE.write().insert(base, Arc::new(allocation));
    Ok(std::ptr::with_exposed_provenance_mut(base))
}

pub(crate) fn free(pointer: *mut c_void) -> Result<()> {
    let removed = LIVE.write().remove(&pointer.addr());
    if removed.is_some() || pointer.is_null() {
        return Ok(());
    }
    let (inside, _) = holding(pointer, 0)?;
    Err(invalid(format!(
        "{pointer:p} is inside the allocation at {:#x}, not its start",
        inside.addresses.start
    )))
}

pub(crate) fn free_all_of(device: &Device) {
    let removed: Vec<_> = LIVE.write().extract_if(.., |_, it| it.device == *device).collect();
    drop(removed);
}

/// Those of the device that the host can use only while they are mapped.
pub(crate) fn needing_mapping(device: &Device) -> Vec<Arc<Allocation>> {
    if !device.info().maps_managed_memory() {
        return Vec::new();
    }
    LIVE.read().values().filter(|it| it.device == *device && it.needs_mapping()).cloned().collect()
}

pub(crate) fn at(pointer: *const c_void) -> Option<Arc<Allocation>> {
    let address = pointer.addr();
    LIVE.read()
        .range(..=address)
        .next_back()
        .map(|(_, it)| it)
        .filter(|it| it.addresses.contains(&address))
        .cloned()
}

/// The allocation that the bytes lie in, and where in it.
pub(crate) fn holding(
    pointer: *const c_void,
    bytes: usize,
) -> Result<(Arc<Allocation>, Range<usize>)> {
    let found = at(pointer).ok_or_else(|| {
        invalid(format!("{pointer:p} is not this library's memory, or has been freed"))
    })?;
    let (offset, size) = (pointer.addr() - found.addresses.start, found.addresses.len());
    if bytes > size - offset {
        let message =
            format!("{bytes} bytes from offset {offset} on are not within an allocation of {size}");
        return Err(Error::new(ErrorKind::OutOfBounds, message));
    }
    Ok((found, offset..offset + bytes))
}

impl Allocation {
    /// Waits for the work on it, and opens it to the host.
    pub(crate) fn map(&self) -> Result<()> {
        self.check_shared()?;
        let mut mapping = self.mapping.lock();
        if mapping.is_none() {
            *mapping =
                Some(self.storage.write().view_mut().lend_mut()?).filter(|_| self.needs_mapping());
        }
        Ok(())
    }

    /// Gives it to the device, and tells whether that took an unmapping.
    pub(crate) fn unmap(&self) -> bool {
        self.mapping.lock().take().is_some()
    }

    pub(crate) fn check_shared(&self) -> Result<()> {
        self.kind
            .is_host_accessible()
            .then_some(())
            .ok_or_else(|| invalid("the host cannot reach device memory"))
    }

    fn needs_mapping(&self) -> bool {
        self.kind == MemoryKind::Managed && self.device.info().maps_managed_memory()
    }
}

impl Storage {
    pub(crate) fn view(&self) -> View<'_, u8> {
        match self {
            Self::Device(buffer) => buffer.into(),
            Self::Shared(buffer) => buffer.into(),
        }
    }

    pub(crate) fn view_mut(&mut self) -> ViewMut<'_, u8> {
        match self {
            Self::Device(buffer) => buffer.into(),
            Self::Shared(buffer) => buffer.into(),
        }
    }
}
