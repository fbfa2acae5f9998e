//! The heap's chunks, cut into segments, with an index of the free ones. It calls no driver.
//!
//! The segments of a chunk are a linked list in the order of their offsets, so merging a freed one with its neighbours
//! takes no search.

use std::collections::BTreeSet;
use std::ops::{Index, IndexMut, Range};

use slab::Slab;

use super::chunk_sizes::TIERS;

/// It may be reused once its segment has been merged or removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::memory) struct SegmentId(u32);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Status {
    Free,
    /// A block has it.
    Taken,
    /// It is a part of an address range with no memory behind it.
    Unmapped,
}

/// A range of one chunk. Its neighbours have another status, unless it is taken.
#[derive(Clone)]
pub(super) struct Segment {
    pub(super) chunk: ChunkKey,
    pub(super) range: Range<usize>,
    pub(super) status: Status,
    pub(super) before: Option<SegmentId>,
    pub(super) after: Option<SegmentId>,
}

/// What a segment knows of its chunk.
#[derive(Clone, Copy)]
pub(super) struct ChunkKey {
    /// The chunk's place in the heap's list.
    pub(super) index: usize,
    /// For an address range, it is `usize::MAX`. So the range is never idle, and only a block that may come from any
    /// chunk is cut from it.
    pub(super) size: usize,
}

pub(super) struct Segments {
    all: Slab<Segment>,
    /// The largest chunk of each tier. Larger chunks make one more tier.
    tiers: [usize; TIERS],
    /// For each tier, the free segments.
    free: [BTreeSet<FreeKey>; TIERS + 1],
    free_bytes: usize,
    /// The free segments that are a whole chunk.
    idle: BTreeSet<SegmentId>,
    unmapped: BTreeSet<SegmentId>,
}

/// A free segment's length, the index of its chunk, and its id, from the high bits to the low. One integer is faster to
/// compare than three. Among segments of one length, blocks gather in the first chunks.
type FreeKey = u128;

impl Segments {
    pub(super) fn new(tiers: [usize; TIERS]) -> Self {
        let (all, free, idle, unmapped) = Default::default();
        Self { all, tiers, free, free_bytes: 0, idle, unmapped }
    }

    pub(super) fn free_bytes(&self) -> usize {
        self.free_bytes
    }

    pub(super) fn largest_free(&self) -> usize {
        self.free
            .iter()
            .filter_map(BTreeSet::last)
            .map(|key| (key >> 64) as usize)
            .max()
            .unwrap_or(0)
    }

    pub(super) fn idle(&self) -> impl Iterator<Item = SegmentId> {
        self.idle.iter().copied()
    }

    pub(super) fn unmapped(&self) -> impl Iterator<Item = SegmentId> {
        self.unmapped.iter().copied()
    }

    /// The free segments of at least `size` in chunks of at most `largest_chunk`, by tier and then by length.
    pub(super) fn fitting(
        &self,
        size: usize,
        largest_chunk: usize,
    ) -> impl DoubleEndedIterator<Item = SegmentId> {
        let tiers = &self.free[self.tier(size)..=self.tier(largest_chunk)];
        let shortest = (size as u128) << 64;
        let ids = tiers
            .iter()
            .flat_map(move |tier| tier.range(shortest..))
            .map(|&key| SegmentId(key as u32));
        ids.filter(move |&id| self[id].chunk.size <= largest_chunk)
    }

    /// The first of the [`fitting`](Self::fitting) segments, if it is the shortest that could be. This is several times
    /// faster than starting that search.
    #[inline]
    pub(super) fn best_fit(&self, size: usize, largest_chunk: usize) -> Option<SegmentId> {
        let shortest = (size as u128) << 64;
        let tiers = self.free[self.tier(size)..=self.tier(largest_chunk)].iter();
        let key = tiers
            .filter(|tier| tier.last() >= Some(&shortest))
            .find_map(|tier| tier.range(shortest..).next())?;
        Some(SegmentId(*key as u32)).filter(|&id| self[id].chunk.size <= largest_chunk)
    }

