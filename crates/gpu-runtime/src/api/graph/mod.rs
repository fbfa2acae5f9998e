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

/// Work to [replay](Stream::replay), made by [`Stream::new_graph`].
///
/// It keeps its buffers and kernels alive, so they may be dropped. Clones are the same graph.
#[derive(Clone)]
pub struct Graph(Arc<Recorded>);

struct Recorded {
    steps: Vec<Step>,
    /// What the steps touch, with whether it is written, and with overlaps joined.
    footprint: Vec<(Retained, bool)>,
    modules: Vec<Module>,
    executable: Arc<Executable>,
    device: Device,
}

/// What an unfinished replay needs. Blocks are not among it, since their next owners inherit their uses.
struct Executable {
    driver: Arc<Driver>,
    /// A driver's graph is not thread-safe.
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
        // A user's copier must see every copy.
        let native = match (!steps.is_empty() && !driver.has_copier())
            .then(|| Step::with_commands(&steps, build))
        {
            Some(Err(error)) if error.kind() == ErrorKind::Unsupported => None,
            built => built.transpose()?.map(Mutex::new),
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
        let globals: Vec<_> = modules.iter().flat_map(|module| module.globals.blocks()).collect();
        let buffers = footprint.iter().map(|(retained, write)| retained.extent().access(*write));
        let accesses: Vec<Access<'_>> =
            buffers.chain(globals.iter().map(|it| Extent::whole(it).access(true))).collect();
        let work = Work { accesses: &accesses, hold: Some(executable), record_event: false };
        // SAFETY: each step was checked as it was recorded, and whoever recorded a launch vouched for its
        // replays. The accesses cover the steps, and the executable is held until they have finished.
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
        submitted.map(drop).map_err(|error| error.with_operation("replay"))
    }

    /// Whether the driver runs it as one command, as CUDA and HIP do. Otherwise a replay enqueues each step.
    pub fn is_native(&self) -> bool {
        self.0.executable.native.is_some()
    }
}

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
            // SAFETY: every replay held this until it had finished.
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
