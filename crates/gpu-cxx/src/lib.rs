//! What the backends whose kernels are C++ have in common: the prelude, the run-time compiler's
//! interface, the reading of signatures from symbols, and the passing of arguments. It serves
//! `gpu-runtime`'s backends and is not meant for other use.

mod arguments;
mod rtc;
mod signature;
mod symbols;

pub use arguments::with_argument_pointers;
pub use rtc::Rtc;
pub use symbols::{kernels_in_object, kernels_in_ptx, variable_size};

/// The part of the prelude that is the same in any C++ dialect.
pub const TYPES: &str = include_str!("types.h");

/// The whole prelude of CUDA and HIP.
pub const GPU_PRELUDE: &str = concat!(include_str!("types.h"), include_str!("gpu.h"));
