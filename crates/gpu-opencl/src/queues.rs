//! Command queues, events and the commands that run on queues.
//!
//! Some drivers start no work until a queue is flushed. So the queue is flushed after every event, because polling the
//! event or waiting for it on another queue would otherwise never end. It is also flushed after any command that is
//! long enough to overlap with the host's work, unless the driver is known to start it anyway.

use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::thread::{self, Thread};
use std::time::Duration;

use gpu_core::polling::Schedule;
use gpu_core::{
    Argument, Arrival, Endpoint, Error, ErrorKind, EventHandle, EventKind, Geometry, KernelHandle,
    Pitched, Priority, QueueHandle, Queues, Result, Resume, Span, Transfer,
};
use opencl3::command_queue::*;
use opencl3::error_codes::CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST;
use opencl3::event::{
    self, CL_COMPLETE, CL_EVENT_COMMAND_EXECUTION_STATUS, CL_PROFILING_COMMAND_END,
};
use opencl3::memory::{CL_MEM_READ_WRITE, create_buffer, release_mem_object};
use opencl3::types::{
    CL_NON_BLOCKING, cl_command_queue, cl_command_queue_properties, cl_event, cl_mem,
};
use parking_lot::Mutex;

use crate::context::ClContext;
use crate::enqueue::enqueue;
use crate::kernel::Kernel;
use crate::status::Checked;

/// A copy or fill of fewer bytes than this takes less time than a flush, so no flush follows it.
const FLUSH_THRESHOLD: usize = 64 << 10;

/// The schedule of `sleep_until_event`. NVIDIA's own wait spins, so the thread sleeps until an event callback wakes it.
/// Callbacks can come late, so it polls as well.
const SLEEPING_WAIT: Schedule = Schedule {
    spin: Duration::ZERO,
    divisor: 4,
    shortest_sleep: Duration::from_micros(100),
    longest_sleep: Duration::MAX,
};

/// The state that a `QueueHandle` points to.
struct Queue {
    /// The `cl_command_queue`.
    commands: usize,
    /// Created for the first timed event. Profiling makes every command several times slower to enqueue, so it is
    /// enabled only on the timer's queue.
    timer: Mutex<Option<Timer>>,
}

/// A profiling queue and a one-byte buffer. A timed event is a write to that buffer, because some drivers report no
/// useful timestamp for a marker.
#[derive(Clone, Copy)]
struct Timer {
    queue: usize,
    buffer: usize,
}

/// The source or destination of a command, in the form that OpenCL takes: a pointer, or a buffer and an offset.
enum Operand {
    Pointer(*mut c_void),
    Buffer(cl_mem, usize),
}

impl From<Endpoint<'_>> for Operand {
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

/// # Safety
/// The conditions of `Queues::fill` apply.
pub(crate) unsafe fn enqueue_fill(
    queue: cl_command_queue,
    dst: Span<'_>,
    pattern: &[u8],
) -> Result<()> {
    let value = pattern.as_ptr().cast();
    let size = pattern.len();
    // SAFETY: passed on to the caller. The pattern is copied before the call returns.
    unsafe {
        match Endpoint::Memory(dst.memory, dst.offset).into() {
            Operand::Pointer(at) => {
                enqueue!(clEnqueueSVMMemFill(queue, at, value, size, dst.bytes))
            }
            Operand::Buffer(buffer, at) => {
                enqueue!(clEnqueueFillBuffer(queue, buffer, value, size, at, dst.bytes))
            }
        }
    }
}

/// # Safety
/// The handle is live for `'a`.
unsafe fn state<'a>(queue: QueueHandle) -> &'a Queue {
    // SAFETY: a live handle is the box that `new_handle` created.
    unsafe { &*(queue.0 as *const Queue) }
}

/// # Safety
/// The handle is live.
pub(crate) unsafe fn command_queue(queue: QueueHandle) -> cl_command_queue {
    // SAFETY: passed on to the caller.
    unsafe { state(queue) }.commands as _
}

