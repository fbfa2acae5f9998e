//! Implicit ordering: keeping the runtime's work in order with *foreign work*, which it is never told about.
//!
//! Foreign work can be on any *exposed* stream: the null stream, an adopted stream, or one whose raw handle the user
//! has taken. It may use any memory, so an operation is *fenced*: it waits for all the exposed streams, and they wait
//! for it. On CUDA and HIP the shared stream is the null stream and the others are blocking streams, so the driver does
//! most of that with no call.

use std::sync::Arc;

use gpu_core::{Context, EventKind, Priority, QueueHandle, Result};
use smallvec::SmallVec;

use super::{QueueKind, Timeline};
use crate::driver::Driver;
use crate::order::{Access, Work, chain};
use crate::platform::sync::Mutex;
use crate::platform::sync::atomic::Ordering::*;
use crate::platform::trace::WaitCause::ImplicitOrdering;

/// The exposed streams of one device. A stream that has been closed stays until its work has finished.
#[derive(Default)]
pub(crate) struct ExposedStreams(Mutex<Vec<Arc<Timeline>>>);

type Timelines = SmallVec<[Arc<Timeline>; 4]>;

impl ExposedStreams {
    /// Empties the list as the device closes. Its timelines refer to it, so they would otherwise never be dropped.
    pub(crate) fn clear(&self) {
        let timelines = std::mem::take(&mut *self.0.lock());
        drop(timelines);
    }

    fn all_but(&self, id: u64) -> Timelines {
        let is_dead = |it: &mut Arc<Timeline>| !it.is_open() && it.tail().is_finished();
        let mut list = self.0.lock();
        let dead: Timelines = list.extract_if(.., is_dead).collect();
        let all = list.iter().filter(|it| it.id != id).cloned().collect();
        drop(list);
        drop(dead);
        all
    }
}

impl Timeline {
    /// Opens the shared stream of a device that has implicit ordering.
    pub(crate) fn open_implicit_shared(driver: &Arc<Driver>) -> Result<Arc<Self>> {
        let exposed = Arc::<ExposedStreams>::default();
        let Some(null) = driver.call(|context| Ok(context.default_queue()))? else {
            return Self::open_implicit(driver, Priority::Normal, &exposed);
        };
        // HIP sets a device up at its first use, and starts threads then. That belongs to opening the device, which is
        // before a program replaces `malloc` with one that allocates from it.
        driver.call(|context| context.memory_info())?;
        let timeline = Self::new(driver, null, QueueKind::Null, Some(&exposed));
        timeline.expose();
        Ok(timeline)
    }

    /// Opens a stream whose operations are fenced.
    pub(crate) fn open_implicit(
        driver: &Arc<Driver>,
        priority: Priority,
        exposed: &Arc<ExposedStreams>,
    ) -> Result<Arc<Self>> {
        let (queue, kind) =
            driver.call(|context| match context.create_blocking_queue(priority)? {
                Some(queue) => Ok((queue, QueueKind::Blocking)),
                None => Ok((context.create_queue(priority)?, QueueKind::Fenced)),
            })?;
        Ok(Self::new(driver, queue, kind, Some(exposed)))
    }

    pub(crate) fn is_null_stream(&self) -> bool {
        self.kind == QueueKind::Null
    }

    /// It is `None` unless the device has implicit ordering.
    #[inline]
    pub(crate) fn exposed_streams(&self) -> Option<&Arc<ExposedStreams>> {
        self.exposed_streams.as_ref()
    }

    /// With implicit ordering, notes that the queue may get foreign work from now on. Returns whether that is new.
    pub(crate) fn expose(self: &Arc<Self>) -> bool {
        let Some(exposed) = &self.exposed_streams else { return false };
        let mut list = exposed.0.lock();
        let is_new = !list.iter().any(|it| it.id == self.id);
        if is_new {
            list.push(self.clone());
            self.has_foreign_work.store(true, Release);
        }
        is_new
    }

    /// Whether the queue is open, and may hold work that this timeline has not numbered.
    #[inline]
    pub(crate) fn has_foreign_work(&self) -> bool {
        self.has_foreign_work.load(Acquire)
    }

    /// Counts the foreign work that may be on the queue as one operation, so that a wait for the tail covers it.
    #[inline]
    pub(crate) fn count_foreign_work(&self) {
        if self.has_foreign_work() {
            self.count_foreign_work_under_lock(true);
        }
    }

    /// Counts the foreign work for the last time. The final event of a stream that closes then covers all of it.
    pub(super) fn end_foreign_work(&self) {
        if self.exposed_streams.is_some() {
            self.count_foreign_work_under_lock(false);
        }
    }

