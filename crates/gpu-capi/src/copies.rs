//! Entry points that copy between addresses.

use std::ffi::c_void;

use gpu_runtime::{Layout, Result};

use crate::error_codes::gpurt_error_t;
use crate::handles::{StreamObject, gpurt_device_t, gpurt_stream_t};
use crate::kinds::{gpurt_memcpy_kind_t, memcpy_kind_from_c};
use crate::last_error::entry_point;
use crate::open_devices::{get_device, get_stream_object};
use crate::operands::Operands;

/// Copies `bytes` bytes from `src` to `dst`, in stream order. Either may point into the middle of an allocation, and
/// may be the library's memory, the vendor's memory or ordinary host memory.
///
/// When the call returns, it has finished with host memory that is not the library's: a source may be reused, and a
/// destination holds the data. On the shared stream of a device with implicit ordering, the same goes for the library's
/// pinned, mapped and managed memory, as with `cudaMemcpy`. Otherwise the call does not wait for the copy.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_memcpy(
    stream: *mut gpurt_stream_t,
    dst: *mut c_void,
    src: *const c_void,
    bytes: usize,
    kind: gpurt_memcpy_kind_t,
) -> gpurt_error_t {
    // SAFETY: the header requires each pointer to be null or valid.
    unsafe { gpurt_memcpy_2d(stream, dst, bytes, src, bytes, bytes, 1, kind) }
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
    let layout = |pitch| Layout::new([width, rows]).pitch(pitch);
    let dst = (dst, layout(dst_pitch));
    let src = (src, layout(src_pitch));
    // SAFETY: the header requires each pointer to be null or valid.
    entry_point(|| unsafe {
        copy(&*get_stream_object(stream)?, dst, src, width == 0 || rows == 0, kind)
    })
}

/// Copies `layers` layers of `rows` rows of `width` bytes each. A layer pitch is the distance in bytes from the start
/// of one layer to the start of the next. In other respects it is like `gpurt_memcpy_2d`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_memcpy_3d(
    stream: *mut gpurt_stream_t,
    dst: *mut c_void,
    dst_pitch: usize,
    dst_layer_pitch: usize,
    src: *const c_void,
    src_pitch: usize,
    src_layer_pitch: usize,
    width: usize,
    rows: usize,
    layers: usize,
    kind: gpurt_memcpy_kind_t,
) -> gpurt_error_t {
    let size = [width, rows, layers];
    let dst = (dst, Layout::new(size).pitch(dst_pitch).layer_pitch(dst_layer_pitch));
    let src = (src, Layout::new(size).pitch(src_pitch).layer_pitch(src_layer_pitch));
    // SAFETY: the header requires each pointer to be null or valid.
    entry_point(|| unsafe { copy(&*get_stream_object(stream)?, dst, src, size.contains(&0), kind) })
}

/// Copies `bytes` bytes from `src`, which belongs to `src_device`, to `dst`, which belongs to the stream's device. The
/// devices may have different backends. If they are two devices, the call returns when `src` has been read.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_memcpy_peer(
    stream: *mut gpurt_stream_t,
    dst: *mut c_void,
    src_device: *mut gpurt_device_t,
    src: *const c_void,
    bytes: usize,
) -> gpurt_error_t {
    entry_point(|| {
        let object = get_stream_object(stream)?;
        let stream = &object.stream;
        let peer = get_device(src_device)?.device.stream();
        if bytes == 0 {
            return Ok(());
        }
        // SAFETY: `operands` outlives both results, and the header requires any other memory to be valid.
        Operands::transfer(&object, |operands| unsafe {
            let mut to = operands
                .locate(stream, dst, bytes)
                .map_err(|it| it.with_context("the destination"))?;
            let from =
                operands.locate(&peer, src, bytes).map_err(|it| it.with_context("the source"))?;
            if peer.device() == stream.device() {
                return stream.copy_raw(dst.cast(), src.cast(), bytes, None);
            }
            stream.copy_peer(
                &mut to.as_view_mut().slice_mut(..bytes)?,
                &from.as_view().slice(..bytes)?,
            )
        })
    })
}

/// Copies between `dst` and `src`, each of which is an address and a layout. `is_empty` says whether the layouts are.
///
/// # Safety
/// An address outside the library's memory must be null, or valid for all the rows.
unsafe fn copy(
    stream: &StreamObject,
    (dst, dst_layout): (*mut c_void, Layout),
    (src, src_layout): (*const c_void, Layout),
    is_empty: bool,
    kind: gpurt_memcpy_kind_t,
) -> Result<()> {
    let kind = memcpy_kind_from_c(kind)?;
    if is_empty {
        return Ok(());
    }
    Operands::transfer(stream, |operands| {
        for pointer in [dst.cast_const(), src] {
            match kind {
                Some(_) => operands.hold(pointer).map(drop),
                None => operands.hold_inferred(&stream.stream, pointer),
            }?;
        }
        // SAFETY: `operands` keeps the library's buffers alive, and the caller guarantees that any other address is
        // valid.
        unsafe {
            stream.stream.copy_raw_rect((dst.cast(), dst_layout), (src.cast(), src_layout), kind)
        }
    })
}
