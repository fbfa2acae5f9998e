//! Pausing and resuming a stream.

use std::fmt;
use std::sync::Arc;

use gpu_core::{Error, ErrorKind, Result, Resume};

use crate::Stream;
use crate::order::Work;
use crate::platform::process;
use crate::platform::trace::Operation;

/// A guard that keeps a stream paused until it is resumed or dropped. [`Stream::pause`] returns it, and has an example.
#[must_use = "dropping it resumes the stream at once"]
pub struct Pause {
    pub(super) resume: Option<Resume>,
    pub(super) stream: Stream,
    /// A clone of the driver's `pause_token`, by which the driver knows that the user holds a pause. It is `None` for
    /// the pause around a host function.
    pub(super) _pause_token: Option<Arc<()>>,
}

/// # Pausing
impl Stream {
    /// Pauses this stream, so that work enqueued later does not start until the returned guard is resumed or dropped.
    ///
    /// Use it to enqueue a batch before any of it starts, or to test which work waits for which.
    ///
    /// ```
    /// # let device = gpu_runtime::Device::open_default()?;
    /// # let stream = device.stream();
    /// if device.info().can_pause_streams() {
    ///     let mut buffer = stream.zeros::<u8>(3)?;
    ///     let pause = stream.pause()?;
    ///     stream.fill(&mut buffer, 7)?;
    ///     assert!(!stream.is_idle()?);
    ///
    ///     pause.resume()?;
    ///     assert_eq!(stream.download(&buffer)?, [7, 7, 7]);
    /// }
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Deadlocks
    /// These calls block until the stream resumes, so a thread that makes one while it holds the guard deadlocks:
    ///
    /// - On any device, a call that waits for the paused work, such as a download or a large upload on this stream.
    /// - On CUDA, any work on this stream once its queue is full. That takes about 1,000 launches, copies or fills, or
    ///   about 50 [events](Self::record).
    /// - On CUDA, and perhaps elsewhere, a call that loads a module: [`compile`](crate::Device::compile) or
    ///   [`load_binary`](crate::Device::load_binary). Load modules before you pause.
    /// - Recording a [foreign step](crate::ForeignStep) while another thread waits for the whole device.
    /// - On some drivers, a call that frees device memory or unloads a module.
    ///
    /// AMD's runtime runs one host function at a time, and CUDA's may too. Another stream that reaches a pause or a
    /// [host function](Self::run_on_host) then stops until this stream resumes. So resume every paused stream before
    /// you wait for any of them. On AMD, streams also share four hardware queues, so with more than four streams a
    /// pause can stop an unrelated stream.
    ///
    /// # Errors
    /// [`Unsupported`](ErrorKind::Unsupported) unless the device
    /// [can pause streams](crate::DeviceInfo::can_pause_streams).
    #[doc(alias = "clCreateUserEvent")]
    pub fn pause(&self) -> Result<Pause> {
        if !self.device().info().can_pause_streams() {
            return Err(Error::new(ErrorKind::Unsupported, "this driver cannot pause a stream"));
        }
        // Record an event before the pause, so that other streams can wait for the earlier work during it.
        self.timeline().event_after(self.timeline().tail().seq)?;
        let mut resume = None;
        self.timeline().submit(Work::default(), |context, queue| {
            // SAFETY: `self` keeps the queue open.
            let pause = || unsafe { context.pause(queue, Box::new(|| {})) };
            let describe = || Operation::wait_for_host("pause", "the program paused the stream");
            resume = Some(self.timeline().traced(context, describe, pause)?);
            Ok(())
        })?;
        Ok(Pause {
            resume,
            stream: self.clone(),
            _pause_token: Some(self.device_state().driver.pause_token.clone()),
        })
    }
}

impl Pause {
    /// Resumes the stream.
    ///
    /// # Errors
    /// The driver's error, if it cannot resume the stream. Dropping the guard also resumes the stream, but leaves such
    /// an error for [`Device::take_error`](crate::Device::take_error).
    #[doc(alias = "clSetUserEventStatus")]
    pub fn resume(mut self) -> Result<()> {
        self.resume_once()
    }

    /// Resumes the stream, unless it has been resumed already.
    pub(super) fn resume_once(&mut self) -> Result<()> {
        let Some(resume) = self.resume.take() else { return Ok(()) };
        match process::check() {
            Ok(()) => self.stream.device_state().driver.call_even_if_lost(|_| resume()),
            Err(error) => {
                // The driver must not be called at exit or after a fork, so `resume` is neither run nor dropped.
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
