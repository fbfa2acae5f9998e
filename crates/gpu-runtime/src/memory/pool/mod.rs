//! The stream-ordered caching pool.
//!
//! A freed block keeps its unfinished uses, and the next buffer that gets it inherits them. So freeing neither waits
//! nor records an event. A request tries its stream's [`StreamCache`], then the heap that all streams share, and then
//! the driver.
//!
//! If the pool is *expandable*, its large blocks come from reserved address ranges in place of plain allocations. Free
//! memory there merges into ranges of any length, so a workload whose sizes change leaves fewer useless holes.
//!
//! If the pool is *off*, each block is a driver allocation of exactly its size, and is freed at once. A memory checker
//! such as `compute-sanitizer` then sees overruns and uses after a free.

mod chunk_sizes;
mod expandable;
mod growable;
mod heap;
mod miss;
mod segments;
mod size_class;
mod state;
mod stream_cache;

use std::sync::Arc;

use gpu_core::{ErrorKind, Memory, MemoryKind, Result};

use self::chunk_sizes::ChunkSizes;
use self::heap::Heap;
pub(super) use self::segments::SegmentId;
pub(super) use self::state::Cut;
use self::state::State;
pub(crate) use self::stream_cache::{CacheLock, StreamCache};
use super::block::{Block, BlockBox, Origin};
use crate::driver::Driver;
use crate::order::{Clock, SyncPoint, Timeline, Watcher};
use crate::platform::sync::{Mutex, MutexGuard};

/// A churning stream cache may keep this much, or a 64th of the pool's capacity if that is less.
const STREAM_CACHE_ALLOWANCE: usize = 256 << 20;

/// How much device memory a device's pool holds. [`Device::pool_stats`](crate::Device::pool_stats) returns it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PoolStats {
    used: usize,
    reserved: usize,
    largest_free: usize,
}

impl PoolStats {
    /// Bytes in live buffers, each rounded up to the size of its block.
    pub fn used(&self) -> usize {
        self.used
    }

    /// Bytes that the pool has allocated from the driver.
    pub fn reserved(&self) -> usize {
        self.reserved
    }

    /// Bytes in the largest free range, which the pool could hand out without growing.
    pub fn largest_free(&self) -> usize {
        self.largest_free
    }
}

/// The choices that apply to the pools of one device.
#[derive(Clone, Copy)]
pub(crate) struct PoolSettings {
    /// The most device memory that the pool may hold.
    pub(crate) limit: usize,
    pub(crate) is_off: bool,
    /// Whether large blocks of device memory should come from reserved address ranges, if the allocator has them.
    pub(crate) is_expandable: bool,
    /// Whether no block may start where its driver allocation does. If the program passes a block's address to
    /// `cudaFree`, that call then fails, and does not free the whole chunk.
    pub(crate) hides_chunks: bool,
}

/// A freed block that its stream's cache has not taken.
pub(crate) struct Refused {
    /// The block's class, if the cache could hold it once it is on the flush list.
    class: Option<usize>,
    block: BlockBox,
}

/// One pool for each kind of memory. Only the pool of device memory has stream caches and a limit.
pub(crate) struct Pools([Pool; 4]);

impl Pools {
    pub(crate) fn new(driver: &Arc<Driver>, settings: PoolSettings) -> Self {
        use MemoryKind::*;
        Self(
            [Device, Pinned, Mapped, Managed].map(|kind| Pool::new(driver.clone(), kind, settings)),
        )
    }

    #[inline]
    pub(crate) fn device(&self) -> &Pool {
        &self.0[0]
    }

    #[inline]
    fn of(&self, kind: MemoryKind) -> &Pool {
        let index = match kind {
            MemoryKind::Pinned => 1,
            MemoryKind::Mapped => 2,
            MemoryKind::Managed => 3,
            _ => 0,
        };
        &self.0[index]
    }

    /// Allocates a block of at least `bytes`, which must not be zero.
    #[inline(always)]
    pub(crate) fn allocate(
        &self,
        kind: MemoryKind,
        cache: &StreamCache,
        bytes: usize,
    ) -> Result<BlockBox> {
        self.allocate_then(kind, cache, bytes, |_| ())
    }

