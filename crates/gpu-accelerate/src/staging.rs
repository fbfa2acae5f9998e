//! Doing one of the program's copies with the staging engine, and with the driver's own rules for waiting.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

use crate::device_ranges::DEVICE_RANGES;
use crate::driver::{self, RelaxedCapture, Stream};
use crate::report::{self, Reason};
use crate::request::{Arguments, Request};
use crate::{busy, eligibility};

/// A smaller copy is left to the driver. It would gain little after idle time, when the copy workers must be woken. And
/// the driver uploads up to 2 MiB without waiting for the stream, which a program may depend on.
pub const MIN_BYTES: usize = 4 << 20;

/// How the program made a copy.
#[derive(Clone, Copy)]
pub(crate) struct Call {
    /// It is never null: a default stream is named by its own handle.
    pub(crate) stream: Stream,
    /// Whether the function's name has `Async`.
    pub(crate) is_async: bool,
}

/// Does the copy if that is safe and faster, and returns whether it did. If not, the driver must do it.
///
/// # Safety
/// The program has passed these arguments to the driver, which would use the stream and the memory in the same way.
#[inline]
pub(crate) unsafe fn try_copy(arguments: &impl Arguments, call: Call) -> bool {
    let bytes = arguments.bytes();
    if bytes < MIN_BYTES {
        report::passed_on(Reason::Small, bytes);
        return false;
    }
    // This is inline because a few cache misses are already 3% of such a copy.
    if arguments.unified_addresses().is_some_and(|both| DEVICE_RANGES.cover(both, bytes)) {
        report::passed_on(Reason::SameSide, bytes);
        return false;
    }
    // SAFETY: passed on to the caller.
    unsafe { try_large_copy(arguments, call) }
}

/// # Safety
/// As for [`try_copy`].
#[inline(never)]
unsafe fn try_large_copy(arguments: &dyn Arguments, call: Call) -> bool {
    // SAFETY: passed on to the caller.
    let copy = AssertUnwindSafe(|| unsafe { copy(arguments.request()?, call) });
    // A copy that failed halfway can be done again from its start, since its source has not changed.
    let outcome = catch_unwind(copy).unwrap_or(Err(Reason::Failed));
    outcome.inspect_err(|&reason| report::passed_on(reason, arguments.bytes())).is_ok()
}

/// # Safety
/// As for [`try_copy`].
unsafe fn copy(request: Request, Call { stream, is_async }: Call) -> Result<(), Reason> {
    let (direction, ordinal) = eligibility::check_memory(&request)?;
    busy::check_back_off(request.bytes())?;
    let _relaxed = RelaxedCapture::begin()?;
    // SAFETY: the caller vouches for the stream and the memory, and the checks have shown what kind of memory it is.
    unsafe {
        let device = eligibility::check_stream(stream, ordinal)?;
        busy::check_load(&device, &request)?;
        // The driver's synchronous functions promise this wait. Its `Async` ones make it too once a pageable copy is over
        // 2 MiB, and a program may depend on that: earlier work on the stream may be writing the source.
        driver::synchronize(stream)?;
        let start = Instant::now();
        let rest = busy::copy_until_idle(&device, request, stream)?;
        if let Some(rest) = rest {
            let dst = (rest.dst.start as *mut u8, rest.layout(&rest.dst));
            let src = (rest.src.start as *const u8, rest.layout(&rest.src));
            let copied = device.copy_on_raw_stream(stream as _, dst, src);
            copied.map_err(|error| report::failure(&error))?;
        }
        // The driver promises this wait only for memory that is marked `SYNC_MEMOPS`. But it leaves very little in
        // flight, and programs that then read the memory on another stream have come to depend on that.
        if !is_async {
            driver::synchronize(stream)?;
        }
        match rest {
            Some(_) => report::staged(direction, request.bytes(), start.elapsed()),
            None => report::passed_on(Reason::NoIdleCpu, request.bytes()),
        }
    }
    Ok(())
}
