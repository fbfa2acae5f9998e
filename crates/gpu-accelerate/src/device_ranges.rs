//! The device allocations that the program has lately copied between.
//!
//! With `cudaMemcpyDefault`, only the driver can say that both pointers are on a GPU, and asking it adds 5% to a copy of
//! 4 MiB. So its answers are remembered. One can be wrong, if host memory has taken a freed allocation's addresses, or
//! if two threads race on an entry. That costs only speed, since the copy is then passed on.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const CAPACITY: usize = 16;
/// Everything is forgotten after this many copies, which bounds what a wrong answer can cost.
const MAX_HITS: usize = 256;
/// A copy of this size takes long enough to hide the lookups, and would lose much by being passed on wrongly.
const MIN_LOOKED_UP_BYTES: usize = 16 << 20;

pub(crate) static DEVICE_RANGES: DeviceRanges = DeviceRanges::new();

/// The fields are in this order so that a program with few allocations reads only one cache line.
#[repr(C, align(64))]
pub(crate) struct DeviceRanges {
    hits_left: AtomicUsize,
    /// How many ranges have been added since everything was last forgotten.
    added: AtomicUsize,
    /// The start and the size of each.
    ranges: [[AtomicUsize; 2]; CAPACITY],
}

impl DeviceRanges {
    const fn new() -> Self {
        let ranges = [const { [const { AtomicUsize::new(0) }; 2] }; CAPACITY];
        Self { hits_left: AtomicUsize::new(0), added: AtomicUsize::new(0), ranges }
    }

    /// Whether a copy of `bytes` between two addresses can be passed on with no lookup.
    #[inline]
    pub(crate) fn cover(&self, [dst, src]: [usize; 2], bytes: usize) -> bool {
        let hits_left = self.hits_left.load(Relaxed);
        let is_hit =
            bytes < MIN_LOOKED_UP_BYTES && hits_left > 0 && self.hold(dst) && self.hold(src);
        if is_hit {
            self.hits_left.store(hits_left - 1, Relaxed);
        }
        is_hit
    }

    pub(crate) fn remember(&self, allocation: Range<usize>) {
        if self.hits_left.load(Relaxed) == 0 {
            self.added.store(0, Relaxed);
            self.hits_left.store(MAX_HITS, Relaxed);
        }
        if !self.hold(allocation.start) || !self.hold(allocation.end.wrapping_sub(1)) {
            let [start, bytes] = &self.ranges[self.added.fetch_add(1, Relaxed) % CAPACITY];
            start.store(allocation.start, Relaxed);
            bytes.store(allocation.len(), Relaxed);
        }
    }

    #[inline]
    fn hold(&self, address: usize) -> bool {
        let mut known = self.ranges.iter().take(self.added.load(Relaxed));
        known.any(|[start, bytes]| address.wrapping_sub(start.load(Relaxed)) < bytes.load(Relaxed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_addresses_must_be_in_a_range_and_the_copy_short() {
        let known = DeviceRanges::new();
        known.remember(100..200);
        known.remember(300..400);
        let hits =
            [[100, 399], [150, 160], [100, 200], [99, 300], [0, 0]].map(|it| known.cover(it, 1));
        assert_eq!(hits, [true, true, false, false, false]);
        assert!(!known.cover([100, 300], MIN_LOOKED_UP_BYTES));
    }

    #[test]
    fn a_range_is_forgotten_after_some_hits() {
        let known = DeviceRanges::new();
        known.remember(100..200);
        assert_eq!((0..1000).filter(|_| known.cover([100, 150], 1)).count(), MAX_HITS);
        known.remember(300..400);
        assert!(!known.cover([100, 150], 1) && known.cover([300, 350], 1));
    }

    #[test]
    fn a_new_range_replaces_the_oldest_and_a_known_one_replaces_none() {
        let known = DeviceRanges::new();
        for start in 1..=CAPACITY + 1 {
            known.remember(start..start + 1);
            known.remember(start..start + 1);
        }
        assert!(!known.cover([1, 2], 1) && known.cover([2, CAPACITY + 1], 1));
    }
}
