//! Finding devices and opening them.

use std::sync::Arc;

use crate::{Allocator, Compiler, Error, Interop, Language, Queues, Result, Sharing};

/// A driver: the way to a family of devices.
pub trait Backend: Send + Sync + 'static {
    /// The name in selectors and errors, in lower case: `cuda`.
    fn name(&self) -> &'static str;

    /// Lists the devices. The runtime keeps an answer that has any, and may otherwise ask again.
    ///
    /// # Errors
    /// [`NoDriver`](crate::ErrorKind::NoDriver) and [`NoDevice`](crate::ErrorKind::NoDevice) say why
    /// there are none, and the backend is passed over. Any other kind means that a driver is there
    /// but broken.
    fn discover(&self) -> Result<Inventory>;

    /// Opens one of the devices that [`discover`](Self::discover) listed.
    fn open(&self, device: &Properties) -> Result<Arc<dyn Context>>;
}

/// An open device. Dropping it closes the device; everything made from it has been released by then.
pub trait Context: Allocator + Queues + Sharing + Interop + Compiler {
    /// How much memory the device has, and how much is free.
    fn memory_info(&self) -> Result<MemoryInfo>;
}

/// What a backend found.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Inventory {
    /// The usable devices.
    pub devices: Vec<Properties>,
    /// Why other devices or platforms were left out.
    pub skipped: Vec<Error>,
}

impl From<Vec<Properties>> for Inventory {
    fn from(devices: Vec<Properties>) -> Self {
        Self { devices, skipped: Vec::new() }
    }
}

/// The sort of processor that a device is.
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

/// The fixed facts about a device. A backend starts from the default and fills in what it knows.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Properties {
    /// The numbers after the backend's name in a selector: `[0, 1]` for `opencl:0:1`.
    pub path: Vec<u32>,
    /// The product name.
    pub name: String,
    /// The sort of processor.
    pub kind: DeviceKind,
    /// The instruction set, such as `sm_90`.
    pub architecture: String,
    /// The version of the driver, in the vendor's words.
    pub driver_version: String,
    /// The vendor's unique id.
    pub uuid: Option<[u8; 16]>,
    /// The PCI address, as `domain:bus:device.function` in lower-case hexadecimal.
    pub pci_address: Option<String>,
    /// Bytes of memory.
    pub total_memory: u64,
    /// Bytes in the largest single allocation.
    pub max_allocation: u64,
    /// Multiprocessors, compute units or CPU threads.
    pub compute_units: u32,
    /// The most items in a group.
    pub max_group_size: u32,
    /// The most items along each axis of a group.
    pub max_group_dims: [u32; 3],
    /// The most groups along each axis of a grid.
    pub max_grid_dims: [u32; 3],
    /// The most items along an axis of a grid, where that is less than groups times their size.
    pub max_axis_items: Option<u64>,
    /// The group size to use when the caller has no preference.
    pub preferred_group_size: u32,
    /// Bytes of `SHARED` memory that a group may declare.
    pub shared_memory: u64,
    /// The prelude's `LANE_COUNT`.
    pub lane_count: u32,
    /// The languages that it compiles besides the portable one, its own first.
    pub languages: &'static [Language],
    /// Whether kernels have `double`.
    pub has_double: bool,
    /// The longest pattern that [`Queues::fill`] takes: a power of two.
    pub max_fill_pattern: usize,
    /// What the offset of a pointer argument must be a multiple of, on a device with no addresses: a
    /// power of two.
    pub argument_alignment: Option<usize>,
    /// Whether it can allocate [`Mapped`](crate::MemoryKind::Mapped) memory.
    pub has_mapped_memory: bool,
    /// Whether it can allocate [`Managed`](crate::MemoryKind::Managed) memory that the host may use while
    /// kernels use other allocations.
    pub has_managed_memory: bool,
    /// Whether [`Sharing::map`] does something, so that the device cannot even read what the host has open.
    pub maps_managed_memory: bool,
    /// Whether [`Sharing::register`] works.
    pub can_register: bool,
    /// Whether [`Sharing::prefetch`] and [`Sharing::advise`] work.
    pub takes_advice: bool,
    /// Whether [`Compiler::global`] works.
    pub has_globals: bool,
    /// Whether a pitched copy is one command, rather than one for each row.
    pub has_pitched_copies: bool,
    /// Whether [`Queues::pause`] works.
    pub can_pause: bool,
    /// Whether the device's memory is the host's, so that staging a copy would only add work.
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

/// A reading of a device's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryInfo {
    total: u64,
    free: Option<u64>,
}

impl MemoryInfo {
    /// A reading, in bytes.
    pub fn new(total: u64, free: Option<u64>) -> Self {
        Self { total, free }
    }

    /// Bytes of memory on the device.
    pub fn total(&self) -> u64 {
        self.total
    }

    /// Bytes that no process has allocated, if the driver tells.
    pub fn free(&self) -> Option<u64> {
        self.free
    }
}
