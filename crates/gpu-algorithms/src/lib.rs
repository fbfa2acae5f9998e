//! Reductions, scans, selection, sorts, random numbers and matrix products, on every backend of [`gpu_runtime`].
//!
//! Import [`Algorithms`], and call its methods on a stream:
//!
//! ```
//! use gpu_algorithms::{Algorithms, Operator};
//!
//! let stream = gpu_runtime::Device::open_default()?.stream();
//! let mut shops = stream.upload(&[7u32, 3, 7, 3, 5])?;
//! let mut sales = stream.upload(&[1.0f32, 2.0, 3.0, 4.0, 5.0])?;
//! assert_eq!(stream.sum(&sales)?, 15.0);
//!
//! // The total for each shop.
//! stream.sort_by_key(&mut shops, &mut sales)?;
//! let mut distinct = stream.alloc(5)?;
//! let mut totals = stream.alloc(5)?;
//! let count = stream.reduce_by_key(&mut distinct, &mut totals, &shops, &sales, &Operator::sum())?;
//! assert_eq!(stream.download(&distinct.slice(..count)?)?, [3, 5, 7]);
//! assert_eq!(stream.download(&totals.slice(..count)?)?, [6.0, 5.0, 4.0]);
//! # Ok::<(), gpu_runtime::Error>(())
//! ```
//!
//! # Design
//!
//! No one kernel is fast on both a GPU and a CPU, and the fastest scans and sorts can hang on a GPU that does not keep
//! every started group running. So each algorithm has three forms, and the device decides which one runs:
//!
//! | Device | Form |
//! |---|---|
//! | NVIDIA's GPUs from Volta on, through CUDA or OpenCL | Scans take a single pass, and sorts one sweep for each byte. Groups wait for the ones before them. |
//! | Other GPUs | Separate launches find each tile's total and scan the totals. No group waits for another. |
//! | CPUs | Each thread works alone on long ranges, with no barriers. |
//!
//! The kernels are portable C. Each is compiled at its first use with a type, and kept in the runtime's kernel cache.
//! This crate uses only the runtime's public API.
//!
//! # Cargo features
//!
//! | Feature | What it adds |
//! |---|---|
//! | `host` (default) | The runtime's host backend, and the `gemm` crate for matrix products on it. |
//! | `half` | The `half` crate's `f16` and `bf16` as [`Number`]s. |
//!
//! Choose the other backends with `gpu-runtime`'s own features.

#![cfg_attr(docsrs, feature(doc_cfg))]

mod algorithms;
mod array;
mod bounds;
mod convert;
mod form;
mod gather;
mod gemm;
mod histogram;
mod number;
mod operator;
mod program;
mod random;
mod reduce;
mod runs;
mod scan;
mod select;
mod sort;
mod tiles;

pub use algorithms::Algorithms;
pub use gemm::{GemmLibrary, Matrix};
pub use number::{Float, Integer, Number};
pub use operator::{Operator, Predicate};
pub use random::Seed;
pub use sort::SortOptions;

/// What the project's own tests need. It is not part of the API.
#[doc(hidden)]
pub mod __private {
    pub use crate::form::{Form, Overrides};
    pub use crate::program::sources_used;
}
