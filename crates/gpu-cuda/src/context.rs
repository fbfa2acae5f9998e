//! An open GPU. It uses the device's primary context, which libraries built on the CUDA runtime use too.

use std::ptr::null_mut;

use cust::sys::{self, CUcontext, CUdevice};
use gpu_core::{Context, MemoryInfo, Result};

use crate::status::call;

pub(crate) struct CudaContext {
    pub(crate) ordinal: u32,
    pub(crate) device: CUdevice,
    pub(crate) context: CUcontext,
    /// The compute capability, as 10 x major + minor.
    pub(crate) compute_capability: u32,
}

// SAFETY: a context may be current on any number of threads, and the driver's calls are thread-safe.
unsafe impl Send for CudaContext {}
// SAFETY: the same reason as for `Send`.
unsafe impl Sync for CudaContext {}

impl CudaContext {
    pub(crate) fn retain(ordinal: u32, device: CUdevice, compute_capability: u32) -> Result<Self> {
        let mut context = null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { call!(cuDevicePrimaryCtxRetain(&mut context, device)) }?;
        Ok(Self { ordinal, device, context, compute_capability })
    }

    /// Runs `calls` with this context current, then restores the thread's previous context.
    #[inline]
    pub(crate) fn bound<T>(&self, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut current = null_mut();
        // SAFETY: the pointers are to a local, the context is retained, and the pop undoes the push.
        unsafe {
            call!(cuCtxGetCurrent(&mut current))?;
            if current == self.context {
                return calls();
            }
            call!(cuCtxPushCurrent_v2(self.context))?;
            let result = calls();
            // The pop fails only when the driver is unloading, which the next call will report.
            sys::cuCtxPopCurrent_v2(&mut current);
            result
        }
    }
}

impl Context for CudaContext {
    fn memory_info(&self) -> Result<MemoryInfo> {
        let mut free = 0;
        let mut total = 0;
        // SAFETY: the pointers are to locals.
        self.bound(|| unsafe { call!(cuMemGetInfo_v2(&mut free, &mut total)) })?;
        Ok(MemoryInfo::new(total as u64, Some(free as u64)))
    }
}

impl Drop for CudaContext {
    fn drop(&mut self) {
        // SAFETY: this undoes `retain`, once. A destructor cannot report a failure.
        unsafe { sys::cuDevicePrimaryCtxRelease_v2(self.device) };
    }
}
