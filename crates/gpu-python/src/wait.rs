//! Waits that release the GIL, and that Ctrl-C interrupts. A driver's own wait cannot be interrupted, so they poll.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use gpu_runtime::{Device, DeviceKind, ErrorKind, Event, Stream};
use pyo3::prelude::*;

use crate::error::{Error, Result};

/// How often a wait takes the GIL, to run Python's signal handlers.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(100);
/// How long a wait polls before it starts to sleep. On a CPU device, polling takes a core from the kernel.
const SPIN_ON_GPU: Duration = Duration::from_millis(2);
const SPIN_ON_CPU: Duration = Duration::from_micros(100);
/// Each sleep lasts the time waited so far divided by this, which bounds how late the wait returns.
const SLEEP_DIVISOR: u32 = 64;
const LONGEST_SLEEP: Duration = Duration::from_millis(1);

pub(crate) fn for_stream(py: Python<'_>, stream: &Stream) -> Result<()> {
    // Waiting for an event, and not for an idle stream, leaves out the work that other threads add meanwhile.
    let event =
        py.detach(|| if stream.is_idle()? { Ok(None) } else { stream.record().map(Some) })?;
    event.map_or(Ok(()), |event| for_event(py, stream.device(), &event))
}

pub(crate) fn for_event(py: Python<'_>, device: &Device, event: &Event) -> Result<()> {
    let spin = if device.info().kind() == DeviceKind::Cpu { SPIN_ON_CPU } else { SPIN_ON_GPU };
    let start = Instant::now();
    let poll_for_an_interval = || -> gpu_runtime::Result<bool> {
        let end = start.elapsed() + SIGNAL_INTERVAL;
        while !event.is_complete()? {
            match start.elapsed() {
                waited if waited > end => return Ok(false),
                waited if waited < spin => thread::yield_now(),
                waited => thread::sleep((waited / SLEEP_DIVISOR).min(LONGEST_SLEEP)),
            }
        }
        Ok(true)
    };
    while !py.detach(poll_for_an_interval)? {
        py.check_signals()?;
    }
    Ok(())
}

/// Runs a wait that cannot be polled on a thread of its own, which is left behind after an interrupt.
pub(crate) fn on_another_thread(
    py: Python<'_>,
    wait: impl FnOnce() -> gpu_runtime::Result<()> + Send + 'static,
) -> Result<()> {
    let (sender, mut receiver) = mpsc::channel();
    thread::Builder::new()
        .name("gpu-wait".into())
        .spawn(move || sender.send(wait()))
        .map_err(PyErr::from)?;
    loop {
        let receiver = &mut receiver;
        match py.detach(move || receiver.recv_timeout(SIGNAL_INTERVAL)) {
            Ok(outcome) => return Ok(outcome?),
            Err(RecvTimeoutError::Timeout) => py.check_signals()?,
            Err(RecvTimeoutError::Disconnected) => {
                return Err(Error::new(
                    ErrorKind::Driver,
                    "the thread that was waiting has failed",
                ));
            }
        }
    }
}

/// Lets Ctrl-C cancel a load or a save, through its progress callback.
pub(crate) struct Interrupts {
    last_check: Instant,
    raised: Option<PyErr>,
}

impl Interrupts {
    pub(crate) fn new() -> Self {
        Self { last_check: Instant::now(), raised: None }
    }

    /// Runs the signal handlers if that is due, and fails if one raises an exception. Call it without the GIL.
    pub(crate) fn check(&mut self) -> gpu_runtime::Result<()> {
        if self.last_check.elapsed() >= SIGNAL_INTERVAL {
            self.raised = Python::try_attach(|py| py.check_signals().err()).flatten();
            self.last_check = Instant::now();
        }
        match self.raised {
            Some(_) => Err(gpu_runtime::Error::new(ErrorKind::Foreign, "interrupted")),
            None => Ok(()),
        }
    }

    /// Returns the handler's exception if there was one, and otherwise the outcome of the work.
    pub(crate) fn or(self, outcome: Result<()>) -> Result<()> {
        self.raised.map_or(outcome, |exception| Err(exception.into()))
    }
}
