//! The user's functions, run on the host in a stream's order.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::channel;

use bytemuck::Pod;
use gpu_core::{Error, ErrorKind, EventKind, Result, Span};

use super::Pause;
use crate::memory::{Extent, HostAccess};
use crate::order::{RecordedEvent, Task, Work};
use crate::platform::process::ExitDelay;
use crate::{SharedBuffer, Stream};

/// # Callbacks and host functions
impl Stream {
    /// Calls `callback` once the work so far has finished or failed. The stream does not wait for it, so it may
    /// use the device freely. A stream's callbacks run in order, on one thread.
    pub fn on_complete(&self, callback: impl FnOnce(Result<()>) + Send + 'static) -> Result<()> {
        let (timeline, mut action, mut refused) = (self.timeline(), Some(Box::new(callback)), None);
        // The task is queued under the submit lock, so that tasks are in the stream's order. It is dropped out
        // here, since what it captures may need that lock.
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
            refused = action
                .take()
                .and_then(|it| timeline.callbacks.add(Task::after(timeline, event, it)).err());
            Ok(())
        })?;
        refused.map_or(Ok(()), |(error, _)| Err(error))
    }

    /// Calls `function` once, after the work so far and before any later work on this stream. It is not called
    /// if the device has failed, and a panic in it goes to [`Device::take_error`](crate::Device::take_error).
    ///
    /// The stream is paused meanwhile, so the function must not use or wait for the device. What it captures is
    /// dropped only after the stream has gone on, which is why it is `FnMut`. Where streams
    /// [cannot be paused](crate::DeviceInfo::can_pause_streams), this call waits and runs it.
    ///
    /// On HIP, and perhaps on CUDA, the stream does not go on while another stream is paused or in a host function.
    ///
    /// A process that exits waits up to two seconds for the functions that are still to run.
    pub fn run_on_host(&self, mut function: impl FnMut() + Send + 'static) -> Result<()> {
        self.host_function(None, move |ready| ready.into_iter().for_each(|()| function()))
    }

    /// As [`run_on_host`](Self::run_on_host), with the elements of `buffer`, ordered as a write of them.
    ///
    /// ```
    /// use gpu_runtime::{Device, MemoryKind};
    ///
    /// let stream = Device::open_default()?.stream();
    /// let (mut pinned, mut on_device) = (stream.alloc_shared(MemoryKind::Pinned, 3)?, stream.upload(&[3, 1, 2])?);
    /// stream.copy(&mut pinned, &on_device)?;
    /// stream.update_on_host(&mut pinned, |elements| elements.sort())?;
    /// stream.copy(&mut on_device, &pinned)?;
    /// assert_eq!(stream.download(&on_device)?, [1, 2, 3]);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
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
                // SAFETY: the elements are aligned, and a host function has them to itself while it runs.
                function(unsafe { std::slice::from_raw_parts_mut(start, len) });
            }
        })
    }

    /// `memory` comes with whether it is written. If `function` is told `Ok`, it may use that in place. It is ordered
    /// as a kernel is, so the memory is neither reused nor freed until it has returned.
    pub(super) fn host_function(
        &self,
        memory: Option<(Extent<'_>, bool)>,
        mut function: impl FnMut(Result<()>) + Send + 'static,
    ) -> Result<()> {
        let driver = self.device_state().driver.clone();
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
            let _open = memory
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
            ready.unwrap_or_else(|error| driver.defer(error));
        })
    }

    /// Submits `work` as a pause, during which `function` is called.
    ///
    /// A thread that frees memory holds CUDA's lock until every stream has drained. So the thread that ends a
    /// pause must never need that lock: it is told when to start, and leaves what it held to the cleanups' thread.
    fn pause_for(
        &self,
        work: Work<'_>,
        function: impl FnMut(Result<()>) + Send + 'static,
    ) -> Result<()> {
        let (timeline, mut function, mut refused) = (self.timeline(), Some(function), Vec::new());
        timeline.submit(work, |context, queue| {
            let (seq, (told, start)) = (timeline.tail().seq, channel());
            let (arrived, failed) = (told.clone(), told);
            // SAFETY: `self` keeps the queue open.
            let (event, resume) = unsafe {
                let event = RecordedEvent::record(
                    &self.device_state().driver,
                    queue,
                    seq,
                    EventKind::Waking,
                )?;
                (event, context.pause(queue, Box::new(move || _ = arrived.send(Ok(()))))?)
            };
            // A device that fails never arrives, and some backends do not say when they do. The event lies behind
            // this operation's waits for other streams, so an event of operation `seq` must not queue behind it.
            let tell =
                Task::after(timeline, event, Box::new(move |outcome| _ = failed.send(outcome)))
                    .ordered_at(seq + 1);
            let (mut pause, mut function) = (
                Pause { resume: Some(resume), stream: self.clone(), _token: None },
                function.take(),
            );
            // A stream that is left paused would hang another library's exit handler that waits for the device.
            let delay = ExitDelay::new();
            let unwatched = || Err(Error::new(ErrorKind::Driver, "nothing watches the stream"));
            let run = Task::after_call(
                seq,
                move || start.recv().unwrap_or_else(|_| unwatched()),
                Box::new(move |ready| {
                    function.iter_mut().for_each(|function| function(ready.clone()));
                    let (resumed, timeline) =
                        (pause.resume_once(), pause.stream.timeline().clone());
                    resumed.unwrap_or_else(|error| pause.stream.device_state().driver.defer(error));
                    drop(delay);
                    let action = Box::new(move |_| drop((function, pause)));
                    let _ = timeline.cleanups.add(Task::after_call(seq, || Ok(()), action));
                }),
            );
            refused.extend(
                timeline
                    .host_functions
                    .add(run)
                    .err()
                    .into_iter()
                    .chain(timeline.wakers.add(tell).err()),
            );
            Ok(())
        })?;
        refused.pop().map_or(Ok(()), |(error, _)| Err(error))
    }
}
