//! Command queues and events.
//!
//! Some drivers start nothing until a queue is flushed. So every event is, or a poll or another queue's
//! wait would never end; and so is any command that is long enough to overlap with the host.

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
use crate::kernel::Kernel;
use crate::status::Checked;

/// A copy or a fill below this size takes less time than a flush.
const WORTH_STARTING: usize = 64 << 10;

/// NVIDIA's own wait spins, so a thread sleeps until a callback wakes it. Callbacks can come late, so it also polls.
const SLEEPING_WAIT: Schedule = Schedule {
    spin: Duration::ZERO,
    divisor: 4,
    shortest_sleep: Duration::from_micros(100),
    longest_sleep: Duration::MAX,
};

/// What a queue's handle points to.
struct Queue {
    commands: usize,
    /// Profiling makes every command of a queue several times slower to issue, so only timed events pass
    /// through a queue that has it. That is made at the first.
    clock: Mutex<Option<Clock>>,
}

/// Times are read from a write of one byte, since some drivers give a marker none worth having.
#[derive(Clone, Copy)]
struct Clock {
    queue: usize,
    buffer: usize,
}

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

/// # Safety
/// The handle is live for `'a`.
unsafe fn state<'a>(queue: QueueHandle) -> &'a Queue {
    // SAFETY: a live handle is the box that `wrap` made.
    unsafe { &*(queue.0 as *const Queue) }
}

/// # Safety
/// The handle is live.
pub(crate) unsafe fn commands(queue: QueueHandle) -> cl_command_queue {
    // SAFETY: passed on to the caller.
    unsafe { state(queue) }.commands as _
}

/// Takes over one reference to a command queue.
pub(crate) fn wrap(commands: usize) -> QueueHandle {
    QueueHandle(Box::into_raw(Box::new(Queue { commands, clock: Mutex::new(None) })) as usize)
}

fn start(queue: cl_command_queue) -> Result<()> {
    flush(queue).during("clFlush")
}

fn start_if_long(queue: cl_command_queue, bytes: usize) -> Result<()> {
    if bytes < WORTH_STARTING { Ok(()) } else { start(queue) }
}

/// Flushes the queue that has just returned `event`.
///
/// # Safety
/// Nothing else has the event.
unsafe fn started(queue: cl_command_queue, event: cl_event) -> Result<cl_event> {
    // SAFETY: the event is released only if it is not handed out.
    start(queue).inspect_err(|_| _ = unsafe { event::release_event(event) }).map(|()| event)
}

/// # Safety
/// The handles are live.
unsafe fn barrier(queue: cl_command_queue, after: cl_event) -> Result<()> {
    // SAFETY: passed on to the caller.
    unsafe { discard(enqueue_barrier_with_wait_list(queue, 1, &after)) }
        .during("clEnqueueBarrierWithWaitList")
}

impl ClContext {
    fn new_queue(&self, properties: cl_command_queue_properties) -> Result<usize> {
        // SAFETY: the context has this device.
        let queue = unsafe { create_command_queue(self.raw(), self.device.id(), properties) };
        Ok(queue.during("clCreateCommandQueue")? as usize)
    }

    /// A failure to make the clock is not kept, since its cause may pass.
    fn clock_of(&self, queue: &Queue) -> Result<Clock> {
        let mut kept = queue.clock.lock();
        let clock = kept.map_or_else(|| self.new_clock(), Ok)?;
        Ok(*kept.insert(clock))
    }

    fn new_clock(&self) -> Result<Clock> {
        // SAFETY: no host pointer is given, and the buffer is released only if it is not handed out.
        unsafe {
            let buffer = create_buffer(self.raw(), CL_MEM_READ_WRITE, 1, null_mut())
                .during("clCreateBuffer")?;
            let queue = self
                .new_queue(CL_QUEUE_PROFILING_ENABLE)
                .inspect_err(|_| _ = release_mem_object(buffer))?;
            Ok(Clock { queue, buffer: buffer as usize })
        }
    }
}

// SAFETY: the queues are in-order ones, and a marker completes after all earlier commands. A wait on a
// live handle fails only once its commands have been terminated.
unsafe impl Queues for ClContext {
    fn create_queue(&self, _: Priority) -> Result<QueueHandle> {
        let _turn = self.turn();
        self.new_queue(0).map(wrap)
    }

    unsafe fn release_queue(&self, queue: QueueHandle) -> Result<()> {
        let _turn = self.turn();
        // SAFETY: this is the box that `wrap` made. A queue is deleted once its commands have finished.
        unsafe {
            let Queue { commands, clock } = *Box::from_raw(queue.0 as *mut Queue);
            let release =
                |queue: usize| release_command_queue(queue as _).during("clReleaseCommandQueue");
            let release_clock = |Clock { queue, buffer }| {
                release(queue).and(release_mem_object(buffer as _).during("clReleaseMemObject"))
            };
            release(commands).and(clock.into_inner().map_or(Ok(()), release_clock))
        }
    }

