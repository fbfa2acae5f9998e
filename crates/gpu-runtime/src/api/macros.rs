//! Macros for code that needs a GPU backend, and for programs that would rather stop than handle an error.

use std::fmt::Display;
use std::io::Write;

use gpu_core::{Error, ErrorKind, Result};

/// Compiles items or statements only if `gpu-runtime` has the feature `hip`, `cuda` or `opencl`. The caller's
/// own features play no part.
///
/// ```
/// gpu_runtime::if_gpu! {
///     fn greet() { println!("built with a GPU backend"); }
/// }
/// ```
#[macro_export]
macro_rules! if_gpu {
    ($($code:tt)*) => { $crate::__by_gpu_backend! { { $($code)* } {} } };
}

/// An expression of type [`Result`](crate::Result) that is compiled only with a GPU backend, as for [`if_gpu!`].
/// With none it is a [`NoDriver`](crate::ErrorKind::NoDriver) error.
///
/// ```
/// let device: gpu_runtime::Result<gpu_runtime::Device> = gpu_runtime::gpu_or_error!(gpu_runtime::Device::open("gpu"));
/// ```
#[macro_export]
macro_rules! gpu_or_error {
    ($result:expr $(,)?) => {
        $crate::__by_gpu_backend! { { $result } { ::core::result::Result::Err($crate::__private::no_gpu_backend()) } }
    };
}

/// Gives the value of a [`Result`](crate::Result). On an error it prints that with its hint, the call's text, the
/// file and the line, and aborts. It is the same in debug and release builds.
///
/// ```
/// let device = gpu_runtime::check!(gpu_runtime::Device::open_default());
/// ```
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

/// Returns a [`CheckFailed`](crate::ErrorKind::CheckFailed) error from the function unless the condition holds.
/// The message is formatted only then.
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

/// Ends the program on an error.
pub trait OrExit<T>: sealed::Sealed {
    /// Gives the value; or prints `domain` and the error to standard error, and exits with status 1.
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

/// The failing arm of `check!`.
#[cold]
pub fn abort(error: &Error, call: &str, file: &str, line: u32) -> ! {
    let _ = writeln!(std::io::stderr(), "{file}:{line}: `{call}` failed: {error}");
    std::process::abort()
}

/// The error of `ensure!`.
#[cold]
pub fn check_failed(condition: &str, file: &str, line: u32, message: &dyn Display) -> Error {
    Error::new(ErrorKind::CheckFailed, format!("{file}:{line}: `{condition}`: {message}"))
}

/// The error of `gpu_or_error!`.
#[cold]
pub fn no_gpu_backend() -> Error {
    Error::new(ErrorKind::NoDriver, "this program was built with no GPU backend")
        .with_hint("build with gpu-runtime's feature `hip`, `cuda` or `opencl`")
}
