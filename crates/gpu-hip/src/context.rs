//! An open GPU. HIP has no context object to hold; instead, each thread has a current device.

use gpu_core::{Context, MemoryInfo, Result};

use crate::status::call;

pub(crate) struct HipContext {
    pub(crate) ordinal: i32,
    /// The processor and its feature flags, such as `gfx90a:sramecc+:xnack-`.
    pub(crate) architecture: String,
    /// The maximum shared memory of one group, in bytes.
    pub(crate) shared_memory: u32,
}

impl HipContext {
    /// Runs `calls` with this device current, then restores the thread's previous device.
    #[inline]
    pub(crate) fn bound<T>(&self, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut current = 0;
        // SAFETY: the pointer is to a local; the runtime checks the ordinals.
        unsafe {
            call!(hipGetDevice(&mut current))?;
            if current == self.ordinal {
                return calls();
            }
            call!(hipSetDevice(self.ordinal))?;
            let result = calls();
            // That device was current a moment ago, so only a shutdown can make this fail.
            hip_runtime_sys::hipSetDevice(current);
            result
        }
    }
}

impl Context for HipContext {
    fn memory_info(&self) -> Result<MemoryInfo> {
        let mut free = 0;
        let mut total = 0;
        // SAFETY: the pointers are to locals.
        self.bound(|| unsafe { call!(hipMemGetInfo(&mut free, &mut total)) })?;
        Ok(MemoryInfo::new(total as u64, Some(free as u64)))
    }
}
