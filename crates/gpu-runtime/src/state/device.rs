//! The state that all the streams and buffers of one open device share.

use std::sync::Arc;

use gpu_core::{Error, ErrorKind, Priority, Result};

use super::locals::Locals;
use super::settings::DeviceSettings;
use crate::compiler::KernelCache;
use crate::driver::{DeviceInfo, Driver};
use crate::memory::{AdaptorStack, Block, Extent, PoolSettings, Pools, ScratchSource, StreamCache};
use crate::order::{ExposedStreams, SweepSchedule, SyncPoint, Timeline};
use crate::platform::process;
use crate::platform::sync::Mutex;
use crate::platform::trace::WaitCause;
use crate::platform::type_map::TypeMap;
use crate::transfer::{TransferEngine, Transfers};

/// Dropping it waits for all the device's work, and then frees the device's memory.
pub(crate) struct DeviceState {
    pub(crate) driver: Arc<Driver>,
    pub(crate) info: DeviceInfo,
    pub(crate) kernel_cache: KernelCache,
    pub(crate) pools: Pools,
    pub(crate) transfer_engine: TransferEngine,
    pub(super) adaptors: AdaptorStack,
    /// The number of guard bytes on each side of every buffer.
    pub(super) guard_bytes: usize,
    /// The timeline of the stream that `Device::stream` returns. It stays open as long as the device.
    pub(crate) shared_timeline: Arc<Timeline>,
    pub(super) shared_cache: Arc<StreamCache>,
    pub(super) shared_locals: Locals,
    /// The tables of `Device::cached_module`, one for each type of key.
    pub(crate) module_tables: TypeMap,
    /// The timelines that are open, or that may have unfinished work.
    timelines: Mutex<Vec<Arc<Timeline>>>,
    timeline_sweeps: Mutex<SweepSchedule>,
}

impl DeviceState {
    pub(crate) fn new(
        driver: Arc<Driver>,
        info: DeviceInfo,
        settings: DeviceSettings,
    ) -> Result<Self> {
        let timeline = if settings.implicit_ordering {
            Timeline::open_implicit_shared(&driver)
        } else {
            Timeline::open(&driver, Priority::Normal, None)
        }?;
        let pool_settings = PoolSettings {
            limit: settings.pool_limit.unwrap_or(usize::MAX),
            // An overrun of one block of a chunk could land in another argument.
            is_off: settings.pool_is_off || driver.checks_kernels,
            is_expandable: settings.expandable_pool == Some(true),
            hides_chunks: timeline.is_null_stream(),
        };
        let pools = Pools::new(&driver, pool_settings);
        let kernel_cache = settings.kernel_cache.unwrap_or_default();
        let guard_bytes =
            settings.guard_bytes.unwrap_or(0).checked_next_multiple_of(pools.device().alignment());
        Ok(Self {
            transfer_engine: TransferEngine::new(
                driver.clone(),
                kernel_cache.clone(),
                &settings.transfers,
            ),
            adaptors: settings.adaptors,
            guard_bytes: guard_bytes.unwrap_or(usize::MAX),
            shared_timeline: timeline.clone(),
            shared_cache: pools.device().new_stream_cache(&timeline),
            shared_locals: Locals::default(),
            module_tables: TypeMap::default(),
            timelines: Mutex::new(vec![timeline]),
            timeline_sweeps: Mutex::default(),
            driver,
            info,
            kernel_cache,
            pools,
        })
    }

    /// Whether the device has adaptors or guard bytes, so that allocations must take the slow path.
    #[inline]
    pub(super) fn is_watched(&self) -> bool {
        !self.adaptors.0.is_empty() || self.guard_bytes > 0
    }

    /// It is `None` unless the device has implicit ordering.
    #[inline]
    pub(crate) fn exposed_streams(&self) -> Option<&Arc<ExposedStreams>> {
        self.shared_timeline.exposed_streams()
    }

    /// With implicit ordering, notes that a stream may get foreign work from now on. The earlier operations of other
    /// streams were not fenced with it, so it waits for them.
    pub(crate) fn expose(&self, timeline: &Arc<Timeline>) -> Result<()> {
        self.driver.check()?;
        if !timeline.expose() {
            return Ok(());
        }
        for tail in self.tails().iter().filter(|tail| !Arc::ptr_eq(&tail.timeline, timeline)) {
            timeline.wait_on_device(tail, WaitCause::ImplicitOrdering)?;
        }
        Ok(())
    }

    /// For implicit ordering: puts all the work so far on `block`, foreign work too, before any later work on it.
    #[inline(never)]
    pub(super) fn fence_reuse(&self, block: &Block) -> Result<()> {
        self.shared_timeline.fence_reuse(Extent::whole(block).access(true))
    }

    /// The transfer engine on the shared stream, for a copy that has no stream of its own.
    pub(crate) fn shared_stream_transfers(&self) -> Transfers<'_> {
        let scratch = ScratchSource { pools: &self.pools, cache: &self.shared_cache };
        self.transfer_engine.on(&self.shared_timeline, scratch)
    }

    /// Fails unless `device` is this device. `what` names the thing that belongs to `device`, for the message.
    #[inline]
    pub(crate) fn check_owns(&self, what: &str, device: &Self) -> Result<()> {
        if std::ptr::eq(self, device) { Ok(()) } else { Err(self.wrong_device(what, device)) }
    }

    #[cold]
    fn wrong_device(&self, what: &str, device: &Self) -> Error {
        let ours = self.info.selector();
        let theirs = device.info.selector();
        let which = if ours == theirs { "another opening of " } else { "" };
        Error::new(
            ErrorKind::WrongDevice,
            format!("{what} belongs to {which}{theirs}, and the stream to {ours}"),
        )
    }

    /// Waits for the work so far on every stream, including dropped ones, and with implicit ordering for foreign work.
    pub(crate) fn synchronize(&self) -> Result<()> {
        self.driver.check()?;
        if self.exposed_streams().is_some() {
            self.driver.wait_for_device()?;
            self.shared_timeline.wait_for_exposed_streams()?;
        }
        for tail in self.tails() {
            tail.wait()?;
            tail.timeline.retire();
        }
        self.forget_dead_timelines();
        Ok(())
    }

    fn tails(&self) -> Vec<SyncPoint> {
        self.timelines.lock().iter().map(Timeline::tail).collect()
    }

    /// Makes `synchronize` wait for a new timeline too.
    pub(super) fn add_timeline(&self, timeline: Arc<Timeline>) {
        let known = self.timelines.lock().len();
        if self.timeline_sweeps.lock().is_due(known, 0) {
            self.forget_dead_timelines();
        }
        self.timelines.lock().push(timeline);
    }

    /// A timeline is dead once it is closed and its work has finished.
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

impl Drop for DeviceState {
    fn drop(&mut self) {
        match self.synchronize() {
            Ok(()) => self.shared_locals.clear(&self.driver, || Ok(())),
            Err(error) => {
                self.driver.leak();
                self.driver.defer(error);
            }
        }
        self.shared_timeline.close();
        if let Some(exposed) = self.exposed_streams().filter(|_| process::is_running()) {
            exposed.clear();
        }
    }
}
