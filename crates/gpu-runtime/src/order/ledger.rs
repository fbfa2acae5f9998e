//! A block's uses, behind their lock.

use std::sync::Arc;

use super::{Timeline, Usage};
use crate::sync::atomic::{AtomicBool, Ordering::*};
use crate::sync::{Brief, BriefGuard};
use crate::sync::{Mutex, MutexGuard};

pub(crate) struct Ledger {
    usage: Brief<Usage<Arc<Timeline>>>,
    /// Borrowing keeps two threads from conflicting over a block, unless it is also reached in another way,
    /// as by a graph. Then they take turns, from looking for conflicts until they have stamped it.
    shared: AtomicBool,
    turn: Mutex<()>,
}

impl Ledger {
    pub(crate) fn new(usage: Usage<Arc<Timeline>>) -> Self {
        Self { usage: Brief::new(usage), shared: false.into(), turn: Mutex::new(()) }
    }

    #[inline]
    pub(crate) fn lock(&self) -> BriefGuard<'_, Usage<Arc<Timeline>>> {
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

    /// Takes a turn at each that is shared, in the order of their addresses.
    #[cold]
    pub(crate) fn take_turns<'a>(
        ledgers: impl Iterator<Item = &'a Self>,
    ) -> Vec<MutexGuard<'a, ()>> {
        let mut shared: Vec<&Self> = ledgers.filter(|it| it.is_shared()).collect();
        shared.sort_unstable_by_key(|it| std::ptr::from_ref(*it));
        shared.dedup_by_key(|it| std::ptr::from_ref(*it));
        shared.into_iter().map(|it| it.turn.lock()).collect()
    }
}
