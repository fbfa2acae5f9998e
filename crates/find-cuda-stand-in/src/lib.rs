//! Replaces the crate that `cust`'s build script uses to find a CUDA toolkit.

/// Does nothing, because `gpu-cuda` loads the driver at run time.
pub fn include_cuda() {}
