//! Allocations, and the routine that makes them.

use std::ptr::NonNull;

use crate::Result;

/// Where memory lives, and who can reach it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MemoryKind {
    /// On the device. The host reaches it only by copies.
    Device,
    /// Locked in the host's RAM, so that the device copies it directly and asynchronously.
    Pinned,
    /// Pinned, and readable by kernels too.
    ///
    /// On an AMD GPU behind PCIe, use only the integer `atomic_add`, `atomic_sub`, `atomic_xchg` and `atomic_cmpxchg`
    /// on it. The other atomics may do nothing.
    Mapped,
    /// Moved between host and device by the driver.
    Managed,
}

impl MemoryKind {
    /// Whether the host can read and write it in place.
    pub fn is_host_accessible(self) -> bool {
        self != Self::Device
    }

    /// Whether kernels can read and write it in place.
    pub fn is_device_accessible(self) -> bool {
        self != Self::Pinned
    }
}

/// One allocation. It is a plain description: copying or dropping it does nothing to the memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Memory {
    handle: usize,
    size: usize,
    kind: MemoryKind,
    host: Option<NonNull<u8>>,
    address: Option<u64>,
}

// SAFETY: the pointer is only carried here; whoever dereferences it answers for that.
unsafe impl Send for Memory {}
// SAFETY: as for `Send`.
unsafe impl Sync for Memory {}

impl Memory {
    /// Every allocation starts at a multiple of this.
    pub const ALIGNMENT: usize = 256;

    /// Describes `size` bytes that the backend knows as `handle`.
    pub fn new(handle: usize, size: usize, kind: MemoryKind) -> Self {
        Self { handle, size, kind, host: None, address: None }
    }

    /// Describes `size` bytes whose handle is their address, on each side that `kind` lets reach them.
    pub fn at_address(address: usize, size: usize, kind: MemoryKind) -> Self {
        let host = NonNull::new(std::ptr::with_exposed_provenance_mut(address));
        Self {
            host: host.filter(|_| kind.is_host_accessible()),
            address: kind.is_device_accessible().then_some(address as u64),
            ..Self::new(address, size, kind)
        }
    }

    /// Describes device memory from the last aligned address up to the end of the `bytes` at `address`.
    pub fn ending_with(address: usize, bytes: usize) -> Self {
        let lead = address % Self::ALIGNMENT;
        Self::at_address(address - lead, lead + bytes, MemoryKind::Device)
    }

    /// Adds the pointer through which the host reaches it.
    #[must_use]
    pub fn with_host_pointer(self, host: *mut u8) -> Self {
        Self { host: NonNull::new(host), ..self }
    }

    /// Adds the address at which kernels see it.
    #[must_use]
    pub fn with_device_address(self, address: u64) -> Self {
        Self { address: Some(address), ..self }
    }

    /// The backend's name for it: a pointer, or a `cl_mem`.
    #[inline]
    pub fn handle(&self) -> usize {
        self.handle
    }

    /// Its size in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }

    /// Its kind.
    #[inline]
    pub fn kind(&self) -> MemoryKind {
        self.kind
    }

    /// Where the host reaches it, if the host can.
    #[inline]
    pub fn host_pointer(&self) -> Option<NonNull<u8>> {
        self.host
    }

    /// Where kernels see it, if the device has addresses.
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
    /// Bytes from its start.
    pub offset: usize,
    /// The length in bytes.
    pub bytes: usize,
}

impl Span<'_> {
    /// The address of the first byte, on a backend whose handles are addresses.
    #[inline]
    pub fn address(&self) -> usize {
        self.memory.handle + self.offset
    }
}

/// Makes and frees allocations. It sits beneath the pool and never sees a stream.
///
/// # Safety
/// An allocation has at least the size and exactly the kind asked for, is aligned to
/// [`Memory::ALIGNMENT`], overlaps no other, is usable with the device's queues, and stays so until it
/// is freed. Memory of a kind that the host can reach has a host pointer.
pub unsafe trait Allocator: Send + Sync + 'static {
    /// Allocates `bytes`, which is not zero. The contents are unspecified.
    ///
    /// # Errors
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory) makes the pool release what it can and ask again.
    fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<Memory>;

    /// The distance in bytes between the rows of a pitched buffer whose rows have `width`. The runtime
    /// rounds it up to a whole number of elements, and to at least the width.
    fn pitch(&self, width: usize) -> usize {
        width.checked_next_multiple_of(Memory::ALIGNMENT).unwrap_or(width)
    }

    /// Frees an allocation.
    ///
    /// # Safety
    /// `memory` came from this allocator, no unfinished work uses it, and nothing uses it again.
    unsafe fn free(&self, memory: Memory) -> Result<()>;
}
