//! Letting the work of an OpenCL CPU device finish before the process runs its exit handlers.
//!
//! PoCL compiles a kernel at its first launch, on a thread of its own, and crashes if LLVM's static destructors run
//! meanwhile. Those are registered during the compilation, so no exit handler of ours can come before them. The
//! destructors of the main thread's thread-locals do.

use std::cell::RefCell;
use std::sync::{Arc, Weak};
use std::thread;

use gpu_core::DeviceKind;

use super::DeviceState;
use crate::platform::process;

thread_local! {
    static DEVICES: RefCell<Devices> = const { RefCell::new(Devices(Vec::new())) };
}

/// Dropping it waits a limited time for the devices that are still open.
struct Devices(Vec<Weak<DeviceState>>);

/// Makes the exit wait for the device's work, if the device needs that and this is the main thread.
pub(crate) fn finish_before_exit(device: &Arc<DeviceState>) {
    // SAFETY: neither call has a precondition.
    let is_main_thread =
        unsafe { libc::syscall(libc::SYS_gettid) == libc::c_long::from(libc::getpid()) };
    if is_main_thread && device.info.backend() == "opencl" && device.info.kind() == DeviceKind::Cpu
    {
        // This fails only once the exit has begun.
        let _ = DEVICES.try_with(|devices| {
            let Devices(devices) = &mut *devices.borrow_mut();
            devices.retain(|it| it.strong_count() > 0);
            devices.push(Arc::downgrade(device));
        });
    }
}

impl Drop for Devices {
    fn drop(&mut self) {
        let devices = std::mem::take(&mut self.0);
        if !process::is_running() || devices.iter().all(|it| it.strong_count() == 0) {
            return;
        }
        // The work may never finish, and a signal handler that calls `exit` may have interrupted a holder of a lock. So
        // another thread waits.
        let wait =
            move || devices.iter().filter_map(Weak::upgrade).for_each(|it| _ = it.synchronize());
        if let Ok(waiter) = thread::Builder::new().name("gpu-exit".into()).spawn(wait) {
            process::delay_exit_while(|| !waiter.is_finished());
        }
    }
}
