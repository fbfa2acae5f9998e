//! Reading what C passes by pointer.

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;

use gpu_runtime::Result;

use crate::error::invalid;

/// Where a result goes. It is checked before any work is done.
///
/// # Safety
/// The pointer is null, or may be written for `'a`.
pub(crate) unsafe fn place<'a, T>(pointer: *mut T) -> Result<&'a mut MaybeUninit<T>> {
    // SAFETY: passed on to the caller.
    unsafe { pointer.cast::<MaybeUninit<T>>().as_mut() }
        .ok_or_else(|| invalid("the place for a result is null"))
}

/// Writes what `make` gives; or after its failure, the default.
///
/// # Safety
/// As for `place`.
pub(crate) unsafe fn give<T: Default>(
    pointer: *mut T,
    make: impl FnOnce() -> Result<T>,
) -> Result<()> {
    // SAFETY: passed on to the caller.
    let result = unsafe { place(pointer) }?.write(T::default());
    make().map(|value| *result = value)
}

/// # Safety
/// The pointer is null, or to `len` elements that live for `'a`.
pub(crate) unsafe fn list<'a, T>(start: *const T, len: usize, what: &str) -> Result<&'a [T]> {
    match len {
        0 => Ok(&[]),
        _ if start.is_null() => Err(invalid(format!("{what} is null"))),
        _ if len > isize::MAX as usize / size_of::<T>() => {
            Err(invalid(format!("{what} cannot be {len} long")))
        }
        // SAFETY: passed on to the caller.
        _ => Ok(unsafe { std::slice::from_raw_parts(start, len) }),
    }
}

/// # Safety
/// The pointer is null, or to text with a NUL at its end that lives for `'a`.
pub(crate) unsafe fn text<'a>(start: *const c_char, what: &str) -> Result<&'a str> {
    // SAFETY: passed on to the caller.
    unsafe { list(start, 1, what).map(|_| CStr::from_ptr(start)) }?
        .to_str()
        .map_err(|error| invalid(format!("{what} is not UTF-8: {error}")))
}
