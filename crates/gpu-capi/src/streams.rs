//! Entry points for streams and events.

use std::ffi::c_uint;

use gpu_runtime::{Priority, Result};

use crate::arguments::write_output;
use crate::error_codes::{check_flags, gpurt_error_t, invalid};
use crate::handle_table::Handle;
use crate::handles::{StreamObject, gpurt_device_t, gpurt_event_t, gpurt_stream_t};
use crate::last_error::entry_point;
use crate::open_devices::{get_device, get_stream, get_stream_object};

/// A flag for creating a stream: give it the highest priority. It has no effect on a device that has no priorities.
pub const GPURT_STREAM_HIGH_PRIORITY: c_uint = 1;
/// A flag for creating a stream: let its work overlap with the program's own work on other streams, in spite of
/// implicit ordering. Work on its raw handle is still ordered with its own operations, with frees and with waits for
/// the device.
pub const GPURT_STREAM_NON_BLOCKING: c_uint = 2;

/// Creates a stream. `flags` is zero or a combination of GPURT_STREAM_* flags.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_stream_create_with(
    device: *mut gpurt_device_t,
    flags: c_uint,
    stream: *mut *mut gpurt_stream_t,
) -> gpurt_error_t {
    // SAFETY: the header requires each pointer to be null or valid.
    entry_point(|| unsafe { write_output(stream, || create(device, flags)) })
}

/// Creates a stream, with GPURT_STREAM_HIGH_PRIORITY or with no flag.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_stream_create(
    device: *mut gpurt_device_t,
    high_priority: bool,
    stream: *mut *mut gpurt_stream_t,
) -> gpurt_error_t {
    let flags = if high_priority { GPURT_STREAM_HIGH_PRIORITY } else { 0 };
    // SAFETY: the header requires each pointer to be null or valid.
    unsafe { gpurt_stream_create_with(device, flags, stream) }
}

/// Releases a stream. Work that was already submitted to it still runs. A null stream is ignored. Passing a device's
/// shared stream returns an error.
#[unsafe(no_mangle)]
pub extern "C" fn gpurt_stream_destroy(stream: *mut gpurt_stream_t) -> gpurt_error_t {
    entry_point(|| {
        if !stream.is_null() && get_stream_object(stream)?.is_shared {
            return Err(invalid(
                "a device's shared stream cannot be destroyed; closing the device releases it",
            ));
        }
        gpurt_stream_t::remove(stream).map(drop)
    })
}

/// Waits for all the work that has been submitted to the stream. It returns an error if a kernel has faulted.
#[unsafe(no_mangle)]
pub extern "C" fn gpurt_stream_synchronize(stream: *mut gpurt_stream_t) -> gpurt_error_t {
    entry_point(|| get_stream(stream)?.synchronize())
}

/// Checks, without waiting, whether all the work that has been submitted to the stream has finished.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_stream_is_idle(
    stream: *mut gpurt_stream_t,
    idle: *mut bool,
) -> gpurt_error_t {
    // SAFETY: the header requires each pointer to be null or valid.
    entry_point(|| unsafe { write_output(idle, || get_stream(stream)?.is_idle()) })
}

/// Makes the work that is submitted to the stream after this call wait for `event`.
#[unsafe(no_mangle)]
pub extern "C" fn gpurt_stream_wait(
    stream: *mut gpurt_stream_t,
    event: *mut gpurt_event_t,
) -> gpurt_error_t {
    entry_point(|| get_stream(stream)?.wait(&*gpurt_event_t::get(event)?))
}

/// Creates an event that completes when all the work submitted to the stream so far has finished. Release it with
/// `gpurt_event_destroy`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_event_record(
    stream: *mut gpurt_stream_t,
    event: *mut *mut gpurt_event_t,
) -> gpurt_error_t {
    // SAFETY: the header requires each pointer to be null or valid.
    entry_point(|| unsafe {
        write_output(event, || {
            let stream = get_stream(stream)?;
            Ok(gpurt_event_t::insert(stream.device(), stream.record()?))
        })
    })
}

/// Waits until the event has completed.
#[unsafe(no_mangle)]
pub extern "C" fn gpurt_event_synchronize(event: *mut gpurt_event_t) -> gpurt_error_t {
    entry_point(|| gpurt_event_t::get(event)?.synchronize())
}

/// Checks, without waiting, whether the event has completed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_event_is_complete(
    event: *mut gpurt_event_t,
    complete: *mut bool,
) -> gpurt_error_t {
    // SAFETY: the header requires each pointer to be null or valid.
    entry_point(|| unsafe { write_output(complete, || gpurt_event_t::get(event)?.is_complete()) })
}

/// Gets the time from `start` to `end`, as measured on the device. It returns GPURT_ERROR_NOT_READY until both events
/// have completed, and GPURT_ERROR_INVALID_VALUE if `start` is the later one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_event_elapsed(
    start: *mut gpurt_event_t,
    end: *mut gpurt_event_t,
    seconds: *mut f64,
) -> gpurt_error_t {
    // SAFETY: the header requires each pointer to be null or valid.
    entry_point(|| unsafe {
        write_output(seconds, || {
            Ok(gpurt_event_t::get(end)?.elapsed_since(&*gpurt_event_t::get(start)?)?.as_secs_f64())
        })
    })
}

/// Releases an event. A null event is ignored.
#[unsafe(no_mangle)]
pub extern "C" fn gpurt_event_destroy(event: *mut gpurt_event_t) -> gpurt_error_t {
    entry_point(|| gpurt_event_t::remove(event).map(drop))
}

pub(crate) fn create(device: *mut gpurt_device_t, flags: c_uint) -> Result<*mut gpurt_stream_t> {
    check_flags(flags, GPURT_STREAM_HIGH_PRIORITY | GPURT_STREAM_NON_BLOCKING)?;
    let device = &get_device(device)?.device;
    let priority =
        if flags & GPURT_STREAM_HIGH_PRIORITY != 0 { Priority::High } else { Priority::Normal };
    let stream = if flags & GPURT_STREAM_NON_BLOCKING != 0 {
        device.new_non_blocking_stream(priority)
    } else {
        device.new_stream_with_priority(priority)
    };
    stream.map(StreamObject::insert)
}
