//! Named ranges for profilers.
//!
//! With the feature `tracing` a range is a span at the debug level. With `nvtx` or `roctx` it also shows in Nsight
//! Systems or rocprof, if that vendor's library is installed. The runtime opens one around each allocation, copy,
//! fill, launch, replay, compilation and wait. With those features off, a range is nothing.

use std::marker::PhantomData;

/// A range that ends when it is dropped. Ranges on one thread must nest.
#[derive(Debug)]
#[must_use = "dropping it ends the range at once"]
pub struct Range {
    #[cfg(feature = "tracing")]
    _span: tracing::span::EnteredSpan,
    #[cfg(any(feature = "nvtx", feature = "roctx"))]
    _pushed: vendors::Pushed,
    _on_one_thread: PhantomData<*const ()>,
}

/// Opens a range of the runtime's own, for the rest of the scope. `$label` names it for the vendors' tools.
macro_rules! scope {
    ($name:literal $(, $field:ident = $value:expr)*) => {
        $crate::platform::profile::scope!($name as $name $(, $field = $value)*)
    };
    ($name:literal as $label:expr $(, $field:ident = $value:expr)*) => {
        #[cfg(feature = "tracing")]
        let _span = tracing::debug_span!(target: "gpu_runtime", $name $(, $field = $value)*).entered();
        #[cfg(any(feature = "nvtx", feature = "roctx"))]
        let _pushed = $crate::platform::profile::vendors::Pushed::new($label);
    };
}
pub(crate) use scope;

/// Opens a range around the program's own work.
#[inline]
#[allow(unused_variables, reason = "with the features off, nothing takes the name")]
pub fn range(name: &str) -> Range {
    Range {
        #[cfg(feature = "tracing")]
        _span: tracing::debug_span!(target: "gpu_runtime", "range", name).entered(),
        #[cfg(any(feature = "nvtx", feature = "roctx"))]
        _pushed: vendors::Pushed::new(name),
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

    type Calls = (unsafe extern "C" fn(*const c_char) -> c_int, unsafe extern "C" fn() -> c_int);

    static LOADED: LazyLock<Vec<Calls>> = LazyLock::new(|| {
        let nvtx = ["libnvtx3interop.so.1", "libnvToolsExt.so.1", "nvToolsExt64_1.dll"];
        let roctx =
            ["librocprofiler-sdk-roctx.so.1", "librocprofiler-sdk-roctx.so.0", "libroctx64.so.4"];
        let nvtx = cfg!(feature = "nvtx")
            .then(|| load("nvtx", &nvtx, &["CUDA_PATH", "CUDA_HOME"], "/usr/local/cuda"));
        let roctx =
            cfg!(feature = "roctx").then(|| load("roctx", &roctx, &["ROCM_PATH"], "/opt/rocm"));
        [nvtx, roctx].into_iter().flatten().flatten().collect()
    });

    fn load(prefix: &str, names: &[&str], variables: &[&str], root: &str) -> Option<Calls> {
        let library = Library::open(
            prefix,
            &gpu_loader::under_roots(names, variables, root),
            ErrorKind::Unsupported,
        )
        .ok()?;
        // SAFETY: both vendors give these functions these types.
        unsafe {
            library
                .function(&format!("{prefix}RangePushA"))
                .ok()
                .zip(library.function(&format!("{prefix}RangePop")).ok())
        }
    }

    #[derive(Debug)]
    pub(crate) struct Pushed(&'static [Calls]);

    impl Pushed {
        pub(crate) fn new(name: &str) -> Self {
            let loaded = if crate::platform::process::is_running() { &LOADED[..] } else { &[] };
            for (push, _) in loaded {
                let name: SmallVec<[u8; 64]> = name.bytes().chain([0]).collect();
                // SAFETY: the name ends with a NUL, and is copied.
                unsafe { push(name.as_ptr().cast()) };
            }
            Self(loaded)
        }
    }

    impl Drop for Pushed {
        fn drop(&mut self) {
            // SAFETY: the call has no conditions.
            self.0.iter().for_each(|(_, pop)| _ = unsafe { pop() });
        }
    }
}
