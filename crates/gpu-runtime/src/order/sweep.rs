//! When to remove a list's stale entries, so that doing so costs a constant time for each entry added.

/// A sweep is due when the list has doubled since the last one.
#[derive(Debug, Default)]
pub(crate) struct SweepSchedule {
    survivors: usize,
}

impl SweepSchedule {
    /// Whether to sweep a list of `len` entries. One that is shorter than `shortest` is never swept.
    pub(crate) fn is_due(&mut self, len: usize, shortest: usize) -> bool {
        self.survivors = self.survivors.min(len);
        len >= shortest.max(2 * self.survivors)
    }

    /// Notes that a sweep has left `len` entries.
    pub(crate) fn swept(&mut self, len: usize) {
        self.survivors = len;
    }
}
