//! Serving a request that its stream's cache could not: from the heap, or else with more memory from the driver.

use gpu_core::{Error, ErrorKind, MemoryKind, Result};

use super::chunk_sizes::ChunkSizes;
use super::heap::{Fit, Part};
use super::size_class::{self, is_large};
use super::state::{Flush, State};
use super::{Pool, Pools, StreamCache, expandable};
use crate::memory::block::{Block, BlockBox};
use crate::platform::sync::MutexGuard;

/// Idle chunks that are too small for a request go back to the driver once they add up to this.
const MAX_IDLE: usize = 256 << 20;
/// They must also add up to this share of the pool. A training step would otherwise free chunks that the next one needs.
const OUTGROWN_SHARE: usize = 4;
/// Idle chunks that are too large for a request go back once they add up to the pool's capacity divided by this.
const MAX_IDLE_SHARE: usize = 16;
/// A pool with this share of its memory free counts as fragmented, if a request fails that its capacity allows.
const FRAGMENTED_SHARE: usize = 16;

impl Pool {
    pub(super) fn take_from_heap(
        &self,
        pools: &Pools,
        cache: &StreamCache,
        bytes: usize,
    ) -> Result<BlockBox> {
        let largest = self.driver.properties.max_allocation;
        let exact =
            bytes.checked_next_multiple_of(self.alignment).filter(|&size| size as u64 <= largest);
        let Some(exact) = exact else {
            let message = format!(
                "{bytes} bytes can never fit: this device's largest allocation is {largest}"
            );
            return Err(Error::new(ErrorKind::OutOfMemory, message));
        };
        let mut state = self.state.lock();
        let class_size = || size_class::of(exact).map_or(exact, |(_, size)| size);
        let (size, spare) = if !is_large(exact) {
            (class_size(), None)
        } else if self.kind != MemoryKind::Device {
            (exact, None)
        } else {
            match state.flush_large(cache, exact) {
                Flush::Done { spare } => (exact, spare),
                // A churning cache gets blocks of their class's full size, which serve more requests.
                Flush::Refused => (class_size(), None),
            }
        };
        // The CPU zeroes the other kinds of memory, so it would have to wait even for this stream's own work on a
        // block.
        let clock = if self.kind == MemoryKind::Device { cache.timeline_id } else { 0 };
        let reserved = state.reserved;
        let fit = |size| Fit { size, largest_chunk: self.largest_chunk_for(size, reserved), clock };
        if let Some(mut block) = spare
            && let Some(part) = state.heap.find_ready(fit(size))
        {
            block.reassign(state.heap.take(part), self.class_of(size));
            return Ok(block);
        }
        let mut find = || {
            let (grown, least) = if self.is_off {
                (self.grow(&mut state, bytes, bytes), bytes)
            } else if let Some(part) = state.reuse(fit(size))? {
                return Ok(part);
            } else {
                (self.grow_with_room(&mut state, fit(size)), exact)
            };
            match grown {
                Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                    self.find_when_short(pools, &mut state, fit(least))
                }
                outcome => outcome,
            }
        };
        let part = find().map_err(|error| self.explain(error, &state, bytes))?;
        let class = self.class_of(part.1.len()).filter(|_| !self.is_off);
        let block = Block::pooled(&self.driver, state.heap.take(part), class);
        if self.driver.needs_map(self.kind) {
            // In coarse-grained SVM even a read guard conflicts with the device's reads, and a shared borrow allows
            // both at once.
            block.tracker.mark_aliased();
        }
        Ok(block)
    }

    /// Adds the pool's figures to the error of a request for `bytes`, and a hint if fragmentation may have caused it.
    #[cold]
    pub(super) fn explain(&self, error: Error, state: &State, bytes: usize) -> Error {
        let reserved = state.reserved;
        let free = state.heap.free_bytes();
        let error = error.with_context(format!(
            "{bytes} bytes asked for, with {reserved} in the pool and {free} of them free"
        ));
        let could_expand = self.kind == MemoryKind::Device
            && self.page_size.is_none()
            && self.driver.page_size.is_some();
        // The request would have fitted if the free bytes had been in one piece.
        let is_fragmented = free >= bytes.min(reserved / FRAGMENTED_SHARE).max(1)
            && state.used().saturating_add(bytes) <= self.capacity;
        if error.kind() == ErrorKind::OutOfMemory && could_expand && is_fragmented {
            return error.with_hint(
                "the free bytes lie between live buffers; an expandable pool can reuse them, so \
                 set GPU_RUNTIME_POOL=expandable, or call DeviceBuilder::expandable_pool",
            );
        }
        error
    }

    fn largest_chunk_for(&self, size: usize, reserved: usize) -> usize {
        if self.page_size_for(size).is_some() {
            usize::MAX
        } else {
            self.chunk_sizes.largest_for(size, reserved)
        }
    }

    /// It is `None` unless a block of `size` belongs in an address range.
    fn page_size_for(&self, size: usize) -> Option<usize> {
        self.page_size.filter(|_| is_large(size))
    }

    /// Gets memory from the driver for a block, with room for more.
    fn grow_with_room(&self, state: &mut MutexGuard<'_, State>, fit: Fit) -> Result<Part> {
        let size = fit.size;
        self.try_release_dropped(state);
        if let Some(page_size) = self.page_size_for(size) {
            let least = (state.used() / 8).min(expandable::LARGEST_STEP);
            return self.expand(state, page_size, fit, least);
        }
        let has_outgrown =
            state.heap.idle().any(|(_, chunk)| (size / 2..size).contains(&chunk.len()));
        self.release_surplus(state, size);
        let roomy = self.chunk_sizes.new_chunk(size, state.used(), has_outgrown);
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
    ) -> Result<Part> {
        let any_chunk = if self.chunk_sizes.are_shared { usize::MAX } else { fit.size };
        let anywhere = Fit { largest_chunk: any_chunk, ..fit };
        // A trim could deadlock on a pause that this thread holds. Cutting the block from too large a chunk is better.
        if let Some(part) = state.find_any(if self.driver.is_paused() { anywhere } else { fit }) {
            return Ok(part);
        }
        self.trim_locked(state)?;
        let refusal = match self.grow_exactly(state, fit) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => error,
            outcome => return outcome,
        };
        if let Some(part) = state.find_any(anywhere) {
            return Ok(part);
        }
        if fit.size > self.limit - state.reserved {
            return Err(refusal);
        }
        // The pools of the other kinds may be holding the same physical memory.
        MutexGuard::unlocked(state, || pools.trim())?;
        self.grow_exactly(state, fit)
    }

    /// Gets as little memory from the driver as a block needs.
    fn grow_exactly(&self, state: &mut State, fit: Fit) -> Result<Part> {
        // The process may have run out of addresses, or the limit may leave less than a whole page.
        match self.page_size_for(fit.size).map(|page_size| self.expand(state, page_size, fit, 0)) {
            Some(Err(error)) if error.kind() != ErrorKind::OutOfMemory => Err(error),
            Some(Ok(part)) => Ok(part),
            _ => self.grow(state, fit.size, fit.size),
        }
    }

    fn grow(&self, state: &mut State, chunk: usize, taken: usize) -> Result<Part> {
        if chunk > self.limit - state.reserved {
            return Err(self.over_limit());
        }
        let memory = self.driver.allocate(self.kind, chunk + self.lead)?;
        self.add_reserved(state, chunk);
        Ok(state.heap.grow(memory, chunk, taken))
    }

    pub(super) fn over_limit(&self) -> Error {
        Error::new(ErrorKind::OutOfMemory, format!("the pool's limit is {}", self.limit))
    }

    /// Before the pool grows for a block of `size`, frees the idle chunks that cannot serve it, if they hold much
    /// memory.
    fn release_surplus(&self, state: &mut MutexGuard<'_, State>, size: usize) {
        let much = MAX_IDLE.max(state.reserved / OUTGROWN_SHARE);
        // A driver's free may wait for the whole device, so it could deadlock on a pause.
        if state.heap.free_bytes() < much || self.driver.is_paused() {
            return;
        }
        let (small, large): (Vec<_>, Vec<_>) =
            state.heap.idle().map(|(_, chunk)| chunk.len()).partition(|&chunk| chunk < size);
        let frees_small = small.iter().sum::<usize>() >= much;
        let frees_large =
            large.iter().sum::<usize>() >= MAX_IDLE.max(self.capacity / MAX_IDLE_SHARE);
        self.release_finished(state, |chunk| if chunk < size { frees_small } else { frees_large });
    }
}
