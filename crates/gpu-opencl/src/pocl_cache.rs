//! A lock that keeps several processes from building in an old PoCL's cache folder at the same time.
//!
//! When two processes build the same source for the first time, PoCL before version 6 deletes the first one's output in
//! order to write the second's. A process that reads the output meanwhile aborts, or gets a binary that aborts any
//! process that loads it.

use std::env;
use std::fs::{File, TryLockError};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use gpu_core::polling::Schedule;

/// After this long a build goes ahead without the lock, because its holder may be stopped in a debugger.
const TIMEOUT: Duration = Duration::from_secs(60);

const RETRIES: Schedule = Schedule {
    spin: Duration::ZERO,
    divisor: 8,
    shortest_sleep: Duration::from_millis(1),
    longest_sleep: Duration::from_millis(50),
};

/// An advisory lock on PoCL's cache folder.
pub(crate) struct CacheLock(File);

impl CacheLock {
    /// Waits for the lock. Returns `None` if the folder cannot be locked; the build should then go ahead anyway.
    pub(crate) fn take() -> Option<Self> {
        let folder = File::open(cache_folder()).ok()?;
        let start = Instant::now();
        let is_held = || matches!(folder.try_lock(), Err(TryLockError::WouldBlock));
        RETRIES.wait_until(|| Ok(!is_held() || start.elapsed() > TIMEOUT)).ok()?;
        Some(Self(folder))
    }
}

impl Drop for CacheLock {
    // Closing the file is not enough to release the lock, because a forked child may have it open too.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

/// Returns the path of PoCL's cache folder, which PoCL creates when it starts.
fn cache_folder() -> PathBuf {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    variable("POCL_CACHE_DIR").unwrap_or_else(|| {
        let caches = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
        caches.unwrap_or_else(|| "/tmp".into()).join("pocl/kcache")
    })
}
