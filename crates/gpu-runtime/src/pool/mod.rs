//! The stream-ordered caching pool.
//!
//! A freed block keeps its unfinished uses, and its next owner inherits them, so freeing neither blocks
//! nor records an event. A request tries its stream's [`Lane`], then the shared heap, then the driver.

mod block;
mod class;
mod heap;
mod lane;
mod listing;

use std::sync::Arc;

use gpu_core::{Error, ErrorKind, Memory, MemoryKind, Result};

pub(crate) use self::block::{Block, BlockBox, Owner};
use self::heap::{Heap, Piece};
pub(crate) use self::lane::Lane;
pub use self::listing::{Allocation, allocation_at};
use crate::driver::Driver;
use crate::order::{Clock, Stamp, Timeline};
use crate::sync::{Mutex, MutexGuard};

/// Drivers map memory in pages of this size.
const PAGE: usize = 2 << 20;
/// A small request grows the pool by an eighth, up to this.
const MAX_GROWTH: usize = 64 << 20;
/// The pool grows rather than make one stream wait for another, until it has this much free beyond two
/// blocks of the size asked for.
const SLACK: usize = 32 << 20;
/// Idle chunks that are too small for a request go back to the driver once they add up to this.
const MAX_IDLE: usize = 256 << 20;
/// What the lane of a stream that is churning may keep: this, or a 64th of the memory that the pool may have.
const LANE_ALLOWANCE: usize = 768 << 20;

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

    pub(crate) fn trim(&self) -> Result<()> {
        self.0.iter().try_for_each(Pool::trim)
    }
}

pub(crate) struct Pool {
    driver: Arc<Driver>,
    kind: MemoryKind,
    limit: usize,
    /// Of every block, so that a whole buffer can always be a kernel's argument as it is.
    alignment: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    heap: Heap<Arc<Timeline>, Memory>,
    lanes: Vec<Arc<Lane>>,
    reserved: usize,
}

impl Pool {
    fn new(driver: Arc<Driver>, kind: MemoryKind, limit: usize) -> Self {
        let alignment = driver.properties.argument_alignment.unwrap_or(1).max(Memory::ALIGNMENT);
        Self { driver, kind, limit, alignment, state: Mutex::default() }
    }

    pub(crate) fn open_lane(&self, timeline: &Arc<Timeline>) -> Arc<Lane> {
        let room = self.driver.properties.total_memory.min(self.limit as u64) as usize;
        let lane = Arc::new(Lane::new(timeline.id(), LANE_ALLOWANCE.min(room / 64)));
        self.state.lock().lanes.push(lane.clone());
        lane
    }

    pub(crate) fn close_lane(&self, lane: &Arc<Lane>) {
        let mut state = self.state.lock();
        state.lanes.retain(|other| !Arc::ptr_eq(other, lane));
        lane.close().into_iter().for_each(|block| state.give(block));
    }

    /// A block of at least `bytes`, which is not zero.
    #[inline]
    pub(crate) fn take(&self, lane: &Lane, bytes: usize) -> Result<BlockBox> {
        self.driver.check()?;
        let aligned = ((bytes - 1) | (self.alignment - 1)).saturating_add(1);
        match lane.pop(self.class_of(aligned)) {
            Some(block) => Ok(block),
            None => self.take_from_heap(lane.timeline_id, bytes).inspect_err(|_| lane.abandon()),
        }
    }

