//! Allocating and mapping memory. A handle is an SVM address if the memory has a device address, and a `cl_mem`
//! otherwise.

use std::ptr::{NonNull, null, null_mut};

use gpu_core::{Allocator, Error, ErrorKind, Memory, MemoryKind, Result, Sharing, Span};
use opencl3::command_queue::{enqueue_map_buffer, finish};
use opencl3::error_codes::CL_OUT_OF_RESOURCES;
use opencl3::event::release_event;
use opencl3::memory::*;
use opencl3::types::{CL_BLOCKING, cl_mem_flags};

use crate::context::{ClContext, Svm};
use crate::enqueue::enqueue;
use crate::queues::enqueue_fill;
use crate::status::Checked;

// SAFETY: allocations are distinct and live until freed. SVM and pinned memory are aligned here, and a buffer object
// has no address that could be misaligned.
unsafe impl Allocator for ClContext {
    fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<Memory> {
        let _platform = self.lock_platform();
        let fine = if self.device.has_fine_grained_svm { CL_MEM_SVM_FINE_GRAIN_BUFFER } else { 0 };
        let memory = match (kind, self.uses_svm) {
            (MemoryKind::Pinned, _) => {
                return self.allocate_pinned(bytes).map_err(as_out_of_memory);
            }
            (MemoryKind::Device, false) => self.allocate_buffer(kind, bytes, 0),
            (MemoryKind::Device, true) => self.allocate_svm(kind, bytes, 0),
            (MemoryKind::Managed, true) => self.allocate_svm(kind, bytes, fine),
            (MemoryKind::Mapped, true) if fine != 0 => self.allocate_svm(kind, bytes, fine),
            _ => Err(Error::new(
                ErrorKind::Unsupported,
                format!("this device lacks the SVM support that {kind:?} memory needs"),
            )),
        }?;
        // Drivers commit memory only on its first use. Writing one byte forces that, so that running out of memory is
        // reported by this call.
        // SAFETY: the byte is in the new allocation, which is freed only if it is not returned.
        unsafe {
            enqueue_fill(self.service_queue(), Span { memory: &memory, offset: 0, bytes: 1 }, &[0])
                .and_then(|()| finish(self.service_queue()).during("clFinish"))
                .inspect_err(|_| _ = self.release(memory))
                .map_err(as_out_of_memory)?;
        }
        Ok(memory)
    }

    unsafe fn free(&self, memory: Memory) -> Result<()> {
        let _platform = self.lock_platform();
        // A held sub-buffer would keep its parent's memory allocated.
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
        let _platform = self.lock_platform();
        let access = if write { CL_MAP_READ | CL_MAP_WRITE } else { CL_MAP_READ };
        let (queue, start) = (self.service_queue(), span.address() as _);
        // SAFETY: the span is live SVM that no command uses.
        unsafe { enqueue!(clEnqueueSVMMap(queue, CL_BLOCKING, access, start, span.bytes)) }
    }

    unsafe fn unmap(&self, span: Span<'_>) -> Result<()> {
        let _platform = self.lock_platform();
        // SAFETY: the span is mapped.
        unsafe { enqueue!(clEnqueueSVMUnmap(self.service_queue(), span.address() as _)) }?;
        finish(self.service_queue()).during("clFinish")
    }
}

impl ClContext {
    fn allocate_buffer(
        &self,
        kind: MemoryKind,
        bytes: usize,
        flags: cl_mem_flags,
    ) -> Result<Memory> {
        // SAFETY: the context is live, and no host pointer is given.
        let buffer =
            unsafe { create_buffer(self.raw(), CL_MEM_READ_WRITE | flags, bytes, null_mut()) };
        Ok(Memory::new(
            buffer.during("clCreateBuffer").map_err(as_out_of_memory)? as usize,
            bytes,
            kind,
        ))
    }

