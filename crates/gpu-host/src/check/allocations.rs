//! The memory that a checked device has handed out. A kernel may reach it through a pointer in a struct or a buffer.

use std::collections::BTreeMap;
use std::ops::Range;

use parking_lot::RwLock;

/// Each accessible range's end, by its start.
#[derive(Default)]
pub(crate) struct Allocations(RwLock<BTreeMap<usize, usize>>);

impl Allocations {
    pub(crate) fn add(&self, start: usize, bytes: usize) {
        self.0.write().insert(start, start + bytes);
    }

    /// Removes the ranges that start within the `bytes` at `start`.
    pub(crate) fn remove(&self, start: usize, bytes: usize) {
        self.0.write().extract_if(start..start + bytes, |_, _| true).for_each(drop);
    }

    /// Returns the range that holds `address`, joined with those that follow it with no gap, as a buffer's pages do.
    pub(super) fn around(&self, address: usize) -> Option<Range<usize>> {
        let ranges = self.0.read();
        let (&start, _) =
            ranges.range(..=address).next_back().filter(|(_, end)| address < **end)?;
        let ends = std::iter::successors(Some(start), |end| ranges.get(end).copied());
        ends.last().map(|end| start..end)
    }
}
