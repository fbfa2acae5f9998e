//! Streams and events. Handles are the runtime's own.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::time::Duration;

use gpu_core::polling::Schedule;
use gpu_core::{
    Argument, Arrival, Command, Error, ErrorKind, EventHandle, EventKind, Geometry, GraphHandle,
    KernelHandle, MemcpyKind, Pitched, Priority, QueueHandle, Queues, Result, Resume, Span,
    Transfer,
};
use hip_runtime_sys::{self as sys, hipError_t, hipMemcpyKind, hipStream_t};

use crate::context::HipContext;
use crate::status::{call, readiness};

/// HIP refuses about a million rows.
pub(crate) const MAX_ROWS: usize = 1 << 19;

// `hipEventSynchronize` is never called. It holds the event's lock while it waits, so `hipEventQuery` and
// `hipStreamWaitEvent` on other threads would block until the event completed. Up to ROCm 6.2 it also spins
// whatever the event's flags are. The waits below poll instead.

/// It spins through any wait for a piece of a transfer. A longer wait returns at most about 3% late.
const PROMPT_WAIT: Schedule = Schedule {
    spin: Duration::from_millis(5),
    divisor: 64,
    shortest_sleep: Duration::from_micros(20),
    longest_sleep: Duration::from_millis(1),
};

/// Nothing wakes the thread, since a callback would queue behind every pause. So its sleeps stay short.
const SLEEPING_WAIT: Schedule =
    Schedule { spin: Duration::from_micros(100), divisor: 32, ..PROMPT_WAIT };

// SAFETY: HIP streams and events are ordered as the trait asks. A wait on a live handle fails only once
// the device is dead.
unsafe impl Queues for HipContext {
    fn create_queue(&self, priority: Priority) -> Result<QueueHandle> {
        let (mut stream, mut least, mut level) = (null_mut(), 0, 0);
        // SAFETY: the pointers are to locals.
        self.bound(|| unsafe {
            if priority == Priority::High {
                call!(hipDeviceGetStreamPriorityRange(&mut least, &mut level))?;
            }
            call!(hipStreamCreateWithPriority(&mut stream, sys::hipStreamNonBlocking, level))
        })?;
        Ok(QueueHandle(stream as usize))
    }

    unsafe fn release_queue(&self, queue: QueueHandle) -> Result<()> {
        // SAFETY: the stream is live, and its work still runs.
        self.bound(|| unsafe { call!(hipStreamDestroy(queue.0 as _)) })
    }

    unsafe fn copy(&self, transfer: &Transfer<'_>) -> Result<()> {
        let kind = match transfer.kind() {
            MemcpyKind::HostToDevice => hipMemcpyKind::hipMemcpyHostToDevice,
            MemcpyKind::DeviceToHost => hipMemcpyKind::hipMemcpyDeviceToHost,
            // The source may be a peer's, which the runtime tells from its address.
            _ => hipMemcpyKind::hipMemcpyDefault,
        };
        transfer.split_rows(MAX_ROWS).try_for_each(|part| {
            let (dst, src, stream) =
                (part.dst.address() as _, part.src.address() as _, part.queue.0 as _);
            let Pitched { width, rows, dst_pitch, src_pitch } = part.rows();
            // SAFETY: the caller keeps both sides valid.
            self.bound(|| unsafe {
                match rows {
                    1 => call!(hipMemcpyAsync(dst, src, width, kind, stream)),
                    _ => call!(hipMemcpy2DAsync(
                        dst, dst_pitch, src, src_pitch, width, rows, kind, stream
                    )),
                }
            })
        })
    }

    unsafe fn fill(&self, queue: QueueHandle, dst: Span<'_>, pattern: &[u8]) -> Result<()> {
        let (at, count, stream) = (dst.address() as _, dst.bytes / pattern.len(), queue.0 as _);
        // SAFETY: the caller keeps the span valid, and has aligned it to the pattern.
        self.bound(|| unsafe {
            match *pattern {
                [a] => call!(hipMemsetD8Async(at, a, count, stream)),
                [a, b] => call!(hipMemsetD16Async(at, u16::from_ne_bytes([a, b]), count, stream)),
                [a, b, c, d] => {
                    call!(hipMemsetD32Async(at, i32::from_ne_bytes([a, b, c, d]), count, stream))
                }
                _ => Err(Error::new(ErrorKind::Unsupported, "HIP fills with 1, 2 or 4 bytes")),
            }
        })
    }

