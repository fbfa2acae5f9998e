//! The backends that are compiled in. No other file tests a backend's Cargo feature.

use std::sync::Arc;

use gpu_core::Backend;

cfg_if::cfg_if! {
    if #[cfg(feature = "hip")] {
        const PREFERRED: &str = "hip";
    } else if #[cfg(feature = "cuda")] {
        const PREFERRED: &str = "cuda";
    } else if #[cfg(feature = "opencl")] {
        const PREFERRED: &str = "opencl";
    } else if #[cfg(feature = "host")] {
        const PREFERRED: &str = "host";
    } else {
        const PREFERRED: &str =
            compile_error!("gpu-runtime needs a backend: turn on the feature `hip`, `cuda`, `opencl` or `host`");
    }
}

/// The name of the most preferred backend that is compiled in: `hip`, `cuda`, `opencl` or `host`, in that order.
///
/// [`Device::open_default`](crate::Device::open_default) searches it first.
///
/// ```
/// assert!(["hip", "cuda", "opencl", "host"].contains(&gpu_runtime::DEFAULT_BACKEND));
/// ```
pub const DEFAULT_BACKEND: &str = PREFERRED;

/// Every backend's name, most preferred first.
pub(crate) const NAMES: [&str; 4] = ["hip", "cuda", "opencl", "host"];

pub(crate) fn compiled_in(name: &str) -> Option<Arc<dyn Backend>> {
    match name {
        #[cfg(feature = "hip")]
        "hip" => Some(Arc::new(gpu_hip::Hip::default())),
        #[cfg(feature = "cuda")]
        "cuda" => Some(Arc::new(gpu_cuda::Cuda::default())),
        #[cfg(feature = "opencl")]
        "opencl" => Some(Arc::new(gpu_opencl::OpenCl::default())),
        #[cfg(feature = "host")]
        "host" => Some(Arc::new(gpu_host::Host::default())),
        _ => None,
    }
}

cfg_if::cfg_if! {
    if #[cfg(any(feature = "hip", feature = "cuda", feature = "opencl"))] {
        #[doc(hidden)]
        #[macro_export]
        macro_rules! __by_gpu_backend {
            ({ $($with:tt)* } { $($without:tt)* }) => { $($with)* };
        }
    } else {
        #[doc(hidden)]
        #[macro_export]
        macro_rules! __by_gpu_backend {
            ({ $($with:tt)* } { $($without:tt)* }) => { $($without)* };
        }
    }
}
