//! 2D and 3D copies. These methods check their input, and the transfer engine moves the bytes.

use std::ops::Range;

use bytemuck::Pod;
use gpu_core::{Error, ErrorKind, Result};

use crate::api::buffer::Start;
use crate::transfer::{CopyRequest, Operand, Size, Storage};
use crate::{Rect, RectMut, Stream};

/// # 2D and 3D copies
impl Stream {
    /// Copies a 2D or 3D region from `src` to `dst`.
    ///
    /// Each side has its own pitches, and is on the host or on the device. The call blocks in the same cases as
    /// [`copy`](Self::copy).
    ///
    /// ```
    /// use gpu_runtime::{Device, Layout, Rect, RectMut};
    ///
    /// let stream = Device::open_default()?.stream();
    /// let mut image = stream.alloc_pitched::<u8>(3, 2)?;
    /// let pixels = Rect::new(&[1, 2, 3, 4, 5, 6], Layout::new([3, 2]))?;
    /// stream.copy_rect(image.rect_mut(.., ..)?, pixels)?;
    ///
    /// let mut column = [0; 2];
    /// stream.copy_rect(RectMut::new(&mut column, Layout::new([1, 2]))?, image.rect(1..2, ..)?)?;
    /// assert_eq!(column, [2, 5]);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// - [`LengthMismatch`](ErrorKind::LengthMismatch) if the two sides differ in width, height or depth.
    /// - [`WrongDevice`](ErrorKind::WrongDevice) if either belongs to another device.
    ///
    /// Nothing is written in these cases.
    #[doc(alias("cudaMemcpy2D", "cudaMemcpy2DAsync", "cudaMemcpy3D", "cudaMemcpy3DAsync"))]
    #[doc(alias("cuMemcpy2D", "cuMemcpy2DAsync", "cuMemcpy3D", "cuMemcpy3DAsync"))]
    #[doc(alias("hipMemcpy2D", "hipMemcpy2DAsync", "hipMemcpy3D", "hipMemcpy3DAsync"))]
    #[doc(alias("clEnqueueWriteBufferRect", "clEnqueueReadBufferRect", "clEnqueueCopyBufferRect"))]
    pub fn copy_rect<T: Pod>(&self, dst: RectMut<'_, T>, src: Rect<'_, T>) -> Result<()> {
        crate::platform::profile::scope!("copy_rect");
        let Some(request) = self.rect_request(dst, src)? else { return Ok(()) };
        // SAFETY: both sides were checked against their memory, and their borrows ensure that they do not overlap.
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
        let dst = self.operand(dst.0, size, "the destination")?;
        let src = self.operand(src, size, "the source")?;
        Ok(dst.zip(src).map(|(dst, src)| CopyRequest::strided(dst, src, size)))
    }

    /// Copies the region `src` of `whole` to the region of `whole` that starts at `dst`.
    ///
    /// Both are given in elements along x, y and z. A typical use is to fill the halo of a periodic grid.
    ///
    /// ```
    /// use gpu_runtime::{Device, Layout, RectMut};
    ///
    /// let stream = Device::open_default()?.stream();
    /// let mut grid = stream.upload(&[1, 2, 0, 3, 4, 0])?;
    ///
    /// // Copy the first column to the last.
    /// let whole = RectMut::new(&mut grid, Layout::new([3, 2]))?;
    /// stream.copy_rect_within(whole, [0..1, 0..2, 0..1], [2, 0, 0])?;
    /// assert_eq!(stream.download(&grid)?, [1, 2, 1, 3, 4, 3]);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// - [`OutOfBounds`](ErrorKind::OutOfBounds) if either region lies outside `whole`.
    /// - [`Overlap`](ErrorKind::Overlap) if the two regions share an element.
    pub fn copy_rect_within<T: Pod>(
        &self,
        whole: RectMut<'_, T>,
        src: [Range<usize>; 3],
        dst: [usize; 3],
    ) -> Result<()> {
        let to: [Range<usize>; 3] =
            std::array::from_fn(|axis| dst[axis]..dst[axis].saturating_add(src[axis].len()));
        let part = |[x, y, z]: [Range<usize>; 3]| whole.0.cuboid(x, y, z);
        let source = part(src.clone())?;
        let destination = part(to.clone())?;
        if src.iter().zip(&to).all(|(a, b)| a.start < b.end && b.start < a.end) {
            return Err(Error::new(ErrorKind::Overlap, format!("{src:?} and {to:?} overlap"))
                .with_operation("copy_rect_within"));
        }
        self.copy_rect(RectMut(destination), source)
    }

    /// Converts one side of a copy to the transfer engine's form. It returns `None` if the rectangle is empty.
    fn operand<'a, T: Pod>(
        &self,
        rect: Rect<'a, T>,
        size: Size,
        what: &str,
    ) -> Result<Option<Operand<'a>>> {
        let is_empty = [size.width, size.rows, size.layers].contains(&0);
        let reach = if is_empty { None } else { Some(size.reach(rect.strides)) };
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
