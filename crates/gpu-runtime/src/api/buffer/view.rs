//! [`View`] and [`ViewMut`], which borrow a range of a buffer.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, Range, RangeBounds};

use bytemuck::Pod;
use gpu_core::{Error, ErrorKind, Result};

use crate::state::Region;

/// A read-only range of a [`Buffer`](crate::Buffer): the device's `&[T]`.
///
/// Pass a view to a copy or a launch where CUDA would take a pointer plus an offset. Creating one copies nothing, and
/// does not call the driver.
///
/// ```
/// use gpu_runtime::{Device, View};
///
/// let stream = Device::open_default()?.stream();
/// let buffer = stream.upload(&[10, 20, 30, 40])?;
///
/// let middle: View<'_, i32> = buffer.slice(1..3)?;
/// assert_eq!(stream.download(&middle)?, [20, 30]);
/// # Ok::<(), gpu_runtime::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct View<'a, T: Pod> {
    pub(crate) region: Region<'a>,
    len: usize,
    elements: PhantomData<&'a [T]>,
}

/// A writable range of a [`Buffer`](crate::Buffer): the device's `&mut [T]`.
///
/// ```
/// use gpu_runtime::{Device, ViewMut};
///
/// let stream = Device::open_default()?.stream();
/// let mut buffer = stream.zeros::<i32>(4)?;
///
/// let mut middle: ViewMut<'_, i32> = buffer.slice_mut(1..3)?;
/// stream.copy(&mut middle, &[20, 30])?;
/// assert_eq!(stream.download(&buffer)?, [0, 20, 30, 0]);
/// # Ok::<(), gpu_runtime::Error>(())
/// ```
pub struct ViewMut<'a, T: Pod>(pub(super) View<'a, T>);

impl<'a, T: Pod> View<'a, T> {
    #[inline]
    pub(super) fn new(region: Region<'a>, len: usize) -> Self {
        Self { region, len, elements: PhantomData }
    }

