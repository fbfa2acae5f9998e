//! Which chunks a block may be cut from, and how large a new chunk is. It calls no driver.
//!
//! A chunk is one driver allocation, and goes back to the driver only when all its blocks are free. One small,
//! long-lived block could hold a huge chunk for ever, so a block is never cut from a chunk that is far larger.

use gpu_core::MemoryKind;

use super::size_class::is_large;

/// Drivers map memory in pages of this size. The smallest blocks share chunks of one page.
const PAGE: usize = 2 << 20;
/// Chunks that many blocks share come in three tiers. These are the largest chunk of each.
const SHARED_CHUNKS: [usize; TIERS] = [PAGE, 16 << 20, 64 << 20];
pub(super) const TIERS: usize = 3;
/// A block goes in the first tier whose chunks can hold this many blocks of its size, so that little is wasted at the
/// end of a chunk.
const BLOCKS_IN_A_CHUNK: usize = 32;
/// A block that is too large for that may still be cut from a chunk of this many times its size.
const LARGE_BLOCK_RATIO: usize = 4;
/// A large block may also be cut from a chunk that is at most this share of the pool, since holding such a chunk costs
/// less than growing the pool beside it.
const POOL_SHARE: usize = 4;

#[derive(Clone, Copy)]
pub(super) struct ChunkSizes {
    /// The largest chunk of each tier.
    pub(super) tiers: [usize; TIERS],
    /// Whether a chunk may hold more than one block.
    pub(super) are_shared: bool,
    /// The smallest new chunk for a large block. Small chunks would leave many ends that no large block can use.
    smallest_for_large: usize,
}

impl ChunkSizes {
    /// The sizes for a pool of at most `capacity` bytes. A shared chunk is at most a sixteenth of that, but at
    /// least a page.
    pub(super) fn new(kind: MemoryKind, capacity: usize, are_shared: bool) -> Self {
        let most = (capacity / 16 / PAGE).max(1) * PAGE;
        let tiers = SHARED_CHUNKS.map(|size| size.min(most));
        // The other kinds take time to allocate for each byte, so they get no more than they need.
        let smallest_for_large = if kind == MemoryKind::Device { tiers[1] } else { 0 };
        Self { tiers, are_shared, smallest_for_large }
    }

    /// The largest chunk that a block of `size` may be cut from, in a pool that holds `reserved` bytes.
    pub(super) fn largest_for(&self, size: usize, reserved: usize) -> usize {
        if !self.are_shared {
            return size;
        }
        let share = if is_large(size) { reserved / POOL_SHARE } else { 0 };
        self.tier_of(size).max(size.saturating_mul(LARGE_BLOCK_RATIO)).max(share)
    }

    /// The size of the chunk to allocate for a block of `size`.
    ///
    /// It is about an eighth of the `used` bytes of the pool, up to the block's tier, and holds a whole number of such
    /// blocks. If the block `has_outgrown` a free chunk, the next may be larger still, so it gets an eighth to spare.
    pub(super) fn new_chunk(&self, size: usize, used: usize, has_outgrown: bool) -> usize {
        let blocks = ((used / 8).min(self.tier_of(size)) / size).max(1);
        let mut roomy = blocks * size;
        if is_large(size) {
            let spare = if has_outgrown { size / 8 } else { 0 };
            roomy = roomy.max(size.saturating_add(spare)).max(self.smallest_for_large);
        }
        roomy.checked_next_multiple_of(PAGE).filter(|_| self.are_shared).unwrap_or(size)
    }

    /// Adjusts the size of a new `chunk` for a block of `size`, so that it fills whole pages together with `lead`
    /// unused bytes.
    pub(super) fn after_lead(chunk: usize, size: usize, lead: usize) -> usize {
        if chunk - size >= lead { chunk - lead } else { chunk.saturating_add(PAGE - lead) }
    }

    fn tier_of(&self, size: usize) -> usize {
        let roomy_enough = self.tiers.into_iter().find(|tier| tier / BLOCKS_IN_A_CHUNK >= size);
        roomy_enough.unwrap_or(self.tiers[TIERS - 1])
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_new_chunk_holds_its_block_and_may_serve_it_again(
            bits in prop::array::uniform3(1..40u32),
            seed in any::<usize>(),
            shared in any::<bool>(),
            has_outgrown in any::<bool>(),
        ) {
            let [size, used, capacity] = bits.map(|bits| seed % (1 << bits) + 1);
            let sizes = ChunkSizes::new(MemoryKind::Device, capacity, shared);
            let chunk = sizes.new_chunk(size, used, has_outgrown);
            let largest = sizes.largest_for(size, 0);
            prop_assert!((size..=largest).contains(&chunk));
            if shared {
                let usable = ChunkSizes::after_lead(chunk, size, 256);
                prop_assert!((size..=largest).contains(&usable) && (usable + 256).is_multiple_of(PAGE));
            }
            prop_assert!(largest <= (4 * size).max(capacity / 16).max(PAGE));
            prop_assert!(sizes.largest_for(size, used) <= largest.max(used / 4));
            prop_assert!(size > 64 << 10 || sizes.largest_for(size, used) <= PAGE);
        }
    }
}
