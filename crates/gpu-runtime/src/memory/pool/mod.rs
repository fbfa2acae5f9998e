//! The stream-ordered caching pool.
//!
//! A freed block keeps its unfinished uses, and the next buffer that gets it inherits them. So freeing neither waits
//! nor records an event. A request tries its stream's [`StreamCache`], then the heap that all streams share, and then
//! the driver.
//!
//! If the pool is *off*, each block is a driver allocation of exactly its size, and is freed at once. A memory checker
//! such as `compute-sanitizer` then sees overruns and uses after a free.

mod chunk_sizes;
mod heap;
mod size_class;
mod stream_cache;

use std::collections::BTreeMap;
use std::sync::Arc;

use gpu_core::{Error, ErrorKind, Memory, MemoryKind, Result};

use self::chunk_sizes::ChunkSizes;
pub(super) use self::heap::ChunkId;
use self::heap::{Fit, Heap};
pub(crate) use self::stream_cache::StreamCache;
use super::block::{Block, BlockBox, Origin};
use crate::driver::Driver;
use crate::order::{Clock, SyncPoint, Timeline, Watcher};
use crate::platform::sync::{Mutex, MutexGuard};

/// The pool prefers growing to making one stream wait for another. It stops doing so once the free memory that other
/// streams are still using exceeds twice the request by this much.
const MAX_BUSY_FREE: usize = 32 << 20;
/// Idle chunks that are too small for a request go back to the driver once they add up to this.
const MAX_IDLE: usize = 256 << 20;
/// Idle chunks that are too large for a request go back once they add up to the pool's capacity divided by this.
const MAX_IDLE_SHARE: usize = 16;
/// A churning stream cache may keep this much, or a 64th of the pool's capacity if that is less.
const STREAM_CACHE_ALLOWANCE: usize = 768 << 20;

type Cut = heap::Cut<Arc<Timeline>, Memory>;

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
    /// Whether no block may start where its driver allocation does. If the program passes a block's address to
    /// `cudaFree`, that call then fails, and does not free the whole chunk.
    pub(crate) hides_chunks: bool,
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
        match kind {
            MemoryKind::Pinned => &self.0[1],
            MemoryKind::Mapped => &self.0[2],
            MemoryKind::Managed => &self.0[3],
            _ => self.device(),
        }
    }

    /// Allocates a block of at least `bytes`, which must not be zero.
    #[inline]
    pub(crate) fn allocate(
        &self,
        kind: MemoryKind,
        cache: &StreamCache,
        bytes: usize,
    ) -> Result<BlockBox> {
        let pool = self.of(kind);
        pool.driver.check()?;
        let aligned = ((bytes - 1) | (pool.alignment - 1)).saturating_add(1);
        match cache.pop(pool.class_of(aligned)) {
            Some(block) => Ok(block),
            None => {
                pool.take_from_heap(self, cache.timeline_id, bytes).inspect_err(|_| cache.abandon())
            }
        }
    }

    /// Frees a block that `allocate` returned for the same cache.
    #[inline]
    pub(crate) fn free(&self, cache: &Arc<StreamCache>, block: BlockBox) {
        self.of(block.memory.kind()).free(cache, block);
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
    /// The limit, or the device's memory if that is less.
    capacity: usize,
    chunk_sizes: ChunkSizes,
    /// Every block starts at a multiple of this, so that a kernel can always take a whole buffer with no copy.
    alignment: usize,
    /// The unused bytes before each chunk. They count towards neither the limit nor the statistics.
    lead: usize,
    state: Mutex<State>,
}

struct State {
    heap: Heap<Arc<Timeline>, Memory>,
    /// The flush list: the caches that may hold blocks, by their timelines' ids. A miss need not visit the others.
    caches: BTreeMap<u64, Arc<StreamCache>>,
    reserved: usize,
}

