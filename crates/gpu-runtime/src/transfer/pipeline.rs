//! Staged copies. The caller's thread leases slots and submits pieces to its own stream, so a staged copy
//! is ordered like any other work. Helpers only move memory: threads that meet in the driver's locks put
//! each other to sleep, and waking one costs more than copying a block.

use std::collections::VecDeque;
use std::ops::Range;

use gpu_core::{Endpoint, Result};

use super::Route;
use super::conveyor::{Conveyor, RING};
use super::crew::{Helpers, linger_until};
use super::host_side::{Direction, HostSide};
use super::plan::{self, BLOCK, SLOT, WHOLE};
use super::staging::Lease;
use crate::buffer::Extent;
use crate::order::Stamp;

/// Copies between `device` and `host`, which is as long.
///
/// # Safety
/// `host` may be read if it goes into slots, and otherwise written with nothing else using it.
#[inline]
pub(super) unsafe fn run(
    route: Route<'_>,
    device: Extent<'_>,
    direction: Direction,
    host: HostSide<'_>,
) -> Result<()> {
    let total = device.bytes;
    // SAFETY: passed on to the caller.
    unsafe {
        let staged = if total > WHOLE {
            Pipeline::run(route, device, direction, host)?
        } else if let Some(lease) = route.lease(total)? {
            return through(route, lease, direction, host, total, |staged| {
                enqueue(route, device, direction, staged, 0..total, false)
            });
        } else {
            0
        };
        if staged == total { Ok(()) } else { unstaged(route, device, direction, host, staged) }
    }
}