    fn count_foreign_work_under_lock(&self, more_may_come: bool) {
        let _state = self.submitting.lock();
        if self.has_foreign_work() {
            self.submitted.store(self.submitted.load(Relaxed) + 1, Release);
            self.has_foreign_work.store(more_may_come, Release);
        }
    }

    /// With implicit ordering, blocks until the work on every exposed stream has finished. The host calls it before it
    /// touches memory that foreign work can reach. This timeline must be open.
    #[inline]
    pub(crate) fn wait_for_exposed_streams(&self) -> Result<()> {
        if self.exposed_streams.is_none() {
            return Ok(());
        }
        self.driver.check()?;
        if self.has_foreign_work() {
            self.count_foreign_work();
            self.drain()?;
        }
        self.other_exposed_streams().iter().try_for_each(|other| {
            other.count_foreign_work();
            other.tail().wait()
        })
    }

    /// Submits an empty operation that writes a range as it changes hands. Foreign work on the old buffer, on any
    /// exposed stream, then comes before all work on the next one. This must be the shared stream.
    pub(crate) fn fence_reuse(self: &Arc<Self>, access: Access<'_>) -> Result<()> {
        let work = Work { accesses: &[access], ..Work::default() };
        let submitted = self.submit_unfenced(work, |context, queue| {
            let others = self.other_exposed_streams();
            self.fence(context, &others, true, || {
                // The driver orders two blocking streams only if something on the null stream comes between them.
                if self.is_null_stream() && others.len() > 1 {
                    // SAFETY: the queue is open, and nothing uses the event.
                    unsafe {
                        context.release_event(context.record_event(queue, EventKind::Plain)?)
                    }?;
                }
                Ok(())
            })
        });
        submitted.map(drop)
    }

    /// Whether `submit` must fence an operation that uses memory.
    #[inline]
    pub(super) fn is_fenced(&self) -> bool {
        self.exposed_streams.is_some() && self.kind != QueueKind::NonBlocking
    }

    /// Runs `enqueue` between fences with the exposed streams, other than the non-blocking ones.
    #[inline(never)]
    pub(super) fn enqueue_fenced(
        &self,
        context: &dyn Context,
        trusts_driver: bool,
        enqueue: impl FnOnce(&dyn Context, QueueHandle) -> Result<()>,
    ) -> Result<()> {
        let mut others = self.other_exposed_streams();
        others.retain(|other| other.kind != QueueKind::NonBlocking);
        self.fence(context, &others, trusts_driver, || enqueue(context, self.queue))
    }

    fn other_exposed_streams(&self) -> Timelines {
        self.exposed_streams.as_ref().map(|it| it.all_but(self.id)).unwrap_or_default()
    }

    /// Makes this queue wait for `others`, calls `enqueue`, and makes them wait for this queue. The caller holds this
    /// timeline's submit lock. Unless `trusts_driver` is set, the first waits are made even where the driver implies
    /// them.
    fn fence(
        &self,
        context: &dyn Context,
        others: &[Arc<Self>],
        trusts_driver: bool,
        enqueue: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        for other in
            others.iter().filter(|it| !(trusts_driver && it.is_open() && self.driver_orders(it)))
        {
            // SAFETY: both queues are open.
            let chained = other.while_open(|| unsafe { self.follow(context, other) })?;
            // The final event of a closed stream stands in for its queue.
            if !chained
                && let Some(event) = other.event_after(other.submitted.load(Acquire))?
                && !other.poll(&event)?
            {
                // SAFETY: this queue is open.
                unsafe { self.order_after(context, (other, event.seq), &event, ImplicitOrdering) }?;
            }
        }
        enqueue()?;
        for other in others.iter().filter(|it| !self.driver_orders(it)) {
            // SAFETY: both queues are open.
            other.while_open(|| unsafe { other.follow(context, self) })?;
        }
        Ok(())
    }

    /// Makes this queue's later work wait for all that is on `other` now.
    ///
    /// # Safety
    /// Both queues are open.
    unsafe fn follow(&self, context: &dyn Context, other: &Self) -> Result<()> {
        // SAFETY: passed on to the caller.
        let wait = || unsafe { chain(context, other.queue, self.queue) };
        self.traced_wait(context, (other, None), ImplicitOrdering, wait)
    }

    fn driver_orders(&self, other: &Self) -> bool {
        use QueueKind::{Blocking, Null};
        matches!((self.kind, other.kind), (Null, Blocking) | (Blocking, Null))
    }

    /// Calls `call` and keeps the queue open meanwhile. Returns `false`, with no call, if the queue is closed.
    fn while_open(&self, call: impl FnOnce() -> Result<()>) -> Result<bool> {
        let _events = self.events.lock();
        if self.is_open() { call().map(|()| true) } else { Ok(false) }
    }
}
