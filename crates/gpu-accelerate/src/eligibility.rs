//! The checks that a large copy must pass to be staged. They change nothing that the program can see.

use gpu_runtime::Device;

use crate::device_ranges::DEVICE_RANGES;
use crate::devices;
use crate::driver::{self, Memory, Ordinal, Stream};
use crate::registered;
use crate::report::{Direction, Reason};
use crate::request::{Place, Request, Side};

/// Where the device's side has gaps, the GPU's copy engine sets the rate for narrower rows, so staging gains nothing.
const MIN_PITCHED_WIDTH: usize = 16;
/// Each layer with gaps takes driver calls of its own, which would cost more than smaller layers gain.
const MIN_PITCHED_LAYER_BYTES: usize = 256 << 10;

/// Finds the direction of a copy between pageable memory and a GPU's own, and that GPU.
pub(crate) fn check_memory(request: &Request) -> Result<(Direction, Ordinal), Reason> {
    let Request { dst, src, size: [width, rows, _] } = request;
    let look_up = |side: &Side| match (driver::memory_at(side.start)?, side.place) {
        (Memory::Pinned, _) => Err(Reason::Pinned),
        (Memory::Managed, _) => Err(Reason::Managed),
        (Memory::Unknown, Place::Device) | (Memory::Device(_), Place::Host) => Err(Reason::Refused),
        (Memory::Unknown, _) => Ok(None),
        (Memory::Device(allocation), _) => Ok(Some(allocation)),
    };
    if dst.place == src.place && dst.place != Place::Either {
        return Err(Reason::SameSide);
    }
    let (direction, ordinal, host, device) = match (look_up(src)?, look_up(dst)?) {
        (None, Some(to)) => (Direction::Upload, to.ordinal, src, dst),
        (Some(from), None) => (Direction::Download, from.ordinal, dst, src),
        (Some(from), Some(to)) => {
            DEVICE_RANGES.remember(from.range);
            DEVICE_RANGES.remember(to.range);
            return Err(Reason::SameSide);
        }
        (None, None) => return Err(Reason::SameSide),
    };
    let is_narrow = *width < MIN_PITCHED_WIDTH || width * rows < MIN_PITCHED_LAYER_BYTES;
    if request.has_gaps(device) && is_narrow {
        return Err(Reason::OtherShape);
    }
    if driver::memory_at(host.end - 1)? != Memory::Unknown
        || registered::any_starts_in(host.range())?
    {
        return Err(Reason::PartlyRegistered);
    }
    // A copy that runs off its memory must fail before it has written anything.
    let mut mapped_to = device.start;
    while mapped_to < device.end {
        mapped_to = driver::end_of_mapping(mapped_to)?;
    }
    Ok((direction, ordinal))
}

/// Returns the device that can copy on `stream`, from or to the memory of the GPU `ordinal`.
///
/// # Safety
/// As for [`driver::is_capturing`].
pub(crate) unsafe fn check_stream(stream: Stream, ordinal: Ordinal) -> Result<Device, Reason> {
    // SAFETY: passed on to the caller.
    if unsafe { driver::is_capturing(stream) }? {
        return Err(Reason::Captured);
    }
    // SAFETY: passed on to the caller.
    let context = unsafe { driver::context_of(stream) }?;
    let current = driver::current_context()?;
    // A program may use one GPU's stream while another GPU is current.
    if current != context && driver::primary_context(driver::current_device()?)? != Some(current) {
        return Err(Reason::OtherContext);
    }
    // SAFETY: the driver returned the context above.
    unsafe { devices::of_context(ordinal, context) }
}
