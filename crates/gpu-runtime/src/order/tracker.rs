//! The access tracker of a block: its unfinished uses, and the locks that protect them.

use std::sync::Arc;

use super::{Timeline, Usage};
use crate::platform::sync::atomic::{AtomicBool, Ordering::*};
use crate::platform::sync::{Mutex, MutexGuard, SpinLock, SpinLockGuard};

pub(crate) struct AccessTracker {
    usage: SpinLock<Usage<Arc<Timeline>>>,
    /// Whether the block can be reached without borrowing its buffer, as through a graph or a loan. If it cannot, the
    /// borrow checker keeps two threads from submitting conflicting accesses at the same moment.
    shared: AtomicBool,
    /// Does the same for a shared block. A submit holds it from looking for conflicts until it has recorded its use.
    sharing_lock: Mutex<()>,
}

impl AccessTracker {
    pub(crate) fn new(usage: Usage<Arc<Timeline>>) -> Self {
        Self { usage: SpinLock::new(usage), shared: false.into(), sharing_lock: Mutex::new(()) }
    }

    #[inline]
    pub(crate) fn lock(&self) -> SpinLockGuard<'_, Usage<Arc<Timeline>>> {
        self.usage.lock()
    }

    #[inline]
    pub(crate) fn get_mut(&mut self) -> &mut Usage<Arc<Timeline>> {
        self.usage.get_mut()
    }

    pub(crate) fn into_inner(self) -> Usage<Arc<Timeline>> {
        self.usage.into_inner()
    }

    pub(crate) fn share(&self) {
        self.shared.store(true, Release);
    }

    pub(crate) fn unshare(&mut self) {
        *self.shared.get_mut() = false;
    }

    #[inline]
    pub(crate) fn is_shared(&self) -> bool {
        self.shared.load(Acquire)
    }

    /// Takes the sharing lock of each tracker that is shared. It goes by address, so that two threads cannot deadlock.
    #[cold]
    pub(crate) fn lock_shared<'a>(
        trackers: impl Iterator<Item = &'a Self>,
    ) -> Vec<MutexGuard<'a, ()>> {
        let mut shared: Vec<&Self> = trackers.filter(|it| it.is_shared()).collect();
        shared.sort_unstable_by_key(|it| std::ptr::from_ref(*it));
        shared.dedup_by_key(|it| std::ptr::from_ref(*it));
        shared.into_iter().map(|it| it.sharing_lock.lock()).collect()
    }
}
