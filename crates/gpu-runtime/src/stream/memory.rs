//! A stream's calls that allocate, fill and copy. They check their input; `transfer` moves the bytes.

use std::ops::RangeBounds;
use std::panic::Location;

use bytemuck::Pod;
use gpu_core::{Error, ErrorKind, MemoryKind, Result};

use crate::buffer::{Extent, Side};
use crate::transfer::{self, Route};
use crate::{AsView, AsViewMut, Buffer, CopyDestination, CopySource, Stream, View};

impl Stream {
    /// Allocates `len` elements, whose values are unspecified.
    ///
    /// # Errors
    /// [`OutOfMemory`](ErrorKind::OutOfMemory) and [`SizeOverflow`](ErrorKind::SizeOverflow). The device
    /// goes on working after either.
    #[inline]
    #[track_caller]
    pub fn alloc<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        crate::profile::scope!("alloc", bytes = len.saturating_mul(size_of::<T>()));
        Buffer::allocate(&self.home, MemoryKind::Device, len, Some(Location::caller()))
            .map_err(|error| error.with_operation("alloc"))
    }

    /// Allocates `len` elements whose bytes are all zero.
    #[track_caller]
    pub fn zeros<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        let mut buffer = self.alloc(len)?;
        self.fill(&mut buffer.cast_mut::<u8>()?, 0)?;
        Ok(buffer)
    }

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
        crate::profile::scope!("download", bytes = src.region.bytes);
        let extent = self.own(src, "the source")?;
        let mut elements = transfer::fresh_vec::<T>(src.len())?;
        // SAFETY: the vector has room for the extent's bytes, and is filled before its length is set.
        // Any bytes are a valid `T`.
        unsafe {
            if let Some(extent) = extent {
                self.core().transfers.fault_in(elements.as_mut_ptr().cast(), extent.bytes);
                self.route().download(elements.as_mut_ptr().cast(), extent)?;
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
        let extent = self.own(dst, "the destination")?;
        crate::profile::scope!("fill", bytes = dst.region.bytes);
        extent.map_or(Ok(()), |extent| self.route().fill(extent, bytemuck::bytes_of(&value)))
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
        crate::profile::scope!("copy", bytes = length(&src) * size_of::<T>());
        match (dst, src) {
            (Side::Device(dst), Side::Device(src)) => self.copy_on_device(dst, src),
            (Side::Device(dst), Side::Host(src)) => match self.own(dst, "the destination")? {
                Some(dst) => self.route().upload(dst, bytemuck::cast_slice(src)),
                None => Ok(()),
            },
            (Side::Host(dst), Side::Device(src)) => match self.own(src, "the source")? {
                // SAFETY: the slice is exclusively borrowed, and as long as the extent.
                Some(src) => unsafe { self.route().download(dst.as_mut_ptr().cast(), src) },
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

    fn copy_on_device<T: Pod>(&self, dst: View<'_, T>, src: View<'_, T>) -> Result<()> {
        let extents = self.own(dst, "the destination")?.zip(self.own(src, "the source")?);
        extents.map_or(Ok(()), |(dst, src)| self.route().copy_on_device(dst, src))
    }

    /// The view's bytes, if it has any, once it is known to be this device's.
    #[inline]
    pub(crate) fn own<'a, T: Pod>(
        &self,
        view: View<'a, T>,
        what: &str,
    ) -> Result<Option<Extent<'a>>> {
        self.core().check_owns(what, view.region.device)?;
        Ok(view.region.extent())
    }

    #[inline]
    pub(crate) fn route(&self) -> Route<'_> {
        self.core().transfers.on(self.timeline())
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
