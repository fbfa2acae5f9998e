//! A stream's numbered operations, and the submit path that they all take.
//!
//! Locks nest one way: `submitting`, then the turns of shared blocks, then a watcher's queue, then any timeline's
//! `markers` or any block's usage. Asking another timeline for an event never takes its `submitting`, so two streams
//! cannot deadlock each other.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use gpu_core::{Context, Error, ErrorKind, EventKind, Priority, QueueHandle, Result};
use smallvec::SmallVec;

use super::held::Held;
use super::{Access, Clock, Ledger, Marker, SweepSchedule, Watcher, Work, in_use};
use crate::driver::Driver;
use crate::process;
use crate::sync::Mutex;
use crate::sync::atomic::{AtomicBool, AtomicU64, Ordering::*};

/// With this many markers or held resources, adding one first looks for finished work.
const POLL_AFTER: usize = 32;
/// With this many unfinished markers, every other one that cannot be awaited is dropped: a later one stands in.
const MAX_MARKERS: usize = 256;
/// A timeline that follows fewer others than this does not look for those that have finished.
const FEW_FOLLOWED: usize = 4;

/// It outlives its stream, which leaves a final marker in it.
pub(crate) struct Timeline {
    id: u64,
    driver: Arc<Driver>,
    queue: QueueHandle,
    submitted: AtomicU64,
    finished: AtomicU64,
    submitting: Mutex<Submitting>,
    markers: Mutex<Markers>,
    /// Hints that save a wait two locks: whether there may be markers, and resources held.
    has_markers: AtomicBool,
    holds: AtomicBool,
    /// Set once the queue is released. It changes only under the lock of `markers`.
    closed: AtomicBool,
    /// Each has its own thread, so that a callback may wait for a future, and a host function waits for neither.
    pub(crate) wakers: Watcher,
    pub(crate) callbacks: Watcher,
    pub(crate) host_functions: Watcher,
    /// Drops what host functions captured.
    pub(crate) cleanups: Watcher,
    /// Whether the queue is another library's, which may put work of its own on it.
    adopted: bool,
}

#[derive(Default)]
struct Submitting {
    /// How far along each other timeline this one has been ordered.
    follows: BTreeMap<u64, Stamp>,
    follows_sweeps: SweepSchedule,
    held: Held,
}

#[derive(Default)]
struct Markers {
    unfinished: VecDeque<Arc<Marker>>,
    sweeps: SweepSchedule,
}

/// One operation of a timeline.
#[derive(Clone)]
pub(crate) struct Stamp {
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

impl Stamp {
    /// Asks no driver, so it may lag.
    #[inline]
    pub(crate) fn is_finished(&self) -> bool {
        self.timeline.finished() >= self.seq
    }

    pub(crate) fn poll(&self) -> Result<bool> {
        self.timeline.marker_for(self.seq)?.map_or(Ok(true), |marker| self.timeline.poll(&marker))
    }

    pub(crate) fn wait(&self) -> Result<()> {
        self.timeline.marker_for(self.seq)?.map_or(Ok(()), |marker| self.timeline.wait(&marker))
    }
}

impl Timeline {
    pub(crate) fn open(driver: &Arc<Driver>, priority: Priority) -> Result<Arc<Self>> {
        driver
            .call(|context| context.create_queue(priority))
            .map(|queue| Self::new(driver, queue, false))
    }

    /// # Safety
    /// As for `Interop::adopt_queue`.
    pub(crate) unsafe fn adopt(driver: &Arc<Driver>, raw: usize) -> Result<Arc<Self>> {
        // SAFETY: passed on to the caller.
        driver
            .call(|context| unsafe { context.adopt_queue(raw) })
            .map(|queue| Self::new(driver, queue, true))
    }

    fn new(driver: &Arc<Driver>, queue: QueueHandle, adopted: bool) -> Arc<Self> {
        static NEXT_ID: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(1);
        driver.open_queues.fetch_add(1, Relaxed);
        Arc::new(Self {
            id: NEXT_ID.fetch_add(1, Relaxed),
            driver: driver.clone(),
            queue,
            submitted: AtomicU64::new(0),
            finished: AtomicU64::new(0),
            submitting: Mutex::default(),
            markers: Mutex::default(),
            has_markers: false.into(),
            holds: false.into(),
            closed: false.into(),
            wakers: Watcher::default(),
            callbacks: Watcher::default(),
            host_functions: Watcher::default(),
            cleanups: Watcher::default(),
            adopted,
        })
    }

