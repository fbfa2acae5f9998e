//! The driver's own handles, out to other libraries and in from them.

use crate::{Error, Memory, Properties, QueueHandle, Result};

/// Memory as a driver's own calls take it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RawMemory {
    /// A device pointer, an SVM pointer, or on the host backend any pointer.
    Address(u64),
    /// A `cl_mem`, and a number of bytes into it.
    ClMem(usize, usize),
}

/// The optional calls for working beside another library on the same device.
///
/// # Safety
/// Handles that it gives are the driver's own for this device. Adopted queues and memory meet the conditions
/// of [`Queues`](crate::Queues) and [`Allocator`](crate::Allocator), save that they are never released or freed.
/// What [`describe_device`](Self::describe_device) says is true.
#[allow(unused_variables, reason = "the names document the provided methods")]
pub unsafe trait Interop: Send + Sync + 'static {
    /// The name of the backend that made this context, and what the device can do, as the driver tells.
    ///
    /// [`Backend`](crate::Backend) is a safe trait, so a wrapper may report others. Where memory safety depends on them,
    /// the runtime believes these instead. With `None` it has to believe the `Backend`.
    fn describe_device(&self) -> Result<Option<(&'static str, Properties)>> {
        Ok(None)
    }

    /// The driver's context, or zero if it has none.
    fn raw_context(&self) -> usize {
        0
    }

    /// The driver's name for the device.
    fn raw_device(&self) -> usize {
        0
    }

    /// The driver's stream or queue; or nothing, if no other library can put work on it.
    ///
    /// # Safety
    /// The handle is live.
    unsafe fn raw_queue(&self, queue: QueueHandle) -> Option<usize> {
        None
    }

    /// The queue that a library uses if it is given none.
    fn default_queue(&self) -> Option<QueueHandle> {
        None
    }

    /// A `cl_mem` over all of `memory`, which lives as long as that, and the offset in it at which `memory` starts.
    ///
    /// # Safety
    /// The memory is live, and kernels can reach it.
    unsafe fn buffer_object(&self, memory: &Memory) -> Result<Option<(usize, usize)>> {
        Ok(None)
    }

    /// Makes the device current on this thread, and returns what `unbind` needs.
    fn bind(&self) -> Result<usize> {
        Ok(0)
    }

    /// Undoes [`bind`](Self::bind), and reports a failure that the driver has kept for the thread since then.
    ///
    /// # Safety
    /// `bound` came from a `bind` on this thread that has not been undone.
    unsafe fn unbind(&self, bound: usize) -> Result<()> {
        Ok(())
    }

    /// Blocks until the work of every library on the device has finished, where the driver can tell.
    fn wait_for_device(&self) -> Result<()> {
        Ok(())
    }

    /// Takes another library's stream or queue as one of this device's.
    ///
    /// # Safety
    /// `raw` is a stream or a queue of this driver, and lives until it is disowned.
    unsafe fn adopt_queue(&self, raw: usize) -> Result<QueueHandle> {
        Err(Error::unsupported("adopt a stream"))
    }

    /// Whether all the work on an adopted queue has finished, the other library's too.
    ///
    /// # Safety
    /// The handle is live.
    unsafe fn is_queue_idle(&self, queue: QueueHandle) -> Result<bool> {
        Err(Error::unsupported("ask an adopted stream whether it is idle"))
    }

    /// Undoes [`adopt_queue`](Self::adopt_queue).
    ///
    /// # Safety
    /// The handle came from it, and is not used again.
    unsafe fn disown_queue(&self, queue: QueueHandle) -> Result<()> {
        Ok(())
    }

    /// Describes device memory that ends with the `bytes` at `raw`, and starts on [`Memory::ALIGNMENT`].
    ///
    /// # Safety
    /// `raw` is memory of this driver.
    unsafe fn adopt_memory(&self, raw: RawMemory, bytes: usize) -> Result<Memory> {
        match raw {
            RawMemory::Address(address) => Ok(Memory::ending_with(address as usize, bytes)),
            RawMemory::ClMem(..) => Err(Error::unsupported("adopt a cl_mem")),
        }
    }
}
