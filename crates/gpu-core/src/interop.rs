//! Exchanging raw driver handles with other libraries.

use crate::{Error, KernelHandle, Memory, Priority, Properties, QueueHandle, Result};

/// A reference to memory in the form that the driver's own API takes.
#[doc(alias("CUdeviceptr", "hipDeviceptr_t", "cl_mem"))]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RawMemory {
    /// A device pointer, an SVM pointer, or on the host backend any pointer.
    Address(u64),
    /// A `cl_mem` and a byte offset into it.
    ClMem(usize, usize),
}

/// Optional calls for sharing a device with another library. Every method has a default.
///
/// # Safety
/// - The raw handles that the methods return must be the driver's own handles for this device.
/// - Adopted queues and memory must meet the conditions of [`Queues`](crate::Queues) and
///   [`Allocator`](crate::Allocator), except that the runtime never releases or frees them.
/// - [`describe_device`](Self::describe_device) and [`find_memory`](Self::find_memory) must be accurate.
/// - A blocking queue must be ordered with the default queue as [`create_blocking_queue`](Self::create_blocking_queue)
///   says.
#[allow(unused_variables, reason = "the names document the provided methods")]
pub unsafe trait Interop: Send + Sync + 'static {
    /// Returns the name of the backend that created this context, and the properties that the driver reports.
    ///
    /// [`Backend`](crate::Backend) is a safe trait, so a wrapper can report a different name or different properties.
    /// Where memory safety depends on them, the runtime uses this method's result instead. If the result is `None`, it
    /// has to trust the `Backend`.
    fn describe_device(&self) -> Result<Option<(&'static str, Properties)>> {
        Ok(None)
    }

    /// Returns the driver's context handle, or zero if the driver has no contexts.
    fn raw_context(&self) -> usize {
        0
    }

    /// Returns the driver's handle or ordinal for the device.
    fn raw_device(&self) -> usize {
        0
    }

    /// Returns the driver's stream or queue handle, or `None` if other libraries cannot enqueue work on it.
    ///
    /// # Safety
    /// The handle is live.
    unsafe fn raw_queue(&self, queue: QueueHandle) -> Option<usize> {
        None
    }

    /// Returns the driver's handle for a kernel, or `None` if it has none.
    ///
    /// # Safety
    /// The kernel is live.
    unsafe fn raw_kernel(&self, kernel: KernelHandle) -> Option<usize> {
        None
    }

    /// Returns the queue that a library uses when it is given none, such as CUDA's null stream.
    fn default_queue(&self) -> Option<QueueHandle> {
        None
    }

    /// Creates a queue that the driver orders with the [default queue](Self::default_queue): a command or an event on
    /// either one waits for the work that is already on the other. Returns `None` if the driver has no such queues.
    ///
    /// [`Queues::release_queue`](crate::Queues::release_queue) releases it.
    #[doc(alias("cudaStreamCreate", "hipStreamCreate"))]
    fn create_blocking_queue(&self, priority: Priority) -> Result<Option<QueueHandle>> {
        Ok(None)
    }

    /// Returns a `cl_mem` that covers all of `memory`, and the offset at which `memory` starts in it. The `cl_mem`
    /// stays valid as long as `memory` does.
    ///
    /// # Safety
    /// The memory is live, and kernels can access it.
    unsafe fn buffer_object(&self, memory: &Memory) -> Result<Option<(usize, usize)>> {
        Ok(None)
    }

    /// Makes the device current on this thread. Returns a value from which `unbind` restores the previous state.
    /// That value is zero if the thread had chosen no device.
    fn bind(&self) -> Result<usize> {
        Ok(0)
    }

    /// Undoes [`bind`](Self::bind).
    ///
    /// # Errors
    /// If the driver keeps a last error for each thread, returns the error that it has recorded since `bind`.
    ///
    /// # Safety
    /// `bound` came from a `bind` on this thread that has not been undone.
    unsafe fn unbind(&self, bound: usize) -> Result<()> {
        Ok(())
    }

    /// Blocks until all work on the device has finished, including other libraries' work, if the driver can do that.
    #[doc(alias("cudaDeviceSynchronize", "hipDeviceSynchronize"))]
    fn wait_for_device(&self) -> Result<()> {
        Ok(())
    }

    /// Wraps another library's stream or queue so that it can be used as a queue of this device.
    ///
    /// # Errors
    /// - [`WrongDevice`](crate::ErrorKind::WrongDevice) if the queue belongs to another context.
    /// - [`InvalidValue`](crate::ErrorKind::InvalidValue) if it is not a single in-order queue.
    /// - [`Unsupported`](crate::ErrorKind::Unsupported) by default.
    ///
    /// # Safety
    /// `raw` is a stream or a queue of this driver, and stays valid until `disown_queue` is called.
    unsafe fn adopt_queue(&self, raw: usize) -> Result<QueueHandle> {
        Err(Error::unsupported("adopt a stream"))
    }

    /// Like [`adopt_queue`](Self::adopt_queue), for a queue that only the calling thread will use. So `raw` may be a
    /// handle that means a different stream on each thread.
    ///
    /// # Safety
    /// As for `adopt_queue`.
    #[doc(hidden)]
    unsafe fn adopt_queue_on_this_thread(&self, raw: usize) -> Result<QueueHandle> {
        // SAFETY: passed on to the caller.
        unsafe { self.adopt_queue(raw) }
    }

    /// Returns whether all work on an adopted queue has finished, including the other library's work.
    ///
    /// # Safety
    /// The handle is live.
    unsafe fn is_queue_idle(&self, queue: QueueHandle) -> Result<bool> {
        Err(Error::unsupported("query an adopted stream"))
    }

    /// Undoes [`adopt_queue`](Self::adopt_queue).
    ///
    /// # Safety
    /// The handle came from `adopt_queue` or `adopt_queue_on_this_thread`, and is not used again.
    unsafe fn disown_queue(&self, queue: QueueHandle) -> Result<()> {
        Ok(())
    }

    /// Describes the driver allocation that contains `address`, whoever made it. The result ends where the allocation
    /// ends, and starts earlier if that is needed to align it to [`Memory::ALIGNMENT`]. Returns `None` if the driver
    /// does not know the address, or cannot be asked.
    ///
    /// # Errors
    /// [`WrongDevice`](crate::ErrorKind::WrongDevice) if it is the device memory of another device.
    #[doc(alias("cudaPointerGetAttributes", "hipPointerGetAttributes"))]
    fn find_memory(&self, address: usize) -> Result<Option<Memory>> {
        Ok(None)
    }

    /// Describes the `bytes` of another library's device memory at `raw`. The result ends where those bytes end, and
    /// starts earlier if that is needed to align it to [`Memory::ALIGNMENT`].
    ///
    /// # Errors
    /// - [`WrongDevice`](crate::ErrorKind::WrongDevice) if the memory belongs to another device or context.
    /// - [`OutOfBounds`](crate::ErrorKind::OutOfBounds) if the range does not fit in its `cl_mem`.
    /// - [`Unsupported`](crate::ErrorKind::Unsupported) if the device does not use this form of [`RawMemory`].
    ///
    /// # Safety
    /// `raw` refers to memory that this driver allocated.
    unsafe fn adopt_memory(&self, raw: RawMemory, bytes: usize) -> Result<Memory> {
        match raw {
            RawMemory::Address(address) => Ok(Memory::ending_with(address as usize, bytes)),
            RawMemory::ClMem(..) => Err(Error::unsupported("adopt a cl_mem")),
        }
    }
}