    /// Only a holder of the open stream may use it.
    pub(crate) fn queue(&self) -> QueueHandle {
        self.queue
    }

    pub(crate) fn is_adopted(&self) -> bool {
        self.adopted
    }

    /// Counts whatever another library has put on an adopted queue as an operation.
    #[inline]
    pub(crate) fn count_foreign_work(self: &Arc<Self>) -> Result<()> {
        if self.adopted { self.submit(Work::default(), |_, _| Ok(())).map(drop) } else { Ok(()) }
    }

    /// The last operation so far.
    pub(crate) fn tail(self: &Arc<Self>) -> Stamp {
        Stamp { timeline: self.clone(), seq: self.submitted.load(Acquire) }
    }

    /// Orders the queue after whatever conflicts with `work`, calls `enqueue`, stamps the ranges, and
    /// returns the operation's number.
    #[inline]
    pub(crate) fn submit(
        self: &Arc<Self>,
        work: Work<'_>,
        enqueue: impl FnOnce(&dyn Context, QueueHandle) -> Result<()>,
    ) -> Result<u64> {
        process::check()?;
        let mut state = self.submitting.lock();
        self.check_open()?;
        let ledgers = || work.accesses.iter().map(|access| access.usage);
        let turns = ledgers().any(Ledger::is_shared).then(|| Ledger::take_turns(ledgers()));
        let seq = self.submitted.load(Relaxed) + 1;
        // A repeated use is stamped ahead, under the one lock. Nothing that conflicts with it can look meanwhile:
        // the range is borrowed, or its turn is taken.
        let renews = |it: &&Access<'_>| it.usage.lock().renew(self.id, seq, &it.range, it.write);
        let rest = &work.accesses[work.accesses.iter().take_while(renews).count()..];
        let mut stamping =
            Stamping { timeline: self, state: &mut state, work: &work, accesses: &[], seq };
        if !rest.is_empty() {
            self.order_after_conflicts(stamping.state, rest)?;
            stamping.accesses = rest;
        }
        self.driver.call(|context| enqueue(context, self.queue))?;
        drop(stamping);
        drop(turns);
        let crowded = state.held.len() > POLL_AFTER;
        drop(state);
        if crowded {
            // A failure here is the device's, and the next wait reports it.
            let _ = self.marker_for(seq).and_then(|_| self.poll_oldest());
            self.retire();
        }
        Ok(seq)
    }

