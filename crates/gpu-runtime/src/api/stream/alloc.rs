//! Allocating device memory.

use std::panic::Location;

use bytemuck::Pod;
use gpu_core::{MemoryKind, Result};

use crate::{Buffer, GrowableBuffer, PitchedBuffer, Stream};

/// # Allocation
impl Stream {
    /// Allocates device memory for `len` elements, whose values are unspecified.
    ///
    /// The memory comes from the device's pool, and returns to it when the buffer is dropped. Any stream of the device
    /// can use the buffer.
    ///
    /// ```
    /// # let stream = gpu_runtime::Device::open_default()?.stream();
    /// let buffer = stream.alloc::<f32>(1024)?;
    /// assert_eq!(buffer.len(), 1024);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// - [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if the device has too little free memory, or the pool has
    ///   reached its limit.
    /// - [`SizeOverflow`](crate::ErrorKind::SizeOverflow) if the size in bytes does not fit in `usize`.
    ///
    /// The device remains usable after either.
    #[doc(alias("cudaMalloc", "cudaMallocAsync", "cuMemAlloc", "cuMemAllocAsync"))]
    #[doc(alias("hipMalloc", "hipMallocAsync", "clCreateBuffer"))]
    #[inline]
    #[track_caller]
    pub fn alloc<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        crate::platform::profile::short_scope!("alloc", bytes = len.saturating_mul(size_of::<T>()));
        Buffer::allocate(&self.state, MemoryKind::Device, len, Some(Location::caller()))
            .map_err(|error| error.with_operation("alloc"))
    }

    /// Allocates device memory for `len` elements, and sets all its bytes to zero.
    ///
    /// ```
    /// # let stream = gpu_runtime::Device::open_default()?.stream();
    /// let buffer = stream.zeros::<u32>(3)?;
    /// assert_eq!(stream.download(&buffer)?, [0, 0, 0]);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory) and [`SizeOverflow`](crate::ErrorKind::SizeOverflow), as for
    /// [`alloc`](Self::alloc).
    #[doc(alias("alloc_zeros", "calloc"))]
    #[track_caller]
    pub fn zeros<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        let mut buffer = self.alloc(len)?;
        self.fill(&mut buffer.cast_mut::<u8>()?, 0)?;
        Ok(buffer)
    }

    /// Allocates device memory for `height` padded rows of `width` elements, whose values are unspecified.
    ///
    /// Unlike CUDA's, the width and the [pitch](PitchedBuffer::pitch) count elements, not bytes.
    ///
    /// ```
    /// # let stream = gpu_runtime::Device::open_default()?.stream();
    /// let image = stream.alloc_pitched::<f32>(100, 20)?;
    /// assert_eq!((image.width(), image.height()), (100, 20));
    /// assert!(image.pitch() >= 100);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory) and [`SizeOverflow`](crate::ErrorKind::SizeOverflow), as for
    /// [`alloc`](Self::alloc).
    #[doc(alias("cudaMallocPitch", "cuMemAllocPitch", "hipMallocPitch"))]
    #[track_caller]
    pub fn alloc_pitched<T: Pod>(&self, width: usize, height: usize) -> Result<PitchedBuffer<T>> {
        PitchedBuffer::allocate(self, width, height)
    }

    /// Creates an empty buffer that can [grow](GrowableBuffer::resize) in place to `capacity` elements.
    ///
    /// On a device that has [virtual memory](crate::Device::has_virtual_memory) it reserves only addresses, so the
    /// capacity may exceed the device's memory. On any other device it allocates the capacity now.
    ///
    /// ```
    /// # let stream = gpu_runtime::Device::open_default()?.stream();
    /// let mut cache = stream.alloc_growable::<f32>(1 << 20)?;
    /// cache.resize(100)?;
    /// assert_eq!((cache.len(), cache.capacity()), (100, 1 << 20));
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory) and [`SizeOverflow`](crate::ErrorKind::SizeOverflow), as for
    /// [`alloc`](Self::alloc).
    #[doc(alias("cuMemAddressReserve", "reserve", "with_capacity"))]
    #[track_caller]
    pub fn alloc_growable<T: Pod>(&self, capacity: usize) -> Result<GrowableBuffer<T>> {
        GrowableBuffer::reserve(&self.state, capacity, Location::caller())
            .map_err(|error| error.with_operation("alloc_growable"))
    }

    /// Allocates device memory for the runtime's own use. Allocation adaptors do not see it.
    pub(crate) fn scratch(&self, bytes: usize) -> Result<Buffer<u8>> {
        Buffer::allocate(&self.state, MemoryKind::Device, bytes, None)
    }
}
