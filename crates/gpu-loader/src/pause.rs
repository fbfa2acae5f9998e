//! Pausing a driver's stream with a host function that blocks.

use std::ffi::c_void;
use std::sync::mpsc::{Receiver, channel};

use gpu_core::{Result, Resume};

/// The function that a driver calls in stream order.
pub type HostFunction = unsafe extern "C" fn(*mut c_void);

/// Has `enqueue` put a host function on a stream, which returns once the result is called or dropped.
///
/// # Safety
/// The driver calls the function at most once, with the pointer, and never if `enqueue` fails.
pub unsafe fn pause_with(
    enqueue: impl FnOnce(HostFunction, *mut c_void) -> Result<()>,
) -> Result<Resume> {
    unsafe extern "C" fn block(receiver: *mut c_void) {
        // SAFETY: this is the box below, and the only call that gets it.
        let _ = unsafe { Box::from_raw(receiver.cast::<Receiver<()>>()) }.recv();
    }

    let (sender, receiver) = channel::<()>();
    let receiver = Box::into_raw(Box::new(receiver));
    // SAFETY: after a failure the driver does not have the box.
    enqueue(block, receiver.cast()).inspect_err(|_| drop(unsafe { Box::from_raw(receiver) }))?;
    Ok(Box::new(move || {
        drop(sender);
        Ok(())
    }))
}
