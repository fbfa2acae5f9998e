//! Layer 6: the one launch path, which the user's kernels and the built-in ones both take.
//!
//! Arguments are untyped here. The API has already checked them against the kernel's signature.

mod arg;
mod grid;

use std::sync::Arc;

use gpu_core::{Argument, Geometry, LoadedKernel, Properties, Result};
use smallvec::SmallVec;

pub(crate) use self::arg::{ArgList, BorrowedArg, LaunchArg};
pub use self::grid::Grid;
use crate::compiler::Code;
use crate::order::{Access, Timeline, Work};
use crate::platform::trace::Operation;

/// A launch that is within the limits of its device and its kernel, and is not empty.
#[derive(Clone, Copy)]
pub(crate) struct Launch<'a> {
    code: &'a Arc<Code>,
    kernel: &'a LoadedKernel,
    pub(crate) geometry: Geometry,
    pub(crate) args: &'a [BorrowedArg<'a>],
}

impl<'a> Launch<'a> {
    /// Checks `grid` against the limits. It returns `None` if the grid is empty. `kernel` must be one of `code`'s.
    #[inline]
    pub(crate) fn new(
        device: &Properties,
        code: &'a Arc<Code>,
        kernel: &'a LoadedKernel,
        grid: Grid,
        args: &'a [BorrowedArg<'a>],
    ) -> Result<Option<Self>> {
        Ok(grid.resolve(device, kernel)?.map(|geometry| Self { code, kernel, geometry, args }))
    }

    /// The same launch with other arguments.
    pub(crate) fn with_args(self, args: &'a [BorrowedArg<'a>]) -> Self {
        Self { args, ..self }
    }

    /// Submits the launch to a stream. `other_accesses` name the memory that it uses beyond what its arguments say.
    ///
    /// # Safety
    /// The arguments suit the kernel's parameters, and are aligned for the device. The kernel ends, has no undefined
    /// behaviour, and touches only memory that its arguments or `other_accesses` cover.
    #[inline]
    pub(crate) unsafe fn submit<'b>(
        &self,
        timeline: &Arc<Timeline>,
        other_accesses: impl IntoIterator<Item = Access<'b>>,
    ) -> Result<()> {
        let mut accesses: SmallVec<[Access<'_>; 8]> = SmallVec::new();
        let mut list = ArgList::new(Argument::Null);
        let arguments = list.with_len(self.args.len());
        let checks_kernels = timeline.driver().checks_kernels;
        for (arg, argument) in self.args.iter().zip(&mut *arguments) {
            *argument = arg.for_backend(checks_kernels);
            if let Some((extent, write)) = arg.access() {
                accesses.push(extent.access(write));
            }
        }
        for access in other_accesses {
            accesses.push(access);
        }
        let work = Work { accesses: &accesses, hold: Some(self.code), ..Work::default() };
        let submitted = timeline.submit(work, |context, queue| {
            // SAFETY: the caller vouches for the kernel and its arguments, and the geometry is within the limits. The
            // submit path keeps the module loaded and the blocks from reuse until the kernel has finished.
            let launch =
                || unsafe { context.launch(queue, self.kernel.handle, &self.geometry, arguments) };
            timeline.traced(
                context,
                || Operation::kernel(&self.kernel.info.name, &self.geometry),
                launch,
            )
        });
        submitted.map(drop)
    }
}