/// Copies all `bytes` of `host` through one lease, whose other side `enqueue` submits.
///
/// # Safety
/// As for `run`, and the lease has that much room.
#[inline]
pub(super) unsafe fn through(
    route: Route<'_>,
    mut lease: Lease<'_>,
    direction: Direction,
    host: HostSide<'_>,
    bytes: usize,
    enqueue: impl FnOnce(Endpoint<'_>) -> Result<u64>,
) -> Result<()> {
    let slot = lease.pointer();
    // SAFETY: passed on to the caller. The slot is read only once the device has filled it.
    let exchange = || unsafe { host.exchange(direction, 0, slot, bytes, bytes) };
    match direction {
        Direction::IntoSlots => {
            exchange();
            lease.submit(0..bytes, enqueue).map(drop)
        }
        Direction::OutOfSlots => lease
            .submit(0..bytes, enqueue)
            .and_then(|_| route.timeline.drain())
            .map(|()| exchange()),
    }
}

/// Copies from byte `start` on, with no slot to be had.
///
/// # Safety
/// As for `run`.
#[cold]
unsafe fn unstaged(
    route: Route<'_>,
    device: Extent<'_>,
    direction: Direction,
    host: HostSide<'_>,
    start: usize,
) -> Result<()> {
    let total = device.bytes;
    device.check_available(direction == Direction::IntoSlots)?;
    // SAFETY: passed on to the caller; the vector has room for each part.
    unsafe {
        if let HostSide::Linear(user) = host {
            return route.directly(device.part(start, total - start), direction, user.add(start));
        }
        let mut bounce = vec![0_u8; SLOT.min(total - start)];
        for at in (start..total).step_by(SLOT) {
            let (part, bounce) = (device.part(at, SLOT.min(total - at)), bounce.as_mut_ptr());
            let exchange = |when| {
                (direction == when).then(|| host.exchange(direction, at, bounce, part.bytes, total))
            };
            exchange(Direction::IntoSlots);
            route.directly(part, direction, bounce)?;
            exchange(Direction::OutOfSlots);
        }
    }
    Ok(())
}

/// Has the driver move `piece` of `whole` from or to the lease that stages it.
fn submit(
    route: Route<'_>,
    whole: Extent<'_>,
    direction: Direction,
    lease: &mut Lease<'_>,
    piece: Range<usize>,
    mark: bool,
) -> Result<u64> {
    let room = piece.start % SLOT..piece.start % SLOT + piece.len();
    // SAFETY: the lease is not lent again until the copy has finished.
    lease.submit(room, |staged| unsafe { enqueue(route, whole, direction, staged, piece, mark) })
}

/// # Safety
/// `staged` has room for the piece until the copy has finished.
#[inline]
unsafe fn enqueue(
    route: Route<'_>,
    whole: Extent<'_>,
    direction: Direction,
    staged: Endpoint<'_>,
    piece: Range<usize>,
    mark: bool,
) -> Result<u64> {
    let (uploading, device) =
        (direction == Direction::IntoSlots, whole.part(piece.start, piece.len()).endpoint());
    let (dst, src) = if uploading { (device, staged) } else { (staged, device) };
    // SAFETY: passed on to the caller. The whole extent is stamped, which covers the piece without
    // splintering the block's record of uses.
    unsafe { route.enqueue(&[whole.access(uploading)], mark, dst, src, piece.len()) }
}

/// The caller's side of a copy of several pieces.
struct Pipeline<'a, 'b> {
    route: Route<'a>,
    device: Extent<'a>,
    conveyor: &'b Conveyor<'b>,
    helpers: &'b Helpers<'b>,
    /// The slots in hand, of which the last ends at byte `leased` of the copy.
    leases: &'b mut VecDeque<Lease<'a>>,
    leased: usize,
}

impl<'a> Pipeline<'a, '_> {
    /// Returns how many bytes it copied: all, unless there came a point with no slot to be had.
    ///
    /// # Safety
    /// As for `Conveyor::new`.
    unsafe fn run(
        route: Route<'a>,
        device: Extent<'a>,
        direction: Direction,
        user: HostSide<'_>,
    ) -> Result<usize> {
        // SAFETY: passed on to the caller.
        let conveyor = &unsafe { Conveyor::new(direction, user, device.bytes) };
        // Declared out here, so that no slot is given back before the helpers have left.
        let leases = &mut VecDeque::with_capacity(RING);
        let threads = plan::threads(device.bytes).min(route.transfers.threads);
        route.transfers.driver.check()?;
        route.transfers.crew.with_helpers(threads - 1, &|| conveyor.help(), |helpers| {
            let mut pipeline = Pipeline { route, device, conveyor, helpers, leases, leased: 0 };
            if direction == Direction::IntoSlots { pipeline.upload() } else { pipeline.download() }
        })
    }

    fn upload(&mut self) -> Result<usize> {
        let (total, mut moved, mut sent) = (self.device.bytes, 0, 0);
        while sent < total {
            moved = self.conveyor.moved(moved);
            if moved >= plan::end_of_piece(sent, total)
                && let Some(lease) = self.leases.front_mut()
            {
                let slot_end = plan::end_of_slot(sent, total);
                let end = moved.min(slot_end);
                // The copy's later pieces will want this slot back.
                submit(
                    self.route,
                    self.device,
                    Direction::IntoSlots,
                    lease,
                    sent..end,
                    end == slot_end && total > SLOT,
                )?;
                sent = end;
                if end == slot_end {
                    self.leases.pop_front();
                }
            } else if self.conveyor.backlog() <= SLOT / 2
                && let Some(slot) = self.lease_next()?
            {
                // SAFETY: a slot is kept until it has been moved and sent, and at most `RING` are in hand.
                unsafe { self.conveyor.open(self.leased, slot) };
                self.helpers.invite();
            } else if self.leases.is_empty() {
                break;
            } else {
                self.move_or_wait(moved);
            }
        }
        Ok(sent)
    }

    fn download(&mut self) -> Result<usize> {
        let (total, mut requested, mut moved, mut released) = (self.device.bytes, 0, 0, 0);
        let mut on_the_way: VecDeque<(Stamp, usize, *mut u8)> = VecDeque::new();
        while moved < total {
            let first = requested == 0;
            if (requested < self.leased || self.lease_next()?.is_some())
                && let Some(lease) = self.leases.back_mut()
            {
                let end = plan::end_of_piece(requested, total);
                let seq = submit(
                    self.route,
                    self.device,
                    Direction::OutOfSlots,
                    lease,
                    requested..end,
                    true,
                )?;
                on_the_way.push_back((
                    Stamp { timeline: self.route.timeline.clone(), seq },
                    end,
                    lease.pointer(),
                ));
                requested = end;
                if first {
                    self.helpers.invite();
                }
                if on_the_way.len() < 3 {
                    continue;
                }
            } else if self.leases.is_empty() {
                break;
            }

            // Asking the driver takes a sixth as long as moving a block, so it waits until work is short.
            let backlog = self.conveyor.backlog();
            match on_the_way.front() {
                Some((stamp, end, slot))
                    if backlog <= 2 * BLOCK * (1 + self.helpers.present())
                        && arrived(stamp, backlog == 0)? =>
                {
                    // SAFETY: the device has filled the piece. A slot is kept until it has been moved, and
                    // at most `RING` are in hand.
                    unsafe { self.conveyor.open(*end, *slot) };
                    on_the_way.pop_front();
                    self.helpers.invite();
                }
                _ => self.move_or_wait(moved),
            }
            moved = self.conveyor.moved(moved);
            while released < moved && plan::end_of_slot(released, total) <= moved {
                released = plan::end_of_slot(released, total);
                self.leases.pop_front();
            }
        }
        Ok(moved)
    }

    /// Takes the copy's next slot in hand, if it needs one, may hold one more, and can get one.
    fn lease_next(&mut self) -> Result<Option<*mut u8>> {
        if self.leased == self.device.bytes || self.leases.len() == RING {
            return Ok(None);
        }
        let end = plan::end_of_slot(self.leased, self.device.bytes);
        let Some(lease) = self.route.lease(end - self.leased)? else { return Ok(None) };
        let slot = lease.pointer();
        self.leases.push_back(lease);
        self.leased = end;
        Ok(Some(slot))
    }

    /// Moves a block, or else waits a little for the helpers to get past `moved`.
    fn move_or_wait(&self, moved: usize) {
        if !self.conveyor.step() {
            linger_until(|| self.conveyor.moved(moved) > moved);
        }
    }
}

fn arrived(stamp: &Stamp, may_wait: bool) -> Result<bool> {
    if may_wait { stamp.wait().map(|()| true) } else { stamp.poll() }
}
