//! Entry points that run the program's functions in a stream's order.

use std::ffi::c_void;
use std::ptr::with_exposed_provenance_mut;

use crate::error_codes::{gpurt_error_t, invalid};
use crate::handles::gpurt_stream_t;
use crate::last_error::entry_point;
use crate::open_devices::get_stream;

/// Calls `callback` once, on a thread of the library, when the work that is on the stream now has finished or failed.
/// The stream does not wait for the callback, which may call any function. If `status` is an error,
/// `gpurt_last_message` describes it there.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_stream_on_complete(
    stream: *mut gpurt_stream_t,
    callback: Option<unsafe extern "C" fn(user: *mut c_void, status: gpurt_error_t)>,
    user: *mut c_void,
) -> gpurt_error_t {
    let user = user.expose_provenance();
    entry_point(|| {
        let callback = callback.ok_or_else(|| invalid("the callback is null"))?;
        get_stream(stream)?.on_complete(move |outcome| {
            let status = entry_point(|| outcome);
            // SAFETY: the header requires the callback to be callable with these arguments.
            unsafe { callback(with_exposed_provenance_mut(user), status) }
        })
    })
}

/// Runs `function` as one operation of the stream, on a thread of the library. Later work on the stream waits for it,
/// so it must not call this library or the vendor's runtime. It is not called if the stream's earlier work has failed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_stream_run_on_host(
    stream: *mut gpurt_stream_t,
    function: Option<unsafe extern "C" fn(user: *mut c_void)>,
    user: *mut c_void,
) -> gpurt_error_t {
    let user = user.expose_provenance();
    entry_point(|| {
        let function = function.ok_or_else(|| invalid("the function is null"))?;
        // SAFETY: the header requires the function to be callable with this argument.
        get_stream(stream)?
            .run_on_host(move || unsafe { function(with_exposed_provenance_mut(user)) })
    })
}
