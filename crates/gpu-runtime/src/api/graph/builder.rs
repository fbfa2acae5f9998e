//! Recording a graph.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytemuck::Pod;
use gpu_core::Result;

use super::capture::LibraryContext;
use super::recorder::Recorder;
use super::step::{Operation, Step};
use super::{Graph, LaunchId};
use crate::api::foreign::LibraryCall;
use crate::api::kernel::LaunchTarget;
use crate::platform::process;
use crate::platform::sync::{Mutex, MutexGuard};
use crate::{
    AsView, AsViewMut, Buffer, Enqueue, Grid, Kernel, KernelArgs, Rect, RectMut, Stream, View,
    ViewMut,
};

/// Records the fills, copies and launches of a [`Graph`]. [`Stream::new_graph`] creates one.
///
/// Each step is checked as the [`Stream`] method of the same name checks it. A step that fails is not recorded, and the
/// builder stays usable. The trait [`Enqueue`] lets one function serve both, and also records calls into other libraries.
///
/// A replay reads what the buffers hold at that time. Fill values are fixed when they are recorded, and so are a
/// launch's arguments until they are [updated](Graph::update_argument). A graph cannot access a host slice, so copy from
/// and to [pinned memory](crate::SharedBuffer) instead.
///
/// ```
/// use gpu_runtime::{Device, MemoryKind};
///
/// let stream = Device::open_default()?.stream();
/// let mut result = stream.alloc_shared::<u32>(MemoryKind::Pinned, 4)?;
///
/// let mut builder = stream.new_graph();
/// let mut temporary = builder.zeros::<u32>(4)?;
/// builder.fill(&mut temporary.slice_mut(..2)?, 7)?;
/// builder.copy(&mut result, &temporary)?;
/// let graph = builder.build()?;
/// drop(temporary);
///
/// assert_eq!(*result.read()?, [0, 0, 0, 0]);
/// stream.replay(&graph)?;
/// assert_eq!(*result.read()?, [7, 7, 0, 0]);
/// # Ok::<(), gpu_runtime::Error>(())
/// ```
#[doc(alias("cudaGraphCreate", "cuGraphCreate", "hipGraphCreate"))]
#[must_use = "nothing runs until the graph is built and replayed"]
pub struct GraphBuilder {
    stream: Stream,
    /// No other graph of the process has this number.
    id: u64,
    /// The methods of `Enqueue` take `&self`, as a stream's do.
    recording: Mutex<Recording>,
}

struct Recording {
    recorder: Recorder,
    /// The operations before each call that could not be captured, with that call.
    earlier: Vec<(Vec<Operation>, LibraryCall)>,
    /// The operations since the last such call.
    operations: Vec<Operation>,
    last_launch: Option<LaunchId>,
    library_context: Option<Arc<LibraryContext>>,
}

