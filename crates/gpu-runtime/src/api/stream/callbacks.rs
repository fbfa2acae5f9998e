//! Callbacks and host functions: user code that runs on the host in a stream's order.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::channel;

use bytemuck::Pod;
use gpu_core::{Error, ErrorKind, EventKind, Result, Span};

use super::Pause;
use crate::memory::{Extent, HostAccess};
use crate::order::{RecordedEvent, Task, Work};
use crate::platform::process::ExitDelay;
use crate::platform::trace::Operation;
use crate::{SharedBuffer, Stream};

/// # Callbacks and host functions
impl Stream {
    /// Calls `callback` on a background thread once the work enqueued on this stream so far has finished or failed.
    ///
    /// The callback receives that work's result. The stream does not wait for it, so unlike a CUDA callback it may use
    /// the device. A stream's callbacks run in order, on one thread. To make the stream wait, use
    /// [`run_on_host`](Self::run_on_host).
    ///
    /// ```
    /// # let stream = gpu_runtime::Device::open_default()?.stream();
    /// let (sender, receiver) = std::sync::mpsc::channel();
    /// let mut buffer = stream.alloc::<u32>(1024)?;
    /// stream.fill(&mut buffer, 7)?;
    /// stream.on_complete(move |result| sender.send(result.is_ok()).unwrap())?;
    /// assert_eq!(receiver.recv(), Ok(true));
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`DeviceLost`](ErrorKind::DeviceLost) if the device has already failed, and [`Driver`](ErrorKind::Driver) if the
    /// thread cannot be started. The callback is not called after an error.
    #[doc(alias("cudaStreamAddCallback", "cuStreamAddCallback", "hipStreamAddCallback"))]
    #[doc(alias = "clSetEventCallback")]
    pub fn on_complete(&self, callback: impl FnOnce(Result<()>) + Send + 'static) -> Result<()> {
        let timeline = self.timeline();
        // The task is added under the submit lock, so that tasks are in the stream's order. Dropping the callback's
        // captured values may need that lock, so after an error these two variables drop them outside it.
        let mut action = Some(Box::new(callback));
        let mut refused = None;
        timeline.submit(Work::default(), |_, queue| {
            // SAFETY: `self` keeps the queue open, and the event is itself this operation.
            let event = unsafe {
                RecordedEvent::record(
                    &self.device_state().driver,
                    queue,
                    timeline.tail().seq + 1,
                    EventKind::Waking,
                )
            }?;
            if let Some(action) = action.take() {
                refused = timeline.callbacks.add(Task::after(timeline, event, action)).err();
            }
            Ok(())
        })?;
        refused.map_or(Ok(()), |(error, _)| Err(error))
    }

    /// Enqueues `function` to run once on the host, after this stream's earlier work and before its later work.
    ///
    /// The stream is paused while the function runs, so the function must not use the device or wait for it. The values
    /// that it captures are dropped only after the stream has resumed, which is why it is `FnMut` and not `FnOnce`.
    ///
    /// - The function is not called if the device has failed.
    /// - A panic in it is reported by [`Device::take_error`](crate::Device::take_error), as
    ///   [`Foreign`](ErrorKind::Foreign).
    /// - If the device [cannot pause streams](crate::DeviceInfo::can_pause_streams), this call waits for the stream and
    ///   then runs the function itself.
    /// - On HIP, and perhaps on CUDA, the stream does not resume while another stream is paused or in a host function.
    /// - A process that exits waits up to two seconds for the functions that have not run yet.
    ///
    /// ```
    /// # let stream = gpu_runtime::Device::open_default()?.stream();
    /// let (sender, receiver) = std::sync::mpsc::channel();
    /// stream.run_on_host(move || sender.send("reached").unwrap())?;
    /// stream.synchronize()?;
    /// assert_eq!(receiver.try_recv(), Ok("reached"));
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`DeviceLost`](ErrorKind::DeviceLost) if the device has already failed, and [`Driver`](ErrorKind::Driver) if a
    /// background thread cannot be started.
    #[doc(alias(
        "cudaLaunchHostFunc",
        "cuLaunchHostFunc",
        "hipLaunchHostFunc",
        "clEnqueueNativeKernel"
    ))]
    pub fn run_on_host(&self, mut function: impl FnMut() + Send + 'static) -> Result<()> {
        self.host_function(None, move |ready| {
            if ready.is_ok() {
                function();
            }
        })
    }

    /// Enqueues `function` to run once on the host, with mutable access to the elements of `buffer`.
    ///
    /// The rules of [`run_on_host`](Self::run_on_host) apply. For ordering with other work, the function counts as a
    /// write of the buffer.
    ///
    /// ```
    /// use gpu_runtime::{Device, MemoryKind};
    ///
    /// let stream = Device::open_default()?.stream();
    /// let mut pinned = stream.alloc_shared(MemoryKind::Pinned, 3)?;
    /// let mut on_device = stream.upload(&[3, 1, 2])?;
    ///
    /// stream.copy(&mut pinned, &on_device)?;
    /// stream.update_on_host(&mut pinned, |elements| elements.sort())?;
    /// stream.copy(&mut on_device, &pinned)?;
    /// assert_eq!(stream.download(&on_device)?, [1, 2, 3]);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// - [`WrongDevice`](ErrorKind::WrongDevice) if `buffer` belongs to another device.
    /// - [`InUse`](ErrorKind::InUse) if part of it is on loan.
    /// - [`Misaligned`](ErrorKind::Misaligned) if the driver's pinned memory is not aligned for `T`.
    /// - The errors of [`run_on_host`](Self::run_on_host).
    pub fn update_on_host<T: Pod>(
        &self,
        buffer: &mut SharedBuffer<T>,
        mut function: impl FnMut(&mut [T]) + Send + 'static,
    ) -> Result<()> {
        self.device_state().driver.check()?;
        let len = buffer.len();
        let Some(extent) = self.extent_of(buffer.as_view(), "the buffer")? else {
            return self.run_on_host(move || function(&mut vec![T::zeroed(); len]));
        };
        let start = extent.host_elements::<T>()?.as_ptr().expose_provenance();
        self.host_function(Some((extent, true)), move |ready| {
            if ready.is_ok() {
                let start = std::ptr::with_exposed_provenance_mut(start);
                // SAFETY: the elements are aligned, and the host function has exclusive access to them while it runs.
                function(unsafe { std::slice::from_raw_parts_mut(start, len) });
            }
        })
    }

    /// Enqueues `function` to run on the host in this stream's order.
    ///
    /// `memory` is an extent that the function uses, and whether it writes it. The function may access the extent
    /// through its host pointer only if it receives `Ok`. The access is tracked as a kernel's is, so the memory is
    /// neither reused nor freed until the function has returned.
    pub(super) fn host_function(
        &self,
        memory: Option<(Extent<'_>, bool)>,
        mut function: impl FnMut(Result<()>) + Send + 'static,
    ) -> Result<()> {
        let driver = self.device_state().driver.clone();
        // Coarse-grained SVM must be mapped for the host. That counts as a write, as the device cannot read it then.
        let mapped = memory.filter(|(extent, _)| driver.needs_map(extent.kind()));
        let access = memory.map(|(extent, write)| extent.access(write || mapped.is_some()));
        let mapped = mapped.map(|(extent, write)| {
            let Span { memory, offset, bytes } = extent.span();
            (*memory, offset, bytes, write)
        });
        let mut call = {
            let driver = driver.clone();
            move |ready| {
                if catch_unwind(AssertUnwindSafe(|| function(ready))).is_err() {
                    driver.defer(Error::new(ErrorKind::Foreign, "a host function panicked"));
                }
            }
        };
        if !driver.properties.can_pause {
            self.synchronize()?;
            let _host_access = memory
                .map(|(extent, write)| HostAccess::open(&driver, extent, write))
                .transpose()?;
            call(Ok(()));
            return Ok(());
        }
        self.pause_for(Work { accesses: access.as_slice(), ..Work::default() }, move |ready| {
            let span = mapped
                .as_ref()
                .map(|&(ref memory, offset, bytes, write)| (Span { memory, offset, bytes }, write));
            // SAFETY: the stream is paused behind all earlier work on the span, and later work waits for it.
            let map = |(span, write)| driver.call(|context| unsafe { context.map(span, write) });
            let ready = ready.and_then(|()| span.map_or(Ok(()), map));
            call(ready.clone());
            if let Some((span, _)) = span.filter(|_| ready.is_ok()) {
                // SAFETY: this undoes the mapping above.
                driver.release(|context| unsafe { context.unmap(span) });
            }
            if let Err(error) = ready {
                driver.defer(error);
            }
        })
    }

    /// Submits `work` as a pause, and calls `function` on the host function thread once the stream has reached it. The
    /// stream resumes when the function returns.
    ///
    /// A thread that frees memory holds CUDA's lock until every stream has drained. So the thread that resumes the
    /// stream must never need that lock. It therefore waits on a channel instead of an event, and leaves the function's
    /// captured values for the cleanup thread to drop.
    fn pause_for(
        &self,
        work: Work<'_>,
        function: impl FnMut(Result<()>) + Send + 'static,
    ) -> Result<()> {
        let timeline = self.timeline();
        // Dropping the function's captured values may need the submit lock, so after an error these two variables drop
        // them outside it.
        let mut function = Some(function);
        let mut refused = Vec::new();
        timeline.submit(work, |context, queue| {
            let seq = timeline.tail().seq;
            // The first message starts the function. The backend sends one when the stream reaches the pause, and
            // `event_task` sends one when the event before the pause completes or fails.
            let (event_sender, receiver) = channel();
            let backend_sender = event_sender.clone();
            // SAFETY: `self` keeps the queue open, and its operations up to `seq` are enqueued.
            let event = unsafe {
                RecordedEvent::record(&self.device_state().driver, queue, seq, EventKind::Waking)
            }?;
            let on_arrival = Box::new(move || _ = backend_sender.send(Ok(())));
            // SAFETY: `self` keeps the queue open.
            let pause = || unsafe { context.pause(queue, on_arrival) };
            let describe =
                || Operation::wait_for_host("host function", "a function runs on the host");
            let resume = timeline.traced(context, describe, pause)?;

            // The event is needed because a failed device never reaches the pause, and some backends do not report
            // reaching it. The event comes after this operation's waits for other streams, so its task is ordered at
            // `seq + 1`. Otherwise it could delay a task that waits only for operation `seq`.
            let send_outcome = Box::new(move |outcome| _ = event_sender.send(outcome));
            let event_task = Task::after(timeline, event, send_outcome).ordered_at(seq + 1);

            let mut pause =
                Pause { resume: Some(resume), stream: self.clone(), _pause_token: None };
            let mut function = function.take();
            // A stream that is left paused would hang another library's exit handler that waits for the device.
            let exit_delay = ExitDelay::new();
            let no_sender = || Err(Error::new(ErrorKind::Driver, "nothing watches the stream"));
            let function_task = Task::after_call(
                seq,
                move || receiver.recv().unwrap_or_else(|_| no_sender()),
                Box::new(move |ready| {
                    if let Some(function) = &mut function {
                        function(ready);
                    }
                    let resumed = pause.resume_once();
                    let timeline = pause.stream.timeline().clone();
                    if let Err(error) = resumed {
                        pause.stream.device_state().driver.defer(error);
                    }
                    drop(exit_delay);
                    let cleanup = Box::new(move |_| drop((function, pause)));
                    let _ = timeline.cleanups.add(Task::after_call(seq, || Ok(()), cleanup));
                }),
            );
            refused.extend(timeline.host_functions.add(function_task).err());
            refused.extend(timeline.wakers.add(event_task).err());
            Ok(())
        })?;
        refused.pop().map_or(Ok(()), |(error, _)| Err(error))
    }
}
