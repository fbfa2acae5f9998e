//! How a staged copy is cut up. It calls no driver.

/// The size of a staging slot, and so of the largest piece. Each piece idles the link for about 2 µs.
pub(super) const SLOT: usize = 4 << 20;
/// Up to this size, cutting a copy up costs more in driver calls than the overlap gains.
pub(super) const WHOLE: usize = 768 << 10;
const SMALLEST_PIECE: usize = 256 << 10;
/// What one thread copies at a time. Pieces are whole numbers of these.
pub(super) const BLOCK: usize = 64 << 10;

/// A thread that has less than this to copy is not worth waking.
const BYTES_PER_THREAD: usize = 256 << 10;

/// How many threads a copy of `total` bytes is worth.
pub(super) fn threads(total: usize) -> usize {
    (total / BYTES_PER_THREAD).max(1)
}

/// Where the piece that starts at `start` ends, for the driver to move in one call. It stays in one slot.
///
/// Pieces are small at both ends of a copy, where the link and the CPUs cannot overlap, and large in the
/// middle, so that the link is seldom interrupted.
pub(super) fn end_of_piece(start: usize, total: usize) -> usize {
    let size = (start.min(total - start) / 2).max(SMALLEST_PIECE) / BLOCK * BLOCK;
    let limit = end_of_slot(start, total);
    if limit - start < size + SMALLEST_PIECE / 2 { limit } else { start + size }
}

/// Where the part of the copy that shares a slot with byte `at` ends.
pub(super) fn end_of_slot(at: usize, total: usize) -> usize {
    total.min(at / SLOT * SLOT + SLOT)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn pieces_are_whole_blocks_that_tile_the_copy_within_slots(bits in 1..34u32, seed in any::<usize>()) {
            let (total, mut start) = (seed % (1 << bits) + 1, 0);
            while start < total {
                let end = end_of_piece(start, total);
                prop_assert!(start < end && end <= total && start / SLOT == (end - 1) / SLOT);
                prop_assert!(end == total || end.is_multiple_of(BLOCK));
                start = end;
            }
        }
    }
}
