//! A stream's own free lists, which serve most allocations with one uncontended lock.
//!
//! The pool flushes a cache into the heap so that free blocks merge and the pool need not grow: a stream's large blocks
//! whenever it misses on a large request, and every cache when the heap cannot serve a request either. A stream that
//! keeps a few buffers of ever-changing sizes would then miss on every request. Such a stream is *churning*: with at
//! most 64 live buffers, 16 flushes of its cache have taken a block of up to twice the request. A churning cache returns
//! such blocks, so that a few serve all sizes, and is no longer flushed while it holds less than its allowance.

use crossbeam_utils::CachePadded;

use super::size_class;
use crate::memory::block::BlockBox;
use crate::platform::sync::{SpinLock, SpinLockGuard};

const FLUSHES_TO_CHURN: u32 = 16;
const MAX_LIVE_TO_CHURN: usize = 64;
/// A larger request gets only a block of its own size class, and ends the churning if it misses.
const LARGEST_LOOSE_FIT: usize = 32 << 20;

/// Free blocks by size class. This stream can use any of them with no wait.
pub(crate) struct StreamCache {
    pub(super) timeline_id: u64,
    /// The bytes that the cache may keep while it is churning.
    allowance: usize,
    state: CachePadded<SpinLock<State>>,
}

/// A locked [`StreamCache`].
pub(crate) struct CacheLock<'a> {
    state: SpinLockGuard<'a, State>,
    allowance: usize,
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
    /// The flushes that count towards churning.
    flushes: u32,
}

/// Blocks, each with its size. Reading that from the block would slow a hit.
type Bin = Vec<(usize, BlockBox)>;
type Blocks = Vec<BlockBox>;

impl StreamCache {
    pub(super) fn new(timeline_id: u64, allowance: usize) -> Self {
        let bins = std::iter::repeat_with(Vec::new).take(size_class::COUNT).collect();
        let state = SpinLock::new(State { bins, ..State::default() });
        Self { timeline_id, allowance, state: CachePadded::new(state) }
    }

    #[inline]
    pub(crate) fn lock(&self) -> CacheLock<'_> {
        CacheLock { state: self.state.lock(), allowance: self.allowance }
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

    /// Moves the large blocks to `blocks` because this stream has missed on a large request for `size`, unless the cache
    /// is churning. They then merge in the heap, so that the request gets the best fit there is. Returns whether it did.
    pub(super) fn flush_large(&self, size: usize, blocks: &mut Blocks) -> bool {
        let state = &mut *self.state.lock();
        if size > LARGEST_LOOSE_FIT {
            state.flushes = 0;
        }
        if self.keeps_blocks(state) {
            return false;
        }
        state.take_from(size_class::FIRST_LARGE, blocks);
        state.count_flush(blocks, size);
        true
    }

    /// Empties the cache because the heap cannot serve a request of stream `id` for `size`. It returns `None` if the
    /// cache is churning and keeps its blocks.
    pub(super) fn flush_for_miss(&self, id: u64, size: usize) -> Option<Blocks> {
        let state = &mut *self.state.lock();
        if self.keeps_blocks(state) {
            return None;
        }
        let blocks = state.take_all();
        if id == self.timeline_id {
            state.count_flush(&blocks, size);
        }
        Some(blocks)
    }

    fn keeps_blocks(&self, state: &State) -> bool {
        state.is_churning() && state.bytes < self.allowance
    }

    pub(super) fn flush(&self) -> Blocks {
        self.state.lock().take_all()
    }

    pub(super) fn close(&self) -> Blocks {
        let state = &mut *self.state.lock();
        let blocks = state.take_all();
        state.bins = Vec::new();
        blocks
    }
}

impl CacheLock<'_> {
    /// Takes a block for `bytes`, which are of `class`. It counts one more live block even on a miss, so the caller must
    /// later call `push` or `abandon`.
    #[inline(always)]
    pub(super) fn pop(&mut self, class: Option<usize>, bytes: usize) -> Option<BlockBox> {
        let state = &mut *self.state;
        state.live += 1;
        let class = class?;
        let loose = state.is_churning() && bytes <= LARGEST_LOOSE_FIT.min(self.allowance);
        let words =
            u128::from(state.filled[class / 64 + 1]) << 64 | u128::from(state.filled[class / 64]);
        // Bit n is set if the bin n classes above holds a block.
        let mut filled = (words >> (class % 64)) as u32;
        // The large blocks of one class differ in size.
        if filled & 1 == 1 && state.bins.get(class)?.last()?.0 < bytes {
            filled &= !1;
        }
        let above = filled.trailing_zeros() as usize;
        let most_above = if loose { size_class::IN_A_DOUBLING } else { 0 };
        if above > most_above {
            return None;
        }
        let class = class + above;
        let bin = state.bins.get_mut(class)?;
        let (size, block) = bin.pop()?;
        state.filled[class / 64] &= !(u64::from(bin.is_empty()) << (class % 64));
        state.bytes -= size;
        Some(block)
    }

    /// Stores a freed block. It returns the block if that has no class, or if the cache is not on the flush list.
    #[inline]
    pub(super) fn push(&mut self, class: Option<usize>, block: BlockBox) -> Option<BlockBox> {
        let state = &mut *self.state;
        state.live -= 1;
        match class {
            Some(class) if state.is_on_flush_list => state.store(class, block),
            _ => Some(block),
        }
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
        let size = block.range.len();
        self.bytes += size;
        bin.push((size, block));
        None
    }

    /// Notes that this stream's own request for `size` has flushed `blocks`. The flush counts only if a churning cache
    /// would have served the request, so buffers that only grow do not make a cache churn.
    fn count_flush(&mut self, blocks: &Blocks, size: usize) {
        if self.live > MAX_LIVE_TO_CHURN {
            self.flushes = 0;
        } else if blocks
            .iter()
            .any(|block| (size..=size.saturating_mul(2)).contains(&block.range.len()))
        {
            self.flushes = self.flushes.saturating_add(1);
        }
    }

    /// The caller must take the cache off the flush list.
    fn take_all(&mut self) -> Blocks {
        let mut blocks = Blocks::new();
        self.take_from(0, &mut blocks);
        self.is_on_flush_list = false;
        blocks
    }

    /// Moves the blocks of class `first` and above to `blocks`.
    fn take_from(&mut self, first: usize, blocks: &mut Blocks) {
        for (index, word) in self.filled.iter_mut().enumerate().skip(first / 64) {
            let mut taken = *word & u64::MAX << first.saturating_sub(index * 64);
            *word &= !taken;
            while taken != 0 {
                let bin = &mut self.bins[index * 64 + taken.trailing_zeros() as usize];
                while let Some((size, block)) = bin.pop() {
                    self.bytes -= size;
                    blocks.push(block);
                }
                taken &= taken - 1;
            }
        }
    }
}
