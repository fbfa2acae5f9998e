//! Allocating. A handle is an SVM address if the memory has a device address, and a `cl_mem` otherwise.

use std::ptr::{NonNull, null, null_mut};

use gpu_core::{Allocator, Error, ErrorKind, Memory, MemoryKind, Result, Sharing, Span};
use opencl3::command_queue::{
    enqueue_map_buffer, enqueue_svm_map, enqueue_svm_unmap, enqueue_unmap_mem_object, finish,
};
use opencl3::error_codes::CL_OUT_OF_RESOURCES;
use opencl3::memory::*;
use opencl3::types::{CL_BLOCKING, cl_mem_flags};

use crate::context::{ClContext, Svm};
use crate::queues::{discard, enqueue_fill};
use crate::status::Checked;

// SAFETY: allocations are distinct and live until freed. SVM and pinned memory are aligned here, and
// a buffer object has no address to misalign.
unsafe impl Allocator for ClContext {
    fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<Memory> {
        let _turn = self.turn();
        let fine = if self.device.has_fine_grained_svm { CL_MEM_SVM_FINE_GRAIN_BUFFER } else { 0 };
        let memory = match (kind, self.uses_svm) {
            (MemoryKind::Pinned, _) => return self.pin(bytes).map_err(as_out_of_memory),
            (MemoryKind::Device, false) => self.buffer(kind, bytes, 0),
            (MemoryKind::Device, true) => self.svm(kind, bytes, 0),
            (MemoryKind::Managed, true) => self.svm(kind, bytes, fine),
            (MemoryKind::Mapped, true) if fine != 0 => self.svm(kind, bytes, fine),
            _ => Err(Error::new(
                ErrorKind::Unsupported,
                format!("this device lacks the SVM for {kind:?} memory"),
            )),
        }?;
        // Drivers find the memory only at its first use, and running out must be reported now.
        // SAFETY: the byte is the new allocation's, which is freed only if it is not handed out.
        unsafe {
            enqueue_fill(self.service_queue(), Span { memory: &memory, offset: 0, bytes: 1 }, &[0])
                .and_then(|()| finish(self.service_queue()).during("clFinish"))
                .inspect_err(|_| _ = self.release(memory))
                .map_err(as_out_of_memory)?;
        }
        Ok(memory)
    }

    unsafe fn free(&self, memory: Memory) -> Result<()> {
        let _turn = self.turn();
        // A sub-buffer keeps its parent's memory.
        if let Some(mut held) = self.sub_buffers() {
            held.release_idle(usize::MAX);
        }
        // SAFETY: passed on to the caller.
        unsafe { self.release(memory) }
    }
}

// SAFETY: fine-grained SVM needs no mapping, and coarse-grained SVM is mapped here.
unsafe impl Sharing for ClContext {
    unsafe fn map(&self, span: Span<'_>, write: bool) -> Result<()> {
        let (_turn, access) =
            (self.turn(), if write { CL_MAP_READ | CL_MAP_WRITE } else { CL_MAP_READ });
        // SAFETY: the span is live SVM that no command uses.
        unsafe {
            discard(enqueue_svm_map(
                self.service_queue(),
                CL_BLOCKING,
                access,
                span.address() as _,
                span.bytes,
                0,
                null(),
            ))
        }
        .during("clEnqueueSVMMap")
    }

    unsafe fn unmap(&self, span: Span<'_>) -> Result<()> {
        let _turn = self.turn();
        // SAFETY: the span is mapped.
        unsafe { discard(enqueue_svm_unmap(self.service_queue(), span.address() as _, 0, null())) }
            .and_then(|()| finish(self.service_queue()))
            .during("clEnqueueSVMUnmap")
    }
}

impl ClContext {
    fn buffer(&self, kind: MemoryKind, bytes: usize, flags: cl_mem_flags) -> Result<Memory> {
        // SAFETY: the context is live, and no host pointer is given.
        let buffer =
            unsafe { create_buffer(self.raw(), CL_MEM_READ_WRITE | flags, bytes, null_mut()) };
        Ok(Memory::new(
            buffer.during("clCreateBuffer").map_err(as_out_of_memory)? as usize,
            bytes,
            kind,
        ))
    }

