//! Macros for code that needs a GPU backend, and shortcuts for checking conditions and stopping on an error.

use std::fmt::Display;
use std::io::Write;

use gpu_core::{Error, ErrorKind, Result};

/// Compiles items or statements only if `gpu-runtime` is built with a GPU backend.
///
/// The GPU backends are the features `hip`, `cuda` and `opencl`. The calling crate's own features do not matter, and
/// nor does whether the machine has a GPU.
///
/// ```
/// gpu_runtime::if_gpu! {
///     assert_ne!(gpu_runtime::DEFAULT_BACKEND, "host");
/// }
/// ```
#[macro_export]
macro_rules! if_gpu {
    ($($code:tt)*) => { $crate::__by_gpu_backend! { { $($code)* } {} } };
}

/// Evaluates an expression of type [`Result`](crate::Result) if `gpu-runtime` is built with a GPU backend.
///
/// Otherwise the expression is not compiled, as with [`if_gpu!`], and the result is a
/// [`NoDriver`](crate::ErrorKind::NoDriver) error.
///
/// ```
/// use gpu_runtime::{DEFAULT_BACKEND, Result, gpu_or_error};
///
/// let answer: Result<u32> = gpu_or_error!(Ok(42));
/// assert_eq!(answer.is_ok(), DEFAULT_BACKEND != "host");
/// ```
#[macro_export]
macro_rules! gpu_or_error {
    ($result:expr $(,)?) => {
        $crate::__by_gpu_backend! { { $result } { ::core::result::Result::Err($crate::__private::no_gpu_backend()) } }
    };
}

/// Unwraps a [`Result`](crate::Result), or prints the error and aborts the process.
///
/// It prints the file, the line, the text of the call, and the error with its hint. It does the same in debug and
/// release builds.
///
/// ```
/// use gpu_runtime::{Device, check};
///
/// let stream = check!(Device::open_default()).stream();
/// assert_eq!(check!(stream.zeros::<f32>(8)).len(), 8);
/// ```
#[doc(alias("checkCudaErrors", "CUDA_CHECK", "HIP_CHECK"))]
#[macro_export]
macro_rules! check {
    ($result:expr $(,)?) => {
        match $result {
            ::core::result::Result::Ok(value) => value,
            ::core::result::Result::Err(error) => $crate::__private::abort(
                &error,
                ::core::stringify!($result),
                ::core::file!(),
                ::core::line!(),
            ),
        }
    };
}

/// Returns a [`CheckFailed`](crate::ErrorKind::CheckFailed) error from the enclosing function if a condition is false.
///
/// The optional message takes the arguments of [`format!`], and is formatted only on failure.
///
/// ```
/// fn halve(len: usize) -> gpu_runtime::Result<usize> {
///     gpu_runtime::ensure!(len % 2 == 0, "{len} is odd");
///     Ok(len / 2)
/// }
/// assert!(halve(3).unwrap_err().message().contains("3 is odd"));
/// ```
#[macro_export]
macro_rules! ensure {
    ($condition:expr $(,)?) => { $crate::ensure!($condition, "it is false") };
    ($condition:expr, $($message:tt)+) => {
        if let false = $condition {
            let message = ::core::format_args!($($message)+);
            let error = $crate::__private::check_failed(::core::stringify!($condition), ::core::file!(), ::core::line!(), &message);
            return ::core::result::Result::Err(::core::convert::From::from(error));
        }
    };
}

/// Adds a method to [`Result`] that ends the program on an error.
///
/// ```
/// use gpu_runtime::{Device, OrExit};
///
/// let stream = Device::open_default().or_exit("solver").stream();
/// assert_eq!(stream.zeros::<f32>(8).or_exit("solver").len(), 8);
/// ```
pub trait OrExit<T>: sealed::Sealed {
    /// Returns the value, or prints the error and exits with status 1.
    ///
    /// The error goes to standard error, after `domain` and a colon. `domain` is usually the name of your program or
    /// library.
    fn or_exit(self, domain: &str) -> T;
}

mod sealed {
    pub trait Sealed {}
    impl<T> Sealed for gpu_core::Result<T> {}
}

impl<T> OrExit<T> for Result<T> {
    fn or_exit(self, domain: &str) -> T {
        self.unwrap_or_else(|error| {
            let _ = writeln!(std::io::stderr(), "{domain}: {error}");
            std::process::exit(1)
        })
    }
}

/// Prints the error of a failed `check!`, and aborts the process.
#[cold]
pub fn abort(error: &Error, call: &str, file: &str, line: u32) -> ! {
    let _ = writeln!(std::io::stderr(), "{file}:{line}: `{call}` failed: {error}");
    std::process::abort()
}

/// Builds the error that `ensure!` returns.
#[cold]
pub fn check_failed(condition: &str, file: &str, line: u32, message: &dyn Display) -> Error {
    Error::new(ErrorKind::CheckFailed, format!("{file}:{line}: `{condition}`: {message}"))
}

/// Builds the error that `gpu_or_error!` evaluates to without a GPU backend.
#[cold]
pub fn no_gpu_backend() -> Error {
    Error::new(ErrorKind::NoDriver, "this program was built with no GPU backend")
        .with_hint("build with gpu-runtime's feature `hip`, `cuda` or `opencl`")
}
