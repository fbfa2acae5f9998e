//! The unfinished uses of a piece of memory, by byte range. This is bookkeeping: it calls no driver.

use std::ops::Range;

use smallvec::SmallVec;

/// Past this many, neighbouring uses are merged, which can only add waits.
const MAX_USES: usize = 64;

/// A sequence of numbered operations that finish in order.
pub(crate) trait Clock: Clone {
    /// Never zero, and never reused.
    fn id(&self) -> u64;
    /// Every operation up to this one is known to have finished.
    fn finished(&self) -> u64;
}

#[derive(Clone, Debug)]
pub(crate) struct Use<C> {
    pub(crate) clock: C,
    pub(crate) seq: u64,
    range: Range<usize>,
    write: bool,
}

/// For each byte, its last write and each clock's last read since, until they finish.
#[derive(Debug)]
pub(crate) struct Usage<C> {
    uses: SmallVec<[Use<C>; 2]>,
    /// The clock of the present owner's first use, or zero.
    first_user: u64,
    crossed: bool,
    on_host: Vec<Opening>,
}

/// A range that the host, or a library outside the streams, has open.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Opening {
    pub(crate) range: Range<usize>,
    /// Whether even a read conflicts with it.
    pub(crate) exclusive: bool,
    /// Whether it borrows nothing, so that its conflicts with other openings show only here.
    pub(crate) loan: bool,
}

impl Opening {
    #[inline]
    fn conflicts(&self, range: &Range<usize>, write: bool) -> bool {
        (write || self.exclusive) && self.range.start < range.end && range.start < self.range.end
    }
}

impl<C> Default for Usage<C> {
    fn default() -> Self {
        Self { uses: SmallVec::new(), first_user: 0, crossed: false, on_host: Vec::new() }
    }
}

impl<C: Clock> Use<C> {
    #[inline]
    fn is_pending(&self) -> bool {
        self.seq > self.clock.finished()
    }

    #[inline]
    fn overlaps(&self, range: &Range<usize>) -> bool {
        self.range.start < range.end && range.start < self.range.end
    }
}

impl<C: Clock> Usage<C> {
    /// The unfinished uses that a read or a write of `range` must come after.
    #[inline]
    pub(crate) fn conflicts(
        &self,
        range: Range<usize>,
        write: bool,
    ) -> impl Iterator<Item = &Use<C>> {
        self.uses
            .iter()
            .filter(move |it| (write || it.write) && it.overlaps(&range) && it.is_pending())
    }

    /// Notes operation `seq` of clock `id` if that only repeats a use, with nothing to wait for, refuse or split.
    #[inline]
    pub(crate) fn renew(&mut self, id: u64, seq: u64, range: &Range<usize>, write: bool) -> bool {
        let is_plain = |it: &Use<C>| it.range == *range && it.clock.id() == id;
        let repeated = match &mut self.uses[..] {
            _ if self.crossed || self.first_user != id || !self.on_host.is_empty() => return false,
            [last] => last,
            [first, last] if is_plain(first) && !write => last,
            _ => return false,
        };
        let renews = is_plain(repeated) && repeated.write == write;
        if renews {
            repeated.seq = seq;
        }
        renews
    }

    /// The latest unfinished use by clock `id` that lies partly in `range` and partly outside it.
    #[inline]
    pub(crate) fn straddled(&self, range: &Range<usize>, id: u64) -> Option<u64> {
        let sticks_out = |it: &Use<C>| it.range.start < range.start || it.range.end > range.end;
        let own = self
            .uses
            .iter()
            .filter(|it| sticks_out(it) && it.overlaps(range) && it.clock.id() == id);
        own.filter(|it| it.is_pending()).map(|it| it.seq).max()
    }

    /// Whether a clock other than `id` has an unfinished use anywhere.
    #[inline]
    pub(crate) fn is_busy_elsewhere(&self, id: u64) -> bool {
        self.uses.iter().any(|it| it.clock.id() != id && it.is_pending())
    }

    /// Returns `false`, with nothing opened, on a conflict with another opening.
    pub(crate) fn open_on_host(&mut self, new: &Opening) -> bool {
        let free = !self
            .on_host
            .iter()
            .any(|it| (it.loan || new.loan) && it.conflicts(&new.range, new.exclusive));
        self.on_host.extend(free.then(|| new.clone()));
        free
    }

