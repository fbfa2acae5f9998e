//! The error codes, with their names, their descriptions and the Rust error kinds that they stand for.

use std::ffi::{CStr, c_char, c_int, c_uint};

use gpu_runtime::{Error, ErrorKind, Result};

/// The status that nearly every function returns: GPURT_SUCCESS or a GPURT_ERROR_* code. A later release may add codes.
pub type gpurt_error_t = c_int;

/// The call succeeded.
pub const GPURT_SUCCESS: gpurt_error_t = 0;
/// The backend is not compiled into the library, or its driver is missing.
pub const GPURT_ERROR_NO_DRIVER: gpurt_error_t = 1;
/// No device matches the selector.
pub const GPURT_ERROR_NO_DEVICE: gpurt_error_t = 2;
/// There is not enough memory, even after the pool has released its unused memory.
pub const GPURT_ERROR_OUT_OF_MEMORY: gpurt_error_t = 3;
/// Computing a size overflowed.
pub const GPURT_ERROR_SIZE_OVERFLOW: gpurt_error_t = 4;
/// A range of bytes extends outside its allocation.
pub const GPURT_ERROR_OUT_OF_BOUNDS: gpurt_error_t = 5;
/// Two lengths that must be equal differ.
pub const GPURT_ERROR_LENGTH_MISMATCH: gpurt_error_t = 6;
/// The source and the destination of a copy overlap.
pub const GPURT_ERROR_OVERLAP: gpurt_error_t = 7;
/// An address is not aligned as required.
pub const GPURT_ERROR_MISALIGNED: gpurt_error_t = 8;
/// Objects from different devices were used together.
pub const GPURT_ERROR_WRONG_DEVICE: gpurt_error_t = 9;
/// An argument is null, has been freed, did not come from this library, or is otherwise unusable.
pub const GPURT_ERROR_INVALID_VALUE: gpurt_error_t = 10;
/// The memory is currently open for host access.
pub const GPURT_ERROR_IN_USE: gpurt_error_t = 11;
/// A file could not be read or written.
pub const GPURT_ERROR_IO: gpurt_error_t = 12;
/// The source does not compile. `gpurt_last_message` returns the compiler's log.
pub const GPURT_ERROR_COMPILE: gpurt_error_t = 13;
/// The device cannot load the binary.
pub const GPURT_ERROR_INVALID_BINARY: gpurt_error_t = 14;
/// The module has no kernel or variable of that name.
pub const GPURT_ERROR_NOT_FOUND: gpurt_error_t = 15;
/// The arguments of a launch do not match the kernel's parameters.
pub const GPURT_ERROR_ARGUMENT_MISMATCH: gpurt_error_t = 16;
/// The grid of a launch exceeds a limit of the device or the kernel.
pub const GPURT_ERROR_INVALID_GRID: gpurt_error_t = 17;
/// The work has not finished yet.
pub const GPURT_ERROR_NOT_READY: gpurt_error_t = 18;
/// The device does not support the operation.
pub const GPURT_ERROR_UNSUPPORTED: gpurt_error_t = 19;
/// A fault has made the device unusable.
pub const GPURT_ERROR_DEVICE_LOST: gpurt_error_t = 20;
/// The process is exiting, so the library does not call the driver.
pub const GPURT_ERROR_SHUTTING_DOWN: gpurt_error_t = 21;
/// This process was forked from one that had already used a device.
pub const GPURT_ERROR_FORKED: gpurt_error_t = 22;
/// One of the program's own routines, or another library, failed.
pub const GPURT_ERROR_FOREIGN: gpurt_error_t = 23;
/// The driver or the operating system failed. See `gpurt_last_driver_code`.
pub const GPURT_ERROR_DRIVER: gpurt_error_t = 24;
/// Something has written to the guard bytes around an allocation.
pub const GPURT_ERROR_OVERRUN: gpurt_error_t = 25;
/// Checked mode (GPU_RUNTIME_CHECK=1) has found a bug in a kernel. `gpurt_last_message` describes it. The device must be
/// closed, and may be opened again.
pub const GPURT_ERROR_KERNEL_FAULT: gpurt_error_t = 26;

