//! A call into a library that enqueues its own work on the device.

use std::ffi::c_void;
use std::fmt;
use std::marker::PhantomData;
use std::panic::Location;

use bytemuck::Pod;
use gpu_core::{Error, ErrorKind, Result};

use super::RawSpan;
use super::tracking::{self, Suspension};
use crate::memory::Retained;
use crate::order::{Access, Work, chain};
use crate::platform::trace::{Operation, Started, library_call_name};
use crate::{Stream, View, ViewMut};

/// Sets up a call into another GPU library, such as cuBLAS, that is ordered like any other work on a stream.
///
/// [`Stream::foreign`] creates one, and [`run`](Self::run) makes the call. Within the call, declare each buffer that
/// the library reads or writes, and pass the library the [raw stream](ForeignCall::raw_stream).
///
/// ```
/// use std::ffi::c_void;
///
/// // Stands in for a library's function, such as `cublasSscal`.
/// unsafe fn scale(_stream: *mut c_void, len: usize, factor: f32, x: *mut f32) {
///     // SAFETY: on the host backend, `x` points to `len` elements in ordinary memory.
///     for element in unsafe { std::slice::from_raw_parts_mut(x, len) } {
///         *element *= factor;
///     }
/// }
///
/// let stream = gpu_runtime::Device::open("host")?.stream();
/// let mut x = stream.upload(&[1.0f32, 2.0])?;
/// stream.foreign().run(|call| {
///     let x = call.write(&mut x)?;
///     // SAFETY: the span is valid until the call ends.
///     unsafe { scale(call.raw_stream(), x.len(), 10.0, x.device_ptr()) };
///     Ok(())
/// })?;
/// assert_eq!(stream.download(&x)?, [10.0, 20.0]);
/// # Ok::<(), gpu_runtime::Error>(())
/// ```
#[doc(alias("cublasSetStream", "hipblasSetStream", "interop"))]
#[derive(Clone, Copy, Debug)]
#[must_use = "nothing happens until `run` or `begin`"]
pub struct Foreign<'a> {
    stream: &'a Stream,
    null_stream: bool,
    synchronize: bool,
    call_site: &'static Location<'static>,
}

/// A call into another library that is in progress. [`Foreign::run`] and [`Foreign::begin`] create one.
///
/// While it lasts, the device is current on this thread and [tracking](crate::tracking) is suspended. Dropping it ends
/// the call, and leaves any error for [`Device::take_error`](crate::Device::take_error).
#[doc(alias("cudaSetDevice", "cuCtxPushCurrent", "hipSetDevice"))]
pub struct ForeignCall<'a> {
    settings: Foreign<'a>,
    raw_stream: Option<usize>,
    /// The token from `Context::bind`, or `None` once the call has ended.
    bound: Option<usize>,
    /// The ranges that the library uses, each with whether it is written. They are retained as well as borrowed, so
    /// that `mem::forget` on the call leaks the memory rather than letting it be reused.
    declared: Vec<(Retained, bool)>,
    /// Set if the call is being traced, with its name there.
    pub(super) traced: Option<(Started, String)>,
    _suspension: Suspension,
    _borrows: PhantomData<&'a mut [u8]>,
}

impl<'a> Foreign<'a> {
    pub(crate) fn new(stream: &'a Stream, call_site: &'static Location<'static>) -> Self {
        Self { stream, null_stream: true, synchronize: false, call_site }
    }

    /// Sets whether the library's work on CUDA's or HIP's null stream is ordered too. The default is `true`.
    ///
    /// If the library uses only the stream that it is given, `false` lets calls on different streams overlap.
    #[doc(alias("cudaStreamLegacy"))]
    pub fn null_stream(self, ordered: bool) -> Self {
        Self { null_stream: ordered, ..self }
    }

