//! Awaiting a stream, an event or a download, under any executor.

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

/// The result of work that is already queued. A sleeping thread wakes the task, so it needs no particular
/// executor, and uses no CPU meanwhile.
///
/// Dropping or forgetting it is always safe, and does not cancel the work.
#[must_use = "the work goes on, but its result is lost unless this is awaited"]
pub struct Pending<T>(Arc<Mutex<State<T>>>);

enum State<T> {
    Waiting(Option<Waker>),
    Ready(Result<T>),
    Taken,
}

/// # Futures
impl Stream {
    /// [`synchronize`](Self::synchronize) as a future: it is ready when the work before this call has finished.
    pub fn synchronize_async(&self) -> Pending<()> {
        let event = self.timeline().record(EventKind::Waking);
        Pending::or_failed(
            event.and_then(|event| Pending::after(self.timeline(), event, || Ok(()))),
        )
    }

    /// [`download`](Self::download) as a future. It gives what `src` holds at this point of the stream, so `src` may be
    /// changed or dropped at once. The bytes pass through pinned memory of their size, which the pool keeps.
    ///
    /// ```
    /// let stream = gpu_runtime::Device::open_default()?.stream();
    /// let pending = stream.download_async(&stream.upload(&[1, 2, 3])?);
    /// assert_eq!(pollster::block_on(pending)?, [1, 2, 3]);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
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
            let (pending, complete) = Pending::new();
            let (mut complete, start) = (Some(complete), src.host_pointer().expose_provenance());
            self.host_function(Some((src, false)), move |ready| {
                // SAFETY: a host function has the memory to read while it runs.
                let read = || unsafe { to_vec(std::ptr::with_exposed_provenance(start), len) };
                complete
                    .take()
                    .into_iter()
                    .for_each(|complete| complete(ready.clone().and_then(|()| read())));
            })?;
            return Ok(pending);
        }
        let staged = Buffer::<u8>::allocate(&self.state, MemoryKind::Pinned, src.bytes, None)?;
        staged
            .as_view()
            .region
            .extent()
            .map_or(Ok(()), |dst| self.transfers().copy_on_device(dst, src))?;
        Pending::after(self.timeline(), self.timeline().record(EventKind::Waking)?, move || {
            let Some(extent) = staged.as_view().region.extent() else { return Ok(Vec::new()) };
            let _open = HostAccess::open(&staged.device().0.driver, extent, false)?;
            // SAFETY: the host has the extent open, and it holds `len` elements' bytes.
            unsafe { to_vec(extent.host_pointer(), len) }
        })
    }
}

/// # Safety
/// `bytes` may be read for `len` elements.
unsafe fn to_vec<T: Pod>(bytes: *const u8, len: usize) -> Result<Vec<T>> {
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

    fn or_failed(started: Result<Self>) -> Self {
        started.unwrap_or_else(|error| Self::ready(Err(error)))
    }

    /// One that waits, and the call that completes it.
    fn new() -> (Self, impl FnOnce(Result<T>) + Send + use<T>) {
        let state = Arc::new(Mutex::new(State::Waiting(None)));
        let theirs = Arc::downgrade(&state);
        let complete = move |outcome| {
            let before = theirs
                .upgrade()
                .map(|it| std::mem::replace(&mut *it.lock(), State::Ready(outcome)));
            if let Some(State::Waiting(Some(waker))) = before {
                waker.wake();
            }
        };
        (Self(state), complete)
    }

    /// Gives what `finish` does once the event has completed, unless no one is waiting by then.
    fn after(
        timeline: &Arc<Timeline>,
        event: Arc<RecordedEvent>,
        finish: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<Self> {
        let (pending, complete) = Self::new();
        let wanted = Arc::downgrade(&pending.0);
        let action = Box::new(move |ready: Result<()>| {
            if wanted.strong_count() > 0 {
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
        let (waiting, mut state) = (State::Waiting(Some(context.waker().clone())), self.0.lock());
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
