//! Streams and events.

use gpu_runtime::{Event, Priority, Result, Stream};

use crate::devices::gpurt_device_t;
use crate::error::{entry, gpurt_error_t, invalid};
use crate::handles::{Handle, handle};
use crate::pointers::give;

/// Work that runs in order. Where two streams touch the same bytes and one writes, the later waits for the earlier.
pub struct gpurt_stream_t;
handle!(gpurt_stream_t, Queue, "stream");

/// A point in a stream's work.
pub struct gpurt_event_t;
handle!(gpurt_event_t, Event, "event");

pub(crate) struct Queue {
    pub(crate) stream: Stream,
    pub(crate) is_shared: bool,
}

pub(crate) fn get(handle: *mut gpurt_stream_t) -> Result<Stream> {
    gpurt_stream_t::get(handle).map(|queue| queue.stream.clone())
}

/// Makes a stream.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_stream_create(
    device: *mut gpurt_device_t,
    high_priority: bool,
    stream: *mut *mut gpurt_stream_t,
) -> gpurt_error_t {
    // SAFETY: the caller vouches for the pointers.
    entry(|| unsafe {
        give(stream, || {
            let priority = if high_priority { Priority::High } else { Priority::Normal };
            let stream = gpurt_device_t::get(device)?.device.new_stream_with_priority(priority)?;
            Ok(gpurt_stream_t::add(&stream.device().clone(), Queue { stream, is_shared: false }))
        })
    })
}

/// Releases a stream. Its work goes on. Null is no error, and a device's shared stream is.
#[unsafe(no_mangle)]
pub extern "C" fn gpurt_stream_destroy(stream: *mut gpurt_stream_t) -> gpurt_error_t {
    entry(|| {
        if gpurt_stream_t::get(stream).is_ok_and(|queue| queue.is_shared) {
            return Err(invalid("the shared stream goes with its device"));
        }
        gpurt_stream_t::remove(stream).map(drop)
    })
}

/// Waits for its work so far, and reports a kernel's fault.
#[unsafe(no_mangle)]
pub extern "C" fn gpurt_stream_synchronize(stream: *mut gpurt_stream_t) -> gpurt_error_t {
    entry(|| get(stream)?.synchronize())
}

/// Tells whether its work so far has finished.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_stream_is_idle(
    stream: *mut gpurt_stream_t,
    idle: *mut bool,
) -> gpurt_error_t {
    // SAFETY: the caller vouches for the pointers.
    entry(|| unsafe { give(idle, || get(stream)?.is_idle()) })
}

/// Makes its later work wait for an event.
#[unsafe(no_mangle)]
pub extern "C" fn gpurt_stream_wait(
    stream: *mut gpurt_stream_t,
    event: *mut gpurt_event_t,
) -> gpurt_error_t {
    entry(|| get(stream)?.wait(&*gpurt_event_t::get(event)?))
}

/// Makes an event that completes when the stream's work so far has finished.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_event_record(
    stream: *mut gpurt_stream_t,
    event: *mut *mut gpurt_event_t,
) -> gpurt_error_t {
    // SAFETY: the caller vouches for the pointers.
    entry(|| unsafe {
        give(event, || get(stream).and_then(|it| Ok(gpurt_event_t::add(it.device(), it.record()?))))
    })
}

/// Waits for an event.
#[unsafe(no_mangle)]
pub extern "C" fn gpurt_event_synchronize(event: *mut gpurt_event_t) -> gpurt_error_t {
    entry(|| gpurt_event_t::get(event)?.synchronize())
}

/// Gives the device's time between two events that have completed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_event_elapsed(
    start: *mut gpurt_event_t,
    end: *mut gpurt_event_t,
    seconds: *mut f64,
) -> gpurt_error_t {
    // SAFETY: the caller vouches for the pointers.
    entry(|| unsafe {
        give(seconds, || {
            Ok(gpurt_event_t::get(end)?.elapsed_since(&*gpurt_event_t::get(start)?)?.as_secs_f64())
        })
    })
}

/// Releases an event. Null is no error.
#[unsafe(no_mangle)]
pub extern "C" fn gpurt_event_destroy(event: *mut gpurt_event_t) -> gpurt_error_t {
    entry(|| gpurt_event_t::remove(event).map(drop))
}
