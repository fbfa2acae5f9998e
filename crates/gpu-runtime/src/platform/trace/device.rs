//! Recording a device's operations, on the threads that enqueue them.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use gpu_core::{Context, DeviceKind, EventHandle, EventKind, MemoryKind, QueueHandle};
use parking_lot::Mutex;

use super::collector::{Collector, Recorded, Summary, Track};
use super::json::{self, TrackId};
use super::operation::{Operation, WaitCause};
use super::{Trace, VARIABLE, active};
use crate::platform::environment::warn;

/// The most operations of a device that are recorded and not yet written. Further ones are only counted.
const MAX_UNWRITTEN: usize = 16 << 10;
/// How many of its latest operations a stream remembers, so that a wait can name one.
const REMEMBERED: usize = 256;

pub(crate) struct DeviceTrace {
    trace: &'static Trace,
    group: u32,
    /// The operations that the collector has not taken yet.
    recorded: Mutex<Vec<Recorded>>,
    unwritten: AtomicUsize,
    /// The number of operations that could not be recorded.
    left_out: AtomicUsize,
    /// The tracks of other libraries' streams, by handle.
    borrowed_tracks: Mutex<HashMap<usize, Arc<Track>>>,
    /// It is `None` once the device has closed.
    collector: Mutex<Option<Collector>>,
}

pub(crate) struct StreamTrace {
    device: Arc<DeviceTrace>,
    track: Arc<Track>,
    /// The latest operations, each with its sequence number.
    latest: Mutex<VecDeque<(u64, Arc<Summary>)>>,
}

/// The event before an operation. It must be passed to `StreamTrace::finish`.
#[must_use]
pub(crate) struct Started {
    event: EventHandle,
    /// When it was recorded, by the host's clock.
    time: u64,
}

impl DeviceTrace {
    /// Returns `None` if there is no trace. The result must be closed.
    pub(crate) fn open(
        context: &Arc<dyn Context>,
        kind: DeviceKind,
        name: impl FnOnce() -> String,
    ) -> Option<Arc<Self>> {
        let trace = active()?;
        let name = name();
        let collector = Collector::new(trace, context.clone(), kind)
            .inspect_err(|error| {
                warn(format_args!("{VARIABLE}: cannot time the work of {name}: {error}"))
            })
            .ok()?;
        let device = Arc::new(Self {
            trace,
            group: trace.new_id(),
            recorded: Mutex::default(),
            unwritten: AtomicUsize::new(0),
            left_out: AtomicUsize::new(0),
            borrowed_tracks: Mutex::default(),
            collector: Mutex::new(Some(collector)),
        });
        trace.add(|out| json::name_group(out, device.group, &name));
        trace.devices.lock().push(device.clone());
        Some(device)
    }

    /// Writes what has finished, and lets go of the context.
    pub(crate) fn close(&self) {
        self.collect();
        drop(self.collector.lock().take());
        self.trace.devices.lock().retain(|device| !std::ptr::eq(&**device, self));
        self.trace.flush();
    }

    pub(crate) fn stream(self: &Arc<Self>, id: u64) -> StreamTrace {
        self.stream_on(self.new_track(format!("stream {id}")))
    }

    /// Each call borrows another library's stream anew, so those with one handle share a track.
    pub(crate) fn borrowed_stream(self: &Arc<Self>, handle: usize) -> StreamTrace {
        let mut tracks = self.borrowed_tracks.lock();
        let create = || self.new_track(format!("another library's stream {handle:#x}"));
        self.stream_on(tracks.entry(handle).or_insert_with(create).clone())
    }

    /// Records the number of bytes that a pool now holds.
    pub(crate) fn pool_size(&self, kind: MemoryKind, bytes: usize) {
        let name = format!("{kind:?} pool").to_lowercase();
        self.count(&name, "bytes", bytes);
    }

    /// Writes the operations that have finished. Returns whether any are left.
    pub(super) fn collect(&self) -> bool {
        let mut collector = self.collector.lock();
        let Some(collector) = collector.as_mut() else { return false };
        let recorded = std::mem::take(&mut *self.recorded.lock());
        self.unwritten.fetch_sub(collector.collect(recorded), Relaxed);
        if let Some(total) = collector.left_out(self.left_out.swap(0, Relaxed)) {
            self.count("left out", "operations", total);
        }
        self.unwritten.load(Relaxed) > 0
    }

