//! Recording a fill whose value the driver cannot take as a pattern.
//!
//! Such a fill becomes copies from a seed, which is a device buffer that holds the value many times over.

use std::collections::HashMap;
use std::sync::Arc;

use gpu_core::Result;

use crate::api::kernel::LaunchTarget;
use crate::memory::Extent;
use crate::transfer::doublings;
use crate::{Buffer, Stream};

/// A seed of this size fills most buffers with one copy.
const LARGE_SEED: usize = 4 << 20;
/// Once a graph's seeds would exceed this many bytes, later seeds are small. The fill then copies the seed once, and
/// repeatedly doubles the filled part of the destination.
const BUDGET: usize = 8 << 20;
const SMALL_SEED: usize = 1 << 10;

/// The seeds of one graph. Fills with the same value share a seed.
#[derive(Default)]
pub(super) struct Seeds {
    by_value: HashMap<Vec<u8>, Arc<Buffer<u8>>>,
    bytes: usize,
}

impl Seeds {
    /// Returns a seed of `value` for a fill of `bytes`, and creates it if there is none large enough.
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
    // A graph cannot copy from host memory to host memory, so the doubling happens in scratch memory on the device.
    let large = dst.bytes.min(LARGE_SEED / seed.bytes * seed.bytes);
    let scratch = if large > seed.bytes { Some(graph.scratch(0, large)?) } else { None };
    let tile = match scratch.as_ref().and_then(|it| it.as_view().region.extent()) {
        Some(all) => repeat(graph, all.part(0, large), seed).map(|()| all.part(0, large))?,
        None => seed,
    };
    (0..dst.bytes).step_by(tile.bytes).try_for_each(|done| {
        let bytes = tile.bytes.min(dst.bytes - done);
        graph.copy(dst.part(done, bytes), tile.part(0, bytes))
    })
}
