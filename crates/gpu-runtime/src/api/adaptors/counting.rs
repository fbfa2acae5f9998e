//! The adaptors that count bytes.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use gpu_core::{Error, ErrorKind, Result};

use super::{Adaptor, Request};

/// Counts buffers of every kind. What the pool has reserved for them, and its largest free block, are in
/// [`Device::pool_stats`](crate::Device::pool_stats).
#[derive(Debug, Default)]
pub struct Statistics {
    used: AtomicUsize,
    peak: AtomicUsize,
    allocations: AtomicUsize,
}

/// Refuses a buffer that would take the bytes in live ones past a limit. Several devices may share one.
#[derive(Debug)]
pub struct Limit {
    bytes: usize,
    used: AtomicUsize,
}

impl Statistics {
    /// Bytes in live buffers.
    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// The most that has been.
    pub fn peak(&self) -> usize {
        self.peak.load(Relaxed)
    }

    /// How many buffers there have been.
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
    /// A limit of `bytes`.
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
