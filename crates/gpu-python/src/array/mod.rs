//! [`Array`], which describes one of our buffers or another library's array in the same way.

mod import;
mod place;
mod shape;

use std::any::Any;
use std::borrow::Cow;
use std::sync::Arc;

use gpu_runtime::{ErrorKind, RawMemory, Stream};
use pyo3::prelude::*;

pub(crate) use self::import::{from_dlpack, is_numpy_array};
pub(crate) use self::place::Place;
pub(crate) use self::shape::{Layout, Shape};
use crate::allocation::Allocation;
use crate::buffer::Buffer;
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::libraries::Library;
use crate::open_device::OpenDevice;

#[derive(Clone)]
pub(crate) struct Array {
    pub(crate) storage: Storage,
    pub(crate) dtype: DType,
    pub(crate) shape: Shape,
    /// The size of the elements, without any gaps.
    pub(crate) bytes: usize,
    pub(crate) layout: Layout,
    pub(crate) is_read_only: bool,
}

#[derive(Clone)]
pub(crate) enum Storage {
    /// Our memory, whose uses the runtime tracks.
    Own { allocation: Arc<Allocation>, offset: usize },
    /// Another library's memory.
    Foreign { memory: RawMemory, place: Place, lifetime: Lifetime },
}

/// What keeps another library's memory valid while the device works on it.
#[derive(Clone)]
pub(crate) enum Lifetime {
    /// The library frees it in the order of its current stream. During the call, the caller's reference keeps it.
    StreamOrdered(&'static Library),
    Owned(Owner),
}

/// A value that keeps another library's array alive.
pub(crate) type Owner = Arc<dyn Any + Send + Sync>;

impl Array {
    /// Describes a buffer, or any other object that exposes its memory. The layout is not checked.
    pub(crate) fn with_any_layout<'a>(object: &'a Bound<'_, PyAny>) -> Result<Cow<'a, Self>> {
        match object.cast_exact::<Buffer>() {
            Ok(buffer) => Ok(Cow::Borrowed(buffer.get().array())),
            Err(_) => import::describe(object).map(Cow::Owned),
        }
    }

    /// Describes a contiguous array.
    pub(crate) fn of<'a>(object: &'a Bound<'_, PyAny>) -> Result<Cow<'a, Self>> {
        let array = Self::with_any_layout(object)?;
        array.check_contiguous()?;
        Ok(array)
    }

    /// Like [`of`](Self::of), and an error names the argument.
    pub(crate) fn argument<'a>(name: &str, object: &'a Bound<'_, PyAny>) -> Result<Cow<'a, Self>> {
        Self::of(object).map_err(|error| error.in_argument(object.py(), format_args!("`{name}`")))
    }

    pub(crate) fn allocate(
        py: Python<'_>,
        device: &'static OpenDevice,
        stream: &Stream,
        dtype: DType,
        shape: Shape,
    ) -> Result<Self> {
        let bytes = shape.bytes(dtype.element.size())?;
        device.release_finished(py);
        let allocation = Arc::new(Allocation::new(device, py.detach(|| stream.alloc(bytes))?));
        let storage = Storage::Own { allocation, offset: 0 };
        Ok(Self { storage, dtype, shape, bytes, layout: Layout::RowMajor, is_read_only: false })
    }

    pub(crate) fn len(&self) -> usize {
        self.bytes / self.dtype.element.size()
    }

    pub(crate) fn device(&self, py: Python<'_>) -> Result<&'static OpenDevice> {
        match &self.storage {
            Storage::Own { allocation, .. } => Ok(allocation.device),
            Storage::Foreign { place, .. } => OpenDevice::at(py, *place),
        }
    }

    /// Returns the elements of another library's contiguous array in host memory, which a copy takes as a slice.
    pub(crate) fn host_bytes(&self) -> Option<*mut [u8]> {
        let Storage::Foreign { memory: RawMemory::Address(address), place: Place::Host, .. } =
            self.storage
        else {
            return None;
        };
        let start = match self.bytes {
            0 => std::ptr::dangling_mut(),
            _ => std::ptr::with_exposed_provenance_mut(address as usize),
        };
        Some(std::ptr::slice_from_raw_parts_mut(start, self.bytes))
    }

    /// Returns the same memory from byte `start` on, with another type and shape. The caller has checked that they fit.
    pub(crate) fn part(&self, start: usize, dtype: DType, shape: Shape) -> Result<Self> {
        let mut storage = self.storage.clone();
        match &mut storage {
            Storage::Own { offset, .. } => *offset += start,
            Storage::Foreign { memory: RawMemory::Address(address), .. } => {
                *address += start as u64
            }
            Storage::Foreign { .. } => return Err(Error::invalid("the array has no address")),
        }
        Ok(Self { storage, bytes: shape.bytes(dtype.element.size())?, dtype, shape, ..*self })
    }

    pub(crate) fn is_on(&self, device: &OpenDevice) -> bool {
        match &self.storage {
            Storage::Own { allocation, .. } => std::ptr::eq(allocation.device, device),
            Storage::Foreign { place, .. } => {
                *place == device.place && !matches!(place, Place::Other(..))
            }
        }
    }

    pub(crate) fn check_on(&self, device: &OpenDevice) -> Result<()> {
        if self.is_on(device) {
            return Ok(());
        }
        let actual = match &self.storage {
            Storage::Own { allocation, .. } => allocation.device.selector().to_owned(),
            Storage::Foreign { place, .. } => place.to_string(),
        };
        let message = format!("the array is on {actual}, and must be on {}", device.selector());
        Err(Error::new(ErrorKind::WrongDevice, message).with_hint("copy it with `device.upload`"))
    }

    pub(crate) fn check_contiguous(&self) -> Result<()> {
        if self.layout == Layout::RowMajor {
            return Ok(());
        }
        let message =
            format!("the array of shape {} is not contiguous in row-major order", self.shape);
        Err(Error::invalid(message).with_hint(match self.layout {
            Layout::Transposed => {
                "make a contiguous copy, or pass its transpose if column-major order is meant"
            }
            _ => "copy it with `numpy.ascontiguousarray` or `Tensor.contiguous`",
        }))
    }

    pub(crate) fn check_writable(&self) -> Result<()> {
        if !self.is_read_only {
            return Ok(());
        }
        Err(Error::new(ErrorKind::ArgumentMismatch, "the array is read-only, and would be written"))
    }

    /// Fails unless the array has this type and shape.
    pub(crate) fn check_is(&self, dtype: &DType, shape: &Shape) -> Result<()> {
        self.check_dtype(dtype).and_then(|()| self.check_shape(shape))
    }

    pub(crate) fn check_dtype(&self, dtype: &DType) -> Result<()> {
        if self.dtype != *dtype {
            let message = format!("the array holds {}, and must hold {dtype}", self.dtype);
            return Err(Error::new(ErrorKind::ArgumentMismatch, message));
        }
        Ok(())
    }

    pub(crate) fn check_shape(&self, shape: &Shape) -> Result<()> {
        if self.shape != *shape {
            let message = format!("the array has the shape {}, and must have {shape}", self.shape);
            return Err(Error::new(ErrorKind::LengthMismatch, message));
        }
        Ok(())
    }
}
