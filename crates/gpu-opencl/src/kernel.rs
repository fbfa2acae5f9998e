//! A kernel object, and giving it arguments.

use std::ptr::null;

use gpu_core::{Argument, Result, Span};
use opencl3::kernel::*;
use opencl3::memory::{CL_BUFFER_CREATE_TYPE_REGION, create_sub_buffer, release_mem_object};
use opencl3::types::cl_kernel;
use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::program::Owned;
use crate::status::Checked;

/// A kernel object holds its arguments, so one lock covers setting them and enqueueing.
pub(crate) struct Kernel(pub(crate) Mutex<Owned>);

impl Kernel {
    /// # Safety
    /// The arguments match the parameters, and their memory is live and aligned as the device asks.
    pub(crate) unsafe fn with_arguments(
        &self,
        arguments: &[Argument<'_>],
        enqueue: impl FnOnce(cl_kernel, &[Owned]) -> Result<()>,
    ) -> Result<()> {
        const HANDLE: usize = size_of::<usize>();
        // NVIDIA's driver crashes if two threads make and release parts of one buffer at once.
        static SUB_BUFFERS: Mutex<()> = Mutex::new(());
        let needs_one = |it: &Argument<'_>| matches!(it, Argument::Pointer(span) if span.memory.device_address().is_none());
        let _turn = arguments.iter().any(needs_one).then(|| SUB_BUFFERS.lock());
        let kernel = self.0.lock();
        // An enqueued command keeps these for as long as it needs them.
        let mut sub_buffers: SmallVec<[Owned; 8]> = SmallVec::new();
        for (index, argument) in (0..).zip(arguments) {
            // SAFETY: passed on to the caller. Each value is copied before the call returns.
            unsafe {
                match argument {
                    Argument::Value(bytes) | Argument::Reaching(bytes, _) => {
                        set_kernel_arg(kernel.0, index, bytes.len(), bytes.as_ptr().cast())
                    }
                    Argument::Shared { bytes, .. } => {
                        set_kernel_arg(kernel.0, index, (*bytes).max(1) as usize, null())
                    }
                    Argument::Null => set_kernel_arg(kernel.0, index, HANDLE, null()),
                    Argument::Pointer(span) if span.memory.device_address().is_some() => {
                        set_kernel_arg_svm_pointer(kernel.0, index, span.address() as _)
                    }
                    Argument::Pointer(span) => {
                        let part = sub_buffer(span)?;
                        let handle = part.0;
                        sub_buffers.push(part);
                        set_kernel_arg(kernel.0, index, HANDLE, (&raw const handle).cast())
                    }
                }
            }
            .during("clSetKernelArg")
            .map_err(|error| error.with_context(format_args!("parameter {}", index + 1)))?;
        }
        let reached = arguments.iter().filter_map(|it| {
            if let Argument::Reaching(_, span) = it { Some(span.address()) } else { None }
        });
        let reached: SmallVec<[usize; 2]> = reached.collect();
        if !reached.is_empty() {
            // SAFETY: the list is of live SVM addresses, and is copied before the call returns.
            unsafe {
                set_kernel_exec_info(
                    kernel.0,
                    CL_KERNEL_EXEC_INFO_SVM_PTRS,
                    reached.len() * HANDLE,
                    reached.as_ptr().cast(),
                )
            }
            .during("clSetKernelExecInfo")?;
        }
        enqueue(kernel.0, &sub_buffers)
    }
}

/// # Safety
/// The span is in a live buffer object, and aligned as the device asks.
unsafe fn sub_buffer(span: &Span<'_>) -> Result<Owned> {
    let region: [usize; 2] = [span.offset, span.bytes];
    // SAFETY: passed on to the caller; the pair has the layout of `cl_buffer_region`.
    let part = unsafe {
        create_sub_buffer(
            span.memory.handle() as _,
            0,
            CL_BUFFER_CREATE_TYPE_REGION,
            region.as_ptr().cast(),
        )
    };
    Ok(Owned(part.during("clCreateSubBuffer")?, release_mem_object))
}
