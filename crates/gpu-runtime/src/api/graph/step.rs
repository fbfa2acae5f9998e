//! One recorded command, which owns what it needs.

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
    /// Calls `run` with the steps as a backend takes them.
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

    fn touches(&self) -> Vec<(&Retained, bool)> {
        match self {
            Self::Copy { dst, src, .. } => vec![(src, false), (dst, true)],
            Self::Fill(dst, _) => vec![(dst, true)],
            Self::Launch(_, _, args) => args.iter().filter_map(LaunchArg::access).collect(),
        }
    }
}

/// All that `steps` read and write, in as few ranges as cover exactly that.
pub(super) fn footprint(steps: &[Step]) -> Vec<(Retained, bool)> {
    let touches = steps.iter().flat_map(Step::touches);
    let mut all: Vec<(Retained, bool)> =
        touches.map(|(retained, write)| (retained.clone(), write)).collect();
    all.sort_unstable_by_key(|(retained, write)| (*write, retained.sort_key()));
    all.dedup_by(|next, last| next.1 == last.1 && last.0.absorb(&next.0));
    all
}
