//! The properties and limits of the host's one device.

use gpu_core::{DeviceKind, MemoryInfo, Properties};
use sysinfo::{CpuRefreshKind, MemoryRefreshKind, System};

pub(crate) const NAME: &str = "host";
pub(crate) const MAX_GROUP_SIZE: u32 = 1024;
pub(crate) const MAX_SHARED_BYTES: u32 = 96 << 10;

pub(crate) fn describe() -> Properties {
    let mut system = System::new();
    system.refresh_cpu_list(CpuRefreshKind::nothing());
    let brand = system.cpus().first().map(|cpu| cpu.brand().trim()).filter(|name| !name.is_empty());

    let mut properties = Properties::default();
    properties.name = brand.unwrap_or("CPU").to_owned();
    properties.kind = DeviceKind::Cpu;
    properties.architecture = std::env::consts::ARCH.to_owned();
    properties.driver_version = concat!("gpu-host ", env!("CARGO_PKG_VERSION")).to_owned();
    properties.total_memory = read_memory().total();
    properties.max_allocation = properties.total_memory;
    properties.compute_units =
        std::thread::available_parallelism().map_or(1, |count| count.get() as u32);
    // These are the limits of a typical GPU, so that a grid that runs on the host also runs on a GPU.
    properties.max_group_size = MAX_GROUP_SIZE;
    properties.max_group_dims = [MAX_GROUP_SIZE, MAX_GROUP_SIZE, 64];
    properties.max_grid_dims = [i32::MAX as u32, 65_535, 65_535];
    properties.shared_memory = 48 << 10;
    properties.preferred_group_size = MAX_GROUP_SIZE;
    properties.lane_count = 32;
    properties.has_double = true;
    properties.max_fill_pattern = 128;
    properties.has_mapped_memory = true;
    properties.has_managed_memory = true;
    properties.can_register = true;
    properties.can_pause = true;
    properties.has_pitched_copies = true;
    properties.has_globals = cfg!(target_os = "linux");
    properties.unified_memory = true;
    properties
}

/// Reads the machine's total and available RAM. If the process has a cgroup, its limit is the total.
pub(crate) fn read_memory() -> MemoryInfo {
    let mut system = System::new();
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    let total = system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory);
    MemoryInfo::new(total, Some(system.available_memory().min(total)))
}
