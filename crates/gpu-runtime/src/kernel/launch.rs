//! Launching a kernel: checking a launch, and handing it to a stream or to a graph.

use std::sync::Arc;

use gpu_core::{Argument, Error, ErrorKind, Geometry, Param, ParamKind, Result};
use smallvec::SmallVec;

use super::args::{Given, Passed};
use super::{Grid, Kernel, KernelArgs, signature};
use crate::buffer::Extent;
use crate::device::Core;
use crate::order::{Access, Work};
use crate::{Buffer, Stream, limits};

/// Each shared array starts at a multiple of this, or of its elements' alignment if that is greater.
const SHARED_ALIGNMENT: usize = 16;

/// Up to this many arguments, a launch allocates nothing.
const FEW: usize = 8;

/// A launch that has passed every check.
pub(crate) struct Launch<'a> {
    pub(crate) kernel: &'a Kernel,
    pub(crate) geometry: Geometry,
    pub(crate) slots: &'a [Slot<&'a [u8], Extent<'a>>],
}

/// One argument, over borrowed or owned bytes and memory.
#[derive(Clone, Copy)]
pub(crate) enum Slot<Bytes, Memory> {
    Value(Bytes),
    /// With whether it is written.
    Pointer(Memory, bool),
    /// A value that holds addresses within the memory.
    Reaching(Bytes, Memory),
    Shared {
        offset: u32,
        bytes: u32,
    },
    Null,
}

