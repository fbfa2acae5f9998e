//! A byte range of a buffer, with the device that it belongs to.

use super::device::DeviceState;
use crate::memory::{Block, Extent};

/// A view with its element type erased. Unlike an [`Extent`], it may be empty, and it knows its device, so the API can
/// check that before it hands the extent to a lower layer. It is public only because sealed traits name it.
#[derive(Clone, Copy)]
pub struct Region<'a> {
    pub(crate) device: &'a DeviceState,
    /// An empty buffer has no block.
    block: Option<&'a Block>,
    /// From the buffer's first element.
    pub(crate) offset: usize,
    pub(crate) bytes: usize,
}

impl<'a> Region<'a> {
    /// A whole buffer of `bytes`.
    #[inline]
    pub(crate) fn new(device: &'a DeviceState, block: Option<&'a Block>, bytes: usize) -> Self {
        assert!(bytes <= block.map_or(0, |block| block.range.len() - block.guard_bytes()));
        Self { device, block, offset: 0, bytes }
    }

    /// The inverse of [`extent`](Self::extent).
    pub(crate) fn from_extent(device: &'a DeviceState, extent: Option<Extent<'a>>) -> Self {
        let Some(extent) = extent else { return Self::new(device, None, 0) };
        let block = extent.block();
        let offset = extent.span().offset - block.range.start - block.guard_bytes();
        Self { device, block: Some(block), offset, bytes: extent.bytes }
    }

    /// It panics unless the part lies within the region, so bounds that a user gave must be checked first.
    #[inline]
    pub(crate) fn part(self, offset: usize, bytes: usize) -> Self {
        assert!(offset <= self.bytes && bytes <= self.bytes - offset);
        Self { offset: self.offset + offset, bytes, ..self }
    }

    /// As much of that part as lies within the region. It cannot panic, so the optimiser removes the calls for the
    /// parts that an iterator skips.
    #[inline]
    pub(crate) fn clamped_part(self, offset: usize, bytes: usize) -> Self {
        let offset = offset.min(self.bytes);
        Self { offset: self.offset + offset, bytes: bytes.min(self.bytes - offset), ..self }
    }

    /// `None` if the region is empty.
    #[inline]
    pub(crate) fn extent(&self) -> Option<Extent<'a>> {
        let block = self.block.filter(|_| self.bytes > 0)?;
        Some(Extent::whole(block).part(block.guard_bytes() + self.offset, self.bytes))
    }
}
