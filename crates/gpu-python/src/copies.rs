//! Uploads, downloads, copies and fills.

use std::ffi::c_int;

use gpu_runtime::{ErrorKind, Stream, View};
use pyo3::prelude::*;
use pyo3::types::IntoPyDict;
use pyo3::{ffi, intern};

use crate::array::{Array, is_numpy_array};
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::libraries::{Library, Name};
use crate::open_device::OpenDevice;
use crate::operation::Operation;

/// The largest uploads that return without waiting for their stream, to a discrete GPU and to any other device.
const MAX_STAGED_BYTES: usize = 16 << 20;
const MAX_STAGED_BYTES_IF_UNIFIED: usize = 256 << 10;

/// The memory of a NumPy array that a download has made. The runtime fills a new `Vec` faster than NumPy's new memory.
#[pyclass(module = "gpu_runtime")]
struct Downloaded(Vec<u8>);

#[pymethods]
impl Downloaded {
    unsafe fn __getbuffer__(
        this: Bound<'_, Self>,
        view: *mut ffi::Py_buffer,
        flags: c_int,
    ) -> PyResult<()> {
        let bytes = &mut this.try_borrow_mut()?.0;
        let start = bytes.as_mut_ptr().cast();
        // SAFETY: Python passes a valid view, which takes a reference to this object. The vector never changes size.
        match unsafe {
            ffi::PyBuffer_FillInfo(view, this.as_ptr(), start, bytes.len() as isize, 0, flags)
        } {
            0 => Ok(()),
            _ => Err(PyErr::fetch(this.py())),
        }
    }
}

pub(crate) fn upload(
    device: &'static OpenDevice,
    object: &Bound<'_, PyAny>,
    dtype: Option<&DType>,
    stream: Option<&Stream>,
) -> Result<Array> {
    let contiguous = made_contiguous(object, dtype)?;
    let source = Array::argument("array", &contiguous)?;
    if let Some(dtype) = dtype {
        source.check_dtype(dtype).map_err(|error| error.in_argument(object.py(), "`array`"))?;
    }
    duplicate(object.py(), device, &source, stream)
}

/// Copies an array on any device into a new one on `device`.
pub(crate) fn duplicate(
    py: Python<'_>,
    device: &'static OpenDevice,
    source: &Array,
    stream: Option<&Stream>,
) -> Result<Array> {
    let operation = Operation::new(py, device, stream, &[])?;
    let copied = operation.allocate(source.dtype.clone(), source.shape.clone())?;
    copy(py, &copied, source, stream)?;
    Ok(copied)
}

pub(crate) fn copy_from(
    destination: &Array,
    object: &Bound<'_, PyAny>,
    stream: Option<&Stream>,
) -> Result<()> {
    let contiguous = made_contiguous(object, None)?;
    let source = Array::argument("array", &contiguous)?;
    let matches = source.check_is(&destination.dtype, &destination.shape);
    matches.map_err(|error| error.in_argument(object.py(), "`array`"))?;
    copy(object.py(), destination, &source, stream)
}

/// Repeats `pattern`, which is one element or one byte.
pub(crate) fn fill(
    py: Python<'_>,
    array: &Array,
    pattern: &[u8],
    stream: Option<&Stream>,
) -> Result<()> {
    array.check_writable()?;
    Operation::new(py, array.device(py)?, stream, &[array])?.submit(&[array], |stream, views| {
        let mut bytes = views.get_mut(0)?;
        macro_rules! fill_as {
            ($($size:literal),*) => {
                match pattern.len() {
                    $($size => stream.fill(&mut bytes.cast_mut::<[u8; $size]>()?, *bytemuck::from_bytes(pattern)),)*
                    size => Err(gpu_runtime::Error::unsupported(format_args!("fill elements of {size} bytes"))),
                }
            };
        }
        fill_as!(1, 2, 4, 8, 16)
    })
}

pub(crate) fn download(py: Python<'_>, array: &Array, stream: Option<&Stream>) -> Result<Vec<u8>> {
    let operation = Operation::new(py, array.device(py)?, stream, &[array])?;
    operation.wait_to_read(&[array])?;
    operation.submit(&[array], |stream, views| stream.download(&views.get(0)))
}

pub(crate) fn to_numpy<'py>(
    py: Python<'py>,
    array: &Array,
    stream: Option<&Stream>,
) -> Result<Bound<'py, PyAny>> {
    let dtype = array.dtype.to_numpy(py)?;
    let bytes = download(py, array, stream)?;
    let memory = (!bytes.is_empty()).then_some(Downloaded(bytes));
    Ok(py
        .import(intern!(py, "numpy"))?
        .call_method1(intern!(py, "ndarray"), (&*array.shape, dtype, memory))?)
}

