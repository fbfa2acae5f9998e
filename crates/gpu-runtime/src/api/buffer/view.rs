//! Borrowed ranges of a buffer.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, Range, RangeBounds};

use bytemuck::Pod;
use gpu_core::{Error, ErrorKind, Result};

use crate::state::Region;

/// A range of a [`Buffer`](crate::Buffer) that can be read: the device's `&[T]`.
#[derive(Clone, Copy)]
pub struct View<'a, T: Pod> {
    pub(crate) region: Region<'a>,
    len: usize,
    elements: PhantomData<&'a [T]>,
}

/// A range of a [`Buffer`](crate::Buffer) that can be written: the device's `&mut [T]`.
pub struct ViewMut<'a, T: Pod>(pub(super) View<'a, T>);

impl<'a, T: Pod> View<'a, T> {
    #[inline]
    pub(super) fn new(region: Region<'a>, len: usize) -> Self {
        Self { region, len, elements: PhantomData }
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The elements in `range`, or [`OutOfBounds`](ErrorKind::OutOfBounds).
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<View<'a, T>> {
        let range = within(range, self.len, "elements")?;
        let (start, len) = (range.start, range.len());
        Ok(Self::new(self.region.part(start * size_of::<T>(), len * size_of::<T>()), len))
    }

    /// The elements before `mid`, and those from it on.
    pub fn split_at(&self, mid: usize) -> Result<(View<'a, T>, View<'a, T>)> {
        Ok((self.slice(..mid)?, self.slice(mid..)?))
    }

    /// The address at which kernels see its first element. An empty view has none, and nor has pinned
    /// memory, or a device that [has no addresses](crate::DeviceInfo::has_addresses).
    pub fn device_address(&self) -> Option<u64> {
        let span = self.region.extent()?.span();
        Some(span.memory.device_address()? + span.offset as u64)
    }

    /// Consecutive parts of `len` elements, of which the last may be shorter. With zero there are none.
    pub fn chunks(self, len: usize) -> impl Iterator<Item = View<'a, T>> {
        let starts = (0..if len == 0 { 0 } else { self.len }).step_by(len.max(1));
        starts.map(move |start| {
            let len = len.min(self.len - start);
            Self::new(self.region.clamped_part(start * size_of::<T>(), len * size_of::<T>()), len)
        })
    }

    /// The same bytes as elements of another type, or [`Misaligned`](ErrorKind::Misaligned) if they do
    /// not start on one or make a whole number.
    pub fn cast<U: Pod>(&self) -> Result<View<'a, U>> {
        let Region { offset, bytes, .. } = self.region;
        // Adopted memory may start anywhere.
        let start = self.region.extent().map_or(offset, |extent| extent.span().offset);
        let (size, align, name) = (size_of::<U>(), align_of::<U>(), std::any::type_name::<U>());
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

/// `range`, once it is known to lie within `len` of `what`.
#[inline]
pub(super) fn within(
    range: impl RangeBounds<usize>,
    len: usize,
    what: &str,
) -> Result<Range<usize>> {
    // In a wider type, so that a bound of `usize::MAX` cannot wrap.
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

/// The methods of a type that holds its elements exclusively, given `as_view`.
macro_rules! exclusive_view_methods {
    () => {
        /// The number of elements.
        #[inline]
        pub fn len(&self) -> usize {
            self.as_view().len()
        }

        /// Whether there are no elements.
        #[inline]
        pub fn is_empty(&self) -> bool {
            self.len() == 0
        }

        /// All the elements, for writing.
        #[inline]
        pub fn as_view_mut(&mut self) -> ViewMut<'_, T> {
            ViewMut(self.as_view())
        }

        /// The elements in `range`, as for [`View::slice`].
        pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<View<'_, T>> {
            self.as_view().slice(range)
        }

        /// The elements in `range`, for writing.
        pub fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> Result<ViewMut<'_, T>> {
            self.as_view_mut().into_slice(range)
        }

        /// The elements before `mid`, and those from it on.
        pub fn split_at(&self, mid: usize) -> Result<(View<'_, T>, View<'_, T>)> {
            self.as_view().split_at(mid)
        }

        /// The two parts, for writing. Work on one does not wait for work on the other.
        pub fn split_at_mut(&mut self, mid: usize) -> Result<(ViewMut<'_, T>, ViewMut<'_, T>)> {
            self.as_view_mut().into_split_at(mid)
        }

        /// Consecutive parts for writing, as for [`View::chunks`].
        pub fn chunks_mut(&mut self, len: usize) -> impl Iterator<Item = ViewMut<'_, T>> {
            self.as_view_mut().into_chunks(len)
        }

        /// The same bytes as another type, as for [`View::cast`].
        pub fn cast<U: Pod>(&self) -> Result<View<'_, U>> {
            self.as_view().cast()
        }

        /// The same bytes as another type, for writing.
        pub fn cast_mut<U: Pod>(&mut self) -> Result<ViewMut<'_, U>> {
            self.as_view_mut().into_cast()
        }
    };
}
pub(super) use exclusive_view_methods;

impl<'a, T: Pod> ViewMut<'a, T> {
    /// Gives up writing, for a view that lasts as long as this one could have.
    #[inline]
    pub fn into_view(self) -> View<'a, T> {
        self.0
    }

    /// As [`slice_mut`](Self::slice_mut), but it takes the view, so the result can be kept or returned.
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
    pub fn into_slice(self, range: impl RangeBounds<usize>) -> Result<Self> {
        self.0.slice(range).map(ViewMut)
    }

    /// As [`split_at_mut`](Self::split_at_mut), but it takes the view.
    pub fn into_split_at(self, mid: usize) -> Result<(Self, Self)> {
        self.0.split_at(mid).map(|(left, right)| (ViewMut(left), ViewMut(right)))
    }

    /// As [`chunks_mut`](Self::chunks_mut), but it takes the view.
    pub fn into_chunks(self, len: usize) -> impl Iterator<Item = Self> {
        self.0.chunks(len).map(ViewMut)
    }

    /// As [`cast_mut`](Self::cast_mut), but it takes the view.
    pub fn into_cast<U: Pod>(self) -> Result<ViewMut<'a, U>> {
        self.0.cast().map(ViewMut)
    }

    /// All the elements, for reading.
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
