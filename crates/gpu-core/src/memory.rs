//! Allocations, and the trait that allocates and frees them.

use std::ptr::NonNull;

use crate::{Error, Result};

/// Where an allocation lives, and whether the host and kernels can access it.
#[doc(alias("cudaMemoryType", "hipMemoryType"))]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MemoryKind {
    /// Memory on the device. The host accesses it only through copies.
    Device,
    /// Page-locked host memory, which the device copies directly and asynchronously.
    #[doc(alias("cudaMallocHost", "hipHostMalloc"))]
    Pinned,
    /// Pinned memory that kernels can access too, also called zero-copy memory.
    ///
    /// On an AMD GPU behind PCIe, use only the integer `atomic_add`, `atomic_sub`, `atomic_xchg` and `atomic_cmpxchg`
    /// on it. The other atomics may do nothing.
    #[doc(alias("cudaHostAllocMapped", "hipHostMallocMapped"))]
    Mapped,
    /// Unified memory, which the driver migrates between the host and the device.
    #[doc(alias("cudaMallocManaged", "hipMallocManaged"))]
    Managed,
}

impl MemoryKind {
    /// Returns whether the host can read and write this kind of memory directly.
    pub fn is_host_accessible(self) -> bool {
        self != Self::Device
    }

    /// Returns whether kernels can read and write this kind of memory directly.
    pub fn is_device_accessible(self) -> bool {
        self != Self::Pinned
    }
}

/// Describes one allocation. It does not own the memory, so copying or dropping it has no effect on the allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Memory {
    handle: usize,
    size: usize,
    kind: MemoryKind,
    host: Option<NonNull<u8>>,
    address: Option<u64>,
}

// SAFETY: this type never dereferences the host pointer. Code that does is responsible for the access.
unsafe impl Send for Memory {}
// SAFETY: the same reason as for `Send`.
unsafe impl Sync for Memory {}

impl Memory {
    /// The alignment of every allocation, in bytes.
    pub const ALIGNMENT: usize = 256;

    /// Describes an allocation of `size` bytes that has no host pointer or device address.
    pub fn new(handle: usize, size: usize, kind: MemoryKind) -> Self {
        Self { handle, size, kind, host: None, address: None }
    }

    /// Describes an allocation of `size` bytes whose handle is its address. The address is also the host pointer if the
    /// host can access `kind`, and the device address if kernels can.
    pub fn at_address(address: usize, size: usize, kind: MemoryKind) -> Self {
        let mut memory = Self::new(address, size, kind);
        if kind.is_host_accessible() {
            memory.host = NonNull::new(std::ptr::with_exposed_provenance_mut(address));
        }
        if kind.is_device_accessible() {
            memory.address = Some(address as u64);
        }
        memory
    }

    /// Describes the `bytes` of device memory at `address`, extended backwards to start at a multiple of
    /// [`ALIGNMENT`](Self::ALIGNMENT).
    pub fn ending_with(address: usize, bytes: usize) -> Self {
        Self::covering(address, bytes, MemoryKind::Device)
    }

    /// Like [`ending_with`](Self::ending_with), for any kind of memory.
    #[doc(hidden)]
    pub fn covering(address: usize, bytes: usize, kind: MemoryKind) -> Self {
        let lead = address % Self::ALIGNMENT;
        Self::at_address(address - lead, lead + bytes, kind)
    }

    /// Sets the pointer through which the host accesses the allocation.
    #[must_use]
    pub fn with_host_pointer(self, host: *mut u8) -> Self {
        Self { host: NonNull::new(host), ..self }
    }

    /// Sets the address at which kernels access the allocation.
    #[must_use]
    pub fn with_device_address(self, address: u64) -> Self {
        Self { address: Some(address), ..self }
    }

    /// Returns the backend's handle for the allocation: a pointer or a `cl_mem`.
    #[inline]
    pub fn handle(&self) -> usize {
        self.handle
    }

    /// Returns the size in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }

    /// Returns the kind of memory.
    #[inline]
    pub fn kind(&self) -> MemoryKind {
        self.kind
    }

    /// Returns the host's pointer to the allocation, if the host can access it.
    #[inline]
    pub fn host_pointer(&self) -> Option<NonNull<u8>> {
        self.host
    }

    /// Returns the address at which kernels access the allocation, if it has one.
    #[inline]
    pub fn device_address(&self) -> Option<u64> {
        self.address
    }
}

