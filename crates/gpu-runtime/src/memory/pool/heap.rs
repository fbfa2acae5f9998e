//! The free ranges of the pool's chunks, with their unfinished uses. It calls no driver.
//!
//! Each chunk records its unfinished uses by byte range, separately from the free list. So splitting or merging free
//! ranges loses no use, and does not make an idle range look busy because its neighbour is.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::chunk_sizes::TIERS;
use crate::order::{Clock, Usage, Use};

/// How many of the best-fitting free ranges are examined for one that needs no wait.
const CANDIDATES: usize = 16;
/// How many of the largest free ranges are searched, if all of those are busy.
const SEARCHED: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::memory) struct ChunkId {
    serial: u64,
    pub(super) size: usize,
}

/// The free range that a request needs.
#[derive(Clone, Copy)]
pub(super) struct Fit {
    pub(super) size: usize,
    /// The block may not come from a larger chunk than this. It is at least `size`.
    pub(super) largest_chunk: usize,
    /// The id of the clock that will use the block, and so need not wait for its own earlier uses. Zero means none.
    pub(super) clock: u64,
}

type ChunkRange = (ChunkId, Range<usize>);

/// `C` is a timeline and `M` is a driver allocation. They are parameters so that the tests need no driver.
pub(super) struct Heap<C, M> {
    chunks: BTreeMap<ChunkId, Chunk<C, M>>,
    /// The largest chunk of each tier. Larger chunks make one more tier.
    tiers: [usize; TIERS],
    /// For each tier, the free ranges by length, chunk and start.
    by_size: [BTreeSet<(usize, ChunkId, usize)>; TIERS + 1],
    /// The end of each free range, by chunk and start.
    by_offset: BTreeMap<(ChunkId, usize), usize>,
    /// The chunks that are entirely free.
    idle: BTreeSet<ChunkId>,
    /// Every range that is handed out starts at a multiple of this.
    alignment: usize,
    /// The bytes at the start of each chunk's memory that are never handed out. A chunk's size does not include them.
    lead: usize,
    next_serial: u64,
    /// The bytes in all the free ranges.
    free: usize,
}

pub(super) struct Chunk<C, M> {
    pub(super) memory: M,
    pub(super) usage: Usage<C>,
}

/// A range that the heap has handed out, with the unfinished uses that it inherits.
pub(super) struct Cut<C, M> {
    pub(super) chunk: ChunkId,
    pub(super) memory: M,
    pub(super) range: Range<usize>,
    pub(super) usage: Usage<C>,
}

impl<C: Clock, M: Copy> Heap<C, M> {
    pub(super) fn new(tiers: [usize; TIERS], alignment: usize) -> Self {
        let (chunks, by_size, by_offset, idle) = Default::default();
        Self {
            chunks,
            tiers,
            by_size,
            by_offset,
            idle,
            alignment,
            lead: 0,
            next_serial: 0,
            free: 0,
        }
    }

    pub(super) fn with_lead(self, lead: usize) -> Self {
        Self { lead, ..self }
    }

    pub(super) fn free_bytes(&self) -> usize {
        self.free
    }

    pub(super) fn largest_free(&self) -> usize {
        self.by_size.iter().filter_map(BTreeSet::last).map(|&(len, ..)| len).max().unwrap_or(0)
    }

    /// Adds a chunk of `size`, and hands out its first `taken` bytes.
    pub(super) fn grow(&mut self, memory: M, size: usize, taken: usize) -> Cut<C, M> {
        let chunk = ChunkId { serial: self.next_serial, size };
        self.next_serial += 1;
        self.chunks.insert(chunk, Chunk { memory, usage: Usage::default() });
        let Range { start, end } = self.whole(chunk);
        self.link(chunk, start + taken..end);
        Cut { chunk, memory, range: start..start + taken, usage: Usage::default() }
    }

