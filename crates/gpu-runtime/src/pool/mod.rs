//! The stream-ordered caching pool.
//!
//! A freed block keeps its unfinished uses, and its next owner inherits them, so freeing neither blocks
//! nor records an event. A request tries its stream's [`Lane`], then the shared heap, then the driver.

mod block;
mod chunk_sizes;
mod class;
mod heap;
mod lane;
mod listing;

use std::collections::BTreeMap;
use std::sync::Arc;

use gpu_core::{Error, ErrorKind, Memory, MemoryKind, Result};

pub(crate) use self::block::{Block, BlockBox, Owner};
use self::chunk_sizes::ChunkSizes;
use self::heap::{Fit, Heap};
pub(crate) use self::lane::Lane;
pub use self::listing::{Allocation, allocation_at};
use crate::driver::Driver;
use crate::order::{Clock, Stamp, Timeline};
use crate::sync::{Mutex, MutexGuard};

/// The pool grows rather than make one stream wait for another, until this much beyond two blocks of the size asked
/// for is free but busy.
const SLACK: usize = 32 << 20;
/// Idle chunks that are too small for a request go back to the driver once they add up to this.
const MAX_IDLE: usize = 256 << 20;
/// Idle chunks that are too large for a request go back once they take up one part in this many of the memory.
const MAX_IDLE_SHARE: usize = 16;
/// What the lane of a stream that is churning may keep: this, or a 64th of the memory that the pool may have.
const LANE_ALLOWANCE: usize = 768 << 20;

type Piece = heap::Piece<Arc<Timeline>, Memory>;

/// How much device memory a device's pool holds.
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

    /// Bytes taken from the driver.
    pub fn reserved(&self) -> usize {
        self.reserved
    }

    /// Bytes in the largest range that it could hand out without growing.
    pub fn largest_free(&self) -> usize {
        self.largest_free
    }
}

/// One pool for each kind of memory. Only the device's has lanes, and a limit.
pub(crate) struct Pools([Pool; 4]);

impl Pools {
    pub(crate) fn new(driver: &Arc<Driver>, limit: usize) -> Self {
        use MemoryKind::*;
        Self(
            [(Device, limit), (Pinned, usize::MAX), (Mapped, usize::MAX), (Managed, usize::MAX)]
                .map(|(kind, limit)| Pool::new(driver.clone(), kind, limit)),
        )
    }

    #[inline]
    pub(crate) fn device(&self) -> &Pool {
        &self.0[0]
    }

    #[inline]
    pub(crate) fn of(&self, kind: MemoryKind) -> &Pool {
        match kind {
            MemoryKind::Pinned => &self.0[1],
            MemoryKind::Mapped => &self.0[2],
            MemoryKind::Managed => &self.0[3],
            _ => self.device(),
        }
    }

    /// A block of at least `bytes`, which is not zero.
    #[inline]
    pub(crate) fn take(&self, kind: MemoryKind, lane: &Lane, bytes: usize) -> Result<BlockBox> {
        let pool = self.of(kind);
        pool.driver.check()?;
        let aligned = ((bytes - 1) | (pool.alignment - 1)).saturating_add(1);
        match lane.pop(pool.class_of(aligned)) {
            Some(block) => Ok(block),
            None => {
                pool.take_from_heap(self, lane.timeline_id, bytes).inspect_err(|_| lane.abandon())
            }
        }
    }

    pub(crate) fn trim(&self) -> Result<()> {
        self.0.iter().try_for_each(Pool::trim)
    }

    /// Makes a call for which the driver needs memory of its own. If it has none, every pool is trimmed, and the call
    /// is made once more.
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
    /// The limit, or the device's memory if that is less.
    capacity: usize,
    chunk_sizes: ChunkSizes,
    /// Of every block, so that a whole buffer can always be a kernel's argument as it is.
    alignment: usize,
    state: Mutex<State>,
}

struct State {
    heap: Heap<Arc<Timeline>, Memory>,
    /// The lanes that may hold blocks, by their timelines' ids. A miss need not visit the others.
    lanes: BTreeMap<u64, Arc<Lane>>,
    reserved: usize,
}

