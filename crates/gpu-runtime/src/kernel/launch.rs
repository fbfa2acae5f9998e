//! Launching a kernel.

use gpu_core::{Argument, ParamKind, Result};
use smallvec::SmallVec;

use super::args::{self, Given, Passed};
use super::{Grid, Kernel, KernelArgs};
use crate::Stream;
use crate::order::{Access, Work};

impl Stream {
    /// Runs `kernel` once for each item of `grid`, without waiting for it.
    ///
    /// A buffer counts as written if it is passed mutably or its parameter is not `const`, and as read
    /// otherwise. An empty buffer arrives as a null pointer.
    ///
    /// # Errors
    /// [`ArgumentMismatch`](crate::ErrorKind::ArgumentMismatch) if the number of arguments, or the type of
    /// a number or of a buffer's numbers, is not the kernel's;
    /// [`InvalidGrid`](crate::ErrorKind::InvalidGrid) if the grid exceeds a limit. A fault in the kernel
    /// is reported by a later call.
    ///
    /// # Safety
    /// - The kernel ends, has no undefined behaviour, and stays within the buffers and views that it is
    ///   given. On the host it is native code in this process.
    /// - It does not cast `const` away to write.
    /// - What is not checked is right: the layout of a struct, and all the arguments of an `extern "C"`
    ///   kernel.
    #[inline]
    pub unsafe fn launch(&self, kernel: &Kernel, grid: Grid, args: impl KernelArgs) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { self.launch_list(kernel, grid, &args.list()) }.map_err(|error| {
            error.with_context(format_args!("kernel `{}`", kernel.name())).with_operation("launch")
        })
    }

    /// # Safety
    /// As for `launch`.
    unsafe fn launch_list(&self, kernel: &Kernel, grid: Grid, given: &[Given<'_>]) -> Result<()> {
        let (core, (info, loaded)) = (self.core(), kernel.parts());
        core.check_owns("it", &kernel.module.device.0)?;
        let params = info.params.as_deref();
        params.map_or(Ok(()), |params| args::check(params, given))?;

        let mut arguments: SmallVec<[Argument<'_>; 8]> = SmallVec::new();
        let mut accesses: SmallVec<[Access<'_>; 8]> = SmallVec::new();
        for (index, given) in given.iter().enumerate() {
            arguments.push(match given.passed {
                Passed::Value(bytes) => Argument::Value(bytes),
                Passed::Null => Argument::Null,
                Passed::Region { region, exclusive } => {
                    core.check_owns("a buffer", region.device)?;
                    let declared_const =
                        params.is_some_and(|it| it[index].kind == ParamKind::ConstPointer);
                    region.extent().map_or(Argument::Null, |extent| {
                        accesses.push(extent.access(exclusive || !declared_const));
                        Argument::Pointer(extent.span())
                    })
                }
            });
        }

        let Some(geometry) = grid.resolve(&core.driver.properties, loaded.max_group_size)? else {
            return Ok(());
        };
        let work = Work { accesses: &accesses, hold: Some(&kernel.module.code), mark: false };
        // SAFETY: the caller vouches for the kernel. The grid and the arguments are checked, and the
        // submit path keeps the module and the blocks until it has finished.
        self.timeline
            .submit(work, |context, queue| unsafe {
                context.launch(queue, loaded.handle, &geometry, &arguments)
            })
            .map(drop)
    }
}
