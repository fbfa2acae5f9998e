//! The ranges of a block that guards and loans have open. This is bookkeeping: it calls no driver.

use std::ops::Range;

use iset::IntervalMap;

/// A range that the host has open through a guard, or another library through a loan.
#[derive(Clone, Debug)]
pub(crate) struct HostUse {
    pub(crate) range: Range<usize>,
    /// Whether even a read conflicts with it.
    pub(crate) exclusive: bool,
    /// Whether it is a loan. Borrows keep guards from conflicting with each other, so only loans need checking.
    pub(crate) loan: bool,
    /// Whether it is mapped coarse-grained SVM, in which case the device may use no part of the allocation.
    pub(crate) mapped: bool,
}

/// The open guards and loans of one block. Each method takes time logarithmic in their number.
#[derive(Debug, Default)]
pub(super) struct HostUses {
    guards: Ranges,
    loans: Ranges,
    /// How many of them are [mapped](HostUse::mapped).
    mapped: usize,
}

/// How many times each range is open.
#[derive(Debug, Default)]
struct Ranges {
    shared: IntervalMap<usize, usize>,
    exclusive: IntervalMap<usize, usize>,
}

impl HostUses {
    /// Returns `false`, with nothing opened, if `new` conflicts with another host use.
    pub(super) fn open(&mut self, new: &HostUse) -> bool {
        if self.loans.conflicts(&new.range, new.exclusive)
            || (new.loan && self.guards.conflicts(&new.range, new.exclusive))
        {
            return false;
        }
        *self.counts_of(new).entry(new.range.clone()).or_default() += 1;
        self.mapped += usize::from(new.mapped);
        true
    }

    pub(super) fn close(&mut self, host_use: &HostUse) {
        let counts = self.counts_of(host_use);
        match counts.get_mut(host_use.range.clone()) {
            Some(1) => _ = counts.remove(host_use.range.clone()),
            Some(count) => *count -= 1,
            None => return,
        }
        self.mapped -= usize::from(host_use.mapped);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.guards.is_empty() && self.loans.is_empty()
    }

    /// Whether a read or a write of `range` by the device conflicts with a guard or a loan.
    pub(super) fn conflicts_with_device(&self, range: &Range<usize>, write: bool) -> bool {
        self.mapped > 0 || self.guards.conflicts(range, write) || self.loans.conflicts(range, write)
    }

    /// Whether a read or a write of `range` conflicts with a loan.
    pub(super) fn is_lent(&self, range: &Range<usize>, write: bool) -> bool {
        self.loans.conflicts(range, write)
    }

    fn counts_of(&mut self, host_use: &HostUse) -> &mut IntervalMap<usize, usize> {
        let ranges = if host_use.loan { &mut self.loans } else { &mut self.guards };
        if host_use.exclusive { &mut ranges.exclusive } else { &mut ranges.shared }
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
            let mut host_uses = HostUses::default();
            let mut list = Vec::<HostUse>::new();
            for (start, len, [exclusive, loan], pick) in ops {
                let new = HostUse { range: start..start + len, exclusive, loan, mapped: pick % 97 == 0 };
                let overlaps = |it: &HostUse| it.range.start < new.range.end && start < it.range.end;
                let conflicts = |it: &&HostUse| (exclusive || it.exclusive) && overlaps(it);
                let conflicting: Vec<_> = list.iter().filter(conflicts).collect();
                prop_assert_eq!(
                    host_uses.conflicts_with_device(&new.range, exclusive),
                    !conflicting.is_empty() || list.iter().any(|it| it.mapped)
                );
                let is_free = !conflicting.iter().any(|it| it.loan || loan);
                prop_assert_eq!(host_uses.open(&new), is_free);
                list.extend(is_free.then_some(new));
                if pick % 3 == 1 {
                    host_uses.close(&list.swap_remove(pick % list.len()));
                }
                prop_assert_eq!(host_uses.is_empty(), list.is_empty());
            }
        }
    }
}