    fn order_after_conflicts(
        self: &Arc<Self>,
        state: &mut Submitting,
        accesses: &[Access<'_>],
    ) -> Result<()> {
        let mut needed: SmallVec<[Stamp; 2]> = SmallVec::new();
        let mut to_poll: Vec<Stamp> = Vec::new();
        let mut straddled = None;
        let alone = self.driver.open_queues.load(Relaxed) == 1;
        for access in accesses {
            let usage = access.usage.lock();
            if usage.conflicts_with_host(&access.range, access.write) {
                return Err(in_use());
            }
            let conflicts = usage.conflicts(access.range.clone(), access.write);
            for earlier in conflicts.filter(|it| it.clock.id != self.id) {
                let stamp = || Stamp { timeline: earlier.clock.clone(), seq: earlier.seq };
                if !state.follows(earlier.clock.id, earlier.seq) {
                    needed.push(stamp());
                } else if usage.is_indexed() && !access.write {
                    to_poll.push(stamp());
                }
            }
            if !alone {
                straddled = straddled.max(usage.straddled(&access.range, self.id));
            }
        }
        // A read supersedes no write, so each read would meet these again until they are seen to have finished.
        to_poll.iter().try_for_each(|stamp| stamp.poll().map(drop))?;
        // Another stream may take the rest of that range, and must not then wait for this operation.
        if let Some(seq) = straddled.filter(|&seq| seq <= self.submitted.load(Relaxed)) {
            self.marker_for(seq)?;
        }
        needed.sort_unstable_by_key(|stamp| std::cmp::Reverse(stamp.seq));
        for Stamp { timeline, seq } in needed {
            if !state.follows(timeline.id, seq)
                && let Some(marker) = timeline.marker_for(seq)?
            {
                self.order_after(state, timeline, &marker)?;
            }
        }
        Ok(())
    }

    fn order_after(&self, state: &mut Submitting, other: Arc<Self>, marker: &Marker) -> Result<()> {
        // SAFETY: the submitter keeps the queue open, and the marker keeps its event.
        self.driver.call(|context| unsafe { context.order_after(self.queue, marker.event) })?;
        if state.follows_sweeps.is_due(state.follows.len(), FEW_FOLLOWED) {
            state.follows.retain(|_, stamp| !stamp.is_finished());
            state.follows_sweeps.swept(state.follows.len());
        }
        state.follows.insert(other.id, Stamp { timeline: other, seq: marker.seq });
        Ok(())
    }

    /// Records an event as an operation of its own.
    pub(crate) fn record(self: &Arc<Self>, kind: EventKind) -> Result<Arc<Marker>> {
        process::check()?;
        let _state = self.submitting.lock();
        let mut markers = self.markers.lock();
        self.check_open()?;
        let seq = self.submitted.load(Relaxed) + 1;
        // SAFETY: the lock keeps the queue open, and the event is itself operation `seq`.
        let marker = unsafe { Marker::record(&self.driver, self.queue, seq, kind) }?;
        self.submitted.store(seq, Release);
        self.keep(&mut markers, marker.clone());
        Ok(marker)
    }

    /// The earliest marker behind operation `seq`, recorded now if there is none; or nothing, if the
    /// operation is known to have finished.
    pub(crate) fn marker_for(&self, seq: u64) -> Result<Option<Arc<Marker>>> {
        self.driver.check()?;
        let mut markers = self.markers.lock();
        if self.finished.load(Acquire) >= seq {
            return Ok(None);
        }
        let first_behind = markers.unfinished.partition_point(|marker| marker.seq < seq);
        if let Some(marker) = markers.unfinished.get(first_behind) {
            return Ok(Some(marker.clone()));
        }
        if !self.is_open() {
            return Err(Error::new(
                ErrorKind::Driver,
                "a stream failed as it was dropped, with work unfinished",
            ));
        }
        // SAFETY: the lock keeps the queue open, and a number is published only once it is enqueued.
        let marker = unsafe {
            Marker::record(&self.driver, self.queue, self.submitted.load(Acquire), EventKind::Plain)
        }?;
        self.keep(&mut markers, marker.clone());
        Ok(Some(marker))
    }

    fn keep(&self, markers: &mut Markers, marker: Arc<Marker>) {
        let list = &mut markers.unfinished;
        while list.len() >= POLL_AFTER && list[0].query().unwrap_or(false) {
            self.raise_finished(list[0].seq);
            list.pop_front();
        }
        if markers.sweeps.is_due(list.len(), MAX_MARKERS) {
            let mut is_even = false;
            list.retain(|marker| {
                is_even = !is_even;
                is_even || marker.is_awaitable()
            });
            markers.sweeps.swept(list.len());
        }
        list.push_back(marker);
        self.has_markers.store(true, Relaxed);
    }

    /// The earliest unfinished marker before operation `seq` of which a future could still be made.
    pub(super) fn first_awaitable_before(&self, seq: u64) -> Option<Arc<Marker>> {
        let markers = self.markers.lock();
        let finished = self.finished.load(Acquire);
        let mut earlier = markers.unfinished.iter().take_while(|marker| marker.seq < seq);
        earlier.find(|marker| marker.seq > finished && marker.is_awaitable()).cloned()
    }

    pub(crate) fn poll(&self, marker: &Marker) -> Result<bool> {
        marker.query().inspect(|&done| self.advance(if done { marker.seq } else { 0 }))
    }

    fn poll_oldest(&self) -> Result<bool> {
        let oldest = self.markers.lock().unfinished.front().cloned();
        oldest.map_or(Ok(true), |marker| self.poll(&marker))
    }

    pub(crate) fn wait(&self, marker: &Marker) -> Result<()> {
        marker.wait().map(|()| self.advance(marker.seq))
    }

    /// Waits without keeping a CPU busy.
    pub(crate) fn sleep(&self, marker: &Marker) -> Result<()> {
        marker.sleep().map(|()| self.advance(marker.seq))
    }

    /// Waits for everything so far.
    pub(crate) fn synchronize(&self) -> Result<()> {
        self.driver.check()?;
        self.drain()?;
        self.retire();
        Ok(())
    }

    /// Waits even on a device that has failed, for a caller whose own memory is in use.
    pub(crate) fn drain(&self) -> Result<()> {
        let tail = self.submitted.load(Acquire);
        if self.finished.load(Acquire) < tail {
            self.check_open()?;
            // SAFETY: the queue is open, and is closed only when no one else has the stream.
            self.driver.call_regardless(|context| unsafe { context.wait_for_queue(self.queue) })?;
            self.advance(tail);
        }
        Ok(())
    }

    /// Returns whether that is news. ThreadSanitizer cannot see a `fetch_max`, and would miss the order that it gives.
    fn raise_finished(&self, seq: u64) -> bool {
        self.finished.fetch_update(Release, Relaxed, |known| (known < seq).then_some(seq)).is_ok()
    }

    fn advance(&self, seq: u64) {
        if self.raise_finished(seq) && self.has_markers.load(Relaxed) {
            let mut markers = self.markers.lock();
            let done = markers.unfinished.partition_point(|marker| marker.seq <= seq);
            let done: SmallVec<[_; 4]> = markers.unfinished.drain(..done).collect();
            self.has_markers.store(!markers.unfinished.is_empty(), Relaxed);
            drop(markers);
            drop(done);
        }
    }

    /// Lets go of what finished work held. Releasing can block in the driver, so no lock is held then.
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

    /// Leaves a final marker and releases the queue. It is called once, when no one can submit any more.
    pub(crate) fn close(&self) {
        if !process::is_running() {
            return;
        }
        let marked = self.marker_for(self.submitted.load(Acquire)).map(drop);
        if let Err(error) = marked.or_else(|_| self.synchronize()) {
            self.driver.defer(error);
        }
        // Two timelines that follow each other would keep each other alive.
        self.submitting.lock().follows.clear();
        let markers = self.markers.lock();
        self.closed.store(true, Release);
        drop(markers);
        self.driver.open_queues.fetch_sub(1, Relaxed);
        // SAFETY: no one submits any more, and `marker_for` now sees that the queue is closed.
        self.driver.release(|context| unsafe {
            if self.adopted {
                context.disown_queue(self.queue)
            } else {
                context.release_queue(self.queue)
            }
        });
    }
}

impl Drop for Timeline {
    fn drop(&mut self) {
        if self.finished.get_mut() < self.submitted.get_mut() {
            std::mem::forget(std::mem::take(&mut self.submitting.get_mut().held));
        }
    }
}

impl Submitting {
    #[inline]
    fn follows(&self, id: u64, seq: u64) -> bool {
        self.follows.get(&id).is_some_and(|stamp| stamp.seq >= seq)
    }
}

/// Stamps on drop, since an operation that fails or panics may still have been enqueued in part.
struct Stamping<'a> {
    timeline: &'a Arc<Timeline>,
    state: &'a mut Submitting,
    work: &'a Work<'a>,
    /// Those that are still to be stamped.
    accesses: &'a [Access<'a>],
    seq: u64,
}

impl Drop for Stamping<'_> {
    #[inline]
    fn drop(&mut self) {
        let (timeline, seq, state) = (self.timeline, self.seq, &mut *self.state);
        timeline.submitted.store(seq, Release);
        let mut mark = self.work.mark;
        for access in self.accesses {
            let mut usage = access.usage.lock();
            usage.record(timeline, seq, access.range.clone(), access.write, |earlier| {
                state.follows(earlier.clock.id, earlier.seq)
            });
            mark |= usage.has_crossed();
        }
        if let Some(resource) = self.work.hold {
            state.held.add(seq, resource);
            timeline.holds.store(true, Relaxed);
        }
        if mark {
            // Only a head start: whoever needs the marker asks again, and gets the error then.
            let _ = timeline.marker_for(seq);
        }
    }
}
