//! An open device.

use std::collections::HashMap;
use std::ptr::{null, null_mut};
use std::sync::Arc;

use cl3::context::{create_context, release_context};
use gpu_core::{Context, MemoryInfo, Result};
use opencl3::command_queue::{create_command_queue, release_command_queue};
use opencl3::types::{cl_command_queue, cl_context};
use parking_lot::{Mutex, MutexGuard};

use crate::device::Device;
use crate::status::Checked;
use crate::sub_buffers::HeldSubBuffers;

pub(crate) struct ClContext {
    pub(crate) device: &'static Device,
    pub(crate) uses_svm: bool,
    /// By the aligned address that was handed out.
    pub(crate) svm: Mutex<HashMap<usize, Svm>>,
    /// By `cl_mem`, how far into its mapping a pinned buffer's aligned pointer lies, if it needed aligning.
    pub(crate) pinned_padding: Mutex<HashMap<usize, usize>>,
    shared: Arc<Shared>,
}

pub(crate) struct Svm {
    /// What the driver returned.
    pub(crate) base: usize,
    /// A `cl_mem` over it, if a library has needed one.
    pub(crate) object: Option<usize>,
}

pub(crate) struct Shared {
    device: &'static Device,
    context: usize,
    /// For mapping and committing memory. Nothing on it ever waits for a user's work.
    service_queue: usize,
    sub_buffers: Option<Mutex<HeldSubBuffers>>,
}

impl ClContext {
    pub(crate) fn open(device: &'static Device, uses_svm: bool) -> Result<Self> {
        let mut cached = device.context.lock();
        let shared = cached.upgrade().map_or_else(|| Shared::create(device).map(Arc::new), Ok)?;
        *cached = Arc::downgrade(&shared);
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

    /// On a platform that needs it, every copy, fill and launch holds this while it enqueues.
    #[inline]
    pub(crate) fn sub_buffers(&self) -> Option<MutexGuard<'_, HeldSubBuffers>> {
        self.shared.sub_buffers.as_ref().map(Mutex::lock)
    }

    /// Every entry to the backend holds this while it calls the platform.
    #[inline]
    pub(crate) fn turn(&self) -> Option<MutexGuard<'_, ()>> {
        self.device.turn.as_ref().map(Mutex::lock)
    }
}

impl Context for ClContext {
    fn memory_info(&self) -> Result<MemoryInfo> {
        Ok(MemoryInfo::new(self.device.properties.total_memory, None))
    }
}

impl Shared {
    fn create(device: &'static Device) -> Result<Self> {
        let _turn = device.turn.as_ref().map(Mutex::lock);
        let context =
            create_context(&[device.id()], null(), None, null_mut()).during("clCreateContext")?;
        // SAFETY: the context has this device, and is released only if it is not kept.
        let queue = unsafe {
            create_command_queue(context, device.id(), 0)
                .inspect_err(|_| _ = release_context(context))
        };
        Ok(Self {
            device,
            context: context as usize,
            service_queue: queue.during("clCreateCommandQueue")? as usize,
            sub_buffers: device.races_on_sub_buffers.then(Mutex::default),
        })
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let _turn = self.device.turn.as_ref().map(Mutex::lock);
        // SAFETY: this undoes `create`, once. No one is left to tell of a failure.
        unsafe {
            let _ = release_command_queue(self.service_queue as _);
            let _ = release_context(self.context as _);
        }
    }
}
