//! Allocating memory, and describing it to the driver. With unified addressing, an allocation's handle is its address
//! on both the host and the device.

use std::ptr::null_mut;

use cust::sys::{CU_MEMHOSTALLOC_DEVICEMAP, CUmemAttach_flags, CUmemorytype};
use gpu_core::{Allocator, Endpoint, Error, ErrorKind, Memory, MemoryKind, Result};

use crate::context::CudaContext;
use crate::status::call;

/// The largest pitch that the driver accepts in a 2D copy.
pub(crate) const MAX_PITCH: usize = i32::MAX as usize;

// SAFETY: the driver's allocations are distinct, aligned to 256 bytes, and live until freed.
unsafe impl Allocator for CudaContext {
    fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<Memory> {
        let mut address = 0;
        let mut pointer = null_mut();
        let attach = CUmemAttach_flags::CU_MEM_ATTACH_GLOBAL as u32;
        // SAFETY: the pointers are to locals.
        self.bound(|| unsafe {
            match kind {
                MemoryKind::Device => call!(cuMemAlloc_v2(&mut address, bytes)),
                MemoryKind::Managed => call!(cuMemAllocManaged(&mut address, bytes, attach)),
                MemoryKind::Pinned => call!(cuMemHostAlloc(&mut pointer, bytes, 0)),
                MemoryKind::Mapped => {
                    call!(cuMemHostAlloc(&mut pointer, bytes, CU_MEMHOSTALLOC_DEVICEMAP))
                }
                _ => {
                    Err(Error::new(ErrorKind::Unsupported, format!("CUDA has no {kind:?} memory")))
                }
            }
        })?;
        let address = if pointer.is_null() { address as usize } else { pointer as usize };
        Ok(Memory::at_address(address, bytes, kind))
    }

    unsafe fn free(&self, memory: Memory) -> Result<()> {
        // SAFETY: the handle came from the matching call in `allocate`, and nothing uses it.
        self.bound(|| unsafe {
            match memory.kind() {
                MemoryKind::Pinned | MemoryKind::Mapped => {
                    call!(cuMemFreeHost(memory.handle() as _))
                }
                _ => call!(cuMemFree_v2(memory.handle() as u64)),
            }
        })
    }
}

/// Returns the memory type to give the driver for one side of a 2D or 3D copy.
pub(crate) fn memory_type(side: Endpoint<'_>) -> CUmemorytype {
    if side.is_host() {
        CUmemorytype::CU_MEMORYTYPE_HOST
    } else {
        CUmemorytype::CU_MEMORYTYPE_UNIFIED
    }
}
