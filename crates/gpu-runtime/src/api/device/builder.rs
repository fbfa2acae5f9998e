//! Opening a private device with its own settings.

use std::fmt;
use std::sync::Arc;

use gpu_core::{Allocator, Backend, Copier, Result};

use super::Device;
use crate::driver::discovery::{self, BUILT_IN, Candidate, Chosen};
use crate::driver::{Driver, Routines, trust};
use crate::memory::Adaptor;
use crate::state::{DeviceSettings, DeviceState};
use crate::{FaultInjector, KernelCache};

type WrapAllocator = Box<dyn FnOnce(Arc<dyn Allocator>) -> Arc<dyn Allocator> + Send>;

/// Opens a [`Device`] that shares no pool, stream or buffer with any other.
///
/// ```
/// let device = gpu_runtime::Device::builder().pool_limit(1 << 30).transfer_threads(2).open()?;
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
}

impl DeviceBuilder {
    /// Names the device, as for [`Device::open`]. Without this it is the default one.
    pub fn select(mut self, selector: &str) -> Self {
        self.selector = Some(selector.to_owned());
        self
    }

    /// Looks for the device in `backend` alone: one of your own, or a wrapper around one of ours. The
    /// trait is in the `gpu-core` crate. A wrapper may report that a device can do less than it can, but not more.
    pub fn backend(mut self, backend: Arc<dyn Backend>) -> Self {
        self.backend = Some(backend);
        self
    }

    /// Replaces the routine from which the pool and the staging memory allocate. `wrap` is given the one
    /// that it replaces, so calls stack. The trait is in the `gpu-core` crate.
    pub fn allocator<A: Allocator>(
        mut self,
        wrap: impl FnOnce(Arc<dyn Allocator>) -> A + Send + 'static,
    ) -> Self {
        self.allocators.push(Box::new(|inner| Arc::new(wrap(inner))));
        self
    }

    /// Passes every copy through `copier`. The trait is in the `gpu-core` crate.
    pub fn copier(mut self, copier: impl Copier) -> Self {
        self.copier = Some(Arc::new(copier));
        self
    }

    /// Adds an [adaptor](crate::adaptors), behind those added before.
    pub fn adaptor(mut self, adaptor: Arc<dyn Adaptor>) -> Self {
        self.settings.adaptors.0.push(adaptor);
        self
    }

    /// Puts at least `bytes` of a known value on both sides of every buffer, to catch a kernel that
    /// writes past its ends. [`Buffer::check_guards`](crate::Buffer::check_guards) looks at them, and so
    /// does a drop, which then waits for the buffer's work and reports to [`Device::take_error`].
    pub fn guard_bytes(mut self, bytes: usize) -> Self {
        self.settings.guard_bytes = bytes;
        self
    }

    /// The most device memory that the pool may take from the driver. By default there is no limit.
    pub fn pool_limit(mut self, bytes: usize) -> Self {
        self.settings.pool_limit = Some(bytes);
        self
    }

    /// The most threads that work on one large copy, the caller's included: 12 by default. It is held between one and
    /// the number of CPUs that the process may use.
    pub fn transfer_threads(mut self, threads: usize) -> Self {
        self.settings.transfers.threads = Some(threads);
        self
    }

    /// The most pinned memory used for staging copies: 96 MiB by default, in steps of 4 MiB. With none,
    /// every copy from or to host memory goes straight to the driver, and waits for its stream.
    pub fn staging_limit(mut self, bytes: usize) -> Self {
        self.settings.transfers.staging_limit = Some(bytes);
        self
    }

    /// Whether large copies go through staging memory. By default they do unless the device's memory is
    /// the host's, or there is only one thread to copy with.
    pub fn stage_large_copies(mut self, stage: bool) -> Self {
        self.settings.transfers.stage_large_copies = Some(stage);
        self
    }

    /// Where compiled kernels are kept, in place of [the default](KernelCache).
    pub fn kernel_cache(mut self, cache: KernelCache) -> Self {
        self.settings.kernel_cache = Some(cache);
        self
    }

    /// Passes every call of the backend through `faults`.
    pub fn fault_injector(mut self, faults: &FaultInjector) -> Self {
        self.faults = Some(faults.clone());
        self
    }

    /// Opens the device.
    pub fn open(self) -> Result<Device> {
        let own =
            self.backend.clone().map(|backend| [Candidate::new(backend.name(), Some(backend))]);
        let candidates = own.as_ref().map_or(&BUILT_IN[..], |own| own);
        let chosen = match &self.selector {
            Some(selector) => discovery::choose(candidates, selector),
            None if own.is_some() => discovery::choose_best(candidates),
            None => discovery::choose_default(candidates),
        };
        self.open_chosen(chosen?)
    }

    pub(super) fn open_chosen(self, (backend, mut info): Chosen) -> Result<Device> {
        let context = match &self.faults {
            Some(faults) => faults.open(&*backend, &info.properties),
            None => backend.open(&info.properties),
        };
        let context = context.map_err(|error| error.with_backend(info.backend()))?;
        let mut true_backend = Some(info.backend());
        if self.backend.is_some() {
            let actual = context.describe_device().map_err(|it| it.with_backend(info.backend()))?;
            actual.iter().for_each(|(_, actual)| trust::restrict(&mut info.properties, actual));
            true_backend = actual.map(|(name, _)| name);
        }
        let default: Arc<dyn Allocator> = context.clone();
        let allocator = self.allocators.into_iter().fold(default, |inner, wrap| wrap(inner));
        let routines = Routines { allocator, copier: self.copier, context };
        let driver =
            Arc::new(Driver::new(info.backend(), true_backend, info.properties.clone(), routines));
        Ok(Device(Arc::new(DeviceState::new(driver, info, self.settings)?)))
    }
}

impl fmt::Debug for DeviceBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeviceBuilder").field("selector", &self.selector).finish_non_exhaustive()
    }
}