/// Creates a handle that takes ownership of one reference to a command queue.
pub(crate) fn new_handle(commands: usize) -> QueueHandle {
    QueueHandle(Box::into_raw(Box::new(Queue { commands, timer: Mutex::new(None) })) as usize)
}

fn flush_queue(queue: cl_command_queue) -> Result<()> {
    flush(queue).during("clFlush")
}

fn flush_if_large(queue: cl_command_queue, bytes: usize) -> Result<()> {
    if bytes < FLUSH_THRESHOLD { Ok(()) } else { flush_queue(queue) }
}

/// Flushes the queue that has just created `event`. Returns the event, or releases it if the flush fails.
///
/// # Safety
/// Nothing else holds the event.
unsafe fn flush_event(queue: cl_command_queue, event: cl_event) -> Result<cl_event> {
    // SAFETY: the event is released only if it is not returned.
    flush_queue(queue).inspect_err(|_| _ = unsafe { event::release_event(event) }).map(|()| event)
}

/// # Safety
/// The handles are live.
unsafe fn barrier(queue: cl_command_queue, event: cl_event) -> Result<()> {
    // SAFETY: passed on to the caller.
    unsafe { enqueue!(clEnqueueBarrierWithWaitList(queue) after event) }
}

impl ClContext {
    fn new_queue(&self, properties: cl_command_queue_properties) -> Result<usize> {
        // SAFETY: the context contains this device.
        let queue = unsafe { create_command_queue(self.raw(), self.device.id(), properties) };
        Ok(queue.during("clCreateCommandQueue")? as usize)
    }

    /// Returns the queue's timer, creating it on first use. A failure is not cached, because it may be temporary.
    fn timer_of(&self, queue: &Queue) -> Result<Timer> {
        let mut cached = queue.timer.lock();
        let timer = cached.map_or_else(|| self.new_timer(), Ok)?;
        Ok(*cached.insert(timer))
    }

    fn new_timer(&self) -> Result<Timer> {
        // SAFETY: no host pointer is given, and the buffer is released only if it is not returned.
        unsafe {
            let buffer = create_buffer(self.raw(), CL_MEM_READ_WRITE, 1, null_mut())
                .during("clCreateBuffer")?;
            let queue = self
                .new_queue(CL_QUEUE_PROFILING_ENABLE)
                .inspect_err(|_| _ = release_mem_object(buffer))?;
            Ok(Timer { queue, buffer: buffer as usize })
        }
    }
}

// SAFETY: the queues are in-order, and a marker completes after all earlier commands. A wait on a live handle fails
// only once its commands have been terminated.
unsafe impl Queues for ClContext {
    fn create_queue(&self, _: Priority) -> Result<QueueHandle> {
        let _platform = self.lock_platform();
        self.new_queue(0).map(new_handle)
    }

    unsafe fn release_queue(&self, queue: QueueHandle) -> Result<()> {
        let _platform = self.lock_platform();
        // SAFETY: the handle is the box that `new_handle` created. OpenCL deletes a queue only after its commands have
        // finished.
        unsafe {
            let Queue { commands, timer } = *Box::from_raw(queue.0 as *mut Queue);
            let release =
                |queue: usize| release_command_queue(queue as _).during("clReleaseCommandQueue");
            let release_timer = |Timer { queue, buffer }| {
                release(queue).and(release_mem_object(buffer as _).during("clReleaseMemObject"))
            };
            release(commands).and(timer.into_inner().map_or(Ok(()), release_timer))
        }
    }

