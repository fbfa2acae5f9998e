//! Queues of asynchronous work, and the events between them.

use std::time::Duration;

use crate::{
    Argument, Command, Error, Geometry, GraphHandle, KernelHandle, Result, Span, Transfer,
};

/// A backend's name for a queue. Values are reused, so it is no identity.
#[derive(Clone, Copy, Debug)]
pub struct QueueHandle(pub usize);

/// A backend's name for a recorded event.
#[derive(Clone, Copy, Debug)]
pub struct EventHandle(pub usize);

/// What an event must be good for, besides ordering queues and being polled. Each includes those above it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EventKind {
    /// [`Queues::wait_for_event`], which may spin so as to return sooner.
    Plain,
    /// [`Queues::sleep_until_event`].
    Waking,
    /// [`Queues::elapsed`].
    Timed,
}

/// Lets a paused queue go on.
pub type Resume = Box<dyn FnOnce() -> Result<()> + Send + Sync>;

/// Is told that a queue has come to its pause. It never blocks.
pub type Arrival = Box<dyn FnOnce() + Send>;

/// How soon a stream's kernels get the device when several streams have work. It is a hint.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Priority {
    /// What streams have unless they ask.
    #[default]
    Normal,
    /// The most urgent that the device offers.
    High,
}

/// The asynchronous half of a device.
///
/// The `# Safety` section of each method adds to the assumptions on the [crate page](crate).
///
/// # Safety
/// A queue runs its commands one after another, each seeing what earlier ones wrote. An event completes
/// only after everything enqueued before it. Once a wait has returned, even with an error, the commands
/// that it waited for no longer touch the host's memory.
pub unsafe trait Queues: Send + Sync + 'static {
    /// Makes a queue that has no implicit order with any other.
    fn create_queue(&self, priority: Priority) -> Result<QueueHandle>;

    /// Releases a queue. Its unfinished commands still run, and its events stay valid.
    ///
    /// # Safety
    /// The handle is not used again.
    unsafe fn release_queue(&self, queue: QueueHandle) -> Result<()>;

    /// Enqueues a copy. With ordinary host memory on one side, it may wait for the queue.
    ///
    /// # Safety
    /// Both sides stay valid, and free of conflicting access, until the copy has finished.
    unsafe fn copy(&self, transfer: &Transfer<'_>) -> Result<()>;

    /// Enqueues filling `dst` with repeats of `pattern`.
    ///
    /// # Safety
    /// The pattern's length is a power of two, at most the device's `max_fill_pattern`, and divides the
    /// span's offset and length. The span stays valid until the fill has finished.
    unsafe fn fill(&self, queue: QueueHandle, dst: Span<'_>, pattern: &[u8]) -> Result<()>;

    /// Enqueues a kernel. The arguments are read before this returns.
    ///
    /// # Safety
    /// The arguments match the kernel's parameters and are aligned as the device asks, and the geometry
    /// is within the limits. The kernel is
    /// sound on them. Its module and its memory stay valid until it has finished.
    unsafe fn launch(
        &self,
        queue: QueueHandle,
        kernel: KernelHandle,
        geometry: &Geometry,
        arguments: &[Argument<'_>],
    ) -> Result<()>;

    /// Holds back the queue's later commands until the result is called, which it must be.
    ///
    /// A backend whose calls can block behind a paused queue calls `arrived` once the earlier commands have
    /// finished, so that the runtime need not ask. Any other may drop it.
    ///
    /// A driver that runs one host function at a time may keep a resumed queue waiting while another is paused.
    ///
    /// # Safety
    /// The handle is live.
    unsafe fn pause(&self, queue: QueueHandle, arrived: Arrival) -> Result<Resume>;

    /// Blocks until everything enqueued so far has finished.
    ///
    /// # Safety
    /// The handle is live.
    unsafe fn wait_for_queue(&self, queue: QueueHandle) -> Result<()>;

    /// Records a new event at the queue's tail. It completes with no further call on the queue.
    ///
    /// # Safety
    /// The handle is live.
    unsafe fn record_event(&self, queue: QueueHandle, kind: EventKind) -> Result<EventHandle>;

    /// Makes the queue's later commands wait for `event`, without blocking the host.
    ///
    /// # Safety
    /// Both handles are live.
    unsafe fn order_after(&self, queue: QueueHandle, event: EventHandle) -> Result<()>;

    /// Whether the event has completed.
    ///
    /// # Safety
    /// The handle is live.
    unsafe fn query_event(&self, event: EventHandle) -> Result<bool>;

    /// Blocks until the event has completed. Other threads may query it, or order queues after it, meanwhile.
    ///
    /// # Safety
    /// The handle is live.
    unsafe fn wait_for_event(&self, event: EventHandle) -> Result<()>;

    /// As [`wait_for_event`](Self::wait_for_event), without keeping a CPU busy.
    ///
    /// # Safety
    /// The handle is live, and not of a [`Plain`](EventKind::Plain) event.
    unsafe fn sleep_until_event(&self, event: EventHandle) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { self.wait_for_event(event) }
    }

    /// The device's time from `start` to `end`, or `None` if `end` came first.
    ///
    /// # Safety
    /// Both events are live, timed and complete.
    unsafe fn elapsed(&self, start: EventHandle, end: EventHandle) -> Result<Option<Duration>>;

    /// Releases an event, which need not have completed. Queues ordered after it still wait.
    ///
    /// # Safety
    /// The handle is not used again.
    unsafe fn release_event(&self, event: EventHandle) -> Result<()>;

    /// Makes a graph that runs `commands` one after another. It reads their values before it returns.
    ///
    /// # Errors
    /// After [`Unsupported`](crate::ErrorKind::Unsupported), the runtime enqueues the commands one by one.
    ///
    /// # Safety
    /// Each command could be enqueued now.
    unsafe fn build_graph(&self, _commands: &[Command<'_>]) -> Result<GraphHandle> {
        Err(Error::unsupported("build graphs"))
    }

    /// Enqueues a graph.
    ///
    /// # Safety
    /// As for each of its commands. No other call is using the graph.
    unsafe fn launch_graph(&self, _queue: QueueHandle, _graph: GraphHandle) -> Result<()> {
        Err(Error::unsupported("launch graphs"))
    }

    /// Releases a graph.
    ///
    /// # Safety
    /// It has finished, and is not used again.
    unsafe fn release_graph(&self, _graph: GraphHandle) -> Result<()> {
        Ok(())
    }
}
