//! The class `Device`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use gpu_runtime::{Language, Priority, Source};
use pyo3::prelude::*;
use pyo3::types::{PyString, PyType};

use crate::array::Shape;
use crate::buffer::Buffer;
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::kernel::Module;
use crate::open_device::OpenDevice;
use crate::operation::Operation;
use crate::stream::{self, Stream, requested};
use crate::{copies, wait};

/// A GPU, or the CPU.
///
/// `selector` is such as "cuda:0", "hip", "opencl:0:1", "gpu" or "host". By default it is the value of
/// GPU_RUNTIME_DEVICE, or else the best device. A device stays open until the process ends.
#[pyclass(frozen, module = "gpu_runtime")]
pub(crate) struct Device(pub(crate) &'static OpenDevice);

/// Returns the selector of every device, such as "cuda:0" and "host". The command `gpu-runtime info` says why a
/// backend has none.
#[pyfunction]
pub(crate) fn devices(py: Python<'_>) -> Vec<String> {
    let backends = py.detach(gpu_runtime::backends);
    backends.iter().flat_map(|it| it.devices()).map(|it| it.selector().to_owned()).collect()
}

#[pymethods]
impl Device {
    #[new]
    #[pyo3(signature = (selector=None))]
    fn new(py: Python<'_>, selector: Option<&str>) -> Result<Self> {
        OpenDevice::open(py, selector).map(Self)
    }

    /// The selector that opens this device, such as "cuda:0".
    #[getter]
    fn selector(&self) -> &str {
        self.0.selector()
    }

    /// The backend: "cuda", "hip", "opencl" or "host".
    #[getter]
    fn backend(&self) -> &str {
        self.0.device.info().backend()
    }

    /// The product's name.
    #[getter]
    fn name(&self) -> &str {
        self.0.device.info().name()
    }

    /// The size of the device's memory in bytes.
    #[getter]
    fn total_memory(&self) -> u64 {
        self.0.device.info().total_memory()
    }

    /// The stream for work that names none. On CUDA and HIP it is also PyTorch's and CuPy's default stream.
    #[getter]
    fn default_stream(&self) -> Stream {
        Stream::new(self.0, self.0.default_stream.clone())
    }

    /// The stream of this thread's innermost `with stream:` block, or else the default stream.
    #[getter]
    fn current_stream(&self) -> Stream {
        stream::entered(self.0).map_or_else(|| self.default_stream(), |it| Stream::new(self.0, it))
    }

    /// Returns a new stream, whose work may overlap that of all others.
    #[pyo3(signature = (*, high_priority=false))]
    fn new_stream(&self, py: Python<'_>, high_priority: bool) -> Result<Stream> {
        let priority = if high_priority { Priority::High } else { Priority::Normal };
        Ok(Stream::new(self.0, py.detach(|| self.0.device.new_stream_with_priority(priority))?))
    }

    /// Waits for the work so far on every stream, including other libraries' on CUDA and HIP.
    fn synchronize(&self, py: Python<'_>) -> Result<()> {
        let device = self.0;
        wait::on_another_thread(py, || device.wait_for_all_libraries())?;
        device.release_finished(py);
        Ok(())
    }

    /// Returns the bytes of this package's live buffers on the device.
    fn memory_allocated(&self, py: Python<'_>) -> Result<usize> {
        Ok(py.detach(|| self.0.device.pool_stats())?.used())
    }

    /// Returns the bytes that this package's memory pool has taken from the driver.
    fn memory_reserved(&self, py: Python<'_>) -> Result<usize> {
        Ok(py.detach(|| self.0.device.pool_stats())?.reserved())
    }

    /// Gives the pool's unused memory back to the driver, so that other libraries can have it.
    fn empty_cache(&self, py: Python<'_>) -> Result<()> {
        self.0.release_finished(py);
        Ok(py.detach(|| self.0.device.trim_pool())?)
    }

    /// Returns a buffer whose contents are unspecified. The default `dtype` is float32.
    #[pyo3(signature = (shape, dtype=None, *, stream=None))]
    fn empty(
        &self,
        shape: &Bound<'_, PyAny>,
        dtype: Option<&Bound<'_, PyAny>>,
        stream: Option<&Stream>,
    ) -> Result<Buffer> {
        let operation = Operation::new(shape.py(), self.0, requested(stream), &[])?;
        operation.allocate(DType::parse_or_float32(dtype)?, Shape::parse(shape)?).map(Buffer::new)
    }

    /// Returns a buffer of zeros. The default `dtype` is float32.
    #[pyo3(signature = (shape, dtype=None, *, stream=None))]
    fn zeros(
        &self,
        shape: &Bound<'_, PyAny>,
        dtype: Option<&Bound<'_, PyAny>>,
        stream: Option<&Stream>,
    ) -> Result<Buffer> {
        let buffer = self.empty(shape, dtype, stream)?;
        copies::fill(shape.py(), buffer.array(), &[0], requested(stream))?;
        Ok(buffer)
    }

    /// Copies an array into a new buffer of the same shape and dtype. The array may be changed as soon as this returns.
    ///
    /// It takes an array of NumPy, PyTorch or CuPy with any strides, a buffer, `bytes`, or what `numpy.asarray` takes.
    /// With `dtype`, NumPy converts the elements first.
    #[pyo3(signature = (array, dtype=None, *, stream=None))]
    fn upload(
        &self,
        array: &Bound<'_, PyAny>,
        dtype: Option<&Bound<'_, PyAny>>,
        stream: Option<&Stream>,
    ) -> Result<Buffer> {
        let dtype = dtype.map(DType::parse).transpose()?;
        copies::upload(self.0, array, dtype.as_ref(), requested(stream)).map(Buffer::new)
    }

    /// Compiles kernels, or takes them from the cache on disk.
    ///
    /// `source` is a string of source code, or a `pathlib.Path` of a file. `language` is "portable", which every device
    /// takes, or the device's own: "cuda", "hip" or "opencl". `defines` maps macros to their values, and `headers` maps
    /// names for `#include` to their text. `instances` names the C++ templates to instantiate, such as "sum<float>".
    #[pyo3(signature = (source, *, language="portable", defines=None, headers=None, include_paths=None, options=None, instances=None))]
    #[allow(clippy::too_many_arguments, reason = "they are Python's keyword arguments")]
    fn compile(
        &self,
        source: &Bound<'_, PyAny>,
        language: &str,
        defines: Option<BTreeMap<String, Bound<'_, PyAny>>>,
        headers: Option<BTreeMap<String, String>>,
        include_paths: Option<Vec<PathBuf>>,
        options: Option<Vec<String>>,
        instances: Option<Vec<String>>,
    ) -> Result<Module> {
        let py = source.py();
        let mut source = match source.cast::<PyString>() {
            Ok(text) => Source::new(text.to_str()?),
            Err(_) => Source::from_file(source.extract::<PathBuf>()?)?,
        };
        source = source.language(parse_language(language)?);
        for (name, value) in defines.into_iter().flatten() {
            // C has no `True`.
            source = match value.extract::<bool>() {
                Ok(flag) => source.define(name, u8::from(flag)),
                Err(_) => source.define(name, value.str()?),
            };
        }
        source =
            headers.into_iter().flatten().fold(source, |it, (name, text)| it.header(name, text));
        source = include_paths.into_iter().flatten().fold(source, Source::include_path);
        source = options.into_iter().flatten().fold(source, Source::option);
        source = instances.into_iter().flatten().fold(source, Source::instantiate);
        let compiled = py.detach(|| self.0.device.compile(source));
        // Ctrl-C also kills the host's compiler, whose failure is then not the cause.
        py.check_signals()?;
        Ok(Module::new(self.0, compiled?))
    }

    fn __eq__(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }

    fn __hash__(&self) -> usize {
        std::ptr::from_ref(self.0).addr()
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> (Bound<'py, PyType>, (&str,)) {
        (py.get_type::<Self>(), (self.selector(),))
    }

    fn __repr__(&self) -> String {
        format!("gpu_runtime.Device('{}')", self.selector())
    }
}

fn parse_language(name: &str) -> Result<Language> {
    match name {
        "portable" => Ok(Language::Portable),
        "cuda" => Ok(Language::Cuda),
        "hip" => Ok(Language::Hip),
        "opencl" => Ok(Language::OpenCl),
        _ => Err(Error::invalid(format!(
            "`language` is {name:?}, and must be portable, cuda, hip or opencl"
        ))),
    }
}
