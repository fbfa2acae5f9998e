//! Keeping processes from building at the same time in the cache folder of an old PoCL.
//!
//! When two processes build one source for the first time, PoCL before version 6 deletes the first one's output to
//! write the second's. A process that reads it meanwhile aborts, or gets a binary that aborts whoever loads it.

use std::env;
use std::fs::{File, TryLockError};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use gpu_core::polling::Schedule;

/// The holder may have been stopped by a debugger, so after this long a build goes ahead without the lock.
const PATIENCE: Duration = Duration::from_secs(60);

const RETRIES: Schedule = Schedule {
    spin: Duration::ZERO,
    divisor: 8,
    shortest_sleep: Duration::from_millis(1),
    longest_sleep: Duration::from_millis(50),
};

/// An advisory lock on PoCL's cache folder.
pub(crate) struct CacheLock(File);

impl CacheLock {
    /// Gives nothing if the folder cannot be locked, which is no reason to refuse a build.
    pub(crate) fn take() -> Option<Self> {
        let folder = File::open(cache_folder()).ok()?;
        let start = Instant::now();
        let is_held = || matches!(folder.try_lock(), Err(TryLockError::WouldBlock));
        RETRIES.wait_until(|| Ok(!is_held() || start.elapsed() > PATIENCE)).ok()?;
        Some(Self(folder))
    }
}

impl Drop for CacheLock {
    // Closing the file would not do, since a forked child may have it open too.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

/// Where PoCL keeps its cache. It makes the folder as it starts.
fn cache_folder() -> PathBuf {
    let variable = |name| env::var_os(name).filter(|it| !it.is_empty()).map(PathBuf::from);
    variable("POCL_CACHE_DIR").unwrap_or_else(|| {
        let caches = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
        caches.unwrap_or_else(|| "/tmp".into()).join("pocl/kcache")
    })
}
