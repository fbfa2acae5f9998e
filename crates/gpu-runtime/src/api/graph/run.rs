//! A run of a graph's operations that one submit enqueues, and changing one of them.
//!
//! A graph is a single run, unless it has foreign calls that could not be captured. Those are made between its runs.

use std::ops::Range;
use std::sync::Arc;

use gpu_core::{Command, Context, Error, ErrorKind, Result, Transfer};

use super::capture::LibraryContext;
use super::native::NativeGraph;
use super::step::{self, Operation, Step};
use crate::api::foreign::LibraryCall;
use crate::compiler::Code;
use crate::memory::{Extent, Retained};
use crate::order::{Access, Timeline, Work};
use crate::platform::trace;
use crate::state::DeviceState;
use crate::{Module, Stream};

pub(super) struct Run {
    pub(super) operations: Vec<Operation>,
    /// The call to make after the operations.
    call: Option<LibraryCall>,
    parts: Vec<Part>,
    /// The ranges that the operations access, each with whether it is written. It is `None` until a replay needs it.
    footprint: Option<Vec<(Retained, bool)>>,
    modules: Vec<Module>,
    resources: Arc<Resources>,
}

/// Consecutive operations that are enqueued in one way. A run is a single part, unless it has a capture that cannot be
/// nested.
struct Part {
    operations: Range<usize>,
    /// For each operation, the index of its first command.
    first_commands: Vec<usize>,
    form: Form,
}

enum Form {
    Native(Arc<NativeGraph>),
    /// Each command is enqueued in turn.
    Stepwise,
    Empty,
}

/// What must outlive an unfinished replay. Blocks need not, because the next buffer to get a block inherits its
/// unfinished uses and is ordered after them.
struct Resources {
    _graphs: Vec<Arc<NativeGraph>>,
    _code: Vec<Arc<Code>>,
    library_context: Option<Arc<LibraryContext>>,
}

impl Run {
    pub(super) fn new(
        device: &DeviceState,
        operations: Vec<Operation>,
        call: Option<LibraryCall>,
        library_context: Option<Arc<LibraryContext>>,
    ) -> Result<Self> {
        let launches = operations.iter().filter_map(|operation| operation.launch.as_ref());
        let mut modules: Vec<Module> =
            launches.map(|launch| launch.kernel.module.clone()).collect();
        modules.sort_unstable_by_key(|module| Arc::as_ptr(&module.code));
        modules.dedup_by_key(|module| Arc::as_ptr(&module.code));

        let can_nest = |operation: &Operation| operation.captured().is_none_or(|it| it.can_nest);
        let mut parts: Vec<Part> = Vec::new();
        for group in operations.chunk_by(|a, b| can_nest(a) && can_nest(b)) {
            let start = parts.last().map_or(0, |part| part.operations.end);
            parts.push(Part::build(device, &operations, start..start + group.len())?);
        }
        let resources = Resources::new(&operations, &parts, &modules, library_context);
        Ok(Self { operations, call, parts, footprint: None, modules, resources })
    }

    pub(super) fn is_native(&self) -> bool {
        let has = |is_form: fn(&Form) -> bool| self.parts.iter().any(|part| is_form(&part.form));
        self.call.is_none()
            && has(|form| matches!(form, Form::Native(_)))
            && !has(|form| matches!(form, Form::Stepwise))
    }

    /// Fails if a guard or a loan would refuse a replay of this run.
    pub(super) fn check_no_host_use(&mut self) -> Result<()> {
        let footprint = self.footprint.get_or_insert_with(|| step::footprint(&self.operations));
        let declared = self.call.iter().flat_map(|call| Retained::accesses(&call.declared));
        Retained::accesses(footprint)
            .chain(declared)
            .try_for_each(|access| access.check_no_host_use())
    }

    /// `stream` must be of the graph's device.
    pub(super) fn replay_on(&mut self, stream: &Stream) -> Result<()> {
        let Self { operations, call, parts, footprint, modules, resources } = self;
        let timeline = stream.timeline();
        let variables: Vec<_> = modules.iter().map(|module| module.globals.blocks()).collect();
        let buffers =
            Retained::accesses(footprint.get_or_insert_with(|| step::footprint(operations)));
        let accesses: Vec<Access<'_>> = buffers
            .chain(variables.iter().flatten().map(|it| Extent::whole(it).access(true)))
            .collect();
        let work = Work { accesses: &accesses, hold: Some(resources), ..Work::default() };
        timeline.submit(work, |context, _| {
            // SAFETY: each step was checked as it was recorded, and whoever recorded or updated a launch promised that
            // every replay is sound. The accesses cover the steps, and the resources are held until they have finished.
            parts.iter().try_for_each(|part| unsafe { part.enqueue(timeline, context, operations) })
        })?;
        for (module, known) in modules.iter().zip(&variables) {
            module.globals.record_late_lookups(known.len(), timeline)?;
        }
        let Some(call) = call else { return Ok(()) };
        let called = call.run_on(stream);
        // The library's work may use its handles, even if the call has failed.
        let held =
            timeline.submit(Work { hold: Some(resources), ..Work::default() }, |_, _| Ok(()));
        called.and(held.map(drop))
    }

