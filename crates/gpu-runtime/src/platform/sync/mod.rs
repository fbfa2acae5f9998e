//! The locks, atomics and threads that the hand-offs use. With `--cfg shuttle` they are a model checker's.

cfg_if::cfg_if! {
    if #[cfg(shuttle)] {
        mod model;
        pub(crate) use self::model::*;
    } else {
        pub(crate) use std::sync::atomic;
        pub(crate) use std::thread;

        pub(crate) use parking_lot::{Condvar, Mutex, MutexGuard};

        /// For what is held for nanoseconds and seldom contended. Unlocking it is a plain store, where a lock that
        /// can sleep needs a second atomic exchange, and those are most of what an allocation costs.
        pub(crate) type SpinLock<T> = spin::mutex::SpinMutex<T, spin::relax::Yield>;
        pub(crate) type SpinLockGuard<'a, T> = spin::mutex::SpinMutexGuard<'a, T, spin::relax::Yield>;
    }
}