pub(crate) fn download_into(
    out: &Bound<'_, PyAny>,
    array: &Array,
    stream: Option<&Stream>,
) -> Result<()> {
    let py = out.py();
    let destination = Array::argument("out", out)?;
    let checked = destination.check_is(&array.dtype, &array.shape).and_then(|()| {
        destination.check_writable()?;
        let elsewhere = || {
            Error::new(
                ErrorKind::WrongDevice,
                "it must be a NumPy array, or another in host memory",
            )
        };
        destination.host_bytes().ok_or_else(elsewhere)
    });
    let bytes = checked.map_err(|error| error.in_argument(py, "`out`"))?;
    let operation = Operation::new(py, array.device(py)?, stream, &[array])?;
    operation.wait_to_read(&[array])?;
    // SAFETY: `destination` keeps the writable array alive, and the check below keeps it apart from the source.
    let bytes = unsafe { &mut *bytes };
    operation.submit(&[array], |stream, views| {
        check_apart(views.get(0), bytes)?;
        stream.copy(bytes, &views.get(0))
    })
}

/// The arrays have the same size, and `source` may be on any device.
fn copy(
    py: Python<'_>,
    destination: &Array,
    source: &Array,
    stream: Option<&Stream>,
) -> Result<()> {
    destination.check_writable()?;
    let device = destination.device(py)?;
    if let Some(bytes) = source.host_bytes() {
        // SAFETY: `source` keeps the array alive, and the copy has finished with it when it returns.
        return copy_from_host(py, destination, unsafe { &*bytes }, stream);
    }
    if !source.is_on(device) {
        return copy_from_host(py, destination, &download(py, source, None)?, stream);
    }
    let arrays = [destination, source];
    let operation = Operation::new(py, device, stream, &arrays)?;
    operation.submit(&arrays, |stream, views| stream.copy(&mut views.get_mut(0)?, &views.get(1)))
}

fn copy_from_host(
    py: Python<'_>,
    destination: &Array,
    bytes: &[u8],
    stream: Option<&Stream>,
) -> Result<()> {
    let device = destination.device(py)?;
    let arrays = [destination];
    let operation = Operation::new(py, device, stream, &arrays)?;
    let is_unified = device.device.info().has_unified_memory();
    if bytes.len() > if is_unified { MAX_STAGED_BYTES_IF_UNIFIED } else { MAX_STAGED_BYTES } {
        operation.submit(&arrays, |stream, views| stream.record_write(&mut views.get_mut(0)?))?;
        operation.wait()?;
    }
    operation.submit(&arrays, |stream, views| {
        check_apart(views.get(0), bytes)?;
        stream.copy(&mut views.get_mut(0)?, bytes)
    })
}

/// On the host, a NumPy array may be a view of a buffer.
fn check_apart(view: View<'_, u8>, bytes: &[u8]) -> gpu_runtime::Result<()> {
    let host = bytes.as_ptr() as u64;
    match view.device_address() {
        Some(start) if start < host + bytes.len() as u64 && host < start + view.len() as u64 => {
            Err(gpu_runtime::Error::new(
                ErrorKind::Overlap,
                "the array shares memory with the buffer",
            ))
        }
        _ => Ok(()),
    }
}

/// Has an array's own library remove its gaps, and NumPy make an array of anything else. Neither copies without need.
fn made_contiguous<'py>(
    object: &Bound<'py, PyAny>,
    dtype: Option<&DType>,
) -> Result<Bound<'py, PyAny>> {
    let py = object.py();
    let row_major = || [(intern!(py, "order"), "C")].into_py_dict(py);
    match Library::of(object) {
        Some(library) if library.name == Name::Torch => {
            let steps = ["detach", "resolve_conj", "resolve_neg", "contiguous"];
            return Ok(steps
                .into_iter()
                .try_fold(object.clone(), |it, step| it.call_method0(step))?);
        }
        Some(cupy) => {
            return Ok(cupy.module.bind(py).call_method(
                "asarray",
                (object,),
                Some(&row_major()?),
            )?);
        }
        None => {}
    }
    let is_usable = || {
        let has_own_memory = object.hasattr(intern!(py, "__dlpack__")).unwrap_or(false);
        has_own_memory || (dtype.is_none() && Array::of(object).is_ok())
    };
    if !is_numpy_array(object) && is_usable() {
        return Ok(object.clone());
    }
    let dtype = dtype.map(|it| it.to_numpy(py)).transpose()?;
    let numpy = py.import(intern!(py, "numpy"))?;
    let array = numpy.call_method(intern!(py, "asarray"), (object, dtype), Some(&row_major()?))?;
    let dtype = array.getattr(intern!(py, "dtype"))?;
    if dtype.getattr(intern!(py, "isnative"))?.is_truthy()? {
        return Ok(array);
    }
    Ok(array.call_method1("astype", (dtype.call_method1("newbyteorder", ("=",))?,))?)
}
