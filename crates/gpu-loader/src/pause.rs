//! Pausing a driver's stream with a host function that blocks.

use std::ffi::c_void;
use std::sync::mpsc::{Receiver, channel};

use gpu_core::{Arrival, Result, Resume};

type Gate = (Arrival, Receiver<()>);

/// Has `enqueue` put [`block_until_resumed`] on a stream, with the pointer that it is given.
///
/// # Safety
/// If `enqueue` fails, the driver does not keep the pointer.
pub unsafe fn pause_with(
    arrived: Arrival,
    enqueue: impl FnOnce(*mut c_void) -> Result<()>,
) -> Result<Resume> {
    let (sender, receiver) = channel::<()>();
    let gate = Box::into_raw(Box::<Gate>::new((arrived, receiver)));
    // SAFETY: after a failure the driver does not have the box.
    enqueue(gate.cast()).inspect_err(|_| drop(unsafe { Box::from_raw(gate) }))?;
    Ok(Box::new(move || {
        drop(sender);
        Ok(())
    }))
}

/// Returns once the result of [`pause_with`] is called or dropped.
///
/// # Safety
/// `data` came from `pause_with`, and is passed here only once.
pub unsafe extern "C" fn block_until_resumed(data: *mut c_void) {
    // SAFETY: this is the box that `pause_with` made, and the only call that gets it.
    let (arrived, resumed) = *unsafe { Box::from_raw(data.cast::<Gate>()) };
    arrived();
    let _ = resumed.recv();
}