    pub(crate) fn close_on_host(&mut self, opening: &Opening) {
        if let Some(index) = self.on_host.iter().position(|it| it == opening) {
            self.on_host.swap_remove(index);
        }
    }

    #[inline]
    pub(crate) fn is_open_on_host(&self) -> bool {
        !self.on_host.is_empty()
    }

    /// Whether a read or a write of `range` by the device conflicts with what the host has open.
    #[inline]
    pub(crate) fn conflicts_with_host(&self, range: &Range<usize>, write: bool) -> bool {
        self.on_host.iter().any(|it| it.conflicts(range, write))
    }

    /// Whether the present owner has used it on more than one clock.
    #[inline]
    pub(crate) fn has_crossed(&self) -> bool {
        self.crossed
    }

    /// Forgets the owner's habits. The uses stay, for the next owner to inherit.
    #[inline]
    pub(crate) fn change_owner(&mut self) {
        (self.first_user, self.crossed) = (0, false);
    }

    /// Notes operation `seq` of `clock`, and forgets what it stands for from now on: the conflicting
    /// uses that it comes after, as `follows` tells, and the same clock's earlier reads.
    #[inline]
    pub(crate) fn record(
        &mut self,
        clock: &C,
        seq: u64,
        range: Range<usize>,
        write: bool,
        follows: impl Fn(&Use<C>) -> bool,
    ) {
        let id = clock.id();
        if self.first_user == 0 {
            self.first_user = id;
        }
        self.crossed |= self.first_user != id;

        let same = |it: &Use<C>| it.write == write && it.range == range && it.clock.id() == id;
        let renewed = self.uses.iter_mut().find(|it| same(it)).map(|it| it.seq = seq).is_some();
        // What a repeated read would cut is only what has finished.
        if !renewed || (write && self.uses.len() > 1) {
            self.supersede(Use { clock, seq, range, write }, renewed, follows);
        }
    }

    #[inline(never)]
    fn supersede(&mut self, new: Use<&C>, renewed: bool, follows: impl Fn(&Use<C>) -> bool) {
        let (Use { clock, seq, range, write }, id) = (new.clone(), new.clock.id());
        let same = |it: &Use<C>| it.write == write && it.range == range && it.clock.id() == id;
        self.cut(&range, |it| match (it.clock.id() == id, write) {
            (true, _) => !same(it) && (write || !it.write),
            (false, true) => follows(it),
            (false, false) => false,
        });
        if !renewed {
            self.uses.push(Use { clock: clock.clone(), seq, range, write });
        }
        self.bound();
    }

    /// Takes over the uses of another piece.
    pub(crate) fn absorb(&mut self, other: Self) {
        self.uses.extend(other.uses.into_iter().filter(Use::is_pending));
        self.bound();
    }

    /// Hands over the uses of `range`.
    pub(crate) fn extract(&mut self, range: Range<usize>) -> Self {
        let clipped = |it: &Use<C>| Use {
            range: it.range.start.max(range.start)..it.range.end.min(range.end),
            ..it.clone()
        };
        let uses = self.conflicts(range.clone(), true).map(clipped).collect();
        self.cut(&range, |_| true);
        self.bound();
        Self { uses, ..Self::default() }
    }

    /// Drops finished uses, and removes `range` from those that `applies` picks.
    fn cut(&mut self, range: &Range<usize>, applies: impl Fn(&Use<C>) -> bool) {
        let mut tails: SmallVec<[Use<C>; 2]> = SmallVec::new();
        self.uses.retain(|it| {
            if !it.is_pending() {
                return false;
            }
            if it.overlaps(range) && applies(it) {
                if it.range.end > range.end {
                    tails.push(Use { range: range.end..it.range.end, ..it.clone() });
                }
                it.range.end = range.start;
            }
            !it.range.is_empty()
        });
        self.uses.extend(tails);
    }

