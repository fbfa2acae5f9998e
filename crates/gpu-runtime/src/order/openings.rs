//! The ranges of a block that guards and loans have open. This is bookkeeping: it calls no driver.

use std::ops::Range;

use iset::IntervalMap;

/// A range that the host, or a library outside the streams, has open.
#[derive(Clone, Debug)]
pub(crate) struct Opening {
    pub(crate) range: Range<usize>,
    /// Whether even a read conflicts with it.
    pub(crate) exclusive: bool,
    /// Whether it is a loan. The borrow checker keeps guards from conflicting with each other, but not with loans.
    pub(crate) loan: bool,
    /// Whether it is mapped coarse-grained SVM, which keeps the device out of the whole allocation.
    pub(crate) mapped: bool,
}

/// Each call takes a time that is logarithmic in the number of openings.
#[derive(Debug, Default)]
pub(super) struct Openings {
    guards: Ranges,
    loans: Ranges,
    mapped: usize,
}

/// How often each range is open.
#[derive(Debug, Default)]
struct Ranges {
    shared: IntervalMap<usize, usize>,
    exclusive: IntervalMap<usize, usize>,
}

impl Openings {
    /// Returns `false`, with nothing opened, on a conflict with another opening.
    pub(super) fn open(&mut self, new: &Opening) -> bool {
        if self.loans.conflicts(&new.range, new.exclusive)
            || (new.loan && self.guards.conflicts(&new.range, new.exclusive))
        {
            return false;
        }
        *self.counts_of(new).entry(new.range.clone()).or_default() += 1;
        self.mapped += usize::from(new.mapped);
        true
    }

    pub(super) fn close(&mut self, opening: &Opening) {
        let counts = self.counts_of(opening);
        match counts.get_mut(opening.range.clone()) {
            Some(1) => _ = counts.remove(opening.range.clone()),
            Some(count) => *count -= 1,
            None => return,
        }
        self.mapped -= usize::from(opening.mapped);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.guards.is_empty() && self.loans.is_empty()
    }

    /// Whether a read or a write of `range` by the device conflicts with any.
    pub(super) fn conflicts_with_device(&self, range: &Range<usize>, write: bool) -> bool {
        self.mapped > 0 || self.guards.conflicts(range, write) || self.loans.conflicts(range, write)
    }

    /// Whether a read or a write of `range` conflicts with a loan.
    pub(super) fn is_lent(&self, range: &Range<usize>, write: bool) -> bool {
        self.loans.conflicts(range, write)
    }

    fn counts_of(&mut self, opening: &Opening) -> &mut IntervalMap<usize, usize> {
        let ranges = if opening.loan { &mut self.loans } else { &mut self.guards };
        if opening.exclusive { &mut ranges.exclusive } else { &mut ranges.shared }
    }
}

impl Ranges {
    fn is_empty(&self) -> bool {
        self.shared.is_empty() && self.exclusive.is_empty()
    }

    fn conflicts(&self, range: &Range<usize>, write: bool) -> bool {
        self.exclusive.has_overlap(range.clone())
            || (write && self.shared.has_overlap(range.clone()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn it_agrees_with_a_plain_list(
            ops in prop::collection::vec((0..200usize, 1..12usize, any::<[bool; 2]>(), any::<usize>()), 1..400),
        ) {
            let (mut openings, mut list) = (Openings::default(), Vec::<Opening>::new());
            for (start, len, [exclusive, loan], pick) in ops {
                let new = Opening { range: start..start + len, exclusive, loan, mapped: pick % 97 == 0 };
                let conflicts = |it: &&Opening| (exclusive || it.exclusive) && it.range.start < new.range.end && start < it.range.end;
                let conflicting: Vec<_> = list.iter().filter(conflicts).collect();
                prop_assert_eq!(
                    openings.conflicts_with_device(&new.range, exclusive),
                    !conflicting.is_empty() || list.iter().any(|it| it.mapped)
                );
                let is_free = !conflicting.iter().any(|it| it.loan || loan);
                prop_assert_eq!(openings.open(&new), is_free);
                list.extend(is_free.then_some(new));
                if pick % 3 == 1 {
                    openings.close(&list.swap_remove(pick % list.len()));
                }
                prop_assert_eq!(openings.is_empty(), list.is_empty());
            }
        }
    }
}
