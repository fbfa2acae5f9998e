//! [`Rect`] and [`RectMut`], which borrow a 2D or 3D part of a buffer or of a host slice.

use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;

use bytemuck::Pod;
use gpu_core::{Error, ErrorKind, Result};

use super::Side;
use super::view::checked_range;
use crate::state::Region;
use crate::transfer::Strides;
use crate::{CopyDestination, CopySource, View, ViewMut};

/// The size and the pitches of a 2D or 3D array that is stored row by row in flat memory.
///
/// Every number counts elements, not bytes. Element `(x, y, z)` is at index `z * layer_pitch + y * pitch + x`.
///
/// ```
/// use gpu_runtime::{Layout, Rect};
///
/// // 100 rows of 30 elements, with 2 elements of padding after each row.
/// let layout = Layout::new([30, 100]).pitch(32);
/// assert_eq!(Rect::new(&[0u8; 3200], layout)?.size(), [30, 100, 1]);
/// # Ok::<(), gpu_runtime::Error>(())
/// ```
#[doc(alias("cudaExtent", "hipExtent"))]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    size: [usize; 3],
    pitch: usize,
    layer_pitch: Option<usize>,
}

/// A read-only rectangle or box of elements, in a buffer or in a host slice.
///
/// It is the source of a [`Stream::copy_rect`](crate::Stream::copy_rect).
///
/// ```
/// use gpu_runtime::{Device, Layout, Rect, RectMut};
///
/// let stream = Device::open_default()?.stream();
/// let matrix = stream.upload(&[1, 2, 3, 4, 5, 6, 7, 8, 9])?;
/// let corner = Rect::new(&matrix, Layout::new([3, 3]))?.rect(1.., 1..)?;
///
/// let mut host = [0; 4];
/// stream.copy_rect(RectMut::new(&mut host, Layout::new([2, 2]))?, corner)?;
/// assert_eq!(host, [5, 6, 8, 9]);
/// # Ok::<(), gpu_runtime::Error>(())
/// ```
#[doc(alias("cudaMemcpy3DParms", "CUDA_MEMCPY2D", "CUDA_MEMCPY3D", "hipMemcpy3DParms"))]
#[derive(Clone, Copy)]
pub struct Rect<'a, T: Pod> {
    pub(crate) start: Start<'a>,
    /// The width, height and depth, in elements.
    pub(crate) size: [usize; 3],
    /// The distances between rows and between layers, in bytes.
    pub(crate) strides: Strides,
    elements: PhantomData<&'a [T]>,
}

/// A writable rectangle or box of elements, in a buffer or in a host slice.
///
/// It is the destination of a [`Stream::copy_rect`](crate::Stream::copy_rect).
///
/// ```
/// use gpu_runtime::{Device, Layout, Rect, RectMut};
///
/// let stream = Device::open_default()?.stream();
/// let mut matrix = stream.zeros::<i32>(6)?;
///
/// let column = RectMut::new(&mut matrix, Layout::new([3, 2]))?.rect(1..2, ..)?;
/// stream.copy_rect(column, Rect::new(&[7, 8], Layout::new([1, 2]))?)?;
/// assert_eq!(stream.download(&matrix)?, [0, 7, 0, 0, 8, 0]);
/// # Ok::<(), gpu_runtime::Error>(())
/// ```
pub struct RectMut<'a, T: Pod>(pub(crate) Rect<'a, T>);

/// The memory that begins at a rectangle's first element.
#[derive(Clone, Copy)]
pub(crate) enum Start<'a> {
    /// An address with exposed provenance. A raw pointer would keep the rectangle from being `Send` and `Sync`.
    Host(usize),
    Device(Region<'a>),
}

impl Layout {
    /// Creates a layout of `[width, height]` or `[width, height, depth]`, with no padding.
    pub fn new<const AXES: usize>(size: [usize; AXES]) -> Self {
        const { assert!(AXES == 2 || AXES == 3, "a layout has two or three axes") };
        Self {
            size: std::array::from_fn(|axis| size.get(axis).copied().unwrap_or(1)),
            pitch: size[0],
            layer_pitch: None,
        }
    }

    /// Sets the distance from the start of one row to the start of the next. By default it is the width.
    #[must_use]
    pub fn pitch(self, pitch: usize) -> Self {
        Self { pitch, ..self }
    }

    /// Sets the distance from the start of one layer to the start of the next. By default it is the pitch times the
    /// height.
    #[must_use]
    pub fn layer_pitch(self, layer_pitch: usize) -> Self {
        Self { layer_pitch: Some(layer_pitch), ..self }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.size.contains(&0)
    }

    /// Checks the layout. Returns its strides in bytes, and the number of elements from its first to its last,
    /// including the padding between them.
    pub(crate) fn measure<T>(&self) -> Result<(Strides, usize)> {
        let [width, height, depth] = self.size;
        let pitch = self.pitch;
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
        let total_bytes = layer_pitch
            .checked_mul(depth.max(1))
            .and_then(|elements| elements.max(pitch).checked_mul(size_of::<T>()));
        total_bytes.ok_or_else(overflow)?;
        let reach = if self.is_empty() {
            0
        } else {
            (depth - 1) * layer_pitch + (height - 1) * pitch + width
        };
        Ok((Strides { row: pitch * size_of::<T>(), layer: layer_pitch * size_of::<T>() }, reach))
    }
}

