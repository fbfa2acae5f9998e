//! Many small copies as one transfer, which a kernel spreads or gathers on the device.

use gpu_core::Result;

use super::host_side::{Direction, HostSide, Piece};
use super::{Route, Scratch, pipeline};
use crate::buffer::Extent;
use crate::order::Access;

/// Fewer copies than this are quicker one by one.
const FEW: usize = 8;
/// A copy of this size is worth its own call.
const LARGE: usize = 64 << 10;
/// More pieces of one buffer than this are ordered as one range, since the buffer would merge their uses anyway.
const ORDERED_APART: usize = 32;

/// A range of the device, and the host memory that is as long.
pub(crate) type Pair<'a> = (Extent<'a>, *mut u8);

impl Route<'_> {
    /// # Safety
    /// Each pointer may be read if `uploading`, and otherwise written with nothing else using it, for its
    /// extent's length. No two destinations share a byte.
    pub(crate) unsafe fn copy_many(
        self,
        mut pairs: Vec<Pair<'_>>,
        uploading: bool,
        scratch: Scratch<'_>,
    ) -> Result<()> {
        self.transfers.driver.check()?;
        for run in pairs.chunk_by(are_of_one_buffer).filter(|run| has_guard_or_loan(run)) {
            run.iter().try_for_each(|(extent, _)| extent.check_available(uploading))?;
        }
        let apart = |(extent, _): &mut Pair<'_>| extent.bytes >= LARGE || extent.is_in_host_ram();
        let mut singly: Vec<_> = pairs.extract_if(.., apart).collect();
        // SAFETY: passed on to the caller.
        unsafe {
            if pairs.len() < FEW
                || !self.transfers.stage_large_copies
                || !self.packed(&mut pairs, uploading, scratch)?
            {
                singly.append(&mut pairs);
            }
            singly.into_iter().try_for_each(|(extent, host)| match uploading {
                true => self.upload(extent, std::slice::from_raw_parts(host, extent.bytes)),
                false => self.download(host, extent),
            })
        }
    }

    /// Returns `false` if the kernel cannot run, or there is no room for the packed bytes. Some may have been copied.
    ///
    /// # Safety
    /// As for `copy_many`.
    unsafe fn packed(
        self,
        pairs: &mut [Pair<'_>],
        uploading: bool,
        scratch: Scratch<'_>,
    ) -> Result<bool> {
        let Some(movers) = self.movers() else { return Ok(false) };
        let allocation = |(extent, _): &Pair<'_>| extent.span().memory.handle();
        pairs.sort_by_key(allocation);

        let table_bytes = pairs.len() * size_of::<[u64; 3]>();
        let mut table: Vec<[u64; 3]> = Vec::with_capacity(pairs.len());
        let mut pieces = Vec::with_capacity(pairs.len() + 1);
        // An upload is one run with the table in front. A download's run starts behind it.
        let (mut end, skipped) = (table_bytes, if uploading { 0 } else { table_bytes });
        pieces.extend(uploading.then_some(Piece {
            at: 0,
            start: table.as_mut_ptr().cast(),
            bytes: table_bytes,
        }));
        for &(extent, start) in &*pairs {
            table.push([extent.span().offset, end, extent.bytes].map(|it| it as u64));
            pieces.push(Piece { at: end - skipped, start, bytes: extent.bytes });
            end = (end + extent.bytes).next_multiple_of(4);
        }
        let buffer = scratch(end);
        let Some(packed) = buffer.as_ref().and_then(|buffer| buffer.as_view().region.extent())
        else {
            return Ok(false);
        };

        let run = packed.part(skipped, end - skipped);
        // SAFETY: the caller vouches for the pieces, and the table, which has not moved, lists exactly them.
        unsafe {
            match uploading {
                true => {
                    pipeline::run(self, run, Direction::IntoSlots, HostSide::Scattered(&pieces))?
                }
                false => self.upload(packed.part(0, table_bytes), bytemuck::cast_slice(&table))?,
            }
            let mut first = 0;
            for group in pairs.chunk_by(|a, b| allocation(a) == allocation(b)) {
                let mut accesses = accesses(group, uploading);
                accesses.push(packed.access(!uploading));
                let moved = self.move_pieces(
                    movers,
                    group[0].0.span().memory,
                    packed,
                    [first, group.len()],
                    uploading,
                    &accesses,
                );
                if moved.is_err() {
                    return Ok(false);
                }
                first += group.len();
            }
            if !uploading {
                pipeline::run(self, run, Direction::OutOfSlots, HostSide::Scattered(&pieces))?;
            }
        }
        Ok(true)
    }
}

/// An access for each piece. A long run of pieces of one buffer gets one, which covers the gaps too, unless a guard or
/// a loan may lie in those.
fn accesses<'a>(pairs: &[Pair<'a>], write: bool) -> Vec<Access<'a>> {
    let mut accesses = Vec::new();
    for run in pairs.chunk_by(are_of_one_buffer) {
        let each = run.iter().map(|(extent, _)| extent.access(write));
        if run.len() <= ORDERED_APART || has_guard_or_loan(run) {
            accesses.extend(each);
        } else {
            accesses.extend(each.reduce(|all, next| Access {
                range: all.range.start.min(next.range.start)..all.range.end.max(next.range.end),
                ..all
            }));
        }
    }
    accesses
}

fn are_of_one_buffer(a: &Pair<'_>, b: &Pair<'_>) -> bool {
    a.0.is_in_same_block(&b.0)
}

/// Whether any part of the buffer that `run` is of has one.
fn has_guard_or_loan(run: &[Pair<'_>]) -> bool {
    run[0].0.access(false).usage.lock().is_open_on_host()
}
