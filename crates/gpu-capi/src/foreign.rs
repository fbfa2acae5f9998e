//! Calls into other libraries, between a begin and an end.

use std::cell::RefCell;
use std::ffi::{c_uint, c_void};
use std::mem::transmute;

use gpu_runtime::{ForeignCall, Result, Stream, View, ViewMut, tracking};

use crate::allocations::holding;
use crate::devices::gpurt_device_t;
use crate::error::{entry, gpurt_error_t, invalid};
use crate::handles::Handle;
use crate::pointers::give;
use crate::streams::{self, gpurt_stream_t};

/// The call waits for nothing, and is ordered as one operation of its stream.
pub const GPURT_FOREIGN_ASYNC: c_uint = 1;
/// The library uses no null stream, so that need not be ordered.
pub const GPURT_FOREIGN_NO_NULL_STREAM: c_uint = 2;

/// Memory as another library takes it.
#[derive(Default)]
#[repr(C)]
pub struct gpurt_span_t {
    /// What a kernel takes.
    pub device_pointer: *mut c_void,
    /// On OpenCL, the `cl_mem` that it lies in; otherwise null.
    pub cl_mem: *mut c_void,
    /// Bytes into that.
    pub cl_offset: usize,
}

/// The call borrows the stream, and is dropped before it.
struct Open(ForeignCall<'static>, Owned);

struct Owned(*mut Stream);

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: this is the box that `begin` made, and its borrower has gone.
        drop(unsafe { Box::from_raw(self.0) });
    }
}

thread_local! {
    static OPEN: RefCell<Vec<Open>> = const { RefCell::new(Vec::new()) };
}

/// Gives the `CUcontext` or the `cl_context`, or null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_raw_context(
    device: *mut gpurt_device_t,
    context: *mut *mut c_void,
) -> gpurt_error_t {
    // SAFETY: the caller vouches for the pointers.
    entry(|| unsafe { give(context, || gpurt_device_t::get(device)?.device.raw_context()) })
}

/// Gives the `CUdevice`, HIP's device number, or the `cl_device_id`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_raw_device(
    device: *mut gpurt_device_t,
    raw: *mut usize,
) -> gpurt_error_t {
    // SAFETY: the caller vouches for the pointers.
    entry(|| unsafe { give(raw, || gpurt_device_t::get(device)?.device.raw_device()) })
}

/// Gives the `CUstream`, `hipStream_t` or `cl_command_queue`, or on the host null. Put work on it only in a foreign call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_raw_stream(
    stream: *mut gpurt_stream_t,
    raw: *mut *mut c_void,
) -> gpurt_error_t {
    // SAFETY: the caller vouches for the pointers.
    entry(|| unsafe { give(raw, || streams::get(stream)?.raw_stream()) })
}

/// Begins a call into another library on this thread: it makes the device current, and suspends tracking. With no
/// flags it waits for the stream now, and for the whole device at the end. Calls nest.
#[unsafe(no_mangle)]
pub extern "C" fn gpurt_foreign_begin(stream: *mut gpurt_stream_t, flags: c_uint) -> gpurt_error_t {
    entry(|| begin(streams::get(stream)?, flags))
}

/// Names memory that the library will read, or write too, so that it is ordered with other streams' work.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_foreign_use(
    pointer: *mut c_void,
    bytes: usize,
    write: bool,
    span: *mut gpurt_span_t,
) -> gpurt_error_t {
    // SAFETY: the caller vouches for the pointers.
    entry(|| unsafe { give(span, || name(pointer, bytes, write)) })
}

/// Ends this thread's latest foreign call, and reports the driver's error.
#[unsafe(no_mangle)]
pub extern "C" fn gpurt_foreign_end() -> gpurt_error_t {
    entry(end)
}

/// Whether this thread is in a foreign call or in this library, where a replaced `malloc` should stand aside.
#[unsafe(no_mangle)]
pub extern "C" fn gpurt_tracking_is_suspended() -> bool {
    tracking::is_suspended()
}

pub(crate) fn begin(stream: Stream, flags: c_uint) -> Result<()> {
    if flags & !(GPURT_FOREIGN_ASYNC | GPURT_FOREIGN_NO_NULL_STREAM) != 0 {
        return Err(invalid(format!("the flags {flags:#x} are unknown")));
    }
    let stream = Owned(Box::into_raw(Box::new(stream)));
    // SAFETY: the box stays where it is until the call has been dropped.
    let settings = unsafe { &*stream.0 }.foreign();
    let call = settings
        .synchronize(flags & GPURT_FOREIGN_ASYNC == 0)
        .null_stream(flags & GPURT_FOREIGN_NO_NULL_STREAM == 0)
        .begin()?;
    OPEN.with_borrow_mut(|open| open.push(Open(call, stream)));
    Ok(())
}

pub(crate) fn end() -> Result<()> {
    let Open(call, _stream) = OPEN.with_borrow_mut(Vec::pop).ok_or_else(none_open)?;
    call.finish()
}

fn name(pointer: *mut c_void, bytes: usize, write: bool) -> Result<gpurt_span_t> {
    let (allocation, range) = holding(pointer, bytes)?;
    allocation.unmap();
    let mut storage = allocation.storage.write();
    let span = OPEN.with_borrow_mut(|open| {
        let Open(call, _) = open.last_mut().ok_or_else(none_open)?;
        // SAFETY: only the lifetime changes. A call keeps the memory that it is given, and not the view.
        unsafe {
            match write {
                true => call.write(transmute::<ViewMut<'_, u8>, ViewMut<'static, u8>>(
                    storage.view_mut().slice_mut(range)?,
                )),
                false => call.read(transmute::<View<'_, u8>, View<'static, u8>>(
                    storage.view().slice(range)?,
                )),
            }
        }
    })?;
    let (cl_mem, cl_offset) = span.cl_mem().unwrap_or_default();
    Ok(gpurt_span_t { device_pointer: span.device_ptr().cast(), cl_mem, cl_offset })
}

fn none_open() -> gpu_runtime::Error {
    invalid("no foreign call has begun on this thread")
}
