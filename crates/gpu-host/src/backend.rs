//! The one device of the host.

use std::sync::Arc;

use gpu_core::{
    Backend, Context, DeviceKind, Error, ErrorKind, Interop, Inventory, MemoryInfo, Properties,
    Result,
};
use rayon::{ThreadPool, ThreadPoolBuilder};
use sysinfo::{CpuRefreshKind, MemoryRefreshKind, System};

use crate::memory::Mappings;
use crate::queue_thread::IdleThreads;
use crate::strict::Checker;
use crate::toolchain::Toolchain;

pub(crate) const MAX_GROUP_SIZE: u32 = 1024;
pub(crate) const MAX_SHARED_BYTES: u32 = 96 << 10;

const NAME: &str = "host";

/// The host backend.
#[derive(Clone, Copy, Debug, Default)]
pub struct Host {
    strict: Option<u64>,
}

impl Host {
    /// A host for tests, whose streams are delayed and interleaved by `seed`. Two commands that touch the same bytes,
    /// one of them writing, with no event or wait to order them, lose the device with an error that names both.
    ///
    /// A kernel counts as touching each view that it is given, but not a whole chunk of the pool.
    pub fn strict(seed: u64) -> Self {
        Self { strict: Some(seed) }
    }
}

pub(crate) struct HostContext {
    /// Not rayon's global pool, whose threads the program may block on this very device.
    pub(crate) workers: Arc<ThreadPool>,
    pub(crate) idle_threads: Arc<IdleThreads>,
    pub(crate) mappings: Mappings,
    pub(crate) checker: Option<Checker>,
    pub(crate) toolchain: Toolchain,
}

impl Backend for Host {
    fn name(&self) -> &'static str {
        NAME
    }

    fn discover(&self) -> Result<Inventory> {
        Ok(vec![describe()].into())
    }

    fn open(&self, device: &Properties) -> Result<Arc<dyn Context>> {
        let workers = ThreadPoolBuilder::new()
            .num_threads(device.compute_units as usize)
            .thread_name(|index| format!("gpu-host-{index}"))
            .build()
            .map_err(|error| system_error("cannot start the worker threads", &error))?;
        let mappings = Mappings::new(device.total_memory);
        Ok(Arc::new(HostContext {
            workers: Arc::new(workers),
            idle_threads: Arc::default(),
            mappings,
            checker: self.strict.map(Checker::new),
            toolchain: Toolchain::default(),
        }))
    }
}

impl Context for HostContext {
    fn memory_info(&self) -> Result<MemoryInfo> {
        Ok(read_memory())
    }
}

// SAFETY: it has no handles to give, and any memory of the process is as good as its own.
unsafe impl Interop for HostContext {
    fn describe_device(&self) -> Result<Option<(&'static str, Properties)>> {
        Ok(Some((NAME, describe())))
    }
}

fn describe() -> Properties {
    let mut system = System::new();
    system.refresh_cpu_list(CpuRefreshKind::nothing());
    let brand = system.cpus().first().map(|cpu| cpu.brand().trim()).filter(|name| !name.is_empty());

    let mut it = Properties::default();
    it.name = brand.unwrap_or("CPU").to_owned();
    it.kind = DeviceKind::Cpu;
    it.architecture = std::env::consts::ARCH.to_owned();
    it.driver_version = concat!("gpu-host ", env!("CARGO_PKG_VERSION")).to_owned();
    it.total_memory = read_memory().total();
    it.max_allocation = it.total_memory;
    it.compute_units = std::thread::available_parallelism().map_or(1, |count| count.get() as u32);
    // The limits of a typical GPU, so that a grid that runs here runs there.
    it.max_group_size = MAX_GROUP_SIZE;
    it.max_group_dims = [MAX_GROUP_SIZE, MAX_GROUP_SIZE, 64];
    it.max_grid_dims = [i32::MAX as u32, 65_535, 65_535];
    it.shared_memory = 48 << 10;
    it.preferred_group_size = MAX_GROUP_SIZE;
    (it.lane_count, it.has_double) = (32, true);
    it.max_fill_pattern = 128;
    (it.has_mapped_memory, it.has_managed_memory, it.can_register) = (true, true, true);
    (it.can_pause, it.has_pitched_copies) = (true, true);
    it.has_globals = cfg!(target_os = "linux");
    it.unified_memory = true;
    it
}

fn read_memory() -> MemoryInfo {
    let mut system = System::new();
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    let total = system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory);
    MemoryInfo::new(total, Some(system.available_memory().min(total)))
}

pub(crate) fn system_error(what: &str, cause: &dyn std::error::Error) -> Error {
    let cause = cause.source().unwrap_or(cause);
    Error::new(ErrorKind::Driver, format!("{what}: {cause}"))
}
