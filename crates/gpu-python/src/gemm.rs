//! Matrix products.

use std::borrow::Cow;

use gpu_algorithms::{Algorithms, Float, Matrix};
use gpu_runtime::{ElementType, ErrorKind, View};
use half::{bf16, f16};
use pyo3::prelude::*;

use crate::algorithms::Output;
use crate::array::{Array, Layout};
use crate::error::{Error, Result};
use crate::operation::Views;
use crate::stream::Stream;

/// One factor of a product: a matrix, or a batch of them.
struct Factor<'a> {
    array: Cow<'a, Array>,
    /// These are counted after any transposition.
    rows: usize,
    columns: usize,
    /// Whether the memory holds the transpose of the factor.
    is_transposed: bool,
}

/// Returns `alpha * a @ b + beta * out`, as `out` or else as a new buffer.
///
/// The factors hold one float type. Each may be a transposed view, such as `w.T`, or be transposed here. Axes before
/// the last two are a batch, which must be the same in both unless one has none. It uses cuBLAS, hipBLAS or CLBlast if
/// that is installed.
#[pyfunction]
#[pyo3(signature = (a, b, *, alpha=1.0, beta=0.0, transpose_a=false, transpose_b=false, out=None, stream=None))]
#[allow(clippy::too_many_arguments, reason = "they are Python's keyword arguments")]
pub(crate) fn gemm<'py>(
    a: &Bound<'py, PyAny>,
    b: &Bound<'py, PyAny>,
    alpha: f64,
    beta: f64,
    transpose_a: bool,
    transpose_b: bool,
    out: Option<&Bound<'py, PyAny>>,
    stream: Option<&Stream>,
) -> Result<Bound<'py, PyAny>> {
    let py = a.py();
    let a = Factor::new(a, transpose_a).map_err(|error| error.in_argument(py, "`a`"))?;
    let b = Factor::new(b, transpose_b).map_err(|error| error.in_argument(py, "`b`"))?;
    let device = a.array.device(py)?;
    let is_alike = b.array.check_on(device).and_then(|()| b.array.check_dtype(&a.array.dtype));
    is_alike.map_err(|error| error.in_argument(py, "`b`"))?;
    let batch = if a.batch().is_empty() { b.batch() } else { a.batch() };
    if a.columns != b.rows || !(b.batch().is_empty() || b.batch() == batch) {
        let message = format!(
            "`a` of shape {} cannot be multiplied by `b` of shape {}",
            a.array.shape, b.array.shape
        );
        return Err(Error::new(ErrorKind::LengthMismatch, message));
    }
    if beta != 0.0 && out.is_none() {
        return Err(Error::invalid("`beta` scales `out`, which was not given"));
    }

    let shape = batch.iter().copied().chain([a.rows, b.columns]).collect();
    let output = Output::new(py, out, a.array.dtype.clone(), shape, &[&a.array, &b.array], stream)?;
    let product = Product { a: &a, b: &b, count: batch.iter().product(), alpha, beta };
    output.operation.submit(&[&output.array, &a.array, &b.array], |stream, views| {
        match a.array.dtype.element {
            ElementType::F16 => product.enqueue::<f16>(stream, views),
            ElementType::Bf16 => product.enqueue::<bf16>(stream, views),
            ElementType::F32 => product.enqueue::<f32>(stream, views),
            _ => product.enqueue::<f64>(stream, views),
        }
    })?;
    output.into_result()
}

struct Product<'a> {
    a: &'a Factor<'a>,
    b: &'a Factor<'a>,
    /// The number of matrices in the batch.
    count: usize,
    alpha: f64,
    beta: f64,
}

impl Product<'_> {
    /// The views are those of the result and of the two factors.
    fn enqueue<T: Float>(
        &self,
        stream: &gpu_runtime::Stream,
        views: &Views<'_>,
    ) -> gpu_runtime::Result<()> {
        let Self { a, b, count, alpha, beta } = *self;
        let c = Matrix::new(views.get_mut(0)?.into_cast::<T>()?, a.rows, b.columns).batch(count);
        stream.gemm(
            c,
            a.matrix(views.get(1).cast()?, count),
            b.matrix(views.get(2).cast()?, count),
            alpha,
            beta,
        )
    }
}

impl<'a> Factor<'a> {
    fn new(object: &'a Bound<'_, PyAny>, transpose: bool) -> Result<Self> {
        use ElementType::{Bf16, F16, F32, F64};
        let array = Array::with_any_layout(object)?;
        if array.layout != Layout::Transposed {
            array.check_contiguous()?;
        }
        if !matches!(array.dtype.element, F16 | Bf16 | F32 | F64) {
            let message =
                format!("the array holds {}, and must hold floats of 16 bits or more", array.dtype);
            return Err(Error::new(ErrorKind::ArgumentMismatch, message));
        }
        let [.., rows, columns] = *array.shape else {
            return Err(Error::invalid(format!(
                "an array of shape {} is not a matrix",
                array.shape
            )));
        };
        let (rows, columns) = if transpose { (columns, rows) } else { (rows, columns) };
        let is_transposed = transpose != (array.layout == Layout::Transposed);
        Ok(Self { array, rows, columns, is_transposed })
    }

    fn batch(&self) -> &[usize] {
        &self.array.shape[..self.array.shape.len() - 2]
    }

    fn matrix<'v, T: Float>(&self, elements: View<'v, T>, count: usize) -> Matrix<View<'v, T>> {
        let matrix = if self.is_transposed {
            Matrix::new(elements, self.columns, self.rows).transposed()
        } else {
            Matrix::new(elements, self.rows, self.columns)
        };
        if self.batch().is_empty() {
            matrix.batch(count).batch_stride(0)
        } else {
            matrix.batch(count)
        }
    }
}