    /// Allocates as `allocate` does. If that succeeds, it calls `under_lock` while the cache is locked.
    #[inline(always)]
    pub(crate) fn allocate_then(
        &self,
        kind: MemoryKind,
        cache: &StreamCache,
        bytes: usize,
        under_lock: impl FnOnce(&CacheLock<'_>),
    ) -> Result<BlockBox> {
        let pool = self.of(kind);
        pool.driver.check()?;
        let aligned = ((bytes - 1) | (pool.alignment - 1)).saturating_add(1);
        let class = pool.class_of(aligned);
        let mut lock = cache.lock();
        if let Some(block) = lock.pop(class, aligned) {
            under_lock(&lock);
            return Ok(block);
        }
        drop(lock);
        let block = pool.take_from_heap(self, cache, bytes).inspect_err(|_| cache.abandon())?;
        under_lock(&cache.lock());
        Ok(block)
    }

    /// Frees a block that `allocate` returned for the same cache.
    #[inline]
    pub(crate) fn free(&self, cache: &Arc<StreamCache>, block: BlockBox) {
        let (lock, refused) = self.start_free(cache, block);
        drop(lock);
        refused.into_iter().for_each(|refused| self.finish_free(cache, refused));
    }

    /// The first half of `free`, which leaves the cache locked. A block that the cache refuses must go to `finish_free`,
    /// once the cache is unlocked.
    #[inline(always)]
    pub(crate) fn start_free<'a>(
        &self,
        cache: &'a StreamCache,
        mut block: BlockBox,
    ) -> (CacheLock<'a>, Option<Refused>) {
        let Block { origin, tracker, .. } = &mut *block;
        let Origin::Pool(pooled) = origin else { return (cache.lock(), None) };
        pooled.watched = None;
        let usage = tracker.get_mut();
        usage.reset_for_reuse();
        // A cache holds only blocks that its stream can use with no wait.
        let class = pooled.size_class.filter(|_| !usage.is_busy_elsewhere(cache.timeline_id));
        let mut lock = cache.lock();
        let refused = lock.push(class, block).map(|block| Refused { class, block });
        (lock, refused)
    }

    #[inline(never)]
    pub(crate) fn finish_free(&self, cache: &Arc<StreamCache>, refused: Refused) {
        self.of(refused.block.memory.kind()).free_refused(cache, refused);
    }

    pub(crate) fn trim(&self) -> Result<()> {
        self.0.iter().try_for_each(Pool::trim)
    }

    /// Makes a call for which the driver needs memory of its own. If that runs out, it trims every pool and makes the
    /// call once more.
    pub(crate) fn trimming_if_short<T>(&self, mut call: impl FnMut() -> Result<T>) -> Result<T> {
        match call() {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                self.trim().and_then(|()| call())
            }
            outcome => outcome,
        }
    }
}

pub(crate) struct Pool {
    driver: Arc<Driver>,
    kind: MemoryKind,
    limit: usize,
    is_off: bool,
    /// The size of a page, if the pool is expandable.
    page_size: Option<usize>,
    /// The limit, or the device's memory if that is less.
    capacity: usize,
    chunk_sizes: ChunkSizes,
    /// Every block starts at a multiple of this, so that a kernel can always take a whole buffer with no copy.
    alignment: usize,
    /// The unused bytes before each chunk. They count towards neither the limit nor the statistics.
    lead: usize,
    state: Mutex<State>,
}

impl Pool {
    fn new(driver: Arc<Driver>, kind: MemoryKind, settings: PoolSettings) -> Self {
        let is_off = settings.is_off;
        let limit = if kind == MemoryKind::Device { settings.limit } else { usize::MAX };
        let alignment = driver.properties.argument_alignment.unwrap_or(1).max(Memory::ALIGNMENT);
        let capacity = driver.properties.total_memory.min(limit as u64) as usize;
        // OpenCL leaves it undefined to map a part of a coarse-grained allocation while the device uses another.
        let chunk_sizes = ChunkSizes::new(kind, capacity, !is_off && !driver.needs_map(kind));
        let lead = if settings.hides_chunks && chunk_sizes.are_shared { alignment } else { 0 };
        let heap = Heap::new(chunk_sizes.tiers, alignment).with_lead(lead);
        let state = Mutex::new(State::new(heap));
        let is_expandable = settings.is_expandable && !is_off && kind == MemoryKind::Device;
        let page_size = driver.page_size.filter(|_| is_expandable);
        Self {
            driver,
            kind,
            limit,
            is_off,
            page_size,
            capacity,
            chunk_sizes,
            alignment,
            lead,
            state,
        }
    }

    pub(crate) fn new_stream_cache(&self, timeline: &Arc<Timeline>) -> Arc<StreamCache> {
        Arc::new(StreamCache::new(timeline.id(), STREAM_CACHE_ALLOWANCE.min(self.capacity / 64)))
    }

