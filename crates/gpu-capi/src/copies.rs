//! Copies between addresses.

use std::ffi::{c_int, c_void};

use gpu_runtime::{MemcpyKind, Result, Stream};

use crate::error::{entry, gpurt_error_t, invalid};
use crate::streams::{self, gpurt_stream_t};
use crate::{allocations, routines};

/// The direction of a copy, which the addresses must bear out. Memory that both sides reach fits either.
pub type gpurt_memcpy_kind_t = c_int;

pub const GPURT_HOST_TO_HOST: gpurt_memcpy_kind_t = 0;
pub const GPURT_HOST_TO_DEVICE: gpurt_memcpy_kind_t = 1;
pub const GPURT_DEVICE_TO_HOST: gpurt_memcpy_kind_t = 2;
pub const GPURT_DEVICE_TO_DEVICE: gpurt_memcpy_kind_t = 3;
/// Whichever the addresses say. One that is not the library's is ordinary host memory.
pub const GPURT_INFERRED: gpurt_memcpy_kind_t = 4;

const KINDS: [(gpurt_memcpy_kind_t, Option<MemcpyKind>); 5] = [
    (GPURT_HOST_TO_HOST, Some(MemcpyKind::HostToHost)),
    (GPURT_HOST_TO_DEVICE, Some(MemcpyKind::HostToDevice)),
    (GPURT_DEVICE_TO_HOST, Some(MemcpyKind::DeviceToHost)),
    (GPURT_DEVICE_TO_DEVICE, Some(MemcpyKind::DeviceToDevice)),
    (GPURT_INFERRED, None),
];

pub(crate) fn number_of(kind: MemcpyKind) -> gpurt_memcpy_kind_t {
    KINDS.iter().find(|it| it.1 == Some(kind)).map_or(GPURT_INFERRED, |it| it.0)
}

/// Copies in the stream's order. It is finished with ordinary host memory when it returns, and does not wait otherwise.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_memcpy(
    stream: *mut gpurt_stream_t,
    dst: *mut c_void,
    src: *const c_void,
    bytes: usize,
    kind: gpurt_memcpy_kind_t,
) -> gpurt_error_t {
    // SAFETY: the caller vouches for the pointers.
    entry(|| unsafe { copy(&streams::get(stream)?, (dst, bytes), (src, bytes), [bytes, 1], kind) })
}

/// Copies `rows` of `width` bytes, as `gpurt_memcpy` copies one.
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
    // SAFETY: the caller vouches for the pointers.
    entry(|| unsafe {
        copy(&streams::get(stream)?, (dst, dst_pitch), (src, src_pitch), [width, rows], kind)
    })
}

/// # Safety
/// A side that is not the library's is null, or valid for the rows.
pub(crate) unsafe fn copy(
    stream: &Stream,
    dst: (*mut c_void, usize),
    src: (*const c_void, usize),
    [width, rows]: [usize; 2],
    kind: gpurt_memcpy_kind_t,
) -> Result<()> {
    let (_, kind) = KINDS
        .into_iter()
        .find(|it| it.0 == kind)
        .ok_or_else(|| invalid(format!("{kind} is no direction of a copy")))?;
    let sides = [dst.0.cast_const(), src.0].map(|pointer| (pointer, allocations::at(pointer)));
    for (pointer, allocation) in &sides {
        match allocation {
            Some(allocation) => _ = allocation.unmap(),
            None if width > 0 && rows > 0 && routines::is_in_a_pool(pointer.addr()) => {
                return Err(invalid(format!(
                    "{pointer:p} has been freed, or lies past the end of its allocation"
                )));
            }
            None => {}
        }
    }
    // SAFETY: passed on to the caller. `sides` keeps the library's buffers alive.
    unsafe { stream.copy_raw_2d((dst.0.cast(), dst.1), (src.0.cast(), src.1), width, rows, kind) }
}