    fn allocate_svm(&self, kind: MemoryKind, bytes: usize, flags: cl_mem_flags) -> Result<Memory> {
        // SAFETY: the context is live.
        let ask = |bytes, alignment| unsafe {
            let _calls = self.shared.lock_svm_calls();
            svm_alloc(self.raw(), CL_MEM_READ_WRITE | flags, bytes, alignment)
        };
        // A driver need not support an alignment above 128 bytes, so the size includes room to align the address here.
        let base = ask(bytes.saturating_add(Memory::ALIGNMENT), Memory::ALIGNMENT as u32)
            .or_else(|_| ask(bytes.saturating_add(Memory::ALIGNMENT), 0))
            .map_err(|_| {
                // `clSVMAlloc` gives no reason for returning null. The arguments are valid, so memory must have run
                // out.
                Error::new(ErrorKind::OutOfMemory, "the driver returned a null pointer")
                    .with_operation("clSVMAlloc")
            })? as usize;
        let address = base.next_multiple_of(Memory::ALIGNMENT);
        self.svm.lock().insert(address, Svm { base, object: None });
        Ok(Memory::at_address(address, bytes, kind))
    }

    /// Allocates pinned memory. A driver need not align a mapping beyond 128 bytes, so a misaligned one is allocated
    /// again with padding. The first attempt has no padding, because some drivers round pinned memory up to large
    /// pages.
    fn allocate_pinned(&self, bytes: usize) -> Result<Memory> {
        let start = |memory: &Memory| memory.host_pointer().map_or(null_mut(), NonNull::as_ptr);
        let exact = self.mapped_buffer(bytes)?;
        if start(&exact).addr().is_multiple_of(Memory::ALIGNMENT) {
            return Ok(exact);
        }
        // SAFETY: the buffer was just allocated, and nothing has used it.
        unsafe { self.release(exact) }?;
        let padded = self.mapped_buffer(bytes.saturating_add(Memory::ALIGNMENT))?;
        let padding = start(&padded).addr().wrapping_neg() % Memory::ALIGNMENT;
        self.pinned_padding.lock().insert(padded.handle(), padding);
        Ok(Memory::new(padded.handle(), bytes, MemoryKind::Pinned)
            .with_host_pointer(start(&padded).wrapping_add(padding)))
    }

    /// Creates a buffer in host memory and leaves it mapped. Drivers page-lock such buffers.
    fn mapped_buffer(&self, bytes: usize) -> Result<Memory> {
        let memory = self.allocate_buffer(MemoryKind::Pinned, bytes, CL_MEM_ALLOC_HOST_PTR)?;
        let buffer = memory.handle() as _;
        let access = CL_MAP_READ | CL_MAP_WRITE;
        let mut pointer = null_mut();
        // SAFETY: the range is the whole buffer, which is released only if it is not returned.
        unsafe {
            enqueue_map_buffer(
                self.service_queue(),
                buffer,
                CL_BLOCKING,
                access,
                0,
                bytes,
                &mut pointer,
                0,
                null(),
            )
            .and_then(|event| release_event(event))
            .inspect_err(|_| _ = release_mem_object(buffer))
            .during("clEnqueueMapBuffer")?;
        }
        Ok(memory.with_host_pointer(pointer.cast()))
    }

    /// Frees an allocation. The caller has already taken the platform lock.
    ///
    /// # Safety
    /// The conditions of `Allocator::free` apply.
    unsafe fn release(&self, memory: Memory) -> Result<()> {
        let handle = memory.handle() as _;
        let queue = self.service_queue();
        // SAFETY: the handle is SVM if the table lists it and a `cl_mem` otherwise, and nothing uses it.
        unsafe {
            let svm = self.svm.lock().remove(&memory.handle());
            if let Some(Svm { base, object }) = svm {
                let _calls = self.shared.lock_svm_calls();
                object
                    .map_or(Ok(()), |object| release_mem_object(object as _))
                    .during("clReleaseMemObject")?;
                return svm_free(self.raw(), base as _).during("clSVMFree");
            }
            if let Some(pointer) = memory.host_pointer() {
                let padding = self.pinned_padding.lock().remove(&memory.handle()).unwrap_or(0);
                let mapping = pointer.as_ptr().wrapping_sub(padding).cast();
                enqueue!(clEnqueueUnmapMemObject(queue, handle, mapping))?;
                finish(queue).during("clFinish")?;
            }
            release_mem_object(handle).during("clReleaseMemObject")
        }
    }
}

/// Reports `CL_OUT_OF_RESOURCES` as running out of memory, which is what it means during an allocation.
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
