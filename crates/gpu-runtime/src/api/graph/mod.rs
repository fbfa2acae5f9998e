//! Copies and launches that are recorded once and replayed many times.

mod builder;
mod fill;
mod step;

use std::fmt;
use std::sync::Arc;

use gpu_core::{Command, Context, Error, ErrorKind, GraphHandle, QueueHandle, Result, Transfer};

pub use self::builder::GraphBuilder;
use self::step::Step;
use crate::compiler::Code;
use crate::driver::Driver;
use crate::memory::{Extent, Retained};
use crate::order::{Access, Work};
use crate::platform::sync::Mutex;
use crate::{Device, Module, Stream};

/// A recorded sequence of fills, copies and launches that [`Stream::replay`] runs with one call.
///
/// A [`GraphBuilder`] records it. The graph keeps its buffers and kernels alive, so the program may drop its own
/// handles to them. Clones refer to the same graph.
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
    steps: Vec<Step>,
    /// The ranges that the steps access, each with whether it is written. Overlapping ranges are merged.
    footprint: Vec<(Retained, bool)>,
    modules: Vec<Module>,
    executable: Arc<Executable>,
    device: Device,
}

/// The resources that must outlive an unfinished replay. Blocks need not, because the next buffer to get a block
/// inherits its unfinished uses and is ordered after them.
struct Executable {
    driver: Arc<Driver>,
    /// The driver's graph, if there is one. It is locked because drivers' graphs are not thread-safe.
    native: Option<Mutex<GraphHandle>>,
    _code: Vec<Arc<Code>>,
}

impl Graph {
    fn new(device: Device, steps: Vec<Step>) -> Result<Self> {
        let driver = device.0.driver.clone();
        driver.check()?;
        let mut modules: Vec<Module> = steps.iter().filter_map(Step::module).cloned().collect();
        modules.sort_unstable_by_key(|module| Arc::as_ptr(&module.code));
        modules.dedup_by_key(|module| Arc::as_ptr(&module.code));

        let build = |commands: &[Command<'_>]| {
            // SAFETY: each step was checked as it was recorded.
            let build = || driver.call(|context| unsafe { context.build_graph(commands) });
            device.0.pools.trimming_if_short(build)
        };
        // A native graph would bypass a custom copier, which must see every copy.
        let native = if steps.is_empty() || driver.has_copier() {
            None
        } else {
            match Step::with_commands(&steps, build) {
                Err(error) if error.kind() == ErrorKind::Unsupported => None,
                built => Some(Mutex::new(built?)),
            }
        };
        let _code = modules.iter().map(|module| module.code.clone()).collect();
        let executable = Arc::new(Executable { driver, native, _code });
        Ok(Self(Arc::new(Recorded {
            footprint: step::footprint(&steps),
            steps,
            modules,
            executable,
            device,
        })))
    }

    pub(crate) fn replay_on(&self, stream: &Stream) -> Result<()> {
        let Recorded { steps, footprint, modules, executable, device } = &*self.0;
        stream
            .device_state()
            .check_owns("the graph", &device.0)
            .and_then(|()| executable.driver.check())?;
        let variables: Vec<_> = modules.iter().map(|module| module.globals.blocks()).collect();
        let buffers = footprint.iter().map(|(retained, write)| retained.extent().access(*write));
        let accesses: Vec<Access<'_>> = buffers
            .chain(variables.iter().flatten().map(|it| Extent::whole(it).access(true)))
            .collect();
        let work = Work { accesses: &accesses, hold: Some(executable), ..Work::default() };
        // SAFETY: each step was checked as it was recorded, and the caller of `GraphBuilder::launch` promised that
        // every replay is sound. The accesses cover the steps, and the executable is held until they have finished.
        let submitted = stream.timeline().submit(work, |context, queue| unsafe {
            match &executable.native {
                Some(native) => context.launch_graph(queue, *native.lock()),
                None => Step::with_commands(steps, |commands| {
                    commands.iter().try_for_each(|command| {
                        enqueue(&executable.driver, context, queue, command)
                    })
                }),
            }
        });
        let recorded = submitted.and_then(|_| {
            modules.iter().zip(&variables).try_for_each(|(module, known)| {
                module.globals.record_late_lookups(known.len(), stream.timeline())
            })
        });
        recorded.map_err(|error| error.with_operation("replay"))
    }

    /// Returns whether the driver runs the graph as one command, as CUDA and HIP do. Otherwise a replay enqueues each
    /// step in turn.
    ///
    /// An empty graph is never native, nor is one on a device with a custom [copier](crate::DeviceBuilder::copier).
    pub fn is_native(&self) -> bool {
        self.0.executable.native.is_some()
    }
}

/// Enqueues one step of a graph that is not native.
///
/// # Safety
/// As for the method of `Queues` that the command names.
unsafe fn enqueue(
    driver: &Driver,
    context: &dyn Context,
    queue: QueueHandle,
    command: &Command<'_>,
) -> Result<()> {
    // SAFETY: passed on to the caller.
    unsafe {
        match *command {
            Command::Copy { dst, src, shape } => {
                driver.copy(context, &Transfer::new(queue, dst, src, shape))
            }
            Command::Fill(dst, pattern) => context.fill(queue, dst, pattern),
            Command::Launch(kernel, geometry, arguments) => {
                context.launch(queue, kernel, geometry, arguments)
            }
            _ => Err(Error::unsupported("replay that command")),
        }
    }
}

impl Drop for Executable {
    fn drop(&mut self) {
        if let Some(native) = self.native.take() {
            // SAFETY: every replay kept this `Executable` alive until it had finished.
            self.driver.release(|context| unsafe { context.release_graph(native.into_inner()) });
        }
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Graph")
            .field("steps", &self.0.steps.len())
            .field("native", &self.is_native())
            .finish()
    }
}
