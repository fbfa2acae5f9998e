//! [`Event`]: polling, waiting for and timing a point in a stream's work.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gpu_core::{Error, ErrorKind, EventKind, Result};

use crate::order::{Clock, RecordedEvent, Timeline};
use crate::platform::trace::WaitCause;
use crate::{Device, Stream};

/// How long `Event::synchronize` polls before it sleeps. It is about twice the cost of waking a sleeping thread.
const POLL_FOR: Duration = Duration::from_micros(100);

/// A point in a stream's work, which can be polled, waited for and timed.
///
/// [`Stream::record`] creates an event, which completes when the work before it has finished. Unlike a CUDA event, it
/// is recorded only once. It stays valid after its stream is dropped, and async code can `.await` it.
///
/// ```
/// # let stream = gpu_runtime::Device::open_default()?.stream();
/// let mut buffer = stream.alloc::<u32>(1024)?;
///
/// let start = stream.record()?;
/// stream.fill(&mut buffer, 7)?;
/// let end = stream.record()?;
///
/// end.synchronize()?;
/// assert!(start.is_complete()?);
/// println!("the fill took {:?}", end.elapsed_since(&start)?);
/// # Ok::<(), gpu_runtime::Error>(())
/// ```
#[doc(alias("cudaEvent_t", "CUevent", "hipEvent_t", "cl_event"))]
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

    /// Makes the later work of `stream` wait for this event.
    pub(super) fn make_stream_wait(&self, stream: &Stream) -> Result<()> {
        stream.device_state().check_owns("the event", &self.device.0)?;
        stream.timeline().wait_on_device_for_event(
            &self.timeline,
            &self.event,
            WaitCause::Requested,
        )
    }

    /// Returns whether the work before this event has finished. It does not block.
    ///
    /// # Errors
    /// [`DeviceLost`](ErrorKind::DeviceLost) if a kernel has faulted.
    #[doc(alias("cudaEventQuery", "cuEventQuery", "hipEventQuery", "clGetEventInfo"))]
    pub fn is_complete(&self) -> Result<bool> {
        self.timeline.poll(&self.event)
    }

    /// Blocks until the work before this event has finished.
    ///
    /// The thread polls briefly, and then sleeps.
    ///
    /// # Errors
    /// [`DeviceLost`](ErrorKind::DeviceLost) if a kernel has faulted.
    #[doc(alias(
        "cudaEventSynchronize",
        "cuEventSynchronize",
        "hipEventSynchronize",
        "clWaitForEvents"
    ))]
    pub fn synchronize(&self) -> Result<()> {
        let start = Instant::now();
        while start.elapsed() < POLL_FOR {
            if self.is_complete()? {
                return Ok(());
            }
        }
        self.timeline.sleep(&self.event)
    }

    /// Returns the time from `start` to this event, as measured by the device.
    ///
    /// [`Event`] has an example.
    ///
    /// # Errors
    /// - [`NotReady`](ErrorKind::NotReady) until both events have completed.
    /// - [`InvalidValue`](ErrorKind::InvalidValue) if `start` is the later of the two.
    /// - [`WrongDevice`](ErrorKind::WrongDevice) if they were recorded on different devices.
    #[doc(alias("cudaEventElapsedTime", "cuEventElapsedTime", "hipEventElapsedTime"))]
    #[doc(alias = "clGetEventProfilingInfo")]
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
        let from = &start.event;
        let to = &self.event;
        // SAFETY: both events are timed, and were just seen complete.
        let elapsed = self
            .device
            .0
            .driver
            .call(|context| unsafe { context.elapsed(from.handle, to.handle) })?;
        // On one stream the sequence numbers give the order, however coarse or unsteady the device's clock is.
        let on_one_stream = start.timeline.id() == self.timeline.id();
        let in_order = if on_one_stream { from.seq <= to.seq } else { elapsed.is_some() };
        if !in_order {
            return Err(Error::new(
                ErrorKind::InvalidValue,
                "the start event came after the end event",
            ));
        }
        Ok(elapsed.unwrap_or_default())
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
