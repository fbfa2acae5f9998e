//! [`Stream`] and all its methods, one file for each topic.

// Rustdoc lists the methods in the order of these modules, so rustfmt must not sort them.
mod alloc;

mod copy;

mod launch;

mod rect;

mod batch;

mod shared;

mod graph;

mod futures;

mod callbacks;

mod pause;

mod globals;

mod mirror;

mod raw;

mod foreign;

#[cfg(feature = "ndarray")]
mod arrays;
#[cfg(feature = "dlpack")]
mod dlpack;
mod event;

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;
use gpu_core::Result;

pub(crate) use self::copy::check_lengths;
pub use self::event::Event;
pub use self::futures::Pending;
pub use self::pause::Pause;
use crate::memory::Extent;
use crate::order::{Clock, Timeline};
use crate::platform::process;
use crate::state::{DeviceState, StreamState};
use crate::transfer::Transfers;
use crate::{Device, View};

/// A queue of copies and kernels that run in order, while the host goes on.
///
/// Work on different streams may overlap. Where two streams touch the same bytes and one of them
/// writes, the later call waits for the earlier one on the device, with no event needed.
///
/// Clones are the same stream, and any thread may use it. Dropping it does not wait for its work,
/// though HIP's runtime may.
#[derive(Clone)]
pub struct Stream {
    /// The shared stream has none, because the device closes that. It is dropped before `state`, which may be the last
    /// to hold the device.
    _close: Option<Arc<CloseOnDrop>>,
    pub(crate) state: Arc<StreamState>,
}

/// Closes a stream when its last clone is dropped. Its buffers hold the state too, but do not keep it open.
struct CloseOnDrop {
    state: Arc<StreamState>,
    /// Keeps an adopted stream's handle valid.
    _owner: Option<Box<dyn Any + Send + Sync>>,
}

/// # Ordering and waiting
impl Stream {
    /// The device that it belongs to.
    pub fn device(&self) -> &Device {
        Device::from_state(&self.state.device)
    }

    /// Waits for all the work so far on this stream, and reports a kernel's fault. On an AMD GPU or a CPU, a bad
    /// memory access ends the process instead.
    pub fn synchronize(&self) -> Result<()> {
        crate::platform::profile::scope!("synchronize");
        self.timeline().count_foreign_work()?;
        self.timeline().synchronize()
    }

    /// Whether all the work so far has finished. It does not wait.
    pub fn is_idle(&self) -> Result<bool> {
        if self.timeline().is_adopted() {
            // SAFETY: `self` keeps the queue open.
            return self
                .device_state()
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

    pub(crate) fn shared(device: &Device) -> Self {
        Self { _close: None, state: StreamState::shared(&device.0) }
    }

    pub(crate) fn open(
        device: &Device,
        timeline: Arc<Timeline>,
        owner: Option<Box<dyn Any + Send + Sync>>,
    ) -> Self {
        let state = StreamState::open(&device.0, timeline);
        Self { _close: Some(Arc::new(CloseOnDrop { state: state.clone(), _owner: owner })), state }
    }

    #[inline]
    pub(crate) fn timeline(&self) -> &Arc<Timeline> {
        &self.state.timeline
    }

    #[inline]
    pub(crate) fn device_state(&self) -> &DeviceState {
        &self.state.device
    }

    #[inline]
    pub(crate) fn transfers(&self) -> Transfers<'_> {
        self.state.transfers()
    }

    /// Checks that the view belongs to this stream's device, and returns its bytes, or `None` if it is empty. `what`
    /// names the view in the error.
    #[inline]
    pub(crate) fn extent_of<'a, T: Pod>(
        &self,
        view: View<'a, T>,
        what: &str,
    ) -> Result<Option<Extent<'a>>> {
        self.device_state().check_owns(what, view.region.device)?;
        Ok(view.region.extent())
    }
}

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        if process::is_running() {
            self.state.close();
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
