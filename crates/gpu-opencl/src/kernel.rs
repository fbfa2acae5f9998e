//! A kernel object, and setting its arguments.

use std::ptr::null;

use gpu_core::{Argument, KernelHandle, KernelResources, Result, Span};
use opencl3::kernel::*;
use opencl3::memory::{CL_BUFFER_CREATE_TYPE_REGION, create_sub_buffer, release_mem_object};
use opencl3::types::cl_kernel;
use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::kernel_objects::KernelObjects;
use crate::program::Owned;
use crate::status::Checked;

pub(crate) struct Kernel {
    /// A `cl_kernel` stores its arguments, so one lock covers both setting them and enqueueing the launch.
    pub(crate) objects: Mutex<KernelObjects>,
    /// Read before the first launch, because OpenCL adds a kernel's current arguments to its shared memory.
    pub(crate) resources: KernelResources,
}

impl Kernel {
    /// # Safety
    /// The kernel's module stays loaded while the result is in use.
    pub(crate) unsafe fn from_handle<'a>(handle: KernelHandle) -> &'a Self {
        // SAFETY: a handle is the address of one of its module's kernels.
        unsafe { &*(handle.0 as *const Self) }
    }

    /// Sets the kernel's arguments, then calls `enqueue` with the kernel and the sub-buffers created for them.
    ///
    /// # Safety
    /// The arguments match the parameters, and their memory is live and aligned as the device requires.
    pub(crate) unsafe fn with_arguments(
        &self,
        arguments: &[Argument<'_>],
        enqueue: impl FnOnce(cl_kernel, &[Owned]) -> Result<()>,
    ) -> Result<()> {
        const HANDLE: usize = size_of::<usize>();
        // NVIDIA's driver crashes if two threads create and release sub-buffers of one buffer at the same time.
        static SUB_BUFFERS: Mutex<()> = Mutex::new(());
        let needs_sub_buffer = |argument: &Argument<'_>| match argument {
            Argument::Pointer(span) => span.memory.device_address().is_none(),
            _ => false,
        };
        let _guard =
            if arguments.iter().any(needs_sub_buffer) { Some(SUB_BUFFERS.lock()) } else { None };
        let mut objects = self.objects.lock();
        let kernel = objects.for_arguments(arguments)?;
        // These can be released on return, because an enqueued command retains them for as long as it needs them.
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
        // OpenCL must be told about SVM that a kernel accesses through pointers inside its arguments.
        let reached = arguments.iter().filter_map(|argument| {
            if let Argument::Reaching(_, span) = argument { Some(span.address()) } else { None }
        });
        let reached: SmallVec<[usize; 2]> = reached.collect();
        if !reached.is_empty() {
            // SAFETY: the list holds live SVM addresses, and is copied before the call returns.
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
/// The span is in a live buffer object, and is aligned as the device requires.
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
