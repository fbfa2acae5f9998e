//! Converting the driver's status codes to errors.

use std::ffi::{CStr, c_char, c_int};

use cust::sys::CUresult;
use gpu_core::{Error, ErrorKind, Result};
use gpu_loader::Failure;

use crate::driver::DRIVER;

/// Calls a function of `cust::sys` and checks its status. It needs an `unsafe` block around it.
macro_rules! call {
    ($name:ident($($arg:expr),* $(,)?)) => {
        $crate::status::check(cust::sys::$name($($arg),*), stringify!($name))
    };
}
pub(crate) use call;

#[inline]
pub(crate) fn check(status: CUresult, operation: &'static str) -> Result<()> {
    if status == CUresult::CUDA_SUCCESS { Ok(()) } else { Err(error(status as i32, operation)) }
}

/// Checks the raw status code of a call that did not go through a forwarder.
pub(crate) fn check_code(code: c_int, operation: &'static str) -> Result<()> {
    if code == 0 { Ok(()) } else { Err(error(code, operation)) }
}

#[cold]
fn error(status: i32, operation: &'static str) -> Error {
    let error = match DRIVER.failure(status) {
        Failure::NotCalled(error) => error,
        Failure::Status(code) => {
            let (kind, hint) = classify(code);
            let text = describe("cuGetErrorString", code)
                .unwrap_or("the driver has no description of this error".into());
            let name = describe("cuGetErrorName", code).unwrap_or("CUDA_ERROR_UNKNOWN".into());
            let error = Error::new(kind, text).with_status(code, name);
            match hint {
                Some(hint) => error.with_hint(hint),
                None => error,
            }
        }
    };
    error.with_backend(crate::NAME).with_operation(operation)
}

/// Returns the error kind and the hint for a `CUresult` code.
fn classify(code: i32) -> (ErrorKind, Option<&'static str>) {
    use ErrorKind::*;
    match code {
        1 => (InvalidValue, None),
        2 => (OutOfMemory, Some("drop buffers, or see what else is using the GPU with nvidia-smi")),
        4 | 709 => (ShuttingDown, None),
        34 => (
            NoDriver,
            Some("this is the toolkit's stub; take its `stubs` folder off LD_LIBRARY_PATH"),
        ),
        35 | 36 => (NoDriver, Some("update the NVIDIA driver")),
        100 => (NoDevice, Some("check nvidia-smi and CUDA_VISIBLE_DEVICES")),
        101 => (NoDevice, None),
        209 => (
            InvalidBinary,
            Some(
                "the binary has no code for this GPU; build it for the architecture named, or with PTX",
            ),
        ),
        200 | 218 | 221 | 300 => (InvalidBinary, None),
        222 => (
            InvalidBinary,
            Some(
                "the PTX is newer than the driver; update the driver, or build a cubin for the architecture named",
            ),
        ),
        500 => (NotFound, None),
        600 => (NotReady, None),
        701 => (InvalidGrid, Some("use smaller groups")),
        214 | 220 | 226 | 700 | 702 | 710 | 714..=719 | 721 => {
            (DeviceLost, Some("an earlier kernel may have faulted; compute-sanitizer shows where"))
        }
        801 => (Unsupported, None),
        803 | 804 => {
            (Driver, Some("the driver's library and kernel module differ; reboot or reinstall"))
        }
        _ => (Driver, None),
    }
}

/// Calls `cuGetErrorString` or `cuGetErrorName`. It bypasses `cust`, whose enum cannot hold a code that is newer than
/// its bindings.
fn describe(getter: &str, code: i32) -> Option<String> {
    type Getter = unsafe extern "C" fn(c_int, *mut *const c_char) -> c_int;
    let mut text = std::ptr::null();
    // SAFETY: both getters have this type, and return a static string on success.
    unsafe {
        let getter: Getter = DRIVER.library().ok()?.function(getter).ok()?;
        if getter(code, &mut text) != 0 || text.is_null() {
            return None;
        }
        Some(CStr::from_ptr(text).to_string_lossy().into_owned())
    }
}
