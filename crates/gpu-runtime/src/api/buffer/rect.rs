//! Rectangles and boxes of elements, in a buffer or in a host slice.

use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;

use bytemuck::Pod;
use gpu_core::{Error, ErrorKind, Result};

use super::Side;
use super::view::within;
use crate::state::Region;
use crate::transfer::Strides;
use crate::{CopyDestination, CopySource, View, ViewMut};

/// How rows, and layers of rows, lie in flat memory. Every number counts elements.
///
/// ```
/// // 100 rows of 30 elements, of which each starts 32 after the last.
/// let layout = gpu_runtime::Layout::new([30, 100]).pitch(32);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    size: [usize; 3],
    pitch: usize,
    layer_pitch: Option<usize>,
}

/// A rectangle or a box that can be read, for [`Stream::copy_rect`](crate::Stream::copy_rect).
#[derive(Clone, Copy)]
pub struct Rect<'a, T: Pod> {
    pub(crate) start: Start<'a>,
    /// Width, height and depth, in elements.
    pub(crate) size: [usize; 3],
    /// In bytes.
    pub(crate) strides: Strides,
    elements: PhantomData<&'a [T]>,
}

/// A rectangle or a box that can be written.
pub struct RectMut<'a, T: Pod>(pub(crate) Rect<'a, T>);

/// The memory from a rectangle's first element on.
#[derive(Clone, Copy)]
pub(crate) enum Start<'a> {
    /// An exposed address, so that a rectangle can be sent wherever its slice can.
    Host(usize),
    Device(Region<'a>),
}

impl Layout {
    /// `[width, height]` or `[width, height, depth]`, with no gaps.
    pub fn new<const AXES: usize>(size: [usize; AXES]) -> Self {
        const { assert!(AXES == 2 || AXES == 3, "a layout has two or three axes") };
        Self {
            size: std::array::from_fn(|axis| size.get(axis).copied().unwrap_or(1)),
            pitch: size[0],
            layer_pitch: None,
        }
    }

    /// Sets the distance from the start of one row to the next.
    #[must_use]
    pub fn pitch(self, pitch: usize) -> Self {
        Self { pitch, ..self }
    }

    /// Sets the distance from the start of one layer to the next. By default it is pitch times height.
    #[must_use]
    pub fn layer_pitch(self, layer_pitch: usize) -> Self {
        Self { layer_pitch: Some(layer_pitch), ..self }
    }

    /// Its strides in bytes, and how many elements it reaches over.
    pub(crate) fn measure<T>(&self) -> Result<(Strides, usize)> {
        let ([width, height, depth], pitch) = (self.size, self.pitch);
        let overflow =
            || Error::new(ErrorKind::SizeOverflow, format!("{self:?} overflows the address space"));
        let invalid = |message| Err(Error::new(ErrorKind::InvalidValue, message));
        if pitch < width {
            return invalid(format!("the pitch {pitch} is below the width {width}"));
        }
        let layer = pitch.checked_mul(height).ok_or_else(overflow)?;
        let layer_pitch = self.layer_pitch.unwrap_or(layer);
        if layer_pitch < layer {
            return invalid(format!(
                "the layer pitch {layer_pitch} is below {height} rows of pitch {pitch}"
            ));
        }
        let all = layer_pitch
            .checked_mul(depth.max(1))
            .and_then(|all| all.max(pitch).checked_mul(size_of::<T>()));
        all.ok_or_else(overflow)?;
        let reach = if self.size.contains(&0) {
            0
        } else {
            (depth - 1) * layer_pitch + (height - 1) * pitch + width
        };
        Ok((Strides { row: pitch * size_of::<T>(), layer: layer_pitch * size_of::<T>() }, reach))
    }
}

impl<'a, T: Pod> View<'a, T> {
    /// As [`Rect::new`], but it takes the view, so the result can be kept or returned.
    pub fn into_rect(self, layout: Layout) -> Result<Rect<'a, T>> {
        // SAFETY: the view has that many elements, and borrows them for `'a`.
        unsafe { Rect::over(Start::Device(self.region), self.len(), layout) }
    }
}

impl<'a, T: Pod> ViewMut<'a, T> {
    /// As [`RectMut::new`], but it takes the view, so the result can be kept or returned.
    pub fn into_rect(self, layout: Layout) -> Result<RectMut<'a, T>> {
        self.into_view().into_rect(layout).map(RectMut)
    }
}

