//! The staging ring, through which threads share out the CPU's part of a pipelined copy.
//!
//! The copy is cut into stripes. Any thread may claim the next stripe and copy it between the host's side and its slot,
//! with no lock and no driver call. The calling thread says how far they may go, and reads how far they have come.

use std::sync::OnceLock;

use crossbeam_utils::CachePadded;
use gpu_core::{Error, Result};

use super::host_side::HostSide;
use super::plan::Staging;
use super::shape::Direction;
use super::source_pages::SourcePages;
use super::tuning::TUNING;
use super::workers::spin_until;
use crate::platform::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::*};

const SLOTS: usize = TUNING.max_slots_per_copy;
const SLOT_BYTES: usize = TUNING.slot_bytes;
/// The most stripes in the ring, which is when they are shortest.
const STRIPES: usize = SLOTS * SLOT_BYTES / TUNING.stripe_bytes;

/// All its offsets count bytes from the start of the copy.
pub(super) struct StagingRing<'a> {
    host: &'a dyn HostSide,
    /// It is there for an upload from contiguous memory.
    source_pages: Option<SourcePages>,
    direction: Direction,
    total: usize,
    stripe_bytes: usize,
    non_temporal: bool,
    /// Byte `offset` is staged in `slots[offset / SLOT_BYTES % SLOTS]`.
    slots: [AtomicPtr<u8>; SLOTS],
    /// The stripes before this offset may be claimed.
    ready: CachePadded<AtomicUsize>,
    /// The start of the first stripe that no thread has claimed.
    claimed: CachePadded<AtomicUsize>,
    /// For each stripe of the ring, the end offset of the last stripe that was copied there.
    copied: [AtomicUsize; STRIPES],
    /// The first error from the host's side.
    failure: OnceLock<Error>,
}

impl<'a> StagingRing<'a> {
    /// # Safety
    /// While the ring lives, [`HostSide::copy`] may be called in that direction for any of the `total` bytes.
    pub(super) unsafe fn new(
        host: &'a dyn HostSide,
        direction: Direction,
        total: usize,
        staging: Staging,
    ) -> Self {
        let source = host.as_contiguous().filter(|_| direction == Direction::Upload);
        Self {
            host,
            // SAFETY: the caller lets an upload read all of the host's side.
            source_pages: source.map(|start| unsafe { SourcePages::new(start, total) }),
            direction,
            total,
            stripe_bytes: staging.stripe_bytes,
            non_temporal: staging.non_temporal,
            slots: Default::default(),
            ready: CachePadded::new(0.into()),
            claimed: CachePadded::new(0.into()),
            copied: [const { AtomicUsize::new(0) }; STRIPES],
            failure: OnceLock::new(),
        }
    }

    /// Lets threads claim the stripes up to `end`. The new ones are staged in `slot`.
    ///
    /// # Safety
    /// `end` is the end of a stripe, and the new stripes lie in one slot. Nothing else uses their bytes of that slot
    /// until they have been copied, or every thread has stopped. The slot that came `SLOTS` before it has been copied.
    pub(super) unsafe fn make_ready(&self, end: usize, slot: *mut u8) {
        self.slots[(end - 1) / SLOT_BYTES % SLOTS].store(slot, Relaxed);
        self.ready.store(end, Release);
    }

    /// The number of bytes that are ready and that no thread has claimed.
    pub(super) fn backlog(&self) -> usize {
        self.ready.load(Relaxed).saturating_sub(self.claimed.load(Relaxed))
    }

    /// The offset up to which every stripe has been copied. `known` is an earlier result, from which the search starts.
    /// It fails if the host's side has failed.
    pub(super) fn progress(&self, mut known: usize) -> Result<usize> {
        while known < self.total
            && self.copied[known / self.stripe_bytes % STRIPES].load(Acquire) > known
        {
            known = self.total.min(known + self.stripe_bytes);
        }
        self.failure.get().map_or(Ok(known), |error| Err(error.clone()))
    }

    /// Claims a stripe and copies it. It returns `false` if there is none to claim.
    fn copy_one_stripe(&self) -> bool {
        let claim = |start| (start < self.ready.load(Acquire)).then_some(start + self.stripe_bytes);
        let Ok(start) = self.claimed.fetch_update(Relaxed, Relaxed, claim) else { return false };
        let end = self.total.min(start + self.stripe_bytes);
        // SAFETY: the stripe is ready, so both sides are valid, and no other thread has claimed it.
        let outcome = unsafe {
            let slot = self.slots[start / SLOT_BYTES % SLOTS].load(Relaxed).add(start % SLOT_BYTES);
            self.host.copy(self.direction, start..end, slot, self.non_temporal)
        };
        match outcome {
            Ok(()) => self.copied[start / self.stripe_bytes % STRIPES].store(end, Release),
            Err(error) => {
                self.failure.get_or_init(|| error);
                // Claiming all the other stripes stops the other threads.
                self.claimed.store(self.total, Relaxed);
            }
        }
        true
    }

    /// Copies one stripe. If none is left to claim, it waits briefly for the other threads to get past `progress`.
    pub(super) fn copy_stripe_or_wait(&self, progress: usize) {
        if !self.copy_one_stripe() {
            spin_until(|| !self.progress(progress).is_ok_and(|now| now == progress));
        }
    }

    /// What a copy worker runs. It returns when all the stripes have been claimed, or none has become ready for a while.
    pub(super) fn copy_stripes(&self) {
        let all_claimed = || self.claimed.load(Relaxed) >= self.total;
        // The calling thread leaves this to the workers, since the link would wait for it meanwhile.
        let fault_ahead = |pages: &SourcePages| pages.fault_in_after(self.claimed.load(Relaxed));
        loop {
            while self.source_pages.as_ref().is_some_and(fault_ahead) || self.copy_one_stripe() {}
            if !spin_until(|| self.backlog() > 0 || all_claimed()) || all_claimed() {
                return;
            }
        }
    }
}
