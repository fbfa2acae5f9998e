//! Code shared by the backends that compile kernels as C++: the prelude, the interface to NVRTC and hiprtc, reading
//! signatures from mangled symbols, and passing arguments. This crate is internal to `gpu-runtime`'s backends.
//!
//! The text of this crate's `.h` files is part of the kernel cache's key, so even editing a comment in one makes every
//! cached kernel miss.

mod arguments;
mod numbers;
pub mod probe;
mod rtc;
mod signature;
mod spelling;
mod symbols;

pub use arguments::{fill_value, with_argument_pointers};
pub use rtc::{Rtc, Target};
pub use signature::{add_passed_sizes, describe};
pub use symbols::{
    kernels_in_object, kernels_in_ptx, symbols_in_object, variable_size, without_unique_symbols,
};

/// The part of the prelude that CUDA, HIP and the host share. The macro `DEVICE` must be defined before it.
pub const CXX_PRELUDE: &str = include_str!("cxx.h");

/// The prelude of CUDA and HIP. The macro `LANE_COUNT` must be defined before it.
pub const GPU_PRELUDE: &str =
    concat!("#define DEVICE __device__ inline\n", include_str!("cxx.h"), include_str!("gpu.h"));
