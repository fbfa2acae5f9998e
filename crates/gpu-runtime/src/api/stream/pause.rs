//! Holding back a stream's work.

use std::fmt;
use std::sync::Arc;

use gpu_core::{Error, ErrorKind, Result, Resume};

use crate::Stream;
use crate::order::Work;
use crate::platform::process;

/// Holds back a stream's work until it is resumed or dropped. See [`Stream::pause`].
#[must_use = "dropping it resumes the stream at once"]
pub struct Pause {
    pub(super) resume: Option<Resume>,
    pub(super) stream: Stream,
    /// Shows the device that the user holds a pause. A host function's pause has none.
    pub(super) _token: Option<Arc<()>>,
}

/// # Pausing
impl Stream {
    /// Holds back this stream's later work until the result is resumed or dropped. It lets a test show
    /// what waits for what, and lets a batch be queued before any of it starts.
    ///
    /// # What blocks meanwhile
    /// A thread that makes one of these calls while it holds the pause deadlocks.
    ///
    /// - On any device, whatever needs the held work, such as a download or a large upload on this stream.
    /// - On CUDA, work on this stream once its queue is full. That takes about 1,000 launches, copies or fills, or
    ///   about 50 [events](Self::record).
    /// - On CUDA, and perhaps elsewhere, loading a module: [`compile`](crate::Device::compile) and
    ///   [`load_binary`](crate::Device::load_binary). Do those first.
    /// - On some drivers, anything that frees device memory or unloads a module.
    ///
    /// AMD's runtime runs one host function at a time, and CUDA may. Another stream that reaches a pause or a
    /// [host function](Self::run_on_host) then stops until this one is resumed, so resume every pause before you wait
    /// for any of those streams. On AMD, streams also share four hardware queues, so with more streams than that a
    /// pause can hold back another.
    ///
    /// # Errors
    /// [`Unsupported`](ErrorKind::Unsupported) unless the device
    /// [can pause streams](crate::DeviceInfo::can_pause_streams).
    pub fn pause(&self) -> Result<Pause> {
        if !self.device().info().can_pause_streams() {
            return Err(Error::new(ErrorKind::Unsupported, "this driver cannot pause a stream"));
        }
        // Other streams must still be able to wait for the earlier work alone.
        self.timeline().event_after(self.timeline().tail().seq)?;
        let mut resume = None;
        self.timeline().submit(Work::default(), |context, queue| {
            // SAFETY: `self` keeps the queue open.
            unsafe { context.pause(queue, Box::new(|| {})) }.map(|it| resume = Some(it))
        })?;
        Ok(Pause {
            resume,
            stream: self.clone(),
            _token: Some(self.device_state().driver.pause_token.clone()),
        })
    }
}

impl Pause {
    /// Lets the stream go on.
    pub fn resume(mut self) -> Result<()> {
        self.resume_once()
    }

    pub(super) fn resume_once(&mut self) -> Result<()> {
        let Some(resume) = self.resume.take() else { return Ok(()) };
        match process::check() {
            Ok(()) => self.stream.device_state().driver.call_regardless(|_| resume()),
            Err(error) => {
                std::mem::forget(resume);
                Err(error)
            }
        }
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        if let Err(error) = self.resume_once() {
            self.stream.device_state().driver.defer(error);
        }
    }
}

impl fmt::Debug for Pause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pause").field(&self.stream).finish()
    }
}
