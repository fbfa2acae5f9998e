//! A staged copy: one that passes through pinned slots on its way between the host's side and the device's.

#[cfg(all(test, feature = "host", not(shuttle)))]
mod tests;

use std::ops::Range;

use gpu_core::Result;

use super::device_side::{DeviceSide, Part};
use super::host_side::HostSide;
use super::pipeline::Pipeline;
use super::plan::Staging;
use super::request::CopyRequest;
use super::ring::StagingRing;
use super::shape::Direction;
use super::slots::Lease;
use super::tuning::TUNING;
use crate::order::Timeline;

/// Both sides hold the same number of bytes.
pub(super) struct StagedCopy<'a> {
    pub(super) device: DeviceSide<'a>,
    pub(super) host: &'a dyn HostSide,
    pub(super) staging: Staging,
}

impl StagedCopy<'_> {
    /// Does the copy. It has finished with the host's side when it returns, even with an error. After an error, a part
    /// of the destination may have been written. The device's side must not be rows.
    ///
    /// # Safety
    /// As for [`HostSide::copy`], for all the bytes of the host's side.
    #[inline]
    pub(super) unsafe fn run(&self) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe {
            let staged = self.run_while_slots_last()?;
            if staged < self.device.bytes { self.copy_rest_without_slots(staged) } else { Ok(()) }
        }
    }

    /// Returns the number of bytes that it copied, which is less than the whole only if no slot is available.
    ///
    /// # Safety
    /// As for `run`.
    #[inline]
    pub(super) unsafe fn run_while_slots_last(&self) -> Result<usize> {
        let Self { device, host, staging } = *self;
        // SAFETY: the caller vouches for the host's side. The pipeline is dropped at the end of this block.
        unsafe {
            if !staging.pipelined {
                return self.copy_in_one_piece();
            }
            device.transfers.engine.driver.check()?;
            let ring = StagingRing::new(host, device.direction, device.bytes, staging);
            let copy_stripes = || ring.copy_stripes();
            let mut pipeline = Pipeline::new(device, &ring, &copy_stripes, staging);
            match device.direction {
                Direction::Upload => pipeline.upload(),
                Direction::Download => pipeline.download(),
            }
        }
    }

    /// Returns the number of bytes that it copied, which is zero if no slot is available.
    ///
    /// # Safety
    /// As for `run`.
    #[inline]
    unsafe fn copy_in_one_piece(&self) -> Result<usize> {
        let Self { device, host, staging } = *self;
        let transfers = device.transfers;
        let bytes = device.bytes;
        let Some(lease) = transfers.engine.slots.lease(transfers.timeline, bytes)? else {
            return Ok(0);
        };
        // SAFETY: the caller vouches for the host's side, and the lease is as long.
        unsafe {
            through_one_slot(
                transfers.timeline,
                lease,
                host,
                device.direction,
                staging.non_temporal,
                |lease| device.enqueue_piece(lease, 0..bytes, false).map(drop),
            )?;
        }
        Ok(bytes)
    }

    /// Has the driver copy from byte `start` on, straight from or to pageable memory.
    ///
    /// # Safety
    /// As for `run`.
    #[cold]
    unsafe fn copy_rest_without_slots(&self, start: usize) -> Result<()> {
        let DeviceSide { transfers, bytes: total, direction, .. } = self.device;
        for part in self.device.parts {
            part.extent.check_available(direction.writes_device())?;
        }
        // SAFETY: each call below passes host memory that holds the range.
        let copy_with_driver = |range: Range<usize>, host: *mut u8| unsafe {
            for Part { offset, extent } in Part::cut_to(self.device.parts, range.clone()) {
                let request =
                    CopyRequest::between(extent, host.add(offset - range.start), direction);
                transfers.copy_with_driver_and_wait(&request)?;
            }
            self.device.report_progress()
        };
        if let Some(host) = self.host.as_contiguous() {
            return copy_with_driver(start..total, host.wrapping_add(start));
        }

        let mut bounce = vec![0_u8; TUNING.slot_bytes.min(total - start)];
        for offset in (start..total).step_by(bounce.len()) {
            let range = offset..total.min(offset + bounce.len());
            let bounce = bounce.as_mut_ptr();
            // SAFETY: the caller vouches for the host's side, and the vector is at least as long as the range.
            let copy_on_host = || unsafe {
                self.host.copy(direction, range.clone(), bounce, self.staging.non_temporal)
            };
            match direction {
                Direction::Upload => {
                    copy_on_host()?;
                    copy_with_driver(range.clone(), bounce)?;
                }
                Direction::Download => {
                    copy_with_driver(range.clone(), bounce)?;
                    copy_on_host()?;
                }
            }
        }
        Ok(())
    }
}

/// Copies all of `host` through one lease on the calling thread. `enqueue` submits the driver's copy from or to the
/// lease. An upload returns without waiting for that copy.
///
/// # Safety
/// As for [`StagedCopy::run`], and the lease is exactly as long as the host's side.
#[inline]
pub(super) unsafe fn through_one_slot(
    timeline: &Timeline,
    mut lease: Lease<'_>,
    host: &dyn HostSide,
    direction: Direction,
    non_temporal: bool,
    enqueue: impl FnOnce(&mut Lease<'_>) -> Result<()>,
) -> Result<()> {
    let slot = lease.pointer();
    let bytes = lease.len();
    // SAFETY: the caller vouches for the host's side. The device is not using the lease at either call below.
    let copy_on_host = || unsafe { host.copy(direction, 0..bytes, slot, non_temporal) };
    match direction {
        Direction::Upload => {
            copy_on_host()?;
            enqueue(&mut lease)
        }
        Direction::Download => {
            enqueue(&mut lease)?;
            timeline.drain()?;
            copy_on_host()
        }
    }
}
