//! Recording another library's work by stream capture, and what that library keeps with the graph.

use std::any::Any;
use std::sync::Arc;

use gpu_core::{ErrorKind, Priority, QueueHandle, Result};

use super::native::NativeGraph;
use crate::api::foreign::LibraryCall;
use crate::driver::{Driver, capture};
use crate::platform::sync::Mutex;
use crate::state::Locals;

/// What the foreign steps of one graph share. Each replay keeps it alive until it has finished, so it must not keep the
/// device open.
pub(crate) struct LibraryContext {
    driver: Arc<Driver>,
    locals: Locals,
    /// The private stream for captures, once there has been one. It outlives them, since a handle may still refer to it.
    queue: Mutex<Option<QueueHandle>>,
}

/// A library's work as a graph of the driver's.
pub(super) struct Captured {
    pub(super) graph: Arc<NativeGraph>,
    /// Whether it can be one node of a larger graph.
    pub(super) can_nest: bool,
}

impl LibraryContext {
    pub(super) fn new(driver: &Arc<Driver>) -> Self {
        Self { driver: driver.clone(), locals: Locals::default(), queue: Mutex::new(None) }
    }

    pub(crate) fn local<T: Any + Send + Sync>(
        &self,
        create: impl FnOnce() -> Result<T>,
    ) -> Result<Arc<T>> {
        self.locals.get_or_create(&self.driver, create)
    }

    /// Calls the library, and returns the work that it has enqueued. It returns `None`, and does not call the library,
    /// if the backend has no stream capture.
    pub(super) fn capture(&self, call: &LibraryCall) -> Result<Option<Captured>> {
        let driver = &self.driver;
        let queue = self.queue()?;
        capture::during(|| {
            // SAFETY: the queue is private, and only one thread at a time captures.
            match driver.call(|context| unsafe { context.begin_capture(queue) }) {
                Err(error) if error.kind() == ErrorKind::Unsupported => return Ok(None),
                begun => begun?,
            }
            let mut open = OpenCapture { driver, queue: Some(queue) };
            // SAFETY: the queue is live.
            let raw = driver.call(|context| Ok(unsafe { context.raw_queue(queue) }))?;
            driver.with_device_current(|| call.call(raw.unwrap_or(0) as _))?;
            open.end()
        })
    }

    fn queue(&self) -> Result<QueueHandle> {
        let mut queue = self.queue.lock();
        let create = || self.driver.call(|context| context.create_queue(Priority::Normal));
        queue.map_or_else(create, Ok).inspect(|created| *queue = Some(*created))
    }
}

impl Drop for LibraryContext {
    fn drop(&mut self) {
        self.locals.clear(&self.driver, || Ok(()));
        if let Some(queue) = self.queue.get_mut().take() {
            // SAFETY: the handle is not used again.
            self.driver.release(|context| unsafe { context.release_queue(queue) });
        }
    }
}

/// A capture that has begun. Dropping it, after an error or a panic, ends the capture and discards its work.
struct OpenCapture<'a> {
    driver: &'a Arc<Driver>,
    /// It is `None` once the capture has ended.
    queue: Option<QueueHandle>,
}

impl OpenCapture<'_> {
    fn end(&mut self) -> Result<Option<Captured>> {
        let Some(queue) = self.queue.take() else { return Ok(None) };
        // SAFETY: this thread began the capture, and the new graph is live and has no other owner.
        self.driver.call(|context| unsafe {
            let handle = context.end_capture(queue)?;
            let can_nest = context.can_nest_graph(handle);
            Ok(Some(Captured { graph: NativeGraph::new(self.driver, handle), can_nest }))
        })
    }
}

impl Drop for OpenCapture<'_> {
    fn drop(&mut self) {
        // The caller already has the error that cut the capture short.
        let _ = self.end();
    }
}
