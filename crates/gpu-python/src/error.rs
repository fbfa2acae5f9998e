//! Turning the runtime's errors into the exceptions of `_errors.py`.

use std::fmt::Display;

use gpu_runtime::ErrorKind;
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

pub(crate) enum Error {
    Runtime(gpu_runtime::Error),
    Python(PyErr),
}

static CREATE_EXCEPTION: PyOnceLock<Py<PyAny>> = PyOnceLock::new();

/// Imports the exceptions ahead of the first error, which may come when the interpreter can no longer import.
pub(crate) fn load_exceptions(py: Python<'_>) -> PyResult<&Bound<'_, PyAny>> {
    CREATE_EXCEPTION.import(py, "gpu_runtime._errors", "create")
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self::Runtime(gpu_runtime::Error::new(kind, message.into()))
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidValue, message)
    }

    pub(crate) fn with_hint(self, hint: &'static str) -> Self {
        match self {
            Self::Runtime(error) => Self::Runtime(error.with_hint(hint)),
            python => python,
        }
    }

    /// Names the argument that caused the error. An exception from that argument's own library becomes one of ours.
    pub(crate) fn in_argument(self, py: Python<'_>, name: impl Display) -> Self {
        match self {
            Self::Runtime(error) => Self::Runtime(error.with_context(name)),
            Self::Python(error) if error.is_instance_of::<PyException>(py) => {
                Self::invalid(format!("{name}: {}", error.value(py)))
            }
            interrupt => interrupt,
        }
    }
}

impl From<gpu_runtime::Error> for Error {
    fn from(error: gpu_runtime::Error) -> Self {
        Self::Runtime(error)
    }
}

impl From<PyErr> for Error {
    fn from(error: PyErr) -> Self {
        Self::Python(error)
    }
}

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        let error = match error {
            Error::Runtime(error) => error,
            Error::Python(error) => return error,
        };
        let kind = format!("{:?}", error.kind());
        let fields = (kind, error.to_string(), error.hint(), error.backend(), error.code());
        Python::attach(|py| match load_exceptions(py).and_then(|create| create.call1(fields)) {
            Ok(exception) => Self::from_value(exception),
            Err(failure) => failure,
        })
    }
}
