//! Streams, events and the commands that run on streams. The handles are HIP's own.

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
use crate::graph::{self, Graph};
use crate::memory::MAX_ROWS;
use crate::status::{call, readiness};

// `hipEventSynchronize` is never called. It holds the event's lock while it waits, so `hipEventQuery` and
// `hipStreamWaitEvent` on other threads would block until the event completed. Up to ROCm 6.2 it also spins
// whatever the event's flags are. The waits below poll instead.

/// The schedule of `wait_for_event`. The spin is long enough to cover one piece of a staged copy, and a longer wait
/// returns at most about 3% late.
const PROMPT_WAIT: Schedule = Schedule {
    spin: Duration::from_millis(5),
    divisor: 64,
    shortest_sleep: Duration::from_micros(20),
    longest_sleep: Duration::from_millis(1),
};

/// The schedule of `sleep_until_event`. No callback wakes the thread, because it would queue behind every pause, so the
/// sleeps stay short.
const SLEEPING_WAIT: Schedule =
    Schedule { spin: Duration::from_micros(100), divisor: 32, ..PROMPT_WAIT };

impl HipContext {
    pub(crate) fn create_stream(&self, priority: Priority, flags: u32) -> Result<QueueHandle> {
        let mut stream = null_mut();
        let mut least = 0;
        let mut level = 0;
        // SAFETY: the pointers are to locals.
        self.bound(|| unsafe {
            if priority == Priority::High {
                call!(hipDeviceGetStreamPriorityRange(&mut least, &mut level))?;
            }
            call!(hipStreamCreateWithPriority(&mut stream, flags, level))
        })?;
        Ok(QueueHandle(stream as usize))
    }
}

// SAFETY: HIP streams and events are ordered as the trait requires. A wait on a live handle fails only once the device
// is dead, and a dead device runs no more commands.
unsafe impl Queues for HipContext {
    fn create_queue(&self, priority: Priority) -> Result<QueueHandle> {
        self.create_stream(priority, sys::hipStreamNonBlocking)
    }

    unsafe fn release_queue(&self, queue: QueueHandle) -> Result<()> {
        // SAFETY: the stream is live, and its work still runs.
        self.bound(|| unsafe { call!(hipStreamDestroy(queue.0 as _)) })
    }

    unsafe fn copy(&self, transfer: &Transfer<'_>) -> Result<()> {
        let kind = match transfer.kind() {
            MemcpyKind::HostToDevice => hipMemcpyKind::hipMemcpyHostToDevice,
            MemcpyKind::DeviceToHost => hipMemcpyKind::hipMemcpyDeviceToHost,
            // The source may be on a peer device, which HIP detects from its address.
            _ => hipMemcpyKind::hipMemcpyDefault,
        };
        transfer.split_rows(MAX_ROWS).try_for_each(|part| {
            let dst = part.dst.address() as _;
            let src = part.src.address() as _;
            let stream = part.queue.0 as _;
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
        let at = dst.address() as _;
        let count = dst.bytes / pattern.len();
        let stream = queue.0 as _;
        // SAFETY: the caller keeps the span valid, and has aligned it to the pattern.
        self.bound(|| unsafe {
            match *pattern {
                [a] => call!(hipMemsetD8Async(at, a, count, stream)),
                [a, b] => call!(hipMemsetD16Async(at, u16::from_ne_bytes([a, b]), count, stream)),
                [a, b, c, d] => {
                    call!(hipMemsetD32Async(at, i32::from_ne_bytes([a, b, c, d]), count, stream))
                }
                _ => Err(Error::new(
                    ErrorKind::Unsupported,
                    "a HIP fill pattern must have 1, 2 or 4 bytes",
                )),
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
        let [gx, gy, gz] = geometry.groups;
        let [bx, by, bz] = geometry.group_size;
        let function = kernel.0 as _;
        let stream = queue.0 as _;
        gpu_cxx::with_argument_pointers(arguments, |params| {
            // SAFETY: the caller guarantees that the launch is sound, and HIP copies the arguments.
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

    // This uses `hipStreamAddCallback` because early ROCm 5 lacks `hipLaunchHostFunc`. The callback blocks HIP's only
    // thread for host functions. `hipStreamWaitValue32` would avoid that, but it is in beta, and it keeps a kernel
    // spinning on the GPU.
    unsafe fn pause(&self, queue: QueueHandle, arrived: Arrival) -> Result<Resume> {
        type Callback<Status> = unsafe extern "C" fn(hipStream_t, Status, *mut c_void);
        unsafe extern "C" fn callback(_: hipStream_t, _: i32, data: *mut c_void) {
            // SAFETY: the stream calls this once, with the pointer from `pause_with`.
            unsafe { gpu_loader::block_until_resumed(data) }
        }
        // SAFETY: the stream is live. The status is passed as a 32-bit number, and the callback declares it as `i32`
        // because the enum may lack that value.
        self.bound(|| unsafe {
            let callback = std::mem::transmute::<Callback<i32>, Callback<hipError_t>>(callback);
            gpu_loader::pause_with(arrived, |data| {
                call!(hipStreamAddCallback(queue.0 as _, Some(callback), data, 0))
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
        // SAFETY: the stream is live, and the event is destroyed only if it is not returned.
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
        // SAFETY: the event is live. Streams that wait for it are not affected.
        self.bound(|| unsafe { call!(hipEventDestroy(event.0 as _)) })
    }

    unsafe fn build_graph(&self, commands: &[Command<'_>]) -> Result<GraphHandle> {
        graph::check_supported()?;
        // SAFETY: passed on to the caller.
        self.bound(|| unsafe { Graph::build(commands) }.map(Graph::into_handle))
    }

    unsafe fn update_graph(
        &self,
        graph: GraphHandle,
        index: usize,
        command: &Command<'_>,
    ) -> Result<()> {
        // SAFETY: passed on to the caller.
        self.bound(|| unsafe { Graph::from_handle(graph).update(index, command) })
    }

    unsafe fn begin_capture(&self, queue: QueueHandle) -> Result<()> {
        graph::check_supported()?;
        // The other modes would make calls such as an allocation fail, in the library or on other threads.
        let mode = sys::hipStreamCaptureMode::hipStreamCaptureModeRelaxed;
        // SAFETY: the stream is live.
        self.bound(|| unsafe { call!(hipStreamBeginCapture(queue.0 as _, mode)) })
    }

    unsafe fn end_capture(&self, queue: QueueHandle) -> Result<GraphHandle> {
        // SAFETY: passed on to the caller.
        self.bound(|| unsafe { Graph::from_capture(queue) }.map(Graph::into_handle))
    }

    unsafe fn can_nest_graph(&self, graph: GraphHandle) -> bool {
        // SAFETY: the graph is live.
        self.bound(|| unsafe { Graph::from_handle(graph).can_nest() }).unwrap_or(false)
    }

    unsafe fn launch_graph(&self, queue: QueueHandle, graph: GraphHandle) -> Result<()> {
        // SAFETY: both handles are live, and the caller guarantees that the graph's commands are sound.
        self.bound(|| unsafe {
            call!(hipGraphLaunch(Graph::from_handle(graph).executable, queue.0 as _))
        })
    }

    unsafe fn release_graph(&self, graph: GraphHandle) -> Result<()> {
        // SAFETY: the graph is live and idle, and its handle is not used again.
        self.bound(|| unsafe { Graph::destroy(graph) })
    }
}
