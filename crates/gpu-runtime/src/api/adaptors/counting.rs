//! The adaptors that count bytes.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use gpu_core::{Error, ErrorKind, Result};

use super::{Adaptor, Request};

/// Counts a device's buffers and their bytes, over all kinds of memory.
///
/// The sizes are those that were requested. [`Device::pool_stats`](crate::Device::pool_stats) gives the memory that the
/// pool has reserved, and its largest free block.
///
/// ```
/// use std::sync::Arc;
/// use gpu_runtime::{Device, adaptors::Statistics};
///
/// let statistics = Arc::new(Statistics::default());
/// let stream = Device::builder().adaptor(statistics.clone()).open()?.stream();
///
/// let _live = stream.alloc::<f32>(100)?;
/// drop(stream.alloc::<u8>(50)?);
/// assert_eq!(statistics.used(), 400);
/// assert_eq!(statistics.peak(), 450);
/// assert_eq!(statistics.allocations(), 2);
/// # Ok::<(), gpu_runtime::Error>(())
/// ```
#[doc(alias("statistics_resource_adaptor"))]
#[derive(Debug, Default)]
pub struct Statistics {
    used: AtomicUsize,
    peak: AtomicUsize,
    allocations: AtomicUsize,
}

/// Limits the total size of live buffers. An allocation that would exceed the limit fails with
/// [`OutOfMemory`](crate::ErrorKind::OutOfMemory).
///
/// Several devices may share one `Limit`, which then applies to their sum.
///
/// ```
/// use std::sync::Arc;
/// use gpu_runtime::{Device, ErrorKind, adaptors::Limit};
///
/// let stream = Device::builder().adaptor(Arc::new(Limit::new(1000))).open()?.stream();
///
/// let first = stream.alloc::<u8>(600)?;
/// assert_eq!(stream.alloc::<u8>(600).unwrap_err().kind(), ErrorKind::OutOfMemory);
/// drop(first);
/// assert!(stream.alloc::<u8>(600).is_ok());
/// # Ok::<(), gpu_runtime::Error>(())
/// ```
#[doc(alias("limiting_resource_adaptor"))]
#[derive(Debug)]
pub struct Limit {
    bytes: usize,
    used: AtomicUsize,
}

impl Statistics {
    /// Returns the total size of the live buffers, in bytes.
    #[doc(alias("memory_allocated"))]
    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// Returns the highest value that [`used`](Self::used) has reached.
    #[doc(alias("max_memory_allocated"))]
    pub fn peak(&self) -> usize {
        self.peak.load(Relaxed)
    }

    /// Returns the number of buffers allocated so far, including those that have been dropped.
    pub fn allocations(&self) -> usize {
        self.allocations.load(Relaxed)
    }
}

impl Adaptor for Statistics {
    fn allocated(&self, request: &Request) {
        self.allocations.fetch_add(1, Relaxed);
        self.peak
            .fetch_max(self.used.fetch_add(request.bytes(), Relaxed) + request.bytes(), Relaxed);
    }

    fn freed(&self, request: &Request) {
        self.used.fetch_sub(request.bytes(), Relaxed);
    }
}

impl Limit {
    /// Creates a limit of `bytes`.
    pub fn new(bytes: usize) -> Self {
        Self { bytes, used: AtomicUsize::new(0) }
    }
}

impl Adaptor for Limit {
    fn admit(&self, request: &Request) -> Result<()> {
        let add =
            |used: usize| used.checked_add(request.bytes()).filter(|&total| total <= self.bytes);
        self.used.try_update(Relaxed, Relaxed, add).map(drop).map_err(|used| {
            let message = format!(
                "{} bytes asked for, with {used} in use and a limit of {}",
                request.bytes(),
                self.bytes
            );
            Error::new(ErrorKind::OutOfMemory, message)
        })
    }

    fn abandoned(&self, request: &Request) {
        self.freed(request);
    }

    fn freed(&self, request: &Request) {
        self.used.fetch_sub(request.bytes(), Relaxed);
    }
}
