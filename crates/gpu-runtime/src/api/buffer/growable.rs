//! [`GrowableBuffer`], whose length changes in place.

use std::fmt;
use std::ops::RangeBounds;
use std::panic::Location;
use std::sync::Arc;

use bytemuck::Pod;
use gpu_core::{Error, ErrorKind, MemoryKind, Result};

use super::{Buffer, View, ViewMut, overflow, view};
use crate::Device;
use crate::state::{Region, StreamState};

/// A buffer that grows and shrinks in place, up to a fixed capacity. Its address never changes, and nothing is copied.
///
/// [`Stream::alloc_growable`](crate::Stream::alloc_growable) creates one, and it is accepted wherever a [`Buffer`] is
/// borrowed. On a device that has [virtual memory](Device::has_virtual_memory), the capacity is only addresses, and the
/// buffer holds memory for its length, rounded up to a page of about 2 MiB. Elsewhere it allocates its whole capacity.
///
/// When a kernel is passed a reference to the buffer itself, and not a view of it, the launch is ordered as if it used
/// the whole capacity. So a launch in a [graph](crate::Graph) stays right as the buffer grows: its kernel may access
/// every element that the buffer has at the time of a replay. The pointer is not null even while the buffer is empty.
///
/// Dropping the buffer does not wait. If work on it is unfinished, its memory goes back to the driver when the pool next
/// grows or is trimmed.
///
/// ```
/// let stream = gpu_runtime::Device::open_default()?.stream();
/// let mut tokens = stream.alloc_growable::<u32>(1 << 20)?;
///
/// for token in [7, 8, 9] {
///     let position = tokens.len();
///     tokens.resize(position + 1)?;
///     stream.set(&mut tokens, position, token)?;
/// }
/// assert_eq!(stream.download(&tokens)?, [7, 8, 9]);
/// # Ok::<(), gpu_runtime::Error>(())
/// ```
#[doc(alias("cuMemAddressReserve", "cuMemMap", "realloc", "virtual memory"))]
pub struct GrowableBuffer<T: Pod> {
    /// All of the capacity, of which only `len` elements need have memory behind them.
    reserved: Buffer<T>,
    len: usize,
}

impl<T: Pod> GrowableBuffer<T> {
    pub(crate) fn reserve(
        stream: &Arc<StreamState>,
        capacity: usize,
        call_site: &'static Location<'static>,
    ) -> Result<Self> {
        let bytes = capacity
            .checked_mul(size_of::<T>())
            .ok_or_else(|| overflow(capacity, size_of::<T>()))?;
        let reserved = match stream.reserve(bytes)? {
            None => Buffer::allocate(stream, MemoryKind::Device, capacity, Some(call_site))?,
            block => Buffer::adopt(stream, block, capacity),
        };
        reserved.memory.block().into_iter().for_each(|block| block.withdraw_buffer());
        Ok(Self { reserved, len: 0 })
    }

    /// Returns the most elements that the buffer can have.
    pub fn capacity(&self) -> usize {
        self.reserved.len
    }

    /// Sets the number of elements. Those that remain keep their values, and the values of new ones are unspecified.
    ///
    /// Growing does not wait for the device. Shrinking gives memory back to the driver in steps of up to 32 MiB, and
    /// first waits for the work on that memory. While a graph uses the buffer, or any stream is
    /// [paused](crate::Stream::pause), the memory is kept until a later call.
    ///
    /// # Errors
    /// - [`OutOfBounds`](ErrorKind::OutOfBounds) if `len` exceeds the capacity.
    /// - [`OutOfMemory`](ErrorKind::OutOfMemory) if the device has too little free memory, or the pool has reached its
    ///   limit.
    ///
    /// After any error, the buffer is as it was.
    #[track_caller]
    pub fn resize(&mut self, len: usize) -> Result<()> {
        let capacity = self.capacity();
        let resized = match self.reserved.memory.block() {
            _ if len > capacity => {
                Err(Error::new(ErrorKind::OutOfBounds, format!("its capacity is {capacity}"))
                    .with_hint("give `alloc_growable` a larger capacity"))
            }
            Some(block) => self.reserved.memory.stream().resize(
                block,
                len * size_of::<T>(),
                Location::caller(),
            ),
            None => Ok(()),
        };
        resized.map(|()| self.len = len).map_err(|error| {
            let context = format_args!("a buffer of {} elements cannot get {len}", self.len);
            error.with_context(context).with_operation("resize")
        })
    }

    /// Returns the device that the buffer belongs to.
    pub fn device(&self) -> &Device {
        self.reserved.device()
    }

    /// Returns a read-only view of the elements that the buffer has now.
    #[inline]
    pub fn as_view(&self) -> View<'_, T> {
        View::new(self.reserved_region().part(0, self.len * size_of::<T>()), self.len)
    }

    view::exclusive_view_methods!();

    /// The whole capacity. It may be given only to a kernel, since a copy would reach the unmapped part.
    pub(crate) fn reserved_region(&self) -> Region<'_> {
        self.reserved.as_view().region
    }
}

impl<T: Pod> fmt::Debug for GrowableBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GrowableBuffer")
            .field("device", self.device())
            .field("len", &self.len)
            .field("capacity", &self.capacity())
            .finish()
    }
}
