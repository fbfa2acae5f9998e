//! The free ranges of the pool's chunks, with their unfinished uses. It calls no driver.
//!
//! Uses are kept by byte range for each chunk, apart from the free list, so they survive every split
//! and merge without spreading to clean neighbours.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::order::{Clock, Usage};

/// How many free ranges are looked at for one that needs no wait.
const CANDIDATES: usize = 16;

pub(super) type ChunkId = u64;

/// Chunks that each stand for an `M`.
pub(super) struct Heap<C, M> {
    chunks: BTreeMap<ChunkId, Chunk<C, M>>,
    by_size: BTreeSet<(usize, ChunkId, usize)>,
    by_place: BTreeMap<(ChunkId, usize), usize>,
    next_id: ChunkId,
    free: usize,
}

pub(super) struct Chunk<C, M> {
    pub(super) memory: M,
    pub(super) size: usize,
    pub(super) usage: Usage<C>,
}

/// A range that has been handed out.
pub(super) struct Piece<C, M> {
    pub(super) chunk: ChunkId,
    pub(super) memory: M,
    pub(super) range: Range<usize>,
    pub(super) usage: Usage<C>,
}

impl<C, M> Default for Heap<C, M> {
    fn default() -> Self {
        let (chunks, by_size, by_place) = Default::default();
        Self { chunks, by_size, by_place, next_id: 0, free: 0 }
    }
}

impl<C: Clock, M: Copy> Heap<C, M> {
    pub(super) fn free_bytes(&self) -> usize {
        self.free
    }

    pub(super) fn largest_free(&self) -> usize {
        self.by_size.last().map_or(0, |&(len, ..)| len)
    }

    /// Adds a chunk of `size`, and hands out its first `taken` bytes.
    pub(super) fn grow(&mut self, memory: M, size: usize, taken: usize) -> Piece<C, M> {
        let chunk = self.next_id;
        self.next_id += 1;
        self.chunks.insert(chunk, Chunk { memory, size, usage: Usage::default() });
        self.link(chunk, taken..size);
        Piece { chunk, memory, range: 0..taken, usage: Usage::default() }
    }

    /// The best fit that clock `id` can use without waiting for another.
    pub(super) fn take_ready(&mut self, size: usize, id: u64) -> Option<Piece<C, M>> {
        let place = self.places(size).find(|place| self.blockers(place, id).next().is_none())?;
        self.take(place)
    }

    /// The fit that is likely to need the shortest wait.
    pub(super) fn take_busy(&mut self, size: usize, id: u64) -> Option<Piece<C, M>> {
        let lag = |(clock, seq): (&C, u64)| seq.saturating_sub(clock.finished());
        let place =
            self.places(size).min_by_key(|place| self.blockers(place, id).map(lag).max())?;
        self.take(place)
    }

    /// The operations that keep `take_ready` from the ranges that fit.
    pub(super) fn all_blockers(&self, size: usize, id: u64) -> Vec<(C, u64)> {
        let blockers = self.places(size).flat_map(|place| self.blockers(&place, id));
        blockers.map(|(clock, seq)| (clock.clone(), seq)).collect()
    }

    pub(super) fn give(&mut self, id: ChunkId, mut range: Range<usize>, usage: Usage<C>) {
        let Some(chunk) = self.chunks.get_mut(&id) else { return };
        chunk.usage.absorb(usage);
        if let Some(before) =
            self.free_range_at_or_before(id, range.start).filter(|it| it.end == range.start)
        {
            range.start = before.start;
            self.unlink(id, before);
        }
        if let Some(&end) = self.by_place.get(&(id, range.end)) {
            self.unlink(id, range.end..end);
            range.end = end;
        }
        self.link(id, range);
    }

    /// The chunks of which nothing is handed out.
    pub(super) fn idle(&self) -> impl Iterator<Item = (ChunkId, &Chunk<C, M>)> {
        let whole = |(id, chunk): &(ChunkId, &Chunk<C, M>)| {
            self.by_place.get(&(*id, 0)) == Some(&chunk.size)
        };
        self.chunks.iter().map(|(&id, chunk)| (id, chunk)).filter(whole)
    }

    /// Removes the idle chunks whose uses have finished.
    pub(super) fn remove_finished(&mut self) -> Vec<Chunk<C, M>> {
        let finished = self.idle().filter(|(_, chunk)| !chunk.usage.is_busy_elsewhere(0));
        let finished: Vec<_> = finished.map(|(id, chunk)| (id, chunk.size)).collect();
        let remove = |(id, size)| {
            self.unlink(id, 0..size);
            self.chunks.remove(&id)
        };
        finished.into_iter().filter_map(remove).collect()
    }

    pub(super) fn memories(&self) -> impl Iterator<Item = M> {
        self.chunks.values().map(|chunk| chunk.memory)
    }

