//! Adaptors, which see every buffer of a device come and go. Each has one concern, and they stack.
//!
//! They sit above the pool. To replace the memory beneath it, see
//! [`DeviceBuilder::allocator`](crate::DeviceBuilder::allocator).
//!
//! ```
//! use std::sync::Arc;
//! use gpu_runtime::adaptors::{Limit, Statistics};
//!
//! let statistics = Arc::new(Statistics::default());
//! let device = gpu_runtime::Device::builder().adaptor(statistics.clone()).adaptor(Arc::new(Limit::new(1000))).open()?;
//!
//! drop(device.stream().alloc::<u8>(600)?);
//! assert!(device.stream().alloc::<u8>(1001).is_err());
//! assert_eq!((statistics.used(), statistics.peak()), (0, 600));
//! # Ok::<(), gpu_runtime::Error>(())
//! ```

mod counting;
mod leaks;
mod log;

use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use gpu_core::{MemoryKind, Result};

pub use self::counting::{Limit, Statistics};
pub use self::leaks::LeakTracker;
#[cfg(fuzzing)]
pub(crate) use self::log::parse;
pub use self::log::{AllocationLog, Replay, replay};

/// Watches or limits a device's buffers, from any thread. It does not see empty buffers, registered
/// memory, or the runtime's own scratch.
///
/// Each request that it admits is later either `abandoned`, or `allocated` and then `freed`.
#[allow(unused_variables, reason = "the names document the provided methods")]
pub trait Adaptor: Send + Sync + 'static {
    /// Comes first. An error refuses the request.
    fn admit(&self, request: &Request) -> Result<()> {
        Ok(())
    }

    /// A later adaptor or the pool has refused the request.
    fn abandoned(&self, request: &Request) {}

    /// The buffer exists.
    fn allocated(&self, request: &Request) {}

    /// The buffer is being dropped, so this must not panic.
    fn freed(&self, request: &Request) {}
}

/// A buffer that was asked for.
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

    /// Its size, before any rounding.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// A number that stands for the stream that asked.
    pub fn stream(&self) -> u64 {
        self.stream
    }

    /// Where in the program it was asked for.
    pub fn call_site(&self) -> &'static Location<'static> {
        self.call_site
    }
}

/// A device's adaptors, in the order that they were added.
#[derive(Default)]
pub(crate) struct Stack(pub(crate) Vec<Arc<dyn Adaptor>>);

impl Stack {
    pub(crate) fn around<T>(
        &self,
        request: &Request,
        allocate: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        /// Tells those that admitted the request, if it ends in an error or a panic.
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
