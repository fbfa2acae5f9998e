//! The pinned slots that staged copies pass through.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use gpu_core::{Endpoint, ErrorKind, Memory, MemoryKind, Result};
use smallvec::SmallVec;

use super::tuning::TUNING;
use crate::driver::Driver;
use crate::order::{Clock, SyncPoint, Timeline};
use crate::platform::backoff::Backoff;
use crate::platform::sync::SpinLock;

/// The staging slots of one device. A slot is one pinned allocation, and they are allocated on demand.
pub(super) struct Slots {
    driver: Arc<Driver>,
    most: usize,
    state: SpinLock<State>,
}

struct State {
    /// The slots that are not leased, though the device may still be using them. The most recently used is last.
    slots: Vec<Slot>,
    /// How many more slots may be allocated.
    unallocated: usize,
    /// The bytes staged on borrowed streams so far. Such copies pin more slots only once the time saved has paid for it.
    borrowed_bytes: usize,
    /// Spaces out the attempts after the system has refused to pin more memory.
    pinning: Backoff,
}

struct Slot {
    memory: Memory,
    /// Small copies share a slot, one after another. This is the end of the last one.
    filled: usize,
    last_use: SyncPoint,
    /// The last uses of the slot by other streams. Streams share a slot only when no free one is available.
    earlier_uses: Vec<SyncPoint>,
}

/// The exclusive use of a range of one slot, for one copy on one stream. It may be dropped as soon as the driver's copy
/// is enqueued: the slot remembers that operation, and the range is not leased again until it has finished.
pub(super) struct Lease<'a> {
    slots: &'a Slots,
    /// `None` only while dropping.
    slot: Option<Slot>,
    memory: Memory,
    range: Range<usize>,
    /// The last operation that uses the range. `None` means that any operation so far on the stream may.
    last_use: Option<u64>,
}

impl Slots {
    pub(super) fn new(driver: Arc<Driver>, most: usize) -> Self {
        let pinning = Backoff::default();
        let state = State { slots: Vec::new(), unallocated: most, borrowed_bytes: 0, pinning };
        Self { driver, most, state: SpinLock::new(state) }
    }

    /// Allocates slots until there are `count`, as far as the limit and the system allow.
    pub(super) fn reserve(&self, timeline: &Arc<Timeline>, count: usize) -> Result<()> {
        while let Some(slot) = self.pin(timeline, count)? {
            self.state.lock().slots.push(slot);
        }
        Ok(())
    }

