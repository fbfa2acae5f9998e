//! An open device.

mod builder;
mod foreign;

use std::fmt;
use std::sync::{Arc, Weak};

use gpu_core::{Error, MemoryInfo, Priority, Result};

pub use self::builder::DeviceBuilder;
use crate::driver::DeviceInfo;
use crate::driver::discovery::{self, BUILT_IN, Chosen};
use crate::memory::PoolStats;
use crate::order::Timeline;
use crate::platform::process;
use crate::platform::sync::Mutex;
use crate::state::DeviceState;
use crate::{Module, Source, Stream};

/// A GPU, or the CPU standing in for one.
///
/// Clones are the same device, and compare equal. It closes when the last clone, stream, buffer, event
/// and kernel of it has been dropped, in any order; that last drop waits for unfinished work.
#[derive(Clone)]
#[repr(transparent)]
pub struct Device(pub(crate) Arc<DeviceState>);

impl Device {
    /// Opens the device that `GPU_RUNTIME_DEVICE` names, or else the first GPU, or else the first CPU.
    ///
    /// # Errors
    /// A backend with no driver or no device is passed over, and [`backends`](crate::backends) tells why. A driver that
    /// is there but fails is an error.
    pub fn open_default() -> Result<Self> {
        Self::open_shared(discovery::choose_default(&BUILT_IN)?)
    }

    /// Opens a device by name, in any letter case. Opening it again gives the same device.
    ///
    /// | Selector | Device |
    /// |---|---|
    /// | `cuda:1`, `hip:0`, `opencl:0:1`, `host` | That one; for OpenCL, platform and device. With numbers left off, the backend's first. |
    /// | `gpu`, `cpu` | The first of that kind. |
    /// | `GPU-5f2c…`, `0000:3b:00.0` | The one with that UUID or PCI address. |
    /// | `local-rank` | One for each process that MPI, Slurm or torchrun started on this machine: the GPUs in turn, or else a CPU. |
    ///
    /// The last three rows may follow a backend's name and a colon.
    ///
    /// # Errors
    /// [`NoDevice`](crate::ErrorKind::NoDevice), which lists the devices that exist.
    pub fn open(selector: &str) -> Result<Self> {
        Self::open_shared(discovery::choose(&BUILT_IN, selector)?)
    }

    /// Starts on a private device with its own settings.
    pub fn builder() -> DeviceBuilder {
        DeviceBuilder::default()
    }

    /// Lends a device's state as a handle, for the `device` methods of streams and buffers.
    #[inline]
    pub(crate) fn from_state(state: &Arc<DeviceState>) -> &Self {
        // SAFETY: `Device` is a transparent wrapper of that type.
        unsafe { &*std::ptr::from_ref(state).cast::<Self>() }
    }

    fn open_shared(chosen: Chosen) -> Result<Self> {
        static OPEN: Mutex<Vec<(String, Weak<DeviceState>)>> = Mutex::new(Vec::new());
        let selector = chosen.1.selector().to_owned();
        let mut open = OPEN.lock();
        if let Some(state) =
            open.iter().find(|(name, _)| *name == selector).and_then(|(_, state)| state.upgrade())
        {
            return Ok(Self(state));
        }
        let device = Self::builder().open_chosen(chosen)?;
        open.retain(|(name, _)| *name != selector);
        open.push((selector, Arc::downgrade(&device.0)));
        Ok(device)
    }

    /// What the device is and what it can do.
    pub fn info(&self) -> &DeviceInfo {
        &self.0.info
    }

    /// How much memory the driver has free now. What the pool holds counts as taken.
    pub fn memory_info(&self) -> Result<MemoryInfo> {
        self.0.driver.call(|context| context.memory_info())
    }

    /// The device's shared stream.
    pub fn stream(&self) -> Stream {
        Stream::shared(self)
    }

    /// Makes a stream, whose work can overlap that of others.
    pub fn new_stream(&self) -> Result<Stream> {
        self.new_stream_with_priority(Priority::Normal)
    }

    /// Makes a stream of the given priority.
    pub fn new_stream_with_priority(&self, priority: Priority) -> Result<Stream> {
        let timeline =
            self.0.pools.trimming_if_short(|| Timeline::open(&self.0.driver, priority))?;
        Ok(Stream::open(self, timeline, None))
    }

    /// Compiles kernels, from text in portable C or from a [`Source`], or finds them in the
    /// [cache](crate::KernelCache). None of the code runs until a launch.
    ///
    /// CUDA loads a module only once the device is idle, so this blocks while any stream is [paused](Stream::pause).
    ///
    /// # Errors
    /// [`Compile`](crate::ErrorKind::Compile) holds the compiler's log, with the lines numbered as in `source`.
    /// [`Unsupported`](crate::ErrorKind::Unsupported) says that the backend's compiler is not installed, or does not
    /// take that language.
    pub fn compile(&self, source: impl Into<Source>) -> Result<Module> {
        crate::platform::profile::scope!("compile");
        let source = source.into();
        self.0.pools.trimming_if_short(|| Module::compile(self, source.clone()))
    }

    /// Loads ready-made code: PTX, a cubin or a fatbin on CUDA, a code object or a bundle of them on HIP, a
    /// program binary on OpenCL, and on any backend what [`Module::binary`] gave for a device like this one.
    /// [`Kernel::checks`](crate::Kernel::checks) says how much of a launch can be checked.
    ///
    /// # Errors
    /// [`InvalidBinary`](crate::ErrorKind::InvalidBinary) if it is of another sort, cut short or for another device.
    ///
    /// # Safety
    /// A compiler made the bytes, and they have not been altered: drivers trust them. On the host this runs
    /// the library's initialisers.
    pub unsafe fn load_binary(&self, bytes: &[u8]) -> Result<Module> {
        // SAFETY: passed on to the caller.
        self.0.pools.trimming_if_short(|| unsafe { Module::load(self, bytes) })
    }

    /// Waits for all the work so far on every stream of this device, dropped ones too.
    pub fn synchronize(&self) -> Result<()> {
        crate::platform::profile::scope!("synchronize");
        self.0.synchronize()
    }

    /// How much memory the pool holds.
    pub fn pool_stats(&self) -> Result<PoolStats> {
        process::check().map(|()| self.0.pools.device().stats())
    }

    /// Gives the pool's unused chunks, of every kind, back to the driver, waiting for work on them. The pool does this by
    /// itself before it reports that memory has run out, for a buffer, a stream, a module or a graph.
    pub fn trim_pool(&self) -> Result<()> {
        self.0.pools.trim()
    }

    /// Takes the first error that a drop has met since the last call.
    pub fn take_error(&self) -> Option<Error> {
        self.0.driver.take_deferred()
    }

    /// Waits for all work, lets go of this handle, and reports what dropping it would have kept silent.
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
