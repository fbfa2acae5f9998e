//! Checking fills, copies and launches, and turning each into the steps of an operation.

use std::sync::Arc;

use bytemuck::Pod;
use gpu_core::{Error, ErrorKind, Pitched, Result, Shape};

use super::fill::{self, Seeds};
use super::step::{Operation, RecordedLaunch, Step};
use crate::api::kernel::{Given, LaunchTarget, StoredArgs, check_and_launch};
use crate::api::stream::check_lengths;
use crate::launch::Launch;
use crate::memory::{Extent, Retained};
use crate::transfer::{Size, Strides, driver_pattern};
use crate::{Buffer, Grid, Kernel, KernelArgs, Rect, RectMut, Stream, View, ViewMut};

pub(super) struct Recorder {
    stream: Stream,
    /// The steps of the operation that is being recorded.
    steps: Vec<Step>,
    /// Its arguments, if it is a launch.
    args: StoredArgs,
    seeds: Seeds,
    /// Temporary memory. The operations run one after another, so they all share it.
    scratch: Vec<Arc<Buffer<u8>>>,
}

impl Recorder {
    pub(super) fn new(stream: Stream) -> Self {
        let (steps, args, seeds, scratch) = Default::default();
        Self { stream, steps, args, seeds, scratch }
    }

    /// Returns the operation whose steps `push` adds. After an error, none of them is kept.
    pub(super) fn record(
        &mut self,
        push: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<Operation> {
        self.stream.device_state().driver.check()?;
        let pushed = push(self);
        let mut steps = std::mem::take(&mut self.steps);
        steps.shrink_to_fit();
        pushed.map(|()| Operation { steps, launch: None })
    }

    /// # Safety
    /// As for `GraphBuilder::launch`.
    pub(super) unsafe fn record_launch(
        &mut self,
        kernel: &Kernel,
        grid: Grid,
        args: impl KernelArgs,
    ) -> Result<Operation> {
        // SAFETY: passed on to the caller.
        let operation =
            self.record(|recorder| unsafe { check_and_launch(recorder, kernel, grid, args) });
        let launch =
            RecordedLaunch { kernel: kernel.clone(), grid, args: std::mem::take(&mut self.args) };
        Ok(Operation { launch: Some(Box::new(launch)), ..operation? })
    }

    pub(super) fn push_fill<T: Pod>(&mut self, dst: ViewMut<'_, T>, value: T) -> Result<()> {
        let Some(dst) = self.stream.extent_of(dst.into_view(), "the destination")? else {
            return Ok(());
        };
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

    pub(super) fn push_linear_copy<T: Pod>(
        &mut self,
        dst: ViewMut<'_, T>,
        src: View<'_, T>,
    ) -> Result<()> {
        check_lengths(dst.len(), src.len())?;
        let dst = self.stream.extent_of(dst.into_view(), "the destination")?;
        let src = self.stream.extent_of(src, "the source")?;
        dst.zip(src).map_or(Ok(()), |(dst, src)| self.copy(dst, src))
    }

    pub(super) fn push_rect_copy<T: Pod>(
        &mut self,
        dst: RectMut<'_, T>,
        src: Rect<'_, T>,
    ) -> Result<()> {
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

    fn push_copy(&mut self, dst: Extent<'_>, src: Extent<'_>, shape: Shape) -> Result<()> {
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

impl LaunchTarget for Recorder {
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

    fn checked(&mut self, given: &[Given<'_>]) {
        self.args = StoredArgs::new(given);
    }

    unsafe fn submit(&mut self, kernel: &Kernel, launch: &Launch<'_>) -> Result<()> {
        let owned = launch
            .args
            .iter()
            .map(|arg| arg.map(|bytes| bytes.to_vec(), |extent| Retained::new(*extent)));
        self.steps.push(Step::Launch(kernel.loaded().handle, launch.geometry, owned.collect()));
        Ok(())
    }
}
