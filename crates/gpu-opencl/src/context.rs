//! An open OpenCL device.

use std::collections::HashMap;
use std::sync::Arc;

use gpu_core::{Context, MemoryInfo, Result};
use opencl3::types::{cl_command_queue, cl_context};
use parking_lot::{Mutex, MutexGuard};

use crate::device::{Device, SharedContext};
use crate::sub_buffers::HeldSubBuffers;

pub(crate) struct ClContext {
    pub(crate) device: &'static Device,
    pub(crate) uses_svm: bool,
    /// The live SVM allocations, by the aligned address that `allocate` returned.
    pub(crate) svm: Mutex<HashMap<usize, Svm>>,
    /// For each pinned buffer whose mapping was misaligned, the offset of its aligned pointer in that mapping. The key
    /// is the `cl_mem`.
    pub(crate) pinned_padding: Mutex<HashMap<usize, usize>>,
    pub(crate) shared: Arc<SharedContext>,
}

pub(crate) struct Svm {
    /// The address that `clSVMAlloc` returned, before alignment.
    pub(crate) base: usize,
    /// A `cl_mem` that covers the allocation, if another library has needed one.
    pub(crate) object: Option<usize>,
}

impl ClContext {
    pub(crate) fn open(device: &'static Device, uses_svm: bool) -> Result<Self> {
        let shared = device.shared_context()?;
        Ok(Self {
            device,
            uses_svm,
            svm: Mutex::default(),
            pinned_padding: Mutex::default(),
            shared,
        })
    }

    pub(crate) fn raw(&self) -> cl_context {
        self.shared.context as _
    }

    pub(crate) fn service_queue(&self) -> cl_command_queue {
        self.shared.service_queue as _
    }

    /// Locks the held sub-buffers, on a platform that needs them. Every copy, fill and launch holds this lock while it
    /// enqueues.
    #[inline]
    pub(crate) fn sub_buffers(&self) -> Option<MutexGuard<'_, HeldSubBuffers>> {
        self.shared.sub_buffers.as_ref().map(Mutex::lock)
    }

    /// Takes the device's `platform_lock`, if it has one. Hold it for every call to the platform.
    #[inline]
    pub(crate) fn lock_platform(&self) -> Option<MutexGuard<'_, ()>> {
        self.device.lock_platform()
    }
}

impl Context for ClContext {
    fn memory_info(&self) -> Result<MemoryInfo> {
        Ok(MemoryInfo::new(self.device.properties.total_memory, None))
    }
}