    /// Takes the best-fitting range that no other clock is still using.
    pub(super) fn take_ready(&mut self, fit: Fit) -> Option<Cut<C, M>> {
        let is_ready =
            |candidate: &ChunkRange| self.other_uses(candidate, fit.clock).next().is_none();
        let candidate = self.closest_fits(fit).find(is_ready)?;
        self.take(candidate)
    }

    /// Searches further than `take_ready`: it looks for an idle part anywhere within the largest free ranges.
    pub(super) fn search_ready(&mut self, fit: Fit) -> Option<Cut<C, M>> {
        let candidate = self.largest_fits(fit).find_map(|free| self.first_ready_part(free, fit))?;
        self.take(candidate)
    }

    /// The bytes in the ranges that `search_ready` looks at.
    pub(super) fn searched_bytes(&self, fit: Fit) -> usize {
        self.largest_fits(fit).map(|(_, range)| range.len()).sum()
    }

    /// Takes the range that is likely to need the shortest wait.
    pub(super) fn take_busy(&mut self, fit: Fit) -> Option<Cut<C, M>> {
        let lag = |it: &Use<C>| it.seq.saturating_sub(it.clock.finished());
        let longest_lag =
            |candidate: &ChunkRange| self.other_uses(candidate, fit.clock).map(lag).max();
        let candidate = self.closest_fits(fit).min_by_key(longest_lag)?;
        self.take(candidate)
    }

    /// The unfinished operations that keep `take_ready` from taking any of the best-fitting ranges.
    pub(super) fn pending_operations(&self, fit: Fit) -> Vec<(C, u64)> {
        let uses =
            self.closest_fits(fit).flat_map(|candidate| self.other_uses(&candidate, fit.clock));
        uses.map(|it| (it.clock.clone(), it.seq)).collect()
    }

    /// Takes a range back, and merges it with its free neighbours.
    pub(super) fn free(&mut self, id: ChunkId, mut range: Range<usize>, usage: Usage<C>) {
        let Some(chunk) = self.chunks.get_mut(&id) else { return };
        chunk.usage.absorb(usage);
        if let Some(before) =
            self.free_range_at_or_before(id, range.start).filter(|it| it.end == range.start)
        {
            range.start = before.start;
            self.unlink(id, before);
        }
        if let Some(&end) = self.by_offset.get(&(id, range.end)) {
            self.unlink(id, range.end..end);
            range.end = end;
        }
        self.link(id, range);
    }

    /// The chunks that are entirely free.
    pub(super) fn idle(&self) -> impl Iterator<Item = ChunkId> {
        self.idle.iter().copied()
    }

    /// The unfinished uses of the idle chunks.
    pub(super) fn idle_uses(&self) -> impl Iterator<Item = &Use<C>> {
        self.idle().flat_map(|id| self.chunks[&id].usage.conflicts(self.whole(id), true))
    }

    /// Removes the idle chunks whose uses have finished and whose size `picks` accepts, and returns each with its size.
    pub(super) fn remove_finished(&mut self, picks: impl Fn(usize) -> bool) -> Vec<(M, usize)> {
        let is_finished = |id: &ChunkId| !self.chunks[id].usage.is_busy_elsewhere(0);
        let picked: Vec<_> = self.idle().filter(|id| picks(id.size)).filter(is_finished).collect();
        let remove = |id: ChunkId| {
            self.unlink(id, self.whole(id));
            Some((self.chunks.remove(&id)?.memory, id.size))
        };
        picked.into_iter().filter_map(remove).collect()
    }

    pub(super) fn memories(&self) -> impl Iterator<Item = M> {
        self.chunks.values().map(|chunk| chunk.memory)
    }

