//! Converting a launch's Python arguments by the kernel's signature.

use std::borrow::Cow;

use gpu_runtime::{
    ElementType, ErrorKind, KernelArg, NumberFormat, Param, ParamKind, Scalar, Typed, Untyped, View,
};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyMemoryView};

use crate::array::{Array, is_numpy_array};
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::interpreter::class_name;
use crate::numbers::{self, Bytes};
use crate::open_device::OpenDevice;

/// The argument for a `SHARED_ARRAY(T)` parameter: an array of `length` elements in each group's shared memory.
#[pyclass(frozen, module = "gpu_runtime")]
pub(crate) struct SharedArray {
    length: usize,
}

#[pymethods]
impl SharedArray {
    #[new]
    fn new(length: usize) -> Self {
        Self { length }
    }
}

/// An argument that has been converted for its parameter.
pub(crate) enum Argument<'a> {
    Value(Bytes),
    /// The runtime checks the element type, unless that is `None`.
    Array(Cow<'a, Array>, Option<ElementType>),
    Null,
    SharedBytes(usize),
}

/// An argument in the form that the runtime takes.
pub(crate) enum Passed<'a> {
    Value(Untyped<&'a [u8]>),
    Typed(Typed<View<'a, u8>>),
    Pointer(Untyped<Option<View<'a, u8>>>),
    Shared(Untyped<gpu_runtime::SharedArray<u8>>),
}

impl<'a> Argument<'a> {
    pub(crate) fn convert(
        given: &'a Bound<'_, PyAny>,
        param: &Param,
        device: &OpenDevice,
    ) -> Result<Self> {
        match param.kind {
            ParamKind::Value => value(given, param).map(Self::Value),
            ParamKind::ConstPointer | ParamKind::MutPointer if given.is_none() => Ok(Self::Null),
            ParamKind::ConstPointer | ParamKind::MutPointer => {
                let array = Array::of(given)?;
                array.check_on(device)?;
                if param.kind == ParamKind::MutPointer {
                    let hint = "if the kernel only reads it, declare the parameter `const`";
                    array.check_writable().map_err(|error| error.with_hint(hint))?;
                }
                let element = (!is_made_of_numbers(&array, param)).then_some(array.dtype.element);
                Ok(Self::Array(array, element))
            }
            ParamKind::Shared => match given.cast::<SharedArray>() {
                Ok(shared) => Ok(Self::SharedBytes(
                    shared.get().length.saturating_mul(param.size.unwrap_or(1)),
                )),
                Err(_) => Err(mismatch(format!(
                    "it takes a SharedArray, and not a {}",
                    class_name(given)
                ))),
            },
            _ => Err(mismatch("Python has no value for this kind of parameter".into())),
        }
    }

    pub(crate) fn array(&self) -> Option<&Array> {
        if let Self::Array(array, _) = self { Some(array) } else { None }
    }

    /// An array takes its bytes from `next_view`.
    pub(crate) fn pass<'v>(&'v self, next_view: impl FnOnce() -> View<'v, u8>) -> Passed<'v> {
        match *self {
            Self::Value(ref bytes) => Passed::Value(Untyped(bytes)),
            Self::Array(_, Some(element)) => Passed::Typed(Typed(element, Untyped(next_view()))),
            Self::Array(_, None) => Passed::Pointer(Untyped(Some(next_view()))),
            Self::Null => Passed::Pointer(Untyped(None)),
            Self::SharedBytes(bytes) => {
                Passed::Shared(Untyped(gpu_runtime::SharedArray::new(bytes)))
            }
        }
    }
}

impl Passed<'_> {
    pub(crate) fn as_dyn(&self) -> &dyn KernelArg {
        match self {
            Self::Value(argument) => argument,
            Self::Typed(argument) => argument,
            Self::Pointer(argument) => argument,
            Self::Shared(argument) => argument,
        }
    }
}

/// Whether several of the array's numbers make up each of the parameter's elements. A vector, such as `float4`, needs numbers
/// of its own format. A struct's fields are unknown, so it needs last axes of exactly its size.
fn is_made_of_numbers(array: &Array, param: &Param) -> bool {
    let element = array.dtype.element;
    let Some(size) = param.size.filter(|&size| size > element.size()) else { return false };
    match (element, param.scalar, param.format) {
        (ElementType::Other(_), ..) | (_, Some(_), _) | (ElementType::Bool, _, Some(_)) => false,
        (_, None, Some(format)) => {
            format == element.float_format().unwrap_or(NumberFormat::Integer)
                && array.bytes.is_multiple_of(size)
        }
        (_, None, None) => (0..array.shape.len())
            .any(|axis| array.shape[axis..].iter().product::<usize>() * element.size() == size),
    }
}

fn value(given: &Bound<'_, PyAny>, param: &Param) -> Result<Bytes> {
    use ElementType::*;
    let number = match (param.scalar, param.format, param.size) {
        (Some(Scalar::I8), ..) => I8,
        (Some(Scalar::U8), ..) => U8,
        (Some(Scalar::I16), ..) => I16,
        (Some(Scalar::U16), ..) => U16,
        (Some(Scalar::I32), ..) => I32,
        (Some(Scalar::U32), ..) => U32,
        (Some(Scalar::I64), ..) => I64,
        (Some(Scalar::U64), ..) => U64,
        (Some(Scalar::F32), ..) => F32,
        (Some(Scalar::F64), ..) => F64,
        (_, Some(NumberFormat::F16), Some(2)) => F16,
        (_, Some(NumberFormat::Bf16), Some(2)) => Bf16,
        (_, None, Some(1)) if param.spelling.contains("bool") => Bool,
        (_, None | Some(NumberFormat::F32), Some(8)) if numbers::is_complex(given)? => C64,
        (_, None | Some(NumberFormat::F64), Some(16)) if numbers::is_complex(given)? => C128,
        _ => return struct_bytes(given, param),
    };
    numbers::encode(given, number)
}

/// Takes a struct, a vector or an enum from a NumPy scalar or array, or from any object with the buffer protocol.
fn struct_bytes(given: &Bound<'_, PyAny>, param: &Param) -> Result<Bytes> {
    let py = given.py();
    let is_numpy = is_numpy_array(given) || given.hasattr(intern!(py, "__array_interface__"))?;
    let exporter = if is_numpy {
        let dtype = DType::from_numpy(&given.getattr(intern!(py, "dtype"))?)?;
        if dtype
            .element
            .float_format()
            .zip(param.format)
            .is_some_and(|(given, wanted)| given != wanted)
        {
            return Err(mismatch(format!("it does not consist of {dtype}")));
        }
        given.clone()
    } else {
        PyMemoryView::from(given).map(Bound::into_any).map_err(|_| {
            mismatch(format!("a {} does not give the bytes of this type", class_name(given)))
                .with_hint(
                    "pass a NumPy scalar or array of that size, a ctypes.Structure, or bytes",
                )
        })?
    };
    let bytes = exporter.call_method0(intern!(py, "tobytes"))?;
    Ok(Bytes::from_slice(bytes.cast::<PyBytes>().map_err(PyErr::from)?.as_bytes()))
}

fn mismatch(message: String) -> Error {
    Error::new(ErrorKind::ArgumentMismatch, message)
}
