//! PyTorch and CuPy, whose current streams we can ask for. They free memory in stream order, so their arrays need not be
//! kept alive once the work on them is ordered with that stream.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use gpu_runtime::dlpack::Description;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyCapsule, PyString, PyType};
use pyo3::{ffi, intern};

use crate::array::Place;
use crate::interpreter::imported;

pub(crate) struct Library {
    pub(crate) name: Name,
    pub(crate) module: Py<PyAny>,
    array_class: Py<PyType>,
    cuda: Py<PyAny>,
    is_for_hip: bool,
    exchange_api: Option<&'static ExchangeApi>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Name {
    Torch,
    CuPy,
}

/// DLPack's `DLPackExchangeAPI`, which PyTorch has from 2.10 on. It is many times faster than `__dlpack__`.
#[repr(C)]
struct ExchangeApi {
    version: [u32; 2],
    /// The earlier table, and three functions that allocate or own a tensor.
    _unused: [usize; 4],
    describe: Option<unsafe extern "C" fn(*mut ffi::PyObject, *mut Description) -> c_int>,
    current_stream: unsafe extern "C" fn(c_int, i32, *mut *mut c_void) -> c_int,
}

impl Library {
    /// Yields the libraries that the program has imported.
    pub(crate) fn imported(py: Python<'_>) -> impl Iterator<Item = &'static Self> {
        static TORCH: PyOnceLock<Library> = PyOnceLock::new();
        static CUPY: PyOnceLock<Library> = PyOnceLock::new();
        let all =
            [(&TORCH, Name::Torch, intern!(py, "torch")), (&CUPY, Name::CuPy, intern!(py, "cupy"))];
        all.into_iter().filter_map(move |(cell, name, module): (_, _, &Bound<'_, PyString>)| {
            cell.get(py).or_else(|| {
                // A module that is still being imported lacks attributes, and is looked at again next time.
                let library = Self::new(name, imported(module)?).ok()?;
                Some(cell.get_or_init(py, || library))
            })
        })
    }

    /// Returns the library whose array `object` is.
    pub(crate) fn of(object: &Bound<'_, PyAny>) -> Option<&'static Self> {
        let class = object.get_type_ptr();
        Self::imported(object.py()).find(|library| {
            // Unlike `isinstance`, this cannot be fooled by a mock's `__class__`.
            // SAFETY: both pointers are to live classes.
            unsafe { ffi::PyType_IsSubtype(class, library.array_class.as_ptr().cast()) != 0 }
        })
    }

    fn new(name: Name, module: Bound<'_, PyAny>) -> PyResult<Self> {
        let cuda = module.getattr("cuda")?;
        let (class, is_for_hip) = match name {
            Name::Torch => ("Tensor", !module.getattr("version")?.getattr("hip")?.is_none()),
            Name::CuPy => ("ndarray", cuda.getattr("runtime")?.getattr("is_hip")?.is_truthy()?),
        };
        let array_class = module.getattr(class)?.cast_into::<PyType>()?;
        let exchange_api = if name == Name::Torch { ExchangeApi::of(&array_class) } else { None };
        Ok(Self {
            name,
            module: module.unbind(),
            array_class: array_class.unbind(),
            cuda: cuda.unbind(),
            is_for_hip,
            exchange_api,
        })
    }

    /// Passes the description of one of this library's arrays to `read`. Returns `None` if that needs `__dlpack__`.
    pub(crate) fn describe<T>(
        &self,
        array: &Bound<'_, PyAny>,
        read: impl FnOnce(&Description) -> T,
    ) -> PyResult<Option<T>> {
        let Some(describe) = self.exchange_api.and_then(|api| api.describe) else {
            return Ok(None);
        };
        let mut description = MaybeUninit::uninit();
        // SAFETY: the array is of the table's class. On success the description is filled in, and stays valid until
        // Python code runs.
        unsafe {
            if describe(array.as_ptr(), description.as_mut_ptr()) != 0 {
                return Err(PyErr::fetch(array.py()));
            }
            Ok(Some(read(description.assume_init_ref())))
        }
    }

    /// Returns the GPU that has this number in the library.
    pub(crate) fn gpu(&self, index: i32) -> Place {
        if self.is_for_hip { Place::Hip(index) } else { Place::Cuda(index) }
    }

    /// Whether the library may have work on that GPU. Asking for PyTorch's stream would otherwise start its use of CUDA.
    pub(crate) fn may_use(&self, py: Python<'_>, place: Place) -> PyResult<bool> {
        let (_, index) = place.into();
        Ok(self.gpu(index) == place
            && (self.name == Name::CuPy
                || self.cuda.call_method0(py, intern!(py, "is_initialized"))?.is_truthy(py)?))
    }

    /// Returns the handle of this thread's current stream on a GPU.
    pub(crate) fn current_stream(&self, py: Python<'_>, place: Place) -> PyResult<usize> {
        if let Some(api) = self.exchange_api {
            let (device_type, index) = place.into();
            let mut handle = std::ptr::null_mut();
            // SAFETY: the pointer is to a local.
            return match unsafe { (api.current_stream)(device_type, index, &mut handle) } {
                0 => Ok(handle.addr()),
                _ => Err(PyErr::fetch(py)),
            };
        }
        let attribute = match self.name {
            Name::Torch => intern!(py, "cuda_stream"),
            Name::CuPy => intern!(py, "ptr"),
        };
        self.current_stream_object(py, place)?.getattr(attribute)?.extract()
    }

    /// Returns an object that keeps the current stream alive, or `None` if it is an `ExternalStream`.
    pub(crate) fn owner_of_current_stream(
        &self,
        py: Python<'_>,
        place: Place,
    ) -> PyResult<Option<Py<PyAny>>> {
        let stream = self.current_stream_object(py, place)?;
        let is_owner = match self.name {
            // PyTorch never destroys its own streams. The id of any other stream is its handle.
            Name::Torch => stream.getattr("stream_id")?.ne(stream.getattr("cuda_stream")?)?,
            Name::CuPy => {
                stream.is_instance(&self.cuda.bind(py).getattr("Stream")?)?
                    && stream.getattr_opt("_foreign_stream_ref")?.is_none_or(|it| it.is_none())
            }
        };
        Ok(is_owner.then(|| stream.unbind()))
    }

    fn current_stream_object<'py>(
        &self,
        py: Python<'py>,
        place: Place,
    ) -> PyResult<Bound<'py, PyAny>> {
        let function = match self.name {
            Name::Torch => intern!(py, "current_stream"),
            Name::CuPy => intern!(py, "get_current_stream"),
        };
        let (_, index) = place.into();
        self.cuda.bind(py).call_method1(function, (index,))
    }
}

impl ExchangeApi {
    fn of(class: &Bound<'_, PyType>) -> Option<&'static Self> {
        let capsule =
            class.getattr("__dlpack_c_exchange_api__").ok()?.cast_into::<PyCapsule>().ok()?;
        let table = capsule.pointer_checked(Some(c"dlpack_exchange_api")).ok()?.cast::<Self>();
        // SAFETY: DLPack requires the table to last as long as the process, and to start with its version.
        unsafe { if (*table.as_ptr()).version[0] == 1 { Some(table.as_ref()) } else { None } }
    }
}
