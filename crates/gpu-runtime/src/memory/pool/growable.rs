//! The pages of growable buffers. They lie outside the heap, but count towards the pool's limit and statistics.

use std::ops::Range;

use gpu_core::{Error, ErrorKind, Result};

use super::state::State;
use super::{Pool, Pools};
use crate::memory::address_range::AddressRange;
use crate::memory::block::{BlockBox, Origin};
use crate::order::SyncPoint;

impl Pools {
    /// Fails if the pool could not hold `bytes` even if it held nothing else.
    pub(crate) fn check_could_fit(&self, bytes: usize) -> Result<()> {
        let capacity = self.device().capacity;
        if bytes <= capacity {
            return Ok(());
        }
        let message = format!("{bytes} bytes can never fit: the pool can hold {capacity}");
        Err(Error::new(ErrorKind::OutOfMemory, message))
    }

    /// Makes one mapping in a growable buffer's range. If memory is short, it trims the pools first.
    pub(crate) fn map(&self, range: &mut AddressRange, pages: Range<usize>) -> Result<()> {
        let pool = self.device();
        pool.driver.check()?;
        let mapped = self.trimming_if_short(|| {
            let mut state = pool.state.lock();
            pool.try_release_dropped(&mut state);
            if pages.len() > pool.limit - state.reserved {
                return Err(pool.over_limit());
            }
            range.map(&pool.driver, pages.clone())?;
            pool.add_reserved(&mut state, pages.len());
            Ok(())
        });
        mapped.map_err(|error| pool.explain(error, &pool.state.lock(), pages.len()))
    }

    /// Undoes one [`map`](Self::map).
    ///
    /// # Safety
    /// `mapping` is exactly what was mapped, and meets the conditions of `AddressRange::unmap`.
    pub(crate) unsafe fn unmap(&self, range: &mut AddressRange, mapping: Range<usize>) {
        let pool = self.device();
        // SAFETY: passed on to the caller.
        unsafe { range.unmap(&pool.driver, mapping.clone()) };
        pool.subtract_reserved(&mut pool.state.lock(), mapping.len());
    }

    /// Takes the block of a growable buffer that is being dropped, and releases its range once its work has finished.
    #[cold]
    pub(crate) fn free_growable(&self, block: BlockBox) {
        let block = block.into_inner();
        let Origin::Growable { growth } = block.origin else { return };
        let usage = block.tracker.into_inner();
        let work = usage.conflicts(block.range, true).map(SyncPoint::from).collect();
        let pool = self.device();
        let mut state = pool.state.lock();
        state.dropped.push_back((growth.into_inner().range, work));
        pool.try_release_dropped(&mut state);
    }
}

impl Pool {
    /// As `release_dropped`, unless that could deadlock.
    pub(super) fn try_release_dropped(&self, state: &mut State) {
        if !state.dropped.is_empty() && self.may_release() {
            self.release_dropped(state);
        }
    }

    /// Releases the ranges of dropped buffers, up to the first that is still in use.
    pub(super) fn release_dropped(&self, state: &mut State) {
        // A poll that fails leaves the range for a trim, whose wait reports the error.
        let is_finished = |point: &SyncPoint| point.poll().unwrap_or(false);
        while state.dropped.front().is_some_and(|(_, work)| work.iter().all(is_finished))
            && let Some((range, _)) = state.dropped.pop_front()
        {
            self.subtract_reserved(state, range.mapped_bytes());
            // SAFETY: the buffer is gone, and its work has finished.
            unsafe { range.release(&self.driver) };
        }
    }
}
