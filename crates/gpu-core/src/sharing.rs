//! Memory that the host or another device reaches too.

use crate::{Error, Memory, Properties, QueueHandle, Result, Span};

/// One side of managed memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Location {
    /// The host's RAM.
    Host,
    /// The device's memory.
    Device,
}

/// How managed memory will be used. It changes only speed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Advice {
    /// It is seldom written, so each side may keep a copy.
    ReadMostly,
    /// It should stay on one side, even when the other uses it.
    Prefer(Location),
    /// Takes back earlier advice.
    Reset,
}

/// The optional calls for sharing memory. [`Properties`] says which of them a device has.
///
/// # Safety
/// Between `map` and `unmap`, the host may use the span in place, and sees what finished commands wrote.
/// A registered range can be copied as pinned memory can. So can a peer's memory, once that is enabled.
#[allow(unused_variables, reason = "the names document the provided methods")]
pub unsafe trait Sharing: Send + Sync + 'static {
    /// Opens managed memory to the host, and blocks until that is done. Most devices need nothing.
    ///
    /// # Safety
    /// No unfinished command uses the span, and none is enqueued until it is unmapped.
    unsafe fn map(&self, span: Span<'_>, write: bool) -> Result<()> {
        Ok(())
    }

    /// Undoes one [`map`](Self::map), and blocks until that is done.
    ///
    /// # Safety
    /// The span is mapped, and the host no longer uses that mapping.
    unsafe fn unmap(&self, span: Span<'_>) -> Result<()> {
        Ok(())
    }

    /// Pins memory that the process already has.
    ///
    /// # Safety
    /// The range stays allocated until it is unregistered.
    unsafe fn register(&self, start: *mut u8, bytes: usize) -> Result<Memory> {
        Err(Error::unsupported("register host memory"))
    }

    /// Undoes [`register`](Self::register).
    ///
    /// # Safety
    /// `memory` came from it, and no unfinished command uses it.
    unsafe fn unregister(&self, memory: Memory) -> Result<()> {
        Ok(())
    }

    /// Enqueues moving managed memory to one side.
    ///
    /// # Safety
    /// The span is managed memory, and stays valid until the move has finished.
    unsafe fn prefetch(&self, queue: QueueHandle, span: Span<'_>, to: Location) -> Result<()> {
        Err(Error::unsupported("prefetch managed memory"))
    }

    /// Tells the driver how managed memory will be used.
    ///
    /// # Safety
    /// The span is managed memory.
    unsafe fn advise(&self, span: Span<'_>, advice: Advice) -> Result<()> {
        Err(Error::unsupported("take advice on managed memory"))
    }

    /// Lets this device's queues copy from the memory of `peer`, a device of the same backend, and tells
    /// whether they now can.
    fn enable_peer(&self, peer: &Properties) -> Result<bool> {
        Ok(false)
    }
}
