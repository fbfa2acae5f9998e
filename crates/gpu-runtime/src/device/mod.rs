//! An open device.

mod builder;
mod discovery;
mod info;
mod rank;
mod selector;
mod trust;

use std::any::Any;
use std::fmt;
use std::sync::{Arc, Weak};

use gpu_core::{Error, ErrorKind, MemoryInfo, Priority, Result};

pub use self::builder::DeviceBuilder;
use self::discovery::{BUILT_IN, Chosen};
pub use self::discovery::{BackendInfo, backends, default_device};
pub use self::info::DeviceInfo;
#[cfg(fuzzing)]
pub(crate) use self::selector::Selector;
use crate::adaptors::Stack;
use crate::driver::Driver;
use crate::order::{SweepSchedule, Timeline};
use crate::pool::{Lane, PoolStats, Pools};
use crate::sync::Mutex;
use crate::transfer::{Route, Settings, Transfers};
use crate::{Module, Source, Stream, process};

/// A GPU, or the CPU standing in for one.
///
/// Clones are the same device, and compare equal. It closes when the last clone, stream, buffer, event
/// and kernel of it has been dropped, in any order; that last drop waits for unfinished work.
#[derive(Clone)]
pub struct Device(pub(crate) Arc<Core>);

pub(crate) struct Core {
    pub(crate) driver: Arc<Driver>,
    pub(crate) pools: Pools,
    pub(crate) adaptors: Stack,
    /// On each side of a buffer.
    pub(crate) guard_bytes: usize,
    pub(crate) transfers: Transfers,
    info: DeviceInfo,
    shared: (Arc<Timeline>, Arc<Lane>),
    /// Those that are open or have unfinished work.
    timelines: Mutex<Vec<Arc<Timeline>>>,
    timeline_sweeps: Mutex<SweepSchedule>,
}

impl Device {
    /// Opens the device that `GPU_RUNTIME_DEVICE` names, or else the first GPU, or else the first CPU.
    ///
    /// # Errors
    /// A backend with no driver or no device is passed over, and [`backends`] tells why. A driver that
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
    /// [`NoDevice`](ErrorKind::NoDevice), which lists the devices that exist.
    pub fn open(selector: &str) -> Result<Self> {
        Self::open_shared(discovery::choose(&BUILT_IN, selector)?)
    }

    /// Starts on a private device with its own settings.
    pub fn builder() -> DeviceBuilder {
        DeviceBuilder::default()
    }

