//! Tells a replacement for `malloc` or the global allocator when to leave allocations alone.
//!
//! Some programs, such as BLAS offloaders, track allocations and put the large ones in memory that the GPU can reach. A
//! GPU library's own allocations must stay ordinary ones. Such an allocator should therefore check [`is_suspended`],
//! which is true during a [foreign call](crate::Stream::foreign), and use the system allocator then.
//!
//! Nothing in this module allocates, locks or starts a driver, so an allocator may call it.
//!
//! ```
//! use gpu_runtime::{Device, tracking};
//!
//! let stream = Device::open_default()?.stream();
//! assert!(stream.foreign().run(|_| Ok(tracking::is_suspended()))?);
//! assert!(!tracking::is_suspended());
//! # Ok::<(), gpu_runtime::Error>(())
//! ```

use std::cell::Cell;
use std::marker::PhantomData;

thread_local! {
    static DEPTH: Cell<usize> = const { Cell::new(0) };
}

/// Suspends tracking on this thread until it is dropped. [`suspend`] creates one, and suspensions may nest.
#[derive(Debug)]
#[must_use = "dropping it ends the suspension at once"]
pub struct Suspension(PhantomData<*const ()>);

/// Returns whether a foreign call or a [`Suspension`] is active on this thread.
#[inline]
pub fn is_suspended() -> bool {
    DEPTH.get() > 0
}

/// Suspends tracking on this thread until the result is dropped, as a foreign call does.
///
/// ```
/// use gpu_runtime::tracking;
///
/// let suspension = tracking::suspend();
/// assert!(tracking::is_suspended());
/// drop(suspension);
/// assert!(!tracking::is_suspended());
/// ```
pub fn suspend() -> Suspension {
    DEPTH.set(DEPTH.get() + 1);
    Suspension(PhantomData)
}

impl Drop for Suspension {
    fn drop(&mut self) {
        DEPTH.set(DEPTH.get() - 1);
    }
}
