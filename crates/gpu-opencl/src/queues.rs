//! Command queues and events. Handles are the platform's own.
//!
//! Every command is flushed: some drivers start nothing until then, so that a poll, or another queue's
//! wait, would never end.

use std::ffi::c_void;
use std::ptr::null;
use std::time::Duration;

use gpu_core::{
    Argument, Endpoint, Error, ErrorKind, EventHandle, Geometry, KernelHandle, Priority,
    QueueHandle, Queues, Result, Resume, Span, Transfer,
};
use opencl3::command_queue::*;
use opencl3::error_codes::CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST;
use opencl3::event::{
    self, CL_COMPLETE, CL_EVENT_COMMAND_EXECUTION_STATUS, CL_PROFILING_COMMAND_END,
};
use opencl3::types::{CL_NON_BLOCKING, cl_command_queue, cl_event, cl_mem};

use crate::compiler::Kernel;
use crate::context::ClContext;
use crate::status::Checked;

enum Place {
    Pointer(*mut c_void),
    Buffer(cl_mem, usize),
}

impl From<Endpoint<'_>> for Place {
    fn from(endpoint: Endpoint<'_>) -> Self {
        match endpoint {
            Endpoint::Memory(memory, offset) if memory.device_address().is_none() => {
                match memory.host_pointer() {
                    Some(mapping) => Self::Pointer(mapping.as_ptr().wrapping_add(offset).cast()),
                    None => Self::Buffer(memory.handle() as _, offset),
                }
            }
            _ => Self::Pointer(endpoint.address() as _),
        }
    }
}

/// Releases the event that the bindings ask for with every command.
///
/// # Safety
/// Nothing else has the event.
pub(crate) unsafe fn discard(enqueued: Result<cl_event, i32>) -> Result<(), i32> {
    // SAFETY: passed on to the caller.
    enqueued.and_then(|event| unsafe { event::release_event(event) })
}

/// # Safety
/// As for `Queues::fill`.
pub(crate) unsafe fn enqueue_fill(
    queue: cl_command_queue,
    dst: Span<'_>,
    pattern: &[u8],
) -> Result<()> {
    let (value, size) = (pattern.as_ptr().cast(), pattern.len());
    // SAFETY: passed on to the caller. The pattern is copied before the call returns.
    unsafe {
        match Endpoint::Memory(dst.memory, dst.offset).into() {
            Place::Pointer(at) => {
                discard(enqueue_svm_mem_fill(queue, at, value, size, dst.bytes, 0, null()))
                    .during("clEnqueueSVMMemFill")
            }
            Place::Buffer(buffer, at) => {
                discard(enqueue_fill_buffer(queue, buffer, value, size, at, dst.bytes, 0, null()))
                    .during("clEnqueueFillBuffer")
            }
        }
    }
}

fn start(queue: QueueHandle) -> Result<()> {
    flush(queue.0 as _).during("clFlush")
}

// SAFETY: the queues are in-order ones, and a marker completes after all earlier commands. A wait on a
// live handle fails only once its commands have been terminated.
unsafe impl Queues for ClContext {
    fn create_queue(&self, _: Priority) -> Result<QueueHandle> {
        let _turn = self.turn();
        // SAFETY: the context has this device.
        let queue = unsafe {
            create_command_queue(self.raw(), self.device.id(), CL_QUEUE_PROFILING_ENABLE)
        };
        Ok(QueueHandle(queue.during("clCreateCommandQueue")? as usize))
    }

    unsafe fn release_queue(&self, queue: QueueHandle) -> Result<()> {
        let _turn = self.turn();
        // SAFETY: the queue is live; it is deleted once its commands have finished.
        unsafe { release_command_queue(queue.0 as _) }.during("clReleaseCommandQueue")
    }

    unsafe fn copy(&self, transfer: &Transfer<'_>) -> Result<()> {
        use Place::{Buffer, Pointer};
        let _turn = self.turn();
        let (queue, bytes, later) =
            (transfer.queue.0 as _, transfer.linear_bytes()?, CL_NON_BLOCKING);
        // SAFETY: the caller keeps both ranges valid.
        unsafe {
            match (transfer.dst.into(), transfer.src.into()) {
                (Buffer(dst, to), Buffer(src, from)) => {
                    discard(enqueue_copy_buffer(queue, src, dst, from, to, bytes, 0, null()))
                        .during("clEnqueueCopyBuffer")
                }
                (Buffer(dst, to), Pointer(src)) => {
                    discard(enqueue_write_buffer(queue, dst, later, to, bytes, src, 0, null()))
                        .during("clEnqueueWriteBuffer")
                }
                (Pointer(dst), Buffer(src, from)) => {
                    discard(enqueue_read_buffer(queue, src, later, from, bytes, dst, 0, null()))
                        .during("clEnqueueReadBuffer")
                }
                (Pointer(dst), Pointer(src)) if self.uses_svm => {
                    discard(enqueue_svm_mem_cpy(queue, later, dst, src, bytes, 0, null()))
                        .during("clEnqueueSVMMemcpy")
                }
                _ => Err(Error::new(
                    ErrorKind::Unsupported,
                    "a queue copies from host to host only with SVM",
                )),
            }?;
        }
        start(transfer.queue)
    }

