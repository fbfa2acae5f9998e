//! Entry points that copy between a file and device memory.

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::mem::ManuallyDrop;

use gpu_runtime::Result;

use crate::error_codes::{gpurt_error_t, invalid};
use crate::handles::gpurt_stream_t;
use crate::last_error::entry_point;
use crate::open_devices::get_stream_object;
use crate::operands::Operands;

/// Reads `bytes` bytes at `offset` of the open file `fd` into `dst`, in stream order. `dst` must point into the
/// library's memory or the vendor's. The call returns once the file has been read, and does not change the file's
/// position or flags. For a `FILE*`, call `fflush` and pass `fileno`.
///
/// A range past the end of the file is GPURT_ERROR_OUT_OF_BOUNDS, and a pipe is GPURT_ERROR_INVALID_VALUE. After
/// GPURT_ERROR_IO, a part of `dst` may have been written, and `gpurt_last_driver_code` is the value of `errno`, if any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_read_file(
    stream: *mut gpurt_stream_t,
    dst: *mut c_void,
    bytes: usize,
    fd: c_int,
    offset: u64,
) -> gpurt_error_t {
    // SAFETY: `operands` outlives what it has located. The header requires the descriptor to stay open.
    entry_point(|| unsafe {
        let object = get_stream_object(stream)?;
        let file = borrow_file(fd)?;
        if bytes == 0 {
            return Ok(());
        }
        Operands::transfer(&object, |operands| {
            let mut memory = operands.locate(&object.stream, dst, bytes)?;
            object.stream.read_file(&mut memory.as_view_mut().slice_mut(..bytes)?, &file, offset)
        })
    })
}

/// Writes the `bytes` bytes at `src` to `offset` of the open file `fd`, in stream order. The call returns once the
/// system has all the bytes. A file that was opened for appending is GPURT_ERROR_INVALID_VALUE. In other respects it is
/// like `gpurt_read_file`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_write_file(
    stream: *mut gpurt_stream_t,
    fd: c_int,
    offset: u64,
    src: *const c_void,
    bytes: usize,
) -> gpurt_error_t {
    // SAFETY: `operands` outlives what it has located. The header requires the descriptor to stay open.
    entry_point(|| unsafe {
        let object = get_stream_object(stream)?;
        let file = borrow_file(fd)?;
        if bytes == 0 {
            return Ok(());
        }
        Operands::transfer(&object, |operands| {
            let memory = operands.locate(&object.stream, src, bytes)?;
            object.stream.write_file(&file, offset, &memory.as_view().slice(..bytes)?)
        })
    })
}

/// # Safety
/// If the descriptor is open, it stays open while the result lives.
unsafe fn borrow_file(fd: c_int) -> Result<ManuallyDrop<File>> {
    // SAFETY: the descriptor is used only if the system knows it, and the result never closes it.
    #[cfg(unix)]
    let file = unsafe {
        (libc::fcntl(fd, libc::F_GETFD) != -1).then(|| std::os::fd::FromRawFd::from_raw_fd(fd))
    };
    // SAFETY: as above.
    #[cfg(windows)]
    let file = unsafe {
        let handle = if fd < 0 { -1 } else { libc::get_osfhandle(fd) };
        (handle > 0).then(|| std::os::windows::io::FromRawHandle::from_raw_handle(handle as _))
    };
    file.map(ManuallyDrop::new)
        .ok_or_else(|| invalid(format!("{fd} is not an open file descriptor")))
}
