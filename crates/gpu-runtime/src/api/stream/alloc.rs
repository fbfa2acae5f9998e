//! Allocating device memory.

use std::panic::Location;

use bytemuck::Pod;
use gpu_core::{MemoryKind, Result};

use crate::{Buffer, PitchedBuffer, Stream};

/// # Allocation
impl Stream {
    /// Allocates `len` elements, whose values are unspecified.
    ///
    /// # Errors
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory) and [`SizeOverflow`](crate::ErrorKind::SizeOverflow). The device
    /// goes on working after either.
    #[inline]
    #[track_caller]
    pub fn alloc<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        crate::platform::profile::scope!("alloc", bytes = len.saturating_mul(size_of::<T>()));
        Buffer::allocate(&self.state, MemoryKind::Device, len, Some(Location::caller()))
            .map_err(|error| error.with_operation("alloc"))
    }

    /// Allocates `len` elements whose bytes are all zero.
    #[track_caller]
    pub fn zeros<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        let mut buffer = self.alloc(len)?;
        self.fill(&mut buffer.cast_mut::<u8>()?, 0)?;
        Ok(buffer)
    }

    /// Allocates `height` rows of `width` elements, whose values are unspecified. The errors are those of
    /// [`alloc`](Self::alloc).
    #[track_caller]
    pub fn alloc_pitched<T: Pod>(&self, width: usize, height: usize) -> Result<PitchedBuffer<T>> {
        PitchedBuffer::allocate(self, width, height)
    }

    /// Device memory for the runtime's own use, which adaptors do not see.
    pub(crate) fn scratch(&self, bytes: usize) -> Result<Buffer<u8>> {
        Buffer::allocate(&self.state, MemoryKind::Device, bytes, None)
    }
}
