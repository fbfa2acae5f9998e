//! Putting a timeline's operations into the trace, if there is one.

use gpu_core::{Context, Result, Transfer};

use super::Timeline;
use crate::platform::sync::atomic::Ordering::Relaxed;
use crate::platform::trace::{Described, Operation, Started, WaitCause};

impl Timeline {
    /// Calls `enqueue`, and traces what it enqueues as the operation that `describe` returns. Call it within a submit.
    #[inline]
    pub(crate) fn traced<T, D: Into<Described>>(
        &self,
        context: &dyn Context,
        describe: impl FnOnce() -> D,
        enqueue: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let started = self.start_tracing(context);
        let enqueued = enqueue();
        if let Some(started) = started {
            self.finish_tracing(context, started, || enqueued.is_ok().then(|| describe().into()));
        }
        enqueued
    }

    /// Enqueues a copy on this timeline's queue. Call it within a submit.
    ///
    /// # Safety
    /// As for `Queues::copy`.
    #[inline]
    pub(crate) unsafe fn copy(&self, context: &dyn Context, transfer: &Transfer<'_>) -> Result<()> {
        // SAFETY: passed on to the caller.
        self.traced(
            context,
            || Operation::copy(transfer),
            || unsafe { self.driver.copy(context, transfer) },
        )
    }

    /// Calls `enqueue`, which makes this queue wait for `other`, and for its operation `seq` if that is known.
    pub(super) fn traced_wait<T>(
        &self,
        context: &dyn Context,
        (other, seq): (&Self, Option<u64>),
        cause: WaitCause,
        enqueue: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let Some(theirs) = &other.trace else { return enqueue() };
        self.traced(context, || theirs.describe_wait(seq, cause), enqueue)
    }

    /// The first half of `traced`, for an operation that spans several submits. The caller must keep the stream open.
    #[inline]
    pub(crate) fn start_tracing(&self, context: &dyn Context) -> Option<Started> {
        // SAFETY: a submit, or the caller, keeps the queue open.
        unsafe { self.trace.as_ref()?.start(context, self.queue) }
    }

    /// The second half of `traced`. Call it within a submit. `describe` returns `None` if nothing was enqueued.
    #[inline]
    pub(crate) fn finish_tracing(
        &self,
        context: &dyn Context,
        started: Started,
        describe: impl FnOnce() -> Option<Described>,
    ) {
        let Some(trace) = &self.trace else { return };
        let seq = self.submitted.load(Relaxed) + 1;
        // SAFETY: as in `start_tracing`.
        unsafe { trace.finish((context, self.queue), started, seq, describe) }
    }
}
