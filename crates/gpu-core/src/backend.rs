//! Finding devices and opening them.

use std::sync::Arc;

use crate::{
    Allocator, Binary, Compiler, Error, Interop, Language, Queues, Result, Sharing, Source,
};

/// The entry point of one driver API, such as CUDA. It lists devices and opens them.
///
/// The [crate page](crate#writing-a-backend) explains how to write one.
pub trait Backend: Send + Sync + 'static {
    /// Returns the lower-case name that selectors and errors use for this backend, such as `cuda`.
    fn name(&self) -> &'static str;

    /// Lists the devices. The runtime caches a list that is not empty, and may otherwise call this again later.
    ///
    /// # Errors
    /// Return [`NoDriver`](crate::ErrorKind::NoDriver) or [`NoDevice`](crate::ErrorKind::NoDevice) to explain why there
    /// are no devices. The runtime then tries its next backend. Any other kind means that a driver is installed but
    /// broken, and the runtime reports it to the user.
    fn discover(&self) -> Result<Inventory>;

    /// Opens one of the devices that [`discover`](Self::discover) listed.
    fn open(&self, device: &Properties) -> Result<Arc<dyn Context>>;

    /// Returns a compiler that works on a machine with no device, if the backend has one.
    #[doc(hidden)]
    fn offline_compiler(&self) -> Option<OfflineCompiler> {
        None
    }

    /// Returns a backend for the same devices that checks their kernels as they run, if there is one.
    #[doc(hidden)]
    fn with_checked_kernels(&self) -> Option<Arc<dyn Backend>> {
        None
    }
}

/// Compiles for a typical device of one backend, which need not be present.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct OfflineCompiler {
    /// The architecture that it compiles for.
    pub architecture: &'static str,
    /// As in [`Properties::languages`].
    pub languages: &'static [Language],
    /// Works as [`Compiler::compile`] does.
    pub compile: fn(&Source) -> Result<Binary>,
}

/// An open device. Dropping it closes the device. The runtime releases everything created from it first.
#[doc(alias("CUcontext", "cl_context"))]
pub trait Context: Allocator + Queues + Sharing + Interop + Compiler {
    /// Returns the device's total and free memory.
    #[doc(alias("cudaMemGetInfo", "hipMemGetInfo"))]
    fn memory_info(&self) -> Result<MemoryInfo>;
}

/// The result of [`Backend::discover`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Inventory {
    /// The usable devices.
    pub devices: Vec<Properties>,
    /// One error for each device or platform that was left out, which gives the reason.
    pub skipped: Vec<Error>,
}

impl From<Vec<Properties>> for Inventory {
    fn from(devices: Vec<Properties>) -> Self {
        Self { devices, skipped: Vec::new() }
    }
}

/// The type of processor that a device is.
#[doc(alias = "cl_device_type")]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeviceKind {
    /// A graphics processor.
    Gpu,
    /// The processor that runs the program.
    Cpu,
    /// Anything else, such as an FPGA.
    #[default]
    Other,
}

/// A device's identity, limits and features. A backend starts from the default and fills in the fields it knows.
///
/// An *item* is a CUDA thread or an OpenCL work-item. A *group* is a CUDA thread block or an OpenCL work-group.
#[doc(alias("cudaDeviceProp", "hipDeviceProp_t", "clGetDeviceInfo"))]
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Properties {
    /// The numbers after the backend's name in a selector: `[0, 1]` for `opencl:0:1`.
    pub path: Vec<u32>,
    /// The product name.
    pub name: String,
    /// The type of processor.
    pub kind: DeviceKind,
    /// The instruction set, such as `sm_90`.
    pub architecture: String,
    /// The driver's version, as the vendor writes it.
    pub driver_version: String,
    /// The UUID that the vendor gives the device.
    pub uuid: Option<[u8; 16]>,
    /// The PCI address, as `domain:bus:device.function` in lower-case hexadecimal.
    pub pci_address: Option<String>,
    /// The size of the device's memory, in bytes.
    pub total_memory: u64,
    /// The size of the largest single allocation, in bytes.
    pub max_allocation: u64,
    /// The number of multiprocessors, compute units or CPU threads.
    pub compute_units: u32,
    /// The maximum number of items in a group.
    pub max_group_size: u32,
    /// The maximum number of items along each axis of a group.
    pub max_group_dims: [u32; 3],
    /// The maximum number of groups along each axis of a grid.
    pub max_grid_dims: [u32; 3],
    /// The maximum number of items along one axis of a grid, if that is a tighter limit than the two above.
    pub max_axis_items: Option<u64>,
    /// The group size to use when the caller has no preference.
    pub preferred_group_size: u32,
    /// The number of bytes of `SHARED` memory that a kernel may declare for each group.
    pub shared_memory: u64,
    /// The number of lanes in a warp, which kernels see as `LANE_COUNT`.
    pub lane_count: u32,
    /// The languages that the device compiles besides the portable one, starting with its native language.
    pub languages: &'static [Language],
    /// Whether kernels can use `double`.
    pub has_double: bool,
    /// The length in bytes of the longest pattern that [`Queues::fill`] accepts. It is a power of two.
    pub max_fill_pattern: usize,
    /// On a device whose memory has no addresses, the offset of a pointer argument must be a multiple of this power of
    /// two. It is `None` on a device that has addresses.
    pub argument_alignment: Option<usize>,
    /// Whether the device can allocate [`Mapped`](crate::MemoryKind::Mapped) memory.
    pub has_mapped_memory: bool,
    /// Whether the device can allocate [`Managed`](crate::MemoryKind::Managed) memory that the host may access while
    /// kernels use other allocations.
    pub has_managed_memory: bool,
    /// Whether the host must call [`Sharing::map`] before it accesses managed memory. The device then cannot even read
    /// memory that the host has mapped.
    pub maps_managed_memory: bool,
    /// Whether [`Sharing::register`] works.
    pub can_register: bool,
    /// Whether [`Sharing::prefetch`] and [`Sharing::advise`] work.
    pub takes_advice: bool,
    /// Whether [`Compiler::global`] works.
    pub has_globals: bool,
    /// Whether the driver does a 2D copy in one command, rather than in one command for each row.
    pub has_pitched_copies: bool,
    /// Whether [`Queues::pause`] works.
    pub can_pause: bool,
    /// Whether the device uses the host's RAM, in which case staging a copy would only add work.
    pub unified_memory: bool,
    /// Whether [`Priority`](crate::Priority) has any effect.
    pub stream_priorities: bool,
}

impl Properties {
    /// Sets [`pci_address`](Self::pci_address) from its four numbers.
    pub fn set_pci_address(&mut self, domain: u32, bus: u32, device: u32, function: u32) {
        self.pci_address = Some(format!("{domain:04x}:{bus:02x}:{device:02x}.{function:x}"));
    }
}

/// A device's total and free memory at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryInfo {
    total: u64,
    free: Option<u64>,
}

impl MemoryInfo {
    /// Creates a value from sizes in bytes.
    pub fn new(total: u64, free: Option<u64>) -> Self {
        Self { total, free }
    }

    /// Returns the size of the device's memory, in bytes.
    pub fn total(&self) -> u64 {
        self.total
    }

    /// Returns the number of bytes that no process has allocated, if the driver reports it.
    pub fn free(&self) -> Option<u64> {
        self.free
    }
}