    unsafe fn copy(&self, transfer: &Transfer<'_>) -> Result<()> {
        use Operand::{Buffer, Pointer};
        let _platform = self.lock_platform();
        let _held = self.sub_buffers();
        let Pitched { width: bytes, rows, .. } = transfer.rows();
        // SAFETY: the queue is live, and the caller keeps both ranges valid.
        unsafe {
            let queue = command_queue(transfer.queue);
            // SVM has no 2D copy, so each row is a command. The runtime uses a kernel unless there are few rows.
            transfer.split_rows(1).try_for_each(|row| match (row.dst.into(), row.src.into()) {
                (Buffer(dst, to), Buffer(src, from)) => {
                    enqueue!(clEnqueueCopyBuffer(queue, src, dst, from, to, bytes))
                }
                (Buffer(dst, to), Pointer(src)) => {
                    enqueue!(clEnqueueWriteBuffer(queue, dst, CL_NON_BLOCKING, to, bytes, src))
                }
                (Pointer(dst), Buffer(src, from)) => {
                    enqueue!(clEnqueueReadBuffer(queue, src, CL_NON_BLOCKING, from, bytes, dst))
                }
                (Pointer(dst), Pointer(src)) if self.uses_svm => {
                    enqueue!(clEnqueueSVMMemcpy(queue, CL_NON_BLOCKING, dst, src, bytes))
                }
                _ => Err(Error::new(
                    ErrorKind::Unsupported,
                    "an OpenCL queue needs SVM to copy from host memory to host memory",
                )),
            })?;
            flush_if_large(queue, bytes * rows)
        }
    }

    unsafe fn fill(&self, queue: QueueHandle, dst: Span<'_>, pattern: &[u8]) -> Result<()> {
        let _platform = self.lock_platform();
        let _held = self.sub_buffers();
        // SAFETY: passed on to the caller.
        unsafe {
            enqueue_fill(command_queue(queue), dst, pattern)
                .and_then(|()| flush_if_large(command_queue(queue), dst.bytes))
        }
    }

