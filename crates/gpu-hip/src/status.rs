//! Converting HIP's status codes to errors.

use std::ffi::{CStr, c_char, c_int};

use gpu_core::{Error, ErrorKind, Result};
use gpu_loader::Failure;
use hip_runtime_sys::hipError_t;

use crate::driver::DRIVER;

/// Calls a function of `hip-runtime-sys` and checks its status. It needs an `unsafe` block around it.
macro_rules! call {
    ($name:ident($($arg:expr),* $(,)?)) => {
        $crate::status::check(hip_runtime_sys::$name($($arg),*), stringify!($name))
    };
}
pub(crate) use call;

#[inline]
pub(crate) fn check(status: hipError_t, operation: &'static str) -> Result<()> {
    if status == hipError_t::hipSuccess { Ok(()) } else { Err(error(status, operation)) }
}

/// Checks the status of a query, and returns whether the work has finished. "Not ready" is `Ok(false)`.
pub(crate) fn readiness(status: hipError_t, operation: &'static str) -> Result<bool> {
    if status != hipError_t::hipErrorNotReady {
        return check(status, operation).map(|()| true);
    }
    // Before ROCm 7, "not ready" is saved as the thread's last error too, so clear it.
    // SAFETY: the call has no preconditions.
    unsafe { hip_runtime_sys::hipGetLastError() };
    Ok(false)
}

#[cold]
fn error(status: hipError_t, operation: &'static str) -> Error {
    let error = match DRIVER.failure(status as i32) {
        Failure::NotCalled(error) => error,
        Failure::Status(code) => {
            // Clear the thread's last error. Otherwise the next code that checks it would blame its own call.
            // SAFETY: the call has no preconditions.
            unsafe { hip_runtime_sys::hipGetLastError() };
            let (kind, hint) = classify(code);
            let text = describe("hipGetErrorString", code)
                .unwrap_or("the runtime has no description of this error".into());
            let name = describe("hipGetErrorName", code).unwrap_or("hipErrorUnknown".into());
            let error = Error::new(kind, text).with_status(code, name);
            match hint {
                Some(hint) => error.with_hint(hint),
                None => error,
            }
        }
    };
    error.with_backend(crate::NAME).with_operation(operation)
}

/// Returns the error kind and the hint for a `hipError_t` code.
fn classify(code: i32) -> (ErrorKind, Option<&'static str>) {
    use ErrorKind::*;
    match code {
        1 => (InvalidValue, None),
        2 => (OutOfMemory, Some("drop buffers, or see what else is using the GPU with rocm-smi")),
        4 | 709 => (ShuttingDown, None),
        9 | 701 => (InvalidGrid, Some("use smaller groups")),
        35 => (NoDriver, Some("update the amdgpu driver")),
        // ROCm 5.2 returns "invalid device" (101) when there is no device.
        100 | 101 => (
            NoDevice,
            Some(
                "check rocminfo, access to /dev/kfd, HIP_VISIBLE_DEVICES and ROCR_VISIBLE_DEVICES",
            ),
        ),
        209 => (
            InvalidBinary,
            Some("the binary has no code for this GPU; build it for the architecture named"),
        ),
        98 | 200 | 218 | 303 => (InvalidBinary, None),
        500 => (NotFound, None),
        600 => (NotReady, None),
        214 | 700 | 702 | 710 | 719 => {
            (DeviceLost, Some("an earlier kernel may have faulted; rocgdb shows where"))
        }
        801 => (Unsupported, None),
        _ => (Driver, None),
    }
}

/// Calls `hipGetErrorString` or `hipGetErrorName`. It bypasses the bindings, whose enum cannot hold a code that is
/// newer than they are.
fn describe(getter: &str, code: i32) -> Option<String> {
    // SAFETY: both getters have this type, and return a static string or null.
    unsafe {
        let getter: unsafe extern "C" fn(c_int) -> *const c_char =
            DRIVER.library().ok()?.function(getter).ok()?;
        let text = getter(code);
        if text.is_null() {
            return None;
        }
        Some(CStr::from_ptr(text).to_string_lossy().into_owned())
    }
}
