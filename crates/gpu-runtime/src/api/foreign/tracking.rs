//! A flag for programs that replace `malloc` or the global allocator, as BLAS offloaders do to put large
//! allocations in shared memory. While a [foreign call](crate::Stream::foreign) runs, such a replacement should
//! stand aside, since the library's own allocations must stay ordinary ones.
//!
//! Nothing here allocates, locks or starts a driver.

use std::cell::Cell;
use std::marker::PhantomData;

thread_local! {
    static DEPTH: Cell<usize> = const { Cell::new(0) };
}

/// Suspends tracking on this thread until it is dropped. They nest.
#[derive(Debug)]
#[must_use = "dropping it ends the suspension at once"]
pub struct Suspension(PhantomData<*const ()>);

/// Whether a foreign call or a [`Suspension`] is under way on this thread.
#[inline]
pub fn is_suspended() -> bool {
    DEPTH.get() > 0
}

/// Suspends tracking on this thread, as a foreign call does.
pub fn suspend() -> Suspension {
    DEPTH.set(DEPTH.get() + 1);
    Suspension(PhantomData)
}

impl Drop for Suspension {
    fn drop(&mut self) {
        DEPTH.set(DEPTH.get() - 1);
    }
}
