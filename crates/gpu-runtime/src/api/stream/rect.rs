//! 2D and 3D copies. These methods check their input, and the transfer engine moves the bytes.

use std::ops::Range;

use bytemuck::Pod;
use gpu_core::{Error, ErrorKind, Result};

use crate::api::buffer::Start;
use crate::transfer::{CopyRequest, Operand, Size, Storage};
use crate::{Rect, RectMut, Stream};

/// # 2D and 3D copies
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
        crate::platform::profile::scope!("copy_rect");
        let Some(request) = self.rect_request(dst, src)? else { return Ok(()) };
        // SAFETY: both sides were checked against their memory, and the borrows keep them apart.
        unsafe { self.transfers().copy(&request) }
    }

    /// Checks a copy's sizes and devices. It returns `None` if the copy is empty.
    pub(crate) fn rect_request<'a, T: Pod>(
        &self,
        dst: RectMut<'a, T>,
        src: Rect<'a, T>,
    ) -> Result<Option<CopyRequest<'a>>> {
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
        let sides = self.operand(dst.0, size, "the destination")?.zip(self.operand(
            src,
            size,
            "the source",
        )?);
        Ok(sides.map(|(dst, src)| CopyRequest::strided(dst, src, size)))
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

    /// Nothing, if the rectangle is empty.
    fn operand<'a, T: Pod>(
        &self,
        rect: Rect<'a, T>,
        size: Size,
        what: &str,
    ) -> Result<Option<Operand<'a>>> {
        let reach =
            (![size.width, size.rows, size.layers].contains(&0)).then(|| size.reach(rect.strides));
        let storage = match rect.start {
            Start::Host(address) => {
                reach.map(|_| Storage::Pageable(std::ptr::with_exposed_provenance_mut(address)))
            }
            Start::Device(region) => {
                self.device_state().check_owns(what, region.device)?;
                region.part(0, reach.unwrap_or(0)).extent().map(Storage::Tracked)
            }
        };
        Ok(storage.map(|storage| Operand { storage, strides: rect.strides }))
    }
}
