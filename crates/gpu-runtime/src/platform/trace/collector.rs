//! Reading the times of a device's finished operations, and writing their slices.
//!
//! It calls the backend directly, and not through `Driver`, so that an error which it meets changes nothing for the
//! program.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use gpu_core::{Context, DeviceKind, EventHandle, EventKind, Priority, Result};

use super::Trace;
use super::json::{self, TrackId};
use super::operation::Operation;
use crate::platform::process;

/// CUDA gives the time between two events as a `float`. So a new reference is taken after this many nanoseconds.
const REFERENCE_AGE: u64 = 100_000_000;
/// A slice notes the time for which the host was still enqueuing it, if that is over this many nanoseconds. It happens
/// when a driver or a library loads its code at the first call.
const LONG_ENQUEUE: u64 = 100_000;

pub(super) struct Collector {
    trace: &'static Trace,
    context: Arc<dyn Context>,
    kind: DeviceKind,
    /// An event that has completed, and its time in the trace. Other events are timed from it.
    reference: (EventHandle, u64),
    /// The unfinished operations of each track that has any, in order.
    unfinished: BTreeMap<u32, VecDeque<Recorded>>,
    left_out: usize,
}

/// A stream's row of the timeline.
pub(super) struct Track {
    id: TrackId,
    pub(super) name: String,
    /// The end of its last slice, or zero before the first.
    end: AtomicU64,
}

/// An operation, between two timed events.
pub(super) struct Recorded {
    pub(super) summary: Arc<Summary>,
    pub(super) start: EventHandle,
    pub(super) end: EventHandle,
    /// When the host was enqueuing it.
    pub(super) enqueuing: Range<u64>,
    /// For a wait, the operation that it waits for.
    pub(super) awaited: Option<Arc<Summary>>,
}

/// What a later wait may refer to.
pub(super) struct Summary {
    pub(super) operation: Operation,
    pub(super) track: Arc<Track>,
    /// Set once the operation has been collected, to `None` if it could not be timed.
    pub(super) time: OnceLock<Option<Range<u64>>>,
}

impl Track {
    pub(super) fn new(id: TrackId, name: String) -> Self {
        Self { id, name, end: AtomicU64::new(0) }
    }
}

impl Collector {
    /// Relates the device's clock to the trace's, by an event on an idle queue.
    pub(super) fn new(
        trace: &'static Trace,
        context: Arc<dyn Context>,
        kind: DeviceKind,
    ) -> Result<Self> {
        let queue = context.create_queue(Priority::Normal)?;
        // SAFETY: the queue is live until the end, and each event until it is released.
        let reference = unsafe {
            let record = || {
                let time = trace.now();
                let event = context.record_event(queue, EventKind::Timed)?;
                context.wait_for_event(event).map(|()| (event, time))
            };
            // A queue's first event takes longer to reach the device.
            let reference =
                record().and_then(|(it, _)| context.release_event(it)).and_then(|()| record());
            context.release_queue(queue).and(reference)
        }?;
        Ok(Self { trace, context, kind, reference, unfinished: BTreeMap::new(), left_out: 0 })
    }

    /// Takes over `recorded`, and writes every operation that has finished. Returns how many it is done with.
    pub(super) fn collect(&mut self, recorded: Vec<Recorded>) -> usize {
        for recorded in recorded {
            self.unfinished.entry(recorded.summary.track.id.track).or_default().push_back(recorded);
        }
        let mut unfinished = std::mem::take(&mut self.unfinished);
        let mut done = 0;
        // A wait is written after what it waits for, which may take another pass.
        loop {
            let before = done;
            unfinished.retain(|_, track| {
                while let Some(recorded) = track.pop_front_if(|first| self.has_ended(first)) {
                    self.write(recorded);
                    done += 1;
                }
                !track.is_empty()
            });
            if done == before {
                self.unfinished = unfinished;
                return done;
            }
        }
    }

    /// Counts `more` operations as left out, and returns the total if that has changed.
    pub(super) fn left_out(&mut self, more: usize) -> Option<usize> {
        self.left_out += more;
        (more > 0).then_some(self.left_out)
    }

    /// An operation that has failed has ended too.
    fn has_ended(&self, recorded: &Recorded) -> bool {
        process::is_running()
            && recorded.awaited.as_ref().is_none_or(|awaited| awaited.time.get().is_some())
            // SAFETY: the event is live.
            && unsafe { self.context.query_event(recorded.end) }.unwrap_or(true)
    }

    fn write(&mut self, Recorded { summary, mut start, end, enqueuing, awaited }: Recorded) {
        let time = self.time(&mut start, end);
        self.release([start, end]);
        let track = &*summary.track;
        let is_first = track.end.load(Relaxed) == 0;
        // Slices of one track must not overlap. Rounding could make them, and so could a wait within a library's call.
        let time = time.map(|time| {
            let start = time.start.max(track.end.load(Relaxed));
            track.end.store(time.end.max(start), Relaxed);
            start..time.end.max(start)
        });
        let Some(time) = summary.time.get_or_init(|| time) else { return };
        // On a CPU, a kernel that has started may well keep the enqueuing thread from returning.
        let overlap = enqueuing.end.saturating_sub(enqueuing.start.max(time.start));
        let is_long = overlap > LONG_ENQUEUE.max((time.end - time.start) / 10);
        let host_time = (is_long && self.kind != DeviceKind::Cpu).then_some(overlap);
        self.trace.add(|out| {
            if is_first {
                json::name_track(out, track.id, &track.name);
            }
            summary.operation.write(out, track.id, time.clone(), host_time);
            if let Some(awaited) = &awaited
                && let Some(Some(theirs)) = awaited.time.get()
            {
                let from = theirs.start.midpoint(theirs.end);
                let to = time.end.saturating_sub(1).max(from);
                json::arrow(out, self.trace.new_id(), (awaited.track.id, from), (track.id, to));
            }
        });
    }

    /// Returns the times of two events that have ended. It may swap `start` with the reference.
    fn time(&mut self, start: &mut EventHandle, end: EventHandle) -> Option<Range<u64>> {
        let (reference, reference_time) = self.reference;
        let between = |first, second| {
            // SAFETY: both events are live and timed. They are complete, unless the device has failed.
            let elapsed = unsafe { self.context.elapsed(first, second) };
            elapsed.ok().map(|it| it.map(|duration| duration.as_nanos() as u64))
        };
        let duration = between(*start, end)?.unwrap_or(0);
        let start_time = match between(reference, *start)? {
            Some(later) => reference_time + later,
            None => reference_time.saturating_sub(between(*start, reference)??),
        };
        if start_time > reference_time + REFERENCE_AGE {
            self.reference = (std::mem::replace(start, reference), start_time);
        }
        Some(start_time..start_time + duration)
    }

    fn release(&self, events: impl IntoIterator<Item = EventHandle>) {
        for event in events.into_iter().filter(|_| process::is_running()) {
            // SAFETY: the event is live, and is not used again.
            let _ = unsafe { self.context.release_event(event) };
        }
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        let unfinished = self.unfinished.values().flatten().flat_map(|it| [it.start, it.end]);
        self.release(unfinished.chain([self.reference.0]));
    }
}