impl GraphBuilder {
    pub(crate) fn new(stream: Stream) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let (earlier, operations, last_launch, library_context) = Default::default();
        let recorder = Recorder::new(stream.clone());
        let recording = Recording { recorder, earlier, operations, last_launch, library_context };
        Self { stream, id: NEXT_ID.fetch_add(1, Relaxed), recording: Mutex::new(recording) }
    }

    /// Allocates a temporary buffer, whose values are unspecified.
    ///
    /// The allocation happens now, not at each replay. The graph keeps alive every buffer that a step uses, so the
    /// buffer may be dropped once its steps are recorded.
    ///
    /// # Errors
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory) and [`SizeOverflow`](crate::ErrorKind::SizeOverflow), as for
    /// [`Stream::alloc`].
    #[doc(alias("cudaGraphAddMemAllocNode", "hipGraphAddMemAllocNode"))]
    #[track_caller]
    pub fn alloc<T: Pod>(&mut self, len: usize) -> Result<Buffer<T>> {
        self.stream.alloc(len)
    }

    /// Allocates a temporary buffer, and records a step that sets it to zero.
    ///
    /// # Errors
    /// The same as for [`alloc`](Self::alloc).
    #[track_caller]
    pub fn zeros<T: Pod>(&mut self, len: usize) -> Result<Buffer<T>> {
        Enqueue::zeros(self, len)
    }

    /// Records a step that sets every element of `dst` to `value`.
    ///
    /// # Errors
    /// [`WrongDevice`](crate::ErrorKind::WrongDevice) if `dst` belongs to another device.
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if the driver cannot fill with this value and there is no memory
    /// for a buffer of copies of it.
    #[doc(alias("cudaGraphAddMemsetNode", "hipGraphAddMemsetNode", "clCommandFillBufferKHR"))]
    pub fn fill<T: Pod>(&mut self, dst: &mut impl AsViewMut<T>, value: T) -> Result<()> {
        self.record_fill(dst.as_view_mut(), value)
    }

    /// Records a step that copies `src` to `dst`.
    ///
    /// # Errors
    /// - [`LengthMismatch`](crate::ErrorKind::LengthMismatch) if the lengths differ.
    /// - [`WrongDevice`](crate::ErrorKind::WrongDevice) if either side belongs to another device.
    /// - [`InvalidValue`](crate::ErrorKind::InvalidValue) if both sides are pinned or mapped memory.
    #[doc(alias("cudaGraphAddMemcpyNode1D", "hipGraphAddMemcpyNode1D", "clCommandCopyBufferKHR"))]
    pub fn copy<T: Pod>(
        &mut self,
        dst: &mut impl AsViewMut<T>,
        src: &impl AsView<T>,
    ) -> Result<()> {
        self.record_copy(dst.as_view_mut(), src.as_view())
    }

    /// Records a 2D or 3D copy between buffers.
    ///
    /// ```
    /// use gpu_runtime::{Device, Layout, Rect, RectMut};
    ///
    /// let stream = Device::open_default()?.stream();
    /// let matrix = stream.upload(&[1u32, 2, 3, 4, 5, 6])?;
    /// let mut column = stream.zeros::<u32>(2)?;
    ///
    /// let mut builder = stream.new_graph();
    /// let src = Rect::new(&matrix, Layout::new([3, 2]))?.rect(1..2, ..)?;
    /// builder.copy_rect(RectMut::new(&mut column, Layout::new([1, 2]))?, src)?;
    /// stream.replay(&builder.build()?)?;
    /// assert_eq!(stream.download(&column)?, [2, 5]);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// - [`LengthMismatch`](crate::ErrorKind::LengthMismatch) if the sizes differ.
    /// - [`WrongDevice`](crate::ErrorKind::WrongDevice) if either side belongs to another device.
    /// - [`InvalidValue`](crate::ErrorKind::InvalidValue) if either side is a host slice, or both are pinned or mapped
    ///   memory.
    #[doc(alias("cudaGraphAddMemcpyNode", "hipGraphAddMemcpyNode", "clCommandCopyBufferRectKHR"))]
    pub fn copy_rect<T: Pod>(&mut self, dst: RectMut<'_, T>, src: Rect<'_, T>) -> Result<()> {
        self.record_copy_rect(dst, src)
    }

    /// Records a kernel launch.
    ///
    /// ```
    /// use gpu_runtime::{Device, Grid};
    ///
    /// # let device = Device::builder().kernel_cache(gpu_runtime::KernelCache::off()).open()?;
    /// let stream = device.stream();
    /// let source = "KERNEL void twice(GLOBAL u32* x, u64 n) { GRID_LOOP(i, n) x[i] *= 2; }";
    /// let twice = device.compile(source)?.kernel("twice")?;
    /// let mut x = stream.upload(&[1u32, 2])?;
    ///
    /// let mut builder = stream.new_graph();
    /// // SAFETY: the kernel touches only the first n elements of x.
    /// unsafe { builder.launch(&twice, Grid::for_len(2), (&mut x, 2u64))? };
    /// let graph = builder.build()?;
    ///
    /// for _ in 0..3 {
    ///     stream.replay(&graph)?;
    /// }
    /// assert_eq!(stream.download(&x)?, [8, 16]);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`ArgumentMismatch`](crate::ErrorKind::ArgumentMismatch), [`Misaligned`](crate::ErrorKind::Misaligned) and
    /// [`InvalidGrid`](crate::ErrorKind::InvalidGrid), as for [`Stream::launch`].
    /// [`WrongDevice`](crate::ErrorKind::WrongDevice) if the kernel or a buffer belongs to another device.
    ///
    /// # Safety
    /// The conditions of [`Stream::launch`] must hold at every replay, whatever the buffers contain by then.
    #[doc(alias("cudaGraphAddKernelNode", "hipGraphAddKernelNode", "clCommandNDRangeKernelKHR"))]
    pub unsafe fn launch(
        &mut self,
        kernel: &Kernel,
        grid: Grid,
        args: impl KernelArgs,
    ) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { self.record_launch(kernel, grid, args) }
    }

    /// Returns the id of the latest launch that has been recorded, for [updating](Graph::update_argument) it in the
    /// built graph. It is `None` before the first launch.
    pub fn last_launch(&self) -> Option<LaunchId> {
        self.recording().ok()?.last_launch
    }

    /// Ends the recording and returns the graph, ready to [replay](Stream::replay).
    ///
    /// # Errors
    /// The driver's error, such as [`OutOfMemory`](crate::ErrorKind::OutOfMemory), if it cannot instantiate the graph.
    /// A driver that has no graphs is not an error: see [`Graph::is_native`].
    #[doc(alias(
        "cudaGraphInstantiate",
        "cuGraphInstantiate",
        "cudaStreamEndCapture",
        "hipGraphInstantiate",
        "hipStreamEndCapture",
        "clFinalizeCommandBufferKHR"
    ))]
    pub fn build(self) -> Result<Graph> {
        let Recording { earlier, operations, library_context, .. } = self.recording.into_inner();
        let runs = earlier.into_iter().map(|(operations, call)| (operations, Some(call)));
        Graph::new(self.stream.device(), self.id, runs.chain([(operations, None)]), library_context)
    }

    pub(crate) fn stream(&self) -> &Stream {
        &self.stream
    }

    pub(crate) fn record_fill<T: Pod>(&self, dst: ViewMut<'_, T>, value: T) -> Result<()> {
        self.record(|recorder| recorder.push_fill(dst, value))
    }

    pub(crate) fn record_copy<T: Pod>(&self, dst: ViewMut<'_, T>, src: View<'_, T>) -> Result<()> {
        self.record(|recorder| recorder.push_linear_copy(dst, src))
    }

    pub(crate) fn record_copy_rect<T: Pod>(
        &self,
        dst: RectMut<'_, T>,
        src: Rect<'_, T>,
    ) -> Result<()> {
        self.record(|recorder| recorder.push_rect_copy(dst, src))
    }

    /// # Safety
    /// As for [`launch`](Self::launch).
    pub(crate) unsafe fn record_launch(
        &self,
        kernel: &Kernel,
        grid: Grid,
        args: impl KernelArgs,
    ) -> Result<()> {
        let Recording { recorder, earlier, operations, last_launch, .. } =
            &mut *self.recording()?;
        // SAFETY: passed on to the caller.
        let launch = unsafe { recorder.record_launch(kernel, grid, args) }?;
        *last_launch =
            Some(LaunchId { graph: self.id, run: earlier.len(), operation: operations.len() });
        operations.push(launch);
        Ok(())
    }

    /// Captures the call if the backend can, and otherwise keeps it to make at each replay.
    pub(crate) fn record_call(&self, call: LibraryCall) -> Result<()> {
        let captured =
            self.library_context()?.capture(&call).map_err(|error| call.add_call_site(error))?;
        let Recording { earlier, operations, .. } = &mut *self.recording()?;
        match captured {
            Some(captured) => operations
                .push(Operation { steps: vec![Step::Captured(captured, call)], launch: None }),
            None => earlier.push((std::mem::take(operations), call)),
        }
        Ok(())
    }

    pub(crate) fn library_context(&self) -> Result<Arc<LibraryContext>> {
        let create = || Arc::new(LibraryContext::new(&self.stream.device_state().driver));
        Ok(self.recording()?.library_context.get_or_insert_with(create).clone())
    }

    /// As `LaunchTarget::scratch`.
    pub(crate) fn scratch(&self, index: usize, bytes: usize) -> Result<Arc<Buffer<u8>>> {
        self.recording()?.recorder.scratch(index, bytes)
    }

    fn record(&self, push: impl FnOnce(&mut Recorder) -> Result<()>) -> Result<()> {
        let Recording { recorder, operations, .. } = &mut *self.recording()?;
        operations.push(recorder.record(push)?);
        Ok(())
    }

    fn recording(&self) -> Result<MutexGuard<'_, Recording>> {
        process::check().map(|()| self.recording.lock())
    }
}

impl fmt::Debug for GraphBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GraphBuilder").field("device", self.stream.device()).finish_non_exhaustive()
    }
}
