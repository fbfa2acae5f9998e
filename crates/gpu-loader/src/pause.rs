//! Pausing a driver's stream with a host function that blocks.

use std::ffi::c_void;
use std::sync::mpsc::{Receiver, channel};

use gpu_core::{Arrival, Result, Resume};

/// The host function's state: the function to call on arrival, and a channel that closes when the stream may resume.
type Gate = (Arrival, Receiver<()>);

/// Pauses a stream. `enqueue` must enqueue [`block_until_resumed`] as a host function, with the given pointer as its
/// argument.
///
/// # Safety
/// If `enqueue` fails, the driver does not keep the pointer.
pub unsafe fn pause_with(
    arrived: Arrival,
    enqueue: impl FnOnce(*mut c_void) -> Result<()>,
) -> Result<Resume> {
    let (sender, receiver) = channel::<()>();
    let gate = Box::into_raw(Box::<Gate>::new((arrived, receiver)));
    // SAFETY: if `enqueue` fails, the driver has not kept the pointer, so the box is still ours.
    enqueue(gate.cast()).inspect_err(|_| drop(unsafe { Box::from_raw(gate) }))?;
    Ok(Box::new(move || {
        drop(sender);
        Ok(())
    }))
}

/// The host function of a pause. It returns once the result of [`pause_with`] is called or dropped.
///
/// # Safety
/// `data` came from `pause_with`, and is passed here only once.
pub unsafe extern "C" fn block_until_resumed(data: *mut c_void) {
    // SAFETY: `data` is the box that `pause_with` created, and no other call receives it.
    let (arrived, resumed) = *unsafe { Box::from_raw(data.cast::<Gate>()) };
    arrived();
    let _ = resumed.recv();
}
