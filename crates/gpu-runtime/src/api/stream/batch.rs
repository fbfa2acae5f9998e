//! Batches of copies. These methods check their input, and the transfer engine moves the bytes.

use bytemuck::Pod;
use gpu_core::Result;

use super::check_lengths;
use crate::transfer::{BatchedCopy, Direction};
use crate::{Stream, View, ViewMut};

/// # Batches of copies
impl Stream {
    /// Does many uploads at once, packing the small ones into one transfer. Nothing is written unless
    /// every pair is right. The errors are those of [`copy`](Self::copy).
    ///
    /// Packing takes a kernel, which the first batch on a device compiles. While a [pause](Self::pause) is held that is
    /// put off, since loading it could block, and the copies go one by one.
    pub fn upload_many<'a, T: Pod>(
        &self,
        copies: impl IntoIterator<Item = (ViewMut<'a, T>, &'a [T])>,
    ) -> Result<()> {
        let pairs = copies
            .into_iter()
            .map(|(dst, src)| (dst.into_view(), src.as_ptr().cast_mut(), src.len()));
        // SAFETY: the slices are only read, and the views are exclusive.
        unsafe { self.copy_many(pairs, Direction::Upload) }
    }

    /// Does many downloads at once, as [`upload_many`](Self::upload_many) does uploads.
    pub fn download_many<'a, T: Pod>(
        &self,
        copies: impl IntoIterator<Item = (&'a mut [T], View<'a, T>)>,
    ) -> Result<()> {
        let pairs = copies.into_iter().map(|(dst, src)| (src, dst.as_mut_ptr(), dst.len()));
        // SAFETY: the slices are exclusively borrowed throughout.
        unsafe { self.copy_many(pairs, Direction::Download) }
    }

    /// # Safety
    /// As for `Transfers::copy_batch`, with each pointer valid for the length beside it.
    unsafe fn copy_many<'a, T: Pod>(
        &self,
        copies: impl Iterator<Item = (View<'a, T>, *mut T, usize)>,
        direction: Direction,
    ) -> Result<()> {
        let mut batch = Vec::new();
        // The hint may be wrong, so a refusal is no error.
        let _ = batch.try_reserve(copies.size_hint().0);
        crate::platform::profile::scope!("copy_many");
        for (index, (view, host, len)) in copies.enumerate() {
            let lengths = if direction == Direction::Upload {
                check_lengths(view.len(), len)
            } else {
                check_lengths(len, view.len())
            };
            let extent = lengths
                .and_then(|()| self.extent_of(view, "the buffer"))
                .map_err(|error| error.with_context(format_args!("copy {index}")))?;
            batch.extend(extent.map(|device| BatchedCopy { device, host: host.cast() }));
        }
        // SAFETY: passed on to the caller.
        unsafe { self.transfers().copy_batch(batch, direction) }
    }
}
