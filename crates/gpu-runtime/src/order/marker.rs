//! A recorded event, released when its last holder lets go.

use std::sync::Arc;

use gpu_core::{EventHandle, EventKind, QueueHandle, Result};

use crate::driver::Driver;

/// An event that completes after every operation of its timeline up to `seq`.
pub(crate) struct Marker {
    driver: Arc<Driver>,
    pub(crate) event: EventHandle,
    pub(crate) seq: u64,
    kind: EventKind,
}

impl Marker {
    /// # Safety
    /// The queue is live, and its operations up to `seq` are enqueued.
    pub(crate) unsafe fn record(
        driver: &Arc<Driver>,
        queue: QueueHandle,
        seq: u64,
        kind: EventKind,
    ) -> Result<Arc<Self>> {
        // SAFETY: the queue is live.
        let event = driver.call(|context| unsafe { context.record_event(queue, kind) })?;
        Ok(Arc::new(Self { driver: driver.clone(), event, seq, kind }))
    }

    pub(super) fn query(&self) -> Result<bool> {
        // SAFETY: the event lives as long as `self`.
        self.driver.call(|context| unsafe { context.query_event(self.event) })
    }

    pub(super) fn wait(&self) -> Result<()> {
        // SAFETY: the event lives as long as `self`.
        self.driver.call(|context| unsafe { context.wait_for_event(self.event) })
    }

    /// Whether a future could still be made of it, given that `self` is the timeline's own reference.
    pub(super) fn is_awaitable(self: &Arc<Self>) -> bool {
        self.kind != EventKind::Plain && Arc::strong_count(self) > 1
    }

    /// Waits without keeping a CPU busy, unless it is a plain event, on which no thread can sleep.
    pub(super) fn sleep(&self) -> Result<()> {
        if self.kind == EventKind::Plain {
            return self.wait();
        }
        // SAFETY: the event lives as long as `self`, and is not a plain one.
        self.driver.call(|context| unsafe { context.sleep_until_event(self.event) })
    }
}

impl Drop for Marker {
    fn drop(&mut self) {
        // SAFETY: this is the event's only owner.
        self.driver.release(|context| unsafe { context.release_event(self.event) });
    }
}
