//! Bytes of a known value on both sides of a buffer, which show a write past its ends.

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
    let changed = |byte: &u8| *byte != VALUE;
    let damage = match (after.iter().position(changed), before.iter().rev().position(changed)) {
        (Some(gap), _) => format!("{gap} bytes past the end"),
        (_, Some(gap)) => format!("{} bytes before the start", gap + 1),
        (None, None) => return Ok(()),
    };
    let origin = block
        .request
        .map_or(String::new(), |request| format!(", allocated at {}", request.call_site()));
    Err(Error::new(
        ErrorKind::Overrun,
        format!("something wrote {damage} of a buffer of {bytes} bytes{origin}"),
    ))
}
