//! Allocating memory. Every kind is an anonymous mapping, and its handle is its address.

use std::collections::HashMap;

use gpu_core::{Error, ErrorKind, Memory, MemoryKind, Result};
use memmap2::{MmapMut, MmapRaw};
use parking_lot::Mutex;

/// Linux allows a process 65,530 mappings, and counts adjacent ones as one.
const MAX_ISOLATED: usize = 16 << 10;

/// A device's allocations. Each is page-aligned, and stays mapped until it is freed.
pub(crate) struct Mappings {
    /// The mappings, by address. Dropping one unmaps it.
    live: Mutex<HashMap<usize, Box<dyn Send>>>,
    /// Whether to keep allocations far apart, so that no overrun of one lands in another.
    isolates: bool,
    /// The number of bytes that may still be allocated. Without this limit the system would overcommit and kill the
    /// process later, where a GPU would fail the allocation at once.
    left: Mutex<u64>,
}

impl Mappings {
    pub(crate) fn new(capacity: u64, isolates: bool) -> Self {
        Self { live: Mutex::default(), isolates, left: Mutex::new(capacity) }
    }

    pub(crate) fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<Memory> {
        let (address, mapping) = self.charge(bytes, || self.map(bytes))?;
        self.live.lock().insert(address, mapping);
        Ok(Memory::at_address(address, bytes, kind))
    }

    /// Returns a new mapping, after its address.
    fn map(&self, bytes: usize) -> std::io::Result<(usize, Box<dyn Send>)> {
        if self.isolates && self.live.lock().len() < MAX_ISOLATED {
            #[cfg(unix)]
            return crate::virtual_memory::Isolated::new(bytes)
                .map(|it| (it.address(), Box::new(it) as _));
        }
        let mapping = MmapRaw::from(MmapMut::map_anon(bytes)?);
        Ok((mapping.as_mut_ptr().expose_provenance(), Box::new(mapping)))
    }

    /// # Safety
    /// Nothing uses the memory again.
    pub(crate) unsafe fn free(&self, memory: Memory) {
        let mapping = self.live.lock().remove(&memory.handle());
        self.refund(mapping.map_or(0, |_| memory.size()));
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
