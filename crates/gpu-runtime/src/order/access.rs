//! The description of an operation that [`Timeline::submit`](super::Timeline::submit) takes.

use std::ops::Range;

use gpu_core::{Error, ErrorKind, Result};
use smallvec::SmallVec;

use super::held::Hold;
use super::{AccessTracker, SyncPoint};
use crate::platform::process;

/// A byte range of a block that an operation reads or writes.
#[derive(Clone)]
pub(crate) struct Access<'a> {
    pub(crate) tracker: &'a AccessTracker,
    /// From the start of the driver allocation.
    pub(crate) range: Range<usize>,
    pub(crate) write: bool,
}

/// The memory and the resources that one operation uses.
#[derive(Default)]
pub(crate) struct Work<'a> {
    pub(crate) accesses: &'a [Access<'a>],
    /// A module or a graph to keep alive until the operation has finished.
    pub(crate) hold: Option<&'a dyn Hold>,
    /// Whether to record an event straight after the operation, because the caller is sure to wait for it.
    pub(crate) record_event: bool,
    /// Whether it is a copy from host-accessible memory. CUDA reads a small source during the call if the stream is
    /// idle, even if the stream should first wait for the null stream. So with implicit ordering, that wait is made
    /// explicit.
    pub(crate) reads_host_memory: bool,
}

impl Access<'_> {
    /// Fails if a guard or a loan conflicts with the access, as a submit would. A call that makes several submits
    /// checks this first, so that it is never refused halfway.
    pub(crate) fn check_no_host_use(&self) -> Result<()> {
        process::check()?;
        let is_open = self.tracker.lock().conflicts_with_host(&self.range, self.write);
        if is_open { Err(in_use()) } else { Ok(()) }
    }

    /// Fails if a loan conflicts with the access. That suffices for a copy by the CPU, where borrows rule out guards.
    pub(crate) fn check_not_lent(&self) -> Result<()> {
        process::check()?;
        if self.tracker.lock().is_lent(&self.range, self.write) { Err(in_use()) } else { Ok(()) }
    }

    /// Whether all the work that conflicts with the access is known to have finished.
    pub(crate) fn is_free(&self) -> bool {
        process::is_running()
            && self.tracker.lock().conflicts(self.range.clone(), self.write).next().is_none()
    }

    /// Waits until the work that conflicts with the access has finished.
    pub(crate) fn wait_on_host(&self) -> Result<()> {
        process::check()?;
        let usage = self.tracker.lock();
        let earlier = usage.conflicts(self.range.clone(), self.write);
        let points: SmallVec<[_; 2]> = earlier.map(SyncPoint::from).collect();
        drop(usage);
        points.iter().try_for_each(SyncPoint::wait)
    }
}

/// The error for work that conflicts with a guard or a loan.
#[cold]
pub(crate) fn in_use() -> Error {
    Error::new(ErrorKind::InUse, "the host has this memory open, or it is on loan")
        .with_hint("drop its guard or its loan first")
}