    unsafe fn launch(
        &self,
        queue: QueueHandle,
        kernel: KernelHandle,
        geometry: &Geometry,
        arguments: &[Argument<'_>],
    ) -> Result<()> {
        let _platform = self.lock_platform();
        let mut held = self.sub_buffers();
        let local = geometry.group_size.map(|size| size as usize);
        let global: [usize; 3] =
            std::array::from_fn(|axis| local[axis] * geometry.groups[axis] as usize);
        // SAFETY: a live kernel handle points into its module. The caller guarantees that the launch is sound.
        unsafe {
            let queue = command_queue(queue);
            Kernel::from_handle(kernel).with_arguments(arguments, |kernel, sub_buffers| {
                if let Some(held) = &mut held {
                    sub_buffers.iter().for_each(|sub_buffer| held.hold(sub_buffer.0));
                }
                let (global, local) = (global.as_ptr(), local.as_ptr());
                enqueue!(clEnqueueNDRangeKernel(queue, kernel, 3, null(), global, local))?;
                if self.device.starts_launches_at_once { Ok(()) } else { flush_queue(queue) }
            })
        }
    }

    unsafe fn pause(&self, queue: QueueHandle, _: Arrival) -> Result<Resume> {
        let gate =
            EventHandle(event::create_user_event(self.raw()).during("clCreateUserEvent")? as usize);
        let resume = move || {
            let opened = event::set_user_event_status(gate.0 as _, CL_COMPLETE)
                .during("clSetUserEventStatus");
            // SAFETY: the closure runs once, and owns the backend's only reference to the event.
            opened.and(unsafe { event::release_event(gate.0 as _) }.during("clReleaseEvent"))
        };
        // SAFETY: both handles are live.
        unsafe { self.order_after(queue, gate) }.inspect_err(|_| _ = resume())?;
        Ok(Box::new(resume))
    }

    unsafe fn wait_for_queue(&self, queue: QueueHandle) -> Result<()> {
        let _platform = self.lock_platform();
        // SAFETY: the handle is live.
        finish(unsafe { command_queue(queue) }).during("clFinish")
    }

    unsafe fn record_event(&self, queue: QueueHandle, kind: EventKind) -> Result<EventHandle> {
        let _platform = self.lock_platform();
        // SAFETY: the queue is live, and an event is released only if it is not returned.
        unsafe {
            let timer =
                if kind == EventKind::Timed { Some(self.timer_of(state(queue))?) } else { None };
            let queue = command_queue(queue);
            let marker = enqueue_marker_with_wait_list(queue, 0, null());
            let marker = flush_event(queue, marker.during("clEnqueueMarkerWithWaitList")?)?;
            let Some(timer) = timer else { return Ok(EventHandle(marker as usize)) };
            let timer_queue = timer.queue as _;
            let buffer = timer.buffer as _;
            let byte = b"t".as_ptr().cast();
            let write =
                enqueue_write_buffer(timer_queue, buffer, CL_NON_BLOCKING, 0, 1, byte, 1, &marker);
            let _ = event::release_event(marker);
            let timed = flush_event(timer_queue, write.during("clEnqueueWriteBuffer")?)?;
            // Later commands must not start before the timestamp is taken.
            barrier(queue, timed).inspect_err(|_| _ = event::release_event(timed))?;
            Ok(EventHandle(timed as usize))
        }
    }

    unsafe fn order_after(&self, queue: QueueHandle, event: EventHandle) -> Result<()> {
        let _platform = self.lock_platform();
        // SAFETY: both handles are live.
        unsafe { barrier(command_queue(queue), event.0 as _) }
    }

    unsafe fn query_event(&self, event: EventHandle) -> Result<bool> {
        let _platform = self.lock_platform();
        let status =
            event::get_event_info(event.0 as _, CL_EVENT_COMMAND_EXECUTION_STATUS).map(i32::from);
        let failed = Err(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
        let done = status
            .and_then(|status| if status < 0 { failed } else { Ok(status == CL_COMPLETE) })
            .during("clGetEventInfo")?;
        // A query is not a synchronisation point in OpenCL. Only a wait makes the commands' writes visible.
        if done {
            event::wait_for_events(&[event.0 as _]).during("clWaitForEvents")?;
        }
        Ok(done)
    }

    unsafe fn wait_for_event(&self, event: EventHandle) -> Result<()> {
        let _platform = self.lock_platform();
        event::wait_for_events(&[event.0 as _]).during("clWaitForEvents")
    }

    unsafe fn sleep_until_event(&self, event: EventHandle) -> Result<()> {
        extern "C" fn wake(_: cl_event, _: i32, sleeper: *mut c_void) {
            // SAFETY: the platform calls this once, with the box that is created below.
            unsafe { Box::from_raw(sleeper.cast::<Thread>()) }.unpark();
        }
        let sleeper = Box::into_raw(Box::new(thread::current()));
        let platform = self.lock_platform();
        event::set_event_callback(event.0 as _, CL_COMPLETE, wake, sleeper.cast())
            // SAFETY: if the call fails, the platform has not kept the pointer, so the box is still ours.
            .inspect_err(|_| drop(unsafe { Box::from_raw(sleeper) }))
            .during("clSetEventCallback")?;
        drop(platform);
        // SAFETY: the handle is live.
        SLEEPING_WAIT.wait_until(|| unsafe { self.query_event(event) })
    }

    unsafe fn elapsed(&self, start: EventHandle, end: EventHandle) -> Result<Option<Duration>> {
        let _platform = self.lock_platform();
        let nanoseconds = |event: EventHandle| {
            event::get_event_profiling_info(event.0 as _, CL_PROFILING_COMMAND_END)
                .map(u64::from)
                .during("clGetEventProfilingInfo")
        };
        Ok(nanoseconds(end)?.checked_sub(nanoseconds(start)?).map(Duration::from_nanos))
    }

    unsafe fn release_event(&self, event: EventHandle) -> Result<()> {
        let _platform = self.lock_platform();
        // SAFETY: the event is live, and OpenCL deletes it only once nothing waits for it.
        unsafe { event::release_event(event.0 as _) }.during("clReleaseEvent")
    }
}
