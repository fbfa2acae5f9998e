//! Waiting for an event by polling, for drivers whose own wait spins or holds a lock. This module is internal to
//! `gpu-runtime`'s backends.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::{Error, ErrorKind, Result};

static EXITING: AtomicBool = AtomicBool::new(false);

/// How often a wait polls the driver.
#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    /// How long the wait polls without sleeping.
    pub spin: Duration,
    /// After that, each sleep lasts the time waited so far divided by this, which bounds how late the wait returns.
    pub divisor: u32,
    /// The lower limit on a sleep.
    pub shortest_sleep: Duration,
    /// The upper limit on a sleep.
    pub longest_sleep: Duration,
}

impl Schedule {
    /// Calls `is_done` until it returns true or fails. Unparking the thread makes it poll immediately.
    ///
    /// # Errors
    /// Any error from `is_done`, and [`ShuttingDown`](ErrorKind::ShuttingDown) after [`stop_for_exit`].
    pub fn wait_until(&self, mut is_done: impl FnMut() -> Result<bool>) -> Result<()> {
        let start = Instant::now();
        while !is_done()? {
            let waited = start.elapsed();
            if waited < self.spin {
                std::hint::spin_loop();
            } else {
                let sleep = waited / self.divisor;
                std::thread::park_timeout(sleep.max(self.shortest_sleep).min(self.longest_sleep));
            }
            if EXITING.load(Relaxed) {
                return Err(Error::new(ErrorKind::ShuttingDown, "the process is exiting"));
            }
        }
        Ok(())
    }
}

/// Ends every wait, so that none of them calls a driver whose exit handlers have destroyed its state.
pub fn stop_for_exit() {
    EXITING.store(true, Relaxed);
}
