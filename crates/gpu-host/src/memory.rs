//! Allocating. Every kind is an anonymous mapping, whose handle is its address.

use std::collections::HashMap;

use gpu_core::{Allocator, Error, ErrorKind, Memory, MemoryKind, Properties, Result, Sharing};
use memmap2::{MmapMut, MmapRaw};
use parking_lot::Mutex;

use crate::backend::HostContext;

pub(crate) struct Mappings {
    live: Mutex<HashMap<usize, MmapRaw>>,
    /// The bytes that may still be mapped. The system would overcommit, and kill the process later, where a GPU would
    /// refuse now.
    left: Mutex<u64>,
}

impl Mappings {
    pub(crate) fn new(capacity: u64) -> Self {
        Self { live: Mutex::default(), left: Mutex::new(capacity) }
    }
}

// SAFETY: mappings are distinct and page-aligned, and each stays in the table until it is freed.
unsafe impl Allocator for HostContext {
    fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<Memory> {
        let mut left = self.mappings.left.lock();
        if bytes as u64 > *left {
            return Err(Error::new(
                ErrorKind::OutOfMemory,
                format!("only {left} bytes of RAM are left"),
            ));
        }
        let mapping = MmapMut::map_anon(bytes)
            .map_err(|error| Error::new(ErrorKind::OutOfMemory, error.to_string()))?;
        let mapping = MmapRaw::from(mapping);
        let address = mapping.as_mut_ptr().expose_provenance();
        self.mappings.live.lock().insert(address, mapping);
        *left -= bytes as u64;
        Ok(Memory::at_address(address, bytes, kind))
    }

    unsafe fn free(&self, memory: Memory) -> Result<()> {
        self.checker
            .iter()
            .try_for_each(|it| it.free(memory.handle()..memory.handle() + memory.size()))?;
        let mapping = self.mappings.live.lock().remove(&memory.handle());
        *self.mappings.left.lock() += mapping.map_or(0, |it| it.len() as u64);
        Ok(())
    }
}

// SAFETY: all memory is the process's own, which the host and every queue reach as it is.
unsafe impl Sharing for HostContext {
    unsafe fn register(&self, start: *mut u8, bytes: usize) -> Result<Memory> {
        Ok(Memory::at_address(start.expose_provenance(), bytes, MemoryKind::Pinned))
    }

    fn enable_peer(&self, _: &Properties) -> Result<bool> {
        Ok(true)
    }
}