    fn svm(&self, kind: MemoryKind, bytes: usize, flags: cl_mem_flags) -> Result<Memory> {
        // SAFETY: the context is live.
        let ask = |bytes, alignment| unsafe {
            svm_alloc(self.raw(), CL_MEM_READ_WRITE | flags, bytes, alignment)
        };
        // A driver need not offer an alignment above 128 bytes, and then it is done here.
        let base = ask(bytes.saturating_add(Memory::ALIGNMENT), Memory::ALIGNMENT as u32)
            .or_else(|_| ask(bytes.saturating_add(Memory::ALIGNMENT), 0))
            .map_err(|_| {
                // The call gives no reason for a null pointer, and the arguments are valid.
                Error::new(ErrorKind::OutOfMemory, "the driver returned a null pointer")
                    .with_operation("clSVMAlloc")
            })? as usize;
        let address = base.next_multiple_of(Memory::ALIGNMENT);
        self.svm.lock().insert(address, Svm { base, object: None });
        Ok(Memory::at_address(address, bytes, kind))
    }

    /// A driver need not align a mapping beyond 128 bytes. Room to align it is added only where it is needed, since
    /// other drivers may round pinned memory up to large pages.
    fn pin(&self, bytes: usize) -> Result<Memory> {
        let start = |memory: &Memory| memory.host_pointer().map_or(null_mut(), NonNull::as_ptr);
        let exact = self.mapped_buffer(bytes)?;
        if start(&exact).addr().is_multiple_of(Memory::ALIGNMENT) {
            return Ok(exact);
        }
        // SAFETY: nothing has used it.
        unsafe { self.release(exact) }?;
        let roomy = self.mapped_buffer(bytes.saturating_add(Memory::ALIGNMENT))?;
        let padding = start(&roomy).addr().wrapping_neg() % Memory::ALIGNMENT;
        self.pinned_padding.lock().insert(roomy.handle(), padding);
        Ok(Memory::new(roomy.handle(), bytes, MemoryKind::Pinned)
            .with_host_pointer(start(&roomy).wrapping_add(padding)))
    }

    /// A buffer in host memory that stays mapped, which drivers lock in RAM.
    fn mapped_buffer(&self, bytes: usize) -> Result<Memory> {
        let memory = self.buffer(MemoryKind::Pinned, bytes, CL_MEM_ALLOC_HOST_PTR)?;
        let (buffer, access, mut pointer) =
            (memory.handle() as _, CL_MAP_READ | CL_MAP_WRITE, null_mut());
        // SAFETY: the range is the whole buffer, which is released only if it is not handed out.
        unsafe {
            discard(enqueue_map_buffer(
                self.service_queue(),
                buffer,
                CL_BLOCKING,
                access,
                0,
                bytes,
                &mut pointer,
                0,
                null(),
            ))
            .inspect_err(|_| _ = release_mem_object(buffer))
            .during("clEnqueueMapBuffer")?;
        }
        Ok(memory.with_host_pointer(pointer.cast()))
    }

    /// # Safety
    /// As for `free`.
    unsafe fn release(&self, memory: Memory) -> Result<()> {
        let (handle, queue) = (memory.handle() as _, self.service_queue());
        // SAFETY: the handle is of the sort that the description says, and is no longer in use.
        unsafe {
            if let Some(Svm { base, object }) = self.svm.lock().remove(&memory.handle()) {
                object
                    .map_or(Ok(()), |it| release_mem_object(it as _))
                    .during("clReleaseMemObject")?;
                return svm_free(self.raw(), base as _).during("clSVMFree");
            }
            if let Some(pointer) = memory.host_pointer() {
                let padding = self.pinned_padding.lock().remove(&memory.handle()).unwrap_or(0);
                discard(enqueue_unmap_mem_object(
                    queue,
                    handle,
                    pointer.as_ptr().wrapping_sub(padding).cast(),
                    0,
                    null(),
                ))
                .and_then(|()| finish(queue))
                .during("clEnqueueUnmapMemObject")?;
            }
            release_mem_object(handle).during("clReleaseMemObject")
        }
    }
}

fn as_out_of_memory(error: Error) -> Error {
    match error.code() {
        Some(CL_OUT_OF_RESOURCES) => {
            Error::new(ErrorKind::OutOfMemory, "the device has no memory for the buffer")
                .with_status(CL_OUT_OF_RESOURCES, "CL_OUT_OF_RESOURCES")
        }
        _ => error,
    }
}

#[cfg(test)]
mod tests {
    use opencl3::error_codes::CL_MEM_OBJECT_ALLOCATION_FAILURE;

    use super::*;

    #[test]
    fn a_late_failure_to_find_memory_is_out_of_memory() {
        for code in [CL_OUT_OF_RESOURCES, CL_MEM_OBJECT_ALLOCATION_FAILURE] {
            let error = as_out_of_memory(Err::<(), _>(code).during("clFinish").unwrap_err());
            assert_eq!((error.kind(), error.code()), (ErrorKind::OutOfMemory, Some(code)));
        }
    }
}