    /// Returns the number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Returns whether there are no elements.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Returns a view of the elements in `range`, which counts from the start of this view.
    ///
    /// ```
    /// # let stream = gpu_runtime::Device::open_default()?.stream();
    /// let buffer = stream.upload(&[10, 20, 30, 40])?;
    /// let tail = buffer.slice(1..)?;
    /// assert_eq!(stream.download(&tail.slice(..2)?)?, [20, 30]);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`OutOfBounds`](ErrorKind::OutOfBounds) if the range is reversed, or extends past the last element.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<View<'a, T>> {
        let range = checked_range(range, self.len, "elements")?;
        let start = range.start;
        let len = range.len();
        Ok(Self::new(self.region.part(start * size_of::<T>(), len * size_of::<T>()), len))
    }

    /// Returns read-only views of the elements before `mid`, and of the rest.
    ///
    /// # Errors
    /// [`OutOfBounds`](ErrorKind::OutOfBounds) if `mid` exceeds the length.
    pub fn split_at(&self, mid: usize) -> Result<(View<'a, T>, View<'a, T>)> {
        Ok((self.slice(..mid)?, self.slice(mid..)?))
    }

    /// Returns the address at which kernels see the first element.
    ///
    /// It returns `None` for an empty view, for pinned memory, and on a device that [has no
    /// addresses](crate::DeviceInfo::has_addresses).
    #[doc(alias("cudaHostGetDevicePointer", "cuMemHostGetDevicePointer"))]
    #[doc(alias = "hipHostGetDevicePointer")]
    pub fn device_address(&self) -> Option<u64> {
        let span = self.region.extent()?.span();
        Some(span.memory.device_address()? + span.offset as u64)
    }

    /// Makes the view writable. It is meant for bindings to other languages, which use locks in place of borrows.
    ///
    /// # Safety
    /// While the result lives, no guard of these elements does, and no other thread passes them to the runtime. No copy
    /// is given both the result and another view of any of them.
    pub unsafe fn assume_exclusive(self) -> ViewMut<'a, T> {
        ViewMut(self)
    }

    /// Returns whether the two views share a byte.
    ///
    /// The borrow checker keeps a writable view apart from every other view of its buffer. It cannot do that for two
    /// buffers that [adopt](crate::Stream::adopt) the same memory, so a library can use this to check its arguments.
    ///
    /// ```
    /// # let stream = gpu_runtime::Device::open_default()?.stream();
    /// let buffer = stream.zeros::<u32>(4)?;
    /// assert!(buffer.slice(..3)?.overlaps(&buffer.slice(2..)?));
    /// assert!(!buffer.slice(..2)?.overlaps(&buffer.slice(2..)?));
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    pub fn overlaps<U: Pod>(&self, other: &View<'_, U>) -> bool {
        // Memory with no address is a range of one of the driver's objects.
        let place = |region: &Region<'_>| {
            let span = region.extent()?.span();
            let address = span.memory.device_address();
            let object = address.is_none().then(|| span.memory.handle());
            let start = address.unwrap_or(0) + span.offset as u64;
            Some((object, start..start + span.bytes as u64))
        };
        let Some(((a_object, a), (b_object, b))) = place(&self.region).zip(place(&other.region))
        else {
            return false;
        };
        std::ptr::eq(self.region.device, other.region.device)
            && a_object == b_object
            && a.start < b.end
            && b.start < a.end
    }

    /// Splits the view into consecutive views of `len` elements, of which the last may be shorter.
    ///
    /// If `len` is zero, the iterator is empty.
    ///
    /// ```
    /// # let stream = gpu_runtime::Device::open_default()?.stream();
    /// let buffer = stream.upload(&[1, 2, 3, 4, 5])?;
    /// let lengths: Vec<usize> = buffer.as_view().chunks(2).map(|chunk| chunk.len()).collect();
    /// assert_eq!(lengths, [2, 2, 1]);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    pub fn chunks(self, len: usize) -> impl Iterator<Item = View<'a, T>> {
        let starts = (0..if len == 0 { 0 } else { self.len }).step_by(len.max(1));
        starts.map(move |start| {
            let len = len.min(self.len - start);
            Self::new(self.region.clamped_part(start * size_of::<T>(), len * size_of::<T>()), len)
        })
    }

    /// Reinterprets the view's bytes as elements of type `U`.
    ///
    /// ```
    /// use gpu_runtime::ErrorKind;
    ///
    /// # let stream = gpu_runtime::Device::open_default()?.stream();
    /// let bytes = stream.upload(&[255u8; 8])?;
    /// assert_eq!(stream.download(&bytes.slice(4..)?.cast::<u32>()?)?, [u32::MAX]);
    /// assert_eq!(bytes.slice(1..5)?.cast::<u32>().unwrap_err().kind(), ErrorKind::Misaligned);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Misaligned`](ErrorKind::Misaligned) if the bytes are not aligned for `U`, or are not a whole number of `U`s.
    pub fn cast<U: Pod>(&self) -> Result<View<'a, U>> {
        let Region { offset, bytes, .. } = self.region;
        // An adopted buffer may itself be unaligned, so use the offset in the allocation, not that in the buffer.
        let start = self.region.extent().map_or(offset, |extent| extent.span().offset);
        let size = size_of::<U>();
        let align = align_of::<U>();
        let name = std::any::type_name::<U>();
        let message = match bytes.checked_rem(size) {
            Some(0) if start.is_multiple_of(align) => {
                return Ok(View::new(self.region, bytes / size));
            }
            Some(0) => format!(
                "the view starts at byte {offset}, and {name} must start at a multiple of {align}"
            ),
            _ => format!("{bytes} bytes are not a whole number of {name}, which has {size}"),
        };
        Err(Error::new(ErrorKind::Misaligned, message))
    }
}

/// Resolves `range`, and checks that it lies within `0..len`. `what` names the unit, for the message.
#[inline]
pub(super) fn checked_range(
    range: impl RangeBounds<usize>,
    len: usize,
    what: &str,
) -> Result<Range<usize>> {
    // The bounds are `u128`, so that adding one to `usize::MAX` cannot wrap.
    let start = match range.start_bound() {
        Bound::Included(&start) => start as u128,
        Bound::Excluded(&start) => start as u128 + 1,
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&end) => end as u128 + 1,
        Bound::Excluded(&end) => end as u128,
        Bound::Unbounded => len as u128,
    };
    if start > end || end > len as u128 {
        return Err(Error::new(
            ErrorKind::OutOfBounds,
            format!("the range {start}..{end} is not within {len} {what}"),
        ));
    }
    Ok(start as usize..end as usize)
}

