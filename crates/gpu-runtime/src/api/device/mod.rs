//! [`Device`], the handle to an open device.

mod builder;
mod foreign;
mod modules;

use std::fmt;
use std::sync::{Arc, Weak};

use gpu_core::{Error, ErrorKind, MemoryInfo, Priority, Result};

pub use self::builder::DeviceBuilder;
use crate::driver::DeviceInfo;
use crate::driver::discovery::{self, BUILT_IN, Chosen};
use crate::memory::PoolStats;
use crate::order::Timeline;
use crate::platform::sync::Mutex;
use crate::platform::{environment, process};
use crate::state::DeviceState;
use crate::{Module, Source, Stream};

/// An open GPU, or the CPU in place of one.
///
/// A device creates [streams](Stream), compiles kernels and owns a memory pool. There is no current device: each
/// stream, buffer, event and kernel knows its own, so any thread can use it.
///
/// Clones refer to the same device, and compare equal. The device closes once all its clones, streams, buffers, events
/// and kernels have been dropped, in any order. The last of those drops waits for unfinished work.
///
/// ```
/// use gpu_runtime::Device;
///
/// let device = Device::open_default()?;
/// println!("running on {}", device.info().name());
///
/// let buffer = device.stream().upload(&[1, 2, 3])?;
/// assert_eq!(buffer.device(), &device);
/// # Ok::<(), gpu_runtime::Error>(())
/// ```
#[doc(alias("CUdevice", "CUcontext", "hipDevice_t", "cl_device_id", "cl_context"))]
#[derive(Clone)]
// `from_state` needs this layout. It is not a promise to users, so rustdoc does not see it.
#[cfg_attr(not(doc), repr(transparent))]
pub struct Device(pub(crate) Arc<DeviceState>);

impl Device {
    /// Opens the default device.
    ///
    /// That is the device that the environment variable `GPU_RUNTIME_DEVICE` names, with a selector as for
    /// [`open`](Self::open). If the variable is unset or empty, it is the first GPU, or else the first CPU. The search
    /// skips a backend that has no driver or no device, and [`backends`](crate::backends) gives the reason. In
    /// [checked mode](DeviceBuilder::check_kernels) it is the host instead.
    ///
    /// ```
    /// let device = gpu_runtime::Device::open_default()?;
    /// assert_eq!(device.info().selector(), gpu_runtime::default_device()?.selector());
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// - [`NoDevice`](crate::ErrorKind::NoDevice) if there is no device, or none that the variable names.
    /// - The driver's own error if a driver is installed but fails. The runtime does not then fall back to the CPU.
    #[doc(alias("cuInit", "hipInit", "cudaChooseDevice"))]
    pub fn open_default() -> Result<Self> {
        Self::open_shared(discovery::choose_default(&BUILT_IN, environment::asks_for_checks()?)?)
    }

    /// Opens the device that `selector` names. If it is already open, this returns the same device.
    ///
    /// | Selector | Device |
    /// |---|---|
    /// | `cuda:1`, `hip:0`, `opencl:0:1`, `host` | The device with that number. OpenCL takes a platform and a device. Without numbers, the backend's first device. |
    /// | `gpu`, `cpu` | The first device of that kind. |
    /// | `GPU-5f2c…`, `0000:3b:00.0` | The device with that UUID or PCI address. |
    /// | `local-rank` | The device for this process's rank among those that MPI, Slurm or torchrun started on this machine. Ranks take the GPUs in turn, or a CPU if there is no GPU. |
    ///
    /// Letter case does not matter. A selector from the last three rows may follow a backend's name and a colon, as in
    /// `opencl:gpu`.
    ///
    /// ```
    /// use gpu_runtime::{Device, ErrorKind};
    ///
    /// let device = Device::open("host")?;
    /// assert_eq!(device, Device::open("HOST")?);
    /// assert_eq!(Device::open("host:99").unwrap_err().kind(), ErrorKind::NoDevice);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// - [`NoDevice`](crate::ErrorKind::NoDevice) if no device matches, which includes the case that the backend is not
    ///   compiled in or has no driver. The message lists the devices that exist.
    /// - [`InvalidValue`](crate::ErrorKind::InvalidValue) for `local-rank` if the launcher's environment variable does
    ///   not hold a rank.
    /// - The driver's own error if a driver is installed but fails.
    #[doc(alias("cudaSetDevice", "hipSetDevice", "clCreateContext"))]
    #[doc(alias("cuDeviceGet", "cuCtxCreate", "cuDevicePrimaryCtxRetain"))]
    #[doc(alias("cudaDeviceGetByPCIBusId", "hipDeviceGetByPCIBusId"))]
    pub fn open(selector: &str) -> Result<Self> {
        Self::open_shared(discovery::choose(&BUILT_IN, selector)?)
    }