struct Code {
    number: gpurt_error_t,
    kind: ErrorKind,
    /// The constant's name, with a NUL at its end.
    name: &'static str,
    description: &'static CStr,
}

macro_rules! codes {
    ($($code:ident $kind:ident $description:literal)*) => {
        const CODES: &[Code] = &[$(Code {
            number: $code,
            kind: ErrorKind::$kind,
            name: concat!(stringify!($code), "\0"),
            description: $description,
        }),*];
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
    GPURT_ERROR_INVALID_VALUE InvalidValue c"an argument is null, freed, not from this library, or otherwise unusable"
    GPURT_ERROR_IN_USE InUse c"the memory is open for host access"
    GPURT_ERROR_IO Io c"a file could not be read or written"
    GPURT_ERROR_COMPILE Compile c"the source does not compile"
    GPURT_ERROR_INVALID_BINARY InvalidBinary c"the device cannot load the binary"
    GPURT_ERROR_NOT_FOUND NotFound c"the module has no kernel or variable of that name"
    GPURT_ERROR_ARGUMENT_MISMATCH ArgumentMismatch c"the arguments do not match the kernel's parameters"
    GPURT_ERROR_INVALID_GRID InvalidGrid c"the grid exceeds a limit"
    GPURT_ERROR_NOT_READY NotReady c"the work has not finished"
    GPURT_ERROR_UNSUPPORTED Unsupported c"the device does not support the operation"
    GPURT_ERROR_DEVICE_LOST DeviceLost c"a fault has made the device unusable"
    GPURT_ERROR_SHUTTING_DOWN ShuttingDown c"the process is exiting"
    GPURT_ERROR_FORKED Forked c"the process was forked after it had used a device"
    GPURT_ERROR_FOREIGN Foreign c"a routine or another library failed"
    GPURT_ERROR_DRIVER Driver c"the driver or the system failed"
    GPURT_ERROR_OVERRUN Overrun c"something wrote past the end of an allocation, or before its start"
    GPURT_ERROR_KERNEL_FAULT KernelFault c"checked mode has found a bug in a kernel"
}

/// Returns the name of an error code, such as "GPURT_ERROR_OUT_OF_MEMORY". The string is static, and never null.
#[unsafe(no_mangle)]
pub extern "C" fn gpurt_error_name(error: gpurt_error_t) -> *const c_char {
    match find(error) {
        Some(code) => code.name.as_ptr().cast(),
        None if error == GPURT_SUCCESS => c"GPURT_SUCCESS".as_ptr(),
        None => c"GPURT_ERROR_UNKNOWN".as_ptr(),
    }
}

/// Returns a short description of an error code. The string is static, and never null.
#[unsafe(no_mangle)]
pub extern "C" fn gpurt_error_string(error: gpurt_error_t) -> *const c_char {
    description(error).as_ptr()
}

pub(crate) fn description(error: gpurt_error_t) -> &'static CStr {
    match find(error) {
        Some(code) => code.description,
        None if error == GPURT_SUCCESS => c"no error",
        None => c"an unknown error",
    }
}

pub(crate) fn from_kind(kind: ErrorKind) -> gpurt_error_t {
    CODES.iter().find(|code| code.kind == kind).map_or(GPURT_ERROR_DRIVER, |code| code.number)
}

pub(crate) fn to_kind(error: gpurt_error_t) -> Option<ErrorKind> {
    find(error).map(|code| code.kind)
}

/// Makes the error that C sees as `GPURT_ERROR_INVALID_VALUE`.
pub(crate) fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidValue, message.into())
}

/// Fails if `flags` has a bit that is not in `known`.
pub(crate) fn check_flags(flags: c_uint, known: c_uint) -> Result<()> {
    if flags & !known == 0 {
        Ok(())
    } else {
        Err(invalid(format!("the flags {flags:#x} are unknown")))
    }
}

fn find(error: gpurt_error_t) -> Option<&'static Code> {
    CODES.iter().find(|code| code.number == error)
}
