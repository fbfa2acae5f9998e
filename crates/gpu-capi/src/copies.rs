//! Entry points that copy between addresses.

use std::ffi::c_void;

use gpu_runtime::{Result, Stream};

use crate::error_codes::{gpurt_error_t, invalid};
use crate::handles::{get_stream, gpurt_stream_t};
use crate::kinds::{gpurt_memcpy_kind_t, memcpy_kind_from_c};
use crate::last_error::entry_point;
use crate::{allocations, chunks};

/// Copies `bytes` bytes from `src` to `dst`, in stream order. Either may point into the middle of an allocation.
///
/// If one side is ordinary host memory, the call has finished with that side when it returns: a source may be reused,
/// and a destination holds the data. Otherwise the call does not wait for the copy.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_memcpy(
    stream: *mut gpurt_stream_t,
    dst: *mut c_void,
    src: *const c_void,
    bytes: usize,
    kind: gpurt_memcpy_kind_t,
) -> gpurt_error_t {
    // SAFETY: the header requires each pointer to be null or valid.
    entry_point(|| unsafe {
        copy(&get_stream(stream)?, (dst, bytes), (src, bytes), [bytes, 1], kind)
    })
}

/// Copies `rows` rows of `width` bytes each. A pitch is the distance in bytes from the start of one row to the start of
/// the next. It is ordered, and waits, like `gpurt_memcpy`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_memcpy_2d(
    stream: *mut gpurt_stream_t,
    dst: *mut c_void,
    dst_pitch: usize,
    src: *const c_void,
    src_pitch: usize,
    width: usize,
    rows: usize,
    kind: gpurt_memcpy_kind_t,
) -> gpurt_error_t {
    // SAFETY: the header requires each pointer to be null or valid.
    entry_point(|| unsafe {
        copy(&get_stream(stream)?, (dst, dst_pitch), (src, src_pitch), [width, rows], kind)
    })
}

/// Copies rows between `dst` and `src`, each of which is an address and a pitch.
///
/// # Safety
/// An address outside the library's memory must be null, or valid for all the rows.
pub(crate) unsafe fn copy(
    stream: &Stream,
    (dst, dst_pitch): (*mut c_void, usize),
    (src, src_pitch): (*const c_void, usize),
    [width, rows]: [usize; 2],
    kind: gpurt_memcpy_kind_t,
) -> Result<()> {
    let kind = memcpy_kind_from_c(kind)?;
    let sides = [dst.cast_const(), src].map(|pointer| (pointer, allocations::find(pointer)));
    for (pointer, allocation) in &sides {
        if let Some(allocation) = allocation {
            allocation.unmap();
        } else if width > 0 && rows > 0 && chunks::contains(pointer.addr()) {
            return Err(invalid(format!(
                "{pointer:p} has been freed, or lies past the end of its allocation"
            )));
        }
    }
    // SAFETY: `sides` keeps the library's buffers alive, and the caller guarantees that any other address is valid.
    unsafe {
        stream.copy_raw_2d((dst.cast(), dst_pitch), (src.cast(), src_pitch), width, rows, kind)
    }
}
