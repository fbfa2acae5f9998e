//! Choosing the free memory for a block, by its unfinished uses. It calls no driver.
//!
//! Each chunk records its unfinished uses by byte range, separately from its segments. So splitting or merging free
//! segments loses no use, and does not make an idle range look busy because its neighbour is.

use std::ops::Range;

use slab::Slab;

use super::chunk_sizes::TIERS;
use super::segments::{ChunkKey, Segment, SegmentId, Segments, Status};
use crate::order::{Clock, Usage, Use};

/// How many of the best-fitting free segments are examined for one that needs no wait.
const CANDIDATES: usize = 16;
/// How many of the largest free segments are searched, if all of those are busy.
const SEARCHED: usize = 1024;

/// The free range that a request needs.
#[derive(Clone, Copy)]
pub(super) struct Fit {
    pub(super) size: usize,
    /// The block may not come from a larger chunk than this. It is at least `size`.
    pub(super) largest_chunk: usize,
    /// The id of the clock that will use the block, and so need not wait for its own earlier uses. Zero means none.
    pub(super) clock: u64,
}

/// A range within a segment.
pub(super) type Part = (SegmentId, Range<usize>);

/// `C` is a timeline and `M` is a driver allocation. They are parameters so that the tests need no driver.
pub(super) struct Heap<C, M> {
    chunks: Slab<Chunk<C, M>>,
    segments: Segments,
    /// Every range that is handed out starts at a multiple of this.
    alignment: usize,
    /// The bytes at the start of each plain chunk that are never handed out. A chunk's size does not include them.
    lead: usize,
}

struct Chunk<C, M> {
    memory: M,
    is_address_range: bool,
    usage: Usage<C>,
}

/// A range that the heap has handed out, with the unfinished uses that it inherits.
pub(in crate::memory) struct Cut<C, M> {
    pub(in crate::memory) segment: SegmentId,
    pub(in crate::memory) memory: M,
    pub(in crate::memory) is_virtual: bool,
    pub(in crate::memory) range: Range<usize>,
    pub(in crate::memory) usage: Usage<C>,
}

/// The unmapped pages of an address range between two mapped ones.
pub(super) struct Gap {
    pub(super) segment: SegmentId,
    /// The index of its chunk.
    pub(super) chunk: usize,
    pub(super) pages: Range<usize>,
    /// The pages together with the free memory on either side that needs no wait.
    pub(super) with_neighbours: Range<usize>,
}

impl<C: Clock, M: Copy> Heap<C, M> {
    pub(super) fn new(tiers: [usize; TIERS], alignment: usize) -> Self {
        Self { chunks: Slab::new(), segments: Segments::new(tiers), alignment, lead: 0 }
    }

    pub(super) fn with_lead(self, lead: usize) -> Self {
        Self { lead, ..self }
    }

    pub(super) fn free_bytes(&self) -> usize {
        self.segments.free_bytes()
    }

    pub(super) fn largest_free(&self) -> usize {
        self.segments.largest_free()
    }

    /// Adds a plain chunk of `size`, and returns its first `wanted` bytes.
    pub(super) fn grow(&mut self, memory: M, size: usize, wanted: usize) -> Part {
        let index =
            self.chunks.insert(Chunk { memory, is_address_range: false, usage: Usage::default() });
        let start = self.lead;
        let whole = self.segments.add(ChunkKey { index, size }, start..start + size, Status::Free);
        (whole, start..start + wanted)
    }

    /// Finds the best-fitting range that no other clock is still using.
    #[inline]
    pub(super) fn find_ready(&self, fit: Fit) -> Option<Part> {
        let is_ready = |candidate: &Part| self.is_ready(candidate, fit.clock);
        let best = self.segments.best_fit(fit.size, fit.largest_chunk).map(|id| {
            let start = self.segments[id].range.start;
            (id, start..start + fit.size)
        });
        best.filter(is_ready).or_else(|| self.closest_fits(fit).find(is_ready))
    }

    /// Searches further than `find_ready`: it looks for an idle part anywhere within the largest free segments.
    pub(super) fn search_ready(&self, fit: Fit) -> Option<Part> {
        self.largest_fits(fit).find_map(|id| self.first_ready_part(id, fit))
    }

    /// The bytes in the segments that `search_ready` looks at.
    pub(super) fn searched_bytes(&self, fit: Fit) -> usize {
        self.largest_fits(fit).map(|id| self.segments[id].range.len()).sum()
    }

    /// Finds the range that is likely to need the shortest wait.
    pub(super) fn find_busy(&self, fit: Fit) -> Option<Part> {
        let lag = |it: &Use<C>| it.seq.saturating_sub(it.clock.finished());
        let longest_lag = |candidate: &Part| self.other_uses(candidate, fit.clock).map(lag).max();
        self.closest_fits(fit).min_by_key(longest_lag)
    }

    /// Hands out a part of a free segment. The heap must not have changed since the part was found.
    #[inline]
    pub(super) fn take(&mut self, (id, range): Part) -> Cut<C, M> {
        let segment = self.segments.set_status(id, range.clone(), Status::Taken);
        let Chunk { memory, is_address_range, usage } =
            &mut self.chunks[self.segments[segment].chunk.index];
        Cut {
            segment,
            memory: *memory,
            is_virtual: *is_address_range,
            usage: usage.extract(range.clone()),
            range,
        }
    }

    /// The unfinished operations that keep `find_ready` from choosing any of the best-fitting ranges.
    pub(super) fn pending_operations(&self, fit: Fit) -> Vec<(C, u64)> {
        let uses =
            self.closest_fits(fit).flat_map(|candidate| self.other_uses(&candidate, fit.clock));
        uses.map(|it| (it.clock.clone(), it.seq)).collect()
    }