    pub(crate) fn close_stream_cache(&self, cache: &StreamCache) {
        let mut state = self.state.lock();
        state.caches.remove(&cache.timeline_id);
        cache.close().into_iter().for_each(|block| state.free(block));
    }

    fn free_refused(&self, cache: &Arc<StreamCache>, Refused { class, block }: Refused) {
        let mut state = self.state.lock();
        let refused = match class {
            Some(class) => cache.push_first(class, block),
            None => Some(block),
        };
        match refused {
            Some(block) => state.free(block),
            None => _ = state.caches.insert(cache.timeline_id, cache.clone()),
        }
        // If the block cannot be released now, a later free releases it too.
        if self.is_off
            && self.may_release()
            && let Err(error) = self.trim_locked(&mut state)
        {
            self.driver.defer(error);
        }
    }

    fn add_reserved(&self, state: &mut State, bytes: usize) {
        self.set_reserved(state, state.reserved + bytes);
    }

    fn subtract_reserved(&self, state: &mut State, bytes: usize) {
        self.set_reserved(state, state.reserved - bytes);
    }

    fn set_reserved(&self, state: &mut State, bytes: usize) {
        if let Some(trace) = self.driver.trace.as_ref().filter(|_| bytes != state.reserved) {
            trace.pool_size(self.kind, bytes);
        }
        state.reserved = bytes;
    }

    /// Giving memory back to the driver could deadlock during a pause, or on a watcher's thread.
    pub(crate) fn may_release(&self) -> bool {
        !self.driver.is_paused() && !Watcher::is_current_thread()
    }

    pub(crate) fn stats(&self) -> PoolStats {
        let mut state = self.state.lock();
        state.flush_caches();
        let reserved = state.reserved;
        let largest_free = state.heap.largest_free();
        let dropped: usize = state.dropped.iter().map(|(range, _)| range.mapped_bytes()).sum();
        PoolStats { used: state.used() - dropped, reserved, largest_free }
    }

    /// The alignment of every block. Guard bytes are rounded up to it, so that buffers stay aligned.
    pub(crate) fn alignment(&self) -> usize {
        self.alignment
    }

    #[inline]
    fn class_of(&self, bytes: usize) -> Option<usize> {
        size_class::of(bytes).filter(|_| self.kind == MemoryKind::Device).map(|(class, _)| class)
    }

    /// Returns every chunk and every mapping that holds no buffer to the driver, once work on it has finished.
    fn trim(&self) -> Result<()> {
        self.driver.check()?;
        self.trim_locked(&mut self.state.lock())
    }

    fn trim_locked(&self, state: &mut MutexGuard<'_, State>) -> Result<()> {
        state.flush_caches();
        let free_mappings = self.free_mappings(state).into_iter().map(|(_, mapping)| mapping);
        let uses = state.heap.idle().chain(free_mappings).flat_map(|it| state.heap.uses_of(it));
        let mut points: Vec<SyncPoint> = uses.map(SyncPoint::from).collect();
        points.extend(state.dropped.iter().flat_map(|(_, work)| work).cloned());
        MutexGuard::unlocked(state, || points.iter().try_for_each(SyncPoint::wait))?;
        self.release_dropped(state);
        self.unmap_finished(state);
        self.release_finished(state, |_| true);
        Ok(())
    }

    fn release_finished(&self, state: &mut MutexGuard<'_, State>, picks: impl Fn(usize) -> bool) {
        let chunks = state.heap.remove_finished(picks);
        self.subtract_reserved(state, chunks.iter().map(|(_, size)| size).sum());
        // A driver's free may wait for the whole device, and other threads must be able to go on.
        MutexGuard::unlocked(state, || {
            // SAFETY: these chunks have left the heap, hold no block, and have no unfinished use.
            chunks.iter().for_each(|&(memory, _)| unsafe { self.driver.free(memory) });
        });
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        let State { heap, ranges, dropped, .. } = self.state.get_mut();
        let ranges =
            std::mem::take(ranges).into_values().chain(dropped.drain(..).map(|(range, _)| range));
        // SAFETY: every buffer keeps the device alive, and the device has waited for all its work,
        // or leaked the driver, before its pool is dropped.
        unsafe {
            heap.allocations().for_each(|memory| self.driver.free(memory));
            ranges.for_each(|range| range.release(&self.driver));
        }
    }
}
