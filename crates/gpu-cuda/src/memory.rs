//! Allocating memory, and describing it to the driver. With unified addressing, an allocation's handle is its address
//! on both the host and the device.

use std::ptr::null_mut;

use cust::sys::{self, CU_MEMHOSTALLOC_DEVICEMAP, CUmemAttach_flags, CUmemorytype};
use gpu_core::{Allocator, Endpoint, Error, ErrorKind, Memory, MemoryKind, Result, Span};

use crate::backend::attribute;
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

    fn page_size(&self) -> Option<usize> {
        use sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_VIRTUAL_ADDRESS_MANAGEMENT_SUPPORTED;
        let supported = CU_DEVICE_ATTRIBUTE_VIRTUAL_ADDRESS_MANAGEMENT_SUPPORTED;
        if attribute(self.device, supported).ok()? == 0 {
            return None;
        }
        let minimum = sys::CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_MINIMUM;
        let mut bytes = 0;
        // SAFETY: the pointers are to locals.
        self.bound(|| unsafe {
            call!(cuMemGetAllocationGranularity(&mut bytes, &self.page_properties(), minimum))
        })
        .ok()?;
        Some(bytes)
    }

    fn reserve_addresses(&self, bytes: usize) -> Result<Memory> {
        let mut address = 0;
        // SAFETY: the pointer is to a local.
        self.bound(|| unsafe { call!(cuMemAddressReserve(&mut address, bytes, 0, 0, 0)) })?;
        Ok(Memory::at_address(address as usize, bytes, MemoryKind::Device))
    }

    unsafe fn map_pages(&self, pages: Span<'_>) -> Result<()> {
        let address = pages.address() as u64;
        let properties = self.page_properties();
        let access = sys::CUmemAccessDesc {
            location: properties.location,
            flags: sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
        };
        let mut handle = 0;
        // SAFETY: the pages are reserved and unmapped, and the pointers are to locals.
        self.bound(|| unsafe {
            call!(cuMemCreate(&mut handle, pages.bytes, &properties, 0))?;
            let mapped = call!(cuMemMap(address, pages.bytes, 0, handle, 0));
            // The mapping now holds the only reference, so unmapping frees the memory.
            sys::cuMemRelease(handle);
            mapped?;
            call!(cuMemSetAccess(address, pages.bytes, &access, 1))
                .inspect_err(|_| _ = sys::cuMemUnmap(address, pages.bytes))
        })
    }

    unsafe fn unmap_pages(&self, pages: Span<'_>) -> Result<()> {
        // SAFETY: the span is one mapping, and nothing uses it.
        self.bound(|| unsafe { call!(cuMemUnmap(pages.address() as u64, pages.bytes)) })
    }

    unsafe fn release_addresses(&self, range: Memory) -> Result<()> {
        // SAFETY: the range is one reservation, with nothing mapped.
        self.bound(|| unsafe { call!(cuMemAddressFree(range.handle() as u64, range.size())) })
    }
}

impl CudaContext {
    /// Describes physical memory on this GPU.
    fn page_properties(&self) -> sys::CUmemAllocationProp {
        sys::CUmemAllocationProp {
            type_: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            requestedHandleTypes: sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
            location: sys::CUmemLocation {
                type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
                id: self.device,
            },
            win32HandleMetaData: null_mut(),
            allocFlags: Default::default(),
        }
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
