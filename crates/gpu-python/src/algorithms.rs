//! Sums, scans and sorts, on the device that holds their first argument.

use std::borrow::Cow;

use gpu_algorithms::{Algorithms, SortOptions};
use gpu_runtime::{ElementType, ErrorKind};
use half::{bf16, f16};
use pyo3::prelude::*;

use crate::array::{Array, Shape};
use crate::buffer::Buffer;
use crate::copies;
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::open_device::OpenDevice;
use crate::operation::Operation;
use crate::stream::{Stream, requested};

/// Evaluates `$body` with `$T` as the Rust type of `$element`, which has passed [`check_number`]. A bool is a byte.
macro_rules! with_number {
    ($element:expr, $T:ident => $body:expr) => {
        with_number!($element, $T, $body, I8: i8, I16: i16, I32: i32, I64: i64, U16: u16, U32: u32, U64: u64,
            F16: f16, Bf16: bf16, F32: f32, F64: f64)
    };
    ($element:expr, $T:ident, $body:expr, $($variant:ident: $type:ty),*) => {
        match $element {
            $(ElementType::$variant => { type $T = $type; $body })*
            _ => { type $T = u8; $body }
        }
    };
}

/// Waits for the sum of all the elements, and returns it as a Python number.
///
/// It adds in `dtype`. As in NumPy, the default is 64 bits for integers and bool, and the array's own type for floats. A
/// float sum has the same bits on every run.
#[pyfunction]
#[pyo3(signature = (x, dtype=None, *, stream=None))]
pub(crate) fn sum<'py>(
    x: &Bound<'py, PyAny>,
    dtype: Option<&Bound<'py, PyAny>>,
    stream: Option<&Stream>,
) -> Result<Bound<'py, PyAny>> {
    let py = x.py();
    let x = numbers("x", x)?;
    let element = sum_type(py, &x, dtype.map(DType::parse).transpose()?)?;
    let operation = Operation::new(py, x.device(py)?, requested(stream), &[&x])?;
    let terms = converted(&operation, &x, element)?;
    let total = operation.allocate(element.into(), Shape::from_iter([]))?;
    operation.submit(&[&total, &terms], |stream, views| {
        with_number!(element, T => {
            stream.sum_rows(&mut views.get_mut(0)?.cast_mut::<T>()?, &views.get(1).cast()?, terms.len())
        })
    })?;
    let bytes = copies::download(py, &total, Some(operation.stream()))?;
    Ok(with_number!(element, T => bytemuck::pod_read_unaligned::<T>(&bytes).to_python(py))?)
}

/// Returns the running totals of all the elements, in row-major order and in the shape of `x`.
///
/// `dtype` is as for `sum`. With `exclusive`, each total leaves out its own element. The result is `out`, which must not
/// share memory with `x`, or else a new buffer.
#[pyfunction]
#[pyo3(signature = (x, dtype=None, *, exclusive=false, out=None, stream=None))]
pub(crate) fn cumsum<'py>(
    x: &Bound<'py, PyAny>,
    dtype: Option<&Bound<'py, PyAny>>,
    exclusive: bool,
    out: Option<&Bound<'py, PyAny>>,
    stream: Option<&Stream>,
) -> Result<Bound<'py, PyAny>> {
    let py = x.py();
    let x = numbers("x", x)?;
    let out_dtype =
        out.map(|out| Array::argument("out", out).map(|it| it.dtype.clone())).transpose()?;
    let element = sum_type(py, &x, dtype.map(DType::parse).transpose()?.or(out_dtype))?;
    let output = Output::new(py, out, element.into(), x.shape.clone(), &[&x], stream)?;
    let terms = converted(&output.operation, &x, element)?;
    output.operation.submit(&[&output.array, &terms], |stream, views| {
        with_number!(element, T => {
            let mut totals = views.get_mut(0)?.into_cast::<T>()?;
            let terms = views.get(1).cast()?;
            if exclusive { stream.exclusive_sum(&mut totals, &terms) } else { stream.inclusive_sum(&mut totals, &terms) }
        })
    })?;
    output.into_result()
}

