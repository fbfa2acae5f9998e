//! Entry points for foreign calls, in which another GPU library submits work.

use std::cell::RefCell;
use std::ffi::{c_uint, c_void};
use std::mem::transmute;

use gpu_runtime::{Error, ForeignCall, Result, Stream, View, ViewMut};

use crate::allocations;
use crate::arguments::write_output;
use crate::error_codes::{check_flags, gpurt_error_t, invalid};
use crate::handles::gpurt_stream_t;
use crate::last_error::entry_point;
use crate::open_devices::get_stream;
use crate::suspension::Suspension;

/// A flag of `gpurt_foreign_begin`: order the foreign call as one operation of its stream, instead of waiting before
/// and after it.
pub const GPURT_FOREIGN_ASYNC: c_uint = 1;
/// A flag of `gpurt_foreign_begin`: the other library does not use CUDA's or HIP's null stream, so work on that stream
/// need not be ordered.
pub const GPURT_FOREIGN_NO_NULL_STREAM: c_uint = 2;

/// A range of memory, in the forms that other libraries accept.
#[derive(Default)]
#[repr(C)]
pub struct gpurt_span_t {
    /// The address to pass to a kernel.
    pub device_pointer: *mut c_void,
    /// On OpenCL, the `cl_mem` that contains the range. It is null on other backends.
    pub cl_mem: *mut c_void,
    /// The offset of the range in `cl_mem`, in bytes.
    pub cl_offset: usize,
}

/// A foreign call that has begun and not yet ended.
struct ActiveCall {
    /// Borrows from `stream`, so it is declared first in order to be dropped first.
    call: ForeignCall<'static>,
    stream: BoxedStream,
    _suspension: Suspension,
}

/// A `Box<Stream>` that is held as a raw pointer, so that moving it does not invalidate a borrow of the stream.
struct BoxedStream(*mut Stream);

impl Drop for BoxedStream {
    fn drop(&mut self) {
        // SAFETY: `begin` made the pointer with `Box::into_raw`, and the call that borrowed it has been dropped.
        drop(unsafe { Box::from_raw(self.0) });
    }
}

thread_local! {
    /// This thread's nested foreign calls, with the innermost last.
    static ACTIVE: RefCell<Vec<ActiveCall>> = const { RefCell::new(Vec::new()) };
}

/// Begins a foreign call: a section of this thread's code in which another library, such as cuBLAS, submits work. It
/// makes the device current and suspends tracking (see `gpurt_tracking_is_suspended`). Foreign calls may nest.
///
/// `flags` is zero or a combination of GPURT_FOREIGN_* flags. Without GPURT_FOREIGN_ASYNC, this function waits for the
/// stream, and `gpurt_foreign_end` waits for the whole device.
#[unsafe(no_mangle)]
pub extern "C" fn gpurt_foreign_begin(stream: *mut gpurt_stream_t, flags: c_uint) -> gpurt_error_t {
    entry_point(|| begin(get_stream(stream)?, flags))
}

/// Declares that the current foreign call reads the `bytes` bytes at `pointer`, and also writes them if `write` is
/// true. The other library's work is then ordered with other streams' work on those bytes. `span` receives the range in
/// the forms that the other library may need.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_foreign_use(
    pointer: *mut c_void,
    bytes: usize,
    write: bool,
    span: *mut gpurt_span_t,
) -> gpurt_error_t {
    // SAFETY: the header requires each pointer to be null or valid.
    entry_point(|| unsafe { write_output(span, || declare_use(pointer, bytes, write)) })
}

/// Ends this thread's innermost foreign call, and returns any error that the driver reports.
#[unsafe(no_mangle)]
pub extern "C" fn gpurt_foreign_end() -> gpurt_error_t {
    entry_point(end)
}

pub(crate) fn begin(stream: Stream, flags: c_uint) -> Result<()> {
    check_flags(flags, GPURT_FOREIGN_ASYNC | GPURT_FOREIGN_NO_NULL_STREAM)?;
    let stream = BoxedStream(Box::into_raw(Box::new(stream)));
    // SAFETY: the stream stays at this heap address until the call has been dropped.
    let settings = unsafe { &*stream.0 }.foreign();
    let call = settings
        .synchronize(flags & GPURT_FOREIGN_ASYNC == 0)
        .null_stream(flags & GPURT_FOREIGN_NO_NULL_STREAM == 0)
        .begin()?;
    ACTIVE.with_borrow_mut(|calls| {
        calls.push(ActiveCall { call, stream, _suspension: Suspension::begin() })
    });
    Ok(())
}

pub(crate) fn end() -> Result<()> {
    let ActiveCall { call, stream: _stream, _suspension } =
        ACTIVE.with_borrow_mut(Vec::pop).ok_or_else(no_active_call)?;
    call.finish()
}

fn declare_use(pointer: *mut c_void, bytes: usize, write: bool) -> Result<gpurt_span_t> {
    let (allocation, range) = allocations::find_range(pointer, bytes)?;
    allocation.unmap();
    let mut storage = allocation.storage.write();
    let span = ACTIVE.with_borrow_mut(|calls| {
        let call = &mut calls.last_mut().ok_or_else(no_active_call)?.call;
        if write {
            let mut whole = storage.view_mut();
            let view = whole.slice_mut(range)?;
            // SAFETY: only the lifetime changes. The call does not store the view, and keeps the memory alive itself.
            call.write(unsafe { transmute::<ViewMut<'_, u8>, ViewMut<'static, u8>>(view) })
        } else {
            let view = storage.view().slice(range)?;
            // SAFETY: only the lifetime changes. The call does not store the view, and keeps the memory alive itself.
            call.read(unsafe { transmute::<View<'_, u8>, View<'static, u8>>(view) })
        }
    })?;
    let (cl_mem, cl_offset) = span.cl_mem().unwrap_or_default();
    Ok(gpurt_span_t { device_pointer: span.device_ptr().cast(), cl_mem, cl_offset })
}

fn no_active_call() -> Error {
    invalid("no foreign call has begun on this thread")
}
