//! A lock that a forked child never takes.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// A child may inherit a lock whose holder no longer exists. It cannot use its parent's CUDA state in any case.
///
/// No driver call is made under such a lock: the driver may wait for a thread that wants it.
pub(crate) struct ProcessLock<T> {
    /// The id of the process that first took the lock, or zero.
    owner: AtomicU32,
    value: Mutex<T>,
}

impl<T> ProcessLock<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self { owner: AtomicU32::new(0), value: Mutex::new(value) }
    }

    /// Returns `None` in the child of a process that has taken the lock.
    pub(crate) fn lock(&self) -> Option<MutexGuard<'_, T>> {
        let process = std::process::id();
        match self.owner.compare_exchange(0, process, SeqCst, SeqCst) {
            Err(owner) if owner != process => None,
            _ => Some(self.value.lock().unwrap_or_else(PoisonError::into_inner)),
        }
    }
}