/// Returns `x` sorted along its last axis, as `out` or else as a new buffer. With `out=x` it sorts in place.
///
/// A NaN counts as greater than infinity, or as less than minus infinity if its sign bit is set.
#[pyfunction]
#[pyo3(signature = (x, *, descending=false, out=None, stream=None))]
pub(crate) fn sort<'py>(
    x: &Bound<'py, PyAny>,
    descending: bool,
    out: Option<&Bound<'py, PyAny>>,
    stream: Option<&Stream>,
) -> Result<Bound<'py, PyAny>> {
    let py = x.py();
    let is_in_place = out.is_some_and(|out| out.is(x));
    let x = numbers("x", x)?;
    let output = Output::new(py, out, x.dtype.clone(), x.shape.clone(), &[&x], stream)?;
    let arrays: &[&Array] = if is_in_place { &[&output.array] } else { &[&output.array, &x] };
    output.operation.submit(arrays, |stream, views| {
        let mut keys = views.get_mut(0)?;
        if !is_in_place {
            stream.copy(&mut keys, &views.get(1))?;
        }
        with_number!(x.dtype.element, T => stream.sort_with(&mut keys.cast_mut::<T>()?, by_rows(&x, descending)))
    })?;
    output.into_result()
}

/// Sorts `keys` along the last axis, and moves each of `values` with its key. Returns the two as new buffers.
///
/// The sort is stable, so `values` that count from 0 give an argsort.
#[pyfunction]
#[pyo3(signature = (keys, values, *, descending=false, stream=None))]
pub(crate) fn sort_by_key(
    keys: &Bound<'_, PyAny>,
    values: &Bound<'_, PyAny>,
    descending: bool,
    stream: Option<&Stream>,
) -> Result<(Buffer, Buffer)> {
    let py = keys.py();
    let keys = numbers("keys", keys)?;
    let values = Array::argument("values", values)?;
    let device = keys.device(py)?;
    let fits = values.check_on(device).and_then(|()| values.check_shape(&keys.shape));
    fits.map_err(|error| error.in_argument(py, "`values`"))?;
    let operation = Operation::new(py, device, requested(stream), &[&keys, &values])?;
    let sorted_keys = operation.allocate(keys.dtype.clone(), keys.shape.clone())?;
    let sorted_values = operation.allocate(values.dtype.clone(), values.shape.clone())?;
    operation.submit(&[&sorted_keys, &sorted_values, &keys, &values], |stream, views| {
        let mut key_bytes = views.get_mut(0)?;
        let mut value_bytes = views.get_mut(1)?;
        stream.copy(&mut key_bytes, &views.get(2))?;
        stream.copy(&mut value_bytes, &views.get(3))?;
        let options = by_rows(&keys, descending);
        macro_rules! sort_values_as {
            ($($size:literal: $V:ty),*) => {
                match values.dtype.element.size() {
                    $($size => with_number!(keys.dtype.element, K => {
                        stream.sort_by_key_with(&mut key_bytes.cast_mut::<K>()?, &mut value_bytes.cast_mut::<$V>()?, options)
                    }),)*
                    size => {
                        let message = format!("`values` has elements of {size} bytes, and not of 1, 2, 4, 8 or 16");
                        Err(gpu_runtime::Error::new(ErrorKind::Unsupported, message))
                    }
                }
            };
        }
        sort_values_as!(1: u8, 2: u16, 4: u32, 8: u64, 16: [u64; 2])
    })?;
    Ok((Buffer::new(sorted_keys), Buffer::new(sorted_values)))
}

/// The array that a call fills and returns, and the operation that does so.
pub(crate) struct Output<'a, 'py> {
    pub(crate) operation: Operation<'py>,
    pub(crate) array: Cow<'a, Array>,
    out: Option<&'a Bound<'py, PyAny>>,
    py: Python<'py>,
}

