//! A point in a stream's work.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gpu_core::{Error, ErrorKind, EventKind, Result};

use crate::order::{Clock, RecordedEvent, Timeline, Work};
use crate::{Device, Stream};

/// How long a wait polls before it sleeps: about what being woken would cost twice over.
const POLL_FOR: Duration = Duration::from_micros(100);

/// A point in a stream's work, made by [`Stream::record`]. It outlives its stream, and can be awaited.
#[derive(Clone)]
pub struct Event {
    pub(super) event: Arc<RecordedEvent>,
    pub(super) timeline: Arc<Timeline>,
    device: Device,
}

impl Event {
    pub(super) fn record(stream: &Stream) -> Result<Self> {
        let event = stream.timeline().record(EventKind::Timed)?;
        Ok(Self { event, timeline: stream.timeline().clone(), device: stream.device().clone() })
    }

    pub(super) fn precede(&self, stream: &Stream) -> Result<()> {
        stream.device_state().check_owns("the event", &self.device.0)?;
        // SAFETY: `stream` keeps the queue open, and `self` keeps the event's handle alive.
        let wait = |context: &dyn gpu_core::Context, queue| unsafe {
            context.order_after(queue, self.event.handle)
        };
        stream.timeline().submit(Work::default(), wait).map(drop)
    }

    /// Whether the work before it has finished. It does not wait.
    pub fn is_complete(&self) -> Result<bool> {
        self.timeline.poll(&self.event)
    }

    /// Waits for the work before it.
    pub fn synchronize(&self) -> Result<()> {
        let start = Instant::now();
        while start.elapsed() < POLL_FOR {
            if self.is_complete()? {
                return Ok(());
            }
        }
        self.timeline.sleep(&self.event)
    }

    /// The time on the device from `start` to this event.
    ///
    /// # Errors
    /// [`NotReady`](ErrorKind::NotReady) until both have completed, and
    /// [`InvalidValue`](ErrorKind::InvalidValue) if `start` is the later one.
    pub fn elapsed_since(&self, start: &Self) -> Result<Duration> {
        self.device.0.check_owns("the start event", &start.device.0)?;
        for (event, name) in [(start, "start"), (self, "end")] {
            if !event.is_complete()? {
                return Err(Error::new(
                    ErrorKind::NotReady,
                    format!("the {name} event has not completed"),
                )
                .with_hint("synchronize it first"));
            }
        }
        let (from, to) = (&start.event, &self.event);
        // SAFETY: both events are timed, and were just seen complete.
        let elapsed = self
            .device
            .0
            .driver
            .call(|context| unsafe { context.elapsed(from.handle, to.handle) })?;
        // On one stream the order is known, however coarse or unsteady the device's clock is.
        let in_order = (start.timeline.id() == self.timeline.id()).then_some(from.seq <= to.seq);
        match in_order.unwrap_or(elapsed.is_some()) {
            true => Ok(elapsed.unwrap_or_default()),
            false => {
                Err(Error::new(ErrorKind::InvalidValue, "the start event came after the end event"))
            }
        }
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event")
            .field("stream", &self.timeline.id())
            .field("position", &self.event.seq)
            .finish()
    }
}