impl Pool {
    fn new(driver: Arc<Driver>, kind: MemoryKind, settings: PoolSettings) -> Self {
        let is_off = settings.is_off;
        let limit = if kind == MemoryKind::Device { settings.limit } else { usize::MAX };
        let alignment = driver.properties.argument_alignment.unwrap_or(1).max(Memory::ALIGNMENT);
        let capacity = driver.properties.total_memory.min(limit as u64) as usize;
        // OpenCL leaves it undefined to map a part of a coarse-grained allocation while the device uses another.
        let chunk_sizes = ChunkSizes::new(capacity, !is_off && !driver.needs_map(kind));
        let lead = if settings.hides_chunks && chunk_sizes.are_shared { alignment } else { 0 };
        let heap = Heap::new(chunk_sizes.tiers, alignment).with_lead(lead);
        let state = Mutex::new(State { heap, caches: BTreeMap::new(), reserved: 0 });
        Self { driver, kind, limit, is_off, capacity, chunk_sizes, alignment, lead, state }
    }

    pub(crate) fn new_stream_cache(&self, timeline: &Arc<Timeline>) -> Arc<StreamCache> {
        Arc::new(StreamCache::new(timeline.id(), STREAM_CACHE_ALLOWANCE.min(self.capacity / 64)))
    }

    pub(crate) fn close_stream_cache(&self, cache: &StreamCache) {
        let mut state = self.state.lock();
        state.caches.remove(&cache.timeline_id);
        cache.close().into_iter().for_each(|block| state.free(block));
    }

    #[inline]
    fn free(&self, cache: &Arc<StreamCache>, mut block: BlockBox) {
        let Block { origin: Origin::Pool(pooled), tracker, .. } = &mut *block else { return };
        pooled.watched = None;
        let usage = tracker.get_mut();
        usage.reset_for_reuse();
        // A cache holds only blocks that its stream can use with no wait.
        let class = pooled.size_class.filter(|_| !usage.is_busy_elsewhere(cache.timeline_id));
        if let Some(block) = cache.push(class, block) {
            self.free_under_lock(cache, class, block);
        }
    }

    #[inline(never)]
    fn free_under_lock(&self, cache: &Arc<StreamCache>, class: Option<usize>, block: BlockBox) {
        let mut state = self.state.lock();
        let refused = match class {
            Some(class) => cache.push_first(class, block),
            None => Some(block),
        };
        match refused {
            Some(block) => state.free(block),
            None => _ = state.caches.insert(cache.timeline_id, cache.clone()),
        }
        // A trim could deadlock during a pause, or on a watcher's thread. A later free then releases this block too.
        if self.is_off
            && !self.driver.is_paused()
            && !Watcher::is_current_thread()
            && let Err(error) = self.trim_locked(&mut state)
        {
            self.driver.defer(error);
        }
    }

    pub(crate) fn stats(&self) -> PoolStats {
        let mut state = self.state.lock();
        state.flush_caches();
        let reserved = state.reserved;
        let largest_free = state.heap.largest_free();
        PoolStats { used: reserved - state.heap.free_bytes(), reserved, largest_free }
    }

    /// The alignment of every block. Guard bytes are rounded up to it, so that buffers stay aligned.
    pub(crate) fn alignment(&self) -> usize {
        self.alignment
    }

    #[inline]
    fn class_of(&self, bytes: usize) -> Option<(usize, usize)> {
        size_class::of(bytes).filter(|_| self.kind == MemoryKind::Device)
    }

    /// Returns every chunk that holds no buffer to the driver, once work on it has finished.
    fn trim(&self) -> Result<()> {
        self.driver.check()?;
        self.trim_locked(&mut self.state.lock())
    }

