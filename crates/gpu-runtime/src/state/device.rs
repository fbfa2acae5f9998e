//! The state that all the streams and buffers of one open device share.

use std::sync::Arc;

use gpu_core::{Error, ErrorKind, Priority, Result};

use crate::compiler::KernelCache;
use crate::driver::{DeviceInfo, Driver};
use crate::memory::{AdaptorStack, Pools, ScratchSource, StreamCache};
use crate::order::{SweepSchedule, Timeline};
use crate::platform::sync::Mutex;
use crate::transfer::{TransferEngine, TransferSettings, Transfers};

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
    pub(super) shared_timeline: Arc<Timeline>,
    pub(super) shared_cache: Arc<StreamCache>,
    /// The timelines that are open, or that may have unfinished work.
    timelines: Mutex<Vec<Arc<Timeline>>>,
    timeline_sweeps: Mutex<SweepSchedule>,
}

/// The choices that the user made in a `DeviceBuilder`.
#[derive(Default)]
pub(crate) struct DeviceSettings {
    pub(crate) adaptors: AdaptorStack,
    pub(crate) guard_bytes: usize,
    pub(crate) pool_limit: Option<usize>,
    pub(crate) kernel_cache: Option<KernelCache>,
    pub(crate) transfers: TransferSettings,
}

impl DeviceState {
    pub(crate) fn new(
        driver: Arc<Driver>,
        info: DeviceInfo,
        settings: DeviceSettings,
    ) -> Result<Self> {
        let timeline = Timeline::open(&driver, Priority::Normal)?;
        let pools = Pools::new(&driver, settings.pool_limit.unwrap_or(usize::MAX));
        let kernel_cache = settings.kernel_cache.unwrap_or_default();
        let guard_bytes = settings.guard_bytes.checked_next_multiple_of(pools.device().alignment());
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

    /// Waits for the work so far on every stream, including dropped ones.
    pub(crate) fn synchronize(&self) -> Result<()> {
        self.driver.check()?;
        let tails: Vec<_> = self.timelines.lock().iter().map(Timeline::tail).collect();
        for tail in tails {
            tail.wait()?;
            tail.timeline.retire();
        }
        self.forget_dead_timelines();
        Ok(())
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
        if let Err(error) = self.synchronize() {
            self.driver.leak();
            self.driver.defer(error);
        }
        self.shared_timeline.close();
    }
}
