//! A stream's numbered operations, and the submit path that they all take.
//!
//! `docs/architecture.md` gives the order in which locks are taken. Asking another timeline for an event never takes
//! that timeline's submit lock, so two streams cannot deadlock each other.

mod events;
mod implicit;
mod traced;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::{self, ThreadId};

use gpu_core::{Context, Error, ErrorKind, Priority, QueueHandle, Result};
use smallvec::SmallVec;

use self::events::Events;
pub(crate) use self::implicit::ExposedStreams;
use super::held::Held;
use super::{
    Access, AccessTracker, Clock, RecordedEvent, SweepSchedule, Use, Watcher, Work, in_use,
};
use crate::driver::Driver;
use crate::platform::process;
use crate::platform::sync::Mutex;
use crate::platform::sync::atomic::{AtomicBool, AtomicU64, Ordering::*};
use crate::platform::trace::{StreamTrace, WaitCause};

/// Once a timeline has this many events or held resources, adding one first polls for finished work.
const POLL_AFTER: usize = 32;
/// A timeline that has waited for fewer others than this does not sweep the finished ones out of its list.
const MIN_WAITS_TO_SWEEP: usize = 4;

/// The operations of one stream, numbered from 1. Blocks refer to it, so it can outlive its stream. Closing it records
/// a final event, through which its work can still be waited for.
pub(crate) struct Timeline {
    id: u64,
    driver: Arc<Driver>,
    queue: QueueHandle,
    /// The sequence number of the last operation that has been enqueued.
    submitted: AtomicU64,
    /// Every operation up to this one is known to have finished.
    finished: AtomicU64,
    /// The submit lock.
    submitting: Mutex<Submitting>,
    events: Mutex<Events>,
    /// Whether `events` may have entries. It lets a wait skip that lock.
    has_events: AtomicBool,
    /// Whether resources may be held. It lets a wait skip the submit lock.
    holds: AtomicBool,
    /// Set once the queue is released. It changes only under the lock of `events`.
    closed: AtomicBool,
    /// Each watcher has its own thread. So a callback may wait for a future, and neither can delay a host function.
    pub(crate) wakers: Watcher,
    pub(crate) callbacks: Watcher,
    pub(crate) host_functions: Watcher,
    /// Drops the values that host functions captured.
    pub(crate) cleanups: Watcher,
    kind: QueueKind,
    /// Set if the device has implicit ordering.
    exposed_streams: Option<Arc<ExposedStreams>>,
    has_foreign_work: AtomicBool,
    trace: Option<Box<StreamTrace>>,
}

/// Whose the queue is, and how it is ordered with other queues.
#[derive(Clone, Copy, PartialEq, Eq)]
enum QueueKind {
    /// The runtime's own, with no implicit ordering of its operations.
    NonBlocking,
    /// The runtime's own, which the driver orders with the null stream.
    Blocking,
    /// The runtime's own, with implicit ordering on a driver that has no blocking streams.
    Fenced,
    /// The driver's null stream.
    Null,
    /// Another library's.
    Adopted,
    /// Another library's, for the length of one call on this thread. The handle may mean another queue on another
    /// thread, so no other thread may record an event on it.
    Borrowed(ThreadId),
}

#[derive(Default)]
struct Submitting {
    /// For each other timeline, the latest operation that this one has been made to wait for.
    waited_for: BTreeMap<u64, SyncPoint>,
    waited_for_sweeps: SweepSchedule,
    held: Held,
}

/// One operation of a timeline, which can be polled or waited for.
#[derive(Clone)]
pub(crate) struct SyncPoint {
    pub(crate) timeline: Arc<Timeline>,
    pub(crate) seq: u64,
}

impl Clock for Arc<Timeline> {
    #[inline]
    fn id(&self) -> u64 {
        self.id
    }

    #[inline]
    fn finished(&self) -> u64 {
        self.finished.load(Acquire)
    }
}