    fn count(&self, name: &str, unit: &'static str, value: usize) {
        if self.trace.is_recording() {
            self.trace
                .add(|out| json::counter(out, self.group, name, self.trace.now(), (unit, &value)));
        }
    }

    fn new_track(&self, name: String) -> Arc<Track> {
        Arc::new(Track::new(TrackId { group: self.group, track: self.trace.new_id() }, name))
    }

    fn stream_on(self: &Arc<Self>, track: Arc<Track>) -> StreamTrace {
        StreamTrace { device: self.clone(), track, latest: Mutex::default() }
    }

    fn leave_out(&self) {
        self.left_out.fetch_add(1, Relaxed);
        self.trace.wake();
    }
}

impl StreamTrace {
    /// Records the event before an operation. Returns `None` if the operation is left out of the trace.
    ///
    /// # Safety
    /// `queue` is this stream's, and is open.
    #[cold]
    pub(crate) unsafe fn start(
        &self,
        context: &dyn Context,
        queue: QueueHandle,
    ) -> Option<Started> {
        let device = &*self.device;
        if !device.trace.is_recording() {
            return None;
        }
        let has_room = device.unwritten.load(Relaxed) < MAX_UNWRITTEN;
        // SAFETY: passed on to the caller.
        let event = has_room.then(|| unsafe { context.record_event(queue, EventKind::Timed) }.ok());
        let started = event.flatten().map(|event| Started { event, time: device.trace.now() });
        if started.is_none() {
            device.leave_out();
        }
        started
    }

    /// Records the event after the operation number `seq`. `describe` gives `None` if that was not enqueued.
    ///
    /// # Safety
    /// As for `start`, which returned `started`.
    #[cold]
    pub(crate) unsafe fn finish(
        &self,
        (context, queue): (&dyn Context, QueueHandle),
        Started { event: start, time }: Started,
        seq: u64,
        describe: impl FnOnce() -> Option<Described>,
    ) {
        let device = &*self.device;
        let enqueuing = time..device.trace.now();
        // The event comes first, so that the time to describe the operation does not count as the operation's.
        // SAFETY: passed on to the caller.
        let end = unsafe { context.record_event(queue, EventKind::Timed) }.ok();
        let Some((end, Described { operation, awaited })) = end.zip(describe()) else {
            // SAFETY: nothing else has these events.
            end.into_iter().chain([start]).for_each(|it| _ = unsafe { context.release_event(it) });
            return;
        };
        let track = self.track.clone();
        let summary = Arc::new(Summary { operation, track, time: OnceLock::new() });
        let mut latest = self.latest.lock();
        if latest.len() == REMEMBERED {
            latest.pop_front();
        }
        latest.push_back((seq, summary.clone()));
        drop(latest);
        device.unwritten.fetch_add(1, Relaxed);
        device.recorded.lock().push(Recorded { summary, start, end, enqueuing, awaited });
        device.trace.wake();
    }

    /// Describes another stream's wait for this one's operation `seq`.
    pub(crate) fn describe_wait(&self, seq: Option<u64>, cause: WaitCause) -> Described {
        let latest = self.latest.lock();
        // The program may wait for an event, which has a number but no slice.
        let is_exact = matches!(cause, WaitCause::Conflict { .. });
        let last = latest.iter().rfind(|(it, _)| Some(*it) <= seq);
        let awaited =
            last.filter(|(it, _)| !is_exact || Some(*it) == seq).map(|(_, it)| it.clone());
        let name = awaited.as_ref().map(|it| &it.operation.name[..]);
        Described { operation: Operation::wait(cause, &self.track.name, name), awaited }
    }
}

/// An operation, and for a wait the operation that it waits for.
pub(crate) struct Described {
    operation: Operation,
    awaited: Option<Arc<Summary>>,
}

impl From<Operation> for Described {
    fn from(operation: Operation) -> Self {
        Self { operation, awaited: None }
    }
}
