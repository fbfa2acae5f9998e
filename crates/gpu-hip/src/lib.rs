//! The HIP backend of `gpu-runtime`, built on `hip-runtime-sys` and hiprtc.
//!
//! It builds without ROCm and starts without a driver, because the libraries are loaded on first use. The bindings were
//! generated from ROCm 5.4, so this crate uses only the calls and struct layouts that ROCm 6 and 7 left unchanged.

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
mod pointers;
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
