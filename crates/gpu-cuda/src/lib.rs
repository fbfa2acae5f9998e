//! The CUDA backend of `gpu-runtime`, built on `cust`'s bindings and NVRTC.
//!
//! It builds without an SDK and starts without a driver, because the driver and NVRTC are loaded on first use. It calls
//! `cust::sys` directly, because `cust`'s wrappers neither keep their context alive nor make it current.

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
mod toolkit;

pub use backend::Cuda;
#[doc(hidden)]
pub use driver::DRIVER;

const NAME: &str = "cuda";

/// Returns whether `bytes` pass the checks on a module image. Only the fuzzer calls it.
#[cfg(fuzzing)]
pub fn is_image(bytes: &[u8]) -> bool {
    image::Image::new(bytes).is_ok()
}