impl From<&Use<Arc<Timeline>>> for SyncPoint {
    fn from(earlier: &Use<Arc<Timeline>>) -> Self {
        Self { timeline: earlier.clock.clone(), seq: earlier.seq }
    }
}

impl SyncPoint {
    /// It does not ask the driver, so it may return `false` for an operation that has just finished.
    #[inline]
    pub(crate) fn is_finished(&self) -> bool {
        self.timeline.finished() >= self.seq
    }

    pub(crate) fn poll(&self) -> Result<bool> {
        match self.timeline.event_after(self.seq) {
            Ok(Some(event)) => self.timeline.poll(&event),
            Ok(None) => Ok(true),
            Err(error) if error.kind() == ErrorKind::NotReady => Ok(false),
            Err(error) => Err(error),
        }
    }

    pub(crate) fn wait(&self) -> Result<()> {
        self.timeline.event_after(self.seq)?.map_or(Ok(()), |event| self.timeline.wait(&event))
    }
}

impl Timeline {
    /// Opens a stream whose operations are not fenced. `exposed` is set if the device has implicit ordering.
    pub(crate) fn open(
        driver: &Arc<Driver>,
        priority: Priority,
        exposed: Option<&Arc<ExposedStreams>>,
    ) -> Result<Arc<Self>> {
        let queue = driver.call(|context| context.create_queue(priority))?;
        Ok(Self::new(driver, queue, QueueKind::NonBlocking, exposed))
    }

    /// # Safety
    /// As for `Interop::adopt_queue`.
    pub(crate) unsafe fn adopt(
        driver: &Arc<Driver>,
        raw: usize,
        exposed: Option<&Arc<ExposedStreams>>,
    ) -> Result<Arc<Self>> {
        // SAFETY: passed on to the caller.
        let queue = driver.call(|context| unsafe { context.adopt_queue(raw) })?;
        Ok(Self::new(driver, queue, QueueKind::Adopted, exposed))
    }

    /// Takes another library's queue for one call. The calling thread must close the result.
    ///
    /// # Safety
    /// As for `Interop::adopt_queue`.
    pub(crate) unsafe fn borrow(driver: &Arc<Driver>, raw: usize) -> Result<Arc<Self>> {
        // SAFETY: passed on to the caller.
        let queue = driver.call(|context| unsafe { context.adopt_queue_on_this_thread(raw) })?;
        Ok(Self::new(driver, queue, QueueKind::Borrowed(thread::current().id()), None))
    }

    #[inline]
    pub(crate) fn is_borrowed(&self) -> bool {
        matches!(self.kind, QueueKind::Borrowed(_))
    }

    fn is_borrowed_by_another_thread(&self) -> bool {
        matches!(self.kind, QueueKind::Borrowed(borrower) if borrower != thread::current().id())
    }

    fn new(
        driver: &Arc<Driver>,
        queue: QueueHandle,
        kind: QueueKind,
        exposed: Option<&Arc<ExposedStreams>>,
    ) -> Arc<Self> {
        static NEXT_ID: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(1);
        driver.open_queues.fetch_add(1, Relaxed);
        let id = NEXT_ID.fetch_add(1, Relaxed);
        let trace = driver.trace.as_ref().map(|device| match kind {
            QueueKind::Borrowed(_) => device.borrowed_stream(queue.0),
            _ => device.stream(id),
        });
        Arc::new(Self {
            id,
            trace: trace.map(Box::new),
            driver: driver.clone(),
            queue,
            submitted: AtomicU64::new(0),
            finished: AtomicU64::new(0),
            submitting: Mutex::default(),
            events: Mutex::default(),
            has_events: false.into(),
            holds: false.into(),
            closed: false.into(),
            wakers: Watcher::default(),
            callbacks: Watcher::default(),
            host_functions: Watcher::default(),
            cleanups: Watcher::default(),
            kind,
            exposed_streams: exposed.cloned(),
            has_foreign_work: (kind == QueueKind::Adopted).into(),
        })
    }

