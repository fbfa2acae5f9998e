//! The user's functions, run on the host in a stream's order.

use std::panic::{AssertUnwindSafe, catch_unwind};

use bytemuck::Pod;
use gpu_core::{Error, ErrorKind, EventKind, Result};

use super::Pause;
use crate::buffer::{HostAccess, Kept, needs_map};
use crate::order::{Action, Job, Marker, Work};
use crate::{SharedBuffer, Stream};

impl Stream {
    /// Calls `callback` once the work so far has finished or failed. The stream does not wait for it, so it may
    /// use the device freely. A stream's callbacks and host functions run in order, on one thread.
    pub fn on_complete(&self, callback: impl FnOnce(Result<()>) + Send + 'static) -> Result<()> {
        self.watch(Work::default(), false, |_| Box::new(callback))
    }

    /// Calls `function` once, after the work so far and before any later work on this stream. It is not called
    /// if the device has failed, and a panic in it goes to [`Device::take_error`](crate::Device::take_error).
    ///
    /// The stream is paused meanwhile, so the function must not use or wait for the device. What it captures is
    /// dropped only after the stream has gone on, which is why it is `FnMut`. Where streams
    /// [cannot be paused](crate::DeviceInfo::can_pause_streams), this call waits and runs it.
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
        self.core().driver.check()?;
        let len = buffer.len();
        let Some(extent) = self.own(buffer.as_view(), "the buffer")? else {
            return self.run_on_host(move || function(&mut vec![T::zeroed(); len]));
        };
        extent.host_elements::<T>()?;
        let kept = Kept::new(extent);
        self.host_function(Some((kept.clone(), true)), move |ready| {
            if ready.is_ok() {
                // SAFETY: the elements are aligned, and a host function has them to itself while it runs.
                function(unsafe {
                    std::slice::from_raw_parts_mut(kept.extent().host_pointer().cast(), len)
                });
            }
        })
    }

    /// `memory` comes with whether it is written. If `function` is told `Ok`, it may use that in place.
    pub(super) fn host_function(
        &self,
        memory: Option<(Kept, bool)>,
        mut function: impl FnMut(Result<()>) + Send + 'static,
    ) -> Result<()> {
        let driver = self.core().driver.clone();
        let mapped = memory.clone().filter(|(kept, _)| needs_map(&driver, kept.extent()));
        let access =
            memory.as_ref().map(|(kept, write)| kept.extent().access(*write || mapped.is_some()));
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
                .as_ref()
                .map(|(kept, write)| HostAccess::open(&driver, kept.extent(), *write))
                .transpose()?;
            call(Ok(()));
            return Ok(());
        }
        self.watch(Work { accesses: access.as_slice(), ..Work::default() }, true, |pause| {
            Box::new(move |ready| {
                let span = mapped.as_ref().map(|(kept, write)| (kept.extent().span(), *write));
                // SAFETY: the stream is paused behind all earlier work on the span, and later work waits for it.
                let map =
                    |(span, write)| driver.call(|context| unsafe { context.map(span, write) });
                let ready = ready.and_then(|()| span.map_or(Ok(()), map));
                call(ready.clone());
                if let Some((span, _)) = span.filter(|_| ready.is_ok()) {
                    // SAFETY: this undoes the mapping above.
                    driver.release(|context| unsafe { context.unmap(span) });
                }
                ready.unwrap_or_else(|error| driver.defer(error));
                drop(pause);
            })
        })
    }

    /// Submits `work` as a point at which the callbacks' thread runs an action, with the stream paused there if
    /// `pausing`. The job is queued under the submit lock, so that jobs are in the stream's order.
    fn watch(
        &self,
        work: Work<'_>,
        pausing: bool,
        action: impl FnOnce(Option<Pause>) -> Action,
    ) -> Result<()> {
        let timeline = self.timeline();
        // Out here, since what a callback captures must not be dropped under the lock.
        let (mut action, mut refused) = (Some(action), None);
        timeline.submit(work, |context, queue| {
            // Unless it pauses, the event is itself this operation.
            let seq = timeline.tail().seq + u64::from(!pausing);
            // SAFETY: `self` keeps the queue open.
            let (marker, resume) = unsafe {
                let marker = Marker::record(&self.core().driver, queue, seq, EventKind::Waking)?;
                (marker, pausing.then(|| context.pause(queue)).transpose()?)
            };
            let pause = resume.map(|resume| Pause { resume: Some(resume), stream: self.clone() });
            let job = action.take().map(|action| Job {
                timeline: timeline.clone(),
                marker,
                action: action(pause),
            });
            refused = job.and_then(|job| timeline.callbacks.add(job).err());
            Ok(())
        })?;
        refused.map_or(Ok(()), |(error, _)| Err(error))
    }
}
