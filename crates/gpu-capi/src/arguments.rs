//! Converts the arguments that C passes by pointer: arrays, strings and output parameters.

use std::ffi::{CStr, CString, c_char};
use std::mem::MaybeUninit;

use gpu_runtime::Result;

use crate::error_codes::invalid;

/// Stores the result of `compute` in an output parameter.
///
/// A null `output` is an error, and `compute` is then not called. If `compute` fails, `output` holds `T::default()`.
///
/// # Safety
/// `output` must be null or valid for writes.
pub(crate) unsafe fn write_output<T: Default>(
    output: *mut T,
    compute: impl FnOnce() -> Result<T>,
) -> Result<()> {
    // SAFETY: the caller guarantees that a pointer that is not null is valid for writes.
    let Some(output) = (unsafe { output.cast::<MaybeUninit<T>>().as_mut() }) else {
        return Err(invalid("an output pointer is null"));
    };
    let output = output.write(T::default());
    *output = compute()?;
    Ok(())
}

/// Borrows a C array, which may be null if it is empty. `what` names the argument in an error message.
///
/// # Safety
/// `start` must be null, or point to `len` elements that live for `'a`.
pub(crate) unsafe fn read_slice<'a, T>(start: *const T, len: usize, what: &str) -> Result<&'a [T]> {
    if len == 0 {
        return Ok(&[]);
    }
    if start.is_null() {
        return Err(invalid(format!("{what} is null")));
    }
    if len > isize::MAX as usize / size_of::<T>() {
        return Err(invalid(format!("{what} has an impossible length of {len}")));
    }
    // SAFETY: `start` is not null, so the caller guarantees that it points to `len` elements.
    Ok(unsafe { std::slice::from_raw_parts(start, len) })
}

/// Borrows a C string, which must be UTF-8. `what` names the argument in an error message.
///
/// # Safety
/// `start` must be null, or point to a NUL-terminated string that lives for `'a`.
pub(crate) unsafe fn read_str<'a>(start: *const c_char, what: &str) -> Result<&'a str> {
    // SAFETY: passed on to the caller.
    let string = unsafe { read_c_string(start, what) }?;
    string.to_str().map_err(|error| invalid(format!("{what} is not UTF-8: {error}")))
}

/// Like [`read_str`], but accepts any bytes.
///
/// # Safety
/// The same as for [`read_str`].
pub(crate) unsafe fn read_c_string<'a>(start: *const c_char, what: &str) -> Result<&'a CStr> {
    if start.is_null() {
        return Err(invalid(format!("{what} is null")));
    }
    // SAFETY: `start` is not null, so the caller guarantees that it points to a string.
    Ok(unsafe { CStr::from_ptr(start) })
}

/// Like [`read_str`], but returns `None` for a null pointer.
///
/// # Safety
/// The same as for [`read_str`].
pub(crate) unsafe fn read_optional_str<'a>(
    start: *const c_char,
    what: &str,
) -> Result<Option<&'a str>> {
    if start.is_null() {
        return Ok(None);
    }
    // SAFETY: the caller meets the same requirement.
    unsafe { read_str(start, what) }.map(Some)
}

/// Copies a string for C, leaving out any NULs inside it.
pub(crate) fn to_c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "")).unwrap_or_default()
}
