//! Matrix products on the host backend, by the `gemm` crate. `gemm_host.c` says why a kernel calls it.

use gemm::Parallelism;
use gpu_runtime::{ByValue, Enqueue, Result, Untyped};

use super::product::{Operands, Product};
use crate::form::Form;
use crate::program::Program;

/// The rows and columns of C that one thread takes at once. Each tile packs its parts of A and B again, which costs
/// little at this size.
const TILE: [usize; 2] = [256, 256];

/// # Safety
/// `product` was made for `operands`, and C overlaps neither A nor B. The numbers are `f32` or `f64`, and the device is
/// the host backend's.
pub(super) unsafe fn multiply(
    target: &impl Enqueue,
    operands: Operands<'_>,
    product: Product,
) -> Result<()> {
    let Operands { number, mut c, a, b, alpha, beta } = operands;
    let program = Program::new("gemm_host.c", Form::Serial)
        .text("Bits", number.bits_in_c())
        .text("Number", number.arithmetic_in_c())
        .number("TILE_ROWS", TILE[0])
        .number("TILE_COLUMNS", TILE[1]);
    let kernel = program.load(target.device())?.kernel("multiply")?;
    let function = if number.bytes == 8 {
        multiply_tile::<f64> as *const ()
    } else {
        multiply_tile::<f32> as *const ()
    };
    let [alpha, beta] = [alpha, beta].map(|it| number.float_argument(it));
    let args = (
        c.arg(),
        a.arg(),
        b.arg(),
        ByValue(product),
        Untyped(&alpha[..]),
        Untyped(&beta[..]),
        function.expose_provenance(),
    );
    // SAFETY: the kernel runs in this process, and gives the function disjoint tiles of the checked matrices.
    unsafe { target.launch(&kernel, Form::Serial.grid(product.tiles(TILE)), args) }
}

/// # Safety
/// The pointers are to the first elements of matrices that `tile` describes, and nothing else uses that of C.
unsafe extern "C" fn multiply_tile<T: Copy + Default + PartialEq + 'static>(
    c: *mut T,
    a: *const T,
    b: *const T,
    tile: &Product,
    alpha: T,
    beta: T,
) {
    // SAFETY: passed on to the caller. This crate's alpha scales C, and its beta the product.
    unsafe {
        gemm::gemm(
            tile.rows as usize,
            tile.columns as usize,
            tile.depth as usize,
            c,
            tile.c.column as isize,
            tile.c.row as isize,
            beta != T::default(),
            a,
            tile.a.column as isize,
            tile.a.row as isize,
            b,
            tile.b.column as isize,
            tile.b.row as isize,
            beta,
            alpha,
            false,
            false,
            false,
            Parallelism::None,
        );
    }
}
