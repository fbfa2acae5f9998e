//! One recorded command, which owns what it needs.

use gpu_core::{Argument, Command, Geometry, Shape};

use crate::buffer::Kept;
use crate::kernel::Slot;
use crate::{Kernel, Module};

pub(super) enum Step {
    Copy { dst: Kept, src: Kept, shape: Shape },
    Fill(Kept, Vec<u8>),
    Launch(Kernel, Geometry, Vec<Slot<Vec<u8>, Kept>>),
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
        let Self::Launch(_, _, slots) = self else { return Vec::new() };
        slots.iter().map(|slot| slot.map(Vec::as_slice, Kept::extent).argument()).collect()
    }

    fn touches(&self) -> Vec<(&Kept, bool)> {
        match self {
            Self::Copy { dst, src, .. } => vec![(src, false), (dst, true)],
            Self::Fill(dst, _) => vec![(dst, true)],
            Self::Launch(_, _, slots) => slots.iter().filter_map(Slot::memory).collect(),
        }
    }
}

/// All that `steps` read and write, in as few ranges as cover exactly that.
pub(super) fn footprint(steps: &[Step]) -> Vec<(Kept, bool)> {
    let touches = steps.iter().flat_map(Step::touches);
    let mut all: Vec<(Kept, bool)> = touches.map(|(kept, write)| (kept.clone(), write)).collect();
    all.sort_unstable_by_key(|(kept, write)| (*write, kept.place()));
    all.dedup_by(|next, last| next.1 == last.1 && last.0.absorb(&next.0));
    all
}