    /// Returns a builder that opens a private device with its own settings.
    pub fn builder() -> DeviceBuilder {
        DeviceBuilder::default()
    }

    /// Borrows a device's state as a `Device`, for the `device` methods of streams and buffers.
    #[inline]
    pub(crate) fn from_state(state: &Arc<DeviceState>) -> &Self {
        // SAFETY: `Device` is a `repr(transparent)` wrapper of `Arc<DeviceState>`.
        unsafe { &*std::ptr::from_ref(state).cast::<Self>() }
    }

    /// Returns the `Device` that the whole process shares for `chosen`, and opens it if it is not open.
    fn open_shared(chosen: Chosen) -> Result<Self> {
        static OPEN: Mutex<Vec<(String, Weak<DeviceState>)>> = Mutex::new(Vec::new());
        let selector = chosen.1.selector().to_owned();
        let mut open = OPEN.lock();
        if let Some(state) =
            open.iter().find(|(name, _)| *name == selector).and_then(|(_, state)| state.upgrade())
            && !state.driver.check().is_err_and(|error| error.kind() == ErrorKind::KernelFault)
        {
            return Ok(Self(state));
        }
        let device = Self::builder().open_chosen(chosen)?;
        open.retain(|(name, _)| *name != selector);
        open.push((selector, Arc::downgrade(&device.0)));
        Ok(device)
    }

    /// Returns the device's name, limits and capabilities.
    #[doc(alias("cudaGetDeviceProperties", "hipGetDeviceProperties", "clGetDeviceInfo"))]
    #[doc(alias("cudaDeviceGetAttribute", "cuDeviceGetAttribute", "hipDeviceGetAttribute"))]
    pub fn info(&self) -> &DeviceInfo {
        &self.0.info
    }

    /// Asks the driver for the device's total and free memory.
    ///
    /// Memory that the pool holds does not count as free, even if no buffer uses it. See
    /// [`pool_stats`](Self::pool_stats) for that.
    #[doc(alias("cudaMemGetInfo", "cuMemGetInfo", "hipMemGetInfo"))]
    pub fn memory_info(&self) -> Result<MemoryInfo> {
        self.0.driver.call(|context| context.memory_info())
    }

    /// Returns whether the device can reserve addresses, and map memory to them later.
    ///
    /// CUDA can, and so can the host backend on Unix, unless the [allocator](DeviceBuilder::allocator) is replaced. An
    /// [expandable pool](DeviceBuilder::expandable_pool) needs it, and a [`GrowableBuffer`](crate::GrowableBuffer)
    /// allocates its whole capacity without it.
    #[doc(alias("VMM", "CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED"))]
    pub fn has_virtual_memory(&self) -> bool {
        self.0.driver.page_size.is_some()
    }

    /// Returns how many threads would work on a large copy of pageable memory now, the calling thread included.
    ///
    /// It is 1 if such copies are left to the driver. With [`idle_cpus_only`](DeviceBuilder::idle_cpus_only), it
    /// follows the machine's load.
    #[doc(hidden)]
    pub fn transfer_threads(&self) -> usize {
        self.0.transfer_engine.available_threads()
    }

    /// Pins staging memory and starts the copy threads now, so that the first large copy does not wait for that.
    ///
    /// Without this call, copies of pageable memory do both as they need to, which takes some milliseconds. The call
    /// pins memory until the device has `staging_bytes` of it, or as much as the
    /// [staging limit](DeviceBuilder::staging_limit) and the system allow. It does nothing if large copies are left to
    /// the driver.
    ///
    /// ```
    /// let device = gpu_runtime::Device::open_default()?;
    /// device.prepare_transfers(16 << 20)?;
    /// let buffer = device.stream().upload(&vec![1u8; 16 << 20])?;
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    pub fn prepare_transfers(&self, staging_bytes: usize) -> Result<()> {
        self.0.transfer_engine.prepare(self.stream().timeline(), staging_bytes)
    }

