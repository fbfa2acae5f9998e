//! Error codes, and the boundary that turns an error or a panic into one.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};

use gpu_runtime::{Error, ErrorKind, Result, tracking};

/// What nearly every function returns. A later release may add codes.
pub type gpurt_error_t = c_int;

pub const GPURT_SUCCESS: gpurt_error_t = 0;
pub const GPURT_ERROR_NO_DRIVER: gpurt_error_t = 1;
pub const GPURT_ERROR_NO_DEVICE: gpurt_error_t = 2;
pub const GPURT_ERROR_OUT_OF_MEMORY: gpurt_error_t = 3;
pub const GPURT_ERROR_SIZE_OVERFLOW: gpurt_error_t = 4;
pub const GPURT_ERROR_OUT_OF_BOUNDS: gpurt_error_t = 5;
pub const GPURT_ERROR_LENGTH_MISMATCH: gpurt_error_t = 6;
pub const GPURT_ERROR_OVERLAP: gpurt_error_t = 7;
pub const GPURT_ERROR_MISALIGNED: gpurt_error_t = 8;
pub const GPURT_ERROR_WRONG_DEVICE: gpurt_error_t = 9;
pub const GPURT_ERROR_INVALID_VALUE: gpurt_error_t = 10;
pub const GPURT_ERROR_IN_USE: gpurt_error_t = 11;
pub const GPURT_ERROR_IO: gpurt_error_t = 12;
pub const GPURT_ERROR_COMPILE: gpurt_error_t = 13;
pub const GPURT_ERROR_INVALID_BINARY: gpurt_error_t = 14;
pub const GPURT_ERROR_NOT_FOUND: gpurt_error_t = 15;
pub const GPURT_ERROR_ARGUMENT_MISMATCH: gpurt_error_t = 16;
pub const GPURT_ERROR_INVALID_GRID: gpurt_error_t = 17;
pub const GPURT_ERROR_NOT_READY: gpurt_error_t = 18;
pub const GPURT_ERROR_UNSUPPORTED: gpurt_error_t = 19;
pub const GPURT_ERROR_DEVICE_LOST: gpurt_error_t = 20;
pub const GPURT_ERROR_SHUTTING_DOWN: gpurt_error_t = 21;
pub const GPURT_ERROR_FORKED: gpurt_error_t = 22;
pub const GPURT_ERROR_FOREIGN: gpurt_error_t = 23;
pub const GPURT_ERROR_DRIVER: gpurt_error_t = 24;

macro_rules! codes {
    ($($code:ident $kind:ident $text:literal)*) => {
        /// Each code's kind, its name with a NUL, and its meaning.
        const CODES: &[(gpurt_error_t, ErrorKind, &str, &CStr)] =
            &[$(($code, ErrorKind::$kind, concat!(stringify!($code), "\0"), $text)),*];
    };
}
codes! {
    GPURT_ERROR_NO_DRIVER NoDriver c"the backend is not compiled in, or its driver is missing"
    GPURT_ERROR_NO_DEVICE NoDevice c"there is no such device"
    GPURT_ERROR_OUT_OF_MEMORY OutOfMemory c"out of memory"
    GPURT_ERROR_SIZE_OVERFLOW SizeOverflow c"a size overflows"
    GPURT_ERROR_OUT_OF_BOUNDS OutOfBounds c"a range lies outside its allocation"
    GPURT_ERROR_LENGTH_MISMATCH LengthMismatch c"two lengths differ"
    GPURT_ERROR_OVERLAP Overlap c"the two sides of a copy overlap"
    GPURT_ERROR_MISALIGNED Misaligned c"an address is misaligned"
    GPURT_ERROR_WRONG_DEVICE WrongDevice c"an object belongs to another device"
    GPURT_ERROR_INVALID_VALUE InvalidValue c"an argument is null, foreign, freed or otherwise unusable"
    GPURT_ERROR_IN_USE InUse c"the host has the memory open"
    GPURT_ERROR_IO Io c"a file could not be read or written"
    GPURT_ERROR_COMPILE Compile c"the source does not compile"
    GPURT_ERROR_INVALID_BINARY InvalidBinary c"the device cannot load the binary"
    GPURT_ERROR_NOT_FOUND NotFound c"the module has nothing of that name"
    GPURT_ERROR_ARGUMENT_MISMATCH ArgumentMismatch c"the arguments do not match the kernel's parameters"
    GPURT_ERROR_INVALID_GRID InvalidGrid c"the grid exceeds a limit"
    GPURT_ERROR_NOT_READY NotReady c"the work has not finished"
    GPURT_ERROR_UNSUPPORTED Unsupported c"the device cannot do that"
    GPURT_ERROR_DEVICE_LOST DeviceLost c"a fault has made the device unusable"
    GPURT_ERROR_SHUTTING_DOWN ShuttingDown c"the process is exiting"
    GPURT_ERROR_FORKED Forked c"the process was forked after it had used a device"
    GPURT_ERROR_FOREIGN Foreign c"a routine or another library failed"
    GPURT_ERROR_DRIVER Driver c"the driver or the system failed"
}