    /// Takes back a segment and its unfinished uses, and merges it with its free neighbours.
    pub(super) fn free(&mut self, id: SegmentId, usage: &Usage<C>) {
        let Segment { chunk, range, .. } = self.segments[id].clone();
        self.chunks[chunk.index].usage.absorb(usage);
        self.segments.set_status(id, range, Status::Free);
    }

    /// The plain chunks that are entirely free.
    pub(super) fn idle(&self) -> impl Iterator<Item = Part> {
        self.segments.idle().map(|id| self.whole(id))
    }

    /// The unfinished uses of a free range.
    pub(super) fn uses_of(&self, part: Part) -> impl Iterator<Item = &Use<C>> {
        self.other_uses(&part, 0)
    }

    /// Removes the idle chunks whose uses have finished and whose size `picks` accepts, and returns each with its size.
    pub(super) fn remove_finished(&mut self, picks: impl Fn(usize) -> bool) -> Vec<(M, usize)> {
        let picked: Vec<_> =
            self.idle().filter(|it| picks(it.1.len()) && self.is_ready(it, 0)).collect();
        let remove = |(id, range): Part| {
            let chunk = self.chunks.remove(self.segments[id].chunk.index);
            self.segments.remove(id);
            (chunk.memory, range.len())
        };
        picked.into_iter().map(remove).collect()
    }

    /// The memory of the plain chunks.
    pub(super) fn allocations(&self) -> impl Iterator<Item = M> {
        self.chunks
            .iter()
            .filter(|(_, chunk)| !chunk.is_address_range)
            .map(|(_, chunk)| chunk.memory)
    }

    /// Adds an address range of `size` with no page mapped, and returns its one gap.
    pub(super) fn add_address_range(&mut self, memory: M, size: usize) -> Gap {
        let index =
            self.chunks.insert(Chunk { memory, is_address_range: true, usage: Usage::default() });
        let segment =
            self.segments.add(ChunkKey { index, size: usize::MAX }, 0..size, Status::Unmapped);
        self.gap(segment, 0)
    }

    /// The gaps of all the address ranges, as `clock` sees them.
    pub(super) fn gaps(&self, clock: u64) -> impl Iterator<Item = Gap> {
        self.segments.unmapped().map(move |id| self.gap(id, clock))
    }

    /// The free segments of the address ranges that have at least `size`, each with the index of its chunk.
    pub(super) fn free_in_address_ranges(
        &self,
        size: usize,
    ) -> impl Iterator<Item = (usize, Part)> {
        let free = self.segments.fitting(size, usize::MAX);
        let free = free.map(|id| (self.segments[id].chunk.index, self.whole(id)));
        free.filter(|&(chunk, _)| self.chunks[chunk].is_address_range)
    }

    /// Makes a part of a gap free, and returns the free segment that it has joined.
    pub(super) fn set_mapped(&mut self, (id, pages): Part) -> SegmentId {
        self.segments.set_status(id, pages, Status::Free)
    }

    /// Makes a part of a free segment a gap. Unless the part is at its start, the segment goes on as what is before it.
    pub(super) fn set_unmapped(&mut self, (id, pages): Part) {
        self.segments.set_status(id, pages, Status::Unmapped);
    }

    /// Whether no clock but `clock` has an unfinished use of a free range.
    pub(super) fn is_ready(&self, part: &Part, clock: u64) -> bool {
        let usage = &self.chunks[self.segments[part.0].chunk.index].usage;
        usage.is_empty() || self.other_uses(part, clock).next().is_none()
    }

    fn gap(&self, segment: SegmentId, clock: u64) -> Gap {
        let Segment { chunk, range: pages, before, after, .. } = self.segments[segment].clone();
        let usable = |id: Option<SegmentId>| {
            let free =
                id.filter(|&id| self.segments[id].status == Status::Free).map(|id| self.whole(id));
            free.filter(|it| self.is_ready(it, clock)).map_or(pages.clone(), |(_, range)| range)
        };
        Gap {
            segment,
            chunk: chunk.index,
            with_neighbours: usable(before).start..usable(after).end,
            pages,
        }
    }

    /// The candidates for a block: both ends of each of the smallest free segments that can hold it.
    fn closest_fits(&self, fit: Fit) -> impl Iterator<Item = Part> {
        self.segments.fitting(fit.size, fit.largest_chunk).take(CANDIDATES).flat_map(move |id| {
            let Range { start, end } = self.segments[id].range;
            [(id, start..start + fit.size), (id, end - fit.size..end)]
        })
    }

    fn largest_fits(&self, fit: Fit) -> impl Iterator<Item = SegmentId> {
        self.segments.fitting(fit.size, fit.largest_chunk).rev().take(SEARCHED)
    }

    fn first_ready_part(&self, id: SegmentId, fit: Fit) -> Option<Part> {
        let Range { mut start, end } = self.segments[id].range;
        while start + fit.size <= end {
            let candidate = (id, start..start + fit.size);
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
        (id, range): &Part,
        clock: u64,
    ) -> impl Iterator<Item = &'a Use<C>> + use<'a, C, M> {
        let uses = self.chunks[self.segments[*id].chunk.index].usage.conflicts(range.clone(), true);
        uses.filter(move |it| it.clock.id() != clock)
    }

    fn whole(&self, id: SegmentId) -> Part {
        (id, self.segments[id].range.clone())
    }
}

#[cfg(test)]
mod tests;
