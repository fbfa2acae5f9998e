//! How a staged copy is cut up. It calls no driver.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Also the size of a staging slot. Each piece idles the link for about 2 µs, so this loses 5%.
pub(super) const LARGEST_PIECE: usize = 2 << 20;
/// Below this, a second call to the driver costs more than the overlap gains.
const SMALLEST_PIECE: usize = 128 << 10;
/// A thread that has less than this to copy is not worth waking.
const BYTES_PER_THREAD: usize = 512 << 10;
const PAGE: usize = 4096;

/// Hands out the pieces of one copy, in order, to any thread that asks.
///
/// Pieces are small at both ends, so that the link starts early and the last thread finishes soon after
/// it stops, and large in the middle, so that it is seldom interrupted.
pub(super) struct Plan {
    total: usize,
    threads: usize,
    next: AtomicUsize,
}

impl Plan {
    #[inline]
    pub(super) fn new(total: usize, max_threads: usize) -> Self {
        Self {
            total,
            threads: (total / BYTES_PER_THREAD).clamp(1, max_threads),
            next: AtomicUsize::new(0),
        }
    }

    /// Whether a copy of `total` is a single piece.
    #[inline]
    pub(super) fn is_whole(total: usize) -> bool {
        total < SMALLEST_PIECE * 3 / 2
    }

    pub(super) fn threads(&self) -> usize {
        self.threads
    }

    pub(super) fn claim(&self) -> Option<Range<usize>> {
        let end = |start| (start < self.total).then(|| self.end_of_piece(start));
        self.next
            .fetch_update(Relaxed, Relaxed, end)
            .ok()
            .map(|start| start..self.end_of_piece(start))
    }

    /// Leaves nothing to claim.
    pub(super) fn abandon(&self) {
        self.next.store(self.total, Relaxed);
    }

    fn end_of_piece(&self, start: usize) -> usize {
        let left = self.total - start;
        let smallest = (self.total / 32).clamp(SMALLEST_PIECE, LARGEST_PIECE / 4);
        let size = (start.min(left) / self.threads).clamp(smallest, LARGEST_PIECE) / PAGE * PAGE;
        start + if left < (size * 3 / 2).min(LARGEST_PIECE) { left } else { size }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn pieces_tile_the_copy_and_fit_a_slot(bits in 1..34u32, seed in any::<usize>(), threads in 1..20usize) {
            let total = seed % (1 << bits) + 1;
            let plan = Plan::new(total, threads);
            let (mut covered, mut count) = (0, 0);
            while let Some(piece) = plan.claim() {
                prop_assert!(piece.start == covered && (1..=LARGEST_PIECE).contains(&piece.len()));
                (covered, count) = (piece.end, count + 1);
            }
            prop_assert_eq!((covered, count == 1), (total, Plan::is_whole(total)));
            prop_assert!(plan.threads() <= threads);
        }
    }
}
