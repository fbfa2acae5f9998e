//! Changing a recorded launch between replays.

use gpu_core::{Error, ErrorKind, Result};

use super::Graph;
use super::recorder::Recorder;
use super::step::{Operation, RecordedLaunch};
use crate::{Grid, KernelArg, KernelArgs};

/// Names one launch of one [`Graph`]. [`GraphBuilder::last_launch`](crate::GraphBuilder::last_launch) returns it.
#[doc(alias("cudaGraphNode_t", "CUgraphNode", "hipGraphNode_t"))]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LaunchId {
    pub(super) graph: u64,
    pub(super) run: usize,
    pub(super) operation: usize,
}

/// # Updates
///
/// An update is checked as [`GraphBuilder::launch`](crate::GraphBuilder::launch) checks a launch, and has its errors. It
/// is [`InvalidValue`](ErrorKind::InvalidValue) if the id is another graph's. After any error, the graph is as it was.
///
/// An update does not wait for the device. It applies to the later replays of the graph and of its clones, and not to
/// those already enqueued. The graph keeps the new buffers alive, and lets go of the old.
///
/// On CUDA and HIP, an update that makes a grid empty, or no longer empty, is slow: the driver's graph is built again.
impl Graph {
    /// Replaces one argument of a launch, which may be a value or a buffer. `index` counts from zero.
    ///
    /// ```
    /// use gpu_runtime::{Device, Grid};
    ///
    /// let device = Device::open_default()?;
    /// let stream = device.stream();
    /// let source = "KERNEL void square(GLOBAL u32* x, u32 at) { x[at] = at * at; }";
    /// let square = device.compile(source)?.kernel("square")?;
    /// let mut x = stream.zeros::<u32>(4)?;
    ///
    /// let mut builder = stream.new_graph();
    /// // SAFETY: `at` is within x.
    /// unsafe { builder.launch(&square, Grid::new([1], [1]), (&mut x, 0u32))? };
    /// let launch = builder.last_launch().unwrap();
    /// let graph = builder.build()?;
    ///
    /// for at in 0..4u32 {
    ///     // SAFETY: as above.
    ///     unsafe { graph.update_argument(launch, 1, at)? };
    ///     stream.replay(&graph)?;
    /// }
    /// assert_eq!(stream.download(&x)?, [0, 1, 4, 9]);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Safety
    /// The conditions of [`Stream::launch`](crate::Stream::launch) must hold for the changed launch at every replay.
    #[doc(alias(
        "cudaGraphExecKernelNodeSetParams",
        "hipGraphExecKernelNodeSetParams",
        "cudaGraphExecUpdate"
    ))]
    pub unsafe fn update_argument(
        &self,
        launch: LaunchId,
        index: usize,
        arg: impl KernelArg,
    ) -> Result<()> {
        self.update(launch, |recorder, old| {
            let mut args = old.args.list(&self.0.device.0);
            args.replace(index, &arg).map_err(|error| {
                error.with_context(format_args!("kernel `{}`", old.kernel.name()))
            })?;
            // SAFETY: passed on to the caller.
            unsafe { recorder.record_launch(&old.kernel, old.grid, args) }
        })
    }

    /// Replaces the grid of a launch.
    ///
    /// # Safety
    /// As for [`update_argument`](Self::update_argument).
    pub unsafe fn update_grid(&self, launch: LaunchId, grid: Grid) -> Result<()> {
        // SAFETY: passed on to the caller.
        self.update(launch, |recorder, old| unsafe {
            recorder.record_launch(&old.kernel, grid, old.args.list(&self.0.device.0))
        })
    }

    /// Replaces the grid and all the arguments of a launch at once.
    ///
    /// # Safety
    /// As for [`update_argument`](Self::update_argument).
    pub unsafe fn update_launch(
        &self,
        launch: LaunchId,
        grid: Grid,
        args: impl KernelArgs,
    ) -> Result<()> {
        // SAFETY: passed on to the caller.
        self.update(launch, |recorder, old| unsafe {
            recorder.record_launch(&old.kernel, grid, args)
        })
    }

    fn update(
        &self,
        id: LaunchId,
        record: impl FnOnce(&mut Recorder, &RecordedLaunch) -> Result<Operation>,
    ) -> Result<()> {
        let device = &self.0.device;
        let not_ours =
            || Error::new(ErrorKind::InvalidValue, "the launch belongs to another graph");
        let swap = || {
            let mut runs = self.runs()?;
            let run =
                runs.get_mut(id.run).filter(|_| id.graph == self.0.id).ok_or_else(not_ours)?;
            let old = run
                .operations
                .get(id.operation)
                .and_then(|it| it.launch.as_ref())
                .ok_or_else(not_ours)?;
            let mut launch = record(&mut Recorder::new(device.stream()), old)?;
            run.swap(&device.0, id.operation, &mut launch).map(|()| launch)
        };
        // The old launch is dropped after the lock, since freeing its buffers may wait.
        swap().map(drop).map_err(|error| error.with_operation("update"))
    }
}