    /// The free ranges that the block may be cut from, by tier and then by length.
    fn fits(&self, fit: Fit) -> impl DoubleEndedIterator<Item = ChunkRange> {
        let first = ChunkId { serial: 0, size: 0 };
        let lengths = (fit.size, first, 0)..(fit.largest_chunk.saturating_add(1), first, 0);
        self.by_size[..=self.tier(fit.largest_chunk)]
            .iter()
            .flat_map(move |tier| tier.range(lengths.clone()))
            .filter(move |(_, chunk, _)| chunk.size <= fit.largest_chunk)
            .map(|&(len, chunk, start)| (chunk, start..start + len))
    }

    /// The candidates for a block: both ends of each of the smallest free ranges that can hold it.
    fn closest_fits(&self, fit: Fit) -> impl Iterator<Item = ChunkRange> {
        self.fits(fit).take(CANDIDATES).flat_map(move |(chunk, Range { start, end })| {
            [(chunk, start..start + fit.size), (chunk, end - fit.size..end)]
        })
    }

    fn largest_fits(&self, fit: Fit) -> impl Iterator<Item = ChunkRange> {
        self.fits(fit).rev().take(SEARCHED)
    }

    fn first_ready_part(&self, (chunk, free): ChunkRange, fit: Fit) -> Option<ChunkRange> {
        let mut start = free.start;
        while start + fit.size <= free.end {
            let candidate = (chunk, start..start + fit.size);
            match self.other_uses(&candidate, fit.clock).map(|it| it.range.end).max() {
                Some(end) => start = end.next_multiple_of(self.alignment),
                None => return Some(candidate),
            }
        }
        None
    }

