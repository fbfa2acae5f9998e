//! Sharing this backend's context, queues and memory with other OpenCL libraries.

use gpu_core::{
    Error, ErrorKind, EventKind, Interop, KernelHandle, Memory, MemoryKind, Properties,
    QueueHandle, Queues, RawMemory, Result,
};
use opencl3::command_queue::{
    CL_QUEUE_CONTEXT, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, CL_QUEUE_PROPERTIES,
    get_command_queue_data, retain_command_queue,
};
use opencl3::memory::*;

use crate::backend;
use crate::context::ClContext;
use crate::info::number_from;
use crate::kernel::Kernel;
use crate::queues::{command_queue, new_handle};
use crate::status::Checked;

// SAFETY: the handles are the platform's own. Adopted queues and buffers are checked to belong to this context.
unsafe impl Interop for ClContext {
    fn describe_device(&self) -> Result<Option<(&'static str, Properties)>> {
        Ok(Some((crate::NAME, backend::describe(self.device, self.uses_svm))))
    }

    fn raw_context(&self) -> usize {
        self.raw() as usize
    }

    fn raw_device(&self) -> usize {
        self.device.id() as usize
    }

    unsafe fn raw_queue(&self, queue: QueueHandle) -> Option<usize> {
        // SAFETY: the handle is live.
        Some(unsafe { command_queue(queue) } as usize)
    }

    unsafe fn raw_kernel(&self, kernel: KernelHandle) -> Option<usize> {
        // SAFETY: the kernel is live.
        Some(unsafe { Kernel::from_handle(kernel) }.objects.lock().original.0 as usize)
    }

    unsafe fn buffer_object(&self, memory: &Memory) -> Result<Option<(usize, usize)>> {
        if memory.device_address().is_none() {
            let padding = self.pinned_padding.lock().get(&memory.handle()).copied();
            return Ok(Some((memory.handle(), padding.unwrap_or(0))));
        }
        // A buffer object shares storage with SVM only if it starts at the address that `clSVMAlloc` returned.
        let _platform = self.lock_platform();
        let mut allocations = self.svm.lock();
        let Some(svm) = allocations.get_mut(&memory.handle()) else { return Ok(None) };
        let lead = memory.handle() - svm.base;
        if svm.object.is_none() {
            let flags = CL_MEM_READ_WRITE | CL_MEM_USE_HOST_PTR;
            // SAFETY: the range is live SVM, and the buffer object is released before the SVM is freed.
            let object =
                unsafe { create_buffer(self.raw(), flags, lead + memory.size(), svm.base as _) };
            svm.object = Some(object.during("clCreateBuffer")? as usize);
        }
        Ok(svm.object.map(|object| (object, lead)))
    }

    unsafe fn adopt_queue(&self, raw: usize) -> Result<QueueHandle> {
        let _platform = self.lock_platform();
        let ask = |what| get_command_queue_data(raw as _, what).during("clGetCommandQueueInfo");
        self.check_context("queue", &ask(CL_QUEUE_CONTEXT)?)?;
        if number_from(&ask(CL_QUEUE_PROPERTIES)?) & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE != 0 {
            return Err(Error::new(
                ErrorKind::InvalidValue,
                "the queue runs its commands out of order",
            ));
        }
        // SAFETY: the caller guarantees that the queue is valid.
        unsafe { retain_command_queue(raw as _) }.during("clRetainCommandQueue")?;
        Ok(new_handle(raw))
    }

    // OpenCL cannot query a queue, so this enqueues a marker and gives it about 2 ms to complete.
    unsafe fn is_queue_idle(&self, queue: QueueHandle) -> Result<bool> {
        // SAFETY: the queue is live, and the event is released after its last use.
        unsafe {
            let event = self.record_event(queue, EventKind::Plain)?;
            let mut idle = Ok(false);
            for _ in 0..20 {
                idle = self.query_event(event);
                if !matches!(idle, Ok(false)) {
                    break;
                }
                std::thread::sleep(std::time::Duration::from_micros(100));
            }
            self.release_event(event).and(idle)
        }
    }

    unsafe fn disown_queue(&self, queue: QueueHandle) -> Result<()> {
        // SAFETY: this releases the reference that `adopt_queue` retained.
        unsafe { self.release_queue(queue) }
    }

    unsafe fn adopt_memory(&self, raw: RawMemory, bytes: usize) -> Result<Memory> {
        let _platform = self.lock_platform();
        match raw {
            RawMemory::Address(address) if self.uses_svm => {
                Ok(Memory::ending_with(address as usize, bytes))
            }
            RawMemory::ClMem(object, offset) => {
                let ask =
                    |what| get_mem_object_data(object as _, what).during("clGetMemObjectInfo");
                self.check_context("buffer", &ask(CL_MEM_CONTEXT)?)?;
                let size = number_from(&ask(CL_MEM_SIZE)?) as usize;
                let end =
                    offset.checked_add(bytes).filter(|&end| end <= size).ok_or_else(|| {
                        Error::new(
                            ErrorKind::OutOfBounds,
                            format!(
                                "{bytes} bytes at offset {offset} do not fit in a cl_mem of {size} bytes"
                            ),
                        )
                    })?;
                // A launch creates sub-buffers, and OpenCL allows no sub-buffer of a sub-buffer. So an adopted
                // sub-buffer is replaced by its parent, which it keeps alive.
                let parent = number_from(&ask(CL_MEM_ASSOCIATED_MEMOBJECT)?) as usize;
                let origin = number_from(&ask(CL_MEM_OFFSET)?) as usize;
                if parent != 0 && get_mem_object_data(parent as _, CL_MEM_SIZE).is_ok() {
                    return Ok(Memory::new(parent, origin + end, MemoryKind::Device));
                }
                // Intel's CPU runtime gives every buffer over SVM a private parent, which no call accepts. Such a
                // buffer can have sub-buffers, but their offsets are measured from the start of that parent.
                if origin != 0 {
                    let message = "the cl_mem is a sub-buffer whose parent the platform hides";
                    return Err(Error::new(ErrorKind::InvalidValue, message)
                        .with_hint("adopt its parent, with an offset"));
                }
                Ok(Memory::new(object, end, MemoryKind::Device))
            }
            _ => Err(Error::unsupported("adopt an address, since it has no SVM")),
        }
    }
}

impl ClContext {
    fn check_context(&self, what: &str, context: &[u8]) -> Result<()> {
        if number_from(context) == self.raw() as u64 {
            return Ok(());
        }
        let message = format!("the {what} belongs to another OpenCL context");
        Err(Error::new(ErrorKind::WrongDevice, message)
            .with_hint("create it in this device's raw context"))
    }
}
