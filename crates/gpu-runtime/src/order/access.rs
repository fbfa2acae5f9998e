//! What an operation touches and holds, as the submit path is told of it.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use gpu_core::Result;
use smallvec::SmallVec;

use super::{Ledger, Stamp};
use crate::process;

pub(crate) type Resource = Arc<dyn Any + Send + Sync>;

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

/// Any `Arc`, which is cloned only if it is not held already.
pub(crate) trait Hold {
    fn is(&self, resource: &Resource) -> bool;
    fn resource(&self) -> Resource;
}

impl<T: Any + Send + Sync> Hold for Arc<T> {
    fn is(&self, resource: &Resource) -> bool {
        std::ptr::addr_eq(Arc::as_ptr(self), Arc::as_ptr(resource))
    }

    fn resource(&self) -> Resource {
        self.clone()
    }
}

impl Access<'_> {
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
