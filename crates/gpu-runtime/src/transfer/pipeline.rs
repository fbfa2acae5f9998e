//! Staged copies. Each thread moves pieces between the user's memory and pinned slots, and submits them
//! to the user's own stream, so a staged copy is ordered like any other work.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::OnceLock;

use gpu_core::Result;

use super::Route;
use super::host_memory;
use super::plan::{LARGEST_PIECE, Plan};
use super::staging::Lease;
use crate::buffer::Extent;
use crate::order::Stamp;

/// Pieces that a downloading thread has in hand: the link fills one while the thread empties the other.
pub(super) const DEPTH: usize = 2;

pub(super) fn upload(route: Route<'_>, dst: Extent<'_>, src: &[u8]) -> Result<()> {
    if Plan::is_whole(src.len()) {
        return send(route, dst, src, 0..src.len());
    }
    let plan = Plan::new(src.len(), route.transfers.threads);
    // Behind unfinished work, helpers would only fill the window and spin.
    let earlier = route.timeline.tail();
    while plan.threads() > 1 && !earlier.poll()? {
        let Some(piece) = plan.claim() else { return Ok(()) };
        send(route, dst, src, piece)?;
    }
    share(route, &plan, || {
        std::iter::from_fn(|| plan.claim()).try_for_each(|piece| send(route, dst, src, piece))
    })
}

#[inline]
fn send(route: Route<'_>, dst: Extent<'_>, src: &[u8], piece: Range<usize>) -> Result<()> {
    let (part, bytes) = (dst.part(piece.start, piece.len()), &src[piece]);
    let Some(mut lease) = route.transfers.staging.lease(route.timeline, bytes.len())? else {
        return route.upload_directly(part, bytes);
    };
    // The copy's later pieces will want this slot back.
    let mark = src.len() > LARGEST_PIECE;
    // SAFETY: the lease has room for the piece, and is not lent again until the copy has finished.
    let seq = unsafe {
        host_memory::copy_to_staging(lease.pointer(), bytes);
        // The whole range is stamped, so that the pieces do not splinter the block's record of uses.
        route.enqueue(&[dst.access(true)], mark, part.endpoint(), lease.endpoint(), part.bytes)?
    };
    lease.used_by(seq);
    Ok(())
}

/// # Safety
/// `dst` may be written for the extent's length, and nothing else uses it meanwhile.
pub(super) unsafe fn download(route: Route<'_>, dst: *mut u8, src: Extent<'_>) -> Result<()> {
    let download = Download { route, dst, src };
    if Plan::is_whole(src.bytes) {
        return download.request(0..src.bytes)?.map_or(Ok(()), |piece| download.receive(piece));
    }
    let plan = Plan::new(src.bytes, route.transfers.threads);
    // Behind unfinished work, helpers would only spin. The first piece waits for all of it.
    if plan.threads() > 1
        && (!route.timeline.tail().is_finished() || src.access(false).has_conflicts())
        && let Some(first) = plan.claim()
        && let Some(first) = download.request(first)?
    {
        download.receive(first)?;
    }
    share(route, &plan, || download.work_through(&plan))
}

struct Download<'a> {
    route: Route<'a>,
    dst: *mut u8,
    src: Extent<'a>,
}

// SAFETY: threads write through `dst` only in the disjoint pieces that they have claimed.
unsafe impl Sync for Download<'_> {}

struct Requested<'a> {
    piece: Range<usize>,
    lease: Lease<'a>,
    seq: u64,
}

impl<'a> Download<'a> {
    fn work_through(&self, plan: &Plan) -> Result<()> {
        let mut in_hand = VecDeque::with_capacity(DEPTH);
        while let Some(piece) = plan.claim() {
            in_hand.extend(self.request(piece)?);
            if in_hand.len() == DEPTH {
                in_hand.pop_front().map_or(Ok(()), |oldest| self.receive(oldest))?;
            }
        }
        in_hand.into_iter().try_for_each(|requested| self.receive(requested))
    }

    /// Starts a piece on its way to a slot; or, with no slot to be had, copies it now.
    #[inline]
    fn request(&self, piece: Range<usize>) -> Result<Option<Requested<'a>>> {
        let (route, part) = (self.route, self.src.part(piece.start, piece.len()));
        // SAFETY: the piece is this thread's own part of the destination. The lease has room for it, and
        // is not lent again until the copy has finished.
        unsafe {
            let Some(mut lease) = route.transfers.staging.lease(route.timeline, part.bytes)? else {
                return route.download_directly(self.dst.add(piece.start), part).map(|()| None);
            };
            let seq = route.enqueue(
                &[self.src.access(false)],
                true,
                lease.endpoint(),
                part.endpoint(),
                part.bytes,
            )?;
            lease.used_by(seq);
            Ok(Some(Requested { piece, lease, seq }))
        }
    }

    #[inline]
    fn receive(&self, Requested { piece, lease, seq }: Requested<'_>) -> Result<()> {
        Stamp { timeline: self.route.timeline.clone(), seq }.wait()?;
        // SAFETY: the device has filled the lease, and the piece is this thread's own.
        unsafe {
            let arrived = std::slice::from_raw_parts(lease.pointer(), piece.len());
            host_memory::copy_from_staging(self.dst.add(piece.start), arrived, self.src.bytes);
        }
        Ok(())
    }
}

/// Runs `work` on as many threads as the plan is worth. The first failure stops them all.
fn share(route: Route<'_>, plan: &Plan, work: impl Fn() -> Result<()> + Sync) -> Result<()> {
    let failure = OnceLock::new();
    route.transfers.crew.run(plan.threads() - 1, &|| {
        if let Err(error) = work() {
            plan.abandon();
            let _ = failure.set(error);
        }
    });
    failure.into_inner().map_or(Ok(()), Err)
}