impl Pool {
    fn new(driver: Arc<Driver>, kind: MemoryKind, limit: usize) -> Self {
        let alignment = driver.properties.argument_alignment.unwrap_or(1).max(Memory::ALIGNMENT);
        let capacity = driver.properties.total_memory.min(limit as u64) as usize;
        // OpenCL leaves it undefined to map a part of a coarse-grained allocation while the device uses another.
        let chunk_sizes = ChunkSizes::new(capacity, !driver.needs_map(kind));
        let heap = Heap::new(chunk_sizes.tiers, alignment);
        let state = Mutex::new(State { heap, lanes: BTreeMap::new(), reserved: 0 });
        Self { driver, kind, limit, capacity, chunk_sizes, alignment, state }
    }

    pub(crate) fn open_lane(&self, timeline: &Arc<Timeline>) -> Arc<Lane> {
        Arc::new(Lane::new(timeline.id(), LANE_ALLOWANCE.min(self.capacity / 64)))
    }

    pub(crate) fn close_lane(&self, lane: &Lane) {
        let mut state = self.state.lock();
        state.lanes.remove(&lane.timeline_id);
        lane.close().into_iter().for_each(|block| state.give(block));
    }

    #[inline]
    pub(crate) fn give(&self, lane: &Arc<Lane>, mut block: BlockBox) {
        let inner = &mut *block;
        inner.lead = 0;
        let usage = inner.usage.get_mut();
        usage.change_owner();
        let class = inner.class.filter(|_| !usage.is_busy_elsewhere(lane.timeline_id));
        if let Some(block) = lane.push(class, block) {
            self.give_under_lock(lane, class, block);
        }
    }

    #[inline(never)]
    fn give_under_lock(&self, lane: &Arc<Lane>, class: Option<usize>, block: BlockBox) {
        let mut state = self.state.lock();
        let refused = match class {
            Some(class) => lane.list_with(class, block),
            None => Some(block),
        };
        match refused {
            Some(block) => state.give(block),
            None => _ = state.lanes.insert(lane.timeline_id, lane.clone()),
        }
    }

    pub(crate) fn stats(&self) -> PoolStats {
        let mut state = self.state.lock();
        state.drain_lanes();
        let (reserved, largest_free) = (state.reserved, state.heap.largest_free());
        PoolStats { used: reserved - state.heap.free_bytes(), reserved, largest_free }
    }

    /// What a guard or a kernel's argument must be a multiple of, to keep buffers aligned.
    pub(crate) fn alignment(&self) -> usize {
        self.alignment
    }

