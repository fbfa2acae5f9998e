//! The properties of a device, which never change.

use std::fmt;

use gpu_core::{DeviceKind, Language, MemoryKind, Properties};

/// Describes a device: its identity, its limits and what it supports.
///
/// [`Device::info`](crate::Device::info) returns it for an open device, and [`backends`](crate::backends) for every
/// device without opening any. Its `Display` prints the name and the selector.
///
/// ```
/// let device = gpu_runtime::Device::open_default()?;
/// let info = device.info();
/// assert!(info.max_allocation() <= info.total_memory());
/// assert_eq!(info.to_string(), format!("{} ({})", info.name(), info.selector()));
/// # Ok::<(), gpu_runtime::Error>(())
/// ```
#[doc(alias(
    "cudaDeviceProp",
    "cudaGetDeviceProperties",
    "cudaDeviceGetAttribute",
    "cuDeviceGetAttribute",
    "hipDeviceProp_t",
    "hipGetDeviceProperties",
    "hipDeviceGetAttribute",
    "clGetDeviceInfo"
))]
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

    /// Returns the backend's name, such as `cuda`.
    pub fn backend(&self) -> &'static str {
        self.backend
    }

    /// Returns the selector with which [`Device::open`](crate::Device::open) opens this device, such as `cuda:0`.
    pub fn selector(&self) -> &str {
        &self.selector
    }

    /// Returns the product name.
    #[doc(alias("cuDeviceGetName", "hipDeviceGetName", "CL_DEVICE_NAME"))]
    pub fn name(&self) -> &str {
        &self.properties.name
    }

    /// Returns the type of processor, such as a GPU or a CPU.
    #[doc(alias("CL_DEVICE_TYPE"))]
    pub fn kind(&self) -> DeviceKind {
        self.properties.kind
    }

    /// Returns the instruction set, such as `sm_90`.
    #[doc(alias("cuDeviceComputeCapability", "gcnArchName"))]
    pub fn architecture(&self) -> &str {
        &self.properties.architecture
    }

    /// Returns the driver's version, as the vendor writes it.
    #[doc(alias(
        "cudaDriverGetVersion",
        "cuDriverGetVersion",
        "hipDriverGetVersion",
        "CL_DRIVER_VERSION"
    ))]
    pub fn driver_version(&self) -> &str {
        &self.properties.driver_version
    }

    /// Returns the device's UUID as 8-4-4-4-12 hexadecimal digits, if the driver reports one. It is also a valid
    /// selector.
    #[doc(alias("cuDeviceGetUuid", "hipDeviceGetUuid", "CL_DEVICE_UUID_KHR"))]
    pub fn uuid(&self) -> Option<String> {
        let digits = format!("{:032x}", u128::from_be_bytes(self.properties.uuid?));
        Some([0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &digits[part]).join("-"))
    }

    /// Returns the PCI address, such as `0000:3b:00.0`, if the driver reports one. It is also a valid selector.
    #[doc(alias("cudaDeviceGetPCIBusId", "hipDeviceGetPCIBusId", "CL_DEVICE_PCI_BUS_INFO_KHR"))]
    pub fn pci_address(&self) -> Option<&str> {
        self.properties.pci_address.as_deref()
    }

    /// Returns the size of the device's memory, in bytes.
    #[doc(alias("totalGlobalMem", "cuDeviceTotalMem", "CL_DEVICE_GLOBAL_MEM_SIZE"))]
    pub fn total_memory(&self) -> u64 {
        self.properties.total_memory
    }

    /// Returns the size of the largest possible buffer, in bytes.
    #[doc(alias("CL_DEVICE_MAX_MEM_ALLOC_SIZE"))]
    pub fn max_allocation(&self) -> u64 {
        self.properties.max_allocation
    }

    /// Returns the number of multiprocessors, compute units or CPU threads.
    #[doc(alias("multiProcessorCount", "CL_DEVICE_MAX_COMPUTE_UNITS"))]
    pub fn compute_units(&self) -> usize {
        self.properties.compute_units as usize
    }

    /// Returns the maximum number of items in a group, which CUDA calls threads per block.
    #[doc(alias("maxThreadsPerBlock", "CL_DEVICE_MAX_WORK_GROUP_SIZE"))]
    pub fn max_group_size(&self) -> usize {
        self.properties.max_group_size as usize
    }

    /// Returns the bytes of `SHARED` memory that a kernel may declare for each group. OpenCL calls this local memory.
    #[doc(alias("sharedMemPerBlock", "CL_DEVICE_LOCAL_MEM_SIZE"))]
    pub fn shared_memory(&self) -> u64 {
        self.properties.shared_memory
    }

    /// Returns the width of a warp or a wavefront, which kernels see as `LANE_COUNT`.
    #[doc(alias("warpSize"))]
    pub fn lane_count(&self) -> usize {
        self.properties.lane_count as usize
    }

    /// Returns whether kernels can use `double`.
    #[doc(alias("cl_khr_fp64"))]
    pub fn has_double(&self) -> bool {
        self.properties.has_double
    }

    /// Returns the vendor's own kernel language, if the device compiles one besides portable C.
    pub fn native_language(&self) -> Option<Language> {
        self.properties.languages.first().copied()
    }

    /// Returns whether the device's memory is the host's RAM, as on a CPU or an integrated GPU.
    #[doc(alias("integrated", "CL_DEVICE_HOST_UNIFIED_MEMORY"))]
    pub fn has_unified_memory(&self) -> bool {
        self.properties.unified_memory
    }

    /// Returns whether device memory has addresses that kernels can use.
    ///
    /// It is `false` on OpenCL without SVM. There, a kernel receives a temporary copy of any view that does not start
    /// at a multiple of the device's alignment.
    #[doc(alias("CL_DEVICE_SVM_CAPABILITIES"))]
    pub fn has_addresses(&self) -> bool {
        self.properties.argument_alignment.is_none()
    }

    /// Returns whether the device can allocate memory of that kind.
    #[doc(alias("canMapHostMemory", "managedMemory"))]
    pub fn has_memory_kind(&self, kind: MemoryKind) -> bool {
        match kind {
            MemoryKind::Device | MemoryKind::Pinned => true,
            MemoryKind::Mapped => self.properties.has_mapped_memory,
            MemoryKind::Managed => self.properties.has_managed_memory,
            _ => false,
        }
    }

    /// Returns whether managed memory must be mapped while the host uses it, and unmapped while the device does, as
    /// OpenCL's coarse-grained SVM must. Guards and loans map and unmap it automatically.
    #[doc(alias("CL_DEVICE_SVM_COARSE_GRAIN_BUFFER"))]
    pub fn maps_managed_memory(&self) -> bool {
        self.properties.maps_managed_memory
    }

    /// Returns whether the device supports [`Stream::register`](crate::Stream::register).
    #[doc(alias("hostRegisterSupported"))]
    pub fn can_register_memory(&self) -> bool {
        self.properties.can_register
    }

    /// Returns whether the device supports [`Stream::prefetch`](crate::Stream::prefetch) and
    /// [`Stream::advise`](crate::Stream::advise).
    pub fn takes_memory_advice(&self) -> bool {
        self.properties.takes_advice
    }

    /// Returns whether the host can read and write a module's global variables.
    pub fn has_globals(&self) -> bool {
        self.properties.has_globals
    }

    /// Returns whether the device supports [`Stream::pause`](crate::Stream::pause).
    pub fn can_pause_streams(&self) -> bool {
        self.properties.can_pause
    }

    /// Returns whether a stream's [`Priority`](crate::Priority) has any effect.
    #[doc(alias("streamPrioritiesSupported"))]
    pub fn has_stream_priorities(&self) -> bool {
        self.properties.stream_priorities
    }
}

impl fmt::Display for DeviceInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.name(), self.selector)
    }
}
