//! Bytes of a known value on both sides of a buffer, which show a write past its ends.

use std::ops::Range;

use gpu_core::{Error, ErrorKind, Result};

use super::{Extent, Home};
use crate::pool::Block;

const VALUE: u8 = 0xa5;

fn guards(block: &Block, bytes: usize) -> [Extent<'_>; 2] {
    [0, block.lead + bytes].map(|offset| Extent::whole(block).part(offset, block.lead))
}

pub(super) fn lay(home: &Home, block: &Block, bytes: usize) -> Result<()> {
    guards(block, bytes)
        .into_iter()
        .try_for_each(|guard| home.device.0.transfers.on(&home.timeline).fill(guard, &[VALUE]))
}

/// It waits for the buffer's work.
pub(super) fn check(home: &Home, block: &Block, bytes: usize) -> Result<()> {
    block.wait_until_idle()?;
    // The buffer's own stream may be gone.
    let route = home.device.0.shared_route();
    let [mut before, mut after] = [vec![0; block.lead], vec![0; block.lead]];
    for (copy, guard) in [&mut before, &mut after].into_iter().zip(guards(block, bytes)) {
        // SAFETY: the vector is as long as the guard.
        unsafe { route.download(copy.as_mut_ptr(), guard) }?;
    }
    let damage: Vec<String> =
        [describe_before(&before), describe_after(&after)].into_iter().flatten().collect();
    if damage.is_empty() {
        return Ok(());
    }
    let damage = damage.join(" and ");
    let origin = block
        .request
        .map_or(String::new(), |request| format!(", allocated at {}", request.call_site()));
    Err(Error::new(
        ErrorKind::Overrun,
        format!("something overwrote {damage} of a buffer of {bytes} bytes{origin}"),
    ))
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

/// From the first byte that has changed to the last.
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