    unsafe fn copy(&self, transfer: &Transfer<'_>) -> Result<()> {
        use Place::{Buffer, Pointer};
        let _turn = self.turn();
        let _held = self.sub_buffers();
        let (Pitched { width: bytes, rows, .. }, later) = (transfer.rows(), CL_NON_BLOCKING);
        // SAFETY: the queue is live, and the caller keeps both ranges valid.
        unsafe {
            let queue = commands(transfer.queue);
            // SVM has no rectangular copy, so the runtime uses a kernel for all but a few rows.
            transfer.split_rows(1).try_for_each(|row| match (row.dst.into(), row.src.into()) {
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
            })?;
            start_if_long(queue, bytes * rows)
        }
    }

    unsafe fn fill(&self, queue: QueueHandle, dst: Span<'_>, pattern: &[u8]) -> Result<()> {
        let _turn = self.turn();
        let _held = self.sub_buffers();
        // SAFETY: passed on to the caller.
        unsafe {
            enqueue_fill(commands(queue), dst, pattern)
                .and_then(|()| start_if_long(commands(queue), dst.bytes))
        }
    }

    unsafe fn launch(
        &self,
        queue: QueueHandle,
        kernel: KernelHandle,
        geometry: &Geometry,
        arguments: &[Argument<'_>],
    ) -> Result<()> {
        let _turn = self.turn();
        let mut held = self.sub_buffers();
        let local = geometry.group_size.map(|size| size as usize);
        let global: [usize; 3] =
            std::array::from_fn(|axis| local[axis] * geometry.groups[axis] as usize);
        // SAFETY: a live handle points into its module. The caller vouches for the kernel and its arguments.
        unsafe {
            let queue = commands(queue);
            (*(kernel.0 as *const Kernel)).with_arguments(arguments, |kernel, sub_buffers| {
                if let Some(held) = &mut held {
                    sub_buffers.iter().for_each(|sub_buffer| held.hold(sub_buffer.0));
                }
                discard(enqueue_nd_range_kernel(
                    queue,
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

    unsafe fn pause(&self, queue: QueueHandle, _: Arrival) -> Result<Resume> {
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
        // SAFETY: the handle is live.
        finish(unsafe { commands(queue) }).during("clFinish")
    }

    unsafe fn record_event(&self, queue: QueueHandle, kind: EventKind) -> Result<EventHandle> {
        let _turn = self.turn();
        // SAFETY: the queue is live, and an event is released only if it is not handed out.
        unsafe {
            let clock =
                (kind == EventKind::Timed).then(|| self.clock_of(state(queue))).transpose()?;
            let marker = enqueue_marker_with_wait_list(commands(queue), 0, null());
            let reached = started(commands(queue), marker.during("clEnqueueMarkerWithWaitList")?)?;
            let Some(clock) = clock else { return Ok(EventHandle(reached as usize)) };
            let (clock, buffer, tick) = (clock.queue as _, clock.buffer as _, b"t".as_ptr().cast());
            let write =
                enqueue_write_buffer(clock, buffer, CL_NON_BLOCKING, 0, 1, tick, 1, &reached);
            let _ = event::release_event(reached);
            let stamped = started(clock, write.during("clEnqueueWriteBuffer")?)?;
            // Later commands must not start before the time is taken.
            barrier(commands(queue), stamped).inspect_err(|_| _ = event::release_event(stamped))?;
            Ok(EventHandle(stamped as usize))
        }
    }

    unsafe fn order_after(&self, queue: QueueHandle, event: EventHandle) -> Result<()> {
        let _turn = self.turn();
        // SAFETY: both handles are live.
        unsafe { barrier(commands(queue), event.0 as _) }
    }

    unsafe fn query_event(&self, event: EventHandle) -> Result<bool> {
        let _turn = self.turn();
        let status =
            event::get_event_info(event.0 as _, CL_EVENT_COMMAND_EXECUTION_STATUS).map(i32::from);
        let failed = Err(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
        let done = status
            .and_then(|status| if status < 0 { failed } else { Ok(status == CL_COMPLETE) })
            .during("clGetEventInfo")?;
        // Asking is no synchronisation point, so only a wait makes the commands' writes visible.
        if done {
            event::wait_for_events(&[event.0 as _]).during("clWaitForEvents")?;
        }
        Ok(done)
    }

    unsafe fn wait_for_event(&self, event: EventHandle) -> Result<()> {
        let _turn = self.turn();
        event::wait_for_events(&[event.0 as _]).during("clWaitForEvents")
    }

    unsafe fn sleep_until_event(&self, event: EventHandle) -> Result<()> {
        extern "C" fn wake(_: cl_event, _: i32, sleeper: *mut c_void) {
            // SAFETY: the platform calls this once, with the box that is made below.
            unsafe { Box::from_raw(sleeper.cast::<Thread>()) }.unpark();
        }
        let sleeper = Box::into_raw(Box::new(thread::current()));
        let turn = self.turn();
        event::set_event_callback(event.0 as _, CL_COMPLETE, wake, sleeper.cast())
            // SAFETY: after a failure the platform does not have the box.
            .inspect_err(|_| drop(unsafe { Box::from_raw(sleeper) }))
            .during("clSetEventCallback")?;
        drop(turn);
        // SAFETY: the handle is live.
        SLEEPING_WAIT.wait_until(|| unsafe { self.query_event(event) })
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
