//! Converting a Python number to the bytes of an element, if it fits.

use gpu_runtime::{ElementType, ErrorKind};
use half::{bf16, f16};
use pyo3::exceptions::PyOverflowError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyComplex, PyFloat, PyInt};
use smallvec::SmallVec;

use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::interpreter::class_name;

pub(crate) type Bytes = SmallVec<[u8; 16]>;

/// An integer must be in range. A float may be rounded, but not to infinity, and never becomes an integer.
pub(crate) fn encode(number: &Bound<'_, PyAny>, element: ElementType) -> Result<Bytes> {
    use ElementType::*;
    let is_plain = number.is_instance_of::<PyInt>() || number.is_instance_of::<PyFloat>();
    // An array of one element would convert itself, with a hidden wait for its device.
    if !is_plain && number.hasattr(intern!(number.py(), "__len__"))? {
        return Err(wrong_type(number, element));
    }
    let encoded = match element {
        I8 => integer::<i8>(number),
        U8 => integer::<u8>(number),
        I16 => integer::<i16>(number),
        U16 => integer::<u16>(number),
        I32 => integer::<i32>(number),
        U32 => integer::<u32>(number),
        I64 => integer::<i64>(number),
        U64 => integer::<u64>(number),
        Bool => boolean(number),
        F16 | Bf16 | F32 | F64 if is_plain || !is_complex(number)? => {
            number.extract().map(|value| float(value, element))
        }
        C64 => complex(number, F32),
        C128 => complex(number, F64),
        _ => return Err(wrong_type(number, element)),
    };
    match encoded {
        Ok(Some(bytes)) => Ok(bytes),
        Err(error) if !error.is_instance_of::<PyOverflowError>(number.py()) => {
            Err(wrong_type(number, element))
        }
        _ => {
            let message = format!("{number} does not fit in {}", DType::from(element));
            Err(Error::new(ErrorKind::ArgumentMismatch, message))
        }
    }
}

/// Returns whether it is Python's or NumPy's complex number.
pub(crate) fn is_complex(number: &Bound<'_, PyAny>) -> PyResult<bool> {
    let numbers = number.py().import("numbers")?;
    Ok(number.is_instance(&numbers.getattr("Complex")?)?
        && !number.is_instance(&numbers.getattr("Real")?)?)
}

fn integer<T>(number: &Bound<'_, PyAny>) -> PyResult<Option<Bytes>>
where
    T: bytemuck::Pod + for<'a, 'py> FromPyObject<'a, 'py, Error = PyErr>,
{
    number.extract::<T>().map(|value| Some(bytes_of(value)))
}

fn boolean(number: &Bound<'_, PyAny>) -> PyResult<Option<Bytes>> {
    let value = match number.extract::<bool>() {
        Ok(value) => u8::from(value),
        Err(_) => number.extract()?,
    };
    Ok((value <= 1).then(|| bytes_of(value)))
}

fn float(value: f64, element: ElementType) -> Option<Bytes> {
    let (bytes, rounded) = match element {
        ElementType::F16 => (bytes_of(f16::from_f64(value)), f16::from_f64(value).to_f64()),
        ElementType::Bf16 => (bytes_of(bf16::from_f64(value)), bf16::from_f64(value).to_f64()),
        ElementType::F32 => (bytes_of(value as f32), f64::from(value as f32)),
        _ => (bytes_of(value), value),
    };
    (rounded.is_finite() == value.is_finite()).then_some(bytes)
}

fn complex(number: &Bound<'_, PyAny>, part: ElementType) -> PyResult<Option<Bytes>> {
    let py = number.py();
    let value = py.get_type::<PyComplex>().call1((number,))?.cast_into::<PyComplex>()?;
    let parts = float(value.real(), part).zip(float(value.imag(), part));
    Ok(parts.map(|(real, imaginary)| real.into_iter().chain(imaginary).collect()))
}

fn bytes_of(value: impl bytemuck::Pod) -> Bytes {
    Bytes::from_slice(bytemuck::bytes_of(&value))
}

fn wrong_type(given: &Bound<'_, PyAny>, element: ElementType) -> Error {
    let message =
        format!("a {} cannot be converted to {}", class_name(given), DType::from(element));
    Error::new(ErrorKind::ArgumentMismatch, message)
}
