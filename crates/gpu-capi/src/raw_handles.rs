//! Entry points that exchange the driver's own handles with the program.

use std::collections::BTreeMap;
use std::ffi::{c_uint, c_void};
use std::ptr::without_provenance_mut;

use gpu_runtime::{Error, Result};
use parking_lot::RwLock;

use crate::arguments::write_output;
use crate::error_codes::{gpurt_error_t, invalid};
use crate::handle_table::Handle;
use crate::handles::{StreamObject, gpurt_device_t, gpurt_stream_t};
use crate::last_error::entry_point;
use crate::open_devices::{DEFAULT_STREAM, UNKNOWN_STREAM, get_device, get_stream};
use crate::streams;

/// The null stream, the legacy stream and the per-thread stream have the handles up to this one, in CUDA and in HIP.
const LAST_DEFAULT_STREAM: usize = 2;

/// The stream's handle for each raw stream that the program has seen. An entry may be stale.
static STREAMS: RwLock<BTreeMap<usize, usize>> = RwLock::new(BTreeMap::new());

/// Gets the device's `CUcontext`, which is the primary context, or its `cl_context`. It is null on HIP and on the host.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_raw_context(
    device: *mut gpurt_device_t,
    context: *mut *mut c_void,
) -> gpurt_error_t {
    // SAFETY: the header requires each pointer to be null or valid.
    entry_point(|| unsafe { write_output(context, || get_device(device)?.device.raw_context()) })
}

/// Gets the device's `CUdevice`, HIP device number or `cl_device_id`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_raw_device(
    device: *mut gpurt_device_t,
    raw: *mut usize,
) -> gpurt_error_t {
    // SAFETY: the header requires each pointer to be null or valid.
    entry_point(|| unsafe { write_output(raw, || get_device(device)?.device.raw_device()) })
}

/// Gets the stream's `cudaStream_t`, `hipStream_t` or `cl_command_queue`. It is null on the host. With explicit
/// ordering, submit work to it only between `gpurt_foreign_begin` and `gpurt_foreign_end`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_raw_stream(
    stream: *mut gpurt_stream_t,
    raw: *mut *mut c_void,
) -> gpurt_error_t {
    // SAFETY: the header requires each pointer to be null or valid.
    entry_point(|| unsafe { write_output(raw, || publish(stream)) })
}

/// Creates a stream as `gpurt_stream_create_with` does, and gives its raw handle, for a program that keeps its streams
/// as `cudaStream_t`. Pass `gpurt_stream_of(raw)` to the functions of this library. The host has no raw streams.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_raw_stream_create(
    device: *mut gpurt_device_t,
    flags: c_uint,
    raw: *mut *mut c_void,
) -> gpurt_error_t {
    // SAFETY: the header requires each pointer to be null or valid.
    entry_point(|| unsafe {
        write_output(raw, || {
            let stream = streams::create(device, flags)?;
            let raw = publish(stream).and_then(|raw| {
                if raw.is_null() { Err(Error::unsupported("create a raw stream")) } else { Ok(raw) }
            });
            raw.inspect_err(|_| drop(gpurt_stream_t::remove(stream)))
        })
    })
}

/// Wraps the program's own `cudaStream_t`, `hipStream_t` or in-order `cl_command_queue` as a stream of the device. It
/// must stay valid until `gpurt_stream_destroy`, which does not destroy it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_stream_adopt(
    device: *mut gpurt_device_t,
    raw: *mut c_void,
    stream: *mut *mut gpurt_stream_t,
) -> gpurt_error_t {
    // SAFETY: the header requires each pointer to be null or valid, and the raw stream to outlive the handle.
    entry_point(|| unsafe {
        write_output(stream, || {
            let device = &get_device(device)?.device;
            if raw.is_null() && device.info().backend() == "opencl" {
                return Err(invalid("the command queue is null"));
            }
            let stream = StreamObject::insert(device.adopt_stream(raw, ())?);
            publish(stream).map(|_| stream)
        })
    })
}

/// Returns the stream whose raw handle is `raw`, or GPURT_DEFAULT_STREAM for one of the vendor's default streams. If
/// the library has neither given out nor adopted `raw`, any call with the result returns an error.
#[unsafe(no_mangle)]
pub extern "C" fn gpurt_stream_of(raw: *mut c_void) -> *mut gpurt_stream_t {
    if raw.addr() <= LAST_DEFAULT_STREAM {
        return DEFAULT_STREAM;
    }
    STREAMS.read().get(&raw.addr()).map_or(UNKNOWN_STREAM, |&stream| without_provenance_mut(stream))
}

/// Returns the stream's raw handle, and lets `gpurt_stream_of` find the stream by it. A driver reuses the handles of
/// destroyed streams, which overwrites their entries.
fn publish(stream: *mut gpurt_stream_t) -> Result<*mut c_void> {
    let raw = get_stream(stream)?.raw_stream()?;
    if raw.addr() > LAST_DEFAULT_STREAM {
        STREAMS.write().insert(raw.addr(), stream.addr());
    }
    Ok(raw)
}