    #[inline]
    fn class_of(&self, bytes: usize) -> Option<(usize, usize)> {
        class::of(bytes).filter(|_| self.kind == MemoryKind::Device)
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
        let size = class::of(exact).map_or(exact, |(_, size)| size);
        let mut state = self.state.lock();
        // The host zeroes the other kinds, and so would have to wait even for the stream's own work on a block.
        let clock = if self.kind == MemoryKind::Device { id } else { 0 };
        let fit = |size| Fit { size, largest_chunk: self.chunk_sizes.largest_for(size), clock };
        let mut find = || {
            if let Some(piece) = state.reuse(fit(size))? {
                return Ok(piece);
            }
            match self.grow_with_room(&mut state, size) {
                Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                    self.scavenge(pools, &mut state, fit(exact))
                }
                outcome => outcome,
            }
        };
        let Piece { chunk, memory, range, usage } = find().map_err(|error| {
            let (reserved, free) = (state.reserved, state.heap.free_bytes());
            error.with_context(format!(
                "{bytes} bytes asked for, with {reserved} in the pool and {free} of them free"
            ))
        })?;
        let class = self.class_of(range.len()).filter(|&(_, size)| size == range.len());
        let mut block = Block::listed(&self.driver, memory, range, usage);
        (block.chunk, block.class) = (Some(chunk), class.map(|(class, _)| class));
        if self.driver.needs_map(self.kind) {
            // Even a read guard keeps the device out of such memory, and a shared borrow cannot ensure that.
            block.usage.share();
        }
        Ok(block)
    }

    /// Allocates a chunk for a block of `size`, with room for more.
    fn grow_with_room(&self, state: &mut MutexGuard<'_, State>, size: usize) -> Result<Piece> {
        self.release_surplus(state, size);
        let roomy = self.chunk_sizes.new_chunk(size, state.reserved - state.heap.free_bytes());
        let largest = usize::try_from(self.driver.properties.max_allocation).unwrap_or(usize::MAX);
        let allowed =
            roomy.min(largest).min(self.limit - state.reserved) / self.alignment * self.alignment;
        if allowed < size { Err(self.over_limit()) } else { self.grow(state, allowed, size) }
    }

    /// Finds a block when memory is short, by ever costlier means.
    #[cold]
    fn scavenge(
        &self,
        pools: &Pools,
        state: &mut MutexGuard<'_, State>,
        fit: Fit,
    ) -> Result<Piece> {
        let any_chunk = if self.chunk_sizes.are_shared { usize::MAX } else { fit.size };
        let anywhere = Fit { largest_chunk: any_chunk, ..fit };
        // A trim could wait for a pause that this thread holds, so pinning a large chunk is then the lesser harm.
        if let Some(piece) = state.take_any(if self.driver.is_paused() { anywhere } else { fit }) {
            return Ok(piece);
        }
        self.trim_locked(state)?;
        let refusal = match self.grow(state, fit.size, fit.size) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => error,
            outcome => return outcome,
        };
        if let Some(piece) = state.take_any(anywhere) {
            return Ok(piece);
        }
        if fit.size > self.limit - state.reserved {
            return Err(refusal);
        }
        // The kinds may all draw on the same memory.
        MutexGuard::unlocked(state, || pools.trim())?;
        self.grow(state, fit.size, fit.size)
    }

    fn grow(&self, state: &mut State, chunk: usize, taken: usize) -> Result<Piece> {
        if chunk > self.limit - state.reserved {
            return Err(self.over_limit());
        }
        let memory = self.driver.allocate(self.kind, chunk)?;
        state.reserved += chunk;
        Ok(state.heap.grow(memory, chunk, taken))
    }

    fn over_limit(&self) -> Error {
        Error::new(ErrorKind::OutOfMemory, format!("the pool's limit is {}", self.limit))
    }

    /// Before the pool grows for a block of `size`, frees the idle chunks that cannot serve it, if they are many.
    fn release_surplus(&self, state: &mut MutexGuard<'_, State>, size: usize) {
        // A driver's free may wait for the whole device, and so for a pause.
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
        state.drain_lanes();
        let uses = state.heap.idle_uses();
        let stamps: Vec<Stamp> =
            uses.map(|it| Stamp { timeline: it.clock.clone(), seq: it.seq }).collect();
        MutexGuard::unlocked(state, || stamps.iter().try_for_each(Stamp::wait))?;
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
    fn give(&mut self, block: BlockBox) {
        let block = Block::unbox(block);
        if let Some(chunk) = block.chunk {
            self.heap.give(chunk, block.range, block.usage.into_inner());
        }
    }

    fn drain_lanes(&mut self) {
        self.drain_lanes_by(|lane| Some(lane.drain()));
    }

    /// A lane for which `drain` gives nothing keeps its blocks, and stays listed.
    fn drain_lanes_by(&mut self, drain: impl Fn(&Lane) -> Option<Vec<BlockBox>>) {
        let mut blocks = Vec::new();
        self.lanes.retain(|_, lane| drain(lane).map(|all| blocks.extend(all)).is_none());
        blocks.into_iter().for_each(|block| self.give(block));
    }

    /// Tries ever costlier ways to find a block without growing.
    fn reuse(&mut self, fit: Fit) -> Result<Option<Piece>> {
        if let Some(piece) = self.heap.take_ready(fit) {
            return Ok(Some(piece));
        }
        self.drain_lanes_by(|lane| lane.drain_for(fit.clock));
        if let Some(piece) = self.heap.take_ready(fit) {
            return Ok(Some(piece));
        }
        let mut blockers = self.heap.all_blockers(fit);
        blockers.sort_unstable_by_key(|(timeline, seq)| (timeline.id(), *seq));
        for of_one_timeline in blockers.chunk_by(|a, b| a.0.id() == b.0.id()) {
            for (timeline, seq) in of_one_timeline.iter().cloned() {
                if !(Stamp { timeline, seq }).poll()? {
                    break;
                }
            }
        }
        if let Some(piece) = self.heap.take_ready(fit).or_else(|| self.heap.search_ready(fit)) {
            return Ok(Some(piece));
        }
        let plenty = fit.size.saturating_mul(2).saturating_add(SLACK);
        Ok((self.heap.searched_bytes(fit) >= plenty).then(|| self.heap.take_busy(fit)).flatten())
    }

    /// Any block that fits, from the heap or from any lane, even if it needs a wait.
    fn take_any(&mut self, fit: Fit) -> Option<Piece> {
        self.drain_lanes();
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
