//! Describing other libraries' arrays, through DLPack, their attributes or the buffer protocol.

use std::ffi::CStr;
use std::sync::Arc;

use gpu_runtime::dlpack::{Description, Tensor};
use gpu_runtime::{ElementType, ErrorKind, RawMemory};
use pyo3::buffer::{self, PyUntypedBuffer};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict, PyTuple};
use pyo3::{ffi, intern};
use smallvec::SmallVec;

use super::{Array, Layout, Lifetime, Place, Shape, Storage};
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::export::{LEGACY_CAPSULE, VERSIONED_CAPSULE};
use crate::interpreter::{class_name, imported};
use crate::libraries::{Library, Name};

/// The `stream` that asks `__dlpack__` to order nothing.
const NO_STREAM: i64 = -1;

pub(super) fn describe(object: &Bound<'_, PyAny>) -> Result<Array> {
    if let Some(library) = Library::of(object) {
        return match library.name {
            Name::Torch => from_torch(library, object),
            Name::CuPy => from_cupy(library, object),
        };
    }
    if is_numpy_array(object) {
        return from_numpy(object);
    }
    if object.hasattr(intern!(object.py(), "__dlpack__"))? {
        return from_dlpack(object);
    }
    match PyUntypedBuffer::get(object) {
        Ok(buffer) => from_buffer_protocol(buffer),
        Err(_) => {
            let message = format!("a {} is not an array", class_name(object));
            Err(Error::new(ErrorKind::ArgumentMismatch, message))
        }
    }
}

pub(crate) fn is_numpy_array(object: &Bound<'_, PyAny>) -> bool {
    let py = object.py();
    let class =
        imported(intern!(py, "numpy")).and_then(|it| it.getattr(intern!(py, "ndarray")).ok());
    class.is_some_and(|class| object.get_type().is_subclass(&class).unwrap_or(false))
}

/// Takes any DLPack producer's array, whose earlier work is put before the default stream's later work. The result holds
/// no Python object.
pub(crate) fn from_dlpack(object: &Bound<'_, PyAny>) -> Result<Array> {
    let py = object.py();
    let place = Place::new(object.call_method0(intern!(py, "__dlpack_device__"))?.extract()?);
    let default_stream = match place {
        Place::Cuda(_) => Some(1),
        Place::Hip(_) => Some(0),
        _ => None,
    };
    let (tensor, is_legacy) = take_tensor(object, default_stream)?;
    let tensor = Arc::new(tensor);
    // The legacy format cannot say whether an array is read-only, as JAX's are. NumPy assumes so too.
    let is_read_only = tensor.is_read_only() || (is_legacy && Library::of(object).is_none());
    let array = from_description(tensor.description(), |_| Lifetime::Owned(tensor.clone()))?;
    Ok(Array { is_read_only, ..array })
}

fn from_torch(torch: &'static Library, object: &Bound<'_, PyAny>) -> Result<Array> {
    let py = object.py();
    let read = |description: &Description| {
        from_description(description, |place| match place {
            Place::Cuda(_) | Place::Hip(_) => Lifetime::StreamOrdered(torch),
            _ => Lifetime::Owned(Arc::new(object.clone().unbind())),
        })
    };
    let array = torch.describe(object, read)?.unwrap_or_else(|| {
        let is_on_gpu = object.getattr(intern!(py, "is_cuda"))?.is_truthy()?;
        let detached = object.call_method0(intern!(py, "detach"))?;
        read(take_tensor(&detached, is_on_gpu.then_some(NO_STREAM))?.0.description())
    })?;
    let is_complex = matches!(array.dtype.element, ElementType::C64 | ElementType::C128);
    if is_complex && object.call_method0("is_conj")?.is_truthy()? {
        return Err(Error::invalid("the tensor's memory holds its conjugate")
            .with_hint("call `resolve_conj` first"));
    }
    Ok(array)
}

fn from_description(
    description: &Description,
    lifetime: impl FnOnce(Place) -> Lifetime,
) -> Result<Array> {
    let element = description.element_type().ok_or_else(|| {
        Error::invalid(format!("the element type is not supported: the array is {description:?}"))
    })?;
    let shape: Shape = description.shape().iter().map(|&len| len as usize).collect();
    let bytes = shape.bytes(element.size())?;
    let layout = description.strides().map_or(Layout::RowMajor, |it| shape.layout(it, 1));
    let memory = description.memory();
    if bytes > 0 && memory == RawMemory::Address(0) {
        return Err(Error::invalid("the array has no memory"));
    }
    let place = Place::new(description.device());
    let storage = Storage::Foreign { memory, place, lifetime: lifetime(place) };
    Ok(Array { storage, dtype: element.into(), shape, bytes, layout, is_read_only: false })
}

