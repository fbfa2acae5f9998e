//! [`Stream`] and all its methods, one file for each topic.

// Rustdoc lists the methods in the order of these modules, so rustfmt must not sort them.
mod alloc;

mod copy;

mod launch;

mod rect;

mod batch;

mod file;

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
use crate::platform::trace::WaitCause;
use crate::state::{DeviceState, StreamState};
use crate::transfer::Transfers;
use crate::{Device, View};

/// A queue of copies and kernel launches that a device runs in order, asynchronously to the host.
///
/// [`Device::stream`] returns the device's shared stream, and [`Device::new_stream`] creates another. Work on different
/// streams may overlap. If two streams access the same bytes and one of them writes, the operation that was enqueued
/// later waits on the device for the earlier one. You need no event for that.
///
/// A clone is the same stream, and any thread may use it. Dropping a stream does not wait for its work, unless it
/// has [local values](Self::local). HIP's runtime may wait in any case.
///
/// ```
/// use gpu_runtime::Device;
///
/// let device = Device::open_default()?;
/// let producer = device.new_stream()?;
/// let consumer = device.new_stream()?;
///
/// let mut buffer = producer.alloc::<u32>(3)?;
/// producer.fill(&mut buffer, 7)?;
/// // The download waits for the fill, although they are on different streams.
/// assert_eq!(consumer.download(&buffer)?, [7, 7, 7]);
/// # Ok::<(), gpu_runtime::Error>(())
/// ```
///
/// # Common errors
/// Each method lists the errors that are particular to it. These three are not repeated everywhere:
///
/// - [`WrongDevice`](crate::ErrorKind::WrongDevice) if a buffer, kernel, module or event belongs to another device than
///   the stream.
/// - [`InUse`](crate::ErrorKind::InUse) if an operation conflicts with the host's access to the memory through a
///   [guard](crate::SharedBuffer::read), or with a [loan](crate::Loan) of it to another library.
/// - [`DeviceLost`](crate::ErrorKind::DeviceLost) if a kernel has faulted. Kernels run asynchronously, so any later
///   call can be the one that reports the fault.
#[doc(alias("cudaStream_t", "CUstream", "hipStream_t", "cl_command_queue"))]
#[derive(Clone)]
pub struct Stream {
    /// It is `None` for the device's shared stream, which the device closes. It is declared first so that it is dropped
    /// before `state`, which may hold the last reference to the device.
    _close: Option<Arc<CloseOnDrop>>,
    pub(crate) state: Arc<StreamState>,
}

/// Closes a stream when its last clone is dropped. The stream's buffers also refer to its state, but they do not keep
/// it open.
struct CloseOnDrop {
    state: Arc<StreamState>,
    /// For a stream that was adopted from another library, the value that keeps its handle valid.
    _owner: Option<Box<dyn Any + Send + Sync>>,
}

/// # Ordering and waiting
impl Stream {
    /// Returns the device that this stream belongs to.
    #[doc(alias("cudaStreamGetDevice", "cuStreamGetDevice", "hipStreamGetDevice"))]
    pub fn device(&self) -> &Device {
        Device::from_state(&self.state.device)
    }

