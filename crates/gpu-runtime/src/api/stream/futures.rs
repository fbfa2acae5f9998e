//! Awaiting a stream, an event or a download, with any executor.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytemuck::Pod;
use gpu_core::{Error, ErrorKind, EventKind, MemoryKind, Result};

use crate::memory::HostAccess;
use crate::order::{RecordedEvent, Task, Timeline};
use crate::platform::process;
use crate::platform::sync::Mutex;
use crate::{AsView, Buffer, Event, Stream, View, transfer};

/// A future for the result of work that is already enqueued.
///
/// [`Stream::synchronize_async`], [`Stream::download_async`] and awaiting an [`Event`] each give one. A background
/// thread sleeps until the work has finished and then wakes the task, so the future works with any executor and uses no
/// CPU while it waits.
///
/// Dropping or forgetting it is always safe, and does not cancel the work.
///
/// ```
/// # let stream = gpu_runtime::Device::open_default()?.stream();
/// let buffer = stream.upload(&[1, 2, 3])?;
/// let elements = pollster::block_on(async {
///     stream.record()?.await?;
///     stream.download_async(&buffer).await
/// })?;
/// assert_eq!(elements, [1, 2, 3]);
/// # Ok::<(), gpu_runtime::Error>(())
/// ```
#[must_use = "the work goes on, but its result is lost unless this is awaited"]
pub struct Pending<T>(Arc<Mutex<State<T>>>);

enum State<T> {
    /// The work is unfinished. The waker is that of the last poll, if there has been one.
    Waiting(Option<Waker>),
    Ready(Result<T>),
    /// `poll` has returned the result.
    Taken,
}

/// # Futures
impl Stream {
    /// Returns a future that is ready when the work enqueued on this stream before this call has finished.
    ///
    /// ```
    /// # let stream = gpu_runtime::Device::open_default()?.stream();
    /// let mut buffer = stream.alloc::<u32>(1024)?;
    /// stream.fill(&mut buffer, 7)?;
    /// pollster::block_on(stream.synchronize_async())?;
    /// assert!(stream.is_idle()?);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// The future gives the errors of [`synchronize`](Self::synchronize).
    pub fn synchronize_async(&self) -> Pending<()> {
        let event = self.timeline().record(EventKind::Waking);
        Pending::or_failed(
            event.and_then(|event| Pending::after(self.timeline(), event, || Ok(()))),
        )
    }

    /// Enqueues a download of `src`, and returns a future for the new `Vec`.
    ///
    /// The result is what `src` holds at this point in the stream, so `src` may be overwritten or dropped at once. The
    /// bytes pass through a pinned buffer of the same size, which stays in the pool afterwards.
    ///
    /// ```
    /// # let stream = gpu_runtime::Device::open_default()?.stream();
    /// let mut buffer = stream.upload(&[1, 2, 3])?;
    /// let pending = stream.download_async(&buffer);
    /// stream.fill(&mut buffer, 0)?;
    /// assert_eq!(pollster::block_on(pending)?, [1, 2, 3]);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// The future gives the errors of [`download`](Self::download), and [`OutOfMemory`](ErrorKind::OutOfMemory) if the
    /// pinned buffer cannot be allocated.
    #[doc(alias("cuMemcpyDtoHAsync", "hipMemcpyDtoHAsync"))]
    pub fn download_async<T: Pod + Send>(&self, src: &impl AsView<T>) -> Pending<Vec<T>> {
        Pending::or_failed(self.start_download(src.as_view()))
    }

    fn start_download<T: Pod + Send>(&self, src: View<'_, T>) -> Result<Pending<Vec<T>>> {
        self.device_state().driver.check()?;
        let len = src.len();
        let Some(src) = self.extent_of(src, "the source")? else {
            return Ok(Pending::ready(Ok(vec![T::zeroed(); len])));
        };
        if src.is_in_host_ram() {
            // The host can read this memory directly, so a host function copies it, with no staging buffer.
            let (pending, complete) = Pending::new();
            let mut complete = Some(complete);
            let start = src.host_pointer().expose_provenance();
            self.host_function(Some((src, false)), move |ready| {
                // SAFETY: `read` is called only if `ready` is `Ok`. The host function may then read the extent, which
                // holds `len` elements.
                let read = || unsafe { copy_to_vec(std::ptr::with_exposed_provenance(start), len) };
                if let Some(complete) = complete.take() {
                    complete(ready.and_then(|()| read()));
                }
            })?;
            return Ok(pending);
        }
        let staged = Buffer::<u8>::allocate(&self.state, MemoryKind::Pinned, src.bytes, None)?;
        if let Some(dst) = staged.as_view().region.extent() {
            self.transfers().copy_on_device(dst, src)?;
        }
        Pending::after(self.timeline(), self.timeline().record(EventKind::Waking)?, move || {
            let Some(extent) = staged.as_view().region.extent() else { return Ok(Vec::new()) };
            let _host_access = HostAccess::open(&staged.device().0.driver, extent, false)?;
            // SAFETY: `_host_access` lets the host read the extent, which holds `len` elements.
            unsafe { copy_to_vec(extent.host_pointer(), len) }
        })
    }
}