    unsafe fn launch(
        &self,
        queue: QueueHandle,
        kernel: KernelHandle,
        geometry: &Geometry,
        arguments: &[Argument<'_>],
    ) -> Result<()> {
        let ([gx, gy, gz], [bx, by, bz]) = (geometry.groups, geometry.group_size);
        let (function, stream) = (kernel.0 as _, queue.0 as _);
        gpu_cxx::with_argument_pointers(arguments, |params| {
            // SAFETY: the caller vouches for the kernel and its arguments, which the runtime copies.
            self.bound(|| unsafe {
                call!(hipModuleLaunchKernel(
                    function,
                    gx,
                    gy,
                    gz,
                    bx,
                    by,
                    bz,
                    geometry.shared_bytes,
                    stream,
                    params,
                    null_mut()
                ))
            })
        })
    }

    // `hipLaunchHostFunc` would do, but early ROCm 5 lacks it. The callback blocks the runtime's only thread for
    // host functions. `hipStreamWaitValue32` would not, but it is in beta, and it keeps a kernel spinning on the GPU.
    unsafe fn pause(&self, queue: QueueHandle, arrived: Arrival) -> Result<Resume> {
        type Callback<Status> = unsafe extern "C" fn(hipStream_t, Status, *mut c_void);
        unsafe extern "C" fn block(_: hipStream_t, _: i32, data: *mut c_void) {
            // SAFETY: the stream calls this once, with the pointer from `pause_with`.
            unsafe { gpu_loader::block_until_resumed(data) }
        }
        // SAFETY: the stream is live. The status is passed as a 32-bit number, which the callback takes
        // as such because the enum may lack it.
        self.bound(|| unsafe {
            let block = std::mem::transmute::<Callback<i32>, Callback<hipError_t>>(block);
            gpu_loader::pause_with(arrived, |data| {
                call!(hipStreamAddCallback(queue.0 as _, Some(block), data, 0))
            })
        })
    }

    unsafe fn wait_for_queue(&self, queue: QueueHandle) -> Result<()> {
        // SAFETY: the stream is live.
        self.bound(|| unsafe { call!(hipStreamSynchronize(queue.0 as _)) })
    }

    unsafe fn record_event(&self, queue: QueueHandle, kind: EventKind) -> Result<EventHandle> {
        let flags = match kind {
            EventKind::Plain | EventKind::Waking => sys::hipEventDisableTiming,
            _ => sys::hipEventDefault,
        };
        let mut event = null_mut();
        // SAFETY: the stream is live, and the event is destroyed only if it is not handed out.
        self.bound(|| unsafe {
            call!(hipEventCreateWithFlags(&mut event, flags))?;
            call!(hipEventRecord(event, queue.0 as _))
                .inspect_err(|_| _ = sys::hipEventDestroy(event))
        })?;
        Ok(EventHandle(event as usize))
    }

    unsafe fn order_after(&self, queue: QueueHandle, event: EventHandle) -> Result<()> {
        // SAFETY: both handles are live.
        self.bound(|| unsafe { call!(hipStreamWaitEvent(queue.0 as _, event.0 as _, 0)) })
    }

    unsafe fn query_event(&self, event: EventHandle) -> Result<bool> {
        // SAFETY: the event is live.
        self.bound(|| readiness(unsafe { sys::hipEventQuery(event.0 as _) }, "hipEventQuery"))
    }

    unsafe fn wait_for_event(&self, event: EventHandle) -> Result<()> {
        // SAFETY: the event is live.
        PROMPT_WAIT.wait_until(|| unsafe { self.query_event(event) })
    }

    unsafe fn sleep_until_event(&self, event: EventHandle) -> Result<()> {
        // SAFETY: the event is live.
        SLEEPING_WAIT.wait_until(|| unsafe { self.query_event(event) })
    }

    unsafe fn elapsed(&self, start: EventHandle, end: EventHandle) -> Result<Option<Duration>> {
        let mut milliseconds = 0.0;
        // SAFETY: both events are live, and the pointer is to a local.
        self.bound(|| unsafe {
            call!(hipEventElapsedTime(&mut milliseconds, start.0 as _, end.0 as _))
        })?;
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).ok())
    }

    unsafe fn release_event(&self, event: EventHandle) -> Result<()> {
        // SAFETY: the event is live; the runtime keeps what waits on it working.
        self.bound(|| unsafe { call!(hipEventDestroy(event.0 as _)) })
    }

    unsafe fn build_graph(&self, commands: &[Command<'_>]) -> Result<GraphHandle> {
        // SAFETY: passed on to the caller.
        unsafe { self.build(commands) }
    }

    unsafe fn launch_graph(&self, queue: QueueHandle, graph: GraphHandle) -> Result<()> {
        // SAFETY: both handles are live, and the caller vouches for the graph's commands.
        self.bound(|| unsafe { call!(hipGraphLaunch(graph.0 as _, queue.0 as _)) })
    }

    unsafe fn release_graph(&self, graph: GraphHandle) -> Result<()> {
        // SAFETY: the graph is live and idle.
        self.bound(|| unsafe { call!(hipGraphExecDestroy(graph.0 as _)) })
    }
}
