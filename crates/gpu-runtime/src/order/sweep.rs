//! Deciding when to sweep the stale entries out of a list, so that sweeping costs amortised constant time.

/// A sweep is due when the list has doubled since the last one.
#[derive(Debug, Default)]
pub(crate) struct SweepSchedule {
    /// The length of the list after the last sweep.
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
