//! The device allocations that this thread has lately copied between.
//!
//! With `cudaMemcpyDefault`, only the driver can say that both pointers are on a GPU, and asking it adds 5% to a copy of
//! 4 MiB. So its answers are remembered. One goes out of date if the allocation is freed and host memory takes its
//! addresses. That costs only speed, since the copy is then passed on.

use std::cell::RefCell;
use std::ops::Range;

use crate::request::Request;

const CAPACITY: usize = 16;
/// Everything is forgotten after this many copies, which bounds what an answer that is out of date can cost.
const MAX_HITS: usize = 64;
/// A copy of this size takes long enough to hide the lookups, and would lose much by being passed on wrongly.
const MIN_LOOKED_UP_BYTES: usize = 32 << 20;

thread_local! {
    static RECENT: RefCell<Recent> = const { RefCell::new(Recent::EMPTY) };
}

struct Recent {
    ranges: [Range<usize>; CAPACITY],
    /// The index of the oldest range.
    next: usize,
    hits: usize,
}

/// Whether both sides of a copy start in remembered allocations.
pub(crate) fn hold_both_sides(request: &Request) -> bool {
    request.bytes() < MIN_LOOKED_UP_BYTES
        && RECENT.with_borrow_mut(|recent| recent.hit([request.dst.start, request.src.start]))
}

pub(crate) fn remember(allocation: Range<usize>) {
    RECENT.with_borrow_mut(|recent| recent.add(allocation));
}

impl Recent {
    const EMPTY: Self = Self { ranges: [const { 0..0 }; CAPACITY], next: 0, hits: 0 };

    fn hit(&mut self, addresses: [usize; 2]) -> bool {
        if !addresses.iter().all(|address| self.ranges.iter().any(|it| it.contains(address))) {
            return false;
        }
        self.hits += 1;
        if self.hits == MAX_HITS {
            *self = Self::EMPTY;
        }
        true
    }

    fn add(&mut self, range: Range<usize>) {
        if !self.ranges.contains(&range) {
            self.ranges[self.next] = range;
            self.next = (self.next + 1) % CAPACITY;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_addresses_must_be_in_a_range() {
        let mut recent = Recent::EMPTY;
        recent.add(100..200);
        recent.add(300..400);
        let hits = [[100, 399], [150, 160], [100, 200], [99, 300], [0, 0]].map(|it| recent.hit(it));
        assert_eq!(hits, [true, true, false, false, false]);
    }

    #[test]
    fn a_range_is_forgotten_after_some_hits() {
        let mut recent = Recent::EMPTY;
        recent.add(100..200);
        assert_eq!((0..1000).filter(|_| recent.hit([100, 150])).count(), MAX_HITS);
    }

    #[test]
    fn a_new_range_replaces_the_oldest_and_a_known_one_replaces_none() {
        let mut recent = Recent::EMPTY;
        for start in 1..=CAPACITY + 1 {
            recent.add(start..start + 1);
            recent.add(start..start + 1);
        }
        assert!(!recent.hit([1, 2]) && recent.hit([2, CAPACITY + 1]));
    }
}
