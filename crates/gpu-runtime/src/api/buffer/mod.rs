//! [`Buffer`] and the other types that hold or borrow typed device memory.

mod growable;
mod located;
mod operand;
mod part;
mod pitched;
mod rect;
mod shared;
mod view;

use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::panic::Location;
use std::sync::Arc;

use bytemuck::Pod;
use gpu_core::{Error, ErrorKind, Memory, MemoryKind, Result};

pub use self::growable::GrowableBuffer;
pub use self::located::Located;
pub(crate) use self::operand::sealed::Side;
pub use self::operand::{AsView, AsViewMut, CopyDestination, CopySource};
pub use self::part::BufferPart;
pub use self::pitched::PitchedBuffer;
pub(crate) use self::rect::Start;
pub use self::rect::{Layout, Rect, RectMut};
pub use self::shared::{ReadGuard, SharedBuffer, WriteGuard};
pub use self::view::{View, ViewMut};
use crate::Device;
use crate::memory::BlockBox;
use crate::state::{BufferMemory, Region, StreamState, check_guard_bytes};

/// An array in a device's memory: the device's `Box<[T]>`.
///
/// [`Stream::alloc`](crate::Stream::alloc), [`zeros`](crate::Stream::zeros) and [`upload`](crate::Stream::upload)
/// create one, which starts at a multiple of 256 bytes. Any stream of its device can use it.
///
/// Dropping a buffer frees it, and does not wait for the device. The memory returns to the pool, and the next work on
/// that memory is ordered after any that still uses it. A drop waits only if the buffer has [guard
/// bytes](crate::DeviceBuilder::guard_bytes), if its memory was [adopted](crate::Stream::adopt) from another library, or
/// if the pool is [off](crate::DeviceBuilder).
///
/// ```
/// use gpu_runtime::{Buffer, Device};
///
/// let stream = Device::open_default()?.stream();
/// let source: Buffer<f32> = stream.upload(&[1.0, 2.0, 3.0])?;
/// let mut copy = stream.alloc::<f32>(source.len())?;
/// stream.copy(&mut copy, &source)?;
///
/// drop(source); // The copy need not have finished.
/// assert_eq!(stream.download(&copy)?, [1.0, 2.0, 3.0]);
/// # Ok::<(), gpu_runtime::Error>(())
/// ```
#[doc(alias("CUdeviceptr", "hipDeviceptr_t", "cl_mem"))]
#[doc(alias("cudaFree", "cuMemFree", "hipFree", "clReleaseMemObject"))]
#[doc(alias("cudaFreeAsync", "cuMemFreeAsync", "hipFreeAsync"))]
pub struct Buffer<T: Pod> {
    memory: BufferMemory,
    len: usize,
    elements: PhantomData<T>,
}

impl<T: Pod> Buffer<T> {
    /// Allocates `len` elements from the pool. `call_site` is `None` for the runtime's own scratch buffers.
    // A buffer that is returned through memory stalls the CPU when it is moved, which is a fifth of an allocation.
    #[inline(always)]
    pub(crate) fn allocate(
        stream: &Arc<StreamState>,
        kind: MemoryKind,
        len: usize,
        call_site: Option<&'static Location<'static>>,
    ) -> Result<Self> {
        const {
            assert!(
                align_of::<T>() <= Memory::ALIGNMENT,
                "elements may be aligned to 256 bytes at most"
            )
        };
        let bytes = len.checked_mul(size_of::<T>()).ok_or_else(|| overflow(len, size_of::<T>()))?;
        let memory = BufferMemory::allocate(stream, kind, bytes, call_site)?;
        Ok(Self { memory, len, elements: PhantomData })
    }

    /// Wraps a block that is not the pool's. It panics unless the block holds `len` elements.
    pub(crate) fn adopt(stream: &Arc<StreamState>, block: Option<BlockBox>, len: usize) -> Self {
        let capacity = block.as_ref().map_or(0, |block| block.range.len());
        assert!(len.checked_mul(size_of::<T>()).is_some_and(|bytes| bytes <= capacity));
        if let Some(block) = &block {
            block.publish_buffer(len * size_of::<T>());
        }
        Self { memory: BufferMemory::adopt(stream, block), len, elements: PhantomData }
    }

    /// Reinterprets the buffer's bytes as elements of type `U`. It fails as [`cast`](Self::cast) does.
    #[cfg(feature = "safetensors")]
    pub(crate) fn into_cast<U: Pod>(self) -> Result<Buffer<U>> {
        let len = self.cast::<U>()?.len();
        Ok(self.with_elements(len))
    }

    /// The same memory as `len` elements of type `U`, which must be the same number of bytes.
    fn with_elements<U: Pod>(mut self, len: usize) -> Buffer<U> {
        let empty = BufferMemory::adopt(self.memory.stream(), None);
        Buffer { memory: std::mem::replace(&mut self.memory, empty), len, elements: PhantomData }
    }

    /// Waits for the work on the buffer, and checks that its [guard bytes](crate::DeviceBuilder::guard_bytes) are
    /// unchanged.
    ///
    /// It does nothing if the buffer has no guard bytes.
    ///
    /// # Errors
    /// [`Overrun`](ErrorKind::Overrun) if they have changed. The message says how many bytes were overwritten, and
    /// where the buffer was allocated.
    pub fn check_guards(&self) -> Result<()> {
        self.memory.block().map_or(Ok(()), |block| check_guard_bytes(&self.device().0, block))
    }

    /// Returns the device that the buffer belongs to.
    pub fn device(&self) -> &Device {
        Device::from_state(&self.memory.stream().device)
    }

    /// Returns a read-only view of all the elements.
    #[inline]
    pub fn as_view(&self) -> View<'_, T> {
        let bytes = self.len * size_of::<T>();
        View::new(Region::new(&self.memory.stream().device, self.memory.block(), bytes), self.len)
    }

    view::exclusive_view_methods!();
}

#[cold]
fn overflow(len: usize, size: usize) -> Error {
    Error::new(
        ErrorKind::SizeOverflow,
        format!("{len} elements of {size} bytes overflow the address space"),
    )
}

// The `memory` field does the freeing. This impl is part of the released interface.
impl<T: Pod> Drop for Buffer<T> {
    #[inline]
    fn drop(&mut self) {}
}

impl<T: Pod> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffer").field("device", self.device()).field("len", &self.len).finish()
    }
}