    #[inline]
    pub(crate) fn driver(&self) -> &Driver {
        &self.driver
    }

    /// The handle is valid only while the stream is open.
    pub(crate) fn queue(&self) -> QueueHandle {
        self.queue
    }

    /// The last operation that has been submitted.
    pub(crate) fn tail(self: &Arc<Self>) -> SyncPoint {
        SyncPoint { timeline: self.clone(), seq: self.submitted.load(Acquire) }
    }

    /// The submit path, which every operation takes. It returns the operation's sequence number.
    ///
    /// 1. It makes the queue wait for other streams' unfinished uses that conflict with `work`.
    /// 2. It calls `enqueue`, which calls the backend. With implicit ordering, it fences work that uses memory.
    /// 3. It records the operation in the access tracker of each block that it uses.
    #[inline]
    pub(crate) fn submit(
        self: &Arc<Self>,
        work: Work<'_>,
        enqueue: impl FnOnce(&dyn Context, QueueHandle) -> Result<()>,
    ) -> Result<u64> {
        let is_fenced = self.is_fenced() && !work.accesses.is_empty();
        let trusts_driver = !work.reads_host_memory;
        self.submit_unfenced(work, |context, queue| {
            if is_fenced {
                self.enqueue_fenced(context, trusts_driver, enqueue)
            } else {
                enqueue(context, queue)
            }
        })
    }

    #[inline]
    fn submit_unfenced(
        self: &Arc<Self>,
        work: Work<'_>,
        enqueue: impl FnOnce(&dyn Context, QueueHandle) -> Result<()>,
    ) -> Result<u64> {
        process::check()?;
        let mut state = self.submitting.lock();
        self.check_open()?;
        let trackers = || work.accesses.iter().map(|access| access.tracker);
        let alias_locks = trackers()
            .any(AccessTracker::is_aliased)
            .then(|| AccessTracker::lock_aliased(trackers()));
        let seq = self.submitted.load(Relaxed) + 1;
        // Fast path: an access that repeats this stream's last one is recorded now, which saves locking its tracker
        // twice. No conflicting submit can see it early, because the range is borrowed or its alias lock is held.
        let renews = |it: &&Access<'_>| it.tracker.lock().renew(self.id, seq, &it.range, it.write);
        let rest = &work.accesses[work.accesses.iter().take_while(renews).count()..];
        let mut record_on_drop =
            RecordOnDrop { timeline: self, state: &mut state, work: &work, accesses: &[], seq };
        if !rest.is_empty() {
            self.order_after_conflicts(record_on_drop.state, rest)?;
            record_on_drop.accesses = rest;
        }
        self.driver.call(|context| enqueue(context, self.queue))?;
        drop(record_on_drop);
        drop(alias_locks);
        let holds_many = state.held.len() > POLL_AFTER;
        drop(state);
        if holds_many {
            // An error here means that the device has failed, which the next wait reports.
            let _ = self.event_after(seq).and_then(|_| self.poll_oldest());
            self.retire();
        }
        Ok(seq)
    }

