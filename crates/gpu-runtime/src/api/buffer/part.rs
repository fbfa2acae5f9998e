//! [`BufferPart`], which owns a range of a buffer.

use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::sync::Arc;

use bytemuck::Pod;
use gpu_core::Result;

use super::{Buffer, View, ViewMut, view};
use crate::Device;

/// An owned range of a [`Buffer`]: a [`ViewMut`] with no lifetime.
///
/// Convert a buffer into a part, and [split](Self::split_off) that, to give each tensor of a model or each thread its
/// own share of one allocation. Parts never overlap, and nothing is copied. The memory is freed when the last part is
/// dropped. To share a part for reading, put it in an `Arc`.
///
/// ```
/// use gpu_runtime::{BufferPart, Device};
///
/// let stream = Device::open_default()?.stream();
/// let mut head = BufferPart::from(stream.upload(&[1u32, 2, 3, 4])?);
/// let mut tail = head.split_off(1)?;
///
/// stream.fill(&mut tail, 0)?;
/// assert_eq!(stream.download(&head)?, [1]);
/// drop(head);
/// assert_eq!(stream.download(&tail)?, [0, 0, 0]);
/// # Ok::<(), gpu_runtime::Error>(())
/// ```
#[doc(alias("clCreateSubBuffer", "OwnedSlice", "arena"))]
pub struct BufferPart<T: Pod> {
    whole: Arc<Buffer<u8>>,
    /// In bytes.
    offset: usize,
    len: usize,
    elements: PhantomData<T>,
}

impl<T: Pod> BufferPart<T> {
    /// Returns the elements from `at` on as a new part, and keeps those before.
    ///
    /// # Errors
    /// [`OutOfBounds`](crate::ErrorKind::OutOfBounds) if `at` exceeds the length. The part is then as it was.
    pub fn split_off(&mut self, at: usize) -> Result<Self> {
        let len = self.slice(at..)?.len();
        Ok(self.split_off_checked(at, len))
    }

    /// Like [`split_off`](Self::split_off), but the new part holds the same bytes as elements of type `U`.
    ///
    /// ```
    /// # let stream = gpu_runtime::Device::open_default()?.stream();
    /// let mut bytes = gpu_runtime::BufferPart::from(stream.zeros::<u8>(1024)?);
    /// let weights = bytes.split_off_as::<f32>(512)?;
    /// let indices = bytes.split_off_as::<u64>(0)?;
    /// assert_eq!((weights.len(), indices.len(), bytes.len()), (128, 64, 0));
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`OutOfBounds`](crate::ErrorKind::OutOfBounds) if `at` exceeds the length, and
    /// [`Misaligned`](crate::ErrorKind::Misaligned) as for [`cast`](Self::cast). The part is then as it was.
    pub fn split_off_as<U: Pod>(&mut self, at: usize) -> Result<BufferPart<U>> {
        let len = self.slice(at..)?.cast::<U>()?.len();
        Ok(self.split_off_checked(at, len))
    }

    /// Returns the device that the part belongs to.
    pub fn device(&self) -> &Device {
        self.whole.device()
    }

    /// Returns a read-only view of all the elements.
    #[inline]
    pub fn as_view(&self) -> View<'_, T> {
        let region = Buffer::as_view(&self.whole).region;
        View::new(region.part(self.offset, self.len * size_of::<T>()), self.len)
    }

    view::exclusive_view_methods!();

    fn split_off_checked<U: Pod>(&mut self, at: usize, len: usize) -> BufferPart<U> {
        self.len = at;
        let offset = self.offset + at * size_of::<T>();
        BufferPart { whole: self.whole.clone(), offset, len, elements: PhantomData }
    }
}

impl<T: Pod> From<Buffer<T>> for BufferPart<T> {
    fn from(buffer: Buffer<T>) -> Self {
        let len = buffer.len;
        let whole = Arc::new(buffer.with_elements(len * size_of::<T>()));
        Self { whole, offset: 0, len, elements: PhantomData }
    }
}

impl<T: Pod> fmt::Debug for BufferPart<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BufferPart")
            .field("device", self.device())
            .field("byte_offset", &self.offset)
            .field("len", &self.len)
            .finish()
    }
}