    fn take_from_heap(&self, pools: &Pools, id: u64, bytes: usize) -> Result<BlockBox> {
        let largest = self.driver.properties.max_allocation;
        let exact =
            bytes.checked_next_multiple_of(self.alignment).filter(|&size| size as u64 <= largest);
        let Some(exact) = exact else {
            let message = format!(
                "{bytes} bytes can never fit: this device's largest allocation is {largest}"
            );
            return Err(Error::new(ErrorKind::OutOfMemory, message));
        };
        let size = size_class::of(exact).map_or(exact, |(_, size)| size);
        let mut state = self.state.lock();
        // The CPU zeroes the other kinds of memory, so it would have to wait even for this stream's own work on a
        // block.
        let clock = if self.kind == MemoryKind::Device { id } else { 0 };
        let fit = |size| Fit { size, largest_chunk: self.chunk_sizes.largest_for(size), clock };
        let mut find = || {
            let (grown, least) = if self.is_off {
                (self.grow(&mut state, bytes, bytes), bytes)
            } else if let Some(cut) = state.reuse(fit(size))? {
                return Ok(cut);
            } else {
                (self.grow_with_room(&mut state, size), exact)
            };
            match grown {
                Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                    self.find_when_short(pools, &mut state, fit(least))
                }
                outcome => outcome,
            }
        };
        let Cut { chunk, memory, range, usage } = find().map_err(|error| {
            let reserved = state.reserved;
            let free = state.heap.free_bytes();
            error.with_context(format!(
                "{bytes} bytes asked for, with {reserved} in the pool and {free} of them free"
            ))
        })?;
        let class =
            self.class_of(range.len()).filter(|&(_, size)| size == range.len() && !self.is_off);
        let class = class.map(|(class, _)| class);
        let block = Block::pooled(&self.driver, memory, range, usage, chunk, class);
        if self.driver.needs_map(self.kind) {
            // In coarse-grained SVM even a read guard conflicts with the device's reads, and a shared borrow allows
            // both at once.
            block.tracker.mark_aliased();
        }
        Ok(block)
    }

    /// Allocates a chunk for a block of `size`, with room for more.
    fn grow_with_room(&self, state: &mut MutexGuard<'_, State>, size: usize) -> Result<Cut> {
        self.release_surplus(state, size);
        let roomy = self.chunk_sizes.new_chunk(size, state.reserved - state.heap.free_bytes());
        let roomy = ChunkSizes::after_lead(roomy, size, self.lead);
        let largest = usize::try_from(self.driver.properties.max_allocation).unwrap_or(usize::MAX);
        let allowed =
            roomy.min(largest).min(self.limit - state.reserved) / self.alignment * self.alignment;
        if allowed < size { Err(self.over_limit()) } else { self.grow(state, allowed, size) }
    }

    /// Finds a block after the pool has failed to grow. It tries the cheapest means first.
    #[cold]
    fn find_when_short(
        &self,
        pools: &Pools,
        state: &mut MutexGuard<'_, State>,
        fit: Fit,
    ) -> Result<Cut> {
        let any_chunk = if self.chunk_sizes.are_shared { usize::MAX } else { fit.size };
        let anywhere = Fit { largest_chunk: any_chunk, ..fit };
        // A trim could deadlock on a pause that this thread holds. Cutting the block from too large a chunk is better.
        if let Some(cut) = state.take_any(if self.driver.is_paused() { anywhere } else { fit }) {
            return Ok(cut);
        }
        self.trim_locked(state)?;
        let refusal = match self.grow(state, fit.size, fit.size) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => error,
            outcome => return outcome,
        };
        if let Some(cut) = state.take_any(anywhere) {
            return Ok(cut);
        }
        if fit.size > self.limit - state.reserved {
            return Err(refusal);
        }
        // The pools of the other kinds may be holding the same physical memory.
        MutexGuard::unlocked(state, || pools.trim())?;
        self.grow(state, fit.size, fit.size)
    }

    fn grow(&self, state: &mut State, chunk: usize, taken: usize) -> Result<Cut> {
        if chunk > self.limit - state.reserved {
            return Err(self.over_limit());
        }
        let memory = self.driver.allocate(self.kind, chunk + self.lead)?;
        state.reserved += chunk;
        Ok(state.heap.grow(memory, chunk, taken))
    }

    fn over_limit(&self) -> Error {
        Error::new(ErrorKind::OutOfMemory, format!("the pool's limit is {}", self.limit))
    }

    /// Before the pool grows for a block of `size`, frees the idle chunks that cannot serve it, if they hold much
    /// memory.
    fn release_surplus(&self, state: &mut MutexGuard<'_, State>, size: usize) {
        // A driver's free may wait for the whole device, so it could deadlock on a pause.
        if state.heap.free_bytes() < MAX_IDLE || self.driver.is_paused() {
            return;
        }
        let (small, large): (Vec<_>, Vec<_>) =
            state.heap.idle().map(|chunk| chunk.size).partition(|&chunk| chunk < size);
        let frees_small = small.iter().sum::<usize>() >= MAX_IDLE;
        let frees_large =
            large.iter().sum::<usize>() >= MAX_IDLE.max(self.capacity / MAX_IDLE_SHARE);
        self.release_finished(state, |chunk| if chunk < size { frees_small } else { frees_large });
    }

    fn trim_locked(&self, state: &mut MutexGuard<'_, State>) -> Result<()> {
        state.flush_caches();
        let uses = state.heap.idle_uses();
        let points: Vec<SyncPoint> =
            uses.map(|it| SyncPoint { timeline: it.clock.clone(), seq: it.seq }).collect();
        MutexGuard::unlocked(state, || points.iter().try_for_each(SyncPoint::wait))?;
        self.release_finished(state, |_| true);
        Ok(())
    }

    fn release_finished(&self, state: &mut MutexGuard<'_, State>, picks: impl Fn(usize) -> bool) {
        let chunks = state.heap.remove_finished(picks);
        state.reserved -= chunks.iter().map(|(_, size)| size).sum::<usize>();
        // A driver's free may wait for the whole device, and other threads must be able to go on.
        MutexGuard::unlocked(state, || {
            // SAFETY: these chunks have left the heap, hold no block, and have no unfinished use.
            chunks.iter().for_each(|&(memory, _)| unsafe { self.driver.free(memory) });
        });
    }
}

