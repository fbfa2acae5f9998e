//! Sharing the device and its streams with other HIP libraries.

use gpu_core::{Interop, KernelHandle, Memory, Priority, Properties, QueueHandle, Result};
use hip_runtime_sys as sys;

use crate::backend;
use crate::context::HipContext;
use crate::status::{call, check, readiness};

// SAFETY: the handles are HIP's own, and the caller guarantees that adopted streams and memory are valid.
unsafe impl Interop for HipContext {
    fn describe_device(&self) -> Result<Option<(&'static str, Properties)>> {
        Ok(Some((crate::NAME, backend::describe(self.ordinal, String::new())?)))
    }

    fn raw_device(&self) -> usize {
        self.ordinal as usize
    }

    unsafe fn raw_queue(&self, queue: QueueHandle) -> Option<usize> {
        Some(queue.0)
    }

    unsafe fn raw_kernel(&self, kernel: KernelHandle) -> Option<usize> {
        Some(kernel.0)
    }

    fn default_queue(&self) -> Option<QueueHandle> {
        Some(QueueHandle(0))
    }

    fn create_blocking_queue(&self, priority: Priority) -> Result<Option<QueueHandle>> {
        self.create_stream(priority, sys::hipStreamDefault).map(Some)
    }

    fn find_memory(&self, address: usize) -> Result<Option<Memory>> {
        self.bound(|| crate::pointers::find(address, self.ordinal))
    }

    fn bind(&self) -> Result<usize> {
        let mut before = 0;
        // The thread's last error is cleared first, so that `unbind` does not blame the library for an earlier call.
        // SAFETY: the pointer is to a local.
        unsafe {
            sys::hipGetLastError();
            call!(hipGetDevice(&mut before)).and_then(|()| call!(hipSetDevice(self.ordinal)))?;
        }
        Ok(before as usize)
    }

    unsafe fn unbind(&self, bound: usize) -> Result<()> {
        // SAFETY: the calls have no preconditions.
        unsafe {
            let last_error = readiness(sys::hipGetLastError(), "a call made by the library");
            check(sys::hipSetDevice(bound as i32), "hipSetDevice").and(last_error.map(drop))
        }
    }

    fn wait_for_device(&self) -> Result<()> {
        // SAFETY: the call has no preconditions.
        self.bound(|| unsafe { call!(hipDeviceSynchronize()) })
    }

    unsafe fn adopt_queue(&self, raw: usize) -> Result<QueueHandle> {
        // SAFETY: the caller guarantees that the stream is valid.
        unsafe { self.is_queue_idle(QueueHandle(raw)) }.map(|_| QueueHandle(raw))
    }

    unsafe fn is_queue_idle(&self, queue: QueueHandle) -> Result<bool> {
        // SAFETY: the stream is live.
        self.bound(|| readiness(unsafe { sys::hipStreamQuery(queue.0 as _) }, "hipStreamQuery"))
    }
}
