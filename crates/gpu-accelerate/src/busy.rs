//! What happens to a copy while no CPU is idle. One thread cannot beat the driver, so the driver does the work.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use gpu_runtime::Device;

use crate::driver::{self, Stream, real};
use crate::report::Reason;
use crate::request::Request;

/// The driver does a large copy in parts, so that the rest can be staged once a CPU is idle. A pool of OpenMP threads,
/// for example, keeps every CPU busy for some milliseconds after each use. Each part is twice as large as the last,
/// because the link idles between two.
const FIRST_PART_BYTES: usize = 16 << 20;

/// Reading the load can add a tenth to a copy of 4 MiB. So while the machine stays busy, ever more bytes are passed on
/// between two readings, up to this many.
const MAX_BACK_OFF_BYTES: usize = 64 << 20;

/// The bytes that have found the machine busy since a CPU was last idle. Threads may race on this and on the next,
/// since they only decide when the load is read.
static BUSY_BYTES: AtomicUsize = AtomicUsize::new(0);
static BYTES_BEFORE_NEXT_READING: AtomicUsize = AtomicUsize::new(0);

/// Fails if the machine was busy a short while ago.
pub(crate) fn check_back_off(bytes: usize) -> Result<(), Reason> {
    let take = |left: usize| left.checked_sub(bytes).filter(|_| bytes < 2 * FIRST_PART_BYTES);
    match BYTES_BEFORE_NEXT_READING.fetch_update(Relaxed, Relaxed, take) {
        Ok(_) => Err(Reason::NoIdleCpu),
        Err(_) => Ok(()),
    }
}

/// Fails if the machine is busy, and the copy cannot be done in parts.
pub(crate) fn check_load(device: &Device, request: &Request) -> Result<(), Reason> {
    if !is_busy(device) {
        BUSY_BYTES.store(0, Relaxed);
        BYTES_BEFORE_NEXT_READING.store(0, Relaxed);
        return Ok(());
    }
    if can_split(request, FIRST_PART_BYTES) {
        return Ok(());
    }
    let earlier = BUSY_BYTES.fetch_add(request.bytes(), Relaxed);
    BYTES_BEFORE_NEXT_READING.store(earlier.saturating_mul(2).min(MAX_BACK_OFF_BYTES), Relaxed);
    Err(Reason::NoIdleCpu)
}

/// Has the driver copy parts for as long as no CPU is idle. It returns what is left to stage, if anything is.
///
/// # Safety
/// The program vouches for the stream and for the memory. One side is pageable, so the driver has finished with it when
/// its call returns.
pub(crate) unsafe fn copy_until_idle(
    device: &Device,
    mut rest: Request,
    stream: Stream,
) -> Result<Option<Request>, Reason> {
    let mut part_bytes = FIRST_PART_BYTES;
    let has_parts = can_split(&rest, part_bytes);
    while has_parts && is_busy(device) {
        let is_last = !can_split(&rest, part_bytes);
        let bytes = if is_last { rest.bytes() } else { part_bytes };
        // SAFETY: the part is within the copy that the program vouches for.
        driver::check(unsafe {
            real!(cuMemcpyAsync(
                rest.dst.start => usize,
                rest.src.start => usize,
                bytes => usize,
                stream => Stream,
            ))
        })?;
        if is_last {
            return Ok(None);
        }
        rest = rest.after(bytes)?;
        part_bytes *= 2;
    }
    Ok(Some(rest))
}

fn is_busy(device: &Device) -> bool {
    device.transfer_threads() < 2
}

fn can_split(request: &Request, part_bytes: usize) -> bool {
    let is_contiguous = !request.has_gaps(&request.dst) && !request.has_gaps(&request.src);
    is_contiguous && request.bytes() / 2 >= part_bytes
}
