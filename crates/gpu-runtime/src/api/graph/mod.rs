//! Copies and launches that are recorded once and replayed many times.

mod builder;
mod capture;
mod fill;
mod native;
mod recorder;
mod run;
mod step;
mod update;

use std::fmt;
use std::sync::Arc;

use gpu_core::Result;

pub use self::builder::GraphBuilder;
use self::capture::LibraryContext;
use self::run::Run;
use self::step::Operation;
pub use self::update::LaunchId;
use crate::api::foreign::LibraryCall;
use crate::platform::process;
use crate::platform::sync::{Mutex, MutexGuard};
use crate::{Device, Stream};

/// A recorded sequence of fills, copies, launches and foreign calls that [`Stream::replay`] runs with one call.
///
/// A [`GraphBuilder`] records it. The graph keeps its buffers and kernels alive, so the program may drop its own
/// handles to them. Its launches can be [updated](Self::update_argument) between replays. Clones refer to the same graph.
///
/// ```
/// let device = gpu_runtime::Device::open_default()?;
/// let stream = device.stream();
/// let mut input = stream.zeros::<u32>(2)?;
/// let mut output = stream.zeros::<u32>(2)?;
///
/// let mut builder = stream.new_graph();
/// builder.copy(&mut output, &input)?;
/// let graph = builder.build()?;
///
/// // Each replay reads the buffers afresh, and any stream of the device may run it.
/// for value in [1, 2] {
///     stream.fill(&mut input, value)?;
///     device.new_stream()?.replay(&graph)?;
///     assert_eq!(stream.download(&output)?, [value, value]);
/// }
/// # Ok::<(), gpu_runtime::Error>(())
/// ```
#[doc(alias(
    "cudaGraph_t",
    "cudaGraphExec_t",
    "CUgraph",
    "CUgraphExec",
    "hipGraph_t",
    "hipGraphExec_t",
    "cl_command_buffer_khr"
))]
#[derive(Clone)]
pub struct Graph(Arc<Recorded>);

struct Recorded {
    /// The id of the builder.
    id: u64,
    /// A replay holds the lock throughout, so two replays of a graph never interleave.
    runs: Mutex<Vec<Run>>,
    device: Device,
}

impl Graph {
    /// `runs` gives the operations of each run, and the call that follows them.
    fn new(
        device: &Device,
        id: u64,
        runs: impl Iterator<Item = (Vec<Operation>, Option<LibraryCall>)>,
        library_context: Option<Arc<LibraryContext>>,
    ) -> Result<Self> {
        device.0.driver.check()?;
        let runs = runs.map(|(operations, call)| {
            Run::new(&device.0, operations, call, library_context.clone())
        });
        let runs = Mutex::new(runs.collect::<Result<_>>()?);
        Ok(Self(Arc::new(Recorded { id, runs, device: device.clone() })))
    }

    pub(crate) fn replay_on(&self, stream: &Stream) -> Result<()> {
        stream.device_state().check_owns("the graph", &self.0.device.0)?;
        let mut runs = self.runs()?;
        let checked = if runs.len() > 1 {
            runs.iter_mut().try_for_each(Run::check_no_host_use)
        } else {
            Ok(())
        };
        checked
            .and_then(|()| runs.iter_mut().try_for_each(|run| run.replay_on(stream)))
            .map_err(|error| error.with_operation("replay"))
    }

    /// Returns whether the driver runs the steps as a graph of its own, as CUDA and HIP do. Otherwise a replay enqueues
    /// each step in turn.
    ///
    /// An empty graph is never native, nor is one on a device with a custom [copier](crate::DeviceBuilder::copier).
    pub fn is_native(&self) -> bool {
        process::is_running() && self.0.runs.lock().iter().all(Run::is_native)
    }

    fn runs(&self) -> Result<MutexGuard<'_, Vec<Run>>> {
        self.0.device.0.driver.check().map(|()| self.0.runs.lock())
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Graph").field("device", &self.0.device).finish_non_exhaustive()
    }
}
