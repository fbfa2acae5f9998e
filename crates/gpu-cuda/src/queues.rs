//! Streams, events and the commands that run on streams. The handles are the driver's own.

use std::ptr::null_mut;
use std::time::Duration;

use cust::sys::{self, CUDA_MEMCPY2D, CUevent_flags::*, CUresult, CUstream_flags};
use gpu_core::{
    Argument, Arrival, Command, Error, ErrorKind, EventHandle, EventKind, Geometry, GraphHandle,
    KernelHandle, MemcpyKind, Pitched, Priority, QueueHandle, Queues, Result, Resume, Shape, Span,
    Transfer,
};

use crate::context::CudaContext;
use crate::graph::Graph;
use crate::memory::{MAX_PITCH, memory_type};
use crate::status::{call, check};

// SAFETY: CUDA streams and events are ordered as the trait requires. A wait on a live handle fails only once the
// context is dead, and a dead context runs no more commands.
unsafe impl Queues for CudaContext {
    fn create_queue(&self, priority: Priority) -> Result<QueueHandle> {
        self.create_stream(priority, CUstream_flags::CU_STREAM_NON_BLOCKING)
    }

    unsafe fn release_queue(&self, queue: QueueHandle) -> Result<()> {
        // SAFETY: the stream is live; the driver defers the release until its work is done.
        self.bound(|| unsafe { call!(cuStreamDestroy_v2(queue.0 as _)) })
    }

    unsafe fn copy(&self, transfer: &Transfer<'_>) -> Result<()> {
        let dst = transfer.dst.address();
        let src = transfer.src.address();
        let stream = transfer.queue.0 as _;
        let Shape::Linear(bytes) = transfer.shape else {
            // SAFETY: passed on to the caller.
            return unsafe { self.copy_rows(transfer) };
        };
        // SAFETY: the caller keeps both ranges valid.
        self.bound(|| unsafe {
            match transfer.kind() {
                MemcpyKind::HostToDevice => {
                    call!(cuMemcpyHtoDAsync_v2(dst as _, src as _, bytes, stream))
                }
                MemcpyKind::DeviceToHost => {
                    call!(cuMemcpyDtoHAsync_v2(dst as _, src as _, bytes, stream))
                }
                _ => call!(cuMemcpyAsync(dst as _, src as _, bytes, stream)),
            }
        })
    }

