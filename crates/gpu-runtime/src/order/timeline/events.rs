//! The events of a timeline, through which it learns how much of its work has finished.

use std::collections::VecDeque;
use std::sync::Arc;

use gpu_core::{Error, ErrorKind, EventKind, Result};
use smallvec::SmallVec;

use super::{POLL_AFTER, Timeline};
use crate::order::{RecordedEvent, SweepSchedule};
use crate::platform::process;
use crate::platform::sync::atomic::Ordering::*;

/// Once this many events are unfinished, every second one is dropped unless the user holds it. A later event serves in
/// its place.
const MAX_EVENTS: usize = 256;

#[derive(Default)]
pub(super) struct Events {
    unfinished: VecDeque<Arc<RecordedEvent>>,
    sweeps: SweepSchedule,
}

impl Timeline {
    /// Records an event as an operation of its own.
    pub(crate) fn record(self: &Arc<Self>, kind: EventKind) -> Result<Arc<RecordedEvent>> {
        process::check()?;
        let _state = self.submitting.lock();
        let mut events = self.events.lock();
        self.check_open()?;
        let seq = self.submitted.load(Relaxed) + 1;
        // SAFETY: the lock keeps the queue open, and the event is itself operation `seq`.
        let event = unsafe { RecordedEvent::record(&self.driver, self.queue, seq, kind) }?;
        self.submitted.store(seq, Release);
        self.add_event(&mut events, event.clone());
        Ok(event)
    }

    /// Returns the earliest event after operation `seq`, and records one if there is none. It returns `None` if the
    /// operation is known to have finished. It fails with `NotReady` if only another thread may record the event.
    pub(crate) fn event_after(&self, seq: u64) -> Result<Option<Arc<RecordedEvent>>> {
        self.driver.check()?;
        let mut events = self.events.lock();
        if self.finished.load(Acquire) >= seq {
            return Ok(None);
        }
        let first_after = events.unfinished.partition_point(|event| event.seq < seq);
        if let Some(event) = events.unfinished.get(first_after) {
            return Ok(Some(event.clone()));
        }
        if !self.is_open() {
            return Err(Error::new(
                ErrorKind::Driver,
                "a stream failed as it was dropped, with work unfinished",
            ));
        }
        if self.is_borrowed_by_another_thread() {
            return Err(Error::new(
                ErrorKind::NotReady,
                "another thread is still enqueuing a copy",
            ));
        }
        // SAFETY: the lock keeps the queue open, and `submitted` counts an operation only once it is enqueued.
        let event = unsafe {
            RecordedEvent::record(
                &self.driver,
                self.queue,
                self.submitted.load(Acquire),
                EventKind::Plain,
            )
        }?;
        self.add_event(&mut events, event.clone());
        Ok(Some(event))
    }

    fn add_event(&self, events: &mut Events, event: Arc<RecordedEvent>) {
        let list = &mut events.unfinished;
        while list.len() >= POLL_AFTER && list[0].query().unwrap_or(false) {
            self.raise_finished(list[0].seq);
            list.pop_front();
        }
        if events.sweeps.is_due(list.len(), MAX_EVENTS) {
            let mut is_even = false;
            list.retain(|event| {
                is_even = !is_even;
                is_even || event.is_awaitable()
            });
            events.sweeps.swept(list.len());
        }
        list.push_back(event);
        self.has_events.store(true, Relaxed);
    }

    /// The earliest unfinished event before operation `seq` that the user could still await.
    pub(in crate::order) fn first_awaitable_before(&self, seq: u64) -> Option<Arc<RecordedEvent>> {
        let events = self.events.lock();
        let finished = self.finished.load(Acquire);
        let mut earlier = events.unfinished.iter().take_while(|event| event.seq < seq);
        earlier.find(|event| event.seq > finished && event.is_awaitable()).cloned()
    }

    pub(crate) fn poll(&self, event: &RecordedEvent) -> Result<bool> {
        event.query().inspect(|&done| self.advance(if done { event.seq } else { 0 }))
    }

    pub(super) fn poll_oldest(&self) -> Result<bool> {
        let oldest = self.events.lock().unfinished.front().cloned();
        oldest.map_or(Ok(true), |event| self.poll(&event))
    }

    pub(crate) fn wait(&self, event: &RecordedEvent) -> Result<()> {
        event.wait().map(|()| self.advance(event.seq))
    }

    /// Waits without keeping a CPU busy.
    pub(crate) fn sleep(&self, event: &RecordedEvent) -> Result<()> {
        event.sleep().map(|()| self.advance(event.seq))
    }

    /// Returns whether `finished` changed. It avoids `fetch_max`, whose ordering ThreadSanitizer cannot see.
    fn raise_finished(&self, seq: u64) -> bool {
        self.finished.fetch_update(Release, Relaxed, |known| (known < seq).then_some(seq)).is_ok()
    }

    /// Notes that the operations up to `seq` have finished, and releases their events.
    pub(super) fn advance(&self, seq: u64) {
        if self.raise_finished(seq) && self.has_events.load(Relaxed) {
            let mut events = self.events.lock();
            let done = events.unfinished.partition_point(|event| event.seq <= seq);
            let done: SmallVec<[_; 4]> = events.unfinished.drain(..done).collect();
            self.has_events.store(!events.unfinished.is_empty(), Relaxed);
            drop(events);
            drop(done);
        }
    }
}