    /// Makes the queue wait for each unfinished use by another stream that conflicts with `accesses`.
    fn order_after_conflicts(
        self: &Arc<Self>,
        state: &mut Submitting,
        accesses: &[Access<'_>],
    ) -> Result<()> {
        let mut needed: SmallVec<[(SyncPoint, WaitCause); 2]> = SmallVec::new();
        let mut to_poll: Vec<SyncPoint> = Vec::new();
        let mut straddled = None;
        let alone = self.driver.open_queues.load(Relaxed) == 1;
        for access in accesses {
            let usage = access.tracker.lock();
            if usage.conflicts_with_host(&access.range, access.write) {
                return Err(in_use());
            }
            let conflicts = usage.conflicts(access.range.clone(), access.write);
            for earlier in conflicts.filter(|it| it.clock.id != self.id) {
                let point = || SyncPoint::from(earlier);
                if !state.has_waited_for(earlier.clock.id, earlier.seq) {
                    let overlap = earlier.range.start.max(access.range.start)
                        ..earlier.range.end.min(access.range.end);
                    let cause = WaitCause::Conflict {
                        bytes: overlap.len(),
                        writes: access.write,
                        other_writes: earlier.write,
                    };
                    needed.push((point(), cause));
                } else if usage.is_indexed() && !access.write {
                    to_poll.push(point());
                }
            }
            if !alone {
                straddled = straddled.max(usage.straddled(&access.range, self.id));
            }
        }
        // A read does not remove earlier writes from a tracker. So that later reads need not go through these writes
        // again, find out now whether they have finished.
        to_poll.iter().try_for_each(|point| point.poll().map(drop))?;
        // An earlier operation of this stream used a wider range than this one does. Another stream may use the rest of
        // that range, and must then wait for the earlier operation alone. So record an event between the two.
        if let Some(seq) = straddled.filter(|&seq| seq <= self.submitted.load(Relaxed)) {
            self.event_after(seq)?;
        }
        needed.sort_unstable_by_key(|(point, _)| std::cmp::Reverse(point.seq));
        for (SyncPoint { timeline, seq }, cause) in needed {
            if !state.has_waited_for(timeline.id, seq)
                && let Some(event) = timeline.event_after(seq)?
            {
                // SAFETY: the submitter keeps the queue open.
                self.driver.call(|context| unsafe {
                    self.order_after(context, (&timeline, seq), &event, cause)
                })?;
                state.add_wait(SyncPoint { timeline, seq: event.seq });
            }
        }
        Ok(())
    }

    /// Makes the queue wait for `event`, which comes after the operation `seq` of `other`.
    ///
    /// # Safety
    /// The queue is open.
    unsafe fn order_after(
        &self,
        context: &dyn Context,
        (other, seq): (&Self, u64),
        event: &RecordedEvent,
        cause: WaitCause,
    ) -> Result<()> {
        // SAFETY: passed on to the caller, and `event` keeps its handle alive.
        let wait = || unsafe { context.order_after(self.queue, event.handle) };
        self.traced_wait(context, (other, Some(seq)), cause, wait)
    }

    /// Makes the queue's later work wait for an operation of another timeline.
    pub(crate) fn wait_on_device(
        self: &Arc<Self>,
        point: &SyncPoint,
        cause: WaitCause,
    ) -> Result<()> {
        let Some(event) = point.timeline.event_after(point.seq)? else { return Ok(()) };
        self.wait_on_device_for_event(&point.timeline, &event, cause)
    }

    /// Makes the queue's later work wait for an event of `other`, which is of the same device.
    pub(crate) fn wait_on_device_for_event(
        self: &Arc<Self>,
        other: &Self,
        event: &RecordedEvent,
        cause: WaitCause,
    ) -> Result<()> {
        // SAFETY: the submit keeps the queue open.
        let wait = |context: &dyn Context, _| unsafe {
            self.order_after(context, (other, event.seq), event, cause)
        };
        self.submit(Work::default(), wait).map(drop)
    }

    /// Waits for all the work submitted so far, and releases what it held.
    pub(crate) fn synchronize(&self) -> Result<()> {
        self.driver.check()?;
        self.drain()?;
        self.retire();
        Ok(())
    }

    /// Waits for all the work submitted so far, even if the device has failed. A caller needs that if the work uses
    /// memory that it has borrowed.
    pub(crate) fn drain(&self) -> Result<()> {
        let tail = self.submitted.load(Acquire);
        if self.finished.load(Acquire) < tail {
            self.check_open()?;
            self.driver.call_even_if_lost(|context| {
                // SAFETY: the queue is open, and is closed only when no one else has the stream.
                unsafe { context.wait_for_queue(self.queue) }
            })?;
            self.advance(tail);
        }
        Ok(())
    }

    /// Releases the modules and graphs of finished work. The driver may block in that, so no lock is held meanwhile.
    pub(crate) fn retire(&self) {
        let Some(mut state) =
            self.holds.load(Relaxed).then(|| self.submitting.try_lock()).flatten()
        else {
            return;
        };
        let done = state.held.take_finished(self.finished.load(Acquire));
        self.holds.store(state.held.len() > 0, Relaxed);
        drop(state);
        drop(done);
    }

    #[inline]
    pub(crate) fn is_open(&self) -> bool {
        !self.closed.load(Acquire)
    }

    #[inline]
    fn check_open(&self) -> Result<()> {
        if self.is_open() {
            return Ok(());
        }
        Err(Error::new(ErrorKind::InvalidValue, "the stream has been dropped"))
    }

    /// Records a final event and releases the queue. It is called once, when nothing can submit any more.
    pub(crate) fn close(&self) {
        if !process::is_running() {
            return;
        }
        self.end_foreign_work();
        let recorded = self.event_after(self.submitted.load(Acquire)).map(drop);
        if let Err(error) = recorded.or_else(|_| self.synchronize()) {
            self.driver.defer(error);
        }
        // Two timelines that have waited for each other would otherwise keep each other alive.
        self.submitting.lock().waited_for.clear();
        let events = self.events.lock();
        self.closed.store(true, Release);
        drop(events);
        self.driver.open_queues.fetch_sub(1, Relaxed);
        // SAFETY: no one submits any more, and `event_after` now sees that the queue is closed.
        self.driver.release(|context| unsafe {
            match self.kind {
                QueueKind::Null => Ok(()),
                QueueKind::Adopted | QueueKind::Borrowed(_) => context.disown_queue(self.queue),
                _ => context.release_queue(self.queue),
            }
        });
    }
}

impl Drop for Timeline {
    fn drop(&mut self) {
        // The device may still be running the held modules and graphs, so they are leaked.
        if self.finished.get_mut() < self.submitted.get_mut() {
            std::mem::forget(std::mem::take(&mut self.submitting.get_mut().held));
        }
    }
}

impl Submitting {
    fn add_wait(&mut self, point: SyncPoint) {
        if self.waited_for_sweeps.is_due(self.waited_for.len(), MIN_WAITS_TO_SWEEP) {
            self.waited_for.retain(|_, point| !point.is_finished());
            self.waited_for_sweeps.swept(self.waited_for.len());
        }
        self.waited_for.insert(point.timeline.id, point);
    }

