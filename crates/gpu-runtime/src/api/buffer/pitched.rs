//! [`PitchedBuffer`], a 2D buffer with padded rows.

use std::ops::RangeBounds;

use bytemuck::Pod;
use gpu_core::{Error, ErrorKind, Result};

use super::{Buffer, Layout, Rect, RectMut, View, ViewMut};
use crate::Stream;

/// A 2D array in a device's memory, whose rows are padded so that each starts at an aligned address.
///
/// [`Stream::alloc_pitched`] creates one. A kernel receives it as a flat array, in which element `(x, y)` is at index
/// `y * pitch + x`. The pitch counts elements, whereas CUDA's counts bytes.
///
/// ```
/// use gpu_runtime::{Device, Layout, Rect};
///
/// let stream = Device::open_default()?.stream();
/// let mut image = stream.alloc_pitched::<u8>(3, 2)?;
/// let pixels = [1, 2, 3, 4, 5, 6];
/// stream.copy_rect(image.rect_mut(.., ..)?, Rect::new(&pixels, Layout::new([3, 2]))?)?;
///
/// // The second row starts one pitch after the first.
/// assert_eq!(stream.get(&image.as_view(), image.pitch())?, 4);
/// # Ok::<(), gpu_runtime::Error>(())
/// ```
#[doc(alias("cudaPitchedPtr", "hipPitchedPtr"))]
#[derive(Debug)]
pub struct PitchedBuffer<T: Pod> {
    buffer: Buffer<T>,
    width: usize,
    height: usize,
    pitch: usize,
}

impl<T: Pod> PitchedBuffer<T> {
    #[track_caller]
    pub(crate) fn allocate(stream: &Stream, width: usize, height: usize) -> Result<Self> {
        let overflow = || {
            Error::new(
                ErrorKind::SizeOverflow,
                format!("{height} rows of {width} elements overflow the address space"),
            )
        };
        let element_size = size_of::<T>().max(1);
        let pitch_bytes = stream
            .device_state()
            .driver
            .pitch(width.checked_mul(element_size).ok_or_else(overflow)?);
        // The pitch must be a whole number of elements. Rounding it up to a multiple of `step` elements keeps the rows
        // as aligned as the allocator's pitch would, up to 256 bytes.
        let step =
            1 << pitch_bytes.trailing_zeros().min(8).saturating_sub(element_size.trailing_zeros());
        let pitch = pitch_bytes
            .div_ceil(element_size)
            .max(width)
            .checked_next_multiple_of(step)
            .ok_or_else(overflow)?;
        Layout::new([width, height]).pitch(pitch).measure::<T>()?;
        Ok(Self { buffer: stream.alloc(pitch * height)?, width, height, pitch })
    }

    /// Returns the number of elements in a row, without the padding.
    pub fn width(&self) -> usize {
        self.width
    }

    /// Returns the number of rows.
    pub fn height(&self) -> usize {
        self.height
    }

    /// Returns the distance in elements from the start of one row to the start of the next.
    pub fn pitch(&self) -> usize {
        self.pitch
    }

    /// Returns the columns `x` of the rows `y` as a read-only rectangle, for [`Stream::copy_rect`].
    ///
    /// # Errors
    /// [`OutOfBounds`](ErrorKind::OutOfBounds) if a range is reversed, or exceeds the width or the height.
    pub fn rect(
        &self,
        x: impl RangeBounds<usize>,
        y: impl RangeBounds<usize>,
    ) -> Result<Rect<'_, T>> {
        Rect::new(&self.buffer, Layout::new([self.width, self.height]).pitch(self.pitch))?
            .rect(x, y)
    }

    /// Returns the columns `x` of the rows `y` as a writable rectangle, for [`Stream::copy_rect`].
    ///
    /// # Errors
    /// [`OutOfBounds`](ErrorKind::OutOfBounds) if a range is reversed, or exceeds the width or the height.
    pub fn rect_mut(
        &mut self,
        x: impl RangeBounds<usize>,
        y: impl RangeBounds<usize>,
    ) -> Result<RectMut<'_, T>> {
        self.rect(x, y).map(RectMut)
    }

    /// Returns a flat, read-only view of all the rows, including their padding.
    pub fn as_view(&self) -> View<'_, T> {
        self.buffer.as_view()
    }

    /// Returns a flat, writable view of all the rows, including their padding.
    pub fn as_view_mut(&mut self) -> ViewMut<'_, T> {
        self.buffer.as_view_mut()
    }
}