impl State {
    fn free(&mut self, block: BlockBox) {
        let block = block.into_inner();
        if let Origin::Pool(pooled) = &block.origin {
            self.heap.free(pooled.chunk, block.range, block.tracker.into_inner());
        }
    }

    fn flush_caches(&mut self) {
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
    fn reuse(&mut self, fit: Fit) -> Result<Option<Cut>> {
        if let Some(cut) = self.heap.take_ready(fit) {
            return Ok(Some(cut));
        }
        self.flush_caches_by(|cache| cache.flush_for_miss(fit.clock));
        if let Some(cut) = self.heap.take_ready(fit) {
            return Ok(Some(cut));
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
        if let Some(cut) = self.heap.take_ready(fit).or_else(|| self.heap.search_ready(fit)) {
            return Ok(Some(cut));
        }
        let plenty = fit.size.saturating_mul(2).saturating_add(MAX_BUSY_FREE);
        Ok((self.heap.searched_bytes(fit) >= plenty).then(|| self.heap.take_busy(fit)).flatten())
    }

    /// Takes any block that fits, from the heap or from any cache, even if another stream is still using it.
    fn take_any(&mut self, fit: Fit) -> Option<Cut> {
        self.flush_caches();
        let ready = self.heap.take_ready(fit).or_else(|| self.heap.search_ready(fit));
        ready.or_else(|| self.heap.take_busy(fit))
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        for memory in self.state.get_mut().heap.memories() {
            // SAFETY: every buffer keeps the device alive, and the device has waited for all its work,
            // or leaked the driver, before its pool is dropped.
            unsafe { self.driver.free(memory) };
        }
    }
}
