//! The CUDA backend of `gpu-runtime`, on `cust`'s bindings and NVRTC.
//!
//! It builds with no SDK and starts with no driver: both libraries are loaded at first use. It calls
//! `cust::sys` rather than `cust`'s wrappers, which neither hold nor bind their context.

mod backend;
mod compiler;
mod context;
mod driver;
mod graph;
mod image;
mod interop;
mod memory;
mod nvrtc;
mod queues;
mod sharing;
mod status;

pub use backend::Cuda;
#[doc(hidden)]
pub use driver::DRIVER;

const NAME: &str = "cuda";

/// For the fuzzer.
#[cfg(fuzzing)]
pub fn is_image(bytes: &[u8]) -> bool {
    image::Image::new(bytes).is_ok()
}