#[derive(Default)]
struct Failure {
    code: gpurt_error_t,
    message: CString,
    driver_code: c_int,
    driver_name: CString,
}

thread_local! {
    static LAST: RefCell<Failure> = RefCell::default();
}

/// The name of a code, such as "GPURT_ERROR_OUT_OF_MEMORY". It is never null.
#[unsafe(no_mangle)]
pub extern "C" fn gpurt_error_name(error: gpurt_error_t) -> *const c_char {
    let otherwise = if error == GPURT_SUCCESS { c"GPURT_SUCCESS" } else { c"GPURT_ERROR_UNKNOWN" };
    CODES.iter().find(|it| it.0 == error).map_or(otherwise.as_ptr(), |it| it.2.as_ptr().cast())
}

/// What a code means. It is never null.
#[unsafe(no_mangle)]
pub extern "C" fn gpurt_error_string(error: gpurt_error_t) -> *const c_char {
    meaning(error).as_ptr()
}

/// The cause of this thread's last failure, with a hint or a compiler's log. It is valid until the next.
#[unsafe(no_mangle)]
pub extern "C" fn gpurt_last_message() -> *const c_char {
    LAST.try_with(|last| last.borrow().message.as_ptr()).unwrap_or(c"".as_ptr())
}

/// The driver's own status in this thread's last failure, or zero.
#[unsafe(no_mangle)]
pub extern "C" fn gpurt_last_driver_code() -> c_int {
    LAST.try_with(|last| last.borrow().driver_code).unwrap_or(0)
}

/// The driver's name for that status, or "". It is valid until the next failure.
#[unsafe(no_mangle)]
pub extern "C" fn gpurt_last_driver_name() -> *const c_char {
    LAST.try_with(|last| last.borrow().driver_name.as_ptr()).unwrap_or(c"".as_ptr())
}

/// Runs an entry point's body. A replaced `malloc` stands aside meanwhile, or it could come back here.
pub(crate) fn entry(body: impl FnOnce() -> Result<()>) -> gpurt_error_t {
    let _suspension = tracking::suspend();
    let panicked =
        |_| Err(Error::new(ErrorKind::Driver, "a fault in gpu-runtime; please report it"));
    let Err(error) = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(panicked) else {
        return GPURT_SUCCESS;
    };
    let code = CODES.iter().find(|it| it.1 == error.kind()).map_or(GPURT_ERROR_DRIVER, |it| it.0);
    let (message, driver_name) =
        (c_text(&error.to_string()), c_text(error.name().unwrap_or_default()));
    let _ = LAST.try_with(|last| {
        last.replace(Failure { code, message, driver_code: error.code().unwrap_or(0), driver_name })
    });
    code
}

/// The fullest account that there is of `error`.
pub(crate) fn explain(error: gpurt_error_t) -> String {
    let last = LAST.try_with(|last| {
        Some(last.borrow()).filter(|it| it.code == error).map(|it| it.message.clone())
    });
    last.ok().flatten().as_deref().unwrap_or(meaning(error)).to_string_lossy().into_owned()
}

/// What a user's routine returned.
pub(crate) fn from_routine(code: gpurt_error_t, routine: &str) -> Result<()> {
    if code == GPURT_SUCCESS {
        return Ok(());
    }
    let kind = CODES.iter().find(|it| it.0 == code).map_or(ErrorKind::Foreign, |it| it.1);
    Err(Error::new(kind, format!("the {routine} routine returned {code}: {}", explain(code))))
}

pub(crate) fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidValue, message.into())
}

pub(crate) fn c_text(text: &str) -> CString {
    CString::new(text.replace('\0', "")).unwrap_or_default()
}

fn meaning(error: gpurt_error_t) -> &'static CStr {
    let otherwise = if error == GPURT_SUCCESS { c"no error" } else { c"an unknown error" };
    CODES.iter().find(|it| it.0 == error).map_or(otherwise, |it| it.3)
}
