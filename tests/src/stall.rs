//! Stalls a stream, so that a test can show which calls wait for it.

use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use gpu_runtime::Stream;

use crate::Skip;

/// The watchdog resumes the stream after this long, so a deadlock becomes a failure. No passing test is so slow.
const TIMEOUT: Duration = Duration::from_secs(20);

/// A paused stream, with a watchdog that resumes it if the test is stuck behind it.
pub struct Stall {
    release: Sender<()>,
    watchdog: JoinHandle<bool>,
}

impl Stall {
    /// Pauses `stream`.
    pub fn new(stream: &Stream) -> Result<Self, Skip> {
        if std::env::var_os("GPU_RUNTIME_TEST_NO_STALLS").is_some() {
            return Err(Skip("stalls are turned off"));
        }
        if !stream.device().info().can_pause_streams() {
            return Err(Skip("the driver cannot pause a stream"));
        }
        let pause = stream.pause().expect("cannot pause the stream");
        let (release, released) = channel();
        let watchdog = thread::spawn(move || {
            let stuck = released.recv_timeout(TIMEOUT) == Err(RecvTimeoutError::Timeout);
            pause.resume().expect("cannot resume the stream");
            stuck
        });
        Ok(Self { release, watchdog })
    }

    /// Resumes the stream, and fails if anything since `new` had to wait for it.
    pub fn release(self) {
        drop(self.release);
        assert!(
            !self.watchdog.join().expect("the watchdog panicked"),
            "a call waited for the stalled stream"
        );
    }
}

/// Sleeps briefly, so that work which should be blocked, but is not, has time to run and fail the test.
/// A correct runtime passes however long the sleep takes.
pub fn let_mistakes_show() {
    thread::sleep(Duration::from_millis(30));
}

/// Polls `condition` for up to about 18 seconds, and returns whether it became true.
pub fn eventually(mut condition: impl FnMut() -> bool) -> bool {
    for _ in 0..600 {
        if condition() {
            return true;
        }
        thread::sleep(Duration::from_millis(30));
    }
    false
}
