//! The class `Buffer`.

use std::sync::Arc;

use gpu_runtime::ErrorKind;
use pyo3::exceptions::{PyBufferError, PyIndexError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyCapsule, PyDict, PySlice, PyTuple};

use crate::allocation::Allocation;
use crate::array::{self, Array, Place, Shape, Storage};
use crate::device::Device;
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::interpreter::DropsWithoutGil;
use crate::open_device::OpenDevice;
use crate::stream::{Stream, requested};
use crate::{copies, export, numbers};

/// A contiguous, row-major array in a device's memory. `Device.upload`, `empty` and `zeros` make one.
///
/// It may be dropped while work on it is unfinished. Indexing or slicing its first axis gives a view of the same memory.
/// `torch.from_dlpack`, `cupy.from_dlpack` and, on the host, `numpy.from_dlpack` take it without a copy.
#[pyclass(frozen, weakref, module = "gpu_runtime")]
pub(crate) struct Buffer {
    array: Array,
    /// If freeing the memory will wait for the device, `drop` sets this. It is dropped after `array`.
    last_owner: Option<DropsWithoutGil<Arc<Allocation>>>,
}

/// Returns a buffer that shares the memory of another library's contiguous array, and keeps that array alive.
#[pyfunction]
#[pyo3(signature = (array, /))]
pub(crate) fn from_dlpack(array: &Bound<'_, PyAny>) -> Result<Buffer> {
    if let Ok(buffer) = array.cast::<Buffer>() {
        return Ok(Buffer::new(buffer.get().array.clone()));
    }
    let import = || {
        let imported = array::from_dlpack(array)?;
        imported.check_contiguous()?;
        imported.device(array.py())?;
        Ok(Buffer::new(imported))
    };
    import().map_err(|error: Error| error.in_argument(array.py(), "`array`"))
}

impl Buffer {
    pub(crate) fn new(array: Array) -> Self {
        Self { array, last_owner: None }
    }

    pub(crate) fn array(&self) -> &Array {
        &self.array
    }
}

#[pymethods]
impl Buffer {
    /// The device that holds the elements.
    #[getter]
    fn device(&self, py: Python<'_>) -> Result<Device> {
        self.array.device(py).map(Device)
    }

    /// The type of the elements.
    #[getter]
    fn dtype(&self) -> DType {
        self.array.dtype.clone()
    }

