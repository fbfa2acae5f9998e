//! [`DeviceBuilder`], which opens a private device with its own settings.

use std::fmt;
use std::sync::{Arc, Once};

use gpu_core::{Allocator, Backend, Copier, Error, ErrorKind, Result};

use super::Device;
use crate::driver::discovery::{self, BUILT_IN, Candidate, Chosen};
use crate::driver::{DeviceInfo, Driver, Routines, trust};
use crate::memory::Adaptor;
use crate::platform::environment;
use crate::state::{DeviceSettings, DeviceState};
use crate::{FaultInjector, KernelCache};

type WrapAllocator = Box<dyn FnOnce(Arc<dyn Allocator>) -> Arc<dyn Allocator> + Send>;

/// Opens a private [`Device`] with its own settings.
///
/// The device shares no pool, stream or buffer with any other `Device`, even one on the same GPU.
///
/// A setting that is not made here is taken from the environment, as it is for [`Device::open`]. A size is in bytes, or
/// has a unit such as `M` or `GiB`, which is a power of 1024.
///
/// | Variable | Effect |
/// |---|---|
/// | `GPU_RUNTIME_POOL_LIMIT` | [`pool_limit`](Self::pool_limit) |
/// | `GPU_RUNTIME_TRANSFER_THREADS` | [`transfer_threads`](Self::transfer_threads) |
/// | `GPU_RUNTIME_STAGING_LIMIT` | [`staging_limit`](Self::staging_limit) |
/// | `GPU_RUNTIME_GUARD_BYTES` | [`guard_bytes`](Self::guard_bytes) |
/// | `GPU_RUNTIME_CHECK=1` | [`check_kernels`](Self::check_kernels) |
/// | `GPU_RUNTIME_POOL=expandable` | [`expandable_pool`](Self::expandable_pool) |
/// | `GPU_RUNTIME_POOL=off` | Gives each buffer a driver allocation of its own, so that a memory checker sees overruns. Dropping a buffer then waits for its work. |
///
/// ```
/// use gpu_runtime::{Device, ErrorKind};
///
/// let device = Device::builder().pool_limit(64 << 20).transfer_threads(2).open()?;
/// assert_ne!(device, Device::open_default()?);
///
/// let too_large = device.stream().alloc::<u8>(65 << 20);
/// assert_eq!(too_large.unwrap_err().kind(), ErrorKind::OutOfMemory);
/// # Ok::<(), gpu_runtime::Error>(())
/// ```
#[derive(Default)]
#[must_use]
pub struct DeviceBuilder {
    selector: Option<String>,
    backend: Option<Arc<dyn Backend>>,
    allocators: Vec<WrapAllocator>,
    copier: Option<Arc<dyn Copier>>,
    settings: DeviceSettings,
    faults: Option<FaultInjector>,
    checks_kernels: Option<bool>,
}

impl DeviceBuilder {
    /// Chooses the device, with a selector as for [`Device::open`].
    ///
    /// Without this, the builder opens [the default device](Device::open_default).
    pub fn select(mut self, selector: &str) -> Self {
        self.selector = Some(selector.to_owned());
        self
    }

    /// Looks for the device only in `backend`, which is your own or a wrapper around a built-in one.
    ///
    /// A wrapper may report fewer capabilities than the device has, but not more. The trait is in the `gpu-core` crate.
    pub fn backend(mut self, backend: Arc<dyn Backend>) -> Self {
        self.backend = Some(backend);
        self
    }

    /// Replaces the allocator from which the pool and the staging buffers get their memory.
    ///
    /// `wrap` receives the allocator that it replaces, so you can call this several times to stack allocators. The
    /// trait is in the `gpu-core` crate. The device then has no [virtual memory](Device::has_virtual_memory), unless
    /// your allocator implements that too.
    pub fn allocator<A: Allocator>(
        mut self,
        wrap: impl FnOnce(Arc<dyn Allocator>) -> A + Send + 'static,
    ) -> Self {
        self.allocators.push(Box::new(|inner| Arc::new(wrap(inner))));
        self
    }

    /// Passes every copy that would reach the driver through `copier`.
    ///
    /// The trait is in the `gpu-core` crate.
    pub fn copier(mut self, copier: impl Copier) -> Self {
        self.copier = Some(Arc::new(copier));
        self
    }

    /// Adds an [adaptor](crate::adaptors), which is notified whenever a buffer is allocated or freed.
    ///
    /// An allocation reaches the adaptors in the order in which they were added.
    pub fn adaptor(mut self, adaptor: Arc<dyn Adaptor>) -> Self {
        self.settings.adaptors.0.push(adaptor);
        self
    }

    /// Puts at least `bytes` of a known value on both sides of every buffer, to detect writes past its ends.
    ///
    /// [`Buffer::check_guards`](crate::Buffer::check_guards) checks the guard bytes. Dropping a buffer checks them too,
    /// so the drop waits for the buffer's work, and reports any change through [`Device::take_error`].
    pub fn guard_bytes(mut self, bytes: usize) -> Self {
        self.settings.guard_bytes = Some(bytes);
        self
    }

