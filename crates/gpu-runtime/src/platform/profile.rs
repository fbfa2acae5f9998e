//! Named ranges that show in profilers.
//!
//! | Cargo feature | A range is |
//! |---|---|
//! | `tracing` | A `tracing` span at the debug level. |
//! | `nvtx` | An NVTX range, for Nsight Systems, if the NVTX library is installed. |
//! | `roctx` | A ROCTx range, for rocprof, if the ROCTx library is installed. |
//!
//! The runtime opens its own range around each allocation, copy, fill, launch, replay, compilation and wait, and
//! [`range`] opens one for the program.
//!
//! Ranges also show in the trace that `GPU_RUNTIME_TRACE=FILE` writes, which needs no feature. With no feature and no
//! trace, a range does nothing.

use std::marker::PhantomData;

use super::trace::HostSpan;

/// An open profiler range, which ends when it is dropped. [`range`] creates one.
///
/// The ranges of a thread must be dropped in the reverse order of their creation.
#[doc(alias("nvtxRangePop", "roctxRangePop"))]
#[derive(Debug)]
#[must_use = "dropping it ends the range at once"]
pub struct Range {
    #[cfg(feature = "tracing")]
    _span: tracing::span::EnteredSpan,
    #[cfg(any(feature = "nvtx", feature = "roctx"))]
    _pushed: vendors::Pushed,
    _traced: HostSpan,
    _on_one_thread: PhantomData<*const ()>,
}

/// Opens one of the runtime's own ranges until the end of the scope.
macro_rules! scope {
    ($name:literal $(, bytes = $bytes:expr)?) => {
        $crate::platform::profile::short_scope!($name $(, bytes = $bytes)?);
        let _traced = $crate::platform::trace::HostSpan::call($name, || None$(.or(Some($bytes)))?);
    };
}
pub(crate) use scope;

/// As `scope`, for a call that is too short and too frequent to show in the trace. `$name` names the `tracing` span.
/// `$label`, which defaults to `$name`, names the NVTX or ROCTx range.
macro_rules! short_scope {
    ($name:literal $(, $field:ident = $value:expr)*) => {
        $crate::platform::profile::short_scope!($name as $name $(, $field = $value)*)
    };
    ($name:literal as $label:expr $(, $field:ident = $value:expr)*) => {
        #[cfg(feature = "tracing")]
        let _span = tracing::debug_span!(target: "gpu_runtime", $name $(, $field = $value)*).entered();
        #[cfg(any(feature = "nvtx", feature = "roctx"))]
        let _pushed = $crate::platform::profile::vendors::Pushed::new($label);
    };
}
pub(crate) use short_scope;

/// Opens a named profiler range, which lasts until the result is dropped.
///
/// It has an effect only in a trace, or with the Cargo feature `tracing`, `nvtx` or `roctx`. In a trace, it also
/// names the [foreign calls](crate::Stream::foreign) that are made within it.
///
/// ```
/// let stream = gpu_runtime::Device::open_default()?.stream();
/// let weights = {
///     let _range = gpu_runtime::profile::range("load weights");
///     stream.upload(&[0.5f32, 1.5])?
/// };
/// assert_eq!(stream.download(&weights)?, [0.5, 1.5]);
/// # Ok::<(), gpu_runtime::Error>(())
/// ```
#[doc(alias("nvtxRangePush", "nvtxRangePushA", "roctxRangePush", "roctxRangePushA"))]
#[inline]
pub fn range(name: &str) -> Range {
    Range {
        #[cfg(feature = "tracing")]
        _span: tracing::debug_span!(target: "gpu_runtime", "range", name).entered(),
        #[cfg(any(feature = "nvtx", feature = "roctx"))]
        _pushed: vendors::Pushed::new(name),
        _traced: HostSpan::range(name),
        _on_one_thread: PhantomData,
    }
}

#[cfg(any(feature = "nvtx", feature = "roctx"))]
pub(crate) mod vendors {
    use std::ffi::{c_char, c_int};
    use std::sync::LazyLock;

    use gpu_core::ErrorKind;
    use gpu_loader::Library;
    use smallvec::SmallVec;

    /// A library's push and pop functions.
    type Calls = (unsafe extern "C" fn(*const c_char) -> c_int, unsafe extern "C" fn() -> c_int);

    static LOADED: LazyLock<Vec<Calls>> = LazyLock::new(|| {
        let nvtx = ["libnvtx3interop.so.1", "libnvToolsExt.so.1", "nvToolsExt64_1.dll"];
        let roctx =
            ["librocprofiler-sdk-roctx.so.1", "librocprofiler-sdk-roctx.so.0", "libroctx64.so.4"];
        let mut loaded = Vec::new();
        if cfg!(feature = "nvtx") {
            loaded.extend(load("nvtx", &nvtx, &["CUDA_PATH", "CUDA_HOME"], "/usr/local/cuda"));
        }
        if cfg!(feature = "roctx") {
            loaded.extend(load("roctx", &roctx, &["ROCM_PATH"], "/opt/rocm"));
        }
        loaded
    });

    fn load(prefix: &str, names: &[&str], variables: &[&str], root: &str) -> Option<Calls> {
        let library = Library::open(
            prefix,
            &gpu_loader::in_roots(names, &gpu_loader::roots(variables, root)),
            ErrorKind::Unsupported,
        )
        .ok()?;
        // SAFETY: NVTX and ROCTx both declare these functions with the signatures in `Calls`.
        unsafe {
            library
                .function(&format!("{prefix}RangePushA"))
                .ok()
                .zip(library.function(&format!("{prefix}RangePop")).ok())
        }
    }

    /// A range that has been pushed in each of these libraries, and is popped on drop.
    #[derive(Debug)]
    pub(crate) struct Pushed(&'static [Calls]);

    impl Pushed {
        pub(crate) fn new(name: &str) -> Self {
            let loaded = if crate::platform::process::is_running() { &LOADED[..] } else { &[] };
            for (push, _) in loaded {
                let name: SmallVec<[u8; 64]> = name.bytes().chain([0]).collect();
                // SAFETY: the name ends with a NUL, and the library copies it.
                unsafe { push(name.as_ptr().cast()) };
            }
            Self(loaded)
        }
    }

    impl Drop for Pushed {
        fn drop(&mut self) {
            for (_, pop) in self.0 {
                // SAFETY: the function has no preconditions.
                unsafe { pop() };
            }
        }
    }
}
