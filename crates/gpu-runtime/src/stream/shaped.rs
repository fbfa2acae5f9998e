//! A stream's copies of rectangles, boxes and batches. They check their input; `transfer` moves the bytes.

use std::ops::Range;

use bytemuck::Pod;
use gpu_core::{Error, ErrorKind, MemoryKind, Result};

use super::memory::check_lengths;
use crate::buffer::Start;
use crate::transfer::{Place, Size, Strides};
use crate::{Buffer, Rect, RectMut, Stream, View, ViewMut};

/// A copy of a box that has passed every check.
pub(crate) struct Sides<'a> {
    pub(crate) dst: (Place<'a>, Strides),
    pub(crate) src: (Place<'a>, Strides),
    pub(crate) size: Size,
}

impl Stream {
    /// Copies a rectangle or a box. Each side has its own pitches, and is on the host or the device. It
    /// returns when [`copy`](Self::copy) would.
    ///
    /// ```
    /// use gpu_runtime::{Device, Layout, Rect, RectMut};
    ///
    /// let stream = Device::open_default()?.stream();
    /// let mut image = stream.alloc_pitched::<u8>(3, 2)?;
    /// stream.copy_rect(image.rect_mut(.., ..)?, Rect::new(&[1, 2, 3, 4, 5, 6], Layout::new([3, 2]))?)?;
    ///
    /// let mut column = [0; 2];
    /// stream.copy_rect(RectMut::new(&mut column, Layout::new([1, 2]))?, image.rect(1..2, ..)?)?;
    /// assert_eq!(column, [2, 5]);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`LengthMismatch`](ErrorKind::LengthMismatch) and [`WrongDevice`](ErrorKind::WrongDevice), with
    /// nothing written.
    pub fn copy_rect<T: Pod>(&self, dst: RectMut<'_, T>, src: Rect<'_, T>) -> Result<()> {
        crate::profile::scope!("copy_rect");
        // SAFETY: both sides were checked against their memory, and the borrows keep them apart.
        self.sides(dst, src)?.map_or(Ok(()), |Sides { dst, src, size }| unsafe {
            self.route().copy_strided(dst, src, size, &|bytes| self.scratch(bytes).ok())
        })
    }

    /// Nothing, if the copy is empty.
    pub(crate) fn sides<'a, T: Pod>(
        &self,
        dst: RectMut<'a, T>,
        src: Rect<'a, T>,
    ) -> Result<Option<Sides<'a>>> {
        if dst.size() != src.size() {
            let message = format!(
                "the destination is {:?} elements and the source is {:?}",
                dst.size(),
                src.size()
            );
            return Err(Error::new(ErrorKind::LengthMismatch, message).with_operation("copy_rect"));
        }
        let [width, rows, layers] = src.size();
        let size = Size { width: width * size_of::<T>(), rows, layers };
        let sides =
            self.place(dst.0, size, "the destination")?.zip(self.place(src, size, "the source")?);
        Ok(sides.map(|(dst, src)| Sides { dst, src, size }))
    }

    /// Copies the part `src` of `whole` to the place in it that starts at `dst`. Both are given along x, y
    /// and z. It suits the faces of a halo.
    ///
    /// # Errors
    /// [`OutOfBounds`](ErrorKind::OutOfBounds), and [`Overlap`](ErrorKind::Overlap) if the two share an
    /// element.
    pub fn copy_rect_within<T: Pod>(
        &self,
        whole: RectMut<'_, T>,
        src: [Range<usize>; 3],
        dst: [usize; 3],
    ) -> Result<()> {
        let to: [Range<usize>; 3] =
            std::array::from_fn(|axis| dst[axis]..dst[axis].saturating_add(src[axis].len()));
        let part = |[x, y, z]: [Range<usize>; 3]| whole.0.cuboid(x, y, z);
        let (source, destination) = (part(src.clone())?, part(to.clone())?);
        if src.iter().zip(&to).all(|(a, b)| a.start < b.end && b.start < a.end) {
            return Err(Error::new(ErrorKind::Overlap, format!("{src:?} and {to:?} overlap"))
                .with_operation("copy_rect_within"));
        }
        self.copy_rect(RectMut(destination), source)
    }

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
        unsafe { self.copy_many(pairs, true) }
    }

    /// Does many downloads at once, as [`upload_many`](Self::upload_many) does uploads.
    pub fn download_many<'a, T: Pod>(
        &self,
        copies: impl IntoIterator<Item = (&'a mut [T], View<'a, T>)>,
    ) -> Result<()> {
        let pairs = copies.into_iter().map(|(dst, src)| (src, dst.as_mut_ptr(), dst.len()));
        // SAFETY: the slices are exclusively borrowed throughout.
        unsafe { self.copy_many(pairs, false) }
    }

    /// # Safety
    /// As for `Route::copy_many`, with each pointer valid for the length beside it.
    unsafe fn copy_many<'a, T: Pod>(
        &self,
        copies: impl Iterator<Item = (View<'a, T>, *mut T, usize)>,
        uploading: bool,
    ) -> Result<()> {
        let mut pairs = Vec::new();
        // The hint may be wrong, so a refusal is no error.
        let _ = pairs.try_reserve(copies.size_hint().0);
        crate::profile::scope!("copy_many");
        for (index, (view, host, len)) in copies.enumerate() {
            let lengths = if uploading {
                check_lengths(view.len(), len)
            } else {
                check_lengths(len, view.len())
            };
            let extent = lengths
                .and_then(|()| self.own(view, "the buffer"))
                .map_err(|error| error.with_context(format_args!("copy {index}")))?;
            pairs.extend(extent.map(|extent| (extent, host.cast())));
        }
        // SAFETY: passed on to the caller.
        unsafe { self.route().copy_many(pairs, uploading, &|bytes| self.scratch(bytes).ok()) }
    }

    /// Device memory for the runtime's own use, which adaptors do not see.
    pub(crate) fn scratch(&self, bytes: usize) -> Result<Buffer<u8>> {
        Buffer::allocate(&self.home, MemoryKind::Device, bytes, None)
    }

    /// Nothing, if the rectangle is empty.
    fn place<'a, T: Pod>(
        &self,
        rect: Rect<'a, T>,
        size: Size,
        what: &str,
    ) -> Result<Option<(Place<'a>, Strides)>> {
        let reach =
            (![size.width, size.rows, size.layers].contains(&0)).then(|| size.reach(rect.strides));
        let place = match rect.start {
            Start::Host(address) => {
                reach.map(|_| Place::Host(std::ptr::with_exposed_provenance_mut(address)))
            }
            Start::Device(region) => {
                self.core().check_owns(what, region.device)?;
                region.part(0, reach.unwrap_or(0)).extent().map(Place::Device)
            }
        };
        Ok(place.map(|place| (place, rect.strides)))
    }
}
