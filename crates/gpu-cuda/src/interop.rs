//! Sharing the primary context, streams and memory with other CUDA libraries.

use std::ptr::null_mut;

use cust::sys::{self, CUmemorytype, CUpointer_attribute::*, CUresult, CUstream_flags};
use gpu_core::{
    Error, ErrorKind, Interop, KernelHandle, Memory, MemoryKind, Priority, Properties, QueueHandle,
    RawMemory, Result,
};

use crate::backend;
use crate::context::CudaContext;
use crate::status::{call, check};

/// `CU_STREAM_LEGACY`, which is the legacy default stream even for a library compiled with per-thread default streams.
const LEGACY_STREAM: usize = 1;
/// `CU_STREAM_PER_THREAD`.
const PER_THREAD_STREAM: usize = 2;

// SAFETY: the handles are the driver's own. Adopted streams and memory are checked to belong to this context.
unsafe impl Interop for CudaContext {
    fn describe_device(&self) -> Result<Option<(&'static str, Properties)>> {
        Ok(Some((crate::NAME, backend::describe(self.ordinal, "")?)))
    }

    fn raw_context(&self) -> usize {
        self.context as usize
    }

    fn raw_device(&self) -> usize {
        self.device as usize
    }

    unsafe fn raw_queue(&self, queue: QueueHandle) -> Option<usize> {
        Some(queue.0)
    }

    unsafe fn raw_kernel(&self, kernel: KernelHandle) -> Option<usize> {
        Some(kernel.0)
    }

    fn default_queue(&self) -> Option<QueueHandle> {
        Some(QueueHandle(LEGACY_STREAM))
    }

    fn create_blocking_queue(&self, priority: Priority) -> Result<Option<QueueHandle>> {
        self.create_stream(priority, CUstream_flags::CU_STREAM_DEFAULT).map(Some)
    }

    fn bind(&self) -> Result<usize> {
        let mut before = null_mut();
        // SAFETY: the pointer is to a local, and the context is retained.
        unsafe {
            call!(cuCtxGetCurrent(&mut before)).and_then(|()| call!(cuCtxSetCurrent(self.context)))
        }?;
        Ok(before as usize)
    }

    unsafe fn unbind(&self, bound: usize) -> Result<()> {
        // SAFETY: `bound` is the context that was current on this thread before `bind`, or null.
        unsafe { call!(cuCtxSetCurrent(bound as _)) }
    }

    fn wait_for_device(&self) -> Result<()> {
        // SAFETY: the call has no preconditions.
        self.bound(|| unsafe { call!(cuCtxSynchronize()) })
    }

    unsafe fn adopt_queue(&self, raw: usize) -> Result<QueueHandle> {
        if raw == PER_THREAD_STREAM {
            return Err(Error::new(
                ErrorKind::InvalidValue,
                "the per-thread default stream is a different stream on each thread",
            ));
        }
        // SAFETY: passed on to the caller.
        unsafe { self.adopt_queue_on_this_thread(raw) }
    }

    unsafe fn adopt_queue_on_this_thread(&self, raw: usize) -> Result<QueueHandle> {
        let mut context = null_mut();
        // SAFETY: the caller guarantees that the stream is valid, and the pointer is to a local.
        self.bound(|| unsafe { call!(cuStreamGetCtx(raw as _, &mut context)) })?;
        if context != self.context {
            return Err(Error::new(
                ErrorKind::WrongDevice,
                "the stream does not belong to this device's primary context",
            ));
        }
        Ok(QueueHandle(raw))
    }

    unsafe fn is_queue_idle(&self, queue: QueueHandle) -> Result<bool> {
        // SAFETY: the stream is live.
        self.bound(|| match unsafe { sys::cuStreamQuery(queue.0 as _) } {
            CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            status => check(status, "cuStreamQuery").map(|()| true),
        })
    }

    fn find_memory(&self, address: usize) -> Result<Option<Memory>> {
        let mut memory_type = 0_u32;
        let mut is_managed = 0_u32;
        let mut ordinal = 0_i32;
        let mut start = 0_usize;
        let mut size = 0_usize;
        let mut attributes = [
            CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
            CU_POINTER_ATTRIBUTE_IS_MANAGED,
            CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
            CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
            CU_POINTER_ATTRIBUTE_RANGE_SIZE,
        ];
        let mut values = [
            (&raw mut memory_type).cast(),
            (&raw mut is_managed).cast(),
            (&raw mut ordinal).cast(),
            (&raw mut start).cast(),
            (&raw mut size).cast(),
        ];
        // Unlike the call for a single attribute, this one succeeds for an unknown address, and gives a type of zero.
        // SAFETY: each value is a local of its attribute's type.
        self.bound(|| unsafe {
            call!(cuPointerGetAttributes(
                attributes.len() as u32,
                attributes.as_mut_ptr(),
                values.as_mut_ptr(),
                address as u64
            ))
        })?;
        let kind = if memory_type == 0 {
            return Ok(None);
        } else if is_managed != 0 {
            MemoryKind::Managed
        } else if memory_type == CUmemorytype::CU_MEMORYTYPE_HOST as u32 {
            MemoryKind::Pinned
        } else {
            self.check_ordinal(ordinal)?;
            MemoryKind::Device
        };
        Ok(Some(Memory::covering(start, size, kind)))
    }

    unsafe fn adopt_memory(&self, raw: RawMemory, bytes: usize) -> Result<Memory> {
        let RawMemory::Address(address) = raw else {
            return Err(Error::unsupported("adopt a cl_mem"));
        };
        // Both ends are checked, because one tensor may span several of the driver's mappings.
        for at in [address, address + bytes as u64 - 1] {
            let mut ordinal = 0;
            let attribute = CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL;
            // SAFETY: the attribute is an `int`, and the driver checks the address.
            self.bound(|| unsafe {
                call!(cuPointerGetAttribute((&raw mut ordinal).cast(), attribute, at))
            })
            .map_err(|error| error.with_context(format_args!("{at:#x} is not a GPU address")))?;
            self.check_ordinal(ordinal)?;
        }
        Ok(Memory::ending_with(address as usize, bytes))
    }
}

impl CudaContext {
    /// Fails unless memory on the GPU with this ordinal belongs to this device.
    fn check_ordinal(&self, ordinal: i32) -> Result<()> {
        if self.device == ordinal {
            return Ok(());
        }
        Err(Error::new(ErrorKind::WrongDevice, format!("the memory is on GPU {ordinal}")))
    }
}
