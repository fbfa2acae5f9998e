//! Device memory with a dtype and a shape.

use std::fmt;

use gpu_core::{Error, ErrorKind, Result};

use super::dtype::{Dtype, Element};
use crate::{AsView, Buffer, View, ViewMut};

/// A loaded tensor: a buffer with a dtype and a shape. Its elements are in row-major order.
#[derive(Debug)]
pub struct Tensor {
    pub(super) dtype: Dtype,
    pub(super) shape: Vec<usize>,
    pub(super) bytes: Buffer<u8>,
}

/// A tensor to save: a view, or a slice of host memory, with a dtype and a shape. A `&Tensor` converts into one.
#[derive(Clone, Debug)]
pub struct TensorView<'a> {
    pub(super) dtype: Dtype,
    pub(super) shape: Vec<usize>,
    pub(super) bytes: Bytes<'a>,
}

/// The elements of a tensor to save.
#[derive(Clone, Copy)]
pub(super) enum Bytes<'a> {
    Device(View<'a, u8>),
    Host(&'a [u8]),
}

impl Tensor {
    /// Returns the type of the elements.
    pub fn dtype(&self) -> Dtype {
        self.dtype
    }

    /// Returns the size of each dimension. It is empty for a scalar.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Returns a read-only view of the elements.
    ///
    /// # Errors
    /// [`InvalidValue`](ErrorKind::InvalidValue) if `T` is not the tensor's dtype.
    pub fn as_view<T: Element>(&self) -> Result<View<'_, T>> {
        self.check_dtype::<T>()?;
        self.bytes.cast()
    }

    /// Returns a writable view of the elements. It fails as [`as_view`](Self::as_view) does.
    pub fn as_view_mut<T: Element>(&mut self) -> Result<ViewMut<'_, T>> {
        self.check_dtype::<T>()?;
        self.bytes.cast_mut()
    }

    /// Returns the buffer of elements, without copying it. It fails as [`as_view`](Self::as_view) does.
    pub fn into_buffer<T: Element>(self) -> Result<Buffer<T>> {
        self.check_dtype::<T>()?;
        self.bytes.into_cast()
    }

    /// Returns a read-only view of the bytes, whatever the dtype.
    pub fn as_bytes(&self) -> View<'_, u8> {
        self.bytes.as_view()
    }

    /// Returns a writable view of the bytes, whatever the dtype.
    pub fn as_bytes_mut(&mut self) -> ViewMut<'_, u8> {
        self.bytes.as_view_mut()
    }

    /// Returns the buffer of bytes, whatever the dtype.
    pub fn into_bytes(self) -> Buffer<u8> {
        self.bytes
    }

    fn check_dtype<T: Element>(&self) -> Result<()> {
        if T::DTYPE == self.dtype {
            return Ok(());
        }
        let message = format!("the tensor's elements are {}, not {}", self.dtype, T::DTYPE);
        Err(Error::new(ErrorKind::InvalidValue, message))
    }
}

impl<'a> TensorView<'a> {
    /// Gives a shape to a buffer or a view, whose elements are in row-major order.
    ///
    /// # Errors
    /// [`LengthMismatch`](ErrorKind::LengthMismatch) if the shape has another number of elements.
    pub fn new<T: Element>(
        elements: &'a impl AsView<T>,
        shape: impl Into<Vec<usize>>,
    ) -> Result<Self> {
        Self::from_bytes(elements.as_view().cast()?, T::DTYPE, shape)
    }

    /// Gives any dtype and a shape to a view of bytes.
    ///
    /// # Errors
    /// [`LengthMismatch`](ErrorKind::LengthMismatch) if such a tensor has another number of bytes.
    pub fn from_bytes(
        bytes: View<'a, u8>,
        dtype: Dtype,
        shape: impl Into<Vec<usize>>,
    ) -> Result<Self> {
        Self::checked(Bytes::Device(bytes), dtype, shape.into())
    }

    /// Like [`from_bytes`](Self::from_bytes), for bytes in ordinary host memory.
    ///
    /// # Errors
    /// As for `from_bytes`.
    pub fn from_host_bytes(
        bytes: &'a [u8],
        dtype: Dtype,
        shape: impl Into<Vec<usize>>,
    ) -> Result<Self> {
        Self::checked(Bytes::Host(bytes), dtype, shape.into())
    }

    fn checked(bytes: Bytes<'a>, dtype: Dtype, shape: Vec<usize>) -> Result<Self> {
        let bits =
            shape.iter().chain([&dtype.bits()]).try_fold(1, |bits: usize, &n| bits.checked_mul(n));
        if bits.is_none() || bits != bytes.len().checked_mul(8) {
            let message = format!(
                "{} bytes are not a tensor of {dtype} with the shape {shape:?}",
                bytes.len()
            );
            return Err(Error::new(ErrorKind::LengthMismatch, message));
        }
        Ok(Self { dtype, shape, bytes })
    }
}

impl<'a> From<&'a Tensor> for TensorView<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        Self {
            dtype: tensor.dtype,
            shape: tensor.shape.clone(),
            bytes: Bytes::Device(tensor.as_bytes()),
        }
    }
}

impl Bytes<'_> {
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Device(view) => view.len(),
            Self::Host(slice) => slice.len(),
        }
    }
}

impl fmt::Debug for Bytes<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Device(view) => view.fmt(f),
            Self::Host(slice) => write!(f, "{} bytes of host memory", slice.len()),
        }
    }
}
