//! Layer 2: finding devices, and calling a backend.
//!
//! Every call into a backend goes through [`Driver`], which refuses it once the device is lost or the process is exiting.

mod backends;
pub(crate) mod capture;
pub(crate) mod discovery;
mod faults;
mod info;
mod rank;
mod selector;
pub(crate) mod trust;

use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use gpu_core::{
    Allocator, Context, Copier, Error, ErrorKind, Memory, MemoryKind, Properties, Result, Transfer,
};

pub use self::backends::DEFAULT_BACKEND;
pub(crate) use self::backends::compiled_in;
pub use self::discovery::{BackendInfo, backends, default_device};
pub use self::faults::FaultInjector;
pub use self::info::DeviceInfo;
#[cfg(fuzzing)]
pub(crate) use self::selector::Selector;
use crate::platform::process;
use crate::platform::sync::Mutex;
use crate::platform::trace::DeviceTrace;

/// An open backend context. Every handle made from it keeps it alive.
pub(crate) struct Driver {
    routines: ManuallyDrop<Routines>,
    pub(crate) backend: &'static str,
    /// The name of the backend that made the context, if it is known. It differs from `backend` if a user's wrapper
    /// reports another name.
    pub(crate) context_backend: Option<&'static str>,
    pub(crate) properties: Properties,
    /// The size of a page of the allocator's virtual memory, if it has that.
    pub(crate) page_size: Option<usize>,
    /// Whether the backend checks kernels as they run.
    pub(crate) checks_kernels: bool,
    pub(crate) trace: Option<Arc<DeviceTrace>>,
    compiler_identity: OnceLock<String>,
    pub(crate) open_queues: AtomicUsize,
    /// Each live `Pause` holds a clone, so the reference count shows whether there are any.
    pub(crate) pause_token: Arc<()>,
    /// The error with which the device was lost. Every later call returns it.
    lost: OnceLock<Error>,
    /// The first error that could not be returned to a caller, as in a drop. `Device::take_error` takes it.
    deferred: Mutex<Option<Error>>,
    leaked: AtomicBool,
}

/// The backend's context, and the allocator and the copier that the user may have put in front of it.
pub(crate) struct Routines {
    pub(crate) allocator: Arc<dyn Allocator>,
    pub(crate) copier: Option<Arc<dyn Copier>>,
    pub(crate) context: Arc<dyn Context>,
}

impl Driver {
    pub(crate) fn new(
        backend: &'static str,
        context_backend: Option<&'static str>,
        properties: Properties,
        routines: Routines,
    ) -> Self {
        let is_usable = |size: &usize| *size > 0 && size.is_multiple_of(Memory::ALIGNMENT);
        Self {
            page_size: routines.allocator.page_size().filter(is_usable),
            routines: ManuallyDrop::new(routines),
            backend,
            context_backend,
            properties,
            checks_kernels: false,
            trace: None,
            compiler_identity: OnceLock::new(),
            open_queues: AtomicUsize::new(0),
            pause_token: Arc::new(()),
            lost: OnceLock::new(),
            deferred: Mutex::new(None),
            leaked: AtomicBool::new(false),
        }
    }

    /// Puts the device's work into the trace under `name`, if there is a trace.
    pub(crate) fn start_tracing(&mut self, name: impl FnOnce() -> String) {
        self.trace = DeviceTrace::open(&self.routines.context, self.properties.kind, name);
    }

