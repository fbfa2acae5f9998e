//! Matrix products, by the device's library or by a plain kernel.

mod blas;
mod clblast;
#[cfg(feature = "host")]
mod host;
mod matrix;
mod product;
mod tiled;

use std::fmt;

use gpu_runtime::{Device, Enqueue, Result, View, ViewMut, profile};

use self::blas::Blas;
use self::clblast::ClBlast;
pub use self::matrix::Matrix;
use self::product::{Operands, Product};
use crate::Float;
use crate::array::{Input, Output, check_apart};
use crate::form::{Overrides, capability};
use crate::number::{NumberType, Stored};

/// What computes a matrix product. [`gemm_library`](crate::Algorithms::gemm_library) returns it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum GemmLibrary {
    /// NVIDIA's cuBLAS, on CUDA.
    Cublas,
    /// AMD's hipBLAS, on HIP.
    Hipblas,
    /// CLBlast, on OpenCL.
    Clblast,
    /// The host backend's library, which is the `gemm` crate.
    Cpu,
    /// This crate's own tiled kernel, which is several times slower than a library.
    BuiltIn,
}

impl fmt::Display for GemmLibrary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cublas => "cuBLAS",
            Self::Hipblas => "hipBLAS",
            Self::Clblast => "CLBlast",
            Self::Cpu => "the gemm crate",
            Self::BuiltIn => "the built-in kernel",
        })
    }
}

enum Multiplier {
    Blas(&'static Blas),
    ClBlast(&'static ClBlast),
    #[cfg(feature = "host")]
    Host,
    Tiled,
}

impl Multiplier {
    fn of(device: &Device, number: NumberType) -> Self {
        // CLBlast would add 16-bit floats in 16 bits, and the `gemm` crate rounds their partial sums.
        let is_wide = number.bytes >= 4;
        let library = match device.info().backend() {
            _ if Overrides::get().no_gemm_library => None,
            // cuBLAS has `bf16` only from Ampere on.
            "cuda" if number.name == "bf16" && capability(device.info()) < Some(80) => None,
            "cuda" => Blas::cublas(device.info()).map(Self::Blas),
            "hip" => Blas::hipblas(device.info()).map(Self::Blas),
            "opencl" if is_wide => ClBlast::get().map(Self::ClBlast),
            #[cfg(feature = "host")]
            "host" if is_wide => Some(Self::Host),
            _ => None,
        };
        library.unwrap_or(Self::Tiled)
    }
}

pub(crate) fn library(device: &Device, number: NumberType) -> GemmLibrary {
    match Multiplier::of(device, number) {
        Multiplier::Blas(blas) => blas.name,
        Multiplier::ClBlast(_) => GemmLibrary::Clblast,
        #[cfg(feature = "host")]
        Multiplier::Host => GemmLibrary::Cpu,
        Multiplier::Tiled => GemmLibrary::BuiltIn,
    }
}

pub(crate) fn gemm<T: Float>(
    target: &impl Enqueue,
    c: Matrix<ViewMut<'_, T>>,
    a: Matrix<View<'_, T>>,
    b: Matrix<View<'_, T>>,
    alpha: f64,
    beta: f64,
) -> Result<()> {
    let operands = Operands {
        number: T::TYPE,
        c: Output::from_view("c", c.elements)?,
        a: Input::from_view("a", a.elements)?,
        b: Input::from_view("b", b.elements)?,
        alpha,
        beta,
    };
    let product = Product::new(&operands, c.shape, a.shape, b.shape)?;
    check_apart(&[&operands.c], &[&operands.a, &operands.b])?;
    if product.is_empty() {
        return Ok(());
    }
    // A trace names a library's call after the range around it.
    let _range =
        profile::range(&format!("gemm {}x{}x{}", product.rows, product.columns, product.depth));
    // SAFETY: `Product::new` has checked the matrices against their elements, and C is apart from the others.
    unsafe { multiply(target, operands, product) }
}

/// # Safety
/// `product` was made for `operands`, and C overlaps neither A nor B.
unsafe fn multiply(
    target: &impl Enqueue,
    mut operands: Operands<'_>,
    mut product: Product,
) -> Result<()> {
    // As in the reference BLAS, A and B are not read if they would be multiplied by zero.
    if operands.alpha == 0.0 {
        product.depth = 0;
    }
    // The libraries write C row by row. Transposing both sides of the equation gives the same elements.
    if product.c.column != 1 {
        product = product.transposed();
        operands = operands.swapped();
    }
    let has_double = target.device().info().has_double();
    let suits_libraries = product.depth > 0 && (has_double || operands.number.bytes < 8);
    // CLBlast's product is slow with a vector, and its `gemv` lets a NaN in C through a beta of zero.
    let has_vector = product.rows == 1 || product.columns == 1;
    // SAFETY: passed on to the caller. Each row of C is contiguous.
    unsafe {
        match (Multiplier::of(target.device(), operands.number), product.in_blas_terms()) {
            (Multiplier::Blas(blas), Some(call)) if suits_libraries => {
                blas.multiply(target, operands, call)
            }
            (Multiplier::ClBlast(it), Some(call)) if suits_libraries && !has_vector => {
                it.multiply(target, operands, call)
            }
            #[cfg(feature = "host")]
            (Multiplier::Host, _) if suits_libraries => host::multiply(target, operands, product),
            _ => tiled::multiply(target, operands, product),
        }
    }
}
