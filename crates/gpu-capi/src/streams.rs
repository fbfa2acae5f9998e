//! Entry points for streams and events.

use gpu_runtime::Priority;

use crate::arguments::write_output;
use crate::error_codes::{gpurt_error_t, invalid};
use crate::handle_table::Handle;
use crate::handles::{StreamObject, get_stream, gpurt_device_t, gpurt_event_t, gpurt_stream_t};
use crate::last_error::entry_point;

/// Creates a stream. `high_priority` has no effect on a device that has no stream priorities.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_stream_create(
    device: *mut gpurt_device_t,
    high_priority: bool,
    stream: *mut *mut gpurt_stream_t,
) -> gpurt_error_t {
    // SAFETY: the header requires each pointer to be null or valid.
    entry_point(|| unsafe {
        write_output(stream, || {
            let priority = if high_priority { Priority::High } else { Priority::Normal };
            let stream = gpurt_device_t::get(device)?.device.new_stream_with_priority(priority)?;
            Ok(gpurt_stream_t::insert(
                &stream.device().clone(),
                StreamObject { stream, is_shared: false },
            ))
        })
    })
}

/// Releases a stream. Work that was already submitted to it still runs. A null stream is ignored. Passing a device's
/// shared stream returns an error.
#[unsafe(no_mangle)]
pub extern "C" fn gpurt_stream_destroy(stream: *mut gpurt_stream_t) -> gpurt_error_t {
    entry_point(|| {
        if gpurt_stream_t::get(stream).is_ok_and(|object| object.is_shared) {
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
