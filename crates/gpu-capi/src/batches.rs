//! The entry point for a batch of copies.

use std::ffi::c_void;
use std::slice;

use gpu_runtime::{Error, ErrorKind, Located, Result, Stream};

use crate::arguments::read_slice;
use crate::error_codes::{gpurt_error_t, invalid};
use crate::handles::gpurt_stream_t;
use crate::last_error::entry_point;
use crate::open_devices::get_stream_object;
use crate::operands::Operands;

/// One copy of `gpurt_memcpy_batch`.
#[repr(C)]
pub struct gpurt_batched_copy_t {
    pub dst: *mut c_void,
    pub src: *const c_void,
    pub bytes: usize,
}

/// A copy of a batch whose pointers have been checked. A side that is `None` is ordinary host memory.
struct Checked<'a> {
    copy: &'a gpurt_batched_copy_t,
    dst: Option<Located<'a>>,
    src: Option<Located<'a>>,
}

/// Does `count` copies, each as `gpurt_memcpy` with GPURT_INFERRED would, in any order. Small copies from and to
/// ordinary host memory are packed together, which is far faster than a call for each.
///
/// No destination may share a byte with another destination or with a source. If any copy is invalid, none is done.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_memcpy_batch(
    stream: *mut gpurt_stream_t,
    copies: *const gpurt_batched_copy_t,
    count: usize,
) -> gpurt_error_t {
    // SAFETY: the header requires each pointer to be null or valid. `operands` outlives what it has located.
    entry_point(|| unsafe {
        let object = get_stream_object(stream)?;
        let copies = read_slice(copies, count, "the list of copies")?;
        Operands::transfer(&object, |operands| {
            let mut checked = Vec::with_capacity(copies.len());
            for (index, copy) in copies.iter().enumerate().filter(|(_, copy)| copy.bytes > 0) {
                let copy = check(operands, &object.stream, copy);
                checked
                    .push(copy.map_err(|error| error.with_context(format_args!("copy {index}")))?);
            }
            check_disjoint(&checked)?;
            submit(&object.stream, &mut checked)
        })
    })
}

/// # Safety
/// As for `Operands::locate`.
unsafe fn check<'a>(
    operands: &mut Operands,
    stream: &'a Stream,
    copy: &'a gpurt_batched_copy_t,
) -> Result<Checked<'a>> {
    let mut locate = |pointer: *const c_void| {
        if pointer.is_null() || pointer.addr().saturating_add(copy.bytes) > isize::MAX as usize {
            return Err(invalid(format!("{} bytes at {pointer:p} cannot exist", copy.bytes)));
        }
        // SAFETY: passed on to the caller.
        let located = unsafe { operands.try_locate(stream, pointer, copy.bytes) }?;
        if located.is_none() {
            operands.hold_inferred(stream, pointer)?;
        }
        Ok(located)
    };
    Ok(Checked { copy, dst: locate(copy.dst)?, src: locate(copy.src)? })
}

fn check_disjoint(copies: &[Checked<'_>]) -> Result<()> {
    let mut ranges: Vec<(usize, usize, bool)> = copies
        .iter()
        .flat_map(|Checked { copy, .. }| {
            [(copy.dst.addr(), copy.bytes, true), (copy.src.addr(), copy.bytes, false)]
        })
        .collect();
    ranges.sort_unstable();
    let mut written_to = 0;
    let mut used_to = 0;
    for (start, bytes, is_written) in ranges {
        if start < written_to || (is_written && start < used_to) {
            let message = format!("the batch both writes the byte at {start:#x} and uses it again");
            return Err(Error::new(ErrorKind::Overlap, message));
        }
        used_to = used_to.max(start + bytes);
        if is_written {
            written_to = start + bytes;
        }
    }
    Ok(())
}

/// # Safety
/// The host memory of each copy is valid, and `check_disjoint` has accepted the copies.
unsafe fn submit(stream: &Stream, copies: &mut [Checked<'_>]) -> Result<()> {
    // `copy_raw` finishes with the vendor's host-accessible memory before it returns, and a batch would not.
    let can_batch = |it: &Located<'_>| !it.is_foreign() || !it.kind().is_host_accessible();
    let mut uploads = Vec::new();
    let mut downloads = Vec::new();
    for Checked { copy, dst, src } in copies {
        let bytes = copy.bytes;
        // SAFETY: passed on to the caller.
        unsafe {
            match (dst, src) {
                (Some(dst), None) if can_batch(dst) => {
                    let view = dst.as_view_mut().into_slice(..bytes)?;
                    uploads.push((view, slice::from_raw_parts(copy.src.cast::<u8>(), bytes)));
                }
                (None, Some(src)) if can_batch(src) => {
                    let view = src.as_view().slice(..bytes)?;
                    downloads.push((slice::from_raw_parts_mut(copy.dst.cast::<u8>(), bytes), view));
                }
                _ => stream.copy_raw(copy.dst.cast(), copy.src.cast(), bytes, None)?,
            }
        }
    }
    stream.upload_many(uploads)?;
    stream.download_many(downloads)
}