/// Defines the methods that the buffer types and `ViewMut` have in common. The type must have an `as_view`
/// method, and exclusive access to its elements.
macro_rules! exclusive_view_methods {
    () => {
        /// Returns the number of elements.
        #[inline]
        pub fn len(&self) -> usize {
            self.as_view().len()
        }

        /// Returns whether there are no elements.
        #[inline]
        pub fn is_empty(&self) -> bool {
            self.len() == 0
        }

        /// Returns a writable view of all the elements.
        #[inline]
        pub fn as_view_mut(&mut self) -> ViewMut<'_, T> {
            ViewMut(self.as_view())
        }

        /// Returns a read-only view of the elements in `range`.
        ///
        /// ```
        /// # let stream = gpu_runtime::Device::open_default()?.stream();
        /// let buffer = stream.upload(&[10, 20, 30, 40])?;
        /// assert_eq!(stream.download(&buffer.slice(2..)?)?, [30, 40]);
        /// assert!(buffer.slice(2..5).is_err());
        /// # Ok::<(), gpu_runtime::Error>(())
        /// ```
        ///
        /// # Errors
        /// [`OutOfBounds`](crate::ErrorKind::OutOfBounds) if the range is reversed, or extends past the last element.
        #[doc(alias = "clCreateSubBuffer")]
        pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<View<'_, T>> {
            self.as_view().slice(range)
        }

        /// Returns a writable view of the elements in `range`.
        ///
        /// ```
        /// # let stream = gpu_runtime::Device::open_default()?.stream();
        /// let mut buffer = stream.zeros::<u32>(4)?;
        /// stream.fill(&mut buffer.slice_mut(2..)?, 7)?;
        /// assert_eq!(stream.download(&buffer)?, [0, 0, 7, 7]);
        /// # Ok::<(), gpu_runtime::Error>(())
        /// ```
        ///
        /// # Errors
        /// [`OutOfBounds`](crate::ErrorKind::OutOfBounds) if the range is reversed, or extends past the last element.
        pub fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> Result<ViewMut<'_, T>> {
            self.as_view_mut().into_slice(range)
        }

        /// Returns read-only views of the elements before `mid`, and of the rest.
        ///
        /// # Errors
        /// [`OutOfBounds`](crate::ErrorKind::OutOfBounds) if `mid` exceeds the length.
        pub fn split_at(&self, mid: usize) -> Result<(View<'_, T>, View<'_, T>)> {
            self.as_view().split_at(mid)
        }

        /// Returns writable views of the elements before `mid`, and of the rest.
        ///
        /// Work on one of the views does not wait for another stream's work on the other.
        ///
        /// ```
        /// # let stream = gpu_runtime::Device::open_default()?.stream();
        /// let other_stream = stream.device().new_stream()?;
        /// let mut buffer = stream.alloc::<u32>(4)?;
        ///
        /// let (mut left, mut right) = buffer.split_at_mut(1)?;
        /// stream.fill(&mut left, 1)?;
        /// other_stream.fill(&mut right, 2)?;
        /// assert_eq!(stream.download(&buffer)?, [1, 2, 2, 2]);
        /// # Ok::<(), gpu_runtime::Error>(())
        /// ```
        ///
        /// # Errors
        /// [`OutOfBounds`](crate::ErrorKind::OutOfBounds) if `mid` exceeds the length.
        pub fn split_at_mut(&mut self, mid: usize) -> Result<(ViewMut<'_, T>, ViewMut<'_, T>)> {
            self.as_view_mut().into_split_at(mid)
        }

        /// Splits the elements into consecutive writable views of `len` elements, of which the last may be shorter.
        ///
        /// If `len` is zero, the iterator is empty.
        pub fn chunks_mut(&mut self, len: usize) -> impl Iterator<Item = ViewMut<'_, T>> {
            self.as_view_mut().into_chunks(len)
        }

        /// Returns a read-only view of the same bytes as elements of type `U`.
        ///
        /// ```
        /// # let stream = gpu_runtime::Device::open_default()?.stream();
        /// let floats = stream.upload(&[1.0f32])?;
        /// assert_eq!(stream.download(&floats.cast::<u32>()?)?, [0x3f80_0000]);
        /// # Ok::<(), gpu_runtime::Error>(())
        /// ```
        ///
        /// # Errors
        /// [`Misaligned`](crate::ErrorKind::Misaligned) if the bytes are not aligned for `U`, or are not a whole number
        /// of `U`s.
        pub fn cast<U: Pod>(&self) -> Result<View<'_, U>> {
            self.as_view().cast()
        }

        /// Returns a writable view of the same bytes as elements of type `U`.
        ///
        /// # Errors
        /// [`Misaligned`](crate::ErrorKind::Misaligned) if the bytes are not aligned for `U`, or are not a whole number
        /// of `U`s.
        pub fn cast_mut<U: Pod>(&mut self) -> Result<ViewMut<'_, U>> {
            self.as_view_mut().into_cast()
        }
    };
}
pub(super) use exclusive_view_methods;

