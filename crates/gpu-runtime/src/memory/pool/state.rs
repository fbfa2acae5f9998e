//! What a pool's lock protects, and the search for a block in the memory that the pool already has.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use gpu_core::{Memory, Result};

use super::heap::{self, Fit, Heap, Part};
use super::stream_cache::StreamCache;
use crate::memory::address_range::AddressRange;
use crate::memory::block::{Block, BlockBox, Origin};
use crate::order::{Clock, SyncPoint, Timeline};

/// The pool prefers growing to making one stream wait for another. It stops doing so once the free memory that other
/// streams are still using exceeds twice the request by this much.
const MAX_BUSY_FREE: usize = 32 << 20;

pub(in crate::memory) type Cut = heap::Cut<Arc<Timeline>, Memory>;

pub(super) struct State {
    pub(super) heap: Heap<Arc<Timeline>, Memory>,
    /// The flush list: the caches that may hold blocks, by their timelines' ids. A miss need not visit the others.
    pub(super) caches: BTreeMap<u64, Arc<StreamCache>>,
    /// The address ranges of an expandable pool, by the index of their chunk in the heap.
    pub(super) ranges: BTreeMap<usize, AddressRange>,
    /// The ranges of dropped growable buffers, oldest first, each with the work that was still using it.
    pub(super) dropped: VecDeque<(AddressRange, Vec<SyncPoint>)>,
    /// The bytes in all the plain chunks and mapped pages, including those of growable buffers.
    pub(super) reserved: usize,
    /// Empty, except during `flush_large`. It is kept for its capacity.
    flushed: Vec<BlockBox>,
}

/// The outcome of [`State::flush_large`].
pub(super) enum Flush {
    /// `spare` is one of the blocks, whose range is the heap's again. It must be reassigned or dropped before the pool is
    /// unlocked, since its entry in the address map could hide another.
    Done { spare: Option<BlockBox> },
    /// The cache is churning, and has kept its blocks.
    Refused,
}

impl State {
    pub(super) fn new(heap: Heap<Arc<Timeline>, Memory>) -> Self {
        let (caches, ranges, dropped) = Default::default();
        Self { heap, caches, ranges, dropped, reserved: 0, flushed: Vec::new() }
    }

    /// The bytes in blocks that are not in the heap, and in growable buffers.
    pub(super) fn used(&self) -> usize {
        self.reserved - self.heap.free_bytes()
    }

    pub(super) fn free(&mut self, mut block: BlockBox) {
        free_range(&mut self.heap, &mut block);
    }

    /// Gives the large blocks of a stream's own cache back to the heap, because a request for `size` has missed there.
    #[inline]
    pub(super) fn flush_large(&mut self, cache: &StreamCache, size: usize) -> Flush {
        if !cache.flush_large(size, &mut self.flushed) {
            return Flush::Refused;
        }
        self.flushed.iter_mut().for_each(|block| free_range(&mut self.heap, block));
        let spare = self.flushed.pop();
        self.flushed.clear();
        Flush::Done { spare }
    }

    pub(super) fn flush_caches(&mut self) {
        self.flush_caches_by(|cache| Some(cache.flush()));
    }

    /// A cache for which `flush` returns `None` keeps its blocks, and stays on the flush list.
    fn flush_caches_by(&mut self, flush: impl Fn(&StreamCache) -> Option<Vec<BlockBox>>) {
        let mut blocks = Vec::new();
        self.caches.retain(|_, cache| flush(cache).map(|all| blocks.extend(all)).is_none());
        blocks.into_iter().for_each(|block| self.free(block));
    }

    /// Finds a block without growing the pool, or returns `None` if growing is better. It tries the cheapest ways
    /// first.
    pub(super) fn reuse(&mut self, fit: Fit) -> Result<Option<Part>> {
        if let Some(part) = self.heap.find_ready(fit) {
            return Ok(Some(part));
        }
        self.flush_caches_by(|cache| cache.flush_for_miss(fit.clock, fit.size));
        if let Some(part) = self.heap.find_ready(fit) {
            return Ok(Some(part));
        }
        // Ask the driver whether the work on the best-fitting ranges has finished in the meantime.
        let mut pending = self.heap.pending_operations(fit);
        pending.sort_unstable_by_key(|(timeline, seq)| (timeline.id(), *seq));
        for of_one_timeline in pending.chunk_by(|a, b| a.0.id() == b.0.id()) {
            for (timeline, seq) in of_one_timeline.iter().cloned() {
                if !(SyncPoint { timeline, seq }).poll()? {
                    break;
                }
            }
        }
        if let Some(part) = self.heap.find_ready(fit).or_else(|| self.heap.search_ready(fit)) {
            return Ok(Some(part));
        }
        let plenty = fit.size.saturating_mul(2).saturating_add(MAX_BUSY_FREE);
        Ok((self.heap.searched_bytes(fit) >= plenty).then(|| self.heap.find_busy(fit)).flatten())
    }

    /// Finds any range that fits, from the heap or from any cache, even if another stream is still using it.
    pub(super) fn find_any(&mut self, fit: Fit) -> Option<Part> {
        self.flush_caches();
        let ready = self.heap.find_ready(fit).or_else(|| self.heap.search_ready(fit));
        ready.or_else(|| self.heap.find_busy(fit))
    }
}

#[inline]
fn free_range(heap: &mut Heap<Arc<Timeline>, Memory>, block: &mut Block) {
    if let Origin::Pool(pooled) = &block.origin {
        heap.free(pooled.segment, block.tracker.get_mut());
    }
}
