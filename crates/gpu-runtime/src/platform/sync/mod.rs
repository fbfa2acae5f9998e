//! The locks, atomics and threads through which the runtime's threads cooperate. With `--cfg shuttle`, they are
//! replaced by those of the shuttle model checker.

cfg_if::cfg_if! {
    if #[cfg(shuttle)] {
        mod model;
        pub(crate) use self::model::*;
    } else {
        pub(crate) use std::sync::atomic;
        pub(crate) use std::thread;

        pub(crate) use parking_lot::{Condvar, Mutex, MutexGuard};

        /// A lock for data that is held for nanoseconds and seldom contended. Unlocking it is a plain store. A lock
        /// that can sleep needs a second atomic exchange to unlock, and such exchanges are most of the cost of an
        /// allocation.
        pub(crate) type SpinLock<T> = spin::mutex::SpinMutex<T, spin::relax::Yield>;
        pub(crate) type SpinLockGuard<'a, T> = spin::mutex::SpinMutexGuard<'a, T, spin::relax::Yield>;
    }
}