    unsafe fn fill(&self, queue: QueueHandle, dst: Span<'_>, pattern: &[u8]) -> Result<()> {
        let at = dst.address() as u64;
        let count = dst.bytes / pattern.len();
        let stream = queue.0 as _;
        // SAFETY: the caller keeps the span valid, and has aligned it to the pattern.
        self.bound(|| unsafe {
            match *pattern {
                [a] => call!(cuMemsetD8Async(at, a, count, stream)),
                [a, b] => call!(cuMemsetD16Async(at, u16::from_ne_bytes([a, b]), count, stream)),
                [a, b, c, d] => {
                    call!(cuMemsetD32Async(at, u32::from_ne_bytes([a, b, c, d]), count, stream))
                }
                _ => Err(Error::new(
                    ErrorKind::Unsupported,
                    "a CUDA fill pattern must have 1, 2 or 4 bytes",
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
            // SAFETY: the caller guarantees that the launch is sound, and the driver copies the arguments.
            self.bound(|| unsafe {
                call!(cuLaunchKernel(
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

    unsafe fn pause(&self, queue: QueueHandle, arrived: Arrival) -> Result<Resume> {
        // SAFETY: the stream is live, and calls a host function at most once.
        self.bound(|| unsafe {
            gpu_loader::pause_with(arrived, |data| {
                call!(cuLaunchHostFunc(queue.0 as _, Some(gpu_loader::block_until_resumed), data))
            })
        })
    }

    unsafe fn wait_for_queue(&self, queue: QueueHandle) -> Result<()> {
        // SAFETY: the stream is live.
        self.bound(|| unsafe { call!(cuStreamSynchronize(queue.0 as _)) })
    }

    unsafe fn record_event(&self, queue: QueueHandle, kind: EventKind) -> Result<EventHandle> {
        let flags = match kind {
            EventKind::Plain => CU_EVENT_DISABLE_TIMING as u32,
            EventKind::Waking => CU_EVENT_DISABLE_TIMING as u32 | CU_EVENT_BLOCKING_SYNC as u32,
            _ => CU_EVENT_BLOCKING_SYNC as u32,
        };
        let mut event = null_mut();
        // SAFETY: the stream is live, and the event is destroyed only if it is not returned.
        self.bound(|| unsafe {
            call!(cuEventCreate(&mut event, flags))?;
            call!(cuEventRecord(event, queue.0 as _))
                .inspect_err(|_| _ = sys::cuEventDestroy_v2(event))
        })?;
        Ok(EventHandle(event as usize))
    }

    unsafe fn order_after(&self, queue: QueueHandle, event: EventHandle) -> Result<()> {
        // SAFETY: both handles are live.
        self.bound(|| unsafe { call!(cuStreamWaitEvent(queue.0 as _, event.0 as _, 0)) })
    }

    unsafe fn query_event(&self, event: EventHandle) -> Result<bool> {
        // SAFETY: the event is live.
        self.bound(|| match unsafe { sys::cuEventQuery(event.0 as _) } {
            CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            status => check(status, "cuEventQuery").map(|()| true),
        })
    }

    unsafe fn wait_for_event(&self, event: EventHandle) -> Result<()> {
        // SAFETY: the event is live.
        self.bound(|| unsafe { call!(cuEventSynchronize(event.0 as _)) })
    }

    unsafe fn elapsed(&self, start: EventHandle, end: EventHandle) -> Result<Option<Duration>> {
        let mut milliseconds = 0.0;
        // SAFETY: both events are live, and the pointer is to a local.
        self.bound(|| unsafe {
            call!(cuEventElapsedTime(&mut milliseconds, start.0 as _, end.0 as _))
        })?;
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).ok())
    }

    unsafe fn release_event(&self, event: EventHandle) -> Result<()> {
        // SAFETY: the event is live; the driver defers the release until it has completed.
        self.bound(|| unsafe { call!(cuEventDestroy_v2(event.0 as _)) })
    }

    unsafe fn build_graph(&self, commands: &[Command<'_>]) -> Result<GraphHandle> {
        // SAFETY: passed on to the caller.
        self.bound(|| unsafe { Graph::build(self.context, commands) }.map(Graph::into_handle))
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
        // The other modes would make calls such as an allocation fail, in the library or on other threads.
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the stream is live.
        self.bound(|| unsafe { call!(cuStreamBeginCapture_v2(queue.0 as _, mode)) })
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
            call!(cuGraphLaunch(Graph::from_handle(graph).executable, queue.0 as _))
        })
    }

    unsafe fn release_graph(&self, graph: GraphHandle) -> Result<()> {
        // SAFETY: the graph is live and idle, and its handle is not used again.
        self.bound(|| unsafe { Graph::destroy(graph) })
    }
}

impl CudaContext {
    pub(crate) fn create_stream(
        &self,
        priority: Priority,
        flags: CUstream_flags,
    ) -> Result<QueueHandle> {
        let mut stream = null_mut();
        let mut least = 0;
        let mut greatest = 0;
        // SAFETY: the pointers are to locals.
        self.bound(|| unsafe {
            call!(cuCtxGetStreamPriorityRange(&mut least, &mut greatest))?;
            let level = if priority == Priority::High { greatest } else { 0 };
            call!(cuStreamCreateWithPriority(&mut stream, flags as u32, level))
        })?;
        Ok(QueueHandle(stream as usize))
    }

    /// Enqueues a 2D copy, or one copy for each row if the driver does not accept the pitch.
    ///
    /// # Safety
    /// The conditions of `Queues::copy` apply.
    unsafe fn copy_rows(&self, transfer: &Transfer<'_>) -> Result<()> {
        let Pitched { width, rows, dst_pitch, src_pitch } = transfer.rows();
        // SAFETY: passed on to the caller.
        let row_by_row = || transfer.split_rows(1).try_for_each(|row| unsafe { self.copy(&row) });
        if dst_pitch.max(src_pitch) > MAX_PITCH {
            return row_by_row();
        }
        let Transfer { dst, src, .. } = *transfer;
        let copy = CUDA_MEMCPY2D {
            srcXInBytes: 0,
            srcY: 0,
            srcMemoryType: memory_type(src),
            srcHost: src.address() as _,
            srcDevice: src.address() as _,
            srcArray: null_mut(),
            srcPitch: src_pitch,
            dstXInBytes: 0,
            dstY: 0,
            dstMemoryType: memory_type(dst),
            dstHost: dst.address() as _,
            dstDevice: dst.address() as _,
            dstArray: null_mut(),
            dstPitch: dst_pitch,
            WidthInBytes: width,
            Height: rows,
        };
        // SAFETY: the caller keeps both sides valid.
        match self.bound(|| unsafe { call!(cuMemcpy2DAsync_v2(&copy, transfer.queue.0 as _)) }) {
            // For device memory, the driver may reject a pitch that did not come from `cuMemAllocPitch`.
            Err(error) if error.kind() == ErrorKind::InvalidValue => row_by_row(),
            outcome => outcome,
        }
    }
}
