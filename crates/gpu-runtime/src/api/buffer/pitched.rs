//! A 2D buffer whose rows are padded, so that each starts where the device reads it best.

use std::ops::RangeBounds;

use bytemuck::Pod;
use gpu_core::{Error, ErrorKind, Result};

use super::{Buffer, Layout, Rect, RectMut, View, ViewMut};
use crate::Stream;

/// Rows of elements in a device's memory. Element `(x, y)` is at `y * pitch + x` of its flat view, which
/// is what a kernel gets.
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
        let element = size_of::<T>().max(1);
        let wanted =
            stream.device_state().driver.pitch(width.checked_mul(element).ok_or_else(overflow)?);
        // Whole elements, and still as aligned as the allocator's choice, up to 256 bytes.
        let step = 1 << wanted.trailing_zeros().min(8).saturating_sub(element.trailing_zeros());
        let pitch = wanted
            .div_ceil(element)
            .max(width)
            .checked_next_multiple_of(step)
            .ok_or_else(overflow)?;
        Layout::new([width, height]).pitch(pitch).measure::<T>()?;
        Ok(Self { buffer: stream.alloc(pitch * height)?, width, height, pitch })
    }

    /// Elements in a row.
    pub fn width(&self) -> usize {
        self.width
    }

    /// The number of rows.
    pub fn height(&self) -> usize {
        self.height
    }

    /// Elements from the start of one row to the next.
    pub fn pitch(&self) -> usize {
        self.pitch
    }

    /// The columns `x` of the rows `y`, or [`OutOfBounds`](ErrorKind::OutOfBounds).
    pub fn rect(
        &self,
        x: impl RangeBounds<usize>,
        y: impl RangeBounds<usize>,
    ) -> Result<Rect<'_, T>> {
        Rect::new(&self.buffer, Layout::new([self.width, self.height]).pitch(self.pitch))?
            .rect(x, y)
    }

    /// The same, for writing.
    pub fn rect_mut(
        &mut self,
        x: impl RangeBounds<usize>,
        y: impl RangeBounds<usize>,
    ) -> Result<RectMut<'_, T>> {
        self.rect(x, y).map(RectMut)
    }

    /// All the rows with their padding, as flat elements.
    pub fn as_view(&self) -> View<'_, T> {
        self.buffer.as_view()
    }

    /// The same, for writing.
    pub fn as_view_mut(&mut self) -> ViewMut<'_, T> {
        self.buffer.as_view_mut()
    }
}