/// A range of bytes in an allocation.
#[derive(Clone, Copy, Debug)]
pub struct Span<'a> {
    /// The whole allocation.
    pub memory: &'a Memory,
    /// The range's byte offset in the allocation.
    pub offset: usize,
    /// The length in bytes.
    pub bytes: usize,
}

impl Span<'_> {
    /// Returns the address of the first byte. This is meaningful only on a backend whose handles are addresses.
    #[inline]
    pub fn address(&self) -> usize {
        self.memory.handle + self.offset
    }
}

/// Allocates and frees memory. The runtime's pool calls it, and handles all stream ordering itself.
///
/// Virtual memory is optional. An allocator that has it implements [`page_size`](Self::page_size) and the four methods
/// after it.
///
/// # Safety
/// Until it is freed, each allocation must:
///
/// - have at least the requested size and exactly the requested kind;
/// - be aligned to [`Memory::ALIGNMENT`], and overlap no other allocation;
/// - be usable with the device's queues;
/// - have a host pointer if the host can access its kind.
///
/// The same holds for a reserved address range, except that only its mapped pages need be usable.
pub unsafe trait Allocator: Send + Sync + 'static {
    /// Allocates `bytes`, which is not zero. The contents are unspecified.
    ///
    /// # Errors
    /// - [`OutOfMemory`](crate::ErrorKind::OutOfMemory) makes the pool free its unused memory and try again.
    /// - [`Unsupported`](crate::ErrorKind::Unsupported) means that the device lacks this kind of memory.
    ///
    /// If allocating [`Pinned`](MemoryKind::Pinned) staging memory fails with either kind, the runtime copies without
    /// it.
    #[doc(alias("cudaMalloc", "hipMalloc", "clCreateBuffer"))]
    fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<Memory>;

    /// Returns the row pitch in bytes for a pitched buffer whose rows are `width` bytes long. The runtime rounds the
    /// result up to a whole number of elements, and to at least `width`.
    fn pitch(&self, width: usize) -> usize {
        width.checked_next_multiple_of(Memory::ALIGNMENT).unwrap_or(width)
    }

    /// Frees an allocation.
    ///
    /// # Safety
    /// `memory` came from this allocator, no unfinished work uses it, and nothing uses it again.
    #[doc(alias("cudaFree", "hipFree"))]
    unsafe fn free(&self, memory: Memory) -> Result<()>;

    /// Returns the size of a page of virtual memory, or `None` if the allocator has no virtual memory. The size is a
    /// multiple of [`Memory::ALIGNMENT`], and never changes.
    #[doc(alias = "cuMemGetAllocationGranularity")]
    fn page_size(&self) -> Option<usize> {
        None
    }

    /// Reserves `bytes` of device addresses, with no memory behind them. `bytes` is a whole number of pages.
    #[doc(alias = "cuMemAddressReserve")]
    fn reserve_addresses(&self, _bytes: usize) -> Result<Memory> {
        Err(Error::unsupported("reserve addresses"))
    }

    /// Allocates device memory and maps it at `pages`. The contents are unspecified.
    ///
    /// # Errors
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory), as for [`allocate`](Self::allocate). After any error, the pages
    /// are still unmapped.
    ///
    /// # Safety
    /// The span is one or more whole pages of a reserved range, and none of them is mapped.
    #[doc(alias("cuMemCreate", "cuMemMap", "cuMemSetAccess"))]
    unsafe fn map_pages(&self, _pages: Span<'_>) -> Result<()> {
        Err(Error::unsupported("map pages"))
    }

    /// Undoes one [`map_pages`](Self::map_pages), and frees that memory.
    ///
    /// # Safety
    /// The span is exactly one that was mapped. No unfinished work uses it, and nothing does until it is mapped again.
    #[doc(alias("cuMemUnmap", "cuMemRelease"))]
    unsafe fn unmap_pages(&self, _pages: Span<'_>) -> Result<()> {
        Ok(())
    }

    /// Undoes [`reserve_addresses`](Self::reserve_addresses).
    ///
    /// # Safety
    /// `range` came from that method, has no mapped page, and is not used again.
    #[doc(alias = "cuMemAddressFree")]
    unsafe fn release_addresses(&self, _range: Memory) -> Result<()> {
        Ok(())
    }
}