    unsafe fn fill(&self, queue: QueueHandle, dst: Span<'_>, pattern: &[u8]) -> Result<()> {
        let _turn = self.turn();
        // SAFETY: passed on to the caller.
        unsafe { enqueue_fill(queue.0 as _, dst, pattern) }.and_then(|()| start(queue))
    }

    unsafe fn launch(
        &self,
        queue: QueueHandle,
        kernel: KernelHandle,
        geometry: &Geometry,
        arguments: &[Argument<'_>],
    ) -> Result<()> {
        let _turn = self.turn();
        let local = geometry.group_size.map(|size| size as usize);
        let global: [usize; 3] =
            std::array::from_fn(|axis| local[axis] * geometry.groups[axis] as usize);
        // SAFETY: a live handle points into its module. The caller vouches for the kernel and its arguments.
        unsafe {
            (*(kernel.0 as *const Kernel)).with_arguments(arguments, |kernel| {
                discard(enqueue_nd_range_kernel(
                    queue.0 as _,
                    kernel,
                    3,
                    null(),
                    global.as_ptr(),
                    local.as_ptr(),
                    0,
                    null(),
                ))
                .during("clEnqueueNDRangeKernel")?;
                start(queue)
            })
        }
    }

    unsafe fn pause(&self, queue: QueueHandle) -> Result<Resume> {
        let gate =
            EventHandle(event::create_user_event(self.raw()).during("clCreateUserEvent")? as usize);
        let resume = move || {
            let opened = event::set_user_event_status(gate.0 as _, CL_COMPLETE)
                .during("clSetUserEventStatus");
            // SAFETY: the closure runs once, and holds our only reference.
            opened.and(unsafe { event::release_event(gate.0 as _) }.during("clReleaseEvent"))
        };
        // SAFETY: both handles are live.
        unsafe { self.order_after(queue, gate) }.inspect_err(|_| _ = resume())?;
        Ok(Box::new(resume))
    }

    unsafe fn wait_for_queue(&self, queue: QueueHandle) -> Result<()> {
        let _turn = self.turn();
        finish(queue.0 as _).during("clFinish")
    }

    unsafe fn record_event(&self, queue: QueueHandle, _timed: bool) -> Result<EventHandle> {
        let _turn = self.turn();
        // SAFETY: the queue is live, and the event is released only if it is not handed out.
        unsafe {
            let marker = enqueue_marker_with_wait_list(queue.0 as _, 0, null())
                .during("clEnqueueMarkerWithWaitList")?;
            start(queue).inspect_err(|_| _ = event::release_event(marker))?;
            Ok(EventHandle(marker as usize))
        }
    }

    unsafe fn order_after(&self, queue: QueueHandle, event: EventHandle) -> Result<()> {
        let _turn = self.turn();
        // SAFETY: both handles are live.
        unsafe { discard(enqueue_barrier_with_wait_list(queue.0 as _, 1, &(event.0 as cl_event))) }
            .during("clEnqueueBarrierWithWaitList")
    }

    unsafe fn query_event(&self, event: EventHandle) -> Result<bool> {
        let _turn = self.turn();
        let status =
            event::get_event_info(event.0 as _, CL_EVENT_COMMAND_EXECUTION_STATUS).map(i32::from);
        let failed = Err(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
        status
            .and_then(|status| if status < 0 { failed } else { Ok(status == CL_COMPLETE) })
            .during("clGetEventInfo")
    }

    unsafe fn wait_for_event(&self, event: EventHandle) -> Result<()> {
        let _turn = self.turn();
        event::wait_for_events(&[event.0 as _]).during("clWaitForEvents")
    }

    unsafe fn elapsed(&self, start: EventHandle, end: EventHandle) -> Result<Option<Duration>> {
        let _turn = self.turn();
        let nanoseconds = |event: EventHandle| {
            event::get_event_profiling_info(event.0 as _, CL_PROFILING_COMMAND_END)
                .map(u64::from)
                .during("clGetEventProfilingInfo")
        };
        Ok(nanoseconds(end)?.checked_sub(nanoseconds(start)?).map(Duration::from_nanos))
    }

    unsafe fn release_event(&self, event: EventHandle) -> Result<()> {
        let _turn = self.turn();
        // SAFETY: the event is live; it is deleted once nothing waits on it.
        unsafe { event::release_event(event.0 as _) }.during("clReleaseEvent")
    }
}