    /// Swaps `launch` with the launch of the same kernel at `index`. After an error, neither has changed.
    pub(super) fn swap(
        &mut self,
        device: &DeviceState,
        index: usize,
        launch: &mut Operation,
    ) -> Result<()> {
        std::mem::swap(&mut self.operations[index], launch);
        let old = launch;
        if let Err(error) = self.update_part(device, index, old) {
            std::mem::swap(&mut self.operations[index], old);
            return Err(error);
        }
        if !old.accesses().eq(self.operations[index].accesses()) {
            self.footprint = None;
        }
        Ok(())
    }

    /// Makes the driver's graph match the operation at `index`, which has replaced `old`.
    fn update_part(&mut self, device: &DeviceState, index: usize, old: &Operation) -> Result<()> {
        let at = self.parts.partition_point(|part| part.operations.end <= index);
        let part = &mut self.parts[at];
        match (&part.form, &old.steps[..], &self.operations[index].steps[..]) {
            (Form::Stepwise, ..) | (_, [], []) => return Ok(()),
            (Form::Native(graph), [Step::Launch(..)], [Step::Launch(..)]) => {
                let command = part.first_commands[index - part.operations.start];
                let updated = Operation::with_commands(
                    &device.driver,
                    &self.operations[index..=index],
                    |launch| {
                        // SAFETY: both commands launch one kernel, the new one has been checked, and `self` is borrowed
                        // mutably.
                        device.driver.call(|context| unsafe {
                            context.update_graph(graph.handle, command, &launch[0])
                        })
                    },
                );
                if !updated.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unsupported) {
                    return updated;
                }
            }
            _ => {}
        }
        *part = Part::build(device, &self.operations, part.operations.clone())?;
        let library_context = self.resources.library_context.clone();
        self.resources =
            Resources::new(&self.operations, &self.parts, &self.modules, library_context);
        Ok(())
    }
}

impl Part {
    fn build(device: &DeviceState, all: &[Operation], range: Range<usize>) -> Result<Self> {
        let driver = &device.driver;
        let operations = &all[range.clone()];
        let mut first_commands = Vec::with_capacity(operations.len());
        let mut commands = 0;
        for operation in operations {
            first_commands.push(commands);
            commands += operation.steps.len();
        }
        let build = |commands: &[Command<'_>]| {
            // SAFETY: each step was checked as it was recorded, and the new graph has no other owner.
            let build = || unsafe {
                driver
                    .call(|context| context.build_graph(commands))
                    .map(|graph| NativeGraph::new(driver, graph))
            };
            device.pools.trimming_if_short(build)
        };
        let form = if driver.trace.is_some() {
            // The trace times each step by itself.
            Form::Stepwise
        } else if let [only] = operations
            && let Some(captured) = only.captured()
        {
            Form::Native(captured.graph.clone())
        } else if commands == 0 {
            Form::Empty
        } else if driver.has_copier() {
            // A native graph would bypass a custom copier, which must see every copy.
            Form::Stepwise
        } else {
            match Operation::with_commands(driver, operations, build) {
                Err(error) if error.kind() == ErrorKind::Unsupported => Form::Stepwise,
                built => Form::Native(built?),
            }
        };
        Ok(Self { operations: range, first_commands, form })
    }

    /// # Safety
    /// Each of the part's commands meets the safety conditions of the method of `Queues` that it names.
    unsafe fn enqueue(
        &self,
        timeline: &Timeline,
        context: &dyn Context,
        all: &[Operation],
    ) -> Result<()> {
        let queue = timeline.queue();
        // SAFETY: passed on to the caller.
        let enqueue = |(command, operation): (&Command<'_>, &Operation)| unsafe {
            match *command {
                Command::Copy { dst, src, shape } => {
                    timeline.copy(context, &Transfer::new(queue, dst, src, shape))
                }
                Command::Fill(dst, pattern) => {
                    let describe = || trace::Operation::on_bytes("fill", dst.bytes);
                    timeline.traced(context, describe, || context.fill(queue, dst, pattern))
                }
                Command::Launch(kernel, geometry, arguments) => {
                    let describe = || trace::Operation::kernel(operation.name(), geometry);
                    timeline.traced(context, describe, || {
                        context.launch(queue, kernel, geometry, arguments)
                    })
                }
                Command::Graph(graph) => {
                    let describe = || trace::Operation::library_call(operation.name().to_owned());
                    timeline.traced(context, describe, || context.launch_graph(queue, graph))
                }
                _ => Err(Error::unsupported("replay that command")),
            }
        };
        match &self.form {
            // SAFETY: passed on to the caller.
            Form::Native(graph) => unsafe { context.launch_graph(queue, graph.handle) },
            Form::Stepwise => {
                let operations = &all[self.operations.clone()];
                let of_steps =
                    operations.iter().flat_map(|it| std::iter::repeat_n(it, it.steps.len()));
                Operation::with_commands(timeline.driver(), operations, |commands| {
                    commands.iter().zip(of_steps).try_for_each(enqueue)
                })
            }
            Form::Empty => Ok(()),
        }
    }
}

impl Resources {
    fn new(
        operations: &[Operation],
        parts: &[Part],
        modules: &[Module],
        library_context: Option<Arc<LibraryContext>>,
    ) -> Arc<Self> {
        let built = parts.iter().filter_map(|part| match &part.form {
            Form::Native(graph) => Some(graph),
            Form::Stepwise | Form::Empty => None,
        });
        let captured = operations.iter().filter_map(Operation::captured).map(|it| &it.graph);
        let _graphs = built.chain(captured).cloned().collect();
        let _code = modules.iter().map(|module| module.code.clone()).collect();
        Arc::new(Self { _graphs, _code, library_context })
    }
}