    /// Leases `bytes`, which must fit in one slot. It may wait for earlier work on `timeline`. It never waits for
    /// another stream or thread, and returns `None` instead.
    pub(super) fn lease(
        &self,
        timeline: &Arc<Timeline>,
        bytes: usize,
    ) -> Result<Option<Lease<'_>>> {
        self.driver.check()?;
        let is_ours = |point: &SyncPoint| point.timeline.id() == timeline.id();
        loop {
            // First choice: a slot that is known to be free, or the rest of one that this stream has started.
            let mut state = self.state.lock();
            let usable =
                |slot: &Slot| slot.is_free() || (is_ours(&slot.last_use) && slot.has_room(bytes));
            if let Some(index) = state.slots.iter().rposition(usable) {
                return Ok(Some(self.lease_from(state.slots.remove(index), timeline, bytes)));
            }

            if state.slots.iter_mut().any(Slot::forget_finished_uses) {
                continue;
            }
            let queued = state.slots.iter().filter(|slot| is_ours(&slot.last_use)).count();
            let oldest = state.oldest_use_of_each_stream();
            drop(state);

            // Next, unless this stream has enough queued already: a slot that the driver says has become free, a new
            // slot, or the rest of one that another stream has started.
            if queued < TUNING.max_queued_slots_per_stream {
                if oldest.iter().try_fold(false, |any, point| Ok(any || point.poll()?))? {
                    continue;
                }
                if let Some(slot) = self.pin(timeline, self.most_for(timeline))? {
                    return Ok(Some(self.lease_from(slot, timeline, bytes)));
                }
                let mut state = self.state.lock();
                if let Some(index) = state.slots.iter().position(|slot| slot.has_room(bytes)) {
                    return Ok(Some(self.lease_from(state.slots.remove(index), timeline, bytes)));
                }
            }

            // Last, wait for this stream's oldest slot.
            let Some(ours) = oldest.iter().find(|point| is_ours(point)) else { return Ok(None) };
            ours.wait()?;
        }
    }

    /// The number of slots up to which a copy on `timeline` may allocate more.
    fn most_for(&self, timeline: &Timeline) -> usize {
        if !timeline.is_borrowed() {
            return self.most;
        }
        let paid_for = self.state.lock().borrowed_bytes / TUNING.borrowed_bytes_per_slot;
        TUNING.first_borrowed_slots + paid_for
    }

    /// Allocates a new slot, if there are fewer than `wanted`, and the limit and the system allow one.
    fn pin(&self, timeline: &Arc<Timeline>, wanted: usize) -> Result<Option<Slot>> {
        let mut state = self.state.lock();
        let allocated = self.most - state.unallocated;
        if allocated >= wanted.min(self.most) || !state.pinning.is_due() {
            return Ok(None);
        }
        state.unallocated -= 1;
        drop(state);
        let pinned = self.driver.allocate(MemoryKind::Pinned, TUNING.slot_bytes);
        let mut state = self.state.lock();
        state.unallocated += usize::from(pinned.is_err());
        match pinned {
            Ok(memory) => {
                state.pinning = Backoff::default();
                let last_use = SyncPoint { timeline: timeline.clone(), seq: 0 };
                Ok(Some(Slot { memory, filled: 0, last_use, earlier_uses: Vec::new() }))
            }
            Err(error)
                if matches!(error.kind(), ErrorKind::OutOfMemory | ErrorKind::Unsupported) =>
            {
                state.pinning.failed();
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    #[inline]
    fn lease_from(&self, mut slot: Slot, timeline: &Arc<Timeline>, bytes: usize) -> Lease<'_> {
        let offset = if slot.is_free() { 0 } else { slot.filled };
        slot.filled = (offset + bytes).next_multiple_of(Memory::ALIGNMENT);
        if slot.last_use.timeline.id() != timeline.id() {
            let ours = SyncPoint { timeline: timeline.clone(), seq: 0 };
            let theirs = std::mem::replace(&mut slot.last_use, ours);
            slot.earlier_uses.extend((!theirs.is_finished()).then_some(theirs));
        }
        let last_use = Some(slot.last_use.seq);
        Lease {
            slots: self,
            memory: slot.memory,
            slot: Some(slot),
            range: offset..offset + bytes,
            last_use,
        }
    }
}

impl Slot {
    #[inline]
    fn is_free(&self) -> bool {
        self.earlier_uses.is_empty() && self.last_use.is_finished()
    }

    #[inline]
    fn has_room(&self, bytes: usize) -> bool {
        self.filled + bytes <= TUNING.slot_bytes
    }

    /// If the last use has finished, replaces it with one of the earlier uses. It returns whether it did.
    fn forget_finished_uses(&mut self) -> bool {
        let before = self.earlier_uses.len();
        while self.last_use.is_finished()
            && let Some(earlier) = self.earlier_uses.pop()
        {
            self.last_use = earlier;
        }
        self.earlier_uses.len() < before
    }
}

impl State {
    fn oldest_use_of_each_stream(&self) -> SmallVec<[SyncPoint; 4]> {
        let mut oldest: SmallVec<[SyncPoint; 4]> = SmallVec::new();
        for Slot { last_use, .. } in &self.slots {
            match oldest.iter_mut().find(|it| it.timeline.id() == last_use.timeline.id()) {
                Some(known) => known.seq = known.seq.min(last_use.seq),
                None => oldest.push(last_use.clone()),
            }
        }
        oldest
    }
}

impl Drop for Slots {
    fn drop(&mut self) {
        for slot in &self.state.get_mut().slots {
            // SAFETY: the device has waited for all its work, or leaked the driver, before this is dropped.
            unsafe { self.driver.free(slot.memory) };
        }
    }
}

impl Lease<'_> {
    #[inline]
    pub(super) fn pointer(&self) -> *mut u8 {
        self.memory
            .host_pointer()
            .map_or(std::ptr::null_mut(), NonNull::as_ptr)
            .wrapping_add(self.range.start)
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.range.len()
    }

    /// Returns a part of the lease for a driver's copy that is about to be submitted. Call `set_last_use` once it has
    /// been. If the submit fails instead, the slot stays busy until all the stream's work so far has finished.
    #[inline]
    pub(super) fn start_use(&mut self, offset: usize, bytes: usize) -> Endpoint<'_> {
        assert!(offset + bytes <= self.range.len());
        self.last_use = None;
        Endpoint::Memory(&self.memory, self.range.start + offset)
    }

    #[inline]
    pub(super) fn set_last_use(&mut self, seq: u64) {
        self.last_use = Some(seq);
    }
}

impl Drop for Lease<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(mut slot) = self.slot.take() {
            slot.last_use.seq = self.last_use.unwrap_or_else(|| slot.last_use.timeline.tail().seq);
            let mut state = self.slots.state.lock();
            if slot.last_use.timeline.is_borrowed() {
                state.borrowed_bytes = state.borrowed_bytes.saturating_add(self.range.len());
            }
            state.slots.push(slot);
        }
    }
}