impl<'a, 'py> Output<'a, 'py> {
    /// Checks `out`, or allocates an array in its place. The `inputs` are all on one device.
    pub(crate) fn new(
        py: Python<'py>,
        out: Option<&'a Bound<'py, PyAny>>,
        dtype: DType,
        shape: Shape,
        inputs: &[&Array],
        stream: Option<&Stream>,
    ) -> Result<Self> {
        let device = inputs[0].device(py)?;
        let given = out.map(|out| checked_output(out, device, &dtype, &shape)).transpose();
        let given = given.map_err(|error| error.in_argument(py, "`out`"))?;
        let arrays: Vec<_> = inputs.iter().copied().chain(given.as_deref()).collect();
        let operation = Operation::new(py, device, requested(stream), &arrays)?;
        let array = given.map_or_else(|| operation.allocate(dtype, shape).map(Cow::Owned), Ok)?;
        Ok(Self { operation, array, out, py })
    }

    pub(crate) fn into_result(self) -> Result<Bound<'py, PyAny>> {
        match self.out {
            Some(out) => Ok(out.clone()),
            None => Ok(Bound::new(self.py, Buffer::new(self.array.into_owned()))?.into_any()),
        }
    }
}

fn checked_output<'a>(
    out: &'a Bound<'_, PyAny>,
    device: &OpenDevice,
    dtype: &DType,
    shape: &Shape,
) -> Result<Cow<'a, Array>> {
    let array = Array::of(out)?;
    array.check_on(device)?;
    array.check_writable()?;
    array.check_is(dtype, shape)?;
    Ok(array)
}

/// Describes an argument that must hold real numbers.
fn numbers<'a>(name: &str, object: &'a Bound<'_, PyAny>) -> Result<Cow<'a, Array>> {
    let array = Array::argument(name, object)?;
    if array.dtype.element != ElementType::Bool {
        check_number(object.py(), name, &array.dtype)?;
    }
    Ok(array)
}

fn check_number(py: Python<'_>, name: &str, dtype: &DType) -> Result<()> {
    use ElementType::*;
    if matches!(dtype.element, I8 | I16 | I32 | I64 | U8 | U16 | U32 | U64 | F16 | Bf16 | F32 | F64)
    {
        return Ok(());
    }
    let message = format!("{dtype} is neither an integer nor a real float of 16 bits or more");
    Err(Error::new(ErrorKind::ArgumentMismatch, message).in_argument(py, format_args!("`{name}`")))
}

fn sum_type(py: Python<'_>, x: &Array, requested: Option<DType>) -> Result<ElementType> {
    use ElementType::*;
    match (requested, x.dtype.element) {
        (Some(dtype), _) => check_number(py, "dtype", &dtype).map(|()| dtype.element),
        (None, Bool | I8 | I16 | I32) => Ok(I64),
        (None, U8 | U16 | U32) => Ok(U64),
        (None, element) => Ok(element),
    }
}

/// Returns `x` if it holds `element`s, and otherwise a converted copy.
fn converted<'a>(
    operation: &Operation<'_>,
    x: &'a Array,
    element: ElementType,
) -> Result<Cow<'a, Array>> {
    if x.dtype.element == element {
        return Ok(Cow::Borrowed(x));
    }
    let copy = operation.allocate(element.into(), x.shape.clone())?;
    operation.submit(&[&copy, x], |stream, views| {
        with_number!(element, To => with_number!(x.dtype.element, From => {
            stream.convert(&mut views.get_mut(0)?.cast_mut::<To>()?, &views.get(1).cast::<From>()?)
        }))
    })?;
    Ok(Cow::Owned(copy))
}

fn by_rows(keys: &Array, descending: bool) -> SortOptions {
    let options = SortOptions::new().descending(descending);
    match *keys.shape {
        [_, .., row_len] if row_len < keys.len() => options.rows(row_len),
        _ => options,
    }
}

trait ToPython {
    fn to_python(self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>>;
}

macro_rules! to_python {
    ($through:ty: $($type:ty),*) => {$(
        impl ToPython for $type {
            fn to_python(self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
                pyo3::IntoPyObjectExt::into_bound_py_any(<$through>::from(self), py)
            }
        }
    )*};
}
to_python!(i64: i8, i16, i32, i64);
to_python!(u64: u8, u16, u32, u64);
to_python!(f64: f16, bf16, f32, f64);
