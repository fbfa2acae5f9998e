//! Giving a buffer's memory to another library, through DLPack or the CUDA array interface.

use std::ffi::CStr;
use std::ptr::NonNull;

use gpu_runtime::dlpack::Tensor;
use gpu_runtime::{ElementType, RawMemory, Stream};
use pyo3::exceptions::{PyAttributeError, PyBufferError};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict, PyTuple};

use crate::array::{Array, Lifetime, Owner, Place, Storage};
use crate::error::{Error, Result};
use crate::operation::Operation;

/// The names of capsules whose tensor no consumer has taken yet.
pub(crate) const VERSIONED_CAPSULE: &CStr = c"dltensor_versioned";
pub(crate) const LEGACY_CAPSULE: &CStr = c"dltensor";

/// No stream's handle is in the first page, apart from the default streams' 0, 1 and 2.
const FIRST_HANDLE: i64 = 4096;

/// `stream` is the argument of `__dlpack__`.
pub(crate) fn to_capsule<'py>(
    py: Python<'py>,
    array: &Array,
    stream: Option<i64>,
    is_versioned: bool,
) -> Result<Bound<'py, PyCapsule>> {
    if array.is_read_only && !is_versioned {
        return Err(PyBufferError::new_err("a read-only buffer needs DLPack 1.0 or later").into());
    }
    if let ElementType::Other(_) = array.dtype.element {
        return Err(PyBufferError::new_err("DLPack has no structured dtypes").into());
    }
    let device = array.device(py)?;
    let consumer = match stream.filter(|_| device.shares_streams()) {
        None => Some(device.default_stream.clone()),
        Some(-1) => None,
        Some(handle @ (0..=2 | FIRST_HANDLE..)) => {
            // SAFETY: DLPack requires the consumer to pass a stream that is valid during the call.
            Some(unsafe { device.stream_for_this_call(handle as usize) }?)
        }
        Some(other) => {
            return Err(Error::invalid(format!(
                "`stream` is {other}, which is no stream's handle"
            )));
        }
    };
    let memory = share(py, array, consumer.as_ref())?;
    let owner: Owner = match &array.storage {
        Storage::Own { allocation, .. } => allocation.clone(),
        Storage::Foreign { lifetime: Lifetime::Owned(owner), .. } => owner.clone(),
        Storage::Foreign { .. } => return Err(Error::invalid("only a buffer can be exported")),
    };
    // SAFETY: the owner keeps the array's memory alive, and `share` has made every later operation ordered with others.
    let tensor = unsafe {
        Tensor::from_memory(
            &device.device,
            memory,
            array.dtype.element,
            &array.shape,
            array.is_read_only,
            owner,
        )
    }?;
    let (raw, name) = if is_versioned {
        (tensor.into_raw(), VERSIONED_CAPSULE)
    } else {
        (tensor.into_raw_legacy(), LEGACY_CAPSULE)
    };
    // SAFETY: `raw` is a new allocation, of the format that the name stands for.
    Ok(unsafe {
        PyCapsule::new_with_pointer_and_destructor(
            py,
            NonNull::new_unchecked(raw),
            name,
            Some(release_if_unused),
        )
    }?)
}

pub(crate) fn cuda_array_interface<'py>(
    py: Python<'py>,
    array: &Array,
) -> Result<Bound<'py, PyDict>> {
    let device = array.device(py)?;
    if !matches!(device.place, Place::Cuda(_)) {
        return Err(PyAttributeError::new_err("the buffer is not on a CUDA device").into());
    }
    if array.dtype.needs_ml_dtypes() {
        let message = format!("the interface has no {}; use `from_dlpack`", array.dtype);
        return Err(PyAttributeError::new_err(message).into());
    }
    let dtype = array.dtype.to_numpy(py)?;
    let RawMemory::Address(address) = share(py, array, Some(&device.default_stream))? else {
        return Err(Error::invalid("the buffer has no address"));
    };
    let interface = PyDict::new(py);
    interface.set_item("version", 3)?;
    interface.set_item("shape", PyTuple::new(py, &*array.shape)?)?;
    interface.set_item("typestr", dtype.getattr("str")?)?;
    interface.set_item("descr", dtype.getattr("descr")?)?;
    interface.set_item("data", (address, array.is_read_only))?;
    interface.set_item("strides", py.None())?;
    // This stands for the default stream.
    interface.set_item("stream", 1)?;
    Ok(interface)
}

/// Marks the array as exported, makes `consumer` wait for the work on it, and returns its memory.
fn share(py: Python<'_>, array: &Array, consumer: Option<&Stream>) -> Result<RawMemory> {
    let device = array.device(py)?;
    if let Storage::Own { allocation, .. } = &array.storage {
        allocation.mark_exported(consumer == Some(&device.default_stream));
    }
    let is_opencl = device.device.info().backend() == "opencl";
    Operation::new(py, device, consumer, &[array])?.submit(&[array], |stream, views| {
        stream.record_write(&mut views.get_mut(0)?)?;
        let cl_mem = if is_opencl {
            stream.foreign().run(|call| Ok(call.read(views.get(0))?))?.cl_mem()
        } else {
            None
        };
        Ok(match cl_mem {
            Some((object, offset)) => RawMemory::ClMem(object.expose_provenance(), offset),
            None => RawMemory::Address(views.get(0).device_address().unwrap_or(0)),
        })
    })
}

/// A consumer renames the capsule as it takes the tensor. Otherwise the tensor is still the capsule's.
unsafe extern "C" fn release_if_unused(capsule: *mut ffi::PyObject) {
    // SAFETY: Python passes the capsule, which still owns a tensor of the format that its name stands for.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, VERSIONED_CAPSULE.as_ptr()) != 0 {
            drop(Tensor::from_raw(ffi::PyCapsule_GetPointer(capsule, VERSIONED_CAPSULE.as_ptr())));
        } else if ffi::PyCapsule_IsValid(capsule, LEGACY_CAPSULE.as_ptr()) != 0 {
            drop(Tensor::from_raw_legacy(ffi::PyCapsule_GetPointer(
                capsule,
                LEGACY_CAPSULE.as_ptr(),
            )));
        }
    }
}
