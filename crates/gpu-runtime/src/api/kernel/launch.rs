//! Checking the arguments of a launch, and erasing their types. Streams and graphs share this.

use std::sync::Arc;

use gpu_core::{Error, ErrorKind, Param, ParamKind, Result};

use super::args::{Given, Passed};
use super::{Kernel, KernelArgs, signature};
use crate::api::limits;
use crate::launch::{ArgList, BorrowedArg, Grid, Launch, LaunchArg};
use crate::memory::Extent;
use crate::state::DeviceState;
use crate::{Buffer, Stream};

/// Each shared array starts at a multiple of this, or of its elements' alignment if that is greater.
const SHARED_ALIGNMENT: usize = 16;

/// A stream, which runs a launch, or a graph builder, which records it. The other methods serve the copies that a
/// launch needs on a device that cannot take a misaligned view.
pub(crate) trait LaunchTarget {
    fn stream(&self) -> &Stream;
    /// At least `bytes` of temporary memory for one launch or fill. Different indices give different memory.
    fn scratch(&mut self, index: usize, bytes: usize) -> Result<Arc<Buffer<u8>>>;
    /// Fails if a guard or a loan would refuse a write to `extent`.
    fn check_writable(&self, extent: Extent<'_>) -> Result<()>;
    fn copy(&mut self, dst: Extent<'_>, src: Extent<'_>) -> Result<()>;
    /// Sees the arguments of each launch once they have passed their checks, even if its grid is empty.
    fn checked(&mut self, _: &[Given<'_>]) {}
    /// # Safety
    /// As for `Stream::launch`. The launch is one of `kernel`, and its arguments are checked and aligned.
    unsafe fn submit(&mut self, kernel: &Kernel, launch: &Launch<'_>) -> Result<()>;
}

/// Checks a launch, and hands it to `target` unless its grid is empty. Errors name the kernel.
///
/// # Safety
/// As for `Stream::launch`.
#[inline]
pub(crate) unsafe fn check_and_launch(
    target: &mut dyn LaunchTarget,
    kernel: &Kernel,
    grid: Grid,
    args: impl KernelArgs,
) -> Result<()> {
    // SAFETY: the caller meets the requirements of `Stream::launch`.
    let launched =
        args.with_list(|given| unsafe { check_and_launch_list(target, kernel, grid, given) });
    launched.map_err(|error| {
        error.with_context(format_args!("kernel `{}`", kernel.name())).with_operation("launch")
    })
}

/// The part of `check_and_launch` that is not generic, and so is compiled only once.
///
/// # Safety
/// As for `Stream::launch`.
unsafe fn check_and_launch_list(
    target: &mut dyn LaunchTarget,
    kernel: &Kernel,
    grid: Grid,
    given: &[Given<'_>],
) -> Result<()> {
    if given.iter().any(|given| matches!(given.passed, Passed::Address(..))) {
        // SAFETY: passed on to the caller.
        return unsafe { launch_with_addresses(target, kernel, grid, given) };
    }
    let device = target.stream().device_state();
    let loaded = kernel.loaded();
    device.check_owns("it", &kernel.module.device.0)?;
    limits::check(given.len(), limits::ARGUMENTS, "arguments")?;
    let params = loaded.info.params.as_deref();
    if let Some(params) = params {
        signature::check(params, given)?;
    }

    let mut shared_bytes = grid.shared_bytes();
    let mut list = ArgList::new(LaunchArg::Null);
    let args = list.with_len(given.len());
    for (index, (given, arg)) in given.iter().zip(&mut *args).enumerate() {
        erase_type(arg, device, given, params.map(|params| &params[index]), &mut shared_bytes)
            .map_err(|error| error.with_context(format_args!("parameter {}", index + 1)))?;
    }

    let properties = &device.driver.properties;
    let argument_alignment = properties.argument_alignment;
    let grid = grid.with_shared_memory(shared_bytes);
    let launch = Launch::new(properties, &kernel.module.code, loaded, grid, args)?;
    target.checked(given);
    let Some(launch) = launch else { return Ok(()) };
    // SAFETY: the caller vouches for the kernel. The arguments have been checked, and are copied if the device needs
    // them aligned.
    unsafe {
        match argument_alignment {
            None => target.submit(kernel, &launch),
            Some(alignment) => submit_with_aligned_copies(target, kernel, &launch, alignment),
        }
    }
}

/// Replaces each raw address with the memory from there to the end of its allocation, so that the launch is checked and
/// ordered as one with views is.
///
/// # Safety
/// As for `Stream::launch`.
#[cold]
unsafe fn launch_with_addresses(
    target: &mut dyn LaunchTarget,
    kernel: &Kernel,
    grid: Grid,
    given: &[Given<'_>],
) -> Result<()> {
    let stream = target.stream().clone();
    let locate = |(index, given): (usize, &Given<'_>)| {
        let Passed::Address(address, _) = given.passed else { return Ok(None) };
        let unknown = || {
            Error::new(
                ErrorKind::InvalidValue,
                format!("{address:#x} is not in this device's memory"),
            )
            .with_hint("upload host memory, or adopt memory that the driver does not know")
        };
        // SAFETY: the caller keeps the memory valid.
        let located = unsafe { stream.locate(address) }.and_then(|found| found.ok_or_else(unknown));
        located
            .map(Some)
            .map_err(|error| error.with_context(format_args!("parameter {}", index + 1)))
    };
    let located: Vec<_> = given.iter().enumerate().map(locate).collect::<Result<_>>()?;
    let mut resolved = given.to_vec();
    for (given, located) in resolved.iter_mut().zip(&located) {
        if let (Passed::Address(_, exclusive), Some(located)) = (given.passed, located) {
            given.passed = Passed::Region { region: located.as_view().region, exclusive };
        }
    }
    // SAFETY: passed on to the caller.
    unsafe { check_and_launch_list(target, kernel, grid, &resolved) }
}

/// Sets `arg`, which starts as null, to the untyped form of `given`. A shared array is laid out after the
/// `shared_bytes` so far, and adds to them.
#[inline]
fn erase_type<'a>(
    arg: &mut BorrowedArg<'a>,
    device: &DeviceState,
    given: &Given<'a>,
    param: Option<&Param>,
    shared_bytes: &mut usize,
) -> Result<()> {
    let kind = param.map_or(ParamKind::Opaque, |param| param.kind);
    let (region, write, root) = match given.passed {
        Passed::Value(bytes) => {
            *arg = LaunchArg::Value(bytes);
            return Ok(());
        }
        // `launch_with_addresses` has replaced every address.
        Passed::Null | Passed::Address(..) => return Ok(()),
        Passed::Shared(len) => {
            let alignment = param.and_then(|it| it.alignment).unwrap_or(1).max(SHARED_ALIGNMENT);
            let offset = shared_bytes.checked_next_multiple_of(alignment).unwrap_or(usize::MAX);
            let bytes = len.saturating_mul(given.size);
            *shared_bytes = offset.saturating_add(bytes);
            *arg = LaunchArg::Shared { offset: offset as u32, bytes: bytes as u32 };
            return Ok(());
        }
        Passed::Region { region, exclusive } => {
            (region, exclusive || kind != ParamKind::ConstPointer, None)
        }
        Passed::Mirror(root, region) => {
            (region, true, Some(root).filter(|_| kind == ParamKind::Value))
        }
    };
    device.check_owns("the buffer", region.device)?;
    let Some(extent) = region.extent() else { return Ok(()) };
    if !extent.kind().is_device_accessible() {
        let message = "it was given pinned memory, which is for copies only";
        return Err(Error::new(ErrorKind::ArgumentMismatch, message).with_hint("use mapped memory"));
    }
    if let Some(root) = root {
        *arg = LaunchArg::Reaching(root, extent);
        return Ok(());
    }
    if let Some(param) = param {
        check_alignment(param, extent)?;
    }
    *arg = LaunchArg::Pointer { to: extent, write };
    Ok(())
}

/// Memory with no address needs no check, because the kernel then gets an aligned copy.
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

/// For OpenCL without SVM, where a pointer argument must start at a multiple of `alignment` in its allocation. The
/// kernel gets a temporary copy of each view that does not, and the copies that it writes are copied back.
///
/// # Safety
/// As for `Stream::launch`.
#[inline(never)]
unsafe fn submit_with_aligned_copies(
    target: &mut dyn LaunchTarget,
    kernel: &Kernel,
    launch: &Launch<'_>,
    alignment: usize,
) -> Result<()> {
    let mut misaligned = Vec::new();
    for (index, arg) in launch.args.iter().enumerate() {
        if let LaunchArg::Pointer { to: view, write } = *arg
            && !view.span().offset.is_multiple_of(alignment)
        {
            if write {
                // The copy back must not be refused after the kernel has run.
                target.check_writable(view)?;
            }
            misaligned.push((index, view, write, target.scratch(misaligned.len(), view.bytes)?));
        }
    }
    let mut args = launch.args.to_vec();
    let mut to_copy_back = Vec::new();
    for &(index, original, write, ref scratch) in &misaligned {
        let Some(scratch) = scratch.as_view().region.extent() else { continue };
        let copy = scratch.part(0, original.bytes);
        target.copy(copy, original)?;
        args[index] = LaunchArg::Pointer { to: copy, write };
        if write {
            to_copy_back.push((original, copy));
        }
    }
    // SAFETY: the caller vouches for the kernel, and each misaligned view is replaced by an aligned copy of its size.
    unsafe { target.submit(kernel, &launch.with_args(&args)) }?;
    to_copy_back.into_iter().try_for_each(|(original, copy)| target.copy(original, copy))
}
