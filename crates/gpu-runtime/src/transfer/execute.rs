//! Running a copy: the entry points, and the dispatch on the strategy that the plan chose.

use gpu_core::Result;

use super::device_side::{DeviceSide, Part};
use super::engine::Transfers;
use super::host_side::Rows;
use super::memcpy::copy_rows;
use super::plan::{Conditions, Staging, Strategy, plan};
use super::request::{CopyRequest, HostDeviceCopy, Operand, Storage};
use super::shape::Direction;
use super::staged::{StagedCopy, through_one_slot};
use super::tuning::TUNING;
use crate::memory::{Extent, HostAccess};

impl Transfers<'_> {
    /// It panics unless `src` is as long as `dst`.
    pub(crate) fn upload(self, dst: Extent<'_>, src: &[u8]) -> Result<()> {
        assert_eq!(dst.bytes, src.len());
        // SAFETY: the slice is borrowed throughout, and an upload only reads it.
        unsafe { self.copy(&CopyRequest::between(dst, src.as_ptr().cast_mut(), Direction::Upload)) }
    }

    /// # Safety
    /// `dst` may be written for the extent's length, and nothing else uses it meanwhile.
    pub(crate) unsafe fn download(self, dst: *mut u8, src: Extent<'_>) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { self.copy(&CopyRequest::between(src, dst, Direction::Download)) }
    }

    /// Copies between two buffers of this device. It panics unless the extents are equally long and do not overlap.
    pub(crate) fn copy_on_device(self, dst: Extent<'_>, src: Extent<'_>) -> Result<()> {
        assert!(dst.bytes == src.bytes && !dst.overlaps(&src));
        let request =
            CopyRequest::contiguous(Storage::Tracked(dst), Storage::Tracked(src), dst.bytes);
        // SAFETY: neither side is pageable, and the assertion covers the rest.
        unsafe { self.copy(&request) }
    }

    /// Plans a copy and runs it. The call has finished with pageable memory when it returns.
    ///
    /// # Safety
    /// The rows of a pageable source may be read. The rows of a pageable destination may be written, and nothing else
    /// uses them meanwhile. The rows of a tracked side lie within its extent. The two sides share no byte.
    #[inline]
    pub(crate) unsafe fn copy(self, request: &CopyRequest<'_>) -> Result<()> {
        // The owner of a borrowed stream does not expect a copy to take device memory, or to load a module.
        let is_borrowed = self.timeline.is_borrowed();
        let mut conditions = Conditions {
            has_slot: true,
            has_scratch: !is_borrowed,
            has_kernels: !is_borrowed,
            upload_starts_at_once: self.is_row_upload_that_starts_at_once(request),
        };
        // Each pass either returns or clears one flag, and the plan never asks again for a resource that is missing.
        loop {
            // SAFETY: the caller vouches for the memory, and the plan chooses only a strategy that suits the shape.
            unsafe {
                match plan(&request.shape(), &self.engine.device, conditions, &TUNING) {
                    Strategy::HostCopy => return self.copy_on_host(request),
                    Strategy::Driver => return self.copy_with_driver(request),
                    Strategy::DriverAndWait => return self.copy_with_driver_and_wait(request),
                    Strategy::Staged(staging) => {
                        let copy = request.as_host_device();
                        if is_borrowed {
                            self.engine.prepare_destination(&copy);
                        }
                        let parts = [Part::whole(copy.device)];
                        let device = DeviceSide::new(self, &parts, copy.direction);
                        return StagedCopy { device, host: &Rows::of(&copy), staging }.run();
                    }
                    Strategy::Kernel { word } => match self.copy_with_kernel(request, word) {
                        Some(()) => return Ok(()),
                        None => conditions.has_kernels = false,
                    },
                    Strategy::RowsThroughSlot { non_temporal } => {
                        match self
                            .copy_rows_through_slot(&request.as_host_device(), non_temporal)?
                        {
                            Some(()) => return Ok(()),
                            None => conditions.has_slot = false,
                        }
                    }
                    Strategy::RowsThroughScratch(staging) => {
                        match self.copy_rows_through_scratch(&request.as_host_device(), staging)? {
                            Some(()) => return Ok(()),
                            None => conditions.has_scratch = false,
                        }
                    }
                    Strategy::RowsInPieces(staging) => {
                        match self.copy_rows_in_pieces(&request.as_host_device(), staging)? {
                            Some(()) => return Ok(()),
                            None => conditions.has_slot = false,
                        }
                    }
                }
            }
        }
    }

    /// Only the plan of a 2D or 3D upload depends on this, so no other copy pays for the lock that it takes.
    #[inline]
    fn is_row_upload_that_starts_at_once(self, request: &CopyRequest<'_>) -> bool {
        match (request.dst.storage, request.src.storage) {
            (Storage::Tracked(dst), Storage::Pageable(_)) if !request.size.is_one_row() => {
                self.timeline.tail().is_finished() && dst.access(true).is_free()
            }
            _ => false,
        }
    }

    /// # Safety
    /// As for `copy`, and both sides are in host RAM.
    #[inline(never)]
    unsafe fn copy_on_host(self, request: &CopyRequest<'_>) -> Result<()> {
        let CopyRequest { dst, src, size } = *request;
        self.timeline.wait_for_exposed_streams()?;
        let open = |storage, write| match storage {
            Storage::Pageable(start) => Ok((start, None)),
            Storage::Tracked(extent) => HostAccess::open(&self.engine.driver, extent, write)
                .map(|access| (extent.host_pointer(), Some(access))),
        };
        let (src_start, _reading) = open(src.storage, false)?;
        let (dst_start, _writing) = open(dst.storage, true)?;
        for layer in 0..size.layers {
            // SAFETY: the caller vouches for the rows, and the two host accesses keep the device away from them.
            unsafe {
                copy_rows(
                    (dst_start.add(layer * dst.strides.layer), dst.strides.row),
                    (src_start.add(layer * src.strides.layer), src.strides.row),
                    size.width,
                    size.rows,
                )
            };
        }
        Ok(())
    }

    /// Returns `None` if the built-in kernel cannot be compiled or launched.
    ///
    /// # Safety
    /// As for `copy`, and every row starts and ends at a multiple of `word`.
    #[inline(never)]
    unsafe fn copy_with_kernel(self, request: &CopyRequest<'_>, word: usize) -> Option<()> {
        let (dst, src) = request.extents()?;
        let dst = (dst, request.dst.strides);
        let src = (src, request.src.strides);
        let kernels = self.engine.kernels.get()?;
        // SAFETY: passed on to the caller.
        unsafe { kernels.copy_rows(self.timeline, dst, src, request.size, word) }.ok()
    }

    /// Returns `None` if no slot is available.
    ///
    /// # Safety
    /// As for `copy`, and the packed rows fit in one slot.
    #[inline(never)]
    unsafe fn copy_rows_through_slot(
        self,
        copy: &HostDeviceCopy<'_>,
        non_temporal: bool,
    ) -> Result<Option<()>> {
        let HostDeviceCopy { direction, device, size, .. } = *copy;
        let Some(lease) = self.engine.slots.lease(self.timeline, size.bytes())? else {
            return Ok(None);
        };
        // SAFETY: the caller vouches for the host's rows. The access covers the device's rows, and the lease keeps the
        // slot from reuse until the copy has finished.
        unsafe {
            through_one_slot(
                self.timeline,
                lease,
                &Rows::of(copy),
                direction,
                non_temporal,
                |lease| {
                    let slot = lease.start_use(0, size.bytes());
                    let (dst, src) = direction.dst_and_src(
                        (device.endpoint(), copy.device_strides),
                        (slot, size.packed()),
                    );
                    let access = device.access(direction.writes_device());
                    let seq = self.submit_rows(&[access], dst, src, size)?;
                    lease.set_last_use(seq);
                    Ok(())
                },
            )
        }
        .map(Some)
    }

    /// Returns `None` if the slots run out. The whole copy must then be done again.
    ///
    /// # Safety
    /// As for `copy`.
    #[inline(never)]
    unsafe fn copy_rows_in_pieces(
        self,
        copy: &HostDeviceCopy<'_>,
        staging: Staging,
    ) -> Result<Option<()>> {
        let parts = [Part::whole(copy.device)];
        let device =
            DeviceSide::new(self, &parts, copy.direction).with_rows(copy.size, copy.device_strides);
        let staged_copy = StagedCopy { device, host: &Rows::of(copy), staging };
        // SAFETY: passed on to the caller.
        let staged = unsafe { staged_copy.run_while_slots_last() }?;
        Ok((staged == device.bytes).then_some(()))
    }

    /// Returns `None` if the pool has no room for the scratch block.
    ///
    /// # Safety
    /// As for `copy`.
    #[inline(never)]
    unsafe fn copy_rows_through_scratch(
        self,
        copy: &HostDeviceCopy<'_>,
        staging: Staging,
    ) -> Result<Option<()>> {
        let HostDeviceCopy { direction, size, .. } = *copy;
        let Ok(scratch) = self.scratch.allocate(size.bytes()) else { return Ok(None) };
        let (dst, src) = direction.dst_and_src(
            Operand::tracked(copy.device, copy.device_strides),
            Operand::tracked(scratch.extent(), size.packed()),
        );
        let on_device = CopyRequest { dst, src, size };
        let parts = [Part::whole(scratch.extent())];
        let device = DeviceSide::new(self, &parts, direction);
        let across_link = StagedCopy { device, host: &Rows::of(copy), staging };
        // SAFETY: the caller vouches for the rows of both sides, and the scratch block holds exactly the packed rows.
        unsafe {
            match direction {
                Direction::Upload => across_link.run().and_then(|()| self.copy(&on_device)),
                Direction::Download => self.copy(&on_device).and_then(|()| across_link.run()),
            }
        }
        .map(Some)
    }
}