    /// Both ends of the smallest free ranges that fit.
    fn places(&self, size: usize) -> impl Iterator<Item = (ChunkId, Range<usize>)> {
        self.by_size.range((size, 0, 0)..).take(CANDIDATES).flat_map(move |&(len, chunk, start)| {
            [(chunk, start..start + size), (chunk, start + len - size..start + len)]
        })
    }

    fn blockers<'a>(
        &'a self,
        (chunk, range): &(ChunkId, Range<usize>),
        id: u64,
    ) -> impl Iterator<Item = (&'a C, u64)> + use<'a, C, M> {
        let uses = self.chunks[chunk].usage.conflicts(range.clone(), true);
        uses.filter(move |it| it.clock.id() != id).map(|it| (&it.clock, it.seq))
    }

    fn take(&mut self, (id, range): (ChunkId, Range<usize>)) -> Option<Piece<C, M>> {
        let around = self.free_range_at_or_before(id, range.start)?;
        self.unlink(id, around.clone());
        self.link(id, around.start..range.start);
        self.link(id, range.end..around.end);
        let chunk = self.chunks.get_mut(&id)?;
        Some(Piece {
            chunk: id,
            memory: chunk.memory,
            usage: chunk.usage.extract(range.clone()),
            range,
        })
    }

    fn free_range_at_or_before(&self, id: ChunkId, offset: usize) -> Option<Range<usize>> {
        self.by_place
            .range((id, 0)..=(id, offset))
            .next_back()
            .map(|(&(_, start), &end)| start..end)
    }

    fn link(&mut self, id: ChunkId, range: Range<usize>) {
        if !range.is_empty() {
            self.free += range.len();
            self.by_size.insert((range.len(), id, range.start));
            self.by_place.insert((id, range.start), range.end);
        }
    }

    fn unlink(&mut self, id: ChunkId, range: Range<usize>) {
        self.free -= range.len();
        self.by_size.remove(&(range.len(), id, range.start));
        self.by_place.remove(&(id, range.start));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::order::TestClock;

    #[test]
    fn a_busy_range_does_not_spoil_the_clean_one_that_it_joins() {
        let (a, mut heap) = (TestClock::new(1), Heap::default());
        let mut piece = heap.grow((), 100, 10);
        piece.usage.record(&a, 1, 0..10, true, |_| true);
        heap.give(piece.chunk, piece.range, piece.usage);
        assert!(heap.take_ready(95, 2).is_none() && heap.remove_finished().is_empty());
        assert_eq!(heap.take_ready(90, 2).unwrap().range, 10..100);
        assert_eq!(heap.take_ready(10, 1).unwrap().range, 0..10);
    }

    proptest! {
        /// The model holds, for each byte, whether it is handed out and each clock's last use.
        #[test]
        fn pieces_are_disjoint_and_inherit_every_unfinished_use(
            ops in prop::collection::vec((0..3usize, 1..24usize, any::<bool>(), any::<usize>()), 1..500),
        ) {
            const SIZE: usize = 1024;
            let clocks = [1, 2, 3].map(TestClock::new);
            let mut heap = Heap::<TestClock, ()>::default();
            heap.grow((), SIZE, 0);
            let mut live = Vec::new();
            let (mut taken, mut last_use) = ([false; SIZE], [[0; 3]; SIZE]);
            for (seq, (on, size, take, pick)) in (1..).zip(ops) {
                let id = clocks[on].id();
                if pick % 50 == 0 {
                    clocks[on].1.set(seq - 1);
                }
                if !take && !live.is_empty() {
                    let piece: Piece<_, _> = live.swap_remove(pick % live.len());
                    taken[piece.range.clone()].fill(false);
                    heap.give(piece.chunk, piece.range, piece.usage);
                    continue;
                }
                let ready = heap.take_ready(size, id);
                prop_assert!(ready.as_ref().is_none_or(|piece| !piece.usage.is_busy_elsewhere(id)));
                let Some(mut piece) = ready.or_else(|| heap.take_busy(size, id)) else { continue };
                for byte in piece.range.clone() {
                    prop_assert!(!std::mem::replace(&mut taken[byte], true));
                    for (clock, &used) in clocks.iter().zip(&last_use[byte]) {
                        let mut known = piece.usage.conflicts(byte..byte + 1, true);
                        let inherited = known.any(|it| it.clock.id() == clock.id() && it.seq >= used);
                        prop_assert!(used <= clock.finished() || inherited);
                    }
                    last_use[byte][on] = seq;
                }
                piece.usage.record(&clocks[on], seq, piece.range.clone(), false, |_| true);
                live.push(piece);
            }
            live.into_iter().for_each(|piece| heap.give(piece.chunk, piece.range, piece.usage));
            prop_assert_eq!((heap.free_bytes(), heap.idle().count()), (SIZE, 1));
        }
    }
}