/// Where a launch goes, with the copies that it may need around it.
pub(crate) trait Sink {
    fn stream(&self) -> &Stream;
    /// At least `bytes` of temporary memory for one launch or fill. Different indices give different memory.
    fn scratch(&mut self, index: usize, bytes: usize) -> Result<Arc<Buffer<u8>>>;
    /// Fails if a guard or a loan would refuse a write.
    fn check_writable(&self, extent: Extent<'_>) -> Result<()>;
    fn copy(&mut self, dst: Extent<'_>, src: Extent<'_>) -> Result<()>;
    /// # Safety
    /// As for `Stream::launch`.
    unsafe fn launch(&mut self, launch: &Launch<'_>) -> Result<()>;
}

impl Stream {
    /// Runs `kernel` once for each item of `grid`, without waiting for it. A stream's queue is finite, though: on CUDA
    /// the call blocks while about 1,000 commands are unfinished, even behind a [pause](Self::pause).
    ///
    /// A buffer counts as written if it is passed mutably or its parameter is not `const`, and as read
    /// otherwise. An empty buffer arrives as a null pointer.
    ///
    /// # Errors
    /// [`ArgumentMismatch`](ErrorKind::ArgumentMismatch) if the number of arguments or a type is not the
    /// kernel's; [`Misaligned`](ErrorKind::Misaligned) if a view does not start where its parameter's elements
    /// may; [`InvalidGrid`](ErrorKind::InvalidGrid) if the grid or the shared memory exceeds a limit. A
    /// fault in the kernel is reported by a later call.
    ///
    /// # Safety
    /// - The kernel ends, has no undefined behaviour, and stays within the buffers and views that it is
    ///   given. On the host it is native code in this process.
    /// - It does not cast `const` away to write, nor write bytes that another of its arguments covers.
    /// - If it writes a buffer that is passed by a shared reference, no other thread uses that while this call runs.
    /// - What is not [checked](Kernel::checks) is right, such as the fields of a struct.
    #[inline]
    pub unsafe fn launch(&self, kernel: &Kernel, grid: Grid, args: impl KernelArgs) -> Result<()> {
        crate::profile::scope!("launch" as kernel.name(), kernel = kernel.name());
        // SAFETY: passed on to the caller.
        unsafe { Launch::send(&mut &*self, kernel, grid, args) }
    }
}

impl Sink for &Stream {
    #[inline]
    fn stream(&self) -> &Stream {
        self
    }

    fn scratch(&mut self, _: usize, bytes: usize) -> Result<Arc<Buffer<u8>>> {
        Stream::scratch(self, bytes).map(Arc::new)
    }

    fn check_writable(&self, extent: Extent<'_>) -> Result<()> {
        extent.access(true).check_not_open()
    }

    fn copy(&mut self, dst: Extent<'_>, src: Extent<'_>) -> Result<()> {
        self.route().copy_on_device(dst, src)
    }

    unsafe fn launch(&mut self, launch: &Launch<'_>) -> Result<()> {
        let module = &launch.kernel.module;
        let globals = module.globals.blocks();
        let mut accesses: SmallVec<[Access<'_>; 8]> = SmallVec::new();
        let mut few = [Argument::Null; FEW];
        let mut many = Vec::new();
        let arguments = room(&mut few, &mut many, launch.slots.len());
        for (slot, argument) in launch.slots.iter().zip(&mut *arguments) {
            *argument = slot.argument();
            if let Some((extent, write)) = slot.memory() {
                accesses.push(extent.access(write));
            }
        }
        globals.iter().for_each(|block| accesses.push(Extent::whole(block).access(true)));
        let work = Work { accesses: &accesses, hold: Some(&module.code), mark: false };
        // SAFETY: the caller vouches for the kernel. The grid and the arguments are checked and aligned,
        // and the submit path keeps the module and the blocks until it has finished.
        self.timeline()
            .submit(work, |context, queue| unsafe {
                context.launch(queue, launch.kernel.loaded().handle, &launch.geometry, arguments)
            })
            .map(drop)
    }
}

impl Launch<'_> {
    /// Checks a launch, and hands it to `sink` unless it is empty.
    ///
    /// # Safety
    /// As for `Stream::launch`.
    #[inline]
    pub(crate) unsafe fn send(
        sink: &mut dyn Sink,
        kernel: &Kernel,
        grid: Grid,
        args: impl KernelArgs,
    ) -> Result<()> {
        // SAFETY: passed on to the caller.
        args.with_list(|given| unsafe { Self::send_list(sink, kernel, grid, given) }).map_err(
            |error| {
                error
                    .with_context(format_args!("kernel `{}`", kernel.name()))
                    .with_operation("launch")
            },
        )
    }

    /// # Safety
    /// As for `Stream::launch`.
    unsafe fn send_list(
        sink: &mut dyn Sink,
        kernel: &Kernel,
        grid: Grid,
        given: &[Given<'_>],
    ) -> Result<()> {
        let (core, loaded) = (sink.stream().core(), kernel.loaded());
        core.check_owns("it", &kernel.module.device.0)?;
        limits::check(given.len(), limits::ARGUMENTS, "arguments")?;
        let params = loaded.info.params.as_deref();
        params.map_or(Ok(()), |params| signature::check(params, given))?;

        let (mut few, mut many, mut shared_bytes) =
            ([Slot::Null; FEW], Vec::new(), grid.shared_bytes);
        let slots = room(&mut few, &mut many, given.len());
        for (index, (given, slot)) in given.iter().zip(&mut *slots).enumerate() {
            slot.fill(core, given, params.map(|params| &params[index]), &mut shared_bytes)
                .map_err(|error| error.with_context(format_args!("parameter {}", index + 1)))?;
        }
        let Some(mut geometry) = grid.resolve(&core.driver.properties, loaded)? else {
            return Ok(());
        };
        if shared_bytes > loaded.max_shared_bytes as usize {
            let most = loaded.max_shared_bytes;
            let message =
                format!("{shared_bytes} bytes of shared memory, where this kernel allows {most}");
            return Err(Error::new(ErrorKind::InvalidGrid, message));
        }
        geometry.shared_bytes = shared_bytes as u32;
        let launch = Launch { kernel, geometry, slots };
        // SAFETY: passed on to the caller.
        unsafe {
            match core.driver.properties.argument_alignment {
                None => sink.launch(&launch),
                Some(alignment) => launch.send_aligned(sink, alignment),
            }
        }
    }

    /// Puts a temporary copy in place of each misaligned view, and copies the written ones back.
    ///
    /// # Safety
    /// As for `Stream::launch`.
    #[inline(never)]
    unsafe fn send_aligned(&self, sink: &mut dyn Sink, alignment: usize) -> Result<()> {
        let mut misaligned = Vec::new();
        for (index, slot) in self.slots.iter().enumerate() {
            if let Slot::Pointer(view, write) = *slot
                && !view.span().offset.is_multiple_of(alignment)
            {
                // The copy back must not be refused after the kernel has run.
                write.then(|| sink.check_writable(view)).transpose()?;
                misaligned.push((index, view, write, sink.scratch(misaligned.len(), view.bytes)?));
            }
        }
        let (mut slots, mut to_copy_back) = (self.slots.to_vec(), Vec::new());
        for &(index, original, write, ref scratch) in &misaligned {
            let Some(scratch) = scratch.as_view().region.extent() else { continue };
            let copy = scratch.part(0, original.bytes);
            sink.copy(copy, original)?;
            slots[index] = Slot::Pointer(copy, write);
            to_copy_back.extend(write.then_some((original, copy)));
        }
        // SAFETY: passed on to the caller.
        unsafe { sink.launch(&Launch { slots: &slots, ..*self }) }?;
        to_copy_back.into_iter().try_for_each(|(original, copy)| sink.copy(original, copy))
    }
}

/// Memory with no address needs no check, since `send_aligned` gives the kernel an aligned copy.
#[inline]
fn check_alignment(param: &Param, extent: Extent<'_>) -> Result<()> {
    let span = extent.span();
    let (Some(alignment), Some(base)) = (param.alignment, span.memory.device_address()) else {
        return Ok(());
    };
    match (base as usize).wrapping_add(span.offset) & alignment.saturating_sub(1) {
        0 => Ok(()),
        excess => Err(signature::misaligned(param, alignment, excess)),
    }
}

/// `len` places that are like those of `few`. Filling places is quicker than pushing, which copies each twice.
#[inline]
fn room<'a, T: Copy>(few: &'a mut [T; FEW], many: &'a mut Vec<T>, len: usize) -> &'a mut [T] {
    if len <= FEW {
        return &mut few[..len];
    }
    many.resize(len, few[0]);
    many
}

impl<'a> Slot<&'a [u8], Extent<'a>> {
    /// Makes a null slot into `given`. A shared array goes behind the `shared_bytes` so far, and adds to them.
    #[inline]
    fn fill(
        &mut self,
        core: &Core,
        given: &Given<'a>,
        param: Option<&Param>,
        shared_bytes: &mut usize,
    ) -> Result<()> {
        let kind = param.map_or(ParamKind::Opaque, |param| param.kind);
        let (region, write, root) = match given.passed {
            Passed::Value(bytes) => {
                *self = Self::Value(bytes);
                return Ok(());
            }
            Passed::Null => return Ok(()),
            Passed::Shared(len) => {
                let alignment =
                    param.and_then(|it| it.alignment).unwrap_or(1).max(SHARED_ALIGNMENT);
                let offset = shared_bytes.checked_next_multiple_of(alignment).unwrap_or(usize::MAX);
                let bytes = len.saturating_mul(given.size);
                *shared_bytes = offset.saturating_add(bytes);
                *self = Self::Shared { offset: offset as u32, bytes: bytes as u32 };
                return Ok(());
            }
            Passed::Region { region, exclusive } => {
                (region, exclusive || kind != ParamKind::ConstPointer, None)
            }
            Passed::Mirror(root, region) => {
                (region, true, Some(root).filter(|_| kind == ParamKind::Value))
            }
        };
        core.check_owns("the buffer", region.device)?;
        match (region.extent(), root) {
            (Some(extent), _) if !extent.kind().is_device_accessible() => {
                return Err(Error::new(
                    ErrorKind::ArgumentMismatch,
                    "it was given pinned memory, which kernels cannot reach",
                )
                .with_hint("use mapped memory"));
            }
            (Some(extent), Some(root)) => *self = Self::Reaching(root, extent),
            (Some(extent), None) => {
                param.map_or(Ok(()), |param| check_alignment(param, extent))?;
                *self = Self::Pointer(extent, write);
            }
            (None, _) => {}
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn argument(&self) -> Argument<'a> {
        match *self {
            Self::Value(bytes) => Argument::Value(bytes),
            Self::Pointer(extent, _) => Argument::Pointer(extent.span()),
            Self::Reaching(bytes, extent) => Argument::Reaching(bytes, extent.span()),
            Self::Shared { offset, bytes } => Argument::Shared { offset, bytes },
            Self::Null => Argument::Null,
        }
    }
}

impl<Bytes, Memory> Slot<Bytes, Memory> {
    /// Its memory, and whether that is written.
    #[inline]
    pub(crate) fn memory(&self) -> Option<(&Memory, bool)> {
        match self {
            Self::Pointer(memory, write) => Some((memory, *write)),
            Self::Reaching(_, memory) => Some((memory, true)),
            _ => None,
        }
    }

    pub(crate) fn map<'a, B, M>(
        &'a self,
        bytes: impl Fn(&'a Bytes) -> B,
        memory: impl Fn(&'a Memory) -> M,
    ) -> Slot<B, M> {
        match self {
            Self::Value(value) => Slot::Value(bytes(value)),
            Self::Pointer(to, write) => Slot::Pointer(memory(to), *write),
            Self::Reaching(value, to) => Slot::Reaching(bytes(value), memory(to)),
            &Self::Shared { offset, bytes } => Slot::Shared { offset, bytes },
            Self::Null => Slot::Null,
        }
    }
}
