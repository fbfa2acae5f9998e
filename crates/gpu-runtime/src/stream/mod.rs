//! A stream, and the calls that order work on it.

mod callbacks;
mod event;
mod futures;
mod memory;
mod peer;
mod raw;
mod shaped;

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use gpu_core::{Error, ErrorKind, Result, Resume};

pub use self::event::Event;
pub use self::futures::Pending;
pub(crate) use self::memory::check_lengths;
pub(crate) use self::shaped::Sides;
use crate::buffer::Home;
use crate::device::Core;
use crate::order::{Clock, Timeline, Work};
use crate::pool::Lane;
use crate::{Device, process};

/// A queue of copies and kernels that run in order, while the host goes on.
///
/// Work on different streams may overlap. Where two streams touch the same bytes and one of them
/// writes, the later call waits for the earlier one on the device, with no event needed.
///
/// Clones are the same stream, and any thread may use it. Dropping it does not wait for its work,
/// though HIP's runtime may.
#[derive(Clone)]
pub struct Stream {
    /// Dropped before `home`, which may be the last to hold the device.
    _owner: Option<Arc<Owner>>,
    pub(crate) home: Arc<Home>,
}

/// Closes a stream when its last clone goes. The shared stream has none: the device closes that.
struct Owner {
    home: Arc<Home>,
    /// What answers for an adopted stream.
    _foreign: Option<Box<dyn Any + Send + Sync>>,
}

/// Holds back a stream's work until it is resumed or dropped. See [`Stream::pause`].
#[must_use = "dropping it resumes the stream at once"]
pub struct Pause {
    resume: Option<Resume>,
    stream: Stream,
    /// Shows the device that the user holds a pause. A host function's pause has none.
    _token: Option<Arc<()>>,
}

impl Stream {
    pub(crate) fn shared(device: Device, timeline: Arc<Timeline>, lane: Arc<Lane>) -> Self {
        Self { _owner: None, home: Arc::new(Home { device, timeline, lane }) }
    }

    pub(crate) fn owning(
        device: Device,
        timeline: Arc<Timeline>,
        lane: Arc<Lane>,
        foreign: Option<Box<dyn Any + Send + Sync>>,
    ) -> Self {
        let stream = Self::shared(device, timeline, lane);
        let owner = Owner { home: stream.home.clone(), _foreign: foreign };
        Self { _owner: Some(Arc::new(owner)), ..stream }
    }

    #[inline]
    pub(crate) fn timeline(&self) -> &Arc<Timeline> {
        &self.home.timeline
    }

    #[inline]
    pub(crate) fn core(&self) -> &Core {
        &self.home.device.0
    }

    /// The device that it belongs to.
    pub fn device(&self) -> &Device {
        &self.home.device
    }

    /// Waits for all the work so far on this stream, and reports a kernel's fault. On an AMD GPU or a CPU, a bad
    /// memory access ends the process instead.
    pub fn synchronize(&self) -> Result<()> {
        crate::profile::scope!("synchronize");
        self.timeline().count_foreign_work()?;
        self.timeline().synchronize()
    }

    /// Whether all the work so far has finished. It does not wait.
    pub fn is_idle(&self) -> Result<bool> {
        if self.timeline().is_adopted() {
            // SAFETY: `self` keeps the queue open.
            return self
                .core()
                .driver
                .call(|context| unsafe { context.is_queue_idle(self.timeline().queue()) });
        }
        self.timeline().tail().poll()
    }

    /// Records an event that completes when the work so far has finished. On CUDA it blocks while about 50 of this
    /// stream's events are unfinished, even behind a [pause](Self::pause).
    pub fn record(&self) -> Result<Event> {
        Event::record(self)
    }

    /// Makes this stream's later work wait for `event`. The host does not wait.
    pub fn wait(&self, event: &Event) -> Result<()> {
        event.precede(self)
    }

    /// Holds back this stream's later work until the result is resumed or dropped. It lets a test show
    /// what waits for what, and lets a batch be queued before any of it starts.
    ///
    /// # What blocks meanwhile
    /// A thread that makes one of these calls while it holds the pause deadlocks.
    ///
    /// - On any device, whatever needs the held work, such as a download or a large upload on this stream.
    /// - On CUDA, work on this stream once its queue is full. That takes about 1,000 launches, copies or fills, or
    ///   about 50 [events](Self::record).
    /// - On CUDA, and perhaps elsewhere, loading a module: [`compile`](Device::compile) and
    ///   [`load_binary`](Device::load_binary). Do those first.
    /// - On some drivers, anything that frees device memory or unloads a module.
    ///
    /// AMD's runtime runs one host function at a time, and CUDA may. Another stream that reaches a pause or a
    /// [host function](Self::run_on_host) then stops until this one is resumed, so resume every pause before you wait
    /// for any of those streams. On AMD, streams also share four hardware queues, so with more streams than that a
    /// pause can hold back another.
    ///
    /// # Errors
    /// [`Unsupported`](ErrorKind::Unsupported) unless the device
    /// [can pause streams](crate::DeviceInfo::can_pause_streams).
    pub fn pause(&self) -> Result<Pause> {
        if !self.device().info().can_pause_streams() {
            return Err(Error::new(ErrorKind::Unsupported, "this driver cannot pause a stream"));
        }
        // Other streams must still be able to wait for the earlier work alone.
        self.timeline().marker_for(self.timeline().tail().seq)?;
        let mut resume = None;
        self.timeline().submit(Work::default(), |context, queue| {
            // SAFETY: `self` keeps the queue open.
            unsafe { context.pause(queue, Box::new(|| {})) }.map(|it| resume = Some(it))
        })?;
        Ok(Pause {
            resume,
            stream: self.clone(),
            _token: Some(self.core().driver.pause_token.clone()),
        })
    }
}

impl Pause {
    /// Lets the stream go on.
    pub fn resume(mut self) -> Result<()> {
        self.resume_once()
    }

    fn resume_once(&mut self) -> Result<()> {
        let Some(resume) = self.resume.take() else { return Ok(()) };
        match process::check() {
            Ok(()) => self.stream.core().driver.call_regardless(|_| resume()),
            Err(error) => {
                std::mem::forget(resume);
                Err(error)
            }
        }
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        if let Err(error) = self.resume_once() {
            self.stream.core().driver.defer(error);
        }
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        if process::is_running() {
            self.home.timeline.close();
            self.home.device.0.pools.device().close_lane(&self.home.lane);
        }
    }
}

impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        self.timeline().id() == other.timeline().id()
    }
}

impl Eq for Stream {}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream")
            .field("device", self.device())
            .field("id", &self.timeline().id())
            .finish()
    }
}

impl fmt::Debug for Pause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pause").field(&self.stream).finish()
    }
}
