//! A call into a library that puts its own work on the device.

use std::ffi::c_void;
use std::fmt;
use std::marker::PhantomData;
use std::panic::Location;

use bytemuck::Pod;
use gpu_core::{Context, Error, ErrorKind, EventKind, QueueHandle, Result};

use super::RawSpan;
use super::tracking::{self, Suspension};
use crate::memory::Retained;
use crate::order::{Access, Work};
use crate::{Stream, View, ViewMut};

/// The settings of a call into another library. See [`Stream::foreign`].
#[derive(Clone, Copy, Debug)]
#[must_use = "nothing happens until `run` or `begin`"]
pub struct Foreign<'a> {
    stream: &'a Stream,
    null_stream: bool,
    synchronize: bool,
    call_site: &'static Location<'static>,
}

/// A call into another library that is under way. The device is current on this thread, and
/// [tracking](crate::tracking) is suspended.
///
/// Dropping it ends the call, with any error left for [`Device::take_error`](crate::Device::take_error).
pub struct ForeignCall<'a> {
    settings: Foreign<'a>,
    raw_stream: Option<usize>,
    /// `None` once it has ended.
    bound: Option<usize>,
    /// Kept as well as borrowed, so that forgetting the call leaks them rather than lets them be reused.
    named: Vec<(Retained, bool)>,
    _suspension: Suspension,
    _borrows: PhantomData<&'a mut [u8]>,
}

impl<'a> Foreign<'a> {
    pub(crate) fn new(stream: &'a Stream, call_site: &'static Location<'static>) -> Self {
        Self { stream, null_stream: true, synchronize: false, call_site }
    }

    /// Whether work on CUDA's or HIP's null stream is ordered too, as it is by default. For a library that uses
    /// only the stream that it is given, turning this off lets calls on different streams overlap.
    pub fn null_stream(self, ordered: bool) -> Self {
        Self { null_stream: ordered, ..self }
    }

    /// Whether to wait for this stream before the call and for the whole device after it, which orders a library
    /// that has streams of its own. By default that is done only where the host cannot use managed memory while
    /// kernels run.
    pub fn synchronize(self, synchronize: bool) -> Self {
        Self { synchronize, ..self }
    }

    /// Makes the call in a closure.
    ///
    /// # Errors
    /// The closure's error, as [`Foreign`](ErrorKind::Foreign) unless it is one of ours; or else the driver's.
    /// Either names the call site.
    pub fn run<R>(
        self,
        library: impl FnOnce(
            &mut ForeignCall<'a>,
        ) -> Result<R, Box<dyn std::error::Error + Send + Sync>>,
    ) -> Result<R> {
        let mut call = self.begin()?;
        let outcome = library(&mut call).map_err(|error| {
            let ours = error.downcast::<Error>().map(|ours| *ours);
            self.locate(
                ours.unwrap_or_else(|theirs| Error::new(ErrorKind::Foreign, theirs.to_string())),
            )
        });
        let finished = call.finish();
        outcome.and_then(|value| finished.map(|()| value))
    }

    /// Begins the call, for code that does not fit in a closure.
    pub fn begin(mut self) -> Result<ForeignCall<'a>> {
        let driver = &self.stream.device_state().driver;
        let raw_stream = self.stream.raw_queue().map_err(|error| self.locate(error))?;
        let (has_null, bound) = driver
            .call(|context| Ok((context.default_queue().is_some(), context.bind()?)))
            .map_err(|error| self.locate(error))?;
        self.synchronize |= has_null && !driver.properties.has_managed_memory;
        let (named, _suspension) = (Vec::new(), tracking::suspend());
        let call = ForeignCall {
            settings: self,
            raw_stream,
            bound: Some(bound),
            named,
            _suspension,
            _borrows: PhantomData,
        };
        call.admit(&[]).map_err(|error| self.locate(error))?;
        Ok(call)
    }

    fn locate(&self, error: Error) -> Error {
        error.with_context(format_args!("in the foreign call at {}", self.call_site))
    }
}

