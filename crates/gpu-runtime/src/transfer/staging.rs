//! The pinned slots that staged copies pass through.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use gpu_core::{Endpoint, ErrorKind, Memory, MemoryKind, Result};
use smallvec::SmallVec;

use super::plan::SLOT;
use crate::backoff::Backoff;
use crate::driver::Driver;
use crate::order::{Clock, Stamp, Timeline};
use crate::sync::Brief;

/// One stream may have this many slots queued. That keeps the link busy, and leaves the rest to others.
const WINDOW: usize = 4;

pub(super) struct Staging {
    driver: Arc<Driver>,
    state: Brief<State>,
}

struct State {
    /// Not leased, though copies from them may be unfinished. The latest is last.
    slots: Vec<Slot>,
    /// How many more may be made.
    unmade: usize,
    /// So that a system that will pin no more is seldom asked.
    pinning: Backoff,
}

struct Slot {
    memory: Memory,
    /// Small copies are packed one after another, up to here.
    filled: usize,
    last_use: Stamp,
    /// Other streams' last uses of the bytes before. Streams share a slot only when no free one can be had.
    earlier_uses: Vec<Stamp>,
}

/// Exclusive use of a part of a slot, for one copy on one stream.
pub(super) struct Lease<'a> {
    staging: &'a Staging,
    /// `None` only while dropping.
    slot: Option<Slot>,
    memory: Memory,
    room: Range<usize>,
    /// The last operation that uses the room; `None` if any so far on the stream may.
    seq: Option<u64>,
}

impl Staging {
    pub(super) fn new(driver: Arc<Driver>, slots: usize) -> Self {
        let state = State { slots: Vec::new(), unmade: slots, pinning: Backoff::default() };
        Self { driver, state: Brief::new(state) }
    }

    /// Room for `bytes`, a slot's worth at most. It may wait for `timeline`, but never for another
    /// stream or thread: rather than that, it gives nothing.
    pub(super) fn lease(
        &self,
        timeline: &Arc<Timeline>,
        bytes: usize,
    ) -> Result<Option<Lease<'_>>> {
        self.driver.check()?;
        let is_ours = |stamp: &Stamp| stamp.timeline.id() == timeline.id();
        loop {
            let mut state = self.state.lock();
            let usable =
                |slot: &Slot| slot.is_free() || (is_ours(&slot.last_use) && slot.has_room(bytes));
            if let Some(index) = state.slots.iter().rposition(usable) {
                return Ok(Some(self.lend(state.slots.remove(index), timeline, bytes)));
            }

            if state.slots.iter_mut().any(Slot::forget_finished_uses) {
                continue;
            }
            let queued = state.slots.iter().filter(|slot| is_ours(&slot.last_use)).count();
            let oldest = state.oldest_use_of_each_stream();
            drop(state);
            let ours = oldest.iter().find(|stamp| is_ours(stamp));
            if queued < WINDOW {
                if oldest.iter().try_fold(false, |any, stamp| Ok(any || stamp.poll()?))? {
                    continue;
                }
                if let Some(memory) = self.pin()? {
                    let last_use = Stamp { timeline: timeline.clone(), seq: 0 };
                    let slot = Slot { memory, filled: 0, last_use, earlier_uses: Vec::new() };
                    return Ok(Some(self.lend(slot, timeline, bytes)));
                }
                let mut state = self.state.lock();
                if let Some(index) = state.slots.iter().position(|slot| slot.has_room(bytes)) {
                    return Ok(Some(self.lend(state.slots.remove(index), timeline, bytes)));
                }
            }
            let Some(ours) = ours else { return Ok(None) };
            ours.wait()?;
        }
    }

    fn pin(&self) -> Result<Option<Memory>> {
        let mut state = self.state.lock();
        if state.unmade == 0 || !state.pinning.is_due() {
            return Ok(None);
        }
        state.unmade -= 1;
        drop(state);
        let pinned = self.driver.allocate(MemoryKind::Pinned, SLOT);
        let mut state = self.state.lock();
        state.unmade += usize::from(pinned.is_err());
        match pinned {
            Ok(memory) => {
                state.pinning = Backoff::default();
                Ok(Some(memory))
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
    fn lend(&self, mut slot: Slot, timeline: &Arc<Timeline>, bytes: usize) -> Lease<'_> {
        let offset = if slot.is_free() { 0 } else { slot.filled };
        slot.filled = (offset + bytes).next_multiple_of(Memory::ALIGNMENT);
        if slot.last_use.timeline.id() != timeline.id() {
            let ours = Stamp { timeline: timeline.clone(), seq: 0 };
            let theirs = std::mem::replace(&mut slot.last_use, ours);
            slot.earlier_uses.extend((!theirs.is_finished()).then_some(theirs));
        }
        let seq = Some(slot.last_use.seq);
        Lease {
            staging: self,
            memory: slot.memory,
            slot: Some(slot),
            room: offset..offset + bytes,
            seq,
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
        self.filled + bytes <= SLOT
    }

    /// Puts earlier uses in place of a last one that has finished, and tells whether it did.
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
    fn oldest_use_of_each_stream(&self) -> SmallVec<[Stamp; 4]> {
        let mut oldest: SmallVec<[Stamp; 4]> = SmallVec::new();
        for Slot { last_use, .. } in &self.slots {
            match oldest.iter_mut().find(|it| it.timeline.id() == last_use.timeline.id()) {
                Some(known) => known.seq = known.seq.min(last_use.seq),
                None => oldest.push(last_use.clone()),
            }
        }
        oldest
    }
}

impl Drop for Staging {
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
            .wrapping_add(self.room.start)
    }

    /// Has `enqueue` submit a copy from or to `part` of the room, and keeps that operation's number.
    #[inline]
    pub(super) fn submit(
        &mut self,
        part: Range<usize>,
        enqueue: impl FnOnce(Endpoint<'_>) -> Result<u64>,
    ) -> Result<u64> {
        assert!(part.end <= self.room.len());
        self.seq = None;
        let seq = enqueue(Endpoint::Memory(&self.memory, self.room.start + part.start))?;
        Ok(*self.seq.insert(seq))
    }
}

impl Drop for Lease<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(mut slot) = self.slot.take() {
            slot.last_use.seq = self.seq.unwrap_or_else(|| slot.last_use.timeline.tail().seq);
            self.staging.state.lock().slots.push(slot);
        }
    }
}
