//! Typed device memory.

mod operand;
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

pub(crate) use self::operand::sealed::Side;
pub use self::operand::{AsView, AsViewMut, CopyDestination, CopySource};
pub use self::pitched::PitchedBuffer;
pub(crate) use self::rect::Start;
pub use self::rect::{Layout, Rect, RectMut};
pub use self::shared::{ReadGuard, SharedBuffer, WriteGuard};
pub use self::view::{View, ViewMut};
use crate::Device;
use crate::memory::BlockBox;
use crate::platform::process;
use crate::state::{Region, StreamState, check_guard_bytes};

/// Elements in a device's memory: the device's `Box<[T]>`. It starts at a multiple of 256 bytes.
///
/// Any stream of its device can use it. Dropping it never waits: its memory goes back to the pool, and
/// whoever gets it next is ordered after the work that still uses it.
pub struct Buffer<T: Pod> {
    block: Option<BlockBox>,
    len: usize,
    /// The stream that allocated it, to whose cache its block returns.
    stream: Arc<StreamState>,
    elements: PhantomData<T>,
}

impl<T: Pod> Buffer<T> {
    /// One with no `call_site` is the runtime's own scratch.
    #[inline]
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
        let block = match len.checked_mul(size_of::<T>()) {
            Some(0) => None,
            Some(bytes) => Some(stream.allocate(kind, bytes, call_site)?),
            None => return Err(overflow(len, size_of::<T>())),
        };
        Ok(Self { block, len, stream: stream.clone(), elements: PhantomData })
    }

    /// A buffer over memory that is not the pool's.
    pub(crate) fn adopt(stream: &Arc<StreamState>, block: Option<BlockBox>, len: usize) -> Self {
        let room = block.as_ref().map_or(0, |block| block.range.len());
        assert!(len.checked_mul(size_of::<T>()).is_some_and(|bytes| bytes <= room));
        if let Some(block) = &block {
            block.publish_buffer(len * size_of::<T>());
        }
        Self { block, len, stream: stream.clone(), elements: PhantomData }
    }

    /// Waits for its work, and fails with [`Overrun`](ErrorKind::Overrun) if its
    /// [guard bytes](crate::DeviceBuilder::guard_bytes) have changed. Without any, it does nothing.
    pub fn check_guards(&self) -> Result<()> {
        self.block.as_ref().map_or(Ok(()), |block| check_guard_bytes(&self.stream.device, block))
    }

    /// The device that it belongs to.
    pub fn device(&self) -> &Device {
        Device::from_state(&self.stream.device)
    }

    /// All the elements, for reading.
    #[inline]
    pub fn as_view(&self) -> View<'_, T> {
        let bytes = self.len * size_of::<T>();
        View::new(Region::new(&self.stream.device, self.block.as_deref(), bytes), self.len)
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

impl<T: Pod> Drop for Buffer<T> {
    #[inline]
    fn drop(&mut self) {
        match self.block.take() {
            Some(block) if process::is_running() => self.stream.free(block),
            block => std::mem::forget(block),
        }
    }
}

impl<T: Pod> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffer").field("device", self.device()).field("len", &self.len).finish()
    }
}
