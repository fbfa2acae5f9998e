//! parking_lot's interface, implemented on shuttle's scheduler. A deadlock shows as a schedule that never ends.

use std::time::Duration;

use parking_lot::lock_api;
pub(crate) use shuttle::sync::atomic;
pub(crate) use shuttle::thread;

pub(crate) type Mutex<T> = lock_api::Mutex<Raw, T>;
pub(crate) type MutexGuard<'a, T> = lock_api::MutexGuard<'a, Raw, T>;
pub(crate) type SpinLock<T> = Mutex<T>;
pub(crate) type SpinLockGuard<'a, T> = MutexGuard<'a, T>;

pub(crate) struct Raw(atomic::AtomicBool);

// SAFETY: only one thread at a time sees the flag go from clear to set.
unsafe impl lock_api::RawMutex for Raw {
    const INIT: Self = Self(atomic::AtomicBool::new(false));
    type GuardMarker = lock_api::GuardNoSend;

    fn lock(&self) {
        while !self.try_lock() {
            thread::yield_now();
        }
    }

    fn try_lock(&self) -> bool {
        !self.0.swap(true, atomic::Ordering::SeqCst)
    }

    unsafe fn unlock(&self) {
        self.0.store(false, atomic::Ordering::SeqCst);
    }
}

/// Every wait in the runtime has a timeout, so a wait is modelled as a yield after which the timeout has expired.
#[derive(Default)]
pub(crate) struct Condvar;

impl Condvar {
    pub(crate) fn notify_one(&self) {}

    pub(crate) fn wait_while_for<T>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        waits: impl Fn(&mut T) -> bool,
        _: Duration,
    ) {
        if waits(guard) {
            MutexGuard::unlocked(guard, thread::yield_now);
        }
    }
}
