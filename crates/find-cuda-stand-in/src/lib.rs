//! Takes the place of the crate that `cust`'s build script uses to find a CUDA toolkit.

/// Links nothing: `gpu-cuda` loads the driver when the program runs.
pub fn include_cuda() {}
