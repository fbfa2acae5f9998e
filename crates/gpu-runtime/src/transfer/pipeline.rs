//! The calling thread's part of a staged copy of many pieces.
//!
//! The caller leases the slots and enqueues the pieces on its own stream, so the copy is ordered like any other work.
//! The copy workers never call the driver: threads that meet in a driver's locks put each other to sleep, and waking
//! one costs more than copying a stripe.

use std::collections::VecDeque;

use gpu_core::Result;

use super::device_side::DeviceSide;
use super::plan::{Staging, end_of_piece, end_of_slot};
use super::ring::StagingRing;
use super::slots::Lease;
use super::tuning::TUNING;
use super::workers::WorkerRequest;
use crate::order::SyncPoint;

/// All its offsets count bytes from the start of the copy.
pub(super) struct Pipeline<'a> {
    device: DeviceSide<'a>,
    ring: &'a StagingRing<'a>,
    staging: Staging,
    /// Dropping this waits for the workers. It must be declared before `leases`, whose slots they may be using.
    workers: WorkerRequest<'a>,
    /// The slots that the copy holds, in order.
    leases: VecDeque<Lease<'a>>,
    /// The end of the bytes that have been given a slot.
    leased: usize,
}

/// A piece of a download that has been enqueued, and that the device may not have copied yet.
struct PieceInFlight {
    sync_point: SyncPoint,
    end: usize,
    slot: *mut u8,
}

impl<'a> Pipeline<'a> {
    /// The workers run `copy_stripes`, which must be the ring's method of that name.
    ///
    /// # Safety
    /// The ring is as long as the device's side, and nothing else calls its `make_ready`. The result must be dropped, not leaked.
    pub(super) unsafe fn new(
        device: DeviceSide<'a>,
        ring: &'a StagingRing<'a>,
        copy_stripes: &'a (dyn Fn() + Sync),
        staging: Staging,
    ) -> Self {
        let workers = &device.transfers.engine.workers;
        let is_lone = device.bytes <= TUNING.max_lone_copy_bytes && !workers.were_just_needed();
        let wanted = if is_lone { 0 } else { staging.threads - 1 };
        // SAFETY: the request is dropped with the pipeline.
        let workers = unsafe { workers.request(wanted, copy_stripes) };
        let leases = VecDeque::with_capacity(TUNING.max_slots_per_copy);
        Self { device, ring, staging, workers, leases, leased: 0 }
    }

    /// Fills slots and enqueues each piece as soon as it is full. It returns the number of bytes that it enqueued,
    /// which is less than the whole only if no slot is available.
    pub(super) fn upload(&mut self) -> Result<usize> {
        let total = self.device.bytes;
        let max_backlog = TUNING
            .max_upload_backlog_bytes
            .max(2 * self.staging.threads * self.staging.stripe_bytes);
        let mut filled = 0;
        let mut enqueued = 0;
        while enqueued < total {
            filled = self.ring.progress(filled)?;
            if filled >= end_of_piece(enqueued, total, self.staging.stripe_bytes, &TUNING)
                && let Some(lease) = self.leases.front_mut()
            {
                // A piece is ready. Enqueue it, with whatever else is ready in its slot.
                let slot_end = end_of_slot(enqueued, total, &TUNING);
                let end = filled.min(slot_end);
                // An event after a slot's last piece lets a later piece reuse the slot as soon as possible.
                let record_event = end == slot_end && total > TUNING.slot_bytes;
                self.device.enqueue_piece(lease, enqueued..end, record_event)?;
                enqueued = end;
                if end == slot_end {
                    self.leases.pop_front();
                }
            } else if self.ring.backlog() <= max_backlog
                && let Some(slot) = self.lease_next_slot()?
            {
                // The threads are running out of stripes. Give them another slot to fill.
                // SAFETY: a lease is kept until its slot is full, and no more are held than the ring has room for.
                unsafe { self.ring.make_ready(self.leased, slot) };
                self.workers.call();
            } else if self.leases.is_empty() {
                break;
            } else {
                self.ring.copy_stripe_or_wait(filled);
            }
        }
        Ok(enqueued)
    }

    /// Enqueues pieces ahead, and empties each one as soon as it has arrived. It returns the number of bytes that
    /// reached the host's side, which is less than the whole only if no slot is available.
    pub(super) fn download(&mut self) -> Result<usize> {
        let total = self.device.bytes;
        let mut in_flight: VecDeque<PieceInFlight> = VecDeque::new();
        let mut enqueued = 0;
        let mut emptied = 0;
        let mut released = 0;
        // A sleeping worker takes longer to start than the first piece takes to arrive.
        self.workers.call_while_idle();
        while emptied < total {
            // Enqueue the next piece, if there is a slot for it.
            if (enqueued < self.leased || self.lease_next_slot()?.is_some())
                && let Some(lease) = self.leases.back_mut()
            {
                let end = end_of_piece(enqueued, total, self.staging.stripe_bytes, &TUNING);
                let seq = self.device.enqueue_piece(lease, enqueued..end, true)?;
                let sync_point =
                    SyncPoint { timeline: self.device.transfers.timeline.clone(), seq };
                in_flight.push_back(PieceInFlight { sync_point, end, slot: lease.pointer() });
                enqueued = end;
                if in_flight.len() < TUNING.min_download_pieces_in_flight {
                    continue;
                }
            } else if self.leases.is_empty() {
                break;
            }

            // Hand the oldest piece to the threads if it has arrived. Otherwise help them.
            if let Some(piece) = in_flight.front()
                && self.is_needed_and_has_arrived(piece)?
            {
                // SAFETY: the device has filled the piece. A lease is kept until its slot has been emptied, and no
                // more are held than the ring has room for.
                unsafe { self.ring.make_ready(piece.end, piece.slot) };
                in_flight.pop_front();
                self.workers.call();
            } else {
                self.ring.copy_stripe_or_wait(emptied);
            }

            // Give back the slots that have been emptied.
            emptied = self.ring.progress(emptied)?;
            while released < emptied && end_of_slot(released, total, &TUNING) <= emptied {
                released = end_of_slot(released, total, &TUNING);
                self.leases.pop_front();
            }
        }
        Ok(emptied)
    }

    /// Asks the driver only when the threads are short of stripes. If they have none at all, it waits for the piece.
    fn is_needed_and_has_arrived(&self, piece: &PieceInFlight) -> Result<bool> {
        let threads = 1 + self.workers.count();
        match self.ring.backlog() {
            0 => piece.sync_point.wait().map(|()| true),
            bytes
                if bytes
                    <= TUNING.max_stripes_per_thread_to_poll
                        * self.staging.stripe_bytes
                        * threads =>
            {
                piece.sync_point.poll()
            }
            _ => Ok(false),
        }
    }

    /// Leases the copy's next slot and returns its address. It returns `None` if the copy needs no more slots, holds
    /// as many as it may, or cannot get one.
    fn lease_next_slot(&mut self) -> Result<Option<*mut u8>> {
        let transfers = self.device.transfers;
        let total = self.device.bytes;
        if self.leased == total || self.leases.len() == TUNING.max_slots_per_copy {
            return Ok(None);
        }
        let end = end_of_slot(self.leased, total, &TUNING);
        let Some(lease) = transfers.engine.slots.lease(transfers.timeline, end - self.leased)?
        else {
            return Ok(None);
        };
        let slot = lease.pointer();
        self.leases.push_back(lease);
        self.leased = end;
        Ok(Some(slot))
    }
}
