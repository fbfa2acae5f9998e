//! The open host device. Its `Queues` and `Compiler` implementations have their own files.

use std::sync::Arc;

use gpu_core::{
    Allocator, Context, Interop, Memory, MemoryInfo, MemoryKind, Properties, Result, Sharing,
};
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::device::{NAME, describe, read_memory};
use crate::error::system_error;
use crate::memory::Mappings;
use crate::queue_thread::IdleThreads;
use crate::strict::Checker;
use crate::toolchain::Toolchain;

pub(crate) struct HostContext {
    /// The threads that run kernels, copies and fills. Rayon's global pool would deadlock if the program blocked its
    /// threads waiting for this device.
    pub(crate) workers: Arc<ThreadPool>,
    pub(crate) idle_threads: Arc<IdleThreads>,
    mappings: Mappings,
    /// The race detector, in strict mode.
    pub(crate) checker: Option<Checker>,
    pub(crate) toolchain: Toolchain,
}

impl HostContext {
    pub(crate) fn open(device: &Properties, strict_seed: Option<u64>) -> Result<Self> {
        let workers = ThreadPoolBuilder::new()
            .num_threads(device.compute_units as usize)
            .thread_name(|index| format!("gpu-host-{index}"))
            .build()
            .map_err(|error| system_error("cannot start the worker threads", &error))?;
        Ok(Self {
            workers: Arc::new(workers),
            idle_threads: Arc::default(),
            mappings: Mappings::new(device.total_memory),
            checker: strict_seed.map(Checker::new),
            toolchain: Toolchain::default(),
        })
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
        self.mappings.allocate(kind, bytes)
    }

    unsafe fn free(&self, memory: Memory) -> Result<()> {
        if let Some(checker) = &self.checker {
            checker.check_free(memory.handle()..memory.handle() + memory.size())?;
        }
        // SAFETY: passed on to the caller.
        unsafe { self.mappings.free(memory) };
        Ok(())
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