impl<'a, T: Pod> Rect<'a, T> {
    /// A buffer, a view or a host slice, seen with `layout` from its first element.
    ///
    /// # Errors
    /// [`InvalidValue`](ErrorKind::InvalidValue) for a pitch that is too small,
    /// [`SizeOverflow`](ErrorKind::SizeOverflow), and [`OutOfBounds`](ErrorKind::OutOfBounds).
    pub fn new(elements: &'a (impl CopySource<T> + ?Sized), layout: Layout) -> Result<Self> {
        match elements.input() {
            // SAFETY: the slice is borrowed for as long as the rectangle.
            Side::Host(slice) => unsafe {
                Self::over(Start::Host(slice.as_ptr().expose_provenance()), slice.len(), layout)
            },
            Side::Device(view) => view.into_rect(layout),
        }
    }

    /// # Safety
    /// There are `len` elements from `start` on, and those that the layout picks may be read for `'a`. They may be
    /// written too, if a `RectMut` is made of the result.
    pub(crate) unsafe fn over(start: Start<'a>, len: usize, layout: Layout) -> Result<Self> {
        let (strides, reach) = layout.measure::<T>()?;
        if reach > len {
            return Err(Error::new(
                ErrorKind::OutOfBounds,
                format!("the layout reaches over {reach} elements, and there are {len}"),
            ));
        }
        Ok(Self { start, size: layout.size, strides, elements: PhantomData })
    }

    /// Its width, height and depth.
    pub fn size(&self) -> [usize; 3] {
        self.size
    }

    /// The columns `x` of the rows `y`, in every layer.
    pub fn rect(self, x: impl RangeBounds<usize>, y: impl RangeBounds<usize>) -> Result<Self> {
        self.cuboid(x, y, ..)
    }

    /// The columns `x` of the rows `y` of the layers `z`.
    pub fn cuboid(
        self,
        x: impl RangeBounds<usize>,
        y: impl RangeBounds<usize>,
        z: impl RangeBounds<usize>,
    ) -> Result<Self> {
        let [width, height, depth] = self.size;
        let (x, y, z) =
            (within(x, width, "columns")?, within(y, height, "rows")?, within(z, depth, "layers")?);
        let size = [x.len(), y.len(), z.len()];
        let offset = match size.contains(&0) {
            true => 0,
            false => {
                x.start * size_of::<T>() + y.start * self.strides.row + z.start * self.strides.layer
            }
        };
        let start = match self.start {
            Start::Host(address) => Start::Host(address + offset),
            Start::Device(region) => Start::Device(region.part(offset, region.bytes - offset)),
        };
        Ok(Self { start, size, ..self })
    }
}

impl<'a, T: Pod> RectMut<'a, T> {
    /// As [`Rect::new`], for writing.
    pub fn new(
        elements: &'a mut (impl CopyDestination<T> + ?Sized),
        layout: Layout,
    ) -> Result<Self> {
        match elements.output() {
            // SAFETY: the slice is exclusively borrowed for as long as the rectangle.
            Side::Host(slice) => unsafe {
                Rect::over(Start::Host(slice.as_mut_ptr().expose_provenance()), slice.len(), layout)
            },
            Side::Device(view) => view.into_rect(layout),
        }
        .map(Self)
    }

    /// Its width, height and depth.
    pub fn size(&self) -> [usize; 3] {
        self.0.size
    }

    /// The same elements, for reading.
    pub fn as_rect(&self) -> Rect<'_, T> {
        self.0
    }

    /// The same elements for a shorter time, so that this one can be used again.
    pub fn reborrow(&mut self) -> RectMut<'_, T> {
        RectMut(self.0)
    }

    /// As [`Rect::rect`].
    pub fn rect(self, x: impl RangeBounds<usize>, y: impl RangeBounds<usize>) -> Result<Self> {
        self.0.rect(x, y).map(Self)
    }

    /// As [`Rect::cuboid`].
    pub fn cuboid(
        self,
        x: impl RangeBounds<usize>,
        y: impl RangeBounds<usize>,
        z: impl RangeBounds<usize>,
    ) -> Result<Self> {
        self.0.cuboid(x, y, z).map(Self)
    }
}

impl<T: Pod> fmt::Debug for Rect<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rect")
            .field("size", &self.size)
            .field("byte_strides", &self.strides)
            .finish()
    }
}

impl<T: Pod> fmt::Debug for RectMut<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RectMut").field(&self.0).finish()
    }
}
