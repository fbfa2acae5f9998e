//! Whether this process may still call a driver: not while it exits, nor after a fork.
//!
//! A forked child has the parent's locks but not its threads, so this is asked before any lock is taken.

use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use gpu_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;

const RUNNING: u8 = 0;
const EXITING: u8 = 1;
#[cfg(unix)]
const FORKED: u8 = 2;

static STATE: AtomicU8 = AtomicU8::new(RUNNING);
static EXIT_DELAYS: AtomicUsize = AtomicUsize::new(0);

/// What delays the exit may never end: it may be what called `exit`, or lie behind a pause.
const LONGEST_EXIT_DELAY: Duration = Duration::from_secs(2);

/// Holds back the exit, for a while, until it is dropped.
pub(crate) struct ExitDelay(());

impl ExitDelay {
    pub(crate) fn new() -> Self {
        EXIT_DELAYS.fetch_add(1, Relaxed);
        Self(())
    }
}

impl Drop for ExitDelay {
    fn drop(&mut self) {
        EXIT_DELAYS.fetch_sub(1, Relaxed);
    }
}

/// Starts watching. Exit handlers run last first, so a call after each backend has started puts ours
/// ahead of its driver's.
pub(crate) fn watch(backend: &'static str) {
    static WATCHED: Mutex<Vec<&str>> = Mutex::new(Vec::new());
    let mut watched = WATCHED.lock();
    if watched.contains(&backend) {
        return;
    }
    watched.push(backend);

    extern "C" fn exiting() {
        let start = Instant::now();
        while is_running() && EXIT_DELAYS.load(Relaxed) > 0 && start.elapsed() < LONGEST_EXIT_DELAY
        {
            std::thread::sleep(Duration::from_millis(1));
        }
        STATE.fetch_max(EXITING, Relaxed);
        gpu_core::polling::stop_for_exit();
    }
    unsafe extern "C" {
        fn atexit(handler: extern "C" fn()) -> std::ffi::c_int;
    }
    // SAFETY: the handler only uses atomics and the clock.
    unsafe { atexit(exiting) };

    #[cfg(unix)]
    {
        extern "C" fn forked() {
            STATE.store(FORKED, Relaxed);
        }
        // SAFETY: the handler only stores to an atomic, which is allowed in a forked child.
        unsafe { libc::pthread_atfork(None, None, Some(forked)) };
    }
}

#[inline]
pub(crate) fn is_running() -> bool {
    STATE.load(Relaxed) == RUNNING
}

#[inline]
pub(crate) fn check() -> Result<()> {
    match STATE.load(Relaxed) {
        RUNNING => Ok(()),
        EXITING => Err(Error::new(ErrorKind::ShuttingDown, "the process is exiting")),
        _ => {
            Err(Error::new(ErrorKind::Forked, "this process was forked after it had used a device")
                .with_hint("fork before the first call, or start a new program"))
        }
    }
}
