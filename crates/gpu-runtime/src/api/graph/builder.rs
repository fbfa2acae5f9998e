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

/// Records the steps of a [`Graph`]. Each is checked as the [`Stream`] method of the same name checks it, and one
/// that fails is left out.
///
/// A replay reads buffers as they are then, and passes values as they were when recorded. It cannot reach a
/// host slice: copy from and to [pinned memory](crate::SharedBuffer).
#[must_use = "nothing runs until the graph is built and replayed"]
pub struct GraphBuilder {
    stream: Stream,
    steps: Vec<Step>,
    seeds: Seeds,
    /// Steps run one after another, so they all share these.
    scratch: Vec<Arc<Buffer<u8>>>,
}

impl GraphBuilder {
    pub(crate) fn new(stream: Stream) -> Self {
        Self { stream, steps: Vec::new(), seeds: Seeds::default(), scratch: Vec::new() }
    }

    /// Allocates a temporary. Like any buffer that a step uses, it may be dropped at once.
    #[track_caller]
    pub fn alloc<T: Pod>(&mut self, len: usize) -> Result<Buffer<T>> {
        self.stream.alloc(len)
    }

    /// Allocates a temporary that each replay sets to zero at this point.
    #[track_caller]
    pub fn zeros<T: Pod>(&mut self, len: usize) -> Result<Buffer<T>> {
        let mut buffer = self.alloc(len)?;
        self.fill(&mut buffer.cast_mut::<u8>()?, 0)?;
        Ok(buffer)
    }

    /// Records setting every element of `dst` to `value`.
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

    /// Records a copy. At most one side may be pinned or mapped memory.
    pub fn copy<T: Pod>(
        &mut self,
        dst: &mut impl AsViewMut<T>,
        src: &impl AsView<T>,
    ) -> Result<()> {
        let (dst, src) = (dst.as_view_mut().into_view(), src.as_view());
        check_lengths(dst.len(), src.len())?;
        let extents = self
            .stream
            .extent_of(dst, "the destination")?
            .zip(self.stream.extent_of(src, "the source")?);
        extents.map_or(Ok(()), |(dst, src)| LaunchTarget::copy(self, dst, src))
    }

    /// Records a copy of a rectangle or a box between buffers.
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

    /// Records a launch.
    ///
    /// # Safety
    /// As for [`Stream::launch`], at every replay, whatever its buffers hold by then.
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

    /// Makes the graph.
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
            // Earlier steps keep the smaller one, so growing by half bounds the sum.
            let larger = self.stream.scratch(bytes.max(present + present / 2));
            self.scratch[index] = Arc::new(larger.or_else(|_| self.stream.scratch(bytes))?);
        }
        Ok(self.scratch[index].clone())
    }

    fn check_writable(&self, _: Extent<'_>) -> Result<()> {
        // A replay is one submit, which checks all its steps at once.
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
