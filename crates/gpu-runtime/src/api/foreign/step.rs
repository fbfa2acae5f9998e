//! A call into another library that a stream can run, or a graph can record.

use std::any::Any;
use std::ffi::c_void;
use std::fmt;
use std::marker::PhantomData;
use std::panic::Location;
use std::sync::Arc;

use bytemuck::Pod;
use gpu_core::{Error, Result};

use super::call::add_call_site;
use super::{Foreign, RawSpan, call_library};
use crate::api::enqueue::Target;
use crate::memory::{Extent, Retained};
use crate::platform::trace::library_call_name;
use crate::{Stream, View, ViewMut};

type LibraryResult<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Sets up a call into another GPU library, such as cuBLAS, as one step of a stream or of a graph.
///
/// [`Enqueue::foreign_step`](crate::Enqueue::foreign_step) creates one. Declare each buffer that the library uses, and
/// then [`submit`](Self::submit) a closure that enqueues the library's work on the raw stream that it is given.
///
/// | Target | When the closure runs |
/// |---|---|
/// | A stream | Once, at once. |
/// | A graph on CUDA or HIP | Once, at once, on a private stream whose work is captured and does not run yet. |
/// | A graph on OpenCL or the host | At each replay. On the host, the replay first waits for the earlier steps. |
///
/// ```
/// use std::ffi::c_void;
/// use gpu_runtime::{Buffer, Device, Enqueue, Result};
///
/// // Stands in for a library's function, such as `cublasSscal`.
/// unsafe fn scale(_stream: *mut c_void, len: usize, factor: f32, x: *mut f32) {
///     // SAFETY: on the host backend, `x` points to `len` elements in ordinary memory.
///     for element in unsafe { std::slice::from_raw_parts_mut(x, len) } {
///         *element *= factor;
///     }
/// }
///
/// fn times_ten(target: &impl Enqueue, x: &mut Buffer<f32>) -> Result<()> {
///     let mut step = target.foreign_step();
///     let x = step.write(x)?;
///     // SAFETY: the span is valid within the closure.
///     step.submit(move |stream| Ok(unsafe { scale(stream, x.len(), 10.0, x.device_ptr()) }))
/// }
///
/// let stream = Device::open("host")?.stream();
/// let mut x = stream.upload(&[1.0f32, 2.0])?;
/// times_ten(&stream, &mut x)?;
///
/// let builder = stream.new_graph();
/// times_ten(&builder, &mut x)?;
/// stream.replay(&builder.build()?)?;
/// assert_eq!(stream.download(&x)?, [100.0, 200.0]);
/// # Ok::<(), gpu_runtime::Error>(())
/// ```
#[doc(alias("cudaStreamBeginCapture", "cuStreamBeginCapture", "hipStreamBeginCapture"))]
#[must_use = "nothing happens until `submit`"]
pub struct ForeignStep<'a> {
    target: Target<'a>,
    /// The ranges that the library uses, each with whether it is written.
    declared: Vec<(Retained, bool)>,
    scratch_count: usize,
    call_site: &'static Location<'static>,
    _borrows: PhantomData<&'a mut [u8]>,
}

/// A submitted step: the user's closure, and the memory that it uses.
pub(crate) struct LibraryCall {
    library: Box<dyn Fn(*mut c_void) -> LibraryResult<()> + Send + Sync>,
    pub(crate) declared: Vec<(Retained, bool)>,
    call_site: &'static Location<'static>,
    /// Its name in the trace. It is empty if there is none.
    pub(crate) name: String,
}

impl<'a> ForeignStep<'a> {
    pub(crate) fn new(target: Target<'a>, call_site: &'static Location<'static>) -> Self {
        Self { target, declared: Vec::new(), scratch_count: 0, call_site, _borrows: PhantomData }
    }

    /// Declares that the library will read `elements`, and returns their pointers.
    ///
    /// # Errors
    /// [`WrongDevice`](crate::ErrorKind::WrongDevice) if they belong to another device.
    pub fn read<T: Pod>(&mut self, elements: impl Into<View<'a, T>>) -> Result<RawSpan<T>> {
        self.declare_view(elements.into(), false)
    }

    /// Declares that the library will write `elements`, and perhaps read them, and returns their pointers.
    ///
    /// # Errors
    /// [`WrongDevice`](crate::ErrorKind::WrongDevice) if they belong to another device.
    pub fn write<T: Pod>(&mut self, elements: impl Into<ViewMut<'a, T>>) -> Result<RawSpan<T>> {
        self.declare_view(elements.into().into_view(), true)
    }