    /// Sets whether kernels are checked for bugs as they run, which only the host backend on Linux can do. The default
    /// is `false`.
    ///
    /// The checks find accesses out of bounds, writes through `const`, misaligned addresses, divisions by zero, invalid
    /// shifts, failed assertions, barriers that only some items reach, races on shared memory, and reads of unwritten
    /// shared memory. The first bug stops the kernel, and the next wait returns it as a
    /// [`KernelFault`](crate::ErrorKind::KernelFault). Kernels run many times slower, and the pool is off.
    ///
    /// With this setting the default device is the host. On a device that cannot check, [`open`](Self::open) fails with
    /// [`Unsupported`](crate::ErrorKind::Unsupported), whereas `GPU_RUNTIME_CHECK=1` only prints a warning.
    ///
    /// ```
    /// use gpu_runtime::{Device, ErrorKind, Grid};
    ///
    /// # if !cfg!(target_os = "linux") { return Ok(()) }
    /// let device = Device::builder().select("host").check_kernels(true).open()?;
    /// let stream = device.stream();
    /// let kernel = device.compile("KERNEL void k(GLOBAL float* x) { x[local_id(0)] = 1; }")?.kernel("k")?;
    /// let mut x = stream.zeros::<f32>(3)?;
    ///
    /// // SAFETY: the last item's write is out of bounds, and the checks stop it.
    /// unsafe { stream.launch(&kernel, Grid::new([1], [4]), (&mut x,))? };
    /// let error = stream.synchronize().unwrap_err();
    /// assert_eq!((error.kind(), error.name()), (ErrorKind::KernelFault, Some("OUT_OF_BOUNDS")));
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    #[doc(alias("compute-sanitizer", "memcheck", "racecheck", "synccheck"))]
    pub fn check_kernels(mut self, check: bool) -> Self {
        self.checks_kernels = Some(check);
        self
    }

    /// Sets whether the device's work is ordered with work that the runtime is not told about, such as a kernel that is
    /// launched with `<<<…>>>`. The default is `false`, and such work then needs a [foreign
    /// call](crate::Stream::foreign).
    ///
    /// The other work may be on CUDA's or HIP's null stream, on the [raw handle](crate::Stream::raw_stream) of any
    /// stream, or on an [adopted stream](Device::adopt_stream). With this setting:
    ///
    /// - Every copy, fill and launch runs after the work that is on those streams, and before their later work.
    /// - A dropped buffer's memory is used again only after that work. The drop still does not wait.
    /// - Guards, loans and [`Device::synchronize`] wait for that work.
    /// - On CUDA and HIP, [`Device::stream`] is the null stream itself, and other streams are blocking streams. The
    ///   device becomes [current](Device::make_current) on the opening thread, unless that has chosen another.
    ///
    /// So less work overlaps, and a [pause](crate::Stream::pause) of one stream can hold up the others. For overlap,
    /// use [non-blocking streams](Device::new_non_blocking_stream). The setting has no effect on the host backend.
    #[doc(alias("cudaStreamLegacy", "null stream", "default stream"))]
    pub fn implicit_ordering(mut self, implicit: bool) -> Self {
        self.settings.implicit_ordering = implicit;
        self
    }

    /// Limits the device memory that the pool may allocate from the driver. By default there is no limit.
    pub fn pool_limit(mut self, bytes: usize) -> Self {
        self.settings.pool_limit = Some(bytes);
        self
    }

    /// Sets whether the pool keeps buffers of over 512 KiB in a reserved range of addresses, whose pages it maps as they
    /// are needed. The default is `false`.
    ///
    /// A program whose buffers keep changing in size then needs less memory, and a [trim](Device::trim_pool) can give back
    /// the pages between live buffers. But `cudaIpcGetMemHandle` refuses such memory, and so may MPI.
    ///
    /// The setting has no effect on a device that lacks [virtual memory](Device::has_virtual_memory).
    #[doc(alias("expandable_segments", "cuMemMap", "fragmentation"))]
    pub fn expandable_pool(mut self, expandable: bool) -> Self {
        self.settings.expandable_pool = Some(expandable);
        self
    }

    /// Limits the number of threads that work on one large copy, including the calling thread.
    ///
    /// The default is 12, and 16 for a read of a file. The number is clamped between one and the number of CPUs that
    /// the process may use.
    pub fn transfer_threads(mut self, threads: usize) -> Self {
        self.settings.transfers.threads = Some(threads);
        self
    }

    /// Sets whether a copy's helper threads run only on CPUs that other work leaves idle. The default is `false`.
    ///
    /// Copies are then slower on a busy machine, and do not slow its other threads and processes. The load is read
    /// from `/proc`, so the setting has an effect only on Linux.
    pub fn idle_cpus_only(mut self, only: bool) -> Self {
        self.settings.transfers.idle_cpus_only = only;
        self
    }

