//! The HIP backend of `gpu-runtime`, on `hip-runtime-sys` and hiprtc.
//!
//! It builds with no ROCm and starts with no driver: the libraries are loaded at first use. The bindings
//! are those of ROCm 5.4, so it keeps to the calls and layouts that ROCm 6 and 7 left unchanged.

mod backend;
mod bundle;
mod compiler;
mod context;
mod driver;
mod graph;
mod hiprtc;
mod image;
mod interop;
mod memory;
mod queues;
mod sharing;
mod status;

pub use backend::Hip;
#[doc(hidden)]
pub use {
    bundle::{decompress, unbundle},
    compiler::compile_for,
    image::kernels,
};

const NAME: &str = "hip";
