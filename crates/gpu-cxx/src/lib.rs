//! Code shared by the backends that compile kernels as C++: the prelude, the interface to NVRTC and hiprtc, reading
//! signatures from mangled symbols, and passing arguments. This crate is internal to `gpu-runtime`'s backends.
//!
//! The text of this crate's headers is part of the kernel cache's key, so even editing a comment in one makes every
//! cached kernel miss.

mod arguments;
mod headers;
mod initialisers;
mod numbers;
pub mod probe;
mod rtc;
mod signature;
mod spelling;
mod symbols;
mod unit;

use gpu_core::{Error, ErrorKind, Result};

pub use arguments::{fill_value, with_argument_pointers};
pub use rtc::{Rtc, Target};
pub use signature::{add_passed_sizes, demangled, describe};
pub use symbols::{
    kernels_in_object, kernels_in_ptx, symbols_in_object, variable_size, without_unique_symbols,
};

/// The start of the prelude that CUDA, HIP and the host share. The macros `__GPU_FUNCTION` and `__GPU_SHARED_OFFSET`
/// must be defined before it.
pub const CXX_PRELUDE: &str = include_str!("cxx.h");

/// The end of the prelude that they share. It follows the backend's own built-in functions.
pub const OVERLOADS: &str = include_str!("overloads.h");

/// Goes before the prelude when a source has failed to compile without it, to allow `restrict` and `DEVICE inline`.
pub const C99_KEYWORDS: &str = "#define __GPU_C99_KEYWORDS 1\n";

/// The prelude of CUDA and HIP. The macro `LANE_COUNT` must be defined before it.
pub const GPU_PRELUDE: &str = concat!(
    "#define __GPU_FUNCTION __device__\n#define __GPU_SHARED_OFFSET i32\n",
    include_str!("cxx.h"),
    include_str!("gpu.h"),
    include_str!("overloads.h")
);

/// Returns the outcome of `retry` if `error` is the compiler's rejection of a source, and otherwise `error`.
pub fn if_rejected<T>(error: Error, retry: impl FnOnce() -> Result<T>) -> Result<T> {
    if error.kind() == ErrorKind::Compile { retry() } else { Err(error) }
}

/// Creates a folder with a path that has never been used before. No other user can write to it, whatever the umask is.
pub fn private_folder() -> std::io::Result<tempfile::TempDir> {
    let prefix = gpu_core::scratch::unique_prefix();
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    builder.prefix(&prefix).tempdir()
}
