//! The open host device. Its `Queues` and `Compiler` implementations have their own files.

use std::sync::Arc;

use gpu_core::{
    Allocator, Context, Interop, Memory, MemoryInfo, MemoryKind, Properties, Result, Sharing,
};
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::check::Allocations;
use crate::device::{NAME, describe, read_memory};
use crate::error::system_error;
use crate::memory::Mappings;
use crate::queue_thread::IdleThreads;
use crate::strict::RaceDetector;
use crate::toolchain::Toolchain;
#[cfg(unix)]
use crate::virtual_memory;

pub(crate) struct HostContext {
    /// The threads that run kernels, copies and fills. Rayon's global pool would deadlock if the program blocked its
    /// threads waiting for this device.
    pub(crate) workers: Arc<ThreadPool>,
    pub(crate) idle_threads: Arc<IdleThreads>,
    mappings: Mappings,
    /// The race detector, in strict mode.
    pub(crate) race_detector: Option<RaceDetector>,
    /// The memory that kernels may reach, in checked mode.
    pub(crate) checked: Option<Arc<Allocations>>,
    pub(crate) toolchain: Toolchain,
}

impl HostContext {
    pub(crate) fn open(
        device: &Properties,
        strict_seed: Option<u64>,
        is_checked: bool,
    ) -> Result<Self> {
        let workers = ThreadPoolBuilder::new()
            .num_threads(device.compute_units as usize)
            .thread_name(|index| format!("gpu-host-{index}"))
            .build()
            .map_err(|error| system_error("cannot start the worker threads", &error))?;
        Ok(Self {
            workers: Arc::new(workers),
            idle_threads: Arc::default(),
            mappings: Mappings::new(device.total_memory),
            checked: is_checked.then(Arc::default),
            race_detector: strict_seed.map(RaceDetector::new),
            toolchain: Toolchain::default(),
        })
    }

    /// Notes that kernels may reach the `bytes` at `address`.
    fn add_memory(&self, address: usize, bytes: usize) {
        self.checked.iter().for_each(|allocations| allocations.add(address, bytes));
    }

    /// Undoes `add_memory`. In strict mode, it fails if work on the memory may be unfinished.
    fn remove_memory(&self, address: usize, bytes: usize) -> Result<()> {
        self.race_detector.as_ref().map_or(Ok(()), |it| it.check_free(address..address + bytes))?;
        self.checked.iter().for_each(|allocations| allocations.remove(address, bytes));
        Ok(())
    }
}

impl Context for HostContext {
    fn memory_info(&self) -> Result<MemoryInfo> {
        Ok(read_memory())
    }
}

// SAFETY: mappings are distinct and page-aligned, and each stays mapped until it is freed.
unsafe impl Allocator for HostContext {
    fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<Memory> {
        self.mappings
            .allocate(kind, bytes, self.checked.as_deref())
            .inspect(|it| self.add_memory(it.handle(), bytes))
    }

    unsafe fn free(&self, memory: Memory) -> Result<()> {
        self.remove_memory(memory.handle(), memory.size())?;
        // SAFETY: passed on to the caller.
        unsafe { self.mappings.free(memory) };
        Ok(())
    }

    #[cfg(unix)]
    fn page_size(&self) -> Option<usize> {
        Some(virtual_memory::PAGE_SIZE)
    }

    #[cfg(unix)]
    fn reserve_addresses(&self, bytes: usize) -> Result<Memory> {
        self.mappings.charge(0, || virtual_memory::reserve(bytes, self.checked.is_some()))
    }

    #[cfg(unix)]
    unsafe fn map_pages(&self, pages: gpu_core::Span<'_>) -> Result<()> {
        // SAFETY: passed on to the caller.
        self.mappings.charge(pages.bytes, || unsafe { virtual_memory::map(pages) })?;
        self.add_memory(pages.address(), pages.bytes);
        Ok(())
    }

    #[cfg(unix)]
    unsafe fn unmap_pages(&self, pages: gpu_core::Span<'_>) -> Result<()> {
        self.remove_memory(pages.address(), pages.bytes)?;
        // SAFETY: passed on to the caller.
        unsafe { virtual_memory::unmap(pages) }
            .map_err(|error| system_error("cannot unmap pages", &error))?;
        self.mappings.refund(pages.bytes);
        Ok(())
    }

    #[cfg(unix)]
    unsafe fn release_addresses(&self, range: Memory) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { virtual_memory::release(range) }
            .map_err(|error| system_error("cannot release addresses", &error))
    }
}

// SAFETY: all memory is ordinary memory of the process, which the host and every queue access directly.
unsafe impl Sharing for HostContext {
    unsafe fn register(&self, start: *mut u8, bytes: usize) -> Result<Memory> {
        Ok(Memory::at_address(start.expose_provenance(), bytes, MemoryKind::Pinned))
    }

    fn enable_peer(&self, _: &Properties) -> Result<bool> {
        Ok(true)
    }
}

// SAFETY: this backend has no raw handles, and can use any memory of the process as device memory.
unsafe impl Interop for HostContext {
    fn describe_device(&self) -> Result<Option<(&'static str, Properties)>> {
        Ok(Some((NAME, describe())))
    }
}
