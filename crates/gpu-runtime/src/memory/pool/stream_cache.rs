//! A stream's own free lists, which serve most allocations with one uncontended lock.
//!
//! When neither the cache nor the heap can serve a request, the pool flushes the caches into the heap, so that free
//! blocks merge and the pool need not grow. A stream that keeps a few buffers of ever-changing sizes would then miss on
//! every request. Such a stream is *churning*: its cache has been flushed 16 times with at most 64 live buffers. A
//! churning cache is no longer flushed while it holds less than its allowance, and may return blocks of up to twice the
//! request, so that a few blocks serve all sizes.

use crossbeam_utils::CachePadded;

use super::size_class;
use crate::memory::block::BlockBox;
use crate::platform::sync::SpinLock;

const FLUSHES_TO_CHURN: u32 = 16;
const MAX_LIVE_TO_CHURN: usize = 64;
/// A larger request gets only a block of its own size class, even from a churning cache.
const LARGEST_LOOSE_FIT: usize = 32 << 20;

/// Free blocks by size class. This stream can use any of them with no wait.
pub(crate) struct StreamCache {
    pub(super) timeline_id: u64,
    /// The bytes that the cache may keep while it is churning.
    allowance: usize,
    state: CachePadded<SpinLock<State>>,
}

#[derive(Default)]
struct State {
    /// One free list for each size class, or none once the stream has been dropped.
    bins: Vec<Bin>,
    /// A bit for each bin that is not empty. The spare word at the end lets `pop` always read two words.
    filled: [u64; size_class::COUNT.div_ceil(64) + 1],
    bytes: usize,
    /// Whether the pool has this cache on its list of caches to flush. Only then may the cache hold blocks.
    is_on_flush_list: bool,
    /// The number of blocks that this stream has allocated and not yet freed.
    live: usize,
    /// The consecutive flushes that this stream's own misses caused while it had few live blocks.
    flushes: u32,
}

type Bin = Vec<BlockBox>;

impl StreamCache {
    pub(super) fn new(timeline_id: u64, allowance: usize) -> Self {
        let bins = std::iter::repeat_with(Vec::new).take(size_class::COUNT).collect();
        let state = SpinLock::new(State { bins, ..State::default() });
        Self { timeline_id, allowance, state: CachePadded::new(state) }
    }

    /// Takes a block for a size class and its size. It counts one more live block even on a miss, so the caller must
    /// later call `push` or `abandon`.
    #[inline]
    pub(super) fn pop(&self, class: Option<(usize, usize)>) -> Option<BlockBox> {
        let state = &mut *self.state.lock();
        state.live += 1;
        let (class, size) = class?;
        let loose = state.is_churning() && size <= LARGEST_LOOSE_FIT.min(self.allowance);
        let words =
            u128::from(state.filled[class / 64 + 1]) << 64 | u128::from(state.filled[class / 64]);
        // The distance to the nearest bin, at or above the class, that holds a block.
        let above = ((words >> (class % 64)) as u32).trailing_zeros() as usize;
        let most_above = if loose { size_class::IN_A_DOUBLING } else { 0 };
        if above > most_above {
            return None;
        }
        let class = class + above;
        let bin = state.bins.get_mut(class)?;
        let block = bin.pop()?;
        state.filled[class / 64] &= !(u64::from(bin.is_empty()) << (class % 64));
        state.bytes -= block.range.len();
        Some(block)
    }

    /// Stores a freed block. It returns the block if that has no class, or if the cache is not on the flush list.
    #[inline]
    pub(super) fn push(&self, class: Option<usize>, block: BlockBox) -> Option<BlockBox> {
        let state = &mut *self.state.lock();
        state.live -= 1;
        match class {
            Some(class) if state.is_on_flush_list => state.store(class, block),
            _ => Some(block),
        }
    }

    /// Stores a block that `push` returned, unless the cache is closed. The caller then puts the cache on the flush list.
    pub(super) fn push_first(&self, class: usize, block: BlockBox) -> Option<BlockBox> {
        let state = &mut *self.state.lock();
        let refused = state.store(class, block);
        state.is_on_flush_list = refused.is_none();
        refused
    }

    /// Undoes the count of a `pop` that missed, when the pool could not serve the request either.
    pub(super) fn abandon(&self) {
        self.state.lock().live -= 1;
    }

    /// Empties the cache because stream `id` has missed. It returns `None` if the cache is churning and keeps its blocks.
    pub(super) fn flush_for_miss(&self, id: u64) -> Option<Bin> {
        let state = &mut *self.state.lock();
        if state.is_churning() && state.bytes < self.allowance {
            return None;
        }
        if id == self.timeline_id && state.bytes > 0 {
            state.flushes =
                if state.live <= MAX_LIVE_TO_CHURN { state.flushes.saturating_add(1) } else { 0 };
        }
        Some(state.take_all())
    }

    pub(super) fn flush(&self) -> Bin {
        self.state.lock().take_all()
    }

    pub(super) fn close(&self) -> Bin {
        let state = &mut *self.state.lock();
        let blocks = state.take_all();
        state.bins = Vec::new();
        blocks
    }
}

impl State {
    #[inline]
    fn is_churning(&self) -> bool {
        self.flushes >= FLUSHES_TO_CHURN && self.live <= MAX_LIVE_TO_CHURN
    }

    #[inline]
    fn store(&mut self, class: usize, block: BlockBox) -> Option<BlockBox> {
        let Some(bin) = self.bins.get_mut(class) else { return Some(block) };
        self.filled[class / 64] |= 1 << (class % 64);
        self.bytes += block.range.len();
        bin.push(block);
        None
    }

    /// The caller must take the cache off the flush list.
    fn take_all(&mut self) -> Bin {
        let mut blocks = Bin::new();
        for (index, word) in self.filled.iter_mut().enumerate() {
            while *word != 0 {
                blocks.append(&mut self.bins[index * 64 + word.trailing_zeros() as usize]);
                *word &= *word - 1;
            }
        }
        self.bytes = 0;
        self.is_on_flush_list = false;
        blocks
    }
}
