//! What a graph has recorded: its operations, and the commands that each consists of.

use gpu_core::{Argument, Command, Geometry, KernelHandle, Shape};

use super::capture::Captured;
use crate::api::foreign::LibraryCall;
use crate::api::kernel::StoredArgs;
use crate::driver::Driver;
use crate::launch::LaunchArg;
use crate::memory::Retained;
use crate::{Grid, Kernel};

/// One call of the user's on a builder. It keeps its memory and its kernel alive.
pub(super) struct Operation {
    /// A launch has none if its grid is empty, and several if a view must be copied to align it.
    pub(super) steps: Vec<Step>,
    pub(super) launch: Option<Box<RecordedLaunch>>,
}

/// A launch as the user gave it, which an update starts from.
pub(super) struct RecordedLaunch {
    pub(super) kernel: Kernel,
    pub(super) grid: Grid,
    pub(super) args: StoredArgs,
}

/// One command for the backend.
pub(super) enum Step {
    Copy { dst: Retained, src: Retained, shape: Shape },
    Fill(Retained, Vec<u8>),
    Launch(KernelHandle, Geometry, Vec<LaunchArg<Vec<u8>, Retained>>),
    Captured(Captured, LibraryCall),
}

impl Operation {
    /// Converts the steps of `operations` to backend commands, and calls `run` with them.
    pub(super) fn with_commands<R>(
        driver: &Driver,
        operations: &[Self],
        run: impl FnOnce(&[Command<'_>]) -> R,
    ) -> R {
        let steps = || operations.iter().flat_map(|operation| &operation.steps);
        let arguments: Vec<Vec<Argument<'_>>> =
            steps().map(|step| step.arguments(driver)).collect();
        let commands = steps().zip(&arguments).map(|(step, arguments)| match step {
            Step::Copy { dst, src, shape } => Command::Copy {
                dst: dst.extent().endpoint(),
                src: src.extent().endpoint(),
                shape: *shape,
            },
            Step::Fill(dst, pattern) => Command::Fill(dst.extent().span(), pattern),
            Step::Launch(kernel, geometry, _) => Command::Launch(*kernel, geometry, arguments),
            Step::Captured(captured, _) => Command::Graph(captured.graph.handle),
        });
        run(&commands.collect::<Vec<_>>())
    }

    /// Returns the name of its kernel or of its library call, for the trace.
    pub(super) fn name(&self) -> &str {
        match (&self.launch, &self.steps[..]) {
            (Some(launch), _) => launch.kernel.name(),
            (None, [Step::Captured(_, call)]) => &call.name,
            _ => "",
        }
    }

    pub(super) fn captured(&self) -> Option<&Captured> {
        if let [Step::Captured(captured, _)] = &self.steps[..] { Some(captured) } else { None }
    }

    /// Returns the ranges that the operation accesses, each with whether it is written.
    pub(super) fn accesses(&self) -> impl Iterator<Item = (&Retained, bool)> {
        self.steps.iter().flat_map(Step::accesses)
    }
}

impl Step {
    fn arguments(&self, driver: &Driver) -> Vec<Argument<'_>> {
        let Self::Launch(_, _, args) = self else { return Vec::new() };
        args.iter()
            .map(|arg| arg.map(Vec::as_slice, Retained::extent).for_backend(driver.checks_kernels))
            .collect()
    }

    fn accesses(&self) -> Vec<(&Retained, bool)> {
        match self {
            Self::Copy { dst, src, .. } => vec![(src, false), (dst, true)],
            Self::Fill(dst, _) => vec![(dst, true)],
            Self::Launch(_, _, args) => args.iter().filter_map(LaunchArg::access).collect(),
            Self::Captured(_, call) => {
                call.declared.iter().map(|(range, write)| (range, *write)).collect()
            }
        }
    }
}

/// Returns the ranges that `operations` access, each with whether it is written. Reads that overlap or touch are merged,
/// and so are writes.
pub(super) fn footprint(operations: &[Operation]) -> Vec<(Retained, bool)> {
    let accesses = operations.iter().flat_map(Operation::accesses);
    let mut all: Vec<(Retained, bool)> =
        accesses.map(|(retained, write)| (retained.clone(), write)).collect();
    all.sort_unstable_by_key(|(retained, write)| (*write, retained.sort_key()));
    all.dedup_by(|next, last| next.1 == last.1 && last.0.absorb(&next.0));
    all
}
