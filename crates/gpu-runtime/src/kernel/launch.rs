//! Launching a kernel.

use gpu_core::{Argument, Error, ErrorKind, ParamKind, Result};
use smallvec::SmallVec;

use super::args::{self, Given, Passed};
use super::{Grid, Kernel, KernelArgs};
use crate::buffer::Extent;
use crate::order::{Access, Work};
use crate::{Buffer, Stream};

/// For each argument that is memory, its bytes and whether they are written.
type Extents<'a> = [Option<(Extent<'a>, bool)>];

impl Stream {
    /// Runs `kernel` once for each item of `grid`, without waiting for it.
    ///
    /// A buffer counts as written if it is passed mutably or its parameter is not `const`, and as read
    /// otherwise. An empty buffer arrives as a null pointer.
    ///
    /// # Errors
    /// [`ArgumentMismatch`](ErrorKind::ArgumentMismatch) if the number of arguments, or the type of
    /// a number or of a buffer's numbers, is not the kernel's;
    /// [`InvalidGrid`](ErrorKind::InvalidGrid) if the grid exceeds a limit. A fault in the kernel
    /// is reported by a later call.
    ///
    /// # Safety
    /// - The kernel ends, has no undefined behaviour, and stays within the buffers and views that it is
    ///   given. On the host it is native code in this process.
    /// - It does not cast `const` away to write, nor write bytes that another of its arguments covers.
    /// - No other thread opens, on the host, a shared buffer that it writes, while this call runs.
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

        let mut extents: SmallVec<[Option<(Extent<'_>, bool)>; 8]> = SmallVec::new();
        for (index, given) in given.iter().enumerate() {
            extents.push(match given.passed {
                Passed::Region { region, exclusive } => {
                    core.check_owns("a buffer", region.device)?;
                    let declared_const =
                        params.is_some_and(|it| it[index].kind == ParamKind::ConstPointer);
                    region.extent().map(|extent| (extent, exclusive || !declared_const))
                }
                Passed::Mirror(_, region) => {
                    core.check_owns("a mirror", region.device)?;
                    region.extent().map(|extent| (extent, true))
                }
                Passed::Value(_) | Passed::Null => None,
            });
            if extents[index].is_some_and(|(extent, _)| !extent.kind().is_device_accessible()) {
                let message = format!(
                    "parameter {} was given pinned memory, which kernels cannot reach",
                    index + 1
                );
                return Err(
                    Error::new(ErrorKind::ArgumentMismatch, message).with_hint("use mapped memory")
                );
            }
        }
        let Some(geometry) = grid.resolve(&core.driver.properties, loaded.max_group_size)? else {
            return Ok(());
        };

        let globals = kernel.module.globals.blocks();
        let by_value = |index: usize| params.is_some_and(|it| it[index].kind == ParamKind::Value);
        let submit = |extents: &Extents<'_>| {
            let mut accesses: SmallVec<[Access<'_>; 8]> =
                extents.iter().flatten().map(|(extent, write)| extent.access(*write)).collect();
            accesses.extend(globals.iter().map(|block| Extent::whole(block).access(true)));
            let arguments: SmallVec<[Argument<'_>; 8]> = std::iter::zip(given, extents)
                .enumerate()
                .map(|(index, (given, extent))| match (&given.passed, extent) {
                    (Passed::Mirror(root, _), Some((all, _))) if by_value(index) => {
                        Argument::Reaching(root, all.span())
                    }
                    (Passed::Value(bytes), _) => Argument::Value(bytes),
                    (_, Some((extent, _))) => Argument::Pointer(extent.span()),
                    (_, None) => Argument::Null,
                })
                .collect();
            let work = Work { accesses: &accesses, hold: Some(&kernel.module.keeper), mark: false };
            // SAFETY: the caller vouches for the kernel. The grid and the arguments are checked and aligned,
            // and the submit path keeps the module and the blocks until it has finished.
            self.timeline
                .submit(work, |context, queue| unsafe {
                    context.launch(queue, loaded.handle, &geometry, &arguments)
                })
                .map(drop)
        };
        match core.driver.properties.argument_alignment {
            None => submit(&extents),
            Some(alignment) => self.with_aligned(&extents, alignment, submit),
        }
    }

    /// Calls `submit` with a temporary copy in place of each misaligned extent, and copies the written
    /// ones back.
    fn with_aligned(
        &self,
        extents: &Extents<'_>,
        alignment: usize,
        submit: impl FnOnce(&Extents<'_>) -> Result<()>,
    ) -> Result<()> {
        let misaligned =
            |(extent, _): &(Extent<'_>, bool)| !extent.span().offset.is_multiple_of(alignment);
        let scratch: Vec<Buffer<u8>> = extents
            .iter()
            .map(|it| self.scratch(it.filter(misaligned).map_or(0, |(extent, _)| extent.bytes)))
            .collect::<Result<_>>()?;
        let mut aligned = extents.to_vec();
        let mut to_copy_back = Vec::new();
        for (slot, buffer) in aligned.iter_mut().zip(&scratch) {
            if let (Some((extent, write)), Some(copy)) = (slot, buffer.as_view().region.extent()) {
                let original = std::mem::replace(extent, copy);
                self.route().copy_on_device(copy, original)?;
                to_copy_back.extend(write.then_some((original, copy)));
            }
        }
        submit(&aligned)?;
        to_copy_back
            .into_iter()
            .try_for_each(|(original, copy)| self.route().copy_on_device(original, copy))
    }
}
