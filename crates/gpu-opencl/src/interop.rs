//! Working beside other OpenCL libraries, in this backend's context.

use gpu_core::{
    Error, ErrorKind, EventKind, Interop, Memory, MemoryKind, Properties, QueueHandle, Queues,
    RawMemory, Result,
};
use opencl3::command_queue::{
    CL_QUEUE_CONTEXT, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, CL_QUEUE_PROPERTIES,
    get_command_queue_data, retain_command_queue,
};
use opencl3::memory::*;

use crate::backend;
use crate::context::ClContext;
use crate::device::number_from;
use crate::queues::{commands, wrap};
use crate::status::Checked;

// SAFETY: handles are the platform's own, and what is adopted is checked to be this context's.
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
        Some(unsafe { commands(queue) } as usize)
    }

    unsafe fn buffer_object(&self, memory: &Memory) -> Result<Option<(usize, usize)>> {
        if memory.device_address().is_none() {
            let padding = self.pinned_padding.lock().get(&memory.handle()).copied();
            return Ok(Some((memory.handle(), padding.unwrap_or(0))));
        }
        // An object over SVM is that very memory only if it starts where the allocation does.
        let (_turn, mut allocations) = (self.turn(), self.svm.lock());
        let Some(svm) = allocations.get_mut(&memory.handle()) else { return Ok(None) };
        let lead = memory.handle() - svm.base;
        if svm.object.is_none() {
            let flags = CL_MEM_READ_WRITE | CL_MEM_USE_HOST_PTR;
            // SAFETY: the range is live SVM, and the object is released before that is freed.
            let object =
                unsafe { create_buffer(self.raw(), flags, lead + memory.size(), svm.base as _) };
            svm.object = Some(object.during("clCreateBuffer")? as usize);
        }
        Ok(svm.object.map(|object| (object, lead)))
    }

    unsafe fn adopt_queue(&self, raw: usize) -> Result<QueueHandle> {
        let _turn = self.turn();
        let ask = |what| get_command_queue_data(raw as _, what).during("clGetCommandQueueInfo");
        self.check_context("queue", &ask(CL_QUEUE_CONTEXT)?)?;
        if number_from(&ask(CL_QUEUE_PROPERTIES)?) & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE != 0 {
            return Err(Error::new(
                ErrorKind::InvalidValue,
                "the queue runs its commands out of order",
            ));
        }
        // SAFETY: the caller vouches for the queue.
        unsafe { retain_command_queue(raw as _) }.during("clRetainCommandQueue")?;
        Ok(wrap(raw))
    }

    // OpenCL cannot be asked, so a marker gets a moment in which to pass.
    unsafe fn is_queue_idle(&self, queue: QueueHandle) -> Result<bool> {
        // SAFETY: the queue is live, and the event is released after its last use.
        unsafe {
            let event = self.record_event(queue, EventKind::Plain)?;
            let pause = || std::thread::sleep(std::time::Duration::from_micros(100));
            let mut answers =
                (0..20).map(|_| self.query_event(event).inspect(|done| _ = (!done).then(pause)));
            let idle = answers.find(|answer| !matches!(answer, Ok(false))).unwrap_or(Ok(false));
            self.release_event(event).and(idle)
        }
    }

    unsafe fn disown_queue(&self, queue: QueueHandle) -> Result<()> {
        // SAFETY: this undoes the retain above.
        unsafe { self.release_queue(queue) }
    }

    unsafe fn adopt_memory(&self, raw: RawMemory, bytes: usize) -> Result<Memory> {
        let _turn = self.turn();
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
                                "{bytes} bytes from {offset} on are not within a cl_mem of {size}"
                            ),
                        )
                    })?;
                // A launch makes sub-buffers, and a sub-buffer can have none, so its parent is used instead. The
                // sub-buffer keeps that alive.
                let parent = number_from(&ask(CL_MEM_ASSOCIATED_MEMOBJECT)?) as usize;
                let origin = number_from(&ask(CL_MEM_OFFSET)?) as usize;
                if parent != 0 && get_mem_object_data(parent as _, CL_MEM_SIZE).is_ok() {
                    return Ok(Memory::new(parent, origin + end, MemoryKind::Device));
                }
                // Intel's CPU runtime gives every buffer over SVM a private parent, which no call accepts. It lets
                // such a buffer have sub-buffers, but measures their offsets from the start of that parent.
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
        Err(Error::new(ErrorKind::WrongDevice, format!("the {what} is of another OpenCL context"))
            .with_hint("make it in this device's raw context"))
    }
}
