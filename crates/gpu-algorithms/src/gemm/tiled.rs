//! Matrix products by this crate's own kernels.

use gpu_runtime::{ByValue, Enqueue, Result, Untyped};

use super::product::{Operands, Product};
use crate::form::Form;
use crate::program::Program;

/// # Safety
/// `product` was made for `operands`, and C overlaps neither A nor B.
pub(super) unsafe fn multiply(
    target: &impl Enqueue,
    operands: Operands<'_>,
    product: Product,
) -> Result<()> {
    let (operands, product) = match (product.rows, product.columns) {
        (2.., 1) => (operands.swapped(), product.transposed()),
        _ => (operands, product),
    };
    let Operands { number, mut c, a, b, alpha, beta } = operands;
    let form = Form::of(target.device());
    let (file, tile) = match (product.rows, form) {
        (1, Form::Serial) => ("gemv.c", [1, 256]),
        (1, _) => ("gemv.c", [1, 8]),
        (_, Form::Serial) => ("gemm.c", [32, 32]),
        _ => ("gemm.c", [64, 64]),
    };
    let program = Program::new(file, form)
        .computed(number)
        .number("TILE_ROWS", tile[0])
        .number("TILE_COLUMNS", tile[1]);
    let kernel = program.load(target.device())?.kernel("multiply")?;
    // An empty sum must not become NaN through an infinite factor.
    let alpha = if product.depth == 0 { 0.0 } else { alpha };
    let [alpha, beta] = [alpha, beta].map(|it| number.float_argument(it));
    let args =
        (c.arg(), a.arg(), b.arg(), ByValue(product), Untyped(&alpha[..]), Untyped(&beta[..]));
    // SAFETY: the kernel stays within the matrices, which the caller has checked, and writes each element of C once.
    unsafe { target.launch(&kernel, form.grid(product.tiles(tile)), args) }
}