impl<'a> ForeignCall<'a> {
    /// The `CUstream`, `hipStream_t` or `cl_command_queue` to give the library. On the host it is null, and the
    /// library uses the memory at once.
    pub fn raw_stream(&self) -> *mut c_void {
        self.raw_stream.unwrap_or(0) as _
    }

    /// Names elements that the library will read. Its work from here on comes after whatever writes them.
    pub fn read<T: Pod>(&mut self, elements: impl Into<View<'a, T>>) -> Result<RawSpan<T>> {
        self.name(elements.into(), false)
    }

    /// Names elements that the library will write, and perhaps read.
    pub fn write<T: Pod>(&mut self, elements: impl Into<ViewMut<'a, T>>) -> Result<RawSpan<T>> {
        self.name(elements.into().into_view(), true)
    }

    /// Ends the call. Later work on what it named comes after the library's.
    pub fn finish(mut self) -> Result<()> {
        self.end()
    }

    fn name<T: Pod>(&mut self, view: View<'_, T>, write: bool) -> Result<RawSpan<T>> {
        let extent = self.settings.stream.extent_of(view, "the buffer")?;
        if let Some(extent) = extent {
            self.admit(&[extent.access(write)])?;
            self.named.push((Retained::new(extent), write));
        }
        RawSpan::new(&self.settings.stream.device_state().driver, extent, view.len())
    }

    /// Orders wherever the library may work after the stream, and the stream after what conflicts with `accesses`.
    fn admit(&self, accesses: &[Access<'_>]) -> Result<()> {
        let Foreign { stream, null_stream, synchronize, .. } = self.settings;
        stream.timeline().submit(Work { accesses, ..Work::default() }, |context, queue| {
            // SAFETY: the stream keeps its queue open, and the default one always is.
            context
                .default_queue()
                .filter(|_| null_stream)
                .map_or(Ok(()), |null| unsafe { chain(context, queue, null) })
        })?;
        if synchronize || self.raw_stream.is_none() { stream.synchronize() } else { Ok(()) }
    }

    fn end(&mut self) -> Result<()> {
        let Some(bound) = self.bound.take() else { return Ok(()) };
        let Foreign { stream, null_stream, synchronize, .. } = self.settings;
        let driver = &stream.device_state().driver;
        crate::platform::process::check()?;
        // SAFETY: this undoes `begin`, once, and a call never leaves its thread.
        let unbound = driver.call_regardless(|context| unsafe { context.unbind(bound) });
        let accesses: Vec<_> =
            self.named.iter().map(|(retained, write)| retained.extent().access(*write)).collect();
        let recorded = stream.timeline().submit(
            Work { accesses: &accesses, ..Work::default() },
            |context, queue| {
                // SAFETY: as in `admit`.
                context
                    .default_queue()
                    .filter(|_| null_stream)
                    .map_or(Ok(()), |null| unsafe { chain(context, null, queue) })
            },
        );
        // After a failure, only a wait shows that the library has finished with the blocks.
        let waited = (synchronize || recorded.is_err()).then(|| {
            driver.call(|context| context.wait_for_device()).and_then(|()| stream.synchronize())
        });
        if let Some(Err(_)) = waited {
            std::mem::forget(std::mem::take(&mut self.named));
        }
        unbound
            .and(recorded)
            .and(waited.unwrap_or(Ok(())))
            .map_err(|error| self.settings.locate(error))
    }
}

/// Makes `second`'s later work wait for `first`'s so far.
///
/// # Safety
/// Both queues are live.
unsafe fn chain(context: &dyn Context, first: QueueHandle, second: QueueHandle) -> Result<()> {
    // SAFETY: passed on to the caller. The event is released after its last use.
    unsafe {
        let event = context.record_event(first, EventKind::Plain)?;
        context.order_after(second, event).and(context.release_event(event))
    }
}

impl Drop for ForeignCall<'_> {
    fn drop(&mut self) {
        if let Err(error) = self.end() {
            self.settings.stream.device_state().driver.defer(error);
        }
    }
}

impl fmt::Debug for ForeignCall<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ForeignCall")
            .field("call_site", self.settings.call_site)
            .finish_non_exhaustive()
    }
}
