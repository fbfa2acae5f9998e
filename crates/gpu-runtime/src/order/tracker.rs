//! The access tracker of a block: its unfinished uses, and the locks that protect them.

use std::sync::Arc;

use super::{Timeline, Usage};
use crate::platform::sync::atomic::{AtomicBool, Ordering::*};
use crate::platform::sync::{Mutex, MutexGuard, SpinLock, SpinLockGuard};

pub(crate) struct AccessTracker {
    usage: SpinLock<Usage<Arc<Timeline>>>,
    /// Whether the block can be reached without borrowing its buffer, as through a graph or a loan. If it cannot, the
    /// borrow checker keeps two threads from submitting conflicting accesses at the same moment.
    aliased: AtomicBool,
    /// Does the same for an aliased block. A submit holds it from looking for conflicts until it has recorded its use.
    alias_lock: Mutex<()>,
}

impl AccessTracker {
    pub(crate) fn new(usage: Usage<Arc<Timeline>>) -> Self {
        Self { usage: SpinLock::new(usage), aliased: false.into(), alias_lock: Mutex::new(()) }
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

    pub(crate) fn mark_aliased(&self) {
        self.aliased.store(true, Release);
    }

    pub(crate) fn clear_aliased(&mut self) {
        *self.aliased.get_mut() = false;
    }

    #[inline]
    pub(crate) fn is_aliased(&self) -> bool {
        self.aliased.load(Acquire)
    }

    /// Takes the alias lock of each tracker that is aliased. It goes by address, so that two threads cannot deadlock.
    #[cold]
    pub(crate) fn lock_aliased<'a>(
        trackers: impl Iterator<Item = &'a Self>,
    ) -> Vec<MutexGuard<'a, ()>> {
        let mut aliased: Vec<&Self> = trackers.filter(|it| it.is_aliased()).collect();
        aliased.sort_unstable_by_key(|it| std::ptr::from_ref(*it));
        aliased.dedup_by_key(|it| std::ptr::from_ref(*it));
        aliased.into_iter().map(|it| it.alias_lock.lock()).collect()
    }
}
