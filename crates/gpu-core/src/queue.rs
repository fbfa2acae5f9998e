//! Queues of asynchronous work, and the events that order them.

use std::time::Duration;

use crate::{
    Argument, Command, Error, EventHandle, Geometry, GraphHandle, KernelHandle, QueueHandle,
    Result, Span, Transfer,
};

/// The operations that an event must support. Every event can be queried and can order queues, and each kind also
/// supports the operations of the kinds before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EventKind {
    /// Supports [`Queues::wait_for_event`], which may spin in order to return sooner.
    Plain,
    /// Supports [`Queues::sleep_until_event`].
    Waking,
    /// Supports [`Queues::elapsed`].
    Timed,
}

/// A function that resumes a queue after [`Queues::pause`].
pub type Resume = Box<dyn FnOnce() -> Result<()> + Send + Sync>;

/// A function that tells the runtime that a queue has reached its pause. It never blocks.
pub type Arrival = Box<dyn FnOnce() + Send>;

/// A hint about which stream's kernels the device should run first when several streams have work.
#[doc(alias("cudaStreamCreateWithPriority", "hipStreamCreateWithPriority"))]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Priority {
    /// The default priority.
    #[default]
    Normal,
    /// The highest priority that the device offers.
    High,
}

/// A device's queues (streams), the commands that run on them, and events.
///
/// The `# Safety` section of each method adds to the assumptions on the [crate
/// page](crate#what-the-runtime-does-for-you).
///
/// # Errors
/// Any method may return [`DeviceLost`](crate::ErrorKind::DeviceLost), for example after a kernel has faulted. The
/// runtime then returns that error for all later operations on the device.
///
/// # Safety
/// - A queue must run its commands one after another, and each must see the writes of the earlier ones.
/// - An event must complete only after all the commands that were enqueued before it.
/// - Once a wait has returned, even with an error, the commands that it waited for must not access host memory.
pub unsafe trait Queues: Send + Sync + 'static {
    /// Creates a queue that does not synchronise implicitly with any other queue.
    #[doc(alias("cudaStreamCreate", "hipStreamCreate", "clCreateCommandQueue"))]
    fn create_queue(&self, priority: Priority) -> Result<QueueHandle>;

    /// Releases a queue. Its unfinished commands still run, and its events stay valid.
    ///
    /// # Safety
    /// The handle is not used again.
    unsafe fn release_queue(&self, queue: QueueHandle) -> Result<()>;

    /// Enqueues a copy. If one side is pageable host memory, the call may block until the queue has finished.
    ///
    /// # Safety
    /// Both sides stay valid, and nothing accesses them in a conflicting way, until the copy has finished.
    #[doc(alias("cudaMemcpyAsync", "hipMemcpyAsync"))]
    unsafe fn copy(&self, transfer: &Transfer<'_>) -> Result<()>;

    /// Enqueues a command that fills `dst` with copies of `pattern`.
    ///
    /// # Safety
    /// The pattern's length is a power of two, at most the device's `max_fill_pattern`, and divides the
    /// span's offset and length. The span stays valid until the fill has finished.
    #[doc(alias("cudaMemsetAsync", "hipMemsetAsync", "clEnqueueFillBuffer"))]
    unsafe fn fill(&self, queue: QueueHandle, dst: Span<'_>, pattern: &[u8]) -> Result<()>;

    /// Enqueues a kernel launch. The argument values are copied before the call returns.
    ///
    /// # Errors
    /// [`InvalidGrid`](crate::ErrorKind::InvalidGrid) or [`ArgumentMismatch`](crate::ErrorKind::ArgumentMismatch) if
    /// the driver rejects the geometry or the arguments for a reason that the runtime could not check.
    ///
    /// # Safety
    /// The arguments match the kernel's parameters and have the alignment that the device requires. The geometry is
    /// within the limits. Running the kernel with these arguments is sound. Its module and the arguments' memory stay
    /// valid until it has finished.
    #[doc(alias("cuLaunchKernel", "hipModuleLaunchKernel", "clEnqueueNDRangeKernel"))]
    unsafe fn launch(
        &self,
        queue: QueueHandle,
        kernel: KernelHandle,
        geometry: &Geometry,
        arguments: &[Argument<'_>],
    ) -> Result<()>;

    /// Blocks the queue's later commands until the returned function is called. The caller must call it eventually. The
    /// runtime pauses a queue only if [`can_pause`](crate::Properties::can_pause) is set.
    ///
    /// If a backend's calls can block behind a paused queue, it must call `arrived` once the earlier commands have
    /// finished, so that the runtime need not query the driver. Other backends may drop `arrived`.
    ///
    /// A driver that runs one host function at a time may keep a resumed queue waiting while another queue is paused.
    ///
    /// # Safety
    /// The handle is live.
    unsafe fn pause(&self, queue: QueueHandle, arrived: Arrival) -> Result<Resume>;

    /// Blocks until everything enqueued so far has finished.
    ///
    /// # Safety
    /// The handle is live.
    #[doc(alias("cudaStreamSynchronize", "hipStreamSynchronize", "clFinish"))]
    unsafe fn wait_for_queue(&self, queue: QueueHandle) -> Result<()>;

    /// Records a new event after the commands enqueued so far. The event must complete without any further call on the
    /// queue, so flush the queue if the driver needs that.
    ///
    /// # Safety
    /// The handle is live.
    #[doc(alias("cudaEventRecord", "hipEventRecord"))]
    unsafe fn record_event(&self, queue: QueueHandle, kind: EventKind) -> Result<EventHandle>;

    /// Makes the queue's later commands wait for `event`, without blocking the host.
    ///
    /// # Safety
    /// Both handles are live.
    #[doc(alias("cudaStreamWaitEvent", "hipStreamWaitEvent"))]
    unsafe fn order_after(&self, queue: QueueHandle, event: EventHandle) -> Result<()>;

    /// Returns whether the event has completed. An incomplete event is `Ok(false)`, not an error.
    ///
    /// # Safety
    /// The handle is live.
    #[doc(alias("cudaEventQuery", "hipEventQuery"))]
    unsafe fn query_event(&self, event: EventHandle) -> Result<bool>;

    /// Blocks until the event has completed. Other threads may query it, or order queues after it, meanwhile.
    ///
    /// # Safety
    /// The handle is live.
    #[doc(alias("cudaEventSynchronize", "hipEventSynchronize", "clWaitForEvents"))]
    unsafe fn wait_for_event(&self, event: EventHandle) -> Result<()>;

    /// Blocks like [`wait_for_event`](Self::wait_for_event), but without keeping a CPU busy.
    ///
    /// # Safety
    /// The handle is live, and the event is not a [`Plain`](EventKind::Plain) one.
    unsafe fn sleep_until_event(&self, event: EventHandle) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { self.wait_for_event(event) }
    }

    /// Returns the device time from `start` to `end`, or `None` if `end` completed first.
    ///
    /// # Safety
    /// Both events are live, timed and complete.
    #[doc(alias("cudaEventElapsedTime", "hipEventElapsedTime"))]
    unsafe fn elapsed(&self, start: EventHandle, end: EventHandle) -> Result<Option<Duration>>;

    /// Releases an event, which need not have completed. Queues ordered after it still wait.
    ///
    /// # Safety
    /// The handle is not used again.
    unsafe fn release_event(&self, event: EventHandle) -> Result<()>;

    /// Builds a graph that runs `commands` one after another. Patterns and argument values are copied before the call
    /// returns.
    ///
    /// # Errors
    /// [`Unsupported`](crate::ErrorKind::Unsupported), the default, makes the runtime enqueue the commands one by one
    /// instead of launching a graph.
    ///
    /// # Safety
    /// Each command meets the safety conditions of the method that would enqueue it.
    unsafe fn build_graph(&self, _commands: &[Command<'_>]) -> Result<GraphHandle> {
        Err(Error::unsupported("build graphs"))
    }

    /// Replaces command `index` of a graph from [`build_graph`](Self::build_graph). The launches of the graph that are
    /// already enqueued keep the old command. After an error the graph is unchanged.
    ///
    /// # Errors
    /// [`Unsupported`](crate::ErrorKind::Unsupported), the default, makes the runtime build a new graph.
    ///
    /// # Safety
    /// The old and the new command are launches of the same kernel, and the new one meets the safety conditions of
    /// [`launch`](Self::launch). No other call is using the graph.
    #[doc(alias("cudaGraphExecKernelNodeSetParams", "hipGraphExecKernelNodeSetParams"))]
    unsafe fn update_graph(
        &self,
        _graph: GraphHandle,
        _index: usize,
        _command: &Command<'_>,
    ) -> Result<()> {
        Err(Error::unsupported("update graphs"))
    }

    /// Starts to capture the work that another library enqueues on `queue`, which then does not run. The runtime does
    /// not [wait for the device](crate::Interop::wait_for_device) during a capture.
    ///
    /// # Errors
    /// [`Unsupported`](crate::ErrorKind::Unsupported), the default, makes the runtime call the library at each replay.
    ///
    /// # Safety
    /// The handle is live, and is passed to no other method before [`end_capture`](Self::end_capture).
    #[doc(alias("cudaStreamBeginCapture", "hipStreamBeginCapture"))]
    unsafe fn begin_capture(&self, _queue: QueueHandle) -> Result<()> {
        Err(Error::unsupported("capture a stream"))
    }

    /// Ends the capture, even if it fails, and returns the captured work as a graph that is ready to launch.
    ///
    /// # Safety
    /// This thread has begun a capture on the queue.
    #[doc(alias("cudaStreamEndCapture", "hipStreamEndCapture"))]
    unsafe fn end_capture(&self, _queue: QueueHandle) -> Result<GraphHandle> {
        Err(Error::unsupported("capture a stream"))
    }

    /// Returns whether a captured graph may be a [`Command::Graph`] of another. If not, the runtime launches it by itself.
    ///
    /// # Safety
    /// The graph is live.
    #[doc(alias("cudaGraphAddChildGraphNode", "hipGraphAddChildGraphNode"))]
    unsafe fn can_nest_graph(&self, _graph: GraphHandle) -> bool {
        false
    }

    /// Enqueues a graph.
    ///
    /// # Safety
    /// Each of the graph's commands meets the safety conditions of its method. No other call is using the graph.
    unsafe fn launch_graph(&self, _queue: QueueHandle, _graph: GraphHandle) -> Result<()> {
        Err(Error::unsupported("launch graphs"))
    }

    /// Releases a graph.
    ///
    /// # Safety
    /// All launches of the graph have finished, and the handle is not used again.
    unsafe fn release_graph(&self, _graph: GraphHandle) -> Result<()> {
        Ok(())
    }
}
