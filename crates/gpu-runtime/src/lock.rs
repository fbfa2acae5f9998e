//! The lock for what is held for nanoseconds and seldom contended.
//!
//! Unlocking it is a plain store, where a lock that can sleep needs a second atomic exchange. Those exchanges
//! are most of what an allocation costs, and much of what a launch adds to the driver's time.

pub(crate) type Brief<T> = spin::mutex::SpinMutex<T, spin::relax::Yield>;
pub(crate) type BriefGuard<'a, T> = spin::mutex::SpinMutexGuard<'a, T, spin::relax::Yield>;
