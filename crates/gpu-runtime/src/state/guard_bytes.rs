//! Guard bytes: a known value on both sides of a buffer, which shows whether a kernel wrote past the buffer's ends.

use std::ops::Range;

use gpu_core::{Error, ErrorKind, Result};

use super::device::DeviceState;
use crate::memory::{Block, Extent, Watched};
use crate::transfer::Transfers;

const VALUE: u8 = 0xa5;

/// Fills the guard bytes of a new buffer's block, if it has any.
pub(super) fn write(transfers: Transfers<'_>, block: &Block) -> Result<()> {
    let Some((_, guards)) = guards(block) else { return Ok(()) };
    guards.into_iter().try_for_each(|guard| transfers.fill(guard, &[VALUE]))
}

/// If the block has guard bytes, waits for its work, and fails if they have changed.
pub(crate) fn check(device: &DeviceState, block: &Block) -> Result<()> {
    let Some((Watched { request, guard_bytes }, guards)) = guards(block) else { return Ok(()) };
    block.wait_until_idle()?;
    // The buffer's own stream may have been dropped.
    let transfers = device.shared_stream_transfers();
    let mut before = vec![0; guard_bytes];
    let mut after = vec![0; guard_bytes];
    for (copy, guard) in [&mut before, &mut after].into_iter().zip(guards) {
        // SAFETY: the vector is as long as the guard.
        unsafe { transfers.download(copy.as_mut_ptr(), guard) }?;
    }
    let damage: Vec<String> =
        [describe_before(&before), describe_after(&after)].into_iter().flatten().collect();
    if damage.is_empty() {
        return Ok(());
    }
    let damage = damage.join(" and ");
    let bytes = request.bytes();
    let call_site = request.call_site();
    Err(Error::new(
        ErrorKind::Overrun,
        format!(
            "something overwrote {damage} of a buffer of {bytes} bytes, allocated at {call_site}"
        ),
    ))
}

/// The guard bytes before the buffer and those after it.
fn guards(block: &Block) -> Option<(Watched, [Extent<'_>; 2])> {
    let watched = *block.watched().filter(|watched| watched.guard_bytes > 0)?;
    let offsets = [0, watched.guard_bytes + watched.request.bytes()];
    Some((watched, offsets.map(|offset| Extent::whole(block).part(offset, watched.guard_bytes))))
}

fn describe_before(guard: &[u8]) -> Option<String> {
    let changed = changed(guard)?;
    let amount = amount(changed.len(), changed.start == 0);
    Some(match guard.len() - changed.end {
        0 => format!("{amount} just before the start"),
        _ => format!("{amount} starting {} before the start", count(guard.len() - changed.start)),
    })
}

fn describe_after(guard: &[u8]) -> Option<String> {
    let changed = changed(guard)?;
    let amount = amount(changed.len(), changed.end == guard.len());
    Some(match changed.start {
        0 => format!("{amount} just past the end"),
        gap => format!("{amount} starting {} past the end", count(gap)),
    })
}

/// The range from the first byte that has changed to the last.
fn changed(guard: &[u8]) -> Option<Range<usize>> {
    let differs = |byte: &u8| *byte != VALUE;
    Some(guard.iter().position(differs)?..guard.iter().rposition(differs)? + 1)
}

/// A write that reaches the guard's far end may have gone further.
fn amount(bytes: usize, reaches_far_end: bool) -> String {
    if reaches_far_end { format!("at least {}", count(bytes)) } else { count(bytes) }
}

fn count(bytes: usize) -> String {
    if bytes == 1 { "1 byte".to_owned() } else { format!("{bytes} bytes") }
}
