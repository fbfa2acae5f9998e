//! What an operation touches and holds, as the submit path is told of it.

use std::ops::Range;

use gpu_core::{Error, ErrorKind, Result};
use smallvec::SmallVec;

use super::held::Hold;
use super::{Ledger, Stamp};
use crate::process;

/// A range that an operation reads or writes.
#[derive(Clone)]
pub(crate) struct Access<'a> {
    pub(crate) usage: &'a Ledger,
    pub(crate) range: Range<usize>,
    pub(crate) write: bool,
}

/// What the submit path must know of an operation.
#[derive(Default)]
pub(crate) struct Work<'a> {
    pub(crate) accesses: &'a [Access<'a>],
    /// Kept alive until the operation has finished.
    pub(crate) hold: Option<&'a dyn Hold>,
    /// Records a marker right behind it, because someone is sure to ask.
    pub(crate) mark: bool,
}

impl Access<'_> {
    /// Fails as the submit path would, if a guard or a loan keeps the device from the range. A call that is made of
    /// several submits asks this first, so that it is never refused halfway.
    pub(crate) fn check_not_open(&self) -> Result<()> {
        process::check()?;
        let is_open = self.usage.lock().conflicts_with_host(&self.range, self.write);
        if is_open { Err(in_use()) } else { Ok(()) }
    }

    /// The same for a copy that the host makes, which only a loan can conflict with.
    pub(crate) fn check_not_lent(&self) -> Result<()> {
        process::check()?;
        if self.usage.lock().is_lent(&self.range, self.write) { Err(in_use()) } else { Ok(()) }
    }

    /// Whether no work that it conflicts with may be unfinished.
    pub(crate) fn is_free(&self) -> bool {
        process::is_running()
            && self.usage.lock().conflicts(self.range.clone(), self.write).next().is_none()
    }

    /// Blocks until the work that it conflicts with has finished.
    pub(crate) fn wait_on_host(&self) -> Result<()> {
        process::check()?;
        let usage = self.usage.lock();
        let earlier = usage.conflicts(self.range.clone(), self.write);
        let stamps: SmallVec<[_; 2]> =
            earlier.map(|it| Stamp { timeline: it.clock.clone(), seq: it.seq }).collect();
        drop(usage);
        stamps.iter().try_for_each(Stamp::wait)
    }
}

/// The error for work that conflicts with a guard or a loan.
#[cold]
pub(crate) fn in_use() -> Error {
    Error::new(ErrorKind::InUse, "the host has this memory open, or it is on loan")
        .with_hint("drop its guard or its loan first")
}