    /// Returns the device's shared stream, which is the same stream on every call.
    ///
    /// Unlike CUDA's legacy default stream, it is an ordinary stream: it waits for other streams only where they touch
    /// the same bytes. [Implicit ordering](DeviceBuilder::implicit_ordering) changes that.
    ///
    /// ```
    /// let device = gpu_runtime::Device::open_default()?;
    /// let buffer = device.stream().upload(&[1, 2, 3])?;
    /// assert_eq!(device.stream().download(&buffer)?, [1, 2, 3]);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    pub fn stream(&self) -> Stream {
        Stream::shared(self)
    }

    /// Creates a stream, whose work can overlap that of other streams.
    ///
    /// ```
    /// let device = gpu_runtime::Device::open_default()?;
    /// let producer = device.new_stream()?;
    /// let consumer = device.new_stream()?;
    ///
    /// let mut buffer = producer.alloc::<u32>(3)?;
    /// producer.fill(&mut buffer, 7)?;
    /// // The download waits for the fill, with no event.
    /// assert_eq!(consumer.download(&buffer)?, [7, 7, 7]);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if the driver has no memory for the stream, even after the pool
    /// has been [trimmed](Self::trim_pool).
    #[doc(alias("cudaStreamCreate", "cuStreamCreate", "hipStreamCreate"))]
    #[doc(alias("cudaStreamCreateWithFlags", "hipStreamCreateWithFlags"))]
    #[doc(alias("clCreateCommandQueue", "clCreateCommandQueueWithProperties"))]
    pub fn new_stream(&self) -> Result<Stream> {
        self.new_stream_with_priority(Priority::Normal)
    }

    /// Creates a stream with the given priority.
    ///
    /// The priority has an effect only on a device that [has stream priorities](DeviceInfo::has_stream_priorities).
    ///
    /// # Errors
    /// The same as for [`new_stream`](Self::new_stream).
    #[doc(alias("cudaStreamCreateWithPriority", "cuStreamCreateWithPriority"))]
    #[doc(alias = "hipStreamCreateWithPriority")]
    pub fn new_stream_with_priority(&self, priority: Priority) -> Result<Stream> {
        let Some(exposed) = self.0.exposed_streams() else {
            return self.new_non_blocking_stream(priority);
        };
        let open = || Timeline::open_implicit(&self.0.driver, priority, exposed);
        Ok(Stream::open(self, self.0.pools.trimming_if_short(open)?, None))
    }

    /// Creates a stream whose work may overlap with other libraries' work on other streams, even if the device has
    /// [implicit ordering](DeviceBuilder::implicit_ordering). Without that setting, every stream is like this.
    ///
    /// The runtime still orders its own work across streams. Work on the stream's [raw handle](Stream::raw_stream) is
    /// still ordered with the stream's own operations and with the reuse of freed memory, and
    /// [`synchronize`](Self::synchronize) waits for it.
    #[doc(alias("cudaStreamNonBlocking", "hipStreamNonBlocking"))]
    pub fn new_non_blocking_stream(&self, priority: Priority) -> Result<Stream> {
        let open = || Timeline::open(&self.0.driver, priority, self.0.exposed_streams());
        Ok(Stream::open(self, self.0.pools.trimming_if_short(open)?, None))
    }

    /// Compiles kernels into a [`Module`], or loads them from the [cache](crate::KernelCache).
    ///
    /// `source` is a string of portable C, or a [`Source`] with macros, headers, options or another language. None of
    /// the code runs until a launch.
    ///
    /// CUDA loads a module only once the device is idle, so there this call blocks while any stream is
    /// [paused](Stream::pause).
    ///
    /// ```
    /// let device = gpu_runtime::Device::open_default()?;
    /// let module = device.compile("KERNEL void twice(GLOBAL float* x) { x[global_id(0)] *= 2; }")?;
    /// assert_eq!(module.kernel("twice")?.name(), "twice");
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// - [`Compile`](crate::ErrorKind::Compile) if the source does not compile. The message holds the compiler's log,
    ///   with the lines numbered as in `source`.
    /// - [`Unsupported`](crate::ErrorKind::Unsupported) if the backend's compiler is not installed, or does not take
    ///   the source's language.
    /// - [`InvalidValue`](crate::ErrorKind::InvalidValue) if a setting of the [`Source`] is malformed, or if the text
    ///   and the named headers together exceed 64 MiB.
    #[doc(alias("nvrtcCompileProgram", "hiprtcCompileProgram", "clBuildProgram"))]
    pub fn compile(&self, source: impl Into<Source>) -> Result<Module> {
        crate::platform::profile::scope!("compile");
        let source = source.into();
        self.0.pools.trimming_if_short(|| Module::compile(self, source.clone()))
    }

    /// Loads compiled code as a [`Module`].
    ///
    /// | Backend | Formats |
    /// |---|---|
    /// | Any | What [`Module::binary`] returned on a device like this one |
    /// | CUDA | PTX, a cubin or a fatbin |
    /// | HIP | A code object, or a bundle of them |
    /// | OpenCL | A program binary |
    ///
    /// A binary may say less about its kernels' parameters than source does. [`Kernel::checks`](crate::Kernel::checks)
    /// tells how much of a launch can be checked.
    ///
    /// ```
    /// let device = gpu_runtime::Device::open_default()?;
    /// let compiled = device.compile("KERNEL void twice(GLOBAL float* x) { x[global_id(0)] *= 2; }")?;
    ///
    /// // SAFETY: the bytes come straight from the compiler.
    /// let loaded = unsafe { device.load_binary(compiled.binary())? };
    /// assert_eq!(loaded.kernel("twice")?.name(), "twice");
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`InvalidBinary`](crate::ErrorKind::InvalidBinary) if the bytes are in another format, are truncated, or are for
    /// another device.
    ///
    /// # Safety
    /// The bytes must be a compiler's unaltered output, because drivers trust them. On the host backend, this call runs
    /// the library's initialisers.
    #[doc(alias("cuModuleLoadData", "cuModuleLoadFatBinary", "cudaLibraryLoadData"))]
    #[doc(alias("hipModuleLoadData", "clCreateProgramWithBinary"))]
    pub unsafe fn load_binary(&self, bytes: &[u8]) -> Result<Module> {
        // SAFETY: the caller guarantees that a compiler made the bytes.
        self.0.pools.trimming_if_short(|| unsafe { Module::load(self, bytes) })
    }

    /// Waits for all the work submitted so far to every stream of this device, including streams that have been
    /// dropped.
    ///
    /// ```
    /// let device = gpu_runtime::Device::open_default()?;
    /// let stream = device.new_stream()?;
    /// let buffer = stream.zeros::<u8>(1 << 20)?;
    ///
    /// device.synchronize()?;
    /// assert!(stream.is_idle()?);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`DeviceLost`](crate::ErrorKind::DeviceLost) if a kernel has faulted.
    #[doc(alias("cudaDeviceSynchronize", "cuCtxSynchronize", "hipDeviceSynchronize"))]
    pub fn synchronize(&self) -> Result<()> {
        crate::platform::profile::scope!("synchronize");
        self.0.synchronize()
    }

    /// Returns how much device memory the pool holds, and how much of that is in use.
    ///
    /// ```
    /// let device = gpu_runtime::Device::builder().open()?;
    /// let buffer = device.stream().alloc::<u8>(1000)?;
    ///
    /// let stats = device.pool_stats()?;
    /// assert!(stats.used() >= 1000 && stats.reserved() >= stats.used());
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    #[doc(alias("cudaMemPoolGetAttribute", "cuMemPoolGetAttribute", "hipMemPoolGetAttribute"))]
    pub fn pool_stats(&self) -> Result<PoolStats> {
        process::check().map(|()| self.0.pools.device().stats())
    }

    /// Returns the pool's unused memory to the driver.
    ///
    /// It frees every driver allocation that holds no buffer, for every kind of memory, after waiting for the work on
    /// it. An [expandable pool](DeviceBuilder::expandable_pool) also unmaps its unused pages. The runtime does the same
    /// by itself before it reports that there is no memory for a buffer, a stream, a module or a graph.
    ///
    /// ```
    /// let device = gpu_runtime::Device::builder().open()?;
    /// drop(device.stream().alloc::<u8>(1 << 20)?);
    /// assert!(device.pool_stats()?.reserved() > 0);
    ///
    /// device.trim_pool()?;
    /// assert_eq!(device.pool_stats()?.reserved(), 0);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    #[doc(alias("cudaMemPoolTrimTo", "cuMemPoolTrimTo", "hipMemPoolTrimTo"))]
    pub fn trim_pool(&self) -> Result<()> {
        self.0.pools.trim()
    }

    /// Returns and clears the first error since the last call that had no caller to return to.
    ///
    /// Such an error comes from a drop, for example, or from a host function that panicked. Unlike `cudaGetLastError`,
    /// this does not repeat the errors of ordinary calls.
    #[doc(alias("cudaGetLastError", "hipGetLastError"))]
    pub fn take_error(&self) -> Option<Error> {
        self.0.driver.take_deferred()
    }

    /// Waits for all the device's work, drops this handle, and returns any error that a plain drop would hide.
    ///
    /// The device stays open while other clones, streams, buffers, events or kernels of it exist.
    ///
    /// # Errors
    /// The error of [`synchronize`](Self::synchronize), or else the one that [`take_error`](Self::take_error) would
    /// return.
    #[doc(alias("cuCtxDestroy", "cuDevicePrimaryCtxRelease", "clReleaseContext"))]
    pub fn close(self) -> Result<()> {
        let driver = self.0.driver.clone();
        let finished = self.synchronize();
        drop(self);
        finished.and(driver.take_deferred().map_or(Ok(()), Err))
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Device").field(&self.info().selector()).finish()
    }
}
