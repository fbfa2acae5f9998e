//! Typed device memory.

mod operand;
mod region;
mod view;

use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::sync::Arc;

use bytemuck::Pod;
use gpu_core::{Error, ErrorKind, Memory, Result};

pub(crate) use self::operand::sealed::Side;
pub use self::operand::{AsView, AsViewMut, CopyDestination, CopySource};
pub(crate) use self::region::{Extent, Region};
pub use self::view::{View, ViewMut};
use crate::pool::{Block, Lane};
use crate::{Device, process};

/// Elements in a device's memory: the device's `Box<[T]>`. It starts at a multiple of 256 bytes.
///
/// Any stream of its device can use it. Dropping it never waits: its memory goes back to the pool, and
/// whoever gets it next is ordered after the work that still uses it.
pub struct Buffer<T: Pod> {
    block: Option<Box<Block>>,
    len: usize,
    home: Arc<Home>,
    elements: PhantomData<T>,
}

/// Where a stream's buffers come from and go back to. Each stream has its own, so that threads do not
/// contend for the device's reference count.
#[repr(align(128))]
pub(crate) struct Home {
    pub(crate) device: Device,
    pub(crate) lane: Arc<Lane>,
}

impl<T: Pod> Buffer<T> {
    #[inline]
    pub(crate) fn allocate(home: &Arc<Home>, len: usize) -> Result<Self> {
        const {
            assert!(
                align_of::<T>() <= Memory::ALIGNMENT,
                "elements may be aligned to 256 bytes at most"
            )
        };
        let block = match len.checked_mul(size_of::<T>()) {
            Some(0) => None,
            Some(bytes) => Some(home.device.0.pool.take(&home.lane, bytes)?),
            None => return Err(overflow(len, size_of::<T>())),
        };
        Ok(Self { block, len, home: home.clone(), elements: PhantomData })
    }

    /// The device that it belongs to.
    pub fn device(&self) -> &Device {
        &self.home.device
    }

    /// All the elements, for reading.
    #[inline]
    pub fn as_view(&self) -> View<'_, T> {
        let bytes = self.len * size_of::<T>();
        View::new(Region::new(&self.home.device.0, self.block.as_deref(), bytes), self.len)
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
        if let Some(block) = self.block.take().filter(|_| process::is_running()) {
            self.home.device.0.pool.give(&self.home.lane, block);
        }
    }
}

impl<T: Pod> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffer").field("device", self.device()).field("len", &self.len).finish()
    }
}