    /// Returns `bytes` of device memory for this step alone to use, such as a workspace. It starts at a multiple of
    /// 256 bytes, and its contents are unspecified. The steps of a graph share this memory.
    ///
    /// Give cuBLAS such a workspace. It otherwise allocates during a capture, and the graph must then be split there
    /// into several of the driver's graphs.
    ///
    /// # Errors
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory), as for [`Stream::alloc`].
    #[doc(alias("cublasSetWorkspace", "workspace"))]
    pub fn scratch(&mut self, bytes: usize) -> Result<RawSpan<u8>> {
        let buffer = match self.target {
            Target::Stream(stream) => Arc::new(stream.scratch(bytes)?),
            Target::Graph(builder) => builder.scratch(self.scratch_count, bytes)?,
        };
        self.scratch_count += 1;
        self.declare(buffer.slice(..bytes)?.region.extent(), bytes, true)
    }

    /// Returns the value of type `T`, such as a cuBLAS handle, that the stream or the graph keeps. If it has none,
    /// `create` makes one.
    ///
    /// On a stream this is [`Stream::local`], whose rules hold for a graph's values too. A graph drops them once it has
    /// been dropped and its replays have finished. Get a handle here and not in the closure, since creating one may
    /// spoil a capture.
    ///
    /// # Errors
    /// The error of `create`, as for [`Foreign::run`].
    pub fn local<T: Any + Send + Sync>(
        &self,
        create: impl FnOnce() -> Result<T, Box<dyn std::error::Error + Send + Sync>>,
    ) -> Result<Arc<T>> {
        match self.target {
            Target::Stream(stream) => stream.local(create),
            Target::Graph(builder) => builder.library_context()?.local(|| call_library(create)),
        }
    }

    /// Runs or records the step. `library` gets the `CUstream`, `hipStream_t` or `cl_command_queue` to use. On the host
    /// backend that is null, and the library may use the memory immediately.
    ///
    /// The device is current while `library` runs. It must put all its work on that stream, must not wait for the
    /// device, and must not use the graph that it is a step of. A graph keeps the closure until it is dropped.
    ///
    /// A capture waits for the runtime's own waits for the whole device on other threads, and they wait for it. Any
    /// other such wait, such as `cudaDeviceSynchronize` or `cublasDestroy`, makes the capture fail.
    ///
    /// # Errors
    /// - The error of `library`, as for [`Foreign::run`], or the driver's if the work cannot be captured. The step is
    ///   then not recorded, and the builder stays usable.
    /// - On a stream, [`InUse`](crate::ErrorKind::InUse) if a guard or a loan conflicts with a declared buffer.
    pub fn submit(
        self,
        library: impl Fn(*mut c_void) -> Result<(), Box<dyn std::error::Error + Send + Sync>>
        + Send
        + Sync
        + 'static,
    ) -> Result<()> {
        let call = LibraryCall {
            library: Box::new(library),
            declared: self.declared,
            call_site: self.call_site,
            name: library_call_name(self.call_site).unwrap_or_default(),
        };
        match self.target {
            Target::Stream(stream) => call.run_on(stream),
            Target::Graph(builder) => builder.record_call(call),
        }
    }

    fn declare_view<T: Pod>(&mut self, view: View<'_, T>, write: bool) -> Result<RawSpan<T>> {
        let extent = self.target.stream().extent_of(view, "the buffer")?;
        self.declare(extent, view.len(), write)
    }

    fn declare<T>(
        &mut self,
        extent: Option<Extent<'_>>,
        len: usize,
        write: bool,
    ) -> Result<RawSpan<T>> {
        let driver = &self.target.stream().device_state().driver;
        driver.check()?;
        let span = RawSpan::new(driver, extent, len)?;
        self.declared.extend(extent.map(|extent| (Retained::new(extent), write)));
        Ok(span)
    }
}

impl LibraryCall {
    /// Makes the call as one operation of `stream`, which must be of the declared memory's device.
    pub(crate) fn run_on(&self, stream: &Stream) -> Result<()> {
        Foreign::new(stream, self.call_site).null_stream(false).run(|call| {
            if let Some((_, name)) = &mut call.traced {
                name.clone_from(&self.name);
            }
            call.declare_all(&self.declared)?;
            (self.library)(call.raw_stream())
        })
    }

    /// Calls the closure alone, with no ordering.
    pub(crate) fn call(&self, raw_stream: *mut c_void) -> Result<()> {
        call_library(|| (self.library)(raw_stream))
    }

    pub(crate) fn add_call_site(&self, error: Error) -> Error {
        add_call_site(error, self.call_site)
    }
}

impl fmt::Debug for ForeignStep<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ForeignStep").field("call_site", self.call_site).finish_non_exhaustive()
    }
}