    /// The length of each axis.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &*self.array.shape)
    }

    /// The number of axes.
    #[getter]
    fn ndim(&self) -> usize {
        self.array.shape.len()
    }

    /// The number of elements.
    #[getter]
    fn size(&self) -> usize {
        self.array.len()
    }

    /// The size of the elements in bytes.
    #[getter]
    fn nbytes(&self) -> usize {
        self.array.bytes
    }

    /// Waits for the work that writes the buffer, and returns a copy of it as a NumPy array.
    ///
    /// With `out`, it fills and returns that array, which is faster than filling new memory.
    #[pyo3(signature = (*, out=None, stream=None))]
    fn numpy<'py>(
        &self,
        py: Python<'py>,
        out: Option<Bound<'py, PyAny>>,
        stream: Option<&Stream>,
    ) -> Result<Bound<'py, PyAny>> {
        match out {
            Some(out) => copies::download_into(&out, &self.array, requested(stream)).map(|()| out),
            None => copies::to_numpy(py, &self.array, requested(stream)),
        }
    }

    /// Waits for the work that writes the buffer, and returns a copy of its bytes. It needs no NumPy.
    #[pyo3(signature = (*, stream=None))]
    fn tobytes<'py>(
        &self,
        py: Python<'py>,
        stream: Option<&Stream>,
    ) -> Result<Bound<'py, PyBytes>> {
        Ok(PyBytes::new(py, &copies::download(py, &self.array, requested(stream))?))
    }

    /// Returns a new buffer with the same contents.
    #[pyo3(signature = (*, stream=None))]
    fn copy(&self, py: Python<'_>, stream: Option<&Stream>) -> Result<Self> {
        copies::duplicate(py, self.array.device(py)?, &self.array, requested(stream)).map(Self::new)
    }

    /// Overwrites the buffer with an array of the same shape and dtype, from any device.
    #[pyo3(signature = (array, *, stream=None))]
    fn copy_from(&self, array: &Bound<'_, PyAny>, stream: Option<&Stream>) -> Result<()> {
        copies::copy_from(&self.array, array, requested(stream))
    }

    /// Sets every element to a number, which must fit in the dtype.
    #[pyo3(signature = (value, *, stream=None))]
    fn fill(&self, value: &Bound<'_, PyAny>, stream: Option<&Stream>) -> Result<()> {
        let py = value.py();
        let pattern = numbers::encode(value, self.array.dtype.element);
        copies::fill(
            py,
            &self.array,
            &pattern.map_err(|it| it.in_argument(py, "`value`"))?,
            requested(stream),
        )
    }

    /// Returns a view with another shape. One length may be -1, which stands for the rest.
    #[pyo3(signature = (*shape))]
    fn reshape(&self, shape: &Bound<'_, PyTuple>) -> Result<Self> {
        let lengths = shape.extract().or_else(|_| shape.extract().map(|(it,)| it));
        let lengths: Vec<isize> =
            lengths.map_err(|_| Error::invalid(format!("{shape:?} is not a shape")))?;
        let known = lengths.iter().filter(|&&len| len != -1);
        let known = known.fold(1_usize, |product, &len| product.saturating_mul(len as usize));
        let rest = self.array.len().checked_div(known).unwrap_or(0);
        let resolved: Shape =
            lengths.iter().map(|&len| if len == -1 { rest } else { len as usize }).collect();
        let is_plain = lengths.iter().filter(|&&len| len < 0).count() <= 1;
        if !is_plain || !resolved.bytes(1).is_ok_and(|len| len == self.array.len()) {
            let message =
                format!("{} elements cannot have the shape {lengths:?}", self.array.len());
            return Err(Error::new(ErrorKind::LengthMismatch, message));
        }
        self.array.part(0, self.array.dtype.clone(), resolved).map(Self::new)
    }

    /// Returns a view of the same bytes as another dtype. If the size of an element changes, so does the last axis.
    fn view(&self, dtype: &Bound<'_, PyAny>) -> Result<Self> {
        let dtype = DType::parse(dtype)?;
        let old_size = self.array.dtype.element.size();
        let new_size = dtype.element.size();
        let mut shape = self.array.shape.clone();
        match shape.0.last_mut() {
            _ if old_size == new_size => {}
            Some(last) if (*last * old_size).is_multiple_of(new_size) => {
                *last = *last * old_size / new_size
            }
            _ => {
                let message = format!(
                    "a row of {shape} {} is not a whole number of {dtype}",
                    self.array.dtype
                );
                return Err(Error::new(ErrorKind::Misaligned, message));
            }
        }
        self.array.part(0, dtype, shape).map(Self::new)
    }

    fn __len__(&self) -> PyResult<usize> {
        self.array
            .shape
            .first()
            .copied()
            .ok_or_else(|| PyTypeError::new_err("the buffer has no axis"))
    }

    fn __getitem__(&self, index: &Bound<'_, PyAny>) -> Result<Self> {
        let rows = self.__len__()?;
        let mut shape = self.array.shape.clone();
        let first = if let Ok(slice) = index.cast::<PySlice>() {
            let slice = slice.indices(rows as isize)?;
            if slice.step != 1 {
                return Err(Error::invalid("a buffer is contiguous, so a slice's step must be 1"));
            }
            shape.0[0] = slice.slicelength;
            slice.start
        } else {
            let row: isize = index.extract()?;
            if !(-(rows as isize)..rows as isize).contains(&row) {
                return Err(
                    PyIndexError::new_err(format!("there is no row {row} among {rows}")).into()
                );
            }
            shape.0.remove(0);
            row.rem_euclid(rows as isize)
        };
        let row_bytes = self.array.bytes.checked_div(rows).unwrap_or(0);
        self.array.part(first as usize * row_bytes, self.array.dtype.clone(), shape).map(Self::new)
    }

    #[pyo3(signature = (dtype=None, copy=None))]
    fn __array__<'py>(
        &self,
        py: Python<'py>,
        dtype: Option<Bound<'py, PyAny>>,
        copy: Option<bool>,
    ) -> Result<Bound<'py, PyAny>> {
        if copy == Some(false) {
            return Err(
                PyValueError::new_err("a download is a copy; try `numpy.from_dlpack`").into()
            );
        }
        let array = copies::to_numpy(py, &self.array, None)?;
        Ok(py.import("numpy")?.call_method1("asarray", (array, dtype))?)
    }

    /// Exports the buffer as a DLPack capsule. Call another library's `from_dlpack` instead of this.
    #[pyo3(signature = (*, stream=None, max_version=None, dl_device=None, copy=None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<i64>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(i32, i32)>,
        copy: Option<bool>,
    ) -> Result<Bound<'py, PyCapsule>> {
        let is_versioned = max_version.is_some_and(|(major, _)| major >= 1);
        let device = self.array.device(py)?;
        let copy_to = match dl_device.map(Place::new).filter(|&place| place != device.place) {
            None => (copy == Some(true)).then_some(device),
            Some(Place::Host) if copy != Some(false) => Some(OpenDevice::at(py, Place::Host)?),
            Some(place) => {
                let message = format!("the buffer is on {}, and not on {place}", device.selector());
                return Err(PyBufferError::new_err(message).into());
            }
        };
        let copied =
            copy_to.map(|device| copies::duplicate(py, device, &self.array, None)).transpose()?;
        export::to_capsule(py, copied.as_ref().unwrap_or(&self.array), stream, is_versioned)
    }

    /// Returns DLPack's type and number of the buffer's device.
    fn __dlpack_device__(&self, py: Python<'_>) -> Result<(i32, i32)> {
        Ok(self.array.device(py)?.place.into())
    }

    /// Exports a buffer on CUDA, as `cupy.asarray`, Numba and mpi4py expect.
    #[getter]
    fn __cuda_array_interface__<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyDict>> {
        export::cuda_array_interface(py, &self.array)
    }

    fn __repr__(&self, py: Python<'_>) -> Result<String> {
        let Array { shape, dtype, .. } = &self.array;
        Ok(format!(
            "<gpu_runtime.Buffer {shape} of {dtype} on {}>",
            self.array.device(py)?.selector()
        ))
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Storage::Own { allocation, .. } = &self.array.storage
            && allocation.drop_waits()
        {
            self.last_owner = Some(DropsWithoutGil::new(allocation.clone()));
        }
    }
}