    #[inline]
    fn has_waited_for(&self, id: u64, seq: u64) -> bool {
        self.waited_for.get(&id).is_some_and(|point| point.seq >= seq)
    }
}

/// Step 3 of a submit. It runs on drop, because an operation that fails or panics may have been enqueued in part.
struct RecordOnDrop<'a> {
    timeline: &'a Arc<Timeline>,
    state: &'a mut Submitting,
    work: &'a Work<'a>,
    /// The accesses that the fast path has not recorded.
    accesses: &'a [Access<'a>],
    seq: u64,
}

impl Drop for RecordOnDrop<'_> {
    #[inline]
    fn drop(&mut self) {
        let Self { timeline, seq, .. } = *self;
        let state = &mut *self.state;
        timeline.submitted.store(seq, Release);
        let mut record_event = self.work.record_event;
        for access in self.accesses {
            let mut usage = access.tracker.lock();
            usage.record(timeline, seq, access.range.clone(), access.write, |earlier| {
                state.has_waited_for(earlier.clock.id, earlier.seq)
            });
            // A buffer that has moved between streams will probably do so again.
            record_event |= usage.is_multi_stream();
        }
        if let Some(resource) = self.work.hold {
            state.held.add(seq, resource);
            timeline.holds.store(true, Relaxed);
        }
        if record_event {
            // An error can be ignored: whoever needs the event asks for it again, and gets the error then.
            let _ = timeline.event_after(seq);
        }
    }
}
