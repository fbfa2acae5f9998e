//! The device's side of a staged copy: enqueuing the driver's copies between pinned slots and device memory.

use std::ops::Range;

use gpu_core::{Result, Transfer};

use super::engine::Transfers;
use super::host_side::overlaps;
use super::shape::{Direction, Run, Size, Strides};
use super::slots::Lease;
use super::tuning::TUNING;
use crate::memory::Extent;
use crate::order::Work;

/// The device memory that a staged copy reads or writes, and the stream that it does so on.
#[derive(Clone, Copy)]
pub(super) struct DeviceSide<'a> {
    pub(super) transfers: Transfers<'a>,
    pub(super) parts: &'a [Part<'a>],
    /// Set if the bytes are rows with gaps. They are then in the only part.
    pub(super) rows: Option<(Size, Strides)>,
    /// The end of the last part, or the size of the packed rows.
    pub(super) bytes: usize,
    pub(super) direction: Direction,
    /// The calling thread runs this after each piece. Its error ends the copy.
    pub(super) on_progress: Option<&'a dyn Fn() -> Result<()>>,
}

/// A contiguous part of a device's side.
#[derive(Clone, Copy)]
pub(super) struct Part<'a> {
    /// Where it starts in the copy.
    pub(super) offset: usize,
    pub(super) extent: Extent<'a>,
}

impl<'a> DeviceSide<'a> {
    /// The parts are sorted and disjoint. A gap between them is padding, and must be shorter than a stripe, so that
    /// every piece holds a byte of some part.
    #[inline]
    pub(super) fn new(
        transfers: Transfers<'a>,
        parts: &'a [Part<'a>],
        direction: Direction,
    ) -> Self {
        let bytes = parts.last().map_or(0, |part| part.range().end);
        Self { transfers, parts, rows: None, bytes, direction, on_progress: None }
    }

    /// The side that holds only some rows of this one, which has one part.
    pub(super) fn with_rows(self, size: Size, strides: Strides) -> Self {
        assert!(self.parts.len() == 1 && size.reach(strides) <= self.bytes);
        Self { rows: Some((size, strides)), bytes: size.bytes(), ..self }
    }

    /// Enqueues the driver's copies of one piece, and returns the last one's sequence number. `piece` counts from the
    /// start of the copy, and `lease` must be the one that stages those bytes.
    #[inline]
    pub(super) fn enqueue_piece(
        &self,
        lease: &mut Lease<'_>,
        piece: Range<usize>,
        record_event: bool,
    ) -> Result<u64> {
        if let Some((size, strides)) = self.rows {
            return self.enqueue_rows(lease, size.runs(strides, piece), strides, record_event);
        }
        let timeline = self.transfers.timeline;
        let mut seq = 0;
        let mut parts = overlaps(self.parts, Part::range, piece).peekable();
        while let Some((part, range)) = parts.next() {
            let bytes = range.len();
            let on_device = part.extent.part(range.start - part.offset, bytes).endpoint();
            let in_slot = lease.start_use(range.start % TUNING.slot_bytes, bytes);
            let (dst, src) = self.direction.dst_and_src(on_device, in_slot);
            // Each piece is recorded as an access to the whole part, so the block's tracker keeps one use, not hundreds.
            let accesses = &[part.extent.access(self.direction.writes_device())];
            let record_event = record_event && parts.peek().is_none();
            seq = timeline.submit(
                Work { accesses, record_event, ..Work::default() },
                |context, queue| {
                    // SAFETY: both ranges were checked above. The access keeps the block from reuse until the copy has
                    // finished, and the lease does the same for the slot.
                    unsafe { timeline.copy(context, &Transfer::linear(queue, dst, src, bytes)) }
                },
            )?;
            lease.set_last_use(seq);
        }
        self.report_progress()?;
        Ok(seq)
    }

    /// Enqueues a 2D copy for each run of a piece.
    #[inline(never)]
    fn enqueue_rows(
        &self,
        lease: &mut Lease<'_>,
        runs: impl Iterator<Item = Run>,
        strides: Strides,
        record_event: bool,
    ) -> Result<u64> {
        let extent = self.parts[0].extent;
        let mut seq = 0;
        for Run { packed_offset, strided_offset, size } in runs {
            let on_device = extent.part(strided_offset, size.reach(strides)).endpoint();
            let in_slot = lease.start_use(packed_offset % TUNING.slot_bytes, size.bytes());
            let (dst, src) =
                self.direction.dst_and_src((on_device, strides), (in_slot, size.packed()));
            let accesses = &[extent.access(self.direction.writes_device())];
            // SAFETY: as in `enqueue_piece`.
            seq = unsafe { self.transfers.submit_rows(accesses, dst, src, size) }?;
            lease.set_last_use(seq);
        }
        if record_event {
            self.transfers.timeline.event_after(seq)?;
        }
        Ok(seq)
    }

    #[inline]
    pub(super) fn report_progress(&self) -> Result<()> {
        self.on_progress.map_or(Ok(()), |on_progress| on_progress())
    }
}

impl<'a> Part<'a> {
    /// The only part of a contiguous copy.
    #[inline]
    pub(super) fn whole(extent: Extent<'a>) -> Self {
        Self { offset: 0, extent }
    }

    /// Yields the parts that overlap `range`, each cut down to the overlap.
    pub(super) fn cut_to(parts: &[Self], range: Range<usize>) -> impl Iterator<Item = Self> {
        overlaps(parts, Self::range, range).map(|(part, range)| Self {
            offset: range.start,
            extent: part.extent.part(range.start - part.offset, range.len()),
        })
    }

    #[inline]
    fn range(&self) -> Range<usize> {
        self.offset..self.offset + self.extent.bytes
    }
}
