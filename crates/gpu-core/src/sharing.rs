//! Memory that the device shares with the host or with another device.

use crate::{Error, Memory, Properties, QueueHandle, Result, Span};

/// Where managed memory should reside.
#[doc(alias = "cudaMemLocation")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Location {
    /// The host's RAM.
    Host,
    /// The device's memory.
    Device,
}

/// A hint about how managed memory will be used. It affects only performance.
#[doc(alias("cudaMemoryAdvise", "hipMemoryAdvise"))]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Advice {
    /// The memory is rarely written, so the host and the device may each keep a copy.
    ReadMostly,
    /// The memory should stay in one location, even when the other side accesses it.
    Prefer(Location),
    /// Clears earlier advice.
    Reset,
}

/// Optional calls for sharing memory. Every method has a default, and [`Properties`] says which ones a device supports.
///
/// # Safety
/// - Between `map` and `unmap`, the host must be able to access the span directly, and must see the writes of finished
///   commands.
/// - Queues must be able to copy a registered range as they copy pinned memory, and to copy from a peer's memory once
///   `enable_peer` has returned true.
#[allow(unused_variables, reason = "the names document the provided methods")]
pub unsafe trait Sharing: Send + Sync + 'static {
    /// Maps managed memory for host access, and blocks until that is done. Most devices need no mapping.
    ///
    /// # Safety
    /// No unfinished command uses the span, and no command that uses it is enqueued until it is unmapped.
    #[doc(alias = "clEnqueueSVMMap")]
    unsafe fn map(&self, span: Span<'_>, write: bool) -> Result<()> {
        Ok(())
    }

    /// Undoes one [`map`](Self::map), and blocks until that is done.
    ///
    /// # Safety
    /// The span is mapped, and the host does not use that mapping again.
    unsafe fn unmap(&self, span: Span<'_>) -> Result<()> {
        Ok(())
    }

    /// Page-locks a range of host memory that the process has already allocated.
    ///
    /// # Errors
    /// [`Unsupported`](crate::ErrorKind::Unsupported) by default. Leave [`Properties::can_register`] false in that
    /// case.
    ///
    /// # Safety
    /// The range stays allocated until it is unregistered.
    #[doc(alias("cudaHostRegister", "hipHostRegister"))]
    unsafe fn register(&self, start: *mut u8, bytes: usize) -> Result<Memory> {
        Err(Error::unsupported("register host memory"))
    }

    /// Undoes [`register`](Self::register).
    ///
    /// # Safety
    /// `memory` came from `register`, and no unfinished command uses it.
    unsafe fn unregister(&self, memory: Memory) -> Result<()> {
        Ok(())
    }

    /// Enqueues a migration of managed memory to the host or to the device.
    ///
    /// # Safety
    /// The span is managed memory, and stays valid until the migration has finished.
    #[doc(alias("cudaMemPrefetchAsync", "hipMemPrefetchAsync"))]
    unsafe fn prefetch(&self, queue: QueueHandle, span: Span<'_>, to: Location) -> Result<()> {
        Err(Error::unsupported("prefetch managed memory"))
    }

    /// Tells the driver how managed memory will be used.
    ///
    /// # Safety
    /// The span is managed memory.
    #[doc(alias("cudaMemAdvise", "hipMemAdvise"))]
    unsafe fn advise(&self, span: Span<'_>, advice: Advice) -> Result<()> {
        Err(Error::unsupported("take advice on managed memory"))
    }

    /// Tries to let this device's queues copy from the memory of `peer`, a device of the same backend. Returns whether
    /// they can.
    #[doc(alias("cudaDeviceEnablePeerAccess", "hipDeviceEnablePeerAccess"))]
    fn enable_peer(&self, peer: &Properties) -> Result<bool> {
        Ok(false)
    }
}