    /// Blocks until all the work enqueued on this stream so far has finished.
    ///
    /// ```
    /// # let stream = gpu_runtime::Device::open_default()?.stream();
    /// let mut buffer = stream.alloc::<u32>(1024)?;
    /// stream.fill(&mut buffer, 7)?;
    /// stream.synchronize()?;
    /// assert!(stream.is_idle()?);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`DeviceLost`](crate::ErrorKind::DeviceLost) if a kernel has faulted. On an AMD GPU or a CPU, an invalid memory
    /// access ends the process instead.
    #[doc(alias(
        "cudaStreamSynchronize",
        "cuStreamSynchronize",
        "hipStreamSynchronize",
        "clFinish"
    ))]
    pub fn synchronize(&self) -> Result<()> {
        crate::platform::profile::scope!("synchronize");
        process::check()?;
        self.timeline().count_foreign_work();
        self.timeline().synchronize()
    }

    /// Returns whether all the work enqueued on this stream so far has finished. It does not block.
    ///
    /// # Errors
    /// [`DeviceLost`](crate::ErrorKind::DeviceLost) if a kernel has faulted.
    #[doc(alias("cudaStreamQuery", "cuStreamQuery", "hipStreamQuery"))]
    pub fn is_idle(&self) -> Result<bool> {
        if self.timeline().has_foreign_work() {
            // The timeline does not know of the other library's work on the queue, so ask the driver.
            // SAFETY: `self` keeps the queue open.
            return self
                .device_state()
                .driver
                .call(|context| unsafe { context.is_queue_idle(self.timeline().queue()) });
        }
        self.timeline().tail().poll()
    }

    /// Records a new event, which completes when the work enqueued on this stream so far has finished.
    ///
    /// On CUDA this call blocks while about 50 of the stream's events are incomplete, even if the stream is
    /// [paused](Self::pause).
    ///
    /// ```
    /// # let stream = gpu_runtime::Device::open_default()?.stream();
    /// let mut buffer = stream.alloc::<u32>(1024)?;
    /// stream.fill(&mut buffer, 7)?;
    /// let filled = stream.record()?;
    /// filled.synchronize()?;
    /// assert!(filled.is_complete()?);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    #[doc(alias("cudaEventCreate", "cudaEventRecord", "cuEventCreate", "cuEventRecord"))]
    #[doc(alias("hipEventCreate", "hipEventRecord", "clEnqueueMarkerWithWaitList"))]
    pub fn record(&self) -> Result<Event> {
        Event::record(self)
    }

    /// Makes this stream's later work wait for `event`. The host does not block.
    ///
    /// Streams that use the same buffer are ordered automatically, so this is needed only for other dependencies.
    ///
    /// ```
    /// # let device = gpu_runtime::Device::open_default()?;
    /// let first = device.new_stream()?;
    /// let second = device.new_stream()?;
    ///
    /// let event = first.record()?;
    /// second.wait(&event)?;
    /// second.synchronize()?;
    /// assert!(event.is_complete()?);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`WrongDevice`](crate::ErrorKind::WrongDevice) if the event was recorded on another device.
    #[doc(alias("cudaStreamWaitEvent", "cuStreamWaitEvent", "hipStreamWaitEvent"))]
    #[doc(alias = "clEnqueueBarrierWithWaitList")]
    pub fn wait(&self, event: &Event) -> Result<()> {
        event.make_stream_wait(self)
    }

    /// Makes this stream's later work wait for all the work that is on `other` now. The host does not block.
    ///
    /// It is cheaper than [`record`](Self::record) and [`wait`](Self::wait), because it takes no time stamp.
    ///
    /// # Errors
    /// [`WrongDevice`](crate::ErrorKind::WrongDevice) if the streams belong to different devices.
    pub fn wait_for_stream(&self, other: &Self) -> Result<()> {
        process::check()?;
        self.device_state().check_owns("the other stream", other.device_state())?;
        other.timeline().count_foreign_work();
        self.timeline().wait_on_device(&other.timeline().tail(), WaitCause::Requested)
    }

    /// Returns the device's shared stream.
    pub(crate) fn shared(device: &Device) -> Self {
        Self { _close: None, state: StreamState::shared(&device.0) }
    }

    /// Makes a stream that closes `timeline`, and then drops `owner`, when its last clone is dropped.
    pub(crate) fn open(
        device: &Device,
        timeline: Arc<Timeline>,
        owner: Option<Box<dyn Any + Send + Sync>>,
    ) -> Self {
        let state = StreamState::open(&device.0, timeline);
        Self { _close: Some(Arc::new(CloseOnDrop { state: state.clone(), _owner: owner })), state }
    }

    /// A handle that does not close its stream.
    pub(crate) fn borrowed(state: Arc<StreamState>) -> Self {
        Self { _close: None, state }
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

    /// Checks that the view belongs to this stream's device, and returns its extent, or `None` if it is empty. `what`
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
