//! The checked shape of a batch of matrix products.

use bytemuck::{Pod, Zeroable};
use gpu_runtime::{Error, ErrorKind, Result};

use super::matrix::Shape;
use crate::array::{Input, Output, mismatch};
use crate::number::NumberType;

/// The arguments of `C = alpha A B + beta C`, apart from their shapes.
pub(super) struct Operands<'a> {
    pub(super) number: NumberType,
    pub(super) c: Output<'a>,
    pub(super) a: Input<'a>,
    pub(super) b: Input<'a>,
    pub(super) alpha: f64,
    pub(super) beta: f64,
}

/// It is the same as the struct in `product.h`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Product {
    pub(super) batches: u64,
    /// The size of C.
    pub(super) rows: u64,
    pub(super) columns: u64,
    /// The number of A's columns, and of B's rows.
    pub(super) depth: u64,
    pub(super) a: Strides,
    pub(super) b: Strides,
    pub(super) c: Strides,
}

/// The number of elements from one matrix, row or column to the next. One of the last two is 1.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Strides {
    pub(super) batch: u64,
    pub(super) row: u64,
    pub(super) column: u64,
}

/// A product of row-major matrices, as a BLAS takes it.
#[derive(Clone, Copy)]
pub(super) struct BlasCall {
    pub(super) batches: i32,
    pub(super) rows: i32,
    pub(super) columns: i32,
    pub(super) depth: i32,
    pub(super) a: BlasMatrix,
    pub(super) b: BlasMatrix,
    pub(super) c: BlasMatrix,
}

#[derive(Clone, Copy)]
pub(super) struct BlasMatrix {
    pub(super) is_transposed: bool,
    pub(super) leading: i32,
    pub(super) batch_stride: i64,
}

impl Operands<'_> {
    /// Returns the operands of the [transposed](Product::transposed) product.
    pub(super) fn swapped(self) -> Self {
        Self { a: self.b, b: self.a, ..self }
    }
}

impl Product {
    pub(super) fn new(operands: &Operands<'_>, c: Shape, a: Shape, b: Shape) -> Result<Self> {
        let c = c.check("c", operands.c.len, true)?;
        let a = a.check("a", operands.a.len, false)?;
        let b = b.check("b", operands.b.len, false)?;
        if (a.rows, a.columns, b.columns) != (c.rows, b.rows, c.columns) {
            let [a, b, c] = [a, b, c].map(|it| format!("{} by {}", it.rows, it.columns));
            return Err(mismatch(format!(
                "`a` is {a} and `b` is {b}, so their product cannot be `c`, which is {c}"
            )));
        }
        for (name, input) in [("a", &a), ("b", &b)] {
            if input.batches != 1 && input.batches != c.batches {
                return Err(mismatch(format!(
                    "`{name}` has {} matrices, and `c` has {}",
                    input.batches, c.batches
                )));
            }
        }
        let [batches, rows, columns, depth] =
            [c.batches, c.rows, c.columns, a.columns].map(|it| it as u64);
        Ok(Self { batches, rows, columns, depth, a: a.strides, b: b.strides, c: c.strides })
    }

    pub(super) fn is_empty(&self) -> bool {
        [self.batches, self.rows, self.columns].contains(&0)
    }

    /// Returns the product of B's transpose and A's, which is C's transpose.
    pub(super) fn transposed(self) -> Self {
        let [a, b, c] = [self.b, self.a, self.c].map(Strides::transposed);
        Self { rows: self.columns, columns: self.rows, a, b, c, ..self }
    }

    pub(super) fn tiles(&self, [tile_rows, tile_columns]: [usize; 2]) -> usize {
        (self.batches
            * self.rows.div_ceil(tile_rows as u64)
            * self.columns.div_ceil(tile_columns as u64)) as usize
    }

    /// Returns `None` if a size does not fit in an `int`. C's rows must be contiguous.
    pub(super) fn in_blas_terms(&self) -> Option<BlasCall> {
        let matrix = |strides: Strides, rows: u64, columns: u64| {
            let is_transposed = strides.column != 1;
            // The transpose of a single column has both strides 1, and counts as a single row.
            let leading =
                if is_transposed { strides.column.max(rows) } else { strides.row.max(columns) };
            Some(BlasMatrix {
                is_transposed,
                leading: leading.try_into().ok()?,
                batch_stride: strides.batch as i64,
            })
        };
        Some(BlasCall {
            batches: self.batches.try_into().ok()?,
            rows: self.rows.try_into().ok()?,
            columns: self.columns.try_into().ok()?,
            depth: self.depth.try_into().ok()?,
            a: matrix(self.a, self.rows, self.depth)?,
            b: matrix(self.b, self.depth, self.columns)?,
            c: matrix(self.c, self.rows, self.columns)?,
        })
    }
}

impl Strides {
    pub(super) fn transposed(self) -> Self {
        Self { row: self.column, column: self.row, ..self }
    }
}

/// Fails unless the device can reach each of A, B and C. A launch makes the same check.
pub(super) fn check_reachable(reachable: [bool; 3]) -> Result<()> {
    let Some(index) = reachable.iter().position(|it| !it) else { return Ok(()) };
    let message =
        format!("`{}` is pinned memory, which is for copies only", ["a", "b", "c"][index]);
    Err(Error::new(ErrorKind::ArgumentMismatch, message).with_hint("use mapped memory"))
}