    fn open_shared(chosen: Chosen) -> Result<Self> {
        static OPEN: Mutex<Vec<(String, Weak<Core>)>> = Mutex::new(Vec::new());
        let selector = chosen.1.selector().to_owned();
        let mut open = OPEN.lock();
        if let Some(core) =
            open.iter().find(|(name, _)| *name == selector).and_then(|(_, core)| core.upgrade())
        {
            return Ok(Self(core));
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
        let (timeline, lane) = self.0.shared.clone();
        Stream::shared(self.clone(), timeline, lane)
    }

    /// Makes a stream, whose work can overlap that of others.
    pub fn new_stream(&self) -> Result<Stream> {
        self.new_stream_with_priority(Priority::Normal)
    }

    /// Makes a stream of the given priority.
    pub fn new_stream_with_priority(&self, priority: Priority) -> Result<Stream> {
        let timeline =
            self.0.pools.trimming_if_short(|| Timeline::open(&self.0.driver, priority))?;
        Ok(self.stream_on(timeline, None))
    }

    pub(crate) fn stream_on(
        &self,
        timeline: Arc<Timeline>,
        foreign: Option<Box<dyn Any + Send + Sync>>,
    ) -> Stream {
        let lane = self.0.pools.device().open_lane(&timeline);
        let known = self.0.timelines.lock().len();
        if self.0.timeline_sweeps.lock().is_due(known, 0) {
            self.0.forget_dead_timelines();
        }
        self.0.timelines.lock().push(timeline.clone());
        Stream::owning(self.clone(), timeline, lane, foreign)
    }

    /// Compiles kernels, from text in portable C or from a [`Source`], or finds them in the
    /// [cache](crate::KernelCache). None of the code runs until a launch.
    ///
    /// CUDA loads a module only once the device is idle, so this blocks while any stream is [paused](Stream::pause).
    ///
    /// # Errors
    /// [`Compile`](ErrorKind::Compile) holds the compiler's log, with the lines numbered as in `source`.
    /// [`Unsupported`](ErrorKind::Unsupported) says that the backend's compiler is not installed, or does not
    /// take that language.
    pub fn compile(&self, source: impl Into<Source>) -> Result<Module> {
        crate::profile::scope!("compile");
        let source = source.into();
        self.0.pools.trimming_if_short(|| Module::compile(self, source.clone()))
    }

    /// Loads ready-made code: PTX, a cubin or a fatbin on CUDA, a code object or a bundle of them on HIP, a
    /// program binary on OpenCL, and on any backend what [`Module::binary`] gave for a device like this one.
    /// [`Kernel::checks`](crate::Kernel::checks) says how much of a launch can be checked.
    ///
    /// # Errors
    /// [`InvalidBinary`](ErrorKind::InvalidBinary) if it is of another sort, cut short or for another device.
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
        crate::profile::scope!("synchronize");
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

impl Core {
    fn new(
        driver: Arc<Driver>,
        info: DeviceInfo,
        pool_limit: usize,
        adaptors: Stack,
        guard_bytes: usize,
        settings: &Settings,
    ) -> Result<Self> {
        let timeline = Timeline::open(&driver, Priority::Normal)?;
        let pools = Pools::new(&driver, pool_limit);
        Ok(Self {
            transfers: Transfers::new(driver.clone(), settings),
            shared: (timeline.clone(), pools.device().open_lane(&timeline)),
            guard_bytes: guard_bytes
                .checked_next_multiple_of(pools.device().alignment())
                .unwrap_or(usize::MAX),
            adaptors,
            timelines: Mutex::new(vec![timeline]),
            timeline_sweeps: Mutex::default(),
            driver,
            pools,
            info,
        })
    }

    /// Whether allocations must take the slow path.
    #[inline]
    pub(crate) fn is_watched(&self) -> bool {
        !self.adaptors.0.is_empty() || self.guard_bytes > 0
    }

    pub(crate) fn shared_route(&self) -> Route<'_> {
        self.transfers.on(&self.shared.0)
    }

    /// Fails unless `what`, which belongs to `owner`, belongs to this device.
    #[inline]
    pub(crate) fn check_owns(&self, what: &str, owner: &Self) -> Result<()> {
        if std::ptr::eq(self, owner) { Ok(()) } else { Err(self.wrong_device(what, owner)) }
    }

    #[cold]
    fn wrong_device(&self, what: &str, owner: &Self) -> Error {
        let (ours, theirs) = (self.info.selector(), owner.info.selector());
        let which = if ours == theirs { "another opening of " } else { "" };
        Error::new(
            ErrorKind::WrongDevice,
            format!("{what} belongs to {which}{theirs}, and the stream to {ours}"),
        )
    }

    fn synchronize(&self) -> Result<()> {
        self.driver.check()?;
        let tails: Vec<_> = self.timelines.lock().iter().map(Timeline::tail).collect();
        for tail in tails {
            tail.wait()?;
            tail.timeline.retire();
        }
        self.forget_dead_timelines();
        Ok(())
    }

    fn forget_dead_timelines(&self) {
        let is_dead = |timeline: &mut Arc<Timeline>| {
            !timeline.is_open() && timeline.tail().poll().unwrap_or(false)
        };
        let mut timelines = self.timelines.lock();
        let dead: Vec<_> = timelines.extract_if(.., is_dead).collect();
        self.timeline_sweeps.lock().swept(timelines.len());
        drop(timelines);
        dead.iter().for_each(|timeline| timeline.retire());
    }
}

impl Drop for Core {
    fn drop(&mut self) {
        if let Err(error) = self.synchronize() {
            self.driver.leak();
            self.driver.defer(error);
        }
        self.shared.0.close();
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
