//! [`OpenDevice`], what the package keeps for each device. A device stays open until the process ends.

use std::collections::{HashMap, VecDeque};

use gpu_runtime::{Device, ErrorKind, Event, Stream, dlpack};
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::array::{Owner, Place};
use crate::error::{Error, Result};
use crate::libraries::Library;

/// CUDA's `CU_STREAM_LEGACY`. HIP's default stream is null.
const LEGACY_STREAM: usize = 1;
/// The handle of the per-thread default stream, which the driver orders with the default stream.
const PER_THREAD_STREAM: usize = 2;
/// PyTorch has at most this many streams on a device. A program that makes ever more of CuPy's must not leak them.
const MAX_ADOPTED_STREAMS: usize = 128;

static OPEN: Mutex<Vec<&'static OpenDevice>> = Mutex::new(Vec::new());

/// Its locks are taken only with the GIL, and no Python code runs while one is held.
pub(crate) struct OpenDevice {
    pub(crate) device: Device,
    pub(crate) place: Place,
    /// On CUDA and HIP it is the null stream, which is also the default of PyTorch and CuPy.
    pub(crate) default_stream: Stream,
    /// Other libraries' streams, by handle.
    adopted: Mutex<HashMap<usize, Stream>>,
    /// Other libraries' arrays, each kept alive until an event has completed.
    held: Mutex<VecDeque<(Event, Vec<Owner>)>>,
}

/// Another library's current stream.
pub(crate) struct LibraryStream {
    pub(crate) stream: Stream,
    /// Whether its handle stays valid after this call. Only then may work on our buffers be enqueued on it, since the
    /// runtime may later record an event there.
    pub(crate) outlasts_call: bool,
}

impl OpenDevice {
    pub(crate) fn open(py: Python<'_>, selector: Option<&str>) -> Result<&'static Self> {
        let device = py.detach(|| selector.map_or_else(Device::open_default, Device::open))?;
        let mut open = OPEN.lock();
        if let Some(known) = open.iter().find(|it| it.device == device) {
            return Ok(known);
        }
        let place = Place::new(dlpack::device_of(&device));
        let default_stream = match place {
            // SAFETY: the default stream is always valid.
            Place::Cuda(_) => unsafe { device.adopt_stream(LEGACY_STREAM as _, ()) }?,
            // SAFETY: as above.
            Place::Hip(_) => unsafe { device.adopt_stream(std::ptr::null_mut(), ()) }?,
            _ => device.stream(),
        };
        let adopted = Mutex::default();
        let held = Mutex::default();
        let opened = &*Box::leak(Box::new(Self { device, place, default_stream, adopted, held }));
        open.push(opened);
        Ok(opened)
    }

    /// Opens the device that holds another library's array.
    pub(crate) fn at(py: Python<'_>, place: Place) -> Result<&'static Self> {
        if let Place::Other(..) = place {
            return Err(Error::new(ErrorKind::WrongDevice, format!("the array is on {place}")));
        }
        // A device that was opened again after a kernel's fault comes later in the list.
        let known = OPEN.lock().iter().copied().rfind(|it| it.place == place);
        known.map_or_else(|| Self::open(py, Some(&place.to_string())), Ok)
    }

    pub(crate) fn selector(&self) -> &str {
        self.device.info().selector()
    }

    /// Whether other libraries' work can be ordered with ours through streams. Elsewhere, the host must wait.
    pub(crate) fn shares_streams(&self) -> bool {
        matches!(self.place, Place::Cuda(_) | Place::Hip(_))
    }

    /// Blocks until the work of every library on the device has finished.
    pub(crate) fn wait_for_all_libraries(&self) -> gpu_runtime::Result<()> {
        if self.shares_streams() {
            self.default_stream.foreign().synchronize(true).run(|_| Ok(()))?;
        }
        self.device.synchronize()
    }

    pub(crate) fn current_stream_of(
        &self,
        py: Python<'_>,
        library: &Library,
    ) -> Result<LibraryStream> {
        let handle = library.current_stream(py, self.place)?;
        if handle <= PER_THREAD_STREAM {
            return Ok(LibraryStream { stream: self.default_stream.clone(), outlasts_call: true });
        }
        if let Some(stream) = self.adopted.lock().get(&handle) {
            return Ok(LibraryStream { stream: stream.clone(), outlasts_call: true });
        }
        let Some(owner) = library.owner_of_current_stream(py, self.place)? else {
            // SAFETY: the stream is this thread's current one, so it is valid during this call.
            let stream = unsafe { self.stream_for_this_call(handle) }?;
            return Ok(LibraryStream { stream, outlasts_call: false });
        };
        // SAFETY: the owner keeps the stream alive.
        let stream = unsafe { self.device.adopt_stream(handle as _, owner) }?;
        let mut adopted = self.adopted.lock();
        let evicted = (adopted.len() >= MAX_ADOPTED_STREAMS).then(|| std::mem::take(&mut *adopted));
        let stream = adopted.entry(handle).or_insert_with(|| stream.clone()).clone();
        drop(adopted);
        py.detach(|| drop(evicted));
        Ok(LibraryStream { stream, outlasts_call: true })
    }

    /// # Safety
    /// `handle` is a stream of this device, and stays valid while the result lives.
    pub(crate) unsafe fn stream_for_this_call(&self, handle: usize) -> Result<Stream> {
        if handle <= PER_THREAD_STREAM {
            return Ok(self.default_stream.clone());
        }
        // SAFETY: passed on to the caller.
        Ok(unsafe { self.device.adopt_stream(handle as _, ()) }?)
    }

    /// Keeps `owners` alive until the work that is on `stream` now has finished.
    pub(crate) fn hold(&self, py: Python<'_>, stream: &Stream, owners: Vec<Owner>) {
        match py.detach(|| stream.record()) {
            Ok(event) => self.held.lock().push_back((event, owners)),
            Err(_) => std::mem::forget(owners),
        }
    }

    /// Lets go of the held arrays whose work has finished.
    pub(crate) fn release_finished(&self, _: Python<'_>) {
        let is_finished = |(event, _): &mut (Event, _)| event.is_complete().unwrap_or(false);
        loop {
            // Dropping an array runs Python code, so the lock is released first.
            let Some(finished) = self.held.lock().pop_front_if(is_finished) else { return };
            drop(finished);
        }
    }
}
