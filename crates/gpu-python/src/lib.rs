//! `gpu_runtime._native`, the extension module of the Python package. `docs/python.md` describes the package.
//!
//! The doc comments of classes, methods and functions become Python's docstrings. `python/gpu_runtime/_native.pyi` has
//! their types.
//!
//! Every call that touches device memory describes its arguments as `array::Array`s, and runs as an
//! `operation::Operation`, which chooses the stream and orders it with other libraries' streams.

mod algorithms;
mod allocation;
mod arguments;
mod array;
mod buffer;
mod copies;
mod device;
mod dtype;
mod error;
mod export;
mod gemm;
mod interpreter;
mod kernel;
mod libraries;
mod numbers;
mod open_device;
mod operation;
mod safetensors;
mod stream;
mod wait;

use std::ffi::OsString;
use std::path::PathBuf;

use pyo3::prelude::*;

/// Runs the `gpu-runtime` command, and returns its exit status.
#[pyfunction]
fn _run_command(arguments: Vec<OsString>) -> u8 {
    // Python ignores SIGPIPE as it starts, so how it was set before is unknown.
    gpu_cli::main(arguments, false)
}

// Some tables are locked only while the GIL is held, so that a fork never finds them locked.
#[pymodule(gil_used = true)]
mod _native {
    #[pymodule_export]
    use super::{
        _run_command,
        algorithms::{cumsum, sort, sort_by_key, sum},
        arguments::SharedArray,
        buffer::{Buffer, from_dlpack},
        device::{Device, devices},
        dtype::DType,
        gemm::gemm,
        kernel::{Kernel, Module},
        safetensors::{_SafetensorsFile, _save_safetensors},
        stream::{Event, Stream},
    };
    use super::{PathBuf, error};
    use pyo3::prelude::*;

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        let py = module.py();
        error::load_exceptions(py)?;
        let search_path = py.import("sys")?.getattr("path")?;
        let folders = search_path.try_iter()?.filter_map(|it| it.ok()?.extract::<PathBuf>().ok());
        gpu_loader::add_python_packages(folders.collect());
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}