impl<'a, T: Pod> View<'a, T> {
    /// Converts the view into a rectangle or box with the given layout.
    ///
    /// Unlike with [`Rect::new`], the result has the view's full lifetime, so you can store it or return it.
    ///
    /// # Errors
    /// The same as for [`Rect::new`].
    pub fn into_rect(self, layout: Layout) -> Result<Rect<'a, T>> {
        // SAFETY: the view has `self.len()` elements, and borrows them for `'a`.
        unsafe { Rect::over(Start::Device(self.region), self.len(), layout) }
    }
}

impl<'a, T: Pod> ViewMut<'a, T> {
    /// Converts the view into a writable rectangle or box with the given layout.
    ///
    /// Unlike with [`RectMut::new`], the result has the view's full lifetime, so you can store it or return it.
    ///
    /// # Errors
    /// The same as for [`Rect::new`].
    pub fn into_rect(self, layout: Layout) -> Result<RectMut<'a, T>> {
        self.into_view().into_rect(layout).map(RectMut)
    }
}

impl<'a, T: Pod> Rect<'a, T> {
    /// Borrows a buffer, a view or a host slice as a 2D or 3D array that starts at its first element.
    ///
    /// # Errors
    /// - [`InvalidValue`](ErrorKind::InvalidValue) if the pitch is less than the width, or the layer pitch is less than
    ///   the pitch times the height.
    /// - [`SizeOverflow`](ErrorKind::SizeOverflow) if the layout's size in bytes does not fit in a `usize`.
    /// - [`OutOfBounds`](ErrorKind::OutOfBounds) if the layout extends past the end of `elements`.
    pub fn new(elements: &'a (impl CopySource<T> + ?Sized), layout: Layout) -> Result<Self> {
        match elements.input() {
            // SAFETY: the slice is borrowed for as long as the rectangle.
            Side::Host(slice) => unsafe {
                Self::over(Start::Host(slice.as_ptr().expose_provenance()), slice.len(), layout)
            },
            Side::Device(view) => view.into_rect(layout),
        }
    }

    /// Creates a rectangle at `start`, and checks that `layout` fits in `len` elements.
    ///
    /// # Safety
    /// There must be `len` elements from `start` on, and those that the layout covers must be readable for `'a`. They
    /// must be writable too if the result is wrapped in a `RectMut`.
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

    /// Returns the width, height and depth, in elements. A 2D rectangle has a depth of one.
    pub fn size(&self) -> [usize; 3] {
        self.size
    }

    /// Narrows the rectangle to the columns `x` of the rows `y`, in every layer.
    ///
    /// # Errors
    /// [`OutOfBounds`](ErrorKind::OutOfBounds) if a range is reversed, or exceeds the width or the height.
    pub fn rect(self, x: impl RangeBounds<usize>, y: impl RangeBounds<usize>) -> Result<Self> {
        self.cuboid(x, y, ..)
    }

    /// Narrows the box to the columns `x` of the rows `y` of the layers `z`.
    ///
    /// # Errors
    /// [`OutOfBounds`](ErrorKind::OutOfBounds) if a range is reversed, or exceeds the size along its axis.
    pub fn cuboid(
        self,
        x: impl RangeBounds<usize>,
        y: impl RangeBounds<usize>,
        z: impl RangeBounds<usize>,
    ) -> Result<Self> {
        let [width, height, depth] = self.size;
        let x = checked_range(x, width, "columns")?;
        let y = checked_range(y, height, "rows")?;
        let z = checked_range(z, depth, "layers")?;
        let size = [x.len(), y.len(), z.len()];
        let offset = if size.contains(&0) {
            0
        } else {
            x.start * size_of::<T>() + y.start * self.strides.row + z.start * self.strides.layer
        };
        let start = match self.start {
            Start::Host(address) => Start::Host(address + offset),
            Start::Device(region) => Start::Device(region.part(offset, region.bytes - offset)),
        };
        Ok(Self { start, size, ..self })
    }
}

impl<'a, T: Pod> RectMut<'a, T> {
    /// Borrows a buffer, a view or a host slice as a writable 2D or 3D array that starts at its first element.
    ///
    /// # Errors
    /// The same as for [`Rect::new`].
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

    /// Returns the width, height and depth, in elements. A 2D rectangle has a depth of one.
    pub fn size(&self) -> [usize; 3] {
        self.0.size
    }

    /// Returns the same elements as a read-only rectangle.
    pub fn as_rect(&self) -> Rect<'_, T> {
        self.0
    }

    /// Borrows the rectangle again, so that you can pass it to a call that consumes one and still use it afterwards.
    pub fn reborrow(&mut self) -> RectMut<'_, T> {
        RectMut(self.0)
    }

    /// Narrows the rectangle to the columns `x` of the rows `y`, in every layer.
    ///
    /// # Errors
    /// [`OutOfBounds`](ErrorKind::OutOfBounds) if a range is reversed, or exceeds the width or the height.
    pub fn rect(self, x: impl RangeBounds<usize>, y: impl RangeBounds<usize>) -> Result<Self> {
        self.0.rect(x, y).map(Self)
    }

    /// Narrows the box to the columns `x` of the rows `y` of the layers `z`.
    ///
    /// # Errors
    /// [`OutOfBounds`](ErrorKind::OutOfBounds) if a range is reversed, or exceeds the size along its axis.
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
