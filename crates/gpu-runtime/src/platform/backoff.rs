//! Exponential backoff, counted in calls rather than in time.

/// Caps the backoff, so that at least one call in `2^MAX_DOUBLINGS` retries.
const MAX_DOUBLINGS: u32 = 16;

/// Decides which calls retry an operation that has failed. A transient failure is retried soon, and a permanent one is
/// retried so seldom that it costs almost nothing.
#[derive(Default)]
pub(crate) struct Backoff {
    failures: u32,
    skips: u32,
}

impl Backoff {
    /// Counts a call, and returns whether it should retry.
    pub(crate) fn is_due(&mut self) -> bool {
        let is_due = self.skips == 0;
        self.skips = self.skips.saturating_sub(1);
        is_due
    }

    /// Records a failure. After the first, the next call retries. After each later one, 1, 3, 7 and so on calls are
    /// skipped.
    pub(crate) fn failed(&mut self) {
        self.skips = (1 << self.failures) - 1;
        self.failures = MAX_DOUBLINGS.min(self.failures + 1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retries_become_rarer_but_never_stop() {
        let mut backoff = Backoff::default();
        let mut tries = Vec::new();
        for call in 1..=200_000 {
            if backoff.is_due() {
                backoff.failed();
                tries.push(call);
            }
        }
        assert_eq!((&tries[..5], &tries[17..]), (&[1, 2, 4, 8, 16][..], &[131_072, 196_608][..]));
    }
}
