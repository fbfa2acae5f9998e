//! The uses of memory that very many streams are using, indexed by range.
//!
//! Uses by different streams cannot be merged, so a list of them would make each operation slower as streams are added.

use std::ops::Range;

use iset::IntervalMap;

use super::SweepSchedule;
use super::usage::{Clock, Use, UseList, merge_neighbours};

/// A shorter index is never swept.
const SHORTEST_SWEPT: usize = 256;

/// A byte offset and a clock's id, so that two clocks' uses of the same range have different keys.
type Point = (usize, u64);

/// Reads and writes are kept apart, so that a read never looks at other reads.
#[derive(Debug)]
pub(super) struct UseIndex<C> {
    reads: IntervalMap<Point, Use<C>>,
    writes: IntervalMap<Point, Use<C>>,
    sweeps: SweepSchedule,
}

impl<C> Default for UseIndex<C> {
    fn default() -> Self {
        Self { reads: IntervalMap::new(), writes: IntervalMap::new(), sweeps: Default::default() }
    }
}

impl<C: Clock> UseIndex<C> {
    pub(super) fn len(&self) -> usize {
        self.reads.len() + self.writes.len()
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Use<C>> {
        self.reads.unsorted_values().chain(self.writes.unsorted_values())
    }

    /// The writes that overlap `range`, and if `reads_too` the reads. It is boxed to keep the caller's iterator small.
    #[cold]
    pub(super) fn overlapping(
        &self,
        range: &Range<usize>,
        reads_too: bool,
    ) -> Box<dyn Iterator<Item = &Use<C>> + '_> {
        let query = key(range, 0);
        let reads = reads_too.then(|| self.reads.values(query.clone()));
        Box::new(self.writes.values(query).chain(reads.into_iter().flatten()))
    }

    /// Removes and returns the [`overlapping`](Self::overlapping) uses that `picks` accepts.
    #[cold]
    pub(super) fn remove(
        &mut self,
        range: &Range<usize>,
        reads_too: bool,
        picks: impl Fn(&Use<C>) -> bool,
    ) -> Vec<Use<C>> {
        let picked: Vec<_> =
            self.overlapping(range, reads_too).filter(|it| picks(it)).cloned().collect();
        for it in &picked {
            self.tree(it.write).remove(key(&it.range, it.clock.id()));
        }
        picked
    }

    /// Adds uses. Whenever the index has doubled, it drops the finished ones, and merges each clock's uses into one
    /// read and one write.
    #[cold]
    pub(super) fn extend(&mut self, uses: UseList<C>) {
        uses.into_iter().for_each(|it| self.insert(it));
        if self.sweeps.is_due(self.len(), SHORTEST_SWEPT) {
            let mut pending: UseList<C> =
                self.all().filter(|it| it.is_pending()).cloned().collect();
            merge_neighbours(&mut pending, |_| usize::MAX);
            *self = Self::default();
            self.sweeps.swept(pending.len());
            pending.into_iter().for_each(|it| self.insert(it));
        }
    }

    fn insert(&mut self, new: Use<C>) {
        let seq = new.seq;
        let kept = self.tree(new.write).entry(key(&new.range, new.clock.id())).or_insert(new);
        kept.seq = kept.seq.max(seq);
    }

    fn tree(&mut self, write: bool) -> &mut IntervalMap<Point, Use<C>> {
        if write { &mut self.writes } else { &mut self.reads }
    }
}

/// A stored key overlaps `key(range, 0)` exactly if its bytes overlap `range`.
fn key(range: &Range<usize>, id: u64) -> Range<Point> {
    (range.start, id)..(range.end, 0)
}
