//! Trying again what has failed, less and less often.

/// At least one call in two to this power tries.
const MAX_DOUBLINGS: u32 = 16;

/// A passing failure is soon got over, and a lasting one costs next to nothing.
#[derive(Default)]
pub(crate) struct Backoff {
    failures: u32,
    skips: u32,
}

impl Backoff {
    /// Whether this call should try.
    pub(crate) fn is_due(&mut self) -> bool {
        let is_due = self.skips == 0;
        self.skips = self.skips.saturating_sub(1);
        is_due
    }

    /// After the first failure the next call tries. After later ones, 1, 3, 7 and so on calls do not.
    pub(crate) fn failed(&mut self) {
        self.skips = (1 << self.failures) - 1;
        self.failures = MAX_DOUBLINGS.min(self.failures + 1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tries_thin_out_and_never_end() {
        let mut backoff = Backoff::default();
        let tries = |_: &u32| backoff.is_due().then(|| backoff.failed()).is_some();
        let tries: Vec<_> = (1..=200_000).filter(tries).collect();
        assert_eq!((&tries[..5], &tries[17..]), (&[1, 2, 4, 8, 16][..], &[131_072, 196_608][..]));
    }
}
