//! The classes `Stream` and `Event`.

use std::cell::RefCell;

use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::device::Device;
use crate::error::Result;
use crate::interpreter::DropsWithoutGil;
use crate::open_device::OpenDevice;
use crate::wait;

thread_local! {
    /// The streams of this thread's `with` blocks, innermost last.
    static ENTERED: RefCell<Vec<gpu_runtime::Stream>> = const { RefCell::new(Vec::new()) };
}

/// A queue of work that a device runs in order. `Device.new_stream` makes one.
///
/// Pass it to a call as `stream`, or make it current on this thread with `with stream:`. Streams that use the same
/// buffer are ordered for you.
#[pyclass(frozen, weakref, module = "gpu_runtime")]
pub(crate) struct Stream {
    device: &'static OpenDevice,
    stream: DropsWithoutGil<gpu_runtime::Stream>,
}

/// A point in a stream's work, which can be polled, waited for and timed. `Stream.record` makes one.
#[pyclass(frozen, module = "gpu_runtime")]
pub(crate) struct Event {
    device: &'static OpenDevice,
    event: gpu_runtime::Event,
}

/// Returns the stream of this thread's innermost `with` block for that device.
pub(crate) fn entered(device: &OpenDevice) -> Option<gpu_runtime::Stream> {
    ENTERED.with_borrow(|all| all.iter().rfind(|it| *it.device() == device.device).cloned())
}

/// Unwraps the `stream` argument of a call.
pub(crate) fn requested(stream: Option<&Stream>) -> Option<&gpu_runtime::Stream> {
    stream.map(|it| &*it.stream)
}

impl Stream {
    pub(crate) fn new(device: &'static OpenDevice, stream: gpu_runtime::Stream) -> Self {
        Self { device, stream: DropsWithoutGil::new(stream) }
    }
}

#[pymethods]
impl Stream {
    /// The device that the stream belongs to.
    #[getter]
    fn device(&self) -> Device {
        Device(self.device)
    }

    /// The driver's handle, which is valid while this stream lives. It is 0 on the host.
    #[getter]
    fn ptr(&self) -> Result<usize> {
        Ok(self.stream.raw_stream()?.addr())
    }

    /// Waits until the stream's work so far has finished.
    fn synchronize(&self, py: Python<'_>) -> Result<()> {
        wait::for_stream(py, &self.stream)?;
        self.device.release_finished(py);
        Ok(())
    }

    /// Returns whether the stream's work so far has finished, without waiting.
    fn query(&self, py: Python<'_>) -> Result<bool> {
        Ok(py.detach(|| self.stream.is_idle())?)
    }

    /// Returns an event that completes when the stream's work so far has finished.
    fn record(&self, py: Python<'_>) -> Result<Event> {
        Ok(Event { device: self.device, event: py.detach(|| self.stream.record())? })
    }

    /// Makes the stream's later work wait for the event. The caller does not wait.
    fn wait_event(&self, py: Python<'_>, event: &Event) -> Result<()> {
        Ok(py.detach(|| self.stream.wait(&event.event))?)
    }

    /// Makes the stream's later work wait for the other stream's work so far. The caller does not wait.
    fn wait_stream(&self, py: Python<'_>, other: &Self) -> Result<()> {
        Ok(py.detach(|| self.stream.wait_for_stream(&other.stream))?)
    }

    fn __enter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        ENTERED.with_borrow_mut(|all| all.push(this.get().stream.clone()));
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyTuple>) {
        ENTERED.with_borrow_mut(|all| {
            // Coroutines may leave their blocks in any order.
            if let Some(index) = all.iter().rposition(|it| *it == *self.stream) {
                all.remove(index);
            }
        });
    }

    fn __eq__(&self, other: &Self) -> bool {
        *self.stream == *other.stream
    }

    fn __hash__(&self) -> Result<usize> {
        self.ptr()
    }

    fn __repr__(&self) -> String {
        format!("<gpu_runtime.Stream on {}>", self.device.selector())
    }
}

#[pymethods]
impl Event {
    /// Waits until the work before the event has finished.
    fn synchronize(&self, py: Python<'_>) -> Result<()> {
        wait::for_event(py, &self.device.device, &self.event)
    }

    /// Returns whether the work before the event has finished, without waiting.
    fn query(&self, py: Python<'_>) -> Result<bool> {
        Ok(py.detach(|| self.event.is_complete())?)
    }

    /// Returns the milliseconds from this event to `end`, by the device's clock. Both must have completed.
    fn elapsed_time(&self, py: Python<'_>, end: &Self) -> Result<f64> {
        Ok(py.detach(|| end.event.elapsed_since(&self.event))?.as_secs_f64() * 1e3)
    }
}