    /// The unfinished uses of the range by any clock but `clock`.
    fn other_uses<'a>(
        &'a self,
        (chunk, range): &ChunkRange,
        clock: u64,
    ) -> impl Iterator<Item = &'a Use<C>> + use<'a, C, M> {
        let uses = self.chunks[chunk].usage.conflicts(range.clone(), true);
        uses.filter(move |it| it.clock.id() != clock)
    }

    fn whole(&self, id: ChunkId) -> Range<usize> {
        self.lead..self.lead + id.size
    }

    fn tier(&self, chunk_size: usize) -> usize {
        self.tiers.partition_point(|&largest| largest < chunk_size)
    }

    fn take(&mut self, (id, range): ChunkRange) -> Option<Cut<C, M>> {
        let around = self.free_range_at_or_before(id, range.start)?;
        self.unlink(id, around.clone());
        self.link(id, around.start..range.start);
        self.link(id, range.end..around.end);
        let chunk = self.chunks.get_mut(&id)?;
        Some(Cut {
            chunk: id,
            memory: chunk.memory,
            usage: chunk.usage.extract(range.clone()),
            range,
        })
    }

    fn free_range_at_or_before(&self, id: ChunkId, offset: usize) -> Option<Range<usize>> {
        self.by_offset
            .range((id, 0)..=(id, offset))
            .next_back()
            .map(|(&(_, start), &end)| start..end)
    }

    /// Adds a range to the free list.
    fn link(&mut self, id: ChunkId, range: Range<usize>) {
        if !range.is_empty() {
            self.free += range.len();
            self.idle.extend((range.len() == id.size).then_some(id));
            self.by_size[self.tier(id.size)].insert((range.len(), id, range.start));
            self.by_offset.insert((id, range.start), range.end);
        }
    }

    /// Removes a range from the free list.
    fn unlink(&mut self, id: ChunkId, range: Range<usize>) {
        self.free -= range.len();
        if range.len() == id.size {
            self.idle.remove(&id);
        }
        self.by_size[self.tier(id.size)].remove(&(range.len(), id, range.start));
        self.by_offset.remove(&(id, range.start));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::order::TestClock;

    fn heap() -> Heap<TestClock, ()> {
        Heap::new([10, 100, 1000], 1)
    }

    fn fit(size: usize, clock: u64) -> Fit {
        Fit { size, largest_chunk: usize::MAX, clock }
    }

    #[test]
    fn a_busy_range_does_not_spoil_the_clean_one_that_it_joins() {
        let a = TestClock::new(1);
        let mut heap = heap();
        let mut cut = heap.grow((), 100, 10);
        cut.usage.record(&a, 1, 0..10, true, |_| true);
        heap.free(cut.chunk, cut.range, cut.usage);
        assert!(heap.take_ready(fit(95, 2)).is_none() && heap.remove_finished(|_| true).is_empty());
        assert_eq!(heap.take_ready(fit(90, 2)).unwrap().range, 10..100);
        assert_eq!(heap.take_ready(fit(10, 1)).unwrap().range, 0..10);
    }

    #[test]
    fn a_search_finds_the_clean_middle_of_a_range_with_busy_ends() {
        let a = TestClock::new(1);
        let mut heap = Heap::new([10, 100, 1000], 8);
        let mut cut = heap.grow((), 96, 96);
        [0..3, 90..96].into_iter().for_each(|end| cut.usage.record(&a, 1, end, true, |_| true));
        heap.free(cut.chunk, cut.range, cut.usage);
        assert!(heap.take_ready(fit(80, 2)).is_none() && heap.search_ready(fit(88, 2)).is_none());
        assert_eq!(heap.search_ready(fit(80, 2)).unwrap().range, 8..88);
    }

    #[test]
    fn a_block_is_not_cut_from_too_large_a_chunk() {
        let mut heap = heap();
        heap.grow((), 50, 45);
        assert!(heap.take_busy(Fit { largest_chunk: 49, ..fit(5, 1) }).is_none());
        assert!(heap.take_ready(Fit { largest_chunk: 50, ..fit(5, 1) }).is_some());
    }

    proptest! {
        /// The model holds, for each byte, whether it is handed out and each clock's last use.
        #[test]
        fn cuts_are_disjoint_and_inherit_every_unfinished_use(
            ops in prop::collection::vec((0..3usize, 1..24usize, any::<bool>(), any::<usize>()), 1..500),
        ) {
            const SIZE: usize = 1024;
            let clocks = [1, 2, 3].map(TestClock::new);
            let mut heap = heap();
            heap.grow((), SIZE, 0);
            let mut live = Vec::new();
            let mut taken = [false; SIZE];
            let mut last_use = [[0; 3]; SIZE];
            for (seq, (on, size, take, pick)) in (1..).zip(ops) {
                let id = clocks[on].id();
                if pick % 50 == 0 {
                    clocks[on].1.set(seq - 1);
                }
                if !take && !live.is_empty() {
                    let cut: Cut<_, _> = live.swap_remove(pick % live.len());
                    taken[cut.range.clone()].fill(false);
                    heap.free(cut.chunk, cut.range, cut.usage);
                    continue;
                }
                let ready = heap.take_ready(fit(size, id)).or_else(|| heap.search_ready(fit(size, id)));
                prop_assert!(ready.as_ref().is_none_or(|cut| !cut.usage.is_busy_elsewhere(id)));
                let Some(mut cut) = ready.or_else(|| heap.take_busy(fit(size, id))) else { continue };
                for byte in cut.range.clone() {
                    prop_assert!(!std::mem::replace(&mut taken[byte], true));
                    for (clock, &used) in clocks.iter().zip(&last_use[byte]) {
                        let mut known = cut.usage.conflicts(byte..byte + 1, true);
                        let inherited = known.any(|it| it.clock.id() == clock.id() && it.seq >= used);
                        prop_assert!(used <= clock.finished() || inherited);
                    }
                    last_use[byte][on] = seq;
                }
                cut.usage.record(&clocks[on], seq, cut.range.clone(), false, |_| true);
                live.push(cut);
            }
            live.into_iter().for_each(|cut| heap.free(cut.chunk, cut.range, cut.usage));
            prop_assert_eq!((heap.free_bytes(), heap.idle().count()), (SIZE, 1));
        }
    }
}
