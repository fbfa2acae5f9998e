//! Tracks whether this process may still call a driver. It may not while it exits, or in the child of a fork.
//!
//! A forked child inherits the parent's locks but not the threads that hold them, so callers check here before they
//! take any lock.

use std::sync::LazyLock;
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

/// The longest that the exit waits. The work that delays it may never finish: it may itself have called `exit`, or be
/// queued behind a paused stream.
const LONGEST_EXIT_DELAY: Duration = Duration::from_secs(2);

/// Makes the process's exit wait until this is dropped, for at most `LONGEST_EXIT_DELAY`.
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

/// Waits while `is_busy` returns true. All such waits end `LONGEST_EXIT_DELAY` after the first began.
pub(crate) fn delay_exit_while(is_busy: impl Fn() -> bool) {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    while is_running() && is_busy() && START.elapsed() < LONGEST_EXIT_DELAY {
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Registers the exit and fork handlers, once for each backend. Call it after the backend has started: exit handlers
/// run in reverse order of registration, so ours then runs before that driver's.
pub(crate) fn watch(backend: &'static str) {
    static WATCHED: Mutex<Vec<&str>> = Mutex::new(Vec::new());
    let mut watched = WATCHED.lock();
    if watched.contains(&backend) {
        return;
    }
    watched.push(backend);

    extern "C" fn exiting() {
        delay_exit_while(|| EXIT_DELAYS.load(Relaxed) > 0);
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

/// Calls `spawn` with signals blocked, so that the thread that it starts never takes one that is meant for the program's
/// own threads. The signals that a thread causes itself stay as they are.
pub(crate) fn with_signals_blocked<T>(spawn: impl FnOnce() -> T) -> T {
    #[cfg(all(unix, not(miri), not(shuttle)))]
    // SAFETY: the pointers are to locals, for which zeros are valid, and the second change undoes the first.
    unsafe {
        use libc::{SIGBUS, SIGFPE, SIGILL, SIGPROF, SIGSEGV, SIGSYS, SIGTRAP, SIGXFSZ};
        let mut blocked = std::mem::zeroed();
        let mut before = std::mem::zeroed();
        libc::sigfillset(&mut blocked);
        for signal in [SIGBUS, SIGFPE, SIGILL, SIGPROF, SIGSEGV, SIGSYS, SIGTRAP, SIGXFSZ] {
            libc::sigdelset(&mut blocked, signal);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut before);
        let spawned = spawn();
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        spawned
    }
    #[cfg(not(all(unix, not(miri), not(shuttle))))]
    spawn()
}

#[inline]
pub(crate) fn is_running() -> bool {
    STATE.load(Relaxed) == RUNNING
}

/// Fails if the process is exiting or is a forked child.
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
