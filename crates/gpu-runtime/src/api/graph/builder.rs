//! Recording a graph.

use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;
use gpu_core::{Error, ErrorKind, Pitched, Result, Shape};

use super::fill::{self, Seeds};
use super::{Graph, Step};
use crate::api::kernel::{LaunchTarget, check_and_launch};
use crate::api::stream::check_lengths;
use crate::launch::Launch;
use crate::memory::{Extent, Retained};
use crate::transfer::{Size, Strides, driver_pattern};
use crate::{AsView, AsViewMut, Buffer, Grid, Kernel, KernelArgs, Rect, RectMut, Stream};

/// Records the fills, copies and launches of a [`Graph`]. [`Stream::new_graph`] creates one.
///
/// Each step is checked as the [`Stream`] method of the same name checks it. A step that fails is not recorded, and the
/// builder stays usable.
///
/// A replay reads what the buffers hold at that time, but scalar arguments and fill values are fixed when they are
/// recorded. A graph cannot access a host slice, so copy from and to [pinned memory](crate::SharedBuffer) instead.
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
    steps: Vec<Step>,
    seeds: Seeds,
    /// Temporary memory. The steps run one after another, so they all share it.
    scratch: Vec<Arc<Buffer<u8>>>,
}

impl GraphBuilder {
    pub(crate) fn new(stream: Stream) -> Self {
        Self { stream, steps: Vec::new(), seeds: Seeds::default(), scratch: Vec::new() }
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
        let mut buffer = self.alloc(len)?;
        self.fill(&mut buffer.cast_mut::<u8>()?, 0)?;
        Ok(buffer)
    }

    /// Records a step that sets every element of `dst` to `value`.
    ///
    /// # Errors
    /// [`WrongDevice`](crate::ErrorKind::WrongDevice) if `dst` belongs to another device.
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if the driver cannot fill with this value and there is no memory
    /// for a buffer of copies of it.
    #[doc(alias("cudaGraphAddMemsetNode", "hipGraphAddMemsetNode", "clCommandFillBufferKHR"))]
    pub fn fill<T: Pod>(&mut self, dst: &mut impl AsViewMut<T>, value: T) -> Result<()> {
        self.stream.device_state().driver.check()?;
        let dst = dst.as_view_mut().into_view();
        let Some(dst) = self.stream.extent_of(dst, "the destination")? else { return Ok(()) };
        let value = bytemuck::bytes_of(&value);
        if let Some(pattern) =
            driver_pattern(&self.stream.device_state().driver.properties, dst, value)
        {
            self.steps.push(Step::Fill(Retained::new(dst), pattern.to_vec()));
            return Ok(());
        }
        let seed = self.seeds.get(&self.stream, value, dst.bytes)?;
        seed.as_view().region.extent().map_or(Ok(()), |seed| fill::repeat(self, dst, seed))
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
        let dst = dst.as_view_mut().into_view();
        let src = src.as_view();
        check_lengths(dst.len(), src.len())?;
        let extents = self
            .stream
            .extent_of(dst, "the destination")?
            .zip(self.stream.extent_of(src, "the source")?);
        extents.map_or(Ok(()), |(dst, src)| LaunchTarget::copy(self, dst, src))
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
        let Some(request) = self.stream.rect_request(dst, src)? else { return Ok(()) };
        let Some((to, from)) = request.extents() else {
            return Err(Error::new(ErrorKind::InvalidValue, "a graph cannot reach a host slice")
                .with_hint("use pinned memory"));
        };
        let size = request.size;
        let dst = request.dst.strides;
        let src = request.src.strides;
        let rows =
            Pitched { width: size.width, rows: size.rows, dst_pitch: dst.row, src_pitch: src.row };
        let shape = if size.rows == 1 { Shape::Linear(size.width) } else { Shape::Pitched(rows) };
        let reach = |strides: Strides| Size { layers: 1, ..size }.reach(strides);
        (0..size.layers).try_for_each(|layer| {
            self.push_copy(
                to.part(layer * dst.layer, reach(dst)),
                from.part(layer * src.layer, reach(src)),
                shape,
            )
        })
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
        self.stream.device_state().driver.check()?;
        // SAFETY: passed on to the caller.
        unsafe { check_and_launch(self, kernel, grid, args) }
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
        Graph::new(self.stream.device().clone(), self.steps)
    }

    fn push_copy(&mut self, dst: Extent<'_>, src: Extent<'_>, shape: Shape) -> Result<()> {
        self.stream.device_state().driver.check()?;
        if dst.is_in_host_ram() && src.is_in_host_ram() {
            return Err(Error::new(
                ErrorKind::InvalidValue,
                "a graph cannot copy within the host's RAM",
            ));
        }
        self.steps.push(Step::Copy { dst: Retained::new(dst), src: Retained::new(src), shape });
        Ok(())
    }
}

impl LaunchTarget for GraphBuilder {
    fn stream(&self) -> &Stream {
        &self.stream
    }

    fn scratch(&mut self, index: usize, bytes: usize) -> Result<Arc<Buffer<u8>>> {
        while self.scratch.len() <= index {
            self.scratch.push(Arc::new(self.stream.scratch(0)?));
        }
        let present = self.scratch[index].len();
        if present < bytes {
            // Earlier steps keep the smaller buffer alive. Growing by at least half bounds the total size of all of
            // them.
            let larger = self.stream.scratch(bytes.max(present + present / 2));
            self.scratch[index] = Arc::new(larger.or_else(|_| self.stream.scratch(bytes))?);
        }
        Ok(self.scratch[index].clone())
    }

    fn check_writable(&self, _: Extent<'_>) -> Result<()> {
        // A replay is a single submit, which checks all its steps at once, so it is never refused halfway.
        Ok(())
    }

    fn copy(&mut self, dst: Extent<'_>, src: Extent<'_>) -> Result<()> {
        assert!(dst.bytes == src.bytes && !dst.overlaps(&src));
        self.push_copy(dst, src, Shape::Linear(dst.bytes))
    }

    unsafe fn submit(&mut self, kernel: &Kernel, launch: &Launch<'_>) -> Result<()> {
        let owned = launch
            .args
            .iter()
            .map(|arg| arg.map(|bytes| bytes.to_vec(), |extent| Retained::new(*extent)));
        self.steps.push(Step::Launch(kernel.clone(), launch.geometry, owned.collect()));
        Ok(())
    }
}

impl fmt::Debug for GraphBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GraphBuilder").field("steps", &self.steps.len()).finish()
    }
}
