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
        assert!(bytes <= block.map_or(0, |block| block.range.len() - block.lead));
        Self { device, block, offset: 0, bytes }
    }

    /// It panics unless the part lies within it. A user's bounds have been checked before.
    #[inline]
    pub(crate) fn part(self, offset: usize, bytes: usize) -> Self {
        assert!(offset <= self.bytes && bytes <= self.bytes - offset);
        Self { offset: self.offset + offset, bytes, ..self }
    }

    /// As much of that part as lies within it. It cannot panic, so an iterator that skips parts does no work for them.
    #[inline]
    pub(super) fn clamped_part(self, offset: usize, bytes: usize) -> Self {
        let offset = offset.min(self.bytes);
        Self { offset: self.offset + offset, bytes: bytes.min(self.bytes - offset), ..self }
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

    /// It panics unless the part lies within it, and is not empty.
    #[inline]
    pub(crate) fn part(self, offset: usize, bytes: usize) -> Self {
        assert!(bytes > 0 && offset <= self.bytes && bytes <= self.bytes - offset);
        Self { start: self.start + offset, bytes, ..self }
    }

    #[inline]
    pub(crate) fn access(&self, write: bool) -> Access<'a> {
        Access { usage: &self.block.usage, range: self.start..self.start + self.bytes, write }
    }

    /// Fails as a copy from or to it would, if a guard or a loan is in the way.
    pub(crate) fn check_available(&self, write: bool) -> Result<()> {
        let access = self.access(write);
        if self.is_in_host_ram() { access.check_not_lent() } else { access.check_not_open() }
    }

    #[inline]
    pub(crate) fn is_in_same_block(&self, other: &Self) -> bool {
        std::ptr::eq(self.block, other.block)
    }

    #[inline]
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        self.is_in_same_block(other)
            && self.start < other.start + other.bytes
            && other.start < self.start + self.bytes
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