    /// Sets whether to wait for this stream before the call, and for the whole device after it. Use this for a library
    /// that has streams of its own.
    ///
    /// The default is `false`. A CUDA or HIP device whose managed memory the host cannot use while kernels run always
    /// waits.
    pub fn synchronize(self, synchronize: bool) -> Self {
        Self { synchronize, ..self }
    }

    /// Begins the call, runs `library`, and ends the call. See [`Foreign`] for an example.
    ///
    /// # Errors
    /// If `library` fails with this crate's [`Error`], that is returned with its kind unchanged. Any other error of
    /// `library` becomes [`Foreign`](crate::ErrorKind::Foreign). Otherwise the errors are those of
    /// [`begin`](Self::begin) and [`ForeignCall::finish`]. The message names the call site.
    pub fn run<R>(
        self,
        library: impl FnOnce(
            &mut ForeignCall<'a>,
        ) -> Result<R, Box<dyn std::error::Error + Send + Sync>>,
    ) -> Result<R> {
        let mut call = self.begin()?;
        let outcome =
            call_library(|| library(&mut call)).map_err(|error| self.add_call_site(error));
        let finished = call.finish();
        outcome.and_then(|value| finished.map(|()| value))
    }

    /// Begins the call, for code that does not fit in a closure. [`ForeignCall::finish`] ends it.
    ///
    /// ```
    /// let stream = gpu_runtime::Device::open_default()?.stream();
    /// let x = stream.zeros::<f32>(8)?;
    ///
    /// let mut call = stream.foreign().begin()?;
    /// let span = call.read(&x)?;
    /// assert_eq!(span.len(), 8);
    /// // Call the library here, with `call.raw_stream()` and `span.device_ptr()`.
    /// call.finish()?;
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// The driver's error, such as [`DeviceLost`](crate::ErrorKind::DeviceLost), if the device cannot be made current
    /// or the stream's earlier work has failed.
    pub fn begin(mut self) -> Result<ForeignCall<'a>> {
        let driver = &self.stream.device_state().driver;
        let raw_stream = self.stream.raw_queue().map_err(|error| self.add_call_site(error))?;
        let (has_null, bound) = driver
            .call(|context| Ok((context.default_queue().is_some(), context.bind()?)))
            .map_err(|error| self.add_call_site(error))?;
        self.synchronize |= has_null && !driver.properties.has_managed_memory;
        let declared = Vec::new();
        let _suspension = tracking::suspend();
        let mut call = ForeignCall {
            settings: self,
            raw_stream,
            bound: Some(bound),
            declared,
            traced: None,
            _suspension,
            _borrows: PhantomData,
        };
        call.order_library_after(&[]).map_err(|error| self.add_call_site(error))?;
        if let Some(name) = library_call_name(self.call_site) {
            let started =
                driver.call(|context| Ok(self.stream.timeline().start_tracing(context)))?;
            call.traced = started.map(|started| (started, name));
        }
        Ok(call)
    }

    fn add_call_site(&self, error: Error) -> Error {
        add_call_site(error, self.call_site)
    }
}

impl<'a> ForeignCall<'a> {
    /// Returns the `CUstream`, `hipStream_t` or `cl_command_queue` to pass to the library.
    ///
    /// On the host backend it is null, and the library may use the memory immediately.
    pub fn raw_stream(&self) -> *mut c_void {
        self.raw_stream.unwrap_or(0) as _
    }

    /// Declares that the library will read `elements`, and returns their pointers. The library's work from here on runs
    /// after the earlier work that writes them.
    ///
    /// # Errors
    /// [`WrongDevice`](crate::ErrorKind::WrongDevice) if they belong to another device, and
    /// [`InUse`](crate::ErrorKind::InUse) if a guard or a loan conflicts with the read.
    pub fn read<T: Pod>(&mut self, elements: impl Into<View<'a, T>>) -> Result<RawSpan<T>> {
        self.declare(elements.into(), false)
    }