    /// Fails if the device is lost, or the process is exiting or is a forked child.
    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        if process::is_running() && self.lost.get().is_none() { Ok(()) } else { self.check_slow() }
    }

    #[cold]
    fn check_slow(&self) -> Result<()> {
        process::check()?;
        self.lost.get().map_or(Ok(()), |cause| Err(cause.clone()))
    }

    /// Calls the backend, unless `check` fails.
    #[inline]
    pub(crate) fn call<T>(&self, call: impl FnOnce(&dyn Context) -> Result<T>) -> Result<T> {
        self.check()?;
        self.call_even_if_lost(call)
    }

    /// Calls the backend even if `check` would fail. This is for a wait that must happen before borrowed host memory is
    /// returned to its user.
    #[inline]
    pub(crate) fn call_even_if_lost<T>(
        &self,
        call: impl FnOnce(&dyn Context) -> Result<T>,
    ) -> Result<T> {
        call(&*self.routines.context).map_err(|error| self.record_error(error))
    }

    /// Adds the backend's name to `error`, and remembers it if it is the first to say that the device is lost.
    #[cold]
    fn record_error(&self, error: Error) -> Error {
        let error = error.with_backend(self.backend);
        if matches!(error.kind(), ErrorKind::DeviceLost | ErrorKind::KernelFault) {
            self.lost.get_or_init(|| error).clone()
        } else {
            error
        }
    }

    /// Waits for all the work on the device, including other libraries'.
    pub(crate) fn wait_for_device(&self) -> Result<()> {
        self.call(|context| capture::outside(|| context.wait_for_device()))
    }

    /// Runs another library's code with the device current on this thread. An error that the library has left with the
    /// driver is returned too.
    pub(crate) fn with_device_current<T>(&self, library: impl FnOnce() -> Result<T>) -> Result<T> {
        /// Holds the token from `Context::bind` until that is undone, which a panic does too.
        struct Bound<'a>(&'a Driver, Option<usize>);
        impl Bound<'_> {
            fn unbind(&mut self) -> Result<()> {
                let Some(bound) = self.1.take() else { return Ok(()) };
                // SAFETY: this undoes the `bind` below, once, on the same thread.
                self.0.call_even_if_lost(|context| unsafe { context.unbind(bound) })
            }
        }
        impl Drop for Bound<'_> {
            fn drop(&mut self) {
                let _ = self.unbind();
            }
        }

        let mut bound = Bound(self, Some(self.call(|context| context.bind())?));
        let output = library()?;
        bound.unbind().map(|()| output)
    }

    /// Calls the backend from a destructor, which cannot return an error, and defers any failure.
    pub(crate) fn release(&self, call: impl FnOnce(&dyn Context) -> Result<()>) {
        if let Err(error) = self.call(call) {
            self.defer(error);
        }
    }

    /// Stores `error` for `Device::take_error`, unless an earlier one is waiting.
    pub(crate) fn defer(&self, error: Error) {
        if process::is_running() {
            self.deferred.lock().get_or_insert(error);
        }
    }

    pub(crate) fn take_deferred(&self) -> Option<Error> {
        if process::is_running() { self.deferred.lock().take() } else { None }
    }

    /// Makes sure that the context and its memory are never freed. This is for when work on them cannot be shown to
    /// have finished.
    pub(crate) fn leak(&self) {
        self.leaked.store(true, Relaxed);
    }

    pub(crate) fn is_leaked(&self) -> bool {
        self.leaked.load(Relaxed)
    }

    /// Identifies the compiler, for the kernel cache's key. A failure to find it may be transient, so only a success is
    /// cached.
    pub(crate) fn compiler_identity(&self) -> Option<&str> {
        if let Some(known) = self.compiler_identity.get() {
            return Some(known);
        }
        let found = self.routines.context.identity()?;
        Some(self.compiler_identity.get_or_init(|| found))
    }

    /// Whether any stream is paused by the user. During a pause, some drivers block a call that frees memory or loads a
    /// module.
    pub(crate) fn is_paused(&self) -> bool {
        Arc::strong_count(&self.pause_token) > 1
    }

    /// Whether memory of that kind is coarse-grained SVM, which the host must map to use.
    pub(crate) fn needs_map(&self, kind: MemoryKind) -> bool {
        self.properties.maps_managed_memory && kind == MemoryKind::Managed
    }

    pub(crate) fn has_copier(&self) -> bool {
        self.routines.copier.is_some()
    }

    pub(crate) fn pitch(&self, width: usize) -> usize {
        self.routines.allocator.pitch(width)
    }

    pub(crate) fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<Memory> {
        self.call_allocator(|allocator| allocator.allocate(kind, bytes))
    }

    /// Calls the allocator, unless `check` fails.
    pub(crate) fn call_allocator<T>(
        &self,
        call: impl FnOnce(&dyn Allocator) -> Result<T>,
    ) -> Result<T> {
        self.call(|_| call(&*self.routines.allocator))
    }

    /// Calls the allocator to give memory back, unless the driver is leaked, and defers any failure.
    pub(crate) fn release_memory(&self, call: impl FnOnce(&dyn Allocator) -> Result<()>) {
        if !self.is_leaked() {
            self.release(|_| call(&*self.routines.allocator));
        }
    }

    /// # Safety
    /// `memory` came from `allocate` and is not used again. Work on it has finished, or the driver is
    /// leaked.
    pub(crate) unsafe fn free(&self, memory: Memory) {
        // SAFETY: passed on to the caller.
        self.release_memory(|allocator| unsafe { allocator.free(memory) });
    }

    /// # Safety
    /// As for `Queues::copy`.
    #[inline]
    pub(crate) unsafe fn copy(&self, context: &dyn Context, transfer: &Transfer<'_>) -> Result<()> {
        // SAFETY: passed on to the caller, and to the copier, which promises an equivalent copy.
        unsafe {
            match &self.routines.copier {
                None => context.copy(transfer),
                Some(copier) => {
                    let mut transfer = *transfer;
                    transfer.raw_queue = context.raw_queue(transfer.queue);
                    copier.copy(&transfer, &|part| context.copy(part))
                }
            }
        }
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        if let Some(trace) = self.trace.as_ref().filter(|_| process::is_running()) {
            trace.close();
        }
        if self.check().is_ok() && !self.is_leaked() {
            // SAFETY: the field is not used again.
            unsafe { ManuallyDrop::drop(&mut self.routines) }
        }
    }
}
