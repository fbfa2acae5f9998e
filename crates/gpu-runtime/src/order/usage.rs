//! The unfinished uses of a block or a chunk, by byte range. This is bookkeeping: it calls no driver.

use std::ops::Range;

use smallvec::SmallVec;

use super::host_uses::{HostUse, HostUses};
use super::use_index::UseIndex;

/// Beyond this many uses, neighbouring ones are merged. That may add waits, but never loses one.
const MAX_USES: usize = 64;
/// If merging leaves more than this many, they mostly belong to different clocks, and move to an index.
const MAX_USES_AFTER_MERGING: usize = 48;

/// A sequence of numbered operations that finish in order. It is a stream's timeline, except in the tests.
pub(crate) trait Clock: Clone {
    /// Never zero, and never reused.
    fn id(&self) -> u64;
    /// Every operation up to this one is known to have finished.
    fn finished(&self) -> u64;
}

/// A read or a write of a range by operation `seq` of a clock.
#[derive(Clone, Debug)]
pub(crate) struct Use<C> {
    pub(crate) clock: C,
    pub(crate) seq: u64,
    pub(crate) range: Range<usize>,
    pub(super) write: bool,
}

pub(super) type UseList<C> = SmallVec<[Use<C>; 2]>;

/// Records, for each byte, the last write and each clock's last read since that write. Finished uses are dropped.
#[derive(Debug)]
pub(crate) struct Usage<C> {
    uses: UseList<C>,
    /// Older uses, if there have been too many clocks for the list.
    index: Option<Box<UseIndex<C>>>,
    /// The id of the first clock that used the block's current buffer, or zero.
    first_user: u64,
    /// Whether a second clock has used the current buffer.
    multi_stream: bool,
    /// The open guards and loans, if there are any.
    on_host: Option<Box<HostUses>>,
}

impl<C> Default for Usage<C> {
    fn default() -> Self {
        Self {
            uses: SmallVec::new(),
            index: None,
            first_user: 0,
            multi_stream: false,
            on_host: None,
        }
    }
}

impl<C: Clock> Use<C> {
    #[inline]
    pub(super) fn is_pending(&self) -> bool {
        self.seq > self.clock.finished()
    }

    #[inline]
    fn overlaps(&self, range: &Range<usize>) -> bool {
        self.range.start < range.end && range.start < self.range.end
    }

    /// The parts of the use before and after `range`, which it must overlap.
    fn outside(self, range: &Range<usize>) -> impl Iterator<Item = Self> {
        let parts = [self.range.start..range.start, range.end..self.range.end];
        parts
            .into_iter()
            .filter(|it| !it.is_empty())
            .map(move |range| Self { range, ..self.clone() })
    }
}

impl<C: Clock> Usage<C> {
    /// The unfinished uses that a read or a write of `range`, which is not empty, must come after.
    #[inline]
    pub(crate) fn conflicts(
        &self,
        range: Range<usize>,
        write: bool,
    ) -> impl Iterator<Item = &Use<C>> {
        let indexed = self.index.as_ref().map(|index| index.overlapping(&range, write));
        let listed = self.uses.iter().filter(move |it| (write || it.write) && it.overlaps(&range));
        listed.chain(indexed.into_iter().flatten()).filter(|it| it.is_pending())
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.uses.is_empty() && !self.is_indexed()
    }

    /// Whether so many clocks have used the memory that there is an index.
    #[inline]
    pub(super) fn is_indexed(&self) -> bool {
        self.index.is_some()
    }

    /// The fast path of a submit. If operation `seq` of clock `id` repeats that clock's last use, and nothing else uses
    /// the memory, this updates the use's sequence number and returns `true`.
    #[inline]
    pub(crate) fn renew(&mut self, id: u64, seq: u64, range: &Range<usize>, write: bool) -> bool {
        let is_same_range = |it: &Use<C>| it.range == *range && it.clock.id() == id;
        if self.multi_stream || self.first_user != id || self.on_host.is_some() || self.is_indexed()
        {
            return false;
        }
        let repeated = match &mut self.uses[..] {
            [last] => last,
            [first, last] if is_same_range(first) && !write => last,
            _ => return false,
        };
        let renews = is_same_range(repeated) && repeated.write == write;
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
        let is_busy = |it: &Use<C>| it.clock.id() != id && it.is_pending();
        self.uses.iter().any(is_busy) || self.index.as_ref().is_some_and(|it| it.all().any(is_busy))
    }

    /// Returns `false`, with nothing opened, if `new` conflicts with another host use.
    pub(crate) fn open_on_host(&mut self, new: &HostUse) -> bool {
        self.on_host.get_or_insert_default().open(new)
    }

    pub(crate) fn close_on_host(&mut self, host_use: &HostUse) {
        self.on_host.iter_mut().for_each(|it| it.close(host_use));
        self.on_host.take_if(|it| it.is_empty());
    }

    #[inline]
    pub(crate) fn is_open_on_host(&self) -> bool {
        self.on_host.is_some()
    }

    /// Whether a read or a write of `range` by the device conflicts with what the host has open.
    #[inline]
    pub(super) fn conflicts_with_host(&self, range: &Range<usize>, write: bool) -> bool {
        self.on_host.as_ref().is_some_and(|it| it.conflicts_with_device(range, write))
    }

    /// Whether a read or a write of `range` conflicts with a loan.
    pub(super) fn is_lent(&self, range: &Range<usize>, write: bool) -> bool {
        self.on_host.as_ref().is_some_and(|it| it.is_lent(range, write))
    }

    /// Whether more than one clock has used the block's current buffer.
    #[inline]
    pub(crate) fn is_multi_stream(&self) -> bool {
        self.multi_stream
    }

