//! Batches of copies. These methods check their input, and the transfer engine moves the bytes.

use bytemuck::Pod;
use gpu_core::Result;

use super::check_lengths;
use crate::transfer::{BatchedCopy, Direction};
use crate::{Stream, View, ViewMut};

/// # Batches of copies
impl Stream {
    /// Uploads many host slices in one call, and packs the small ones into one transfer.
    ///
    /// Each pair is a destination and a source. Packing needs a built-in kernel, which the first batch on a device
    /// compiles. Loading a kernel could block while a stream is [paused](Self::pause), so during a pause the
    /// compilation is postponed and the copies are made one by one.
    ///
    /// ```
    /// # let stream = gpu_runtime::Device::open_default()?.stream();
    /// let mut weights = stream.alloc::<f32>(3)?;
    /// let mut biases = stream.alloc::<f32>(1)?;
    /// stream.upload_many([
    ///     (weights.as_view_mut(), &[1.0, 2.0, 3.0][..]),
    ///     (biases.as_view_mut(), &[0.5][..]),
    /// ])?;
    /// assert_eq!(stream.download(&weights)?, [1.0, 2.0, 3.0]);
    /// assert_eq!(stream.download(&biases)?, [0.5]);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`LengthMismatch`](crate::ErrorKind::LengthMismatch), [`WrongDevice`](crate::ErrorKind::WrongDevice) and
    /// [`InUse`](crate::ErrorKind::InUse), as for [`copy`](Self::copy). Every pair is checked before any is written.
    #[doc(alias("cudaMemcpyBatchAsync", "cuMemcpyBatchAsync", "hipMemcpyBatchAsync"))]
    pub fn upload_many<'a, T: Pod>(
        &self,
        copies: impl IntoIterator<Item = (ViewMut<'a, T>, &'a [T])>,
    ) -> Result<()> {
        let pairs = copies
            .into_iter()
            .map(|(dst, src)| (dst.into_view(), src.as_ptr().cast_mut(), src.len()));
        // SAFETY: an upload only reads the slices, and the views that it writes are exclusively borrowed.
        unsafe { self.copy_many(pairs, Direction::Upload) }
    }

    /// Downloads many views in one call, and packs the small ones into one transfer.
    ///
    /// Each pair is a destination and a source. Packing works as in [`upload_many`](Self::upload_many).
    ///
    /// ```
    /// # let stream = gpu_runtime::Device::open_default()?.stream();
    /// let buffer = stream.upload(&[1, 2, 3, 4, 5])?;
    /// let mut head = [0; 2];
    /// let mut tail = [0; 1];
    /// stream.download_many([
    ///     (&mut head[..], buffer.slice(..2)?),
    ///     (&mut tail[..], buffer.slice(4..)?),
    /// ])?;
    /// assert_eq!((head, tail), ([1, 2], [5]));
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`LengthMismatch`](crate::ErrorKind::LengthMismatch), [`WrongDevice`](crate::ErrorKind::WrongDevice) and
    /// [`InUse`](crate::ErrorKind::InUse), as for [`copy`](Self::copy). Every pair is checked before any is written.
    #[doc(alias("cudaMemcpyBatchAsync", "cuMemcpyBatchAsync", "hipMemcpyBatchAsync"))]
    pub fn download_many<'a, T: Pod>(
        &self,
        copies: impl IntoIterator<Item = (&'a mut [T], View<'a, T>)>,
    ) -> Result<()> {
        let pairs = copies.into_iter().map(|(dst, src)| (src, dst.as_mut_ptr(), dst.len()));
        // SAFETY: the slices that a download writes are exclusively borrowed throughout the call.
        unsafe { self.copy_many(pairs, Direction::Download) }
    }

    /// Checks every copy, and then runs the batch. Each copy is a view, a host pointer and the host's number of
    /// elements.
    ///
    /// # Safety
    /// As for `Transfers::copy_batch`. Each pointer is valid for its number of elements.
    unsafe fn copy_many<'a, T: Pod>(
        &self,
        copies: impl Iterator<Item = (View<'a, T>, *mut T, usize)>,
        direction: Direction,
    ) -> Result<()> {
        let mut batch = Vec::new();
        // The size hint may be wrong, so a failure to reserve is not an error.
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
