//! Copies that the driver does in one step, with no slot and no kernel of ours.

use gpu_core::{Endpoint, Pitched, Result, Transfer};

use super::engine::Transfers;
use super::request::CopyRequest;
use super::shape::{Size, Strides};
use crate::order::{Access, Timeline, Work};

impl Transfers<'_> {
    /// Enqueues the copy, and returns without waiting for it.
    ///
    /// # Safety
    /// As for `copy`, and a pageable side stays valid until the copy has finished on the device.
    #[inline]
    pub(super) unsafe fn copy_with_driver(self, request: &CopyRequest<'_>) -> Result<()> {
        let CopyRequest { dst, src, size } = *request;
        let read = src.extent().map(|extent| extent.access(false));
        let written = dst.extent().map(|extent| extent.access(true));
        let accesses: &[Access<'_>] = match (read, written) {
            (Some(read), Some(written)) => &[read, written],
            (Some(one), None) | (None, Some(one)) => &[one],
            (None, None) => &[],
        };
        let dst = (dst.endpoint(), dst.strides);
        let src = (src.endpoint(), src.strides);
        // SAFETY: the accesses cover the tracked sides, and the caller vouches for a pageable one.
        unsafe { self.submit_rows(accesses, dst, src, size) }.map(drop)
    }

    /// Enqueues the copy, and waits for the stream.
    ///
    /// # Safety
    /// As for `copy`.
    #[inline(never)]
    pub(super) unsafe fn copy_with_driver_and_wait(self, request: &CopyRequest<'_>) -> Result<()> {
        // SAFETY: the caller lends the pageable side until this returns, and the copy has finished by then.
        self.submit_and_wait(|| unsafe { self.copy_with_driver(request) })
    }

    /// Submits the driver's copy of `size` as one operation, and returns its sequence number.
    ///
    /// # Safety
    /// `accesses` cover each side, or the caller keeps that side valid until the copy has finished.
    #[inline]
    pub(super) unsafe fn submit_rows(
        self,
        accesses: &[Access<'_>],
        (dst, dst_strides): (Endpoint<'_>, Strides),
        (src, src_strides): (Endpoint<'_>, Strides),
        size: Size,
    ) -> Result<u64> {
        let rows = Pitched {
            width: size.width,
            rows: size.rows,
            dst_pitch: dst_strides.row,
            src_pitch: src_strides.row,
        };
        let reads_host_memory =
            matches!(src, Endpoint::Memory(memory, _) if memory.kind().is_host_accessible());
        self.timeline.submit(
            Work { accesses, reads_host_memory, ..Work::default() },
            |context, queue| {
                // SAFETY: passed on to the caller.
                let enqueue = |transfer| unsafe { self.timeline.copy(context, &transfer) };
                if size.is_one_row() {
                    return enqueue(Transfer::linear(queue, dst, src, size.width));
                }
                (0..size.layers).try_for_each(|layer| {
                    let dst = dst.advanced(layer * dst_strides.layer);
                    let src = src.advanced(layer * src_strides.layer);
                    enqueue(Transfer::pitched(queue, dst, src, rows))
                })
            },
        )
    }

    /// Calls `submit` and waits for the stream. It waits even if `submit` fails or panics, because the driver may have
    /// started to use the caller's memory.
    pub(crate) fn submit_and_wait(self, submit: impl FnOnce() -> Result<()>) -> Result<()> {
        struct WaitOnUnwind<'a>(&'a Timeline);
        impl Drop for WaitOnUnwind<'_> {
            fn drop(&mut self) {
                let _ = self.0.drain();
            }
        }

        self.engine.driver.check()?;
        let guard = WaitOnUnwind(self.timeline);
        let submitted = submit();
        std::mem::forget(guard);
        let waited = self.timeline.drain();
        submitted.and(waited)
    }
}
