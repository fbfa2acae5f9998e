//! A driver event that has been recorded on a stream, and is released on drop.

use std::sync::Arc;

use gpu_core::{Context, EventHandle, EventKind, QueueHandle, Result};

use crate::driver::Driver;

/// An event that completes after every operation of its timeline up to `seq`.
pub(crate) struct RecordedEvent {
    driver: Arc<Driver>,
    pub(crate) handle: EventHandle,
    pub(crate) seq: u64,
    kind: EventKind,
}

impl RecordedEvent {
    /// # Safety
    /// The queue is live, and its operations up to `seq` are enqueued.
    pub(crate) unsafe fn record(
        driver: &Arc<Driver>,
        queue: QueueHandle,
        seq: u64,
        kind: EventKind,
    ) -> Result<Arc<Self>> {
        // SAFETY: the queue is live.
        let handle = driver.call(|context| unsafe { context.record_event(queue, kind) })?;
        Ok(Arc::new(Self { driver: driver.clone(), handle, seq, kind }))
    }

    pub(super) fn query(&self) -> Result<bool> {
        // SAFETY: the event lives as long as `self`.
        self.driver.call(|context| unsafe { context.query_event(self.handle) })
    }

    pub(super) fn wait(&self) -> Result<()> {
        // SAFETY: the event lives as long as `self`.
        self.driver.call(|context| unsafe { context.wait_for_event(self.handle) })
    }

    /// Whether the user still holds the event, and so could await it. `self` must be the timeline's own reference.
    pub(super) fn is_awaitable(self: &Arc<Self>) -> bool {
        self.kind != EventKind::Plain && Arc::strong_count(self) > 1
    }

    /// Waits without keeping a CPU busy. A driver cannot sleep on a plain event, so on those this is an ordinary wait.
    pub(super) fn sleep(&self) -> Result<()> {
        if self.kind == EventKind::Plain {
            return self.wait();
        }
        // SAFETY: the event lives as long as `self`, and is not a plain one.
        self.driver.call(|context| unsafe { context.sleep_until_event(self.handle) })
    }
}

impl Drop for RecordedEvent {
    fn drop(&mut self) {
        // SAFETY: nothing else has the handle, and it is not used again.
        self.driver.release(|context| unsafe { context.release_event(self.handle) });
    }
}

/// Makes later work on `second` wait for the work that is on `first` now.
///
/// # Safety
/// Both queues are open.
pub(crate) unsafe fn chain(
    context: &dyn Context,
    first: QueueHandle,
    second: QueueHandle,
) -> Result<()> {
    // SAFETY: passed on to the caller. The event is released after its last use.
    unsafe {
        let event = context.record_event(first, EventKind::Plain)?;
        context.order_after(second, event).and(context.release_event(event))
    }
}