impl<'a, T: Pod> ViewMut<'a, T> {
    /// Converts the view into a read-only one with the same lifetime.
    #[inline]
    pub fn into_view(self) -> View<'a, T> {
        self.0
    }

    /// Narrows the view to the elements in `range`.
    ///
    /// Unlike [`slice_mut`](Self::slice_mut), it consumes the view. The result has the view's full lifetime, so you can
    /// store it or return it.
    ///
    /// ```
    /// use gpu_runtime::{Buffer, Result, ViewMut};
    ///
    /// fn second_word(bytes: &mut Buffer<u8>) -> Result<ViewMut<'_, u32>> {
    ///     bytes.slice_mut(4..)?.into_cast()?.into_slice(..1)
    /// }
    /// # let stream = gpu_runtime::Device::open_default()?.stream();
    /// let mut bytes = stream.zeros::<u8>(12)?;
    /// stream.fill(&mut second_word(&mut bytes)?, u32::MAX)?;
    /// assert_eq!(stream.download(&bytes)?, [0, 0, 0, 0, 255, 255, 255, 255, 0, 0, 0, 0]);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`OutOfBounds`](ErrorKind::OutOfBounds) if the range is reversed, or extends past the last element.
    pub fn into_slice(self, range: impl RangeBounds<usize>) -> Result<Self> {
        self.0.slice(range).map(ViewMut)
    }

    /// Splits the view as [`split_at_mut`](Self::split_at_mut) does, but consumes it and keeps its lifetime.
    ///
    /// # Errors
    /// [`OutOfBounds`](ErrorKind::OutOfBounds) if `mid` exceeds the length.
    pub fn into_split_at(self, mid: usize) -> Result<(Self, Self)> {
        self.0.split_at(mid).map(|(left, right)| (ViewMut(left), ViewMut(right)))
    }

    /// Splits the view as [`chunks_mut`](Self::chunks_mut) does, but consumes it and keeps its lifetime.
    pub fn into_chunks(self, len: usize) -> impl Iterator<Item = Self> {
        self.0.chunks(len).map(ViewMut)
    }

    /// Casts the view as [`cast_mut`](Self::cast_mut) does, but consumes it and keeps its lifetime.
    ///
    /// # Errors
    /// [`Misaligned`](ErrorKind::Misaligned) if the bytes are not aligned for `U`, or are not a whole number of
    /// `U`s.
    pub fn into_cast<U: Pod>(self) -> Result<ViewMut<'a, U>> {
        self.0.cast().map(ViewMut)
    }

    /// Returns a read-only view of all the elements.
    #[inline]
    pub fn as_view(&self) -> View<'_, T> {
        self.0
    }

    exclusive_view_methods!();
}

impl<T: Pod> fmt::Debug for View<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("View")
            .field("byte_offset", &self.region.offset)
            .field("len", &self.len)
            .finish()
    }
}

impl<T: Pod> fmt::Debug for ViewMut<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ViewMut").field(&self.0).finish()
    }
}