/// Calls `__dlpack__`, and takes the tensor out of its capsule. It also returns whether that has the legacy format.
fn take_tensor(object: &Bound<'_, PyAny>, stream: Option<i64>) -> Result<(Tensor, bool)> {
    let py = object.py();
    let options = PyDict::new(py);
    options.set_item(intern!(py, "stream"), stream)?;
    options.set_item(intern!(py, "max_version"), (1, 1))?;
    let export = || object.call_method(intern!(py, "__dlpack__"), (), Some(&options));
    let capsule = match export() {
        // DLPack says to ask again without a version, for a producer from before 1.0.
        Err(error) if error.is_instance_of::<PyTypeError>(py) => {
            options.del_item(intern!(py, "max_version"))?;
            export()
        }
        outcome => outcome,
    }?;
    let capsule = capsule.cast_into::<PyCapsule>().map_err(PyErr::from)?;
    let is_legacy = capsule.is_valid_checked(Some(LEGACY_CAPSULE));
    // SAFETY: a capsule of that name owns a tensor of that format, until it is renamed. The new names are static.
    unsafe {
        let (tensor, used_name): (_, &CStr) = if is_legacy {
            let raw = capsule.pointer_checked(Some(LEGACY_CAPSULE))?;
            (Tensor::from_raw_legacy(raw.as_ptr())?, c"used_dltensor")
        } else {
            let raw = capsule.pointer_checked(Some(VERSIONED_CAPSULE))?;
            (Tensor::from_raw(raw.as_ptr())?, c"used_dltensor_versioned")
        };
        ffi::PyCapsule_SetName(capsule.as_ptr(), used_name.as_ptr());
        Ok((tensor, is_legacy))
    }
}

/// NumPy's DLPack and its buffer protocol both lack bfloat16 and the 8-bit floats.
fn from_numpy(object: &Bound<'_, PyAny>) -> Result<Array> {
    let py = object.py();
    let interface = object.getattr(intern!(py, "__array_interface__"))?;
    let (address, is_read_only) = interface.get_item(intern!(py, "data"))?.extract()?;
    from_ndarray(object, in_host_memory(address, object.clone().unbind()), is_read_only)
}

/// Reading the attributes is faster than CuPy's DLPack, which also lacks structured dtypes.
fn from_cupy(cupy: &'static Library, object: &Bound<'_, PyAny>) -> Result<Array> {
    let py = object.py();
    let data = object.getattr(intern!(py, "data"))?;
    let memory = RawMemory::Address(data.getattr(intern!(py, "ptr"))?.extract()?);
    let place = cupy.gpu(data.getattr(intern!(py, "device_id"))?.extract()?);
    from_ndarray(
        object,
        Storage::Foreign { memory, place, lifetime: Lifetime::StreamOrdered(cupy) },
        false,
    )
}

/// Reads the attributes that NumPy's and CuPy's arrays share.
fn from_ndarray(object: &Bound<'_, PyAny>, storage: Storage, is_read_only: bool) -> Result<Array> {
    let py = object.py();
    let numbers = |name| -> PyResult<SmallVec<[i64; 4]>> {
        object
            .getattr(name)?
            .cast_into::<PyTuple>()?
            .iter_borrowed()
            .map(|it| it.extract())
            .collect()
    };
    let dtype = DType::from_numpy(&object.getattr(intern!(py, "dtype"))?)?;
    let shape: Shape = numbers(intern!(py, "shape"))?.iter().map(|&len| len as usize).collect();
    let strides = numbers(intern!(py, "strides"))?;
    let size = dtype.element.size();
    let bytes = shape.bytes(size)?;
    let layout = shape.layout(&strides, size);
    Ok(Array { storage, dtype, shape, bytes, layout, is_read_only })
}

fn from_buffer_protocol(buffer: PyUntypedBuffer) -> Result<Array> {
    use ElementType::*;
    let format = buffer.format();
    let candidates: &[_] = match buffer::ElementType::from_format(format) {
        _ if matches!(format.to_bytes(), [b'>' | b'!', ..]) => &[],
        buffer::ElementType::SignedInteger { .. } => &[I8, I16, I32, I64],
        buffer::ElementType::UnsignedInteger { .. } => &[U8, U16, U32, U64],
        buffer::ElementType::Float { .. } => &[F16, F32, F64],
        buffer::ElementType::Bool => &[Bool],
        buffer::ElementType::Unknown => &[],
    };
    let Some(&element) = candidates.iter().find(|it| it.size() == buffer.item_size()) else {
        return Err(Error::invalid(format!("the buffer's format {format:?} is not supported")));
    };
    Ok(Array {
        dtype: element.into(),
        shape: buffer.shape().iter().copied().collect(),
        bytes: buffer.len_bytes(),
        layout: if buffer.is_c_contiguous() { Layout::RowMajor } else { Layout::Strided },
        is_read_only: buffer.readonly(),
        storage: in_host_memory(buffer.buf_ptr().expose_provenance() as u64, buffer),
    })
}

fn in_host_memory(address: u64, owner: impl Send + Sync + 'static) -> Storage {
    let lifetime = Lifetime::Owned(Arc::new(owner));
    Storage::Foreign { memory: RawMemory::Address(address), place: Place::Host, lifetime }
}
