//! Allocating memory. Every kind is an anonymous mapping, and its handle is its address.

use std::collections::HashMap;

use gpu_core::{Error, ErrorKind, Memory, MemoryKind, Result};
use memmap2::{MmapMut, MmapRaw};
use parking_lot::Mutex;

use crate::check::Allocations;

/// A device's allocations. Each is page-aligned, and stays mapped until it is freed.
pub(crate) struct Mappings {
    /// The mappings, by address.
    live: Mutex<HashMap<usize, MmapRaw>>,
    /// The number of bytes that may still be allocated. Without this limit the system would overcommit and kill the
    /// process later, where a GPU would fail the allocation at once.
    left: Mutex<u64>,
}

impl Mappings {
    pub(crate) fn new(capacity: u64) -> Self {
        Self { live: Mutex::default(), left: Mutex::new(capacity) }
    }

    /// On a checked device, `checked` makes and owns most mappings.
    pub(crate) fn allocate(
        &self,
        kind: MemoryKind,
        bytes: usize,
        checked: Option<&Allocations>,
    ) -> Result<Memory> {
        let address = self.charge(bytes, || {
            if let Some(address) = checked.map_or(Ok(None), |it| it.isolate(bytes))? {
                return Ok(address);
            }
            let mapping = MmapRaw::from(MmapMut::map_anon(bytes)?);
            let address = mapping.as_mut_ptr().expose_provenance();
            self.live.lock().insert(address, mapping);
            Ok(address)
        })?;
        Ok(Memory::at_address(address, bytes, kind))
    }

    /// # Safety
    /// Nothing uses the memory again.
    pub(crate) unsafe fn free(&self, memory: Memory) {
        let mapping = self.live.lock().remove(&memory.handle());
        drop(mapping);
        self.refund(memory.size());
    }

    /// Calls `allocate` if `bytes` are left, and counts them as allocated if it succeeds.
    pub(crate) fn charge<T>(
        &self,
        bytes: usize,
        allocate: impl FnOnce() -> std::io::Result<T>,
    ) -> Result<T> {
        let mut left = self.left.lock();
        if bytes as u64 > *left {
            return Err(Error::new(
                ErrorKind::OutOfMemory,
                format!("only {left} bytes of RAM are left"),
            ));
        }
        let allocation =
            allocate().map_err(|error| Error::new(ErrorKind::OutOfMemory, error.to_string()))?;
        *left -= bytes as u64;
        Ok(allocation)
    }

    pub(crate) fn refund(&self, bytes: usize) {
        *self.left.lock() += bytes as u64;
    }
}
