//! Faulting in an upload's source ahead of the threads that copy it.
//!
//! The pages of a newly mapped file fault on their first read. Threads that copy adjacent stripes would all wait for the
//! lock of one page table, which halves their rate. So each page table is filled beforehand, by one thread.

use std::mem::MaybeUninit;
use std::ops::Range;

use crossbeam_utils::CachePadded;

use super::tuning::TUNING;
use crate::platform::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The addresses that one page table maps.
const TABLE_BYTES: usize = 2 << 20;
/// Linux maps this much of a file in one fault.
const FAULT_BYTES: usize = 64 << 10;

/// The contiguous source of an upload. Nothing cheap tells whether its pages are mapped, but if they are, this only reads
/// one byte for each stripe.
pub(super) struct SourcePages {
    start: *const u8,
    bytes: usize,
    /// The offset up to which page tables have been claimed.
    claimed: CachePadded<AtomicUsize>,
}

// SAFETY: the pointer is only read through.
unsafe impl Sync for SourcePages {}

impl SourcePages {
    /// # Safety
    /// The bytes may be read while the result lives.
    pub(super) unsafe fn new(start: *const u8, bytes: usize) -> Self {
        Self { start, bytes, claimed: CachePadded::new(0.into()) }
    }

    /// Fills one page table that the copy, which has come to `offset`, will soon need. It returns `false` if there is none.
    pub(super) fn fault_in_after(&self, offset: usize) -> bool {
        let Some(range) = self.claim_after(offset) else { return false };
        for offset in range.step_by(FAULT_BYTES) {
            // SAFETY: the range is within the source, and this type allows a byte that was never written.
            unsafe { self.start.add(offset).cast::<MaybeUninit<u8>>().read_volatile() };
        }
        true
    }

    fn claim_after(&self, offset: usize) -> Option<Range<usize>> {
        let first = self.end_of_table(offset);
        let limit = self.bytes.min(offset + TUNING.fault_ahead_bytes);
        let claim = |claimed: usize| {
            let start = claimed.max(first);
            (start < limit).then(|| self.end_of_table(start))
        };
        let start = self.claimed.fetch_update(Relaxed, Relaxed, claim).ok()?.max(first);
        Some(start..self.bytes.min(self.end_of_table(start)))
    }

    /// The offset at which the next page table starts, after the one that maps `offset`.
    fn end_of_table(&self, offset: usize) -> usize {
        offset + TABLE_BYTES - self.start.wrapping_add(offset).addr() % TABLE_BYTES
    }
}

#[cfg(all(test, not(shuttle)))]
mod tests {
    use super::*;

    /// A source that is never read, and that starts `skew` bytes into a page table.
    fn source(skew: usize, bytes: usize) -> SourcePages {
        let start = std::ptr::without_provenance(TABLE_BYTES + skew);
        SourcePages { start, bytes, claimed: CachePadded::new(0.into()) }
    }

    #[test]
    fn every_table_after_the_first_is_claimed_once_and_shortly_before_it_is_copied() {
        for skew in [0, 1, TABLE_BYTES - 1] {
            for bytes in [1, TABLE_BYTES, 2 * TABLE_BYTES + 1, 50 * TABLE_BYTES - 1] {
                let pages = source(skew, bytes);
                let mut next = bytes.min(TABLE_BYTES - skew);
                for offset in (0..bytes + FAULT_BYTES).step_by(FAULT_BYTES) {
                    while let Some(range) = pages.claim_after(offset) {
                        assert_eq!(range, next..bytes.min(next + TABLE_BYTES));
                        assert!(offset < next && next < offset + TUNING.fault_ahead_bytes);
                        next = range.end;
                    }
                }
                assert_eq!(next, bytes);
            }
        }
    }

    #[test]
    fn tables_that_the_copy_has_reached_are_skipped() {
        let pages = source(0, 9 * TABLE_BYTES);
        assert_eq!(pages.claim_after(5 * TABLE_BYTES), Some(6 * TABLE_BYTES..7 * TABLE_BYTES));
        assert_eq!(pages.claim_after(0), Some(7 * TABLE_BYTES..8 * TABLE_BYTES));
        assert_eq!(pages.claim_after(8 * TABLE_BYTES), None);
    }
}
