//! Contiguous copies, and fills. These methods check their input, and the transfer engine moves the bytes.

use std::ops::RangeBounds;

use bytemuck::Pod;
use gpu_core::{Error, ErrorKind, Result};

use crate::api::buffer::Side;
use crate::transfer;
use crate::{AsView, AsViewMut, Buffer, CopyDestination, CopySource, Stream, View};

/// # Copies and fills
impl Stream {
    /// Allocates a buffer and copies `elements` into it, as [`copy`](Self::copy) does.
    #[track_caller]
    pub fn upload<T: Pod>(&self, elements: &[T]) -> Result<Buffer<T>> {
        let mut buffer = self.alloc(elements.len())?;
        self.copy(&mut buffer, elements)?;
        Ok(buffer)
    }

    /// Copies `src` into a new `Vec`, after the work that writes it.
    pub fn download<T: Pod>(&self, src: &impl AsView<T>) -> Result<Vec<T>> {
        let src = src.as_view();
        crate::platform::profile::scope!("download", bytes = src.region.bytes);
        let extent = self.extent_of(src, "the source")?;
        let mut elements = transfer::new_vec::<T>(src.len())?;
        // SAFETY: the vector has room for the extent's bytes, and is filled before its length is set.
        // Any bytes are a valid `T`.
        unsafe {
            if let Some(extent) = extent {
                self.device_state()
                    .transfer_engine
                    .fault_in(elements.as_mut_ptr().cast(), extent.bytes);
                self.transfers().download(elements.as_mut_ptr().cast(), extent)?;
            }
            elements.set_len(src.len());
        }
        Ok(elements)
    }

    /// Reads one element, after the work that writes it.
    pub fn get<T: Pod>(&self, src: &impl AsView<T>, index: usize) -> Result<T> {
        let mut element = [T::zeroed()];
        self.copy(&mut element, &src.as_view().slice(index..=index)?)?;
        Ok(element[0])
    }

    /// Writes one element.
    pub fn set<T: Pod>(&self, dst: &mut impl AsViewMut<T>, index: usize, value: T) -> Result<()> {
        self.copy(&mut dst.as_view_mut().slice_mut(index..=index)?, &[value])
    }

    /// Sets every element of `dst` to `value`.
    pub fn fill<T: Pod>(&self, dst: &mut impl AsViewMut<T>, value: T) -> Result<()> {
        let dst = dst.as_view_mut().into_view();
        let extent = self.extent_of(dst, "the destination")?;
        crate::platform::profile::scope!("fill", bytes = dst.region.bytes);
        extent.map_or(Ok(()), |extent| self.transfers().fill(extent, bytemuck::bytes_of(&value)))
    }

    /// Copies `src` to `dst`. Each is a buffer, a view or a host slice, and the types give the direction.
    ///
    /// It is finished with a host slice when it returns. So a download waits for the stream's earlier
    /// work, while a small upload is staged and returns at once. A copy on the device never waits, and nor
    /// does one between it and a [`SharedBuffer`](crate::SharedBuffer).
    ///
    /// # Errors
    /// [`LengthMismatch`](ErrorKind::LengthMismatch) and [`WrongDevice`](ErrorKind::WrongDevice), with
    /// nothing written.
    #[inline]
    pub fn copy<T: Pod>(
        &self,
        dst: &mut (impl CopyDestination<T> + ?Sized),
        src: &(impl CopySource<T> + ?Sized),
    ) -> Result<()> {
        let (dst, src) = (dst.output(), src.input());
        check_lengths(length(&dst), length(&src))?;
        crate::platform::profile::scope!("copy", bytes = length(&src) * size_of::<T>());
        match (dst, src) {
            (Side::Device(dst), Side::Device(src)) => self.copy_on_device(dst, src),
            (Side::Device(dst), Side::Host(src)) => match self.extent_of(dst, "the destination")? {
                Some(dst) => self.transfers().upload(dst, bytemuck::cast_slice(src)),
                None => Ok(()),
            },
            (Side::Host(dst), Side::Device(src)) => match self.extent_of(src, "the source")? {
                // SAFETY: the slice is exclusively borrowed, and as long as the extent.
                Some(src) => unsafe { self.transfers().download(dst.as_mut_ptr().cast(), src) },
                None => Ok(()),
            },
            (Side::Host(dst), Side::Host(src)) => {
                dst.copy_from_slice(src);
                Ok(())
            }
        }
    }

    /// Copies the elements in `src` to the place in the same buffer that starts at `dst`.
    ///
    /// # Errors
    /// [`OutOfBounds`](ErrorKind::OutOfBounds), and [`Overlap`](ErrorKind::Overlap) if the two ranges
    /// share an element.
    pub fn copy_within<T: Pod>(
        &self,
        buffer: &mut impl AsViewMut<T>,
        src: impl RangeBounds<usize>,
        dst: usize,
    ) -> Result<()> {
        let whole = buffer.as_view_mut().into_view();
        let from = whole.slice(src)?;
        let to = whole.slice(dst..dst.saturating_add(from.len()))?;
        let distance = from.region.offset.abs_diff(to.region.offset);
        if distance < from.region.bytes {
            let (len, apart) = (from.len(), distance / size_of::<T>());
            let message =
                format!("two ranges of {len} elements overlap: they start only {apart} apart");
            return Err(Error::new(ErrorKind::Overlap, message).with_operation("copy_within"));
        }
        self.copy_on_device(to, from)
    }

    /// Copies `src`, which may belong to any device of any backend, to `dst` on this stream's. It goes
    /// straight across where the driver can, and through the host otherwise.
    ///
    /// From another device it waits for the work that writes `src`, and returns when it has been read.
    pub fn copy_peer<T: Pod>(
        &self,
        dst: &mut impl AsViewMut<T>,
        src: &impl AsView<T>,
    ) -> Result<()> {
        let (to, from) = (dst.as_view_mut().into_view(), src.as_view());
        let (ours, theirs) = (self.device_state(), from.region.device);
        check_lengths(to.len(), from.len())?;
        let Some((to, from)) = self.extent_of(to, "the destination")?.zip(from.region.extent())
        else {
            return Ok(());
        };
        if std::ptr::eq(ours, theirs) {
            return self.transfers().copy_on_device(to, from);
        }
        self.transfers().copy_from_peer(to, theirs.shared_stream_transfers(), from)
    }

    fn copy_on_device<T: Pod>(&self, dst: View<'_, T>, src: View<'_, T>) -> Result<()> {
        let extents =
            self.extent_of(dst, "the destination")?.zip(self.extent_of(src, "the source")?);
        extents.map_or(Ok(()), |(dst, src)| self.transfers().copy_on_device(dst, src))
    }
}

#[inline]
fn length<T: Pod>(side: &Side<'_, T, impl AsRef<[T]>>) -> usize {
    match side {
        Side::Host(slice) => slice.as_ref().len(),
        Side::Device(view) => view.len(),
    }
}

#[inline]
pub(crate) fn check_lengths(dst: usize, src: usize) -> Result<()> {
    if dst == src {
        return Ok(());
    }
    let message = format!("the destination has {dst} elements and the source has {src}");
    Err(Error::new(ErrorKind::LengthMismatch, message).with_operation("copy"))
}