    /// Forgets which clocks used the buffer that is being freed. The uses stay, for the next buffer to inherit.
    #[inline]
    pub(crate) fn reset_for_reuse(&mut self) {
        self.first_user = 0;
        self.multi_stream = false;
    }

    /// Records operation `seq` of `clock`, and removes the uses that it supersedes: whoever waits for this operation
    /// need not also wait for those. A read supersedes the same clock's earlier reads. A write supersedes all the same
    /// clock's uses, and the other clocks' uses that `has_waited_for` accepts.
    #[inline]
    pub(crate) fn record(
        &mut self,
        clock: &C,
        seq: u64,
        range: Range<usize>,
        write: bool,
        has_waited_for: impl Fn(&Use<C>) -> bool,
    ) {
        let id = clock.id();
        if self.first_user == 0 {
            self.first_user = id;
        }
        self.multi_stream |= self.first_user != id;

        let same = |it: &Use<C>| it.write == write && it.range == range && it.clock.id() == id;
        let renewed = self.uses.iter_mut().find(|it| same(it)).map(|it| it.seq = seq).is_some();
        // A repeated read supersedes no pending use, and nor does a repeated write that is the only use.
        if !renewed || (write && self.uses.len() > 1) || self.is_indexed() {
            self.supersede(Use { clock, seq, range, write }, renewed, has_waited_for);
        }
    }

    #[inline(never)]
    fn supersede(&mut self, new: Use<&C>, renewed: bool, has_waited_for: impl Fn(&Use<C>) -> bool) {
        let Use { clock, seq, range, write } = new;
        let id = clock.id();
        let same = |it: &Use<C>| it.write == write && it.range == range && it.clock.id() == id;
        self.cut(&range, write, |it| match (it.clock.id() == id, write) {
            (true, _) => !same(it) && (write || !it.write),
            (false, true) => has_waited_for(it),
            (false, false) => false,
        });
        if !renewed {
            self.uses.push(Use { clock: clock.clone(), seq, range, write });
        }
        self.bound();
    }

    /// Takes over the uses of a block that returns to this chunk.
    #[inline]
    pub(crate) fn absorb(&mut self, other: &Self) {
        if other.is_empty() {
            return;
        }
        self.uses.extend(other.uses.iter().filter(|it| it.is_pending()).cloned());
        if let Some(index) = &other.index {
            self.uses.extend(index.all().filter(|it| it.is_pending()).cloned());
        }
        self.bound();
    }

    /// Removes and returns the uses of `range`, for a block that is cut from this chunk.
    #[inline]
    pub(crate) fn extract(&mut self, range: Range<usize>) -> Self {
        if self.is_empty() {
            return Self::default();
        }
        let clipped = |it: &Use<C>| Use {
            range: it.range.start.max(range.start)..it.range.end.min(range.end),
            ..it.clone()
        };
        let uses = self.conflicts(range.clone(), true).map(clipped).collect();
        let mut extracted = Self { uses, ..Self::default() };
        extracted.bound();
        self.cut(&range, true, |_| true);
        self.bound();
        extracted
    }

    /// Drops finished uses, and removes `range` from the uses that `applies` accepts. In the index it looks only at
    /// the uses that conflict with a read or a write of `range`.
    fn cut(&mut self, range: &Range<usize>, write: bool, applies: impl Fn(&Use<C>) -> bool) {
        let mut rest = UseList::new();
        self.uses.retain(|it| {
            if !it.is_pending() {
                return false;
            }
            if it.overlaps(range) && applies(it) {
                if it.range.end > range.end {
                    rest.push(Use { range: range.end..it.range.end, ..it.clone() });
                }
                it.range.end = range.start;
            }
            !it.range.is_empty()
        });
        if let Some(index) = &mut self.index {
            let removed = index.remove(range, write, |it| !it.is_pending() || applies(it));
            rest.extend(
                removed.into_iter().filter(Use::is_pending).flat_map(|it| it.outside(range)),
            );
            self.index.take_if(|index| index.len() == 0);
        }
        self.uses.extend(rest);
    }

    /// Keeps the list short. It merges the closer half of the neighbouring pairs, and if that is not enough, it moves the
    /// list to the index.
    fn bound(&mut self) {
        if self.uses.len() <= MAX_USES {
            return;
        }
        self.uses.retain(|it| it.is_pending());
        merge_neighbours(&mut self.uses, |gaps| gaps[gaps.len() / 2]);
        if self.uses.len() > MAX_USES_AFTER_MERGING {
            self.index.get_or_insert_default().extend(std::mem::take(&mut self.uses));
        }
    }
}

/// Merges neighbouring reads, and neighbouring writes, of the same clock. `widest` is given the sorted gaps between such
/// neighbours, and returns the widest gap to merge across.
pub(super) fn merge_neighbours<C: Clock>(
    uses: &mut UseList<C>,
    widest: impl FnOnce(&[usize]) -> usize,
) {
    uses.sort_unstable_by_key(|it| (it.clock.id(), it.write, it.range.start));
    let gap = |left: &Use<C>, right: &Use<C>| {
        let alike = left.clock.id() == right.clock.id() && left.write == right.write;
        alike.then(|| right.range.start.saturating_sub(left.range.end))
    };
    let mut gaps: Vec<usize> = uses.windows(2).filter_map(|pair| gap(&pair[0], &pair[1])).collect();
    if gaps.is_empty() {
        return;
    }
    gaps.sort_unstable();
    let widest = widest(&gaps);
    uses.dedup_by(|right, left| {
        let merge = gap(left, right).is_some_and(|gap| gap <= widest);
        if merge {
            left.range.end = left.range.end.max(right.range.end);
            left.seq = left.seq.max(right.seq);
        }
        merge
    });
}

#[cfg(test)]
pub(crate) mod tests;