/// Copies `len` elements into a new `Vec`.
///
/// # Safety
/// `bytes` is valid for reading `len` elements. It need not be aligned.
unsafe fn copy_to_vec<T: Pod>(bytes: *const u8, len: usize) -> Result<Vec<T>> {
    let mut elements = transfer::new_vec::<T>(len)?;
    // SAFETY: the vector has room, and is filled before its length is set. Any bytes are a valid `T`.
    unsafe {
        bytes.copy_to_nonoverlapping(elements.as_mut_ptr().cast(), len * size_of::<T>());
        elements.set_len(len);
    }
    Ok(elements)
}

impl IntoFuture for &Event {
    type Output = Result<()>;
    type IntoFuture = Pending<()>;

    fn into_future(self) -> Pending<()> {
        match self.is_complete() {
            Ok(false) => {
                Pending::or_failed(Pending::after(&self.timeline, self.event.clone(), || Ok(())))
            }
            outcome => Pending::ready(outcome.map(drop)),
        }
    }
}

impl IntoFuture for Event {
    type Output = Result<()>;
    type IntoFuture = Pending<()>;

    fn into_future(self) -> Pending<()> {
        (&self).into_future()
    }
}

impl<T: Send + 'static> Pending<T> {
    fn ready(outcome: Result<T>) -> Self {
        Self(Arc::new(Mutex::new(State::Ready(outcome))))
    }

    /// Turns a failure to enqueue the work into a future that is ready with that error.
    fn or_failed(started: Result<Self>) -> Self {
        started.unwrap_or_else(|error| Self::ready(Err(error)))
    }

    /// Returns a future that is not ready, and the function that completes it.
    fn new() -> (Self, impl FnOnce(Result<T>) + Send + use<T>) {
        let state = Arc::new(Mutex::new(State::Waiting(None)));
        let weak_state = Arc::downgrade(&state);
        let complete = move |outcome| {
            let before = weak_state
                .upgrade()
                .map(|it| std::mem::replace(&mut *it.lock(), State::Ready(outcome)));
            if let Some(State::Waiting(Some(waker))) = before {
                waker.wake();
            }
        };
        (Self(state), complete)
    }

    /// Returns a future for the result of `finish`, which is called once `event` has completed. If the future has been
    /// dropped by then, `finish` is not called.
    fn after(
        timeline: &Arc<Timeline>,
        event: Arc<RecordedEvent>,
        finish: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<Self> {
        let (pending, complete) = Self::new();
        let weak_state = Arc::downgrade(&pending.0);
        let action = Box::new(move |ready: Result<()>| {
            if weak_state.strong_count() > 0 {
                complete(ready.and_then(|()| finish()));
            }
        });
        timeline.wakers.add(Task::after(timeline, event, action)).map_err(|(error, _)| error)?;
        Ok(pending)
    }
}

impl<T> Future for Pending<T> {
    type Output = Result<T>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        process::check()?;
        // Cloning or dropping a waker runs the executor's code, so neither is done under the lock.
        let waiting = State::Waiting(Some(context.waker().clone()));
        let mut state = self.0.lock();
        let next = if matches!(*state, State::Waiting(_)) { waiting } else { State::Taken };
        let before = std::mem::replace(&mut *state, next);
        drop(state);
        match before {
            State::Waiting(_) => Poll::Pending,
            State::Ready(outcome) => Poll::Ready(outcome),
            State::Taken => Poll::Ready(Err(Error::new(
                ErrorKind::InvalidValue,
                "the future has given its result already",
            ))),
        }
    }
}

impl<T> fmt::Debug for Pending<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending").finish_non_exhaustive()
    }
}
