//! Keeping stream captures and waits for the whole device apart.
//!
//! On CUDA and HIP, such a wait on any thread fails during a capture, and spoils the capture too. Several `Device`s may
//! share one context, so the lock belongs to the process.

use std::cell::Cell;

use parking_lot::RwLock;

/// A capture holds it for writing, and a call that may wait for the device for reading.
static CAPTURE: RwLock<()> = RwLock::new(());

thread_local! {
    static IS_CAPTURING: Cell<bool> = const { Cell::new(false) };
}

/// Runs a capture, while no other thread waits for a device.
pub(crate) fn during<T>(capture: impl FnOnce() -> T) -> T {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            IS_CAPTURING.set(self.0);
        }
    }

    let was_capturing = Restore(IS_CAPTURING.replace(true));
    let _lock = (!was_capturing.0).then(|| CAPTURE.write());
    capture()
}

/// Runs a call that may wait for the device, while no other thread is capturing. Within this thread's own capture it
/// runs at once, and the driver reports the mistake.
pub(crate) fn outside<T>(call: impl FnOnce() -> T) -> T {
    let _lock = (!IS_CAPTURING.get()).then(|| CAPTURE.read_recursive());
    call()
}
