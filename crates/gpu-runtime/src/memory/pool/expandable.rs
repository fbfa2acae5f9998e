//! Growing and trimming the address ranges of an expandable pool.
//!
//! The pool holds its lock while it maps and unmaps, so that no two threads choose the same pages. Unlike a driver's
//! free, neither call waits for the device.

use gpu_core::Result;

use super::Pool;
use super::heap::{Fit, Gap, Part};
use super::state::State;
use crate::memory::address_range::AddressRange;

/// To save driver calls, the pool maps an eighth of the bytes in use at a time, up to this many.
pub(super) const LARGEST_STEP: usize = 16 << 20;

impl Pool {
    /// Maps pages for a block, and returns its place. It maps at least `least` bytes, if there is room for that.
    pub(super) fn expand(
        &self,
        state: &mut State,
        page_size: usize,
        fit: Fit,
        least: usize,
    ) -> Result<Part> {
        let room = (self.limit - state.reserved) / page_size * page_size;
        let gaps = state.heap.gaps(fit.clock).filter(|gap| gap.with_neighbours.len() >= fit.size);
        let gap = match gaps.min_by_key(|gap| missing_bytes(gap, fit.size)) {
            Some(gap) => gap,
            None if fit.size > room => return Err(self.over_limit()),
            None => self.add_range(state, page_size, fit.size)?,
        };
        let missing = missing_bytes(&gap, fit.size);
        if missing > room {
            return Err(self.over_limit());
        }
        let bytes = missing.max(least).next_multiple_of(page_size).min(gap.pages.len()).min(room);
        let range = state.ranges.get_mut(&gap.chunk).expect("every gap is in one of the ranges");
        let pages = gap.pages.start..gap.pages.start + bytes;
        range.map(&self.driver, pages.clone())?;
        self.add_reserved(state, bytes);
        let start = gap.with_neighbours.start;
        Ok((state.heap.set_mapped((gap.segment, pages)), start..start + fit.size))
    }

    /// Unmaps every mapping that holds no block and has no unfinished work.
    pub(super) fn unmap_finished(&self, state: &mut State) {
        // Each segment is worked through from its end, so that its id stays valid.
        for (chunk, part) in self.free_mappings(state).into_iter().rev() {
            if state.heap.is_ready(&part, 0)
                && let Some(range) = state.ranges.get_mut(&chunk)
            {
                let mapping = part.1.clone();
                state.heap.set_unmapped(part);
                // SAFETY: the pages are no longer free in the heap, hold no block, and have no unfinished use.
                unsafe { range.unmap(&self.driver, mapping.clone()) };
                self.subtract_reserved(state, mapping.len());
            }
        }
    }

    /// The mappings that hold no block, each with the index of its chunk.
    pub(super) fn free_mappings(&self, state: &State) -> Vec<(usize, Part)> {
        let Some(page_size) = self.page_size else { return Vec::new() };
        let mappings =
            state.heap.free_in_address_ranges(page_size).flat_map(|(chunk, (id, free))| {
                state.ranges[&chunk]
                    .mappings_within(free)
                    .map(move |mapping| (chunk, (id, mapping)))
            });
        mappings.collect()
    }

    /// Reserves addresses for twice the pool's capacity, so that unmapped holes seldom make it need another range.
    fn add_range(&self, state: &mut State, page_size: usize, size: usize) -> Result<Gap> {
        let bytes = self.capacity.saturating_mul(2).max(size);
        let range = AddressRange::reserve(&self.driver, page_size, bytes)?;
        let gap = state.heap.add_address_range(range.memory, range.memory.size());
        state.ranges.insert(gap.chunk, range);
        Ok(gap)
    }
}

/// The bytes of `gap` that must be mapped for a block of `size` that starts in the free memory before it. It is at
/// least one.
fn missing_bytes(gap: &Gap, size: usize) -> usize {
    (gap.with_neighbours.start + size).saturating_sub(gap.pages.start).clamp(1, gap.pages.len())
}
