//! Which backends are compiled in. No other file reads a backend's feature.

use std::sync::Arc;

use gpu_core::Backend;

cfg_if::cfg_if! {
    if #[cfg(feature = "cuda")] {
        const PREFERRED: &str = "cuda";
    } else if #[cfg(feature = "host")] {
        const PREFERRED: &str = "host";
    } else {
        const PREFERRED: &str =
            compile_error!("gpu-runtime needs a backend: turn on the feature `cuda` or `host`");
    }
}

/// The most preferred backend that is compiled in, of CUDA and the host in that order.
/// [`Device::open_default`](crate::Device::open_default) looks there first.
pub const DEFAULT_BACKEND: &str = PREFERRED;

/// Every backend's name, most preferred first.
pub(crate) const NAMES: [&str; 2] = ["cuda", "host"];

pub(crate) fn compiled_in(name: &str) -> Option<Arc<dyn Backend>> {
    match name {
        #[cfg(feature = "cuda")]
        "cuda" => Some(Arc::new(gpu_cuda::Cuda::default())),
        #[cfg(feature = "host")]
        "host" => Some(Arc::new(gpu_host::Host::default())),
        _ => None,
    }
}
