//! The CPUs' share of a staged copy: blocks that any thread may claim and move, with no lock and no
//! driver call. One thread, the caller's, says how far they may go and learns how far they have come.

use super::crew::linger_until;
use super::host_side::{Direction, HostSide};
use super::plan::{BLOCK, SLOT};
use crate::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::*};

/// The most slots that one copy has in hand. A download cycles through them all, and with fewer it would
/// reuse a slot that is still in the cores' own caches, which halves the rate at which the device fills it.
pub(super) const RING: usize = 12;
const BLOCKS: usize = RING * SLOT / BLOCK;

pub(super) struct Conveyor<'a> {
    direction: Direction,
    user: HostSide<'a>,
    total: usize,
    /// Byte `at` of the copy is staged in `slots[at / SLOT % RING]`.
    slots: [AtomicPtr<u8>; RING],
    /// Blocks before this byte may be claimed.
    open: Apart<AtomicUsize>,
    /// The start of the first unclaimed block.
    next: Apart<AtomicUsize>,
    /// The end of the last block that was moved at each place in the ring.
    moved: [AtomicUsize; BLOCKS],
}

#[repr(align(128))]
struct Apart<T>(T);

// SAFETY: threads reach memory through `user` only in the disjoint blocks that they have claimed.
unsafe impl Sync for Conveyor<'_> {}

impl<'a> Conveyor<'a> {
    /// # Safety
    /// While the conveyor lives, the `total` bytes of `user` may be read if they go into slots, and are its
    /// alone to write otherwise.
    pub(super) unsafe fn new(direction: Direction, user: HostSide<'a>, total: usize) -> Self {
        let (open, next, moved) =
            (Apart(0.into()), Apart(0.into()), [const { AtomicUsize::new(0) }; BLOCKS]);
        Self { direction, user, total, slots: Default::default(), open, next, moved }
    }

    /// Lets threads move the blocks up to `end`, the new ones of which are staged in `slot`.
    ///
    /// # Safety
    /// `end` ends a block, and the new blocks lie in one slot. That slot is the conveyor's until they have
    /// been moved or every thread has left, and the one `RING` before it has been moved already.
    pub(super) unsafe fn open(&self, end: usize, slot: *mut u8) {
        self.slots[(end - 1) / SLOT % RING].store(slot, Relaxed);
        self.open.0.store(end, Release);
    }

    /// Bytes that are open and unclaimed.
    pub(super) fn backlog(&self) -> usize {
        self.open.0.load(Relaxed).saturating_sub(self.next.0.load(Relaxed))
    }

    /// How far the copy has been moved without a gap, given that it had been up to `known`.
    pub(super) fn moved(&self, mut known: usize) -> usize {
        while known < self.total && self.moved[known / BLOCK % BLOCKS].load(Acquire) > known {
            known = self.total.min(known + BLOCK);
        }
        known
    }

    /// Moves one block, if one is open.
    pub(super) fn step(&self) -> bool {
        let claim = |start| (start < self.open.0.load(Acquire)).then_some(start + BLOCK);
        let Ok(start) = self.next.0.fetch_update(Relaxed, Relaxed, claim) else { return false };
        let bytes = BLOCK.min(self.total - start);
        // SAFETY: the block is open, so both sides are valid, and no other thread has claimed it.
        unsafe {
            let slot = self.slots[start / SLOT % RING].load(Relaxed).add(start % SLOT);
            self.user.exchange(self.direction, start, slot, bytes, self.total);
        }
        self.moved[start / BLOCK % BLOCKS].store(start + bytes, Release);
        true
    }

    /// A helper's work: moves blocks until there are no more, or none has opened for a while.
    pub(super) fn help(&self) {
        let all_claimed = || self.next.0.load(Relaxed) >= self.total;
        while self.step()
            || (linger_until(|| self.backlog() > 0 || all_claimed()) && !all_claimed())
        {}
    }
}
