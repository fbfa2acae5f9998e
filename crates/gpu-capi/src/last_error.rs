//! Each thread's last error, and the wrapper that records it at every entry point.

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use gpu_runtime::{Error, ErrorKind, Result};

use crate::arguments::{read_optional_str, to_c_string};
use crate::error_codes::{self, GPURT_SUCCESS, gpurt_error_t};
use crate::suspension::Suspension;

#[derive(Default)]
struct LastError {
    code: gpurt_error_t,
    message: CString,
    driver_code: c_int,
    driver_name: CString,
}

/// A bit for each error code that the library has returned.
static RETURNED: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static LAST: RefCell<LastError> = RefCell::default();
}

/// Returns the full message of this thread's last error, including any hint or compiler log. It is "" if no call has
/// failed. The string is valid until another call fails on this thread.
#[unsafe(no_mangle)]
pub extern "C" fn gpurt_last_message() -> *const c_char {
    LAST.try_with(|last| last.borrow().message.as_ptr()).unwrap_or(c"".as_ptr())
}

/// Returns the driver's own status code for this thread's last error, or the value of `errno` if a file could not be
/// read or written. Otherwise it returns zero.
#[unsafe(no_mangle)]
pub extern "C" fn gpurt_last_driver_code() -> c_int {
    LAST.try_with(|last| last.borrow().driver_code).unwrap_or(0)
}

/// Returns the driver's name for `gpurt_last_driver_code()`, or "" if there is none. The string is valid until another
/// call fails on this thread.
#[unsafe(no_mangle)]
pub extern "C" fn gpurt_last_driver_name() -> *const c_char {
    LAST.try_with(|last| last.borrow().driver_name.as_ptr()).unwrap_or(c"".as_ptr())
}

/// Turns the status of a vendor's call into an error of this library. If `status` is zero, it returns GPURT_SUCCESS.
/// Otherwise it returns GPURT_ERROR_DRIVER, and makes the status, its name and its text this thread's last error. The
/// two strings may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_vendor_error(
    status: c_int,
    name: *const c_char,
    text: *const c_char,
) -> gpurt_error_t {
    entry_point(|| {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: the header requires each pointer to be null or valid.
        let (name, text) =
            unsafe { (read_optional_str(name, "the name")?, read_optional_str(text, "the text")?) };
        let error =
            Error::new(ErrorKind::Driver, text.unwrap_or("a vendor's call failed").to_owned());
        Err(error.with_status(status, name.unwrap_or_default().to_owned()))
    })
}

/// Returns whether any call of the library has returned the error `code`.
pub(crate) fn has_returned(code: gpurt_error_t) -> bool {
    (0..64).contains(&code) && RETURNED.load(Relaxed) & 1 << code != 0
}

/// Runs the body of a C function. An error or a panic is saved as the thread's last error, and returned as a code.
///
/// Tracking is suspended meanwhile, so that a program's replacement for `malloc` does not re-enter the library.
pub(crate) fn entry_point(body: impl FnOnce() -> Result<()>) -> gpurt_error_t {
    let _suspension = Suspension::begin();
    let error = match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => return GPURT_SUCCESS,
        Ok(Err(error)) => error,
        Err(_) => Error::new(ErrorKind::Driver, "internal error in gpu-runtime; please report it"),
    };
    let code = error_codes::from_kind(error.kind());
    RETURNED.fetch_or(1 << code, Relaxed);
    let details = LastError {
        code,
        message: to_c_string(&error.to_string()),
        driver_code: error.code().unwrap_or(0),
        driver_name: to_c_string(error.name().unwrap_or_default()),
    };
    let _ = LAST.try_with(|last| last.replace(details));
    code
}

/// Returns the message of this thread's last error if that error has `code`, and otherwise the code's description.
pub(crate) fn message_for(code: gpurt_error_t) -> String {
    let message = LAST.try_with(|last| {
        let last = last.borrow();
        if last.code == code { Some(last.message.clone()) } else { None }
    });
    let message = message.ok().flatten();
    message.as_deref().unwrap_or(error_codes::description(code)).to_string_lossy().into_owned()
}