    /// Adds the one segment of a new chunk.
    pub(super) fn add(
        &mut self,
        chunk: ChunkKey,
        range: Range<usize>,
        status: Status,
    ) -> SegmentId {
        let id = self.insert(Segment { chunk, range, status, before: None, after: None });
        self.list(id);
        id
    }

    /// Removes the one segment of a chunk.
    pub(super) fn remove(&mut self, id: SegmentId) {
        self.unlist(id);
        self.all.remove(id.0 as usize);
    }

    /// Gives `part` of a segment a new status, and returns the segment that then holds the part. If the part does not
    /// start where the segment does, `id` goes on naming what is before it.
    pub(super) fn set_status(
        &mut self,
        mut id: SegmentId,
        part: Range<usize>,
        status: Status,
    ) -> SegmentId {
        let whole = self[id].range.clone();
        assert!(whole.start <= part.start && part.start < part.end && part.end <= whole.end);
        self.unlist(id);
        if whole.start < part.start {
            let rest = self.split(id, part.start);
            self.list(id);
            id = rest;
        }
        if part.end < whole.end {
            let rest = self.split(id, part.end);
            self.list(rest);
        }
        self[id].status = status;
        if status == Status::Taken {
            return id;
        }
        if let Some(after) = self[id].after.filter(|&it| self[it].status == status) {
            self.unlist(after);
            self.join(id, after);
        }
        if let Some(before) = self[id].before.filter(|&it| self[it].status == status) {
            self.unlist(before);
            self.join(before, id);
            id = before;
        }
        self.list(id);
        id
    }

    fn insert(&mut self, segment: Segment) -> SegmentId {
        SegmentId(
            self.all.insert(segment).try_into().expect("the host's memory would run out first"),
        )
    }

    /// Ends a segment at `offset`, and returns a new one that holds the rest.
    fn split(&mut self, id: SegmentId, offset: usize) -> SegmentId {
        let whole = self[id].clone();
        let after = whole.after;
        let rest = Segment { range: offset..whole.range.end, before: Some(id), ..whole };
        let rest = self.insert(rest);
        self[id].range.end = offset;
        self.connect(id, Some(rest));
        self.connect(rest, after);
        rest
    }

    fn join(&mut self, first: SegmentId, second: SegmentId) {
        let second = self.all.remove(second.0 as usize);
        self[first].range.end = second.range.end;
        self.connect(first, second.after);
    }

    fn connect(&mut self, id: SegmentId, after: Option<SegmentId>) {
        self[id].after = after;
        if let Some(after) = after {
            self[after].before = Some(id);
        }
    }

    /// Adds a segment to the indices of its status.
    fn list(&mut self, id: SegmentId) {
        match self[id].status {
            Status::Free => {
                let (tier, key) = self.free_key(id);
                let len = self[id].range.len();
                self.free_bytes += len;
                if len == self[id].chunk.size {
                    self.idle.insert(id);
                }
                self.free[tier].insert(key);
            }
            Status::Unmapped => _ = self.unmapped.insert(id),
            Status::Taken => {}
        }
    }

    fn unlist(&mut self, id: SegmentId) {
        match self[id].status {
            Status::Free => {
                let (tier, key) = self.free_key(id);
                let len = self[id].range.len();
                self.free_bytes -= len;
                if len == self[id].chunk.size {
                    self.idle.remove(&id);
                }
                self.free[tier].remove(&key);
            }
            Status::Unmapped => _ = self.unmapped.remove(&id),
            Status::Taken => {}
        }
    }

    fn free_key(&self, id: SegmentId) -> (usize, FreeKey) {
        let Segment { chunk, range, .. } = &self[id];
        let key =
            (range.len() as u128) << 64 | u128::from(chunk.index as u32) << 32 | u128::from(id.0);
        (self.tier(chunk.size), key)
    }

    fn tier(&self, chunk_size: usize) -> usize {
        self.tiers.iter().filter(|&&largest| largest < chunk_size).count()
    }
}

impl Index<SegmentId> for Segments {
    type Output = Segment;

    fn index(&self, id: SegmentId) -> &Segment {
        &self.all[id.0 as usize]
    }
}

impl IndexMut<SegmentId> for Segments {
    fn index_mut(&mut self, id: SegmentId) -> &mut Segment {
        &mut self.all[id.0 as usize]
    }
}