    /// Declares that the library will write `elements`, and perhaps read them, and returns their pointers. The
    /// library's work from here on runs after all earlier work on them.
    ///
    /// # Errors
    /// [`WrongDevice`](crate::ErrorKind::WrongDevice) if they belong to another device, and
    /// [`InUse`](crate::ErrorKind::InUse) if a guard or a loan covers any of them.
    pub fn write<T: Pod>(&mut self, elements: impl Into<ViewMut<'a, T>>) -> Result<RawSpan<T>> {
        self.declare(elements.into().into_view(), true)
    }

    /// Ends the call. Later work on the declared elements runs after the library's work.
    ///
    /// # Errors
    /// The driver's error, such as [`DeviceLost`](crate::ErrorKind::DeviceLost). If the library's work then cannot be
    /// shown to have finished, the declared memory is leaked.
    pub fn finish(mut self) -> Result<()> {
        self.end()
    }

    fn declare<T: Pod>(&mut self, view: View<'_, T>, write: bool) -> Result<RawSpan<T>> {
        let extent = self.settings.stream.extent_of(view, "the buffer")?;
        if let Some(extent) = extent {
            self.declare_all(&[(Retained::new(extent), write)])?;
        }
        RawSpan::new(&self.settings.stream.device_state().driver, extent, view.len())
    }

    /// Declares ranges of this device, each with whether it is written.
    pub(super) fn declare_all(&mut self, ranges: &[(Retained, bool)]) -> Result<()> {
        self.order_library_after(&Retained::accesses(ranges).collect::<Vec<_>>())?;
        self.declared.extend_from_slice(ranges);
        Ok(())
    }

    /// Makes the stream wait for the work that conflicts with `accesses`. The library may also work on the null stream,
    /// on its own streams or on the host, so as the settings require, the null stream or this thread then waits for the
    /// stream.
    fn order_library_after(&self, accesses: &[Access<'_>]) -> Result<()> {
        let Foreign { stream, null_stream, synchronize, .. } = self.settings;
        stream.timeline().submit(Work { accesses, ..Work::default() }, |context, queue| {
            // SAFETY: the stream keeps its queue open, and the null stream is always open.
            context
                .default_queue()
                .filter(|&null| null_stream && null.0 != queue.0)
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
        let unbound = driver.call_even_if_lost(|context| unsafe { context.unbind(bound) });
        let accesses: Vec<_> = Retained::accesses(&self.declared).collect();
        let recorded = stream.timeline().submit(
            Work { accesses: &accesses, ..Work::default() },
            |context, queue| {
                // SAFETY: as in `order_library_after`.
                let chained = context
                    .default_queue()
                    .filter(|&null| null_stream && null.0 != queue.0)
                    .map_or(Ok(()), |null| unsafe { chain(context, null, queue) });
                if let Some((started, name)) = self.traced.take() {
                    let describe = || Some(Operation::library_call(name).into());
                    stream.timeline().finish_tracing(context, started, describe);
                }
                chained
            },
        );
        // If recording failed, only a wait can show that the library has finished with the memory.
        let waited = if synchronize || recorded.is_err() {
            driver.wait_for_device().and_then(|()| stream.synchronize())
        } else {
            Ok(())
        };
        if waited.is_err() {
            std::mem::forget(std::mem::take(&mut self.declared));
        }
        unbound.and(recorded).and(waited).map_err(|error| self.settings.add_call_site(error))
    }
}

/// Runs a user's closure that calls another library, with tracking suspended. This crate's errors keep their kind, and
/// any other becomes `Foreign`.
pub(crate) fn call_library<R>(
    library: impl FnOnce() -> Result<R, Box<dyn std::error::Error + Send + Sync>>,
) -> Result<R> {
    let _suspension = tracking::suspend();
    library().map_err(|error| match error.downcast::<Error>() {
        Ok(ours) => *ours,
        Err(theirs) => Error::new(ErrorKind::Foreign, theirs.to_string()),
    })
}

pub(super) fn add_call_site(error: Error, call_site: &Location<'_>) -> Error {
    error.with_context(format_args!("in the foreign call at {call_site}"))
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
