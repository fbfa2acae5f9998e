//! [`Matrix`], which gives a shape to the elements of a buffer.

use gpu_runtime::{Error, ErrorKind, Result};

use super::product::Strides;
use crate::array::invalid;

/// A matrix or a batch of matrices, stored row by row in a buffer or a view.
///
/// `E` is a reference to the buffer, or a view. The methods describe how the elements are stored, and may come in any
/// order. Nothing is checked until [`gemm`](crate::Algorithms::gemm), which has an example.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Matrix<E> {
    pub(super) elements: E,
    pub(super) shape: Shape,
}

impl<E> Matrix<E> {
    /// Describes one matrix whose rows follow each other with no gaps. `elements` may have more than it needs.
    pub fn new(elements: E, rows: usize, columns: usize) -> Self {
        let shape = Shape {
            rows,
            columns,
            row_stride: None,
            batches: 1,
            batch_stride: None,
            is_transposed: false,
        };
        Self { elements, shape }
    }

    /// Uses the transpose of the stored matrix. A column-major matrix is the transpose of a row-major one.
    pub fn transposed(mut self) -> Self {
        self.shape.is_transposed ^= true;
        self
    }

    /// Sets the number of elements from the start of one stored row to the next, which BLAS calls the leading dimension.
    #[doc(alias("lda", "ldb", "ldc", "pitch"))]
    pub fn row_stride(mut self, stride: usize) -> Self {
        self.shape.row_stride = Some(stride);
        self
    }

    /// Describes `count` matrices of this shape. An input that has one matrix is used for every product of a batch.
    pub fn batch(mut self, count: usize) -> Self {
        self.shape.batches = count;
        self
    }

    /// Sets the number of elements from the start of one matrix of a batch to the next. By default it is the number of
    /// rows times the row stride.
    ///
    /// It may be less than the row stride, as for attention heads that lie side by side.
    pub fn batch_stride(mut self, stride: usize) -> Self {
        self.shape.batch_stride = Some(stride);
        self
    }

    pub(crate) fn map<V>(self) -> Matrix<V>
    where
        E: Into<V>,
    {
        Matrix { elements: self.elements.into(), shape: self.shape }
    }
}

/// How a matrix is stored, as the user described it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Shape {
    rows: usize,
    columns: usize,
    row_stride: Option<usize>,
    batches: usize,
    batch_stride: Option<usize>,
    is_transposed: bool,
}

/// A matrix as the product sees it, after any transposition. It lies within its elements.
pub(super) struct Checked {
    pub(super) batches: usize,
    pub(super) rows: usize,
    pub(super) columns: usize,
    pub(super) strides: Strides,
}

impl Shape {
    /// Checks the matrix `name` against the `len` elements that it has. No two elements of an output may coincide.
    pub(super) fn check(self, name: &str, len: usize, is_output: bool) -> Result<Checked> {
        let Self { rows, columns, batches, .. } = self;
        let row_stride = self.row_stride.unwrap_or(columns);
        if row_stride < columns {
            return Err(invalid(format!(
                "`{name}` has rows of {columns}, and a row stride of only {row_stride}"
            )));
        }
        let batch_stride = self.batch_stride.unwrap_or(rows.saturating_mul(row_stride));
        if rows > 0 && columns > 0 && batches > 0 {
            // Returns the distance from the first element of `count` things to the end of the last.
            let reach = |count: usize, stride: usize, each: usize| {
                (count - 1).saturating_mul(stride).saturating_add(each)
            };
            let of_matrix = reach(rows, row_stride, columns);
            let needed = reach(batches, batch_stride, of_matrix);
            if needed > len {
                let message =
                    format!("the shape of `{name}` needs {needed} elements, and it has {len}");
                return Err(Error::new(ErrorKind::OutOfBounds, message));
            }
            let are_side_by_side =
                batch_stride >= columns && reach(batches, batch_stride, columns) <= row_stride;
            if is_output && batches > 1 && batch_stride < of_matrix && !are_side_by_side {
                let message = format!(
                    "with a batch stride of {batch_stride}, the matrices of `{name}` are neither one after another nor side by side"
                );
                return Err(Error::new(ErrorKind::Overlap, message));
            }
        }
        // A stride that is never stepped over may be any size, which a library would refuse.
        let strides = Strides {
            batch: if batches > 1 { batch_stride as u64 } else { 0 },
            row: if rows > 1 { row_stride as u64 } else { columns as u64 },
            column: 1,
        };
        Ok(if self.is_transposed {
            Checked { batches, rows: columns, columns: rows, strides: strides.transposed() }
        } else {
            Checked { batches, rows, columns, strides }
        })
    }
}