    /// Merges the closer half of the neighbours that have the same clock and kind.
    fn bound(&mut self) {
        if self.uses.len() <= MAX_USES {
            return;
        }
        self.uses.retain(|it| it.is_pending());
        self.uses.sort_unstable_by_key(|it| (it.clock.id(), it.write, it.range.start));
        let gap = |left: &Use<C>, right: &Use<C>| {
            let alike = left.clock.id() == right.clock.id() && left.write == right.write;
            alike.then(|| right.range.start.saturating_sub(left.range.end))
        };
        let mut gaps: Vec<usize> =
            self.uses.windows(2).filter_map(|pair| gap(&pair[0], &pair[1])).collect();
        gaps.sort_unstable();
        let Some(&median) = gaps.get(gaps.len() / 2) else { return };
        self.uses.dedup_by(|right, left| {
            let merge = gap(left, right).is_some_and(|gap| gap <= median);
            if merge {
                left.range.end = left.range.end.max(right.range.end);
                left.seq = left.seq.max(right.seq);
            }
            merge
        });
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use std::cell::Cell;
    use std::rc::Rc;

    use proptest::prelude::*;

    use super::*;

    #[derive(Clone, Debug)]
    pub(crate) struct TestClock(u64, pub(crate) Rc<Cell<u64>>);

    impl TestClock {
        pub(crate) fn new(id: u64) -> Self {
            Self(id, Rc::default())
        }
    }

    impl Clock for TestClock {
        fn id(&self) -> u64 {
            self.0
        }
        fn finished(&self) -> u64 {
            self.1.get()
        }
    }

    fn waits(usage: &Usage<TestClock>, range: Range<usize>, write: bool) -> Vec<(u64, u64)> {
        usage.conflicts(range, write).map(|it| (it.clock.id(), it.seq)).collect()
    }

    #[test]
    fn reads_wait_only_for_writes_and_halves_are_apart() {
        let (a, b, mut usage) = (TestClock::new(1), TestClock::new(2), Usage::default());
        usage.record(&a, 1, 0..8, true, |_| true);
        usage.record(&a, 2, 0..4, true, |_| true);
        usage.record(&b, 1, 4..8, false, |_| true);
        assert_eq!(waits(&usage, 4..8, false), [(1, 1)]);
        assert_eq!(waits(&usage, 4..8, true), [(1, 1), (2, 1)]);
        assert_eq!(waits(&usage, 0..4, false), [(1, 2)]);
        a.1.set(2);
        assert_eq!(waits(&usage, 0..8, true), [(2, 1)]);
    }

    #[test]
    fn a_write_keeps_a_use_that_it_did_not_wait_for() {
        let (a, b, mut usage) = (TestClock::new(1), TestClock::new(2), Usage::default());
        usage.record(&a, 1, 0..8, true, |_| true);
        usage.record(&b, 1, 0..8, true, |_| false);
        assert_eq!(waits(&usage, 0..8, false), [(1, 1), (2, 1)]);
    }

    proptest! {
        /// Vector clocks track what each operation comes after, given only the waits that were asked for.
        #[test]
        fn conflicting_operations_are_ordered_and_state_is_bounded(
            ops in prop::collection::vec((0..3usize, 0..2000usize, 1..40usize, any::<bool>()), 1..400),
        ) {
            let clocks = [1, 2, 3].map(TestClock::new);
            let mut usage = Usage::<TestClock>::default();
            let mut seen: [Vec<[u64; 3]>; 3] = std::array::from_fn(|_| vec![[0; 3]]);
            let mut past: Vec<(usize, u64, Range<usize>, bool)> = Vec::new();
            for (on, start, len, write) in ops {
                let range = start..start + len;
                let mut after = *seen[on].last().unwrap();
                for (id, seq) in waits(&usage, range.clone(), write) {
                    let theirs = seen[id as usize - 1][seq as usize];
                    after = std::array::from_fn(|clock| after[clock].max(theirs[clock]));
                }
                for (other, seq, earlier, wrote) in &past {
                    let conflict = (write || *wrote) && earlier.start < range.end && range.start < earlier.end;
                    prop_assert!(!conflict || after[*other] >= *seq);
                }
                after[on] += 1;
                seen[on].push(after);
                usage.record(&clocks[on], after[on], range.clone(), write, |_| true);
                past.push((on, after[on], range, write));
                prop_assert!(usage.uses.len() <= MAX_USES);
            }
        }
    }
}