    #[inline]
    pub(crate) fn give(&self, lane: &Lane, mut block: BlockBox) {
        block.lead = 0;
        let (class, usage) = (block.class, block.usage.get_mut());
        usage.change_owner();
        let class = class.filter(|_| !usage.is_busy_elsewhere(lane.timeline_id));
        if let Some(block) = lane.push(class, block) {
            self.state.lock().give(block);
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

    fn take_from_heap(&self, id: u64, bytes: usize) -> Result<BlockBox> {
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
        let piece = match state.reuse(size, id)? {
            Some(piece) => piece,
            None => self.grow_or_scavenge(&mut state, size, exact, id).map_err(|error| {
                let (reserved, free) = (state.reserved, state.heap.free_bytes());
                error.with_context(format!(
                    "{bytes} bytes asked for, with {reserved} in the pool and {free} of them free"
                ))
            })?,
        };
        let Piece { chunk, memory, range, usage } = piece;
        let class = self.class_of(range.len()).filter(|&(_, size)| size == range.len());
        let mut block = Block::new(&self.driver, memory, range, usage);
        (block.chunk, block.class) = (Some(chunk), class.map(|(class, _)| class));
        Ok(block)
    }

    fn grow_or_scavenge(
        &self,
        state: &mut MutexGuard<'_, State>,
        size: usize,
        exact: usize,
        id: u64,
    ) -> Result<Piece<Arc<Timeline>, Memory>> {
        if state.heap.idle().map(|(_, chunk)| chunk.size).sum::<usize>() >= MAX_IDLE {
            self.release_finished(state);
        }
        let roomy = size
            .max((state.reserved / 8).min(MAX_GROWTH))
            .checked_next_multiple_of(PAGE)
            .unwrap_or(size);
        let largest = usize::try_from(self.driver.properties.max_allocation).unwrap_or(usize::MAX);
        let allowed =
            roomy.min(largest).min(self.limit - state.reserved) / self.alignment * self.alignment;
        if allowed >= size {
            match self.grow(state, allowed, size) {
                Err(error) if error.kind() == ErrorKind::OutOfMemory => {}
                outcome => return outcome,
            }
        }
        state.drain_lanes();
        if let Some(piece) = state.heap.take_busy(exact, id) {
            return Ok(piece);
        }
        self.trim_locked(state)?;
        if exact > self.limit - state.reserved {
            return Err(Error::new(
                ErrorKind::OutOfMemory,
                format!("the pool's limit is {}", self.limit),
            ));
        }
        self.grow(state, exact, exact)
    }

    fn grow(
        &self,
        state: &mut State,
        chunk: usize,
        taken: usize,
    ) -> Result<Piece<Arc<Timeline>, Memory>> {
        let memory = self.driver.allocate(self.kind, chunk)?;
        state.reserved += chunk;
        Ok(state.heap.grow(memory, chunk, taken))
    }

    fn trim_locked(&self, state: &mut MutexGuard<'_, State>) -> Result<()> {
        state.drain_lanes();
        let uses =
            state.heap.idle().flat_map(|(_, chunk)| chunk.usage.conflicts(0..chunk.size, true));
        let stamps: Vec<Stamp> =
            uses.map(|it| Stamp { timeline: it.clock.clone(), seq: it.seq }).collect();
        MutexGuard::unlocked(state, || stamps.iter().try_for_each(Stamp::wait))?;
        self.release_finished(state);
        Ok(())
    }

    fn release_finished(&self, state: &mut MutexGuard<'_, State>) {
        let chunks = state.heap.remove_finished();
        state.reserved -= chunks.iter().map(|chunk| chunk.size).sum::<usize>();
        // A driver's free may wait for the whole device, and other threads must be able to go on.
        MutexGuard::unlocked(state, || {
            // SAFETY: these chunks have left the heap, hold no block, and have no unfinished use.
            chunks.iter().for_each(|chunk| unsafe { self.driver.free(chunk.memory) });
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
        let blocks: Vec<_> = self.lanes.iter().flat_map(|lane| lane.drain()).collect();
        blocks.into_iter().for_each(|block| self.give(block));
    }

    /// Tries ever costlier ways to find `size` bytes without growing.
    fn reuse(&mut self, size: usize, id: u64) -> Result<Option<Piece<Arc<Timeline>, Memory>>> {
        if let Some(piece) = self.heap.take_ready(size, id) {
            return Ok(Some(piece));
        }
        let blocks: Vec<_> = self.lanes.iter().flat_map(|lane| lane.drain_for(id)).collect();
        blocks.into_iter().for_each(|block| self.give(block));
        if let Some(piece) = self.heap.take_ready(size, id) {
            return Ok(Some(piece));
        }
        let mut blockers = self.heap.all_blockers(size, id);
        blockers.sort_unstable_by_key(|(timeline, seq)| (timeline.id(), *seq));
        for of_one_timeline in blockers.chunk_by(|a, b| a.0.id() == b.0.id()) {
            for (timeline, seq) in of_one_timeline.iter().cloned() {
                if !(Stamp { timeline, seq }).poll()? {
                    break;
                }
            }
        }
        let plenty = self.heap.free_bytes() >= size.saturating_mul(2).saturating_add(SLACK);
        Ok(self
            .heap
            .take_ready(size, id)
            .or_else(|| plenty.then(|| self.heap.take_busy(size, id))?))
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
