//! Which chunks a block may be cut from, and how large a new chunk is. It calls no driver.
//!
//! A chunk is one driver allocation, and goes back to the driver only when all its blocks are free. One small,
//! long-lived block could hold a huge chunk for ever, so a block is never cut from a chunk that is far larger.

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

#[derive(Clone, Copy)]
pub(super) struct ChunkSizes {
    /// The largest chunk of each tier.
    pub(super) tiers: [usize; TIERS],
    /// Whether a chunk may hold more than one block.
    pub(super) are_shared: bool,
}

impl ChunkSizes {
    /// The sizes for a pool of at most `capacity` bytes. A shared chunk is at most a sixteenth of that, but at
    /// least a page.
    pub(super) fn new(capacity: usize, are_shared: bool) -> Self {
        let most = (capacity / 16 / PAGE).max(1) * PAGE;
        Self { tiers: SHARED_CHUNKS.map(|size| size.min(most)), are_shared }
    }

    /// The largest chunk that a block of `size` may be cut from.
    pub(super) fn largest_for(&self, size: usize) -> usize {
        if self.are_shared {
            self.tier_of(size).max(size.saturating_mul(LARGE_BLOCK_RATIO))
        } else {
            size
        }
    }

    /// The size of the chunk to allocate for a block of `size`. It is an eighth of the `used` bytes of the pool, but at
    /// least the block, and otherwise at most the block's tier.
    pub(super) fn new_chunk(&self, size: usize, used: usize) -> usize {
        let roomy = size.max((used / 8).min(self.tier_of(size)));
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
        ) {
            let [size, used, capacity] = bits.map(|bits| seed % (1 << bits) + 1);
            let sizes = ChunkSizes::new(capacity, shared);
            prop_assert!((size..=sizes.largest_for(size)).contains(&sizes.new_chunk(size, used)));
            if shared {
                let usable = ChunkSizes::after_lead(sizes.new_chunk(size, used), size, 256);
                prop_assert!((size..=sizes.largest_for(size)).contains(&usable) && (usable + 256).is_multiple_of(PAGE));
            }
            prop_assert!(sizes.largest_for(size) <= (4 * size).max(capacity / 16).max(PAGE));
            prop_assert!(size > 64 << 10 || sizes.largest_for(size) <= PAGE);
        }
    }
}
