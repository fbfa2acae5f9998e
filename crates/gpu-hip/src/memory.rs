//! Allocating memory. With unified addressing, an allocation's handle is its address on both the host and the device.

use gpu_core::{Allocator, Error, ErrorKind, Memory, MemoryKind, Result};
use hip_runtime_sys::{hipHostMallocDefault, hipHostMallocMapped, hipMemAttachGlobal};

use crate::context::HipContext;
use crate::status::call;

/// The maximum number of rows in one 2D copy. HIP rejects a copy of about a million rows.
pub(crate) const MAX_ROWS: usize = 1 << 19;

// SAFETY: the runtime's allocations are distinct, aligned to 256 bytes, and live until freed.
unsafe impl Allocator for HipContext {
    fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<Memory> {
        let mut pointer = std::ptr::null_mut();
        // SAFETY: the pointer is to a local.
        self.bound(|| unsafe {
            match kind {
                MemoryKind::Device => call!(hipMalloc(&mut pointer, bytes)),
                MemoryKind::Managed => {
                    call!(hipMallocManaged(&mut pointer, bytes, hipMemAttachGlobal))
                }
                MemoryKind::Pinned => {
                    call!(hipHostMalloc(&mut pointer, bytes, hipHostMallocDefault))
                }
                MemoryKind::Mapped => {
                    call!(hipHostMalloc(&mut pointer, bytes, hipHostMallocMapped))
                }
                _ => Err(Error::new(ErrorKind::Unsupported, format!("HIP has no {kind:?} memory"))),
            }
        })?;
        match pointer as usize {
            0 => Err(Error::new(ErrorKind::OutOfMemory, "the runtime returned a null pointer")),
            address => Ok(Memory::at_address(address, bytes, kind)),
        }
    }

    unsafe fn free(&self, memory: Memory) -> Result<()> {
        let pointer = memory.handle() as _;
        // SAFETY: the handle came from the matching call in `allocate`, and nothing uses it.
        self.bound(|| unsafe {
            match memory.kind() {
                MemoryKind::Pinned | MemoryKind::Mapped => call!(hipHostFree(pointer)),
                _ => call!(hipFree(pointer)),
            }
        })
    }
}
