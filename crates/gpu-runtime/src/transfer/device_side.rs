//! The device's side of a staged copy: enqueuing the driver's copies between pinned slots and device memory.

use std::ops::Range;

use gpu_core::{Result, Transfer};

use super::engine::Transfers;
use super::shape::Direction;
use super::slots::Lease;
use super::tuning::TUNING;
use crate::memory::Extent;
use crate::order::Work;

/// The contiguous device memory that a staged copy reads or writes, and the stream that it does so on.
#[derive(Clone, Copy)]
pub(super) struct DeviceSide<'a> {
    pub(super) transfers: Transfers<'a>,
    pub(super) extent: Extent<'a>,
    pub(super) direction: Direction,
}

impl DeviceSide<'_> {
    /// Enqueues the driver's copy of one piece, and returns its sequence number. `piece` counts from the start of the
    /// copy, and `lease` must be the one that stages those bytes.
    #[inline]
    pub(super) fn enqueue_piece(
        &self,
        lease: &mut Lease<'_>,
        piece: Range<usize>,
        record_event: bool,
    ) -> Result<u64> {
        let Transfers { engine, timeline, .. } = self.transfers;
        let bytes = piece.len();
        let on_device = self.extent.part(piece.start, bytes).endpoint();
        let in_slot = lease.start_use(piece.start % TUNING.slot_bytes, bytes);
        let (dst, src) = self.direction.dst_and_src(on_device, in_slot);
        // Each piece is recorded as an access to the whole extent, so the block's tracker keeps one use, not hundreds.
        let accesses = &[self.extent.access(self.direction.writes_device())];
        let seq = timeline.submit(
            Work { accesses, record_event, ..Work::default() },
            |context, queue| {
                // SAFETY: both ranges were checked above. The access keeps the block from reuse until the copy has
                // finished, and the lease does the same for the slot.
                unsafe { engine.driver.copy(context, &Transfer::linear(queue, dst, src, bytes)) }
            },
        )?;
        lease.set_last_use(seq);
        Ok(seq)
    }
}
