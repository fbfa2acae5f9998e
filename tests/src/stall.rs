//! Stalling a stream, to show what waits for it and what does not.

use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use gpu_runtime::Stream;

use crate::Skip;

/// Turns a deadlock into a failure. No passing test comes near it.
const PATIENCE: Duration = Duration::from_secs(20);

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
        let pause = stream.pause().expect("the stream pauses");
        let (release, released) = channel();
        let watchdog = thread::spawn(move || {
            let stuck = released.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout);
            pause.resume().expect("the stream resumes");
            stuck
        });
        Ok(Self { release, watchdog })
    }

    /// Resumes the stream, and fails if anything since `new` had to wait for it.
    pub fn release(self) {
        drop(self.release);
        assert!(
            !self.watchdog.join().expect("the watchdog ends"),
            "a call waited for the stalled stream"
        );
    }
}

/// Gives work that is wrongly free to run the time to do so. Right results do not depend on it.
pub fn let_mistakes_show() {
    thread::sleep(Duration::from_millis(30));
}
