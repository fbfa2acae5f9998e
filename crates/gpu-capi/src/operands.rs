//! The memory that the pointers of one call refer to: the library's, the vendor's, or ordinary host memory.

use std::ffi::c_void;
use std::sync::Arc;

use gpu_runtime::{Error, ErrorKind, Located, Result, Stream};
use smallvec::SmallVec;

use crate::allocations::{self, Allocation};
use crate::chunks;
use crate::error_codes::invalid;
use crate::handles::StreamObject;

/// Keeps the library's allocations that one call names alive, and ends the host's access to them.
#[derive(Default)]
pub(crate) struct Operands {
    /// Each with whether it was mapped.
    held: SmallVec<[(Arc<Allocation>, bool); 2]>,
}

impl Operands {
    /// Runs a copy or a fill. If the stream requires it, it then waits for the work on host-accessible memory, and maps
    /// again what was mapped, even after an error.
    pub(crate) fn transfer(
        stream: &StreamObject,
        submit: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let mut operands = Self::default();
        let submitted = submit(&mut operands);
        if !stream.waits_for_host_memory
            || !operands.held.iter().any(|(it, _)| it.is_host_accessible())
        {
            return submitted;
        }
        let waited = stream.stream.synchronize();
        let mut were_mapped = operands.held.iter().filter(|&&(_, was_mapped)| was_mapped);
        submitted.and(waited).and(were_mapped.try_for_each(|(allocation, _)| allocation.map()))
    }

    /// Holds the allocation that `pointer` lies in, if there is one. It fails if the pointer is in the pool, but in no
    /// allocation.
    pub(crate) fn hold(&mut self, pointer: *const c_void) -> Result<Option<&Allocation>> {
        let Some(allocation) = allocations::find(pointer) else {
            if chunks::contains(pointer.addr()) {
                return Err(invalid(format!(
                    "{pointer:p} has been freed, or lies past the end of its allocation"
                )));
            }
            return Ok(None);
        };
        let was_mapped = allocation.unmap();
        self.held.push((allocation, was_mapped));
        Ok(self.held.last().map(|(allocation, _)| &**allocation))
    }

    /// Like [`hold`](Self::hold), for a side of a copy whose direction is inferred. It also fails for a pointer that
    /// would be taken for host memory, but that the host cannot read. Device memory that has gone back to the driver is
    /// like that.
    pub(crate) fn hold_inferred(&mut self, stream: &Stream, pointer: *const c_void) -> Result<()> {
        let is_known = self.hold(pointer)?.is_some() || pointer.is_null() || is_readable(pointer);
        // SAFETY: the result is dropped at once.
        if is_known || unsafe { stream.locate(pointer.addr()) }?.is_some() {
            return Ok(());
        }
        Err(invalid(format!(
            "{pointer:p} is neither host nor device memory, and may have been freed"
        )))
    }

    /// Finds the `bytes` at `pointer`, which the library or the driver must know. The result runs to the end of their
    /// allocation.
    ///
    /// # Safety
    /// `self` must outlive the result. The header's rules for pointers must hold.
    pub(crate) unsafe fn locate<'a>(
        &mut self,
        stream: &'a Stream,
        pointer: *const c_void,
        bytes: usize,
    ) -> Result<Located<'a>> {
        // SAFETY: passed on to the caller.
        unsafe { self.try_locate(stream, pointer, bytes) }?.ok_or_else(|| {
            invalid(format!(
                "{pointer:p} is not this library's memory or the driver's, or has been freed"
            ))
        })
    }

    /// Like [`locate`](Self::locate), but returns `None` for ordinary host memory.
    ///
    /// # Safety
    /// As for `locate`.
    pub(crate) unsafe fn try_locate<'a>(
        &mut self,
        stream: &'a Stream,
        pointer: *const c_void,
        bytes: usize,
    ) -> Result<Option<Located<'a>>> {
        if let Some(allocation) = self.hold(pointer)? {
            allocation.check_fits(pointer, bytes)?;
        }
        // SAFETY: `self` keeps the library's buffer alive, and the header leaves any other memory to the program.
        let located = unsafe { stream.locate(pointer.addr()) }?;
        match located.as_ref().map(|it| it.as_view().len()) {
            Some(left) if left < bytes => Err(Error::new(
                ErrorKind::OutOfBounds,
                format!(
                    "{bytes} bytes at {pointer:p} do not fit in the {left} that are left of their allocation"
                ),
            )),
            _ => Ok(located),
        }
    }
}

/// Asks the kernel whether the host can read the byte at `pointer`. That would add a thirtieth to a small copy, so a
/// thread does not ask about the same page twice in a row.
#[cfg(target_os = "linux")]
fn is_readable(pointer: *const c_void) -> bool {
    const SMALLEST_PAGE: usize = 4096;
    const SIGNAL_SET_BYTES: usize = 8;
    const INVALID_HOW: libc::c_int = -1;
    thread_local! {
        static LAST_READABLE: std::cell::Cell<Option<usize>> = const { std::cell::Cell::new(None) };
    }

    let page = pointer.addr() / SMALLEST_PAGE * SMALLEST_PAGE;
    if LAST_READABLE.get() == Some(page) {
        return true;
    }
    // The kernel copies the set in before it looks at `how`, so the call fails with EFAULT or with EINVAL.
    // SAFETY: with an invalid `how` the call changes nothing, and the kernel checks the address.
    let status = unsafe {
        libc::syscall(libc::SYS_rt_sigprocmask, INVALID_HOW, page, 0_usize, SIGNAL_SET_BYTES)
    };
    let is_readable =
        status != 0 && std::io::Error::last_os_error().raw_os_error() != Some(libc::EFAULT);
    LAST_READABLE.set(is_readable.then_some(page));
    is_readable
}

#[cfg(not(target_os = "linux"))]
fn is_readable(_: *const c_void) -> bool {
    true
}
