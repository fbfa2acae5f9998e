//! One recorded command of a graph, which keeps its memory and its kernel alive.

use gpu_core::{Argument, Command, Geometry, Shape};

use crate::launch::LaunchArg;
use crate::memory::Retained;
use crate::{Kernel, Module};

pub(super) enum Step {
    Copy { dst: Retained, src: Retained, shape: Shape },
    Fill(Retained, Vec<u8>),
    Launch(Kernel, Geometry, Vec<LaunchArg<Vec<u8>, Retained>>),
}

impl Step {
    /// Converts the steps to backend commands, and calls `run` with them.
    pub(super) fn with_commands<R>(steps: &[Self], run: impl FnOnce(&[Command<'_>]) -> R) -> R {
        let arguments: Vec<Vec<Argument<'_>>> = steps.iter().map(Self::arguments).collect();
        let commands = steps.iter().zip(&arguments).map(|(step, arguments)| match step {
            Self::Copy { dst, src, shape } => Command::Copy {
                dst: dst.extent().endpoint(),
                src: src.extent().endpoint(),
                shape: *shape,
            },
            Self::Fill(dst, pattern) => Command::Fill(dst.extent().span(), pattern),
            Self::Launch(kernel, geometry, _) => {
                Command::Launch(kernel.loaded().handle, geometry, arguments)
            }
        });
        run(&commands.collect::<Vec<_>>())
    }

    pub(super) fn module(&self) -> Option<&Module> {
        if let Self::Launch(kernel, ..) = self { Some(&kernel.module) } else { None }
    }

    fn arguments(&self) -> Vec<Argument<'_>> {
        let Self::Launch(_, _, args) = self else { return Vec::new() };
        args.iter().map(|arg| arg.map(Vec::as_slice, Retained::extent).for_backend()).collect()
    }

    /// Returns the ranges that the step accesses, each with whether it is written.
    fn accesses(&self) -> Vec<(&Retained, bool)> {
        match self {
            Self::Copy { dst, src, .. } => vec![(src, false), (dst, true)],
            Self::Fill(dst, _) => vec![(dst, true)],
            Self::Launch(_, _, args) => args.iter().filter_map(LaunchArg::access).collect(),
        }
    }
}

/// Returns the ranges that `steps` access, each with whether it is written. Reads that overlap or touch are merged, and
/// so are writes.
pub(super) fn footprint(steps: &[Step]) -> Vec<(Retained, bool)> {
    let accesses = steps.iter().flat_map(Step::accesses);
    let mut all: Vec<(Retained, bool)> =
        accesses.map(|(retained, write)| (retained.clone(), write)).collect();
    all.sort_unstable_by_key(|(retained, write)| (*write, retained.sort_key()));
    all.dedup_by(|next, last| next.1 == last.1 && last.0.absorb(&next.0));
    all
}