    /// Limits the pinned memory that is used to stage copies.
    ///
    /// The default is 96 MiB, and the limit is rounded down to a multiple of 4 MiB. With no staging memory, every copy
    /// from or to host memory goes straight to the driver, and waits for its stream.
    pub fn staging_limit(mut self, bytes: usize) -> Self {
        self.settings.transfers.staging_limit = Some(bytes);
        self
    }

    /// Sets whether large copies go through pinned staging memory.
    ///
    /// By default they do, unless the device shares the host's memory or there is only one thread to copy with.
    pub fn stage_large_copies(mut self, stage: bool) -> Self {
        self.settings.transfers.stage_large_copies = Some(stage);
        self
    }

    /// Sets where compiled kernels are cached, instead of [the default](KernelCache).
    pub fn kernel_cache(mut self, cache: KernelCache) -> Self {
        self.settings.kernel_cache = Some(cache);
        self
    }

    /// Passes every call to the backend through `faults`, so that a test can make the call fail.
    pub fn fault_injector(mut self, faults: &FaultInjector) -> Self {
        self.faults = Some(faults.clone());
        self
    }

    /// Opens a new device with these settings.
    ///
    /// # Errors
    /// The same as for [`Device::open`], or for [`Device::open_default`] if there is no selector. It is
    /// [`InvalidValue`](crate::ErrorKind::InvalidValue) if one of the environment variables has a bad value.
    pub fn open(self) -> Result<Device> {
        let custom =
            self.backend.clone().map(|backend| [Candidate::new(backend.name(), Some(backend))]);
        let candidates = custom.as_ref().map_or(&BUILT_IN[..], |custom| custom);
        let chosen = match &self.selector {
            Some(selector) => discovery::choose(candidates, selector),
            None if custom.is_some() => discovery::choose_best(candidates),
            None => discovery::choose_default(candidates, self.wants_checks()?),
        };
        self.open_chosen(chosen?)
    }

    pub(super) fn open_chosen(mut self, (backend, mut info): Chosen) -> Result<Device> {
        self.settings.fill_from_environment()?;
        let checked = self.checked_backend(&*backend, &info)?;
        let checks_kernels = checked.is_some();
        let backend = checked.unwrap_or(backend);
        let context = match &self.faults {
            Some(faults) => faults.open(&*backend, &info.properties),
            None => backend.open(&info.properties),
        };
        let context = context.map_err(|error| error.with_backend(info.backend()))?;
        let mut context_backend = Some(info.backend());
        if self.backend.is_some() {
            // A user's backend may misreport the device, so the open context is asked what it really is.
            let actual = context.describe_device().map_err(|it| it.with_backend(info.backend()))?;
            if let Some((_, properties)) = &actual {
                trust::restrict(&mut info.properties, properties);
            }
            context_backend = actual.map(|(name, _)| name);
        }
        let default: Arc<dyn Allocator> = context.clone();
        let allocator = self.allocators.into_iter().fold(default, |inner, wrap| wrap(inner));
        let routines = Routines { allocator, copier: self.copier, context };
        let mut driver =
            Driver::new(info.backend(), context_backend, info.properties.clone(), routines);
        driver.checks_kernels = checks_kernels;
        driver.start_tracing(|| info.to_string());
        let device = Device(Arc::new(DeviceState::new(Arc::new(driver), info, self.settings)?));
        #[cfg(target_os = "linux")]
        crate::state::finish_before_exit(&device.0);
        if device.0.exposed_streams().is_some() {
            device.make_current_if_none_is()?;
        }
        Ok(device)
    }

    fn wants_checks(&self) -> Result<bool> {
        self.checks_kernels.map_or_else(environment::asks_for_checks, Ok)
    }

    /// Returns the backend to use in place of `backend`, if kernels are to be checked and it can do that.
    fn checked_backend(
        &self,
        backend: &dyn Backend,
        info: &DeviceInfo,
    ) -> Result<Option<Arc<dyn Backend>>> {
        static WARNING: Once = Once::new();
        if !self.wants_checks()? {
            return Ok(None);
        }
        let checked = backend.with_checked_kernels();
        if checked.is_none() {
            let problem = format!(
                "kernels on {} are not checked, since only the host backend on Linux can do that",
                info.selector()
            );
            if self.checks_kernels.is_some() {
                return Err(Error::new(ErrorKind::Unsupported, problem).with_hint("select `host`"));
            }
            WARNING.call_once(|| environment::warn(format_args!("GPU_RUNTIME_CHECK: {problem}")));
        }
        Ok(checked)
    }
}

impl fmt::Debug for DeviceBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeviceBuilder").field("selector", &self.selector).finish_non_exhaustive()
    }
}
