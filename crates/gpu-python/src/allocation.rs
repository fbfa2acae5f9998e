//! [`Allocation`], the device memory that a buffer, its views and its exports share.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use gpu_runtime::{Buffer, Result, View};
use parking_lot::{Mutex, MutexGuard};

use crate::open_device::OpenDevice;

/// A DLPack deleter may drop it on any thread, with or without the GIL. So it holds no Python object.
pub(crate) struct Allocation {
    pub(crate) device: &'static OpenDevice,
    bytes: Buffer<u8>,
    /// Held while an operation is enqueued. It does what a mutable borrow does in Rust.
    lock: Mutex<()>,
    is_exported: AtomicBool,
    /// Whether another library may be using the memory on a stream other than the default one.
    may_be_on_any_stream: AtomicBool,
}

impl Allocation {
    pub(crate) fn new(device: &'static OpenDevice, bytes: Buffer<u8>) -> Self {
        let lock = Mutex::new(());
        Self { device, bytes, lock, is_exported: false.into(), may_be_on_any_stream: false.into() }
    }

    pub(crate) fn as_view(&self) -> View<'_, u8> {
        self.bytes.as_view()
    }

    /// Call it without the GIL.
    pub(crate) fn lock(&self) -> Result<MutexGuard<'_, ()>> {
        if let Some(guard) = self.lock.try_lock() {
            return Ok(guard);
        }
        // In a forked child this fails. The thread that has the lock does not exist there.
        self.device.default_stream.is_idle()?;
        Ok(self.lock.lock())
    }

    /// Notes that another library can reach the memory. That lasts until it is freed, because the library's work may
    /// outlast its array.
    pub(crate) fn mark_exported(&self, on_default_stream: bool) {
        self.is_exported.store(true, Relaxed);
        self.may_be_on_any_stream.fetch_or(!on_default_stream, Relaxed);
    }

    pub(crate) fn is_exported(&self) -> bool {
        self.is_exported.load(Relaxed)
    }

    pub(crate) fn drop_waits(&self) -> bool {
        self.device.shares_streams() && self.may_be_on_any_stream.load(Relaxed)
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // The pool must not reuse the memory before the other library's work. If either call fails, the device is lost
        // or the process is ending, and nothing is reused.
        if self.drop_waits() {
            let _ = self.device.wait_for_all_libraries();
        } else if self.is_exported() {
            let _ = self.device.default_stream.record_write(&mut self.bytes);
        }
    }
}
