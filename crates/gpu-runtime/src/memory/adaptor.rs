//! The hook through which a user watches or limits a device's buffers. The stock adaptors are in `api/adaptors`.

use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use gpu_core::{MemoryKind, Result};

/// Watches or limits a device's buffers. Its methods may be called from any thread. It does not see empty buffers,
/// registered or adopted memory, or the runtime's own temporary memory.
///
/// Each request that it admits is later either `abandoned`, or `allocated` and then `freed`.
#[allow(unused_variables, reason = "the names document the provided methods")]
pub trait Adaptor: Send + Sync + 'static {
    /// Called before the buffer is allocated.
    ///
    /// # Errors
    /// An error refuses the request, and the allocation returns it.
    fn admit(&self, request: &Request) -> Result<()> {
        Ok(())
    }

    /// Called if a later adaptor or the pool refuses a request that this adaptor admitted.
    fn abandoned(&self, request: &Request) {}

    /// Called once the buffer has been allocated.
    fn allocated(&self, request: &Request) {}

    /// Called as the buffer is dropped, so it must not panic.
    fn freed(&self, request: &Request) {}
}

/// One request for a buffer, as an [`Adaptor`] sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    id: u64,
    kind: MemoryKind,
    bytes: usize,
    stream: u64,
    call_site: &'static Location<'static>,
}

impl Request {
    pub(crate) fn new(
        kind: MemoryKind,
        bytes: usize,
        stream: u64,
        call_site: &'static Location<'static>,
    ) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        Self { id: NEXT_ID.fetch_add(1, Relaxed), kind, bytes, stream, call_site }
    }

    /// A number that no other request of this process has.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// The kind of memory.
    pub fn kind(&self) -> MemoryKind {
        self.kind
    }

    /// The size in bytes, before the pool rounds it up.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// A number that identifies the stream that made the request.
    pub fn stream(&self) -> u64 {
        self.stream
    }

    /// The line of the program that made the request.
    pub fn call_site(&self) -> &'static Location<'static> {
        self.call_site
    }
}

/// A device's adaptors, in the order that they were added.
#[derive(Default)]
pub(crate) struct AdaptorStack(pub(crate) Vec<Arc<dyn Adaptor>>);

impl AdaptorStack {
    /// Asks each adaptor to admit the request, calls `allocate`, and tells the adaptors how that ended.
    pub(crate) fn allocate<T>(
        &self,
        request: &Request,
        allocate: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        /// Calls `abandoned` on the adaptors that admitted the request, if it ends in an error or a panic.
        struct Admitted<'a>(&'a [Arc<dyn Adaptor>], &'a Request);
        impl Drop for Admitted<'_> {
            fn drop(&mut self) {
                self.0.iter().for_each(|adaptor| adaptor.abandoned(self.1));
            }
        }

        let mut admitted = Admitted(&[], request);
        for (index, adaptor) in self.0.iter().enumerate() {
            adaptor.admit(request)?;
            admitted.0 = &self.0[..=index];
        }
        let allocation = allocate()?;
        admitted.0 = &[];
        self.0.iter().for_each(|adaptor| adaptor.allocated(request));
        Ok(allocation)
    }

    pub(crate) fn freed(&self, request: &Request) {
        self.0.iter().for_each(|adaptor| adaptor.freed(request));
    }
}
