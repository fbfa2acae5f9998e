//! [`DType`], the type of a buffer's elements.

use std::fmt;
use std::sync::Arc;

use gpu_runtime::{ElementType, NumberFormat};
use parking_lot::Mutex;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyString;

use crate::error::{Error, Result};

/// The names that NumPy, ml_dtypes and PyTorch share.
const NAMES: [(ElementType, &str); 20] = [
    (ElementType::F32, "float32"),
    (ElementType::F64, "float64"),
    (ElementType::F16, "float16"),
    (ElementType::Bf16, "bfloat16"),
    (ElementType::I8, "int8"),
    (ElementType::I16, "int16"),
    (ElementType::I32, "int32"),
    (ElementType::I64, "int64"),
    (ElementType::U8, "uint8"),
    (ElementType::U16, "uint16"),
    (ElementType::U32, "uint32"),
    (ElementType::U64, "uint64"),
    (ElementType::Bool, "bool"),
    (ElementType::C64, "complex64"),
    (ElementType::C128, "complex128"),
    (ElementType::F8E4M3, "float8_e4m3fn"),
    (ElementType::F8E4M3Fnuz, "float8_e4m3fnuz"),
    (ElementType::F8E5M2, "float8_e5m2"),
    (ElementType::F8E5M2Fnuz, "float8_e5m2fnuz"),
    (ElementType::F8E8M0, "float8_e8m0fnu"),
];

/// NumPy's dtypes that have been looked up, because asking one for its name takes longer than a launch. Nearly all arrays of
/// a type share one dtype object. It is locked only with the GIL.
static SEEN: Mutex<Vec<(Py<PyAny>, ElementType)>> = Mutex::new(Vec::new());
const MAX_SEEN: usize = 64;

/// The type of a buffer's elements.
///
/// It equals its name, such as "float32", and NumPy's and PyTorch's dtype of that name. NumPy accepts it as a dtype.
#[pyclass(frozen, module = "gpu_runtime")]
#[derive(Clone)]
pub(crate) struct DType {
    pub(crate) element: ElementType,
    /// NumPy's dtype, if the elements are structs.
    structured: Option<Arc<Py<PyAny>>>,
}

#[pymethods]
impl DType {
    /// The name, as NumPy and PyTorch spell it.
    #[getter]
    fn name(&self) -> String {
        self.to_string()
    }

    /// The size of one element in bytes.
    #[getter]
    fn itemsize(&self) -> usize {
        self.element.size()
    }

    /// NumPy's dtype. For bfloat16 and the 8-bit floats it needs the package ml_dtypes.
    #[getter(dtype)]
    pub(crate) fn to_numpy<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        if let Some(structured) = &self.structured {
            return Ok(structured.bind(py).clone());
        }
        if self.needs_ml_dtypes() {
            // Importing it registers those names with NumPy.
            py.import(intern!(py, "ml_dtypes"))?;
        }
        py.import(intern!(py, "numpy"))?.call_method1(intern!(py, "dtype"), (self.to_string(),))
    }

    fn __eq__(&self, other: &Bound<'_, PyAny>) -> bool {
        Self::parse(other).is_ok_and(|other| *self == other)
    }

    fn __hash__(&self, py: Python<'_>) -> PyResult<isize> {
        PyString::new(py, &self.to_string()).hash()
    }

    fn __str__(&self) -> String {
        self.to_string()
    }

    fn __repr__(&self) -> String {
        format!("<gpu_runtime.DType {self}>")
    }
}

impl DType {
    /// Takes one of ours, a name, PyTorch's dtype, or anything that `numpy.dtype` takes.
    pub(crate) fn parse(given: &Bound<'_, PyAny>) -> Result<Self> {
        if let Ok(ours) = given.cast::<Self>() {
            return Ok(ours.get().clone());
        }
        let text = given.str()?;
        let text = text.to_str()?;
        if let Some(known) = Self::named(text.strip_prefix("torch.").unwrap_or(text)) {
            return Ok(known);
        }
        let py = given.py();
        let dtype = py.import("numpy").and_then(|numpy| numpy.call_method1("dtype", (given,)));
        match dtype {
            Ok(dtype) if !given.is_none() => Self::from_numpy(&dtype),
            _ => Err(unknown(text)),
        }
    }

    /// Parses the `dtype` argument of a call, whose default is float32.
    pub(crate) fn parse_or_float32(given: Option<&Bound<'_, PyAny>>) -> Result<Self> {
        given.map_or(Ok(ElementType::F32.into()), Self::parse)
    }

    pub(crate) fn from_numpy(dtype: &Bound<'_, PyAny>) -> Result<Self> {
        let py = dtype.py();
        let known = SEEN.lock().iter().find(|(seen, _)| seen.is(dtype)).map(|it| it.1);
        if let Some(element) = known {
            return Ok(element.into());
        }
        if !dtype.getattr(intern!(py, "isnative"))?.is_truthy()? {
            return Err(Error::invalid(format!("the dtype {dtype} is not in native byte order")));
        }
        if dtype.getattr(intern!(py, "names"))?.is_none() {
            let name = dtype.getattr(intern!(py, "name"))?.to_string();
            let found = Self::named(&name).ok_or_else(|| unknown(dtype))?;
            let mut seen = SEEN.lock();
            if seen.len() < MAX_SEEN {
                seen.push((dtype.clone().unbind(), found.element));
            }
            return Ok(found);
        }
        let size = dtype.getattr(intern!(py, "itemsize"))?.extract()?;
        if size == 0 || dtype.getattr(intern!(py, "hasobject"))?.is_truthy()? {
            return Err(unknown(dtype));
        }
        let structured = Some(Arc::new(dtype.clone().unbind()));
        Ok(Self { element: ElementType::Other(size), structured })
    }

    pub(crate) fn needs_ml_dtypes(&self) -> bool {
        matches!(self.element.float_format(), Some(NumberFormat::Bf16 | NumberFormat::Minifloat))
    }

    fn named(name: &str) -> Option<Self> {
        NAMES.iter().find(|it| it.1 == name).map(|it| it.0.into())
    }
}

fn unknown(dtype: impl fmt::Display) -> Error {
    Error::invalid(format!("a device cannot hold the dtype {dtype}"))
        .with_hint("use a number type such as float32, or a structured dtype of numbers")
}

impl From<ElementType> for DType {
    fn from(element: ElementType) -> Self {
        Self { element, structured: None }
    }
}

impl PartialEq for DType {
    fn eq(&self, other: &Self) -> bool {
        self.element == other.element
            && (self.structured.is_none() || self.to_string() == other.to_string())
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.structured, NAMES.iter().find(|it| it.0 == self.element)) {
            (Some(structured), _) => structured.fmt(f),
            (None, Some((_, name))) => f.write_str(name),
            (None, None) => write!(f, "{} bytes", self.element.size()),
        }
    }
}
