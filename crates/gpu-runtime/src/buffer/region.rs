//! An untyped range of a buffer: what every operation works on.

use std::ptr::NonNull;

use gpu_core::{Endpoint, Error, ErrorKind, MemoryKind, Result, Span};

use crate::device::Core;
use crate::order::Access;
use crate::pool::Block;

/// Public only because sealed traits name it.
#[derive(Clone, Copy)]
pub struct Region<'a> {
    pub(crate) device: &'a Core,
    /// An empty buffer has none.
    block: Option<&'a Block>,
    /// From the buffer's first element.
    pub(crate) offset: usize,
    pub(crate) bytes: usize,
}

/// A region that is not empty.
#[derive(Clone, Copy)]
pub(crate) struct Extent<'a> {
    block: &'a Block,
    /// From the start of the chunk.
    start: usize,
    pub(crate) bytes: usize,
}

impl<'a> Region<'a> {
    #[inline]
    pub(crate) fn new(device: &'a Core, block: Option<&'a Block>, bytes: usize) -> Self {
        Self { device, block, offset: 0, bytes }
    }

    /// The caller has checked the bounds.
    #[inline]
    pub(crate) fn part(self, offset: usize, bytes: usize) -> Self {
        debug_assert!(offset + bytes <= self.bytes);
        Self { offset: self.offset + offset, bytes, ..self }
    }

    #[inline]
    pub(crate) fn extent(&self) -> Option<Extent<'a>> {
        let block = self.block.filter(|_| self.bytes > 0)?;
        Some(Extent {
            block,
            start: block.range.start + block.lead + self.offset,
            bytes: self.bytes,
        })
    }
}

impl<'a> Extent<'a> {
    /// All of a block, guard bytes too.
    pub(crate) fn whole(block: &'a Block) -> Self {
        Self { block, start: block.range.start, bytes: block.range.len() }
    }

    pub(super) fn block(&self) -> &'a Block {
        self.block
    }

    #[inline]
    pub(crate) fn kind(&self) -> MemoryKind {
        self.block.memory.kind()
    }

    /// Whether it is pinned or mapped, so that the host is the one to copy between it and other RAM.
    #[inline]
    pub(crate) fn is_in_host_ram(&self) -> bool {
        self.endpoint().is_host()
    }

    /// The caller has checked the bounds, and that `bytes` is not zero.
    #[inline]
    pub(crate) fn part(self, offset: usize, bytes: usize) -> Self {
        debug_assert!(bytes > 0 && offset + bytes <= self.bytes);
        Self { start: self.start + offset, bytes, ..self }
    }

    #[inline]
    pub(crate) fn access(&self, write: bool) -> Access<'a> {
        Access { usage: &self.block.usage, range: self.start..self.start + self.bytes, write }
    }

    #[inline]
    pub(crate) fn span(&self) -> Span<'a> {
        Span { memory: &self.block.memory, offset: self.start, bytes: self.bytes }
    }

    /// Null, for memory that the host cannot reach.
    pub(crate) fn host_pointer(&self) -> *mut u8 {
        self.block
            .memory
            .host_pointer()
            .map_or(std::ptr::null_mut(), |base| base.as_ptr().wrapping_add(self.start))
    }

    pub(crate) fn host_elements<T>(&self) -> Result<NonNull<T>> {
        NonNull::new(self.host_pointer().cast::<T>()).filter(|start| start.is_aligned()).ok_or_else(
            || {
                Error::new(
                    ErrorKind::Misaligned,
                    "the driver's pinned memory is not aligned for this type",
                )
            },
        )
    }

    #[inline]
    pub(crate) fn endpoint(&self) -> Endpoint<'a> {
        Endpoint::Memory(&self.block.memory, self.start)
    }
}
