//! What the backends whose kernels are C++ have in common: the prelude, the run-time compiler's
//! interface, the reading of signatures from symbols, and the passing of arguments. It serves
//! `gpu-runtime`'s backends and is not meant for other use.

mod arguments;
mod numbers;
pub mod probe;
mod rtc;
mod signature;
mod symbols;

pub use arguments::{fill_value, with_argument_pointers};
pub use rtc::{Rtc, Target};
pub use signature::{add_passed_sizes, describe};
pub use symbols::{
    kernels_in_object, kernels_in_ptx, symbols_in_object, variable_size, without_unique_symbols,
};

/// The part of the prelude that is the same in any C++ dialect. It needs the macro `DEVICE`.
pub const CXX_PRELUDE: &str = include_str!("cxx.h");

/// The prelude of CUDA and HIP. It needs the macro `LANE_COUNT`.
pub const GPU_PRELUDE: &str =
    concat!("#define DEVICE __device__ inline\n", include_str!("cxx.h"), include_str!("gpu.h"));
