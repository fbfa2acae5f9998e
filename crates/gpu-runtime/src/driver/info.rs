//! The fixed facts about a device.

use std::fmt;

use gpu_core::{DeviceKind, Language, MemoryKind, Properties};

/// What a device is and what it can do. It prints as its name and selector.
#[derive(Clone, Debug)]
pub struct DeviceInfo {
    backend: &'static str,
    selector: String,
    pub(crate) properties: Properties,
}

impl DeviceInfo {
    pub(super) fn new(backend: &'static str, properties: Properties) -> Self {
        let selector =
            properties.path.iter().fold(backend.to_owned(), |text, part| format!("{text}:{part}"));
        Self { backend, selector, properties }
    }

    /// The backend's name, such as `cuda`.
    pub fn backend(&self) -> &'static str {
        self.backend
    }

    /// The name that opens this device, such as `cuda:0`.
    pub fn selector(&self) -> &str {
        &self.selector
    }

    /// The product name.
    pub fn name(&self) -> &str {
        &self.properties.name
    }

    /// Whether it is a GPU or a CPU.
    pub fn kind(&self) -> DeviceKind {
        self.properties.kind
    }

    /// The instruction set, such as `sm_90`.
    pub fn architecture(&self) -> &str {
        &self.properties.architecture
    }

    /// The version of the driver, in the vendor's words.
    pub fn driver_version(&self) -> &str {
        &self.properties.driver_version
    }

    /// The vendor's unique id, as 8-4-4-4-12 hexadecimal digits. It also opens the device.
    pub fn uuid(&self) -> Option<String> {
        let digits = format!("{:032x}", u128::from_be_bytes(self.properties.uuid?));
        Some([0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &digits[part]).join("-"))
    }

    /// The PCI address, such as `0000:3b:00.0`. It also opens the device.
    pub fn pci_address(&self) -> Option<&str> {
        self.properties.pci_address.as_deref()
    }

    /// Bytes of memory.
    pub fn total_memory(&self) -> u64 {
        self.properties.total_memory
    }

    /// Bytes in the largest buffer.
    pub fn max_allocation(&self) -> u64 {
        self.properties.max_allocation
    }

    /// Multiprocessors, compute units or CPU threads.
    pub fn compute_units(&self) -> usize {
        self.properties.compute_units as usize
    }

    /// The most items in a group.
    pub fn max_group_size(&self) -> usize {
        self.properties.max_group_size as usize
    }

    /// Bytes of `SHARED` memory that a kernel may declare.
    pub fn shared_memory(&self) -> u64 {
        self.properties.shared_memory
    }

    /// The width of a warp or a wavefront: the prelude's `LANE_COUNT`.
    pub fn lane_count(&self) -> usize {
        self.properties.lane_count as usize
    }

    /// Whether kernels have `double`.
    pub fn has_double(&self) -> bool {
        self.properties.has_double
    }

    /// The vendor's own language, which it compiles beside portable C.
    pub fn native_language(&self) -> Option<Language> {
        self.properties.languages.first().copied()
    }

    /// Whether the device's memory is the host's RAM.
    pub fn has_unified_memory(&self) -> bool {
        self.properties.unified_memory
    }

    /// Whether memory has addresses that kernels can use. OpenCL without SVM has none, and there a view
    /// that does not start on the device's alignment reaches a kernel through a temporary copy.
    pub fn has_addresses(&self) -> bool {
        self.properties.argument_alignment.is_none()
    }

    /// Whether it can allocate memory of that kind.
    pub fn has_memory_kind(&self, kind: MemoryKind) -> bool {
        match kind {
            MemoryKind::Device | MemoryKind::Pinned => true,
            MemoryKind::Mapped => self.properties.has_mapped_memory,
            MemoryKind::Managed => self.properties.has_managed_memory,
            _ => false,
        }
    }

    /// Whether managed memory is mapped for the host and unmapped for the device, as coarse-grained SVM is. Guards
    /// and loans do that.
    pub fn maps_managed_memory(&self) -> bool {
        self.properties.maps_managed_memory
    }

    /// Whether [`Stream::register`](crate::Stream::register) works.
    pub fn can_register_memory(&self) -> bool {
        self.properties.can_register
    }

    /// Whether [`Stream::prefetch`](crate::Stream::prefetch) and [`Stream::advise`](crate::Stream::advise) work.
    pub fn takes_memory_advice(&self) -> bool {
        self.properties.takes_advice
    }

    /// Whether the host can write and read a module's variables.
    pub fn has_globals(&self) -> bool {
        self.properties.has_globals
    }

    /// Whether [`Stream::pause`](crate::Stream::pause) works.
    pub fn can_pause_streams(&self) -> bool {
        self.properties.can_pause
    }

    /// Whether a stream's [`Priority`](crate::Priority) has any effect.
    pub fn has_stream_priorities(&self) -> bool {
        self.properties.stream_priorities
    }
}

impl fmt::Display for DeviceInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.name(), self.selector)
    }
}
