//! Recording a fill with a value that the driver cannot fill with, as copies from a buffer of repeats of the value.

use std::collections::HashMap;
use std::sync::Arc;

use gpu_core::Result;

use crate::api::kernel::LaunchTarget;
use crate::memory::Extent;
use crate::transfer::doublings;
use crate::{Buffer, Stream};

/// A seed of this size fills most buffers with one copy.
const LARGE_SEED: usize = 4 << 20;
/// Once a graph's seeds add up to this, later ones are small, and are doubled in the destination.
const BUDGET: usize = 8 << 20;
const SMALL_SEED: usize = 1 << 10;

/// A graph's buffers of repeated values. Fills with the same value share one.
#[derive(Default)]
pub(super) struct Seeds {
    by_value: HashMap<Vec<u8>, Arc<Buffer<u8>>>,
    bytes: usize,
}

impl Seeds {
    /// Repeats of `value`, for filling `bytes`.
    pub(super) fn get(
        &mut self,
        stream: &Stream,
        value: &[u8],
        bytes: usize,
    ) -> Result<Arc<Buffer<u8>>> {
        let up_to = |most: usize| bytes.min(most.next_multiple_of(value.len()));
        let is_affordable = self.bytes + up_to(LARGE_SEED) <= BUDGET;
        let size = up_to(if is_affordable { LARGE_SEED } else { SMALL_SEED });
        if let Some(seed) = self.by_value.get(value).filter(|seed| seed.len() >= size) {
            return Ok(seed.clone());
        }
        let seed = Arc::new(stream.scratch(size)?);
        seed.as_view().region.extent().map_or(Ok(()), |all| stream.transfers().fill(all, value))?;
        self.bytes += size;
        self.by_value.insert(value.to_vec(), seed.clone());
        Ok(seed)
    }
}

/// Records the copies that fill `dst` with repeats of `seed`.
pub(super) fn repeat(
    graph: &mut dyn LaunchTarget,
    dst: Extent<'_>,
    seed: Extent<'_>,
) -> Result<()> {
    if !dst.is_in_host_ram() {
        let first = seed.bytes.min(dst.bytes);
        graph.copy(dst.part(0, first), seed.part(0, first))?;
        return doublings(dst, first).try_for_each(|(to, from)| graph.copy(to, from));
    }
    // A graph cannot copy within the host's RAM, so a small seed is doubled on the device.
    let large = dst.bytes.min(LARGE_SEED / seed.bytes * seed.bytes);
    let scratch = (large > seed.bytes).then(|| graph.scratch(0, large)).transpose()?;
    let tile = match scratch.as_ref().and_then(|it| it.as_view().region.extent()) {
        Some(all) => repeat(graph, all.part(0, large), seed).map(|()| all.part(0, large))?,
        None => seed,
    };
    (0..dst.bytes).step_by(tile.bytes).try_for_each(|done| {
        let bytes = tile.bytes.min(dst.bytes - done);
        graph.copy(dst.part(done, bytes), tile.part(0, bytes))
    })
}
