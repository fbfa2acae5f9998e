//! A byte range of a block, which is what every copy, fill and launch works on.

use std::ptr::NonNull;

use gpu_core::{Endpoint, Error, ErrorKind, MemoryKind, Result, Span};

use super::block::Block;
use crate::order::Access;

/// An untyped range of a block. It is never empty.
#[derive(Clone, Copy)]
pub(crate) struct Extent<'a> {
    block: &'a Block,
    /// From the start of the driver allocation.
    start: usize,
    pub(crate) bytes: usize,
}

impl<'a> Extent<'a> {
    /// All of a block, with its guard bytes.
    #[inline]
    pub(crate) fn whole(block: &'a Block) -> Self {
        Self { block, start: block.range.start, bytes: block.range.len() }
    }

    pub(crate) fn block(&self) -> &'a Block {
        self.block
    }

    #[inline]
    pub(crate) fn kind(&self) -> MemoryKind {
        self.block.memory.kind()
    }

    /// Whether it is pinned or mapped memory. The CPU, not the driver, copies between that and other host memory.
    #[inline]
    pub(crate) fn is_in_host_ram(&self) -> bool {
        self.endpoint().is_host()
    }

    /// Whether it lies in a reserved address range, and not in a plain allocation.
    pub(crate) fn is_virtual(&self) -> bool {
        self.block.is_virtual()
    }

    /// It panics if the part is empty, or does not lie within the extent.
    #[inline]
    pub(crate) fn part(self, offset: usize, bytes: usize) -> Self {
        assert!(bytes > 0 && offset <= self.bytes && bytes <= self.bytes - offset);
        Self { start: self.start + offset, bytes, ..self }
    }

    #[inline]
    pub(crate) fn access(&self, write: bool) -> Access<'a> {
        Access { tracker: &self.block.tracker, range: self.start..self.start + self.bytes, write }
    }

    /// Fails if a guard or a loan would make a copy that reads or writes the extent fail.
    pub(crate) fn check_available(&self, write: bool) -> Result<()> {
        let access = self.access(write);
        if self.is_in_host_ram() { access.check_not_lent() } else { access.check_no_host_use() }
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

    /// The extent as a backend's fill or launch takes it.
    #[inline]
    pub(crate) fn span(&self) -> Span<'a> {
        Span { memory: &self.block.memory, offset: self.start, bytes: self.bytes }
    }

    /// The span, without what lies past the end of its buffer. A kernel is given a growable buffer's whole capacity.
    pub(crate) fn span_within_buffer(&self) -> Span<'a> {
        let left = self.block.buffer_end().map_or(self.bytes, |end| end.saturating_sub(self.start));
        Span { bytes: self.bytes.min(left), ..self.span() }
    }

    /// It is null for memory that the host cannot reach.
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

    /// The extent's start, as a backend's copy takes it.
    #[inline]
    pub(crate) fn endpoint(&self) -> Endpoint<'a> {
        Endpoint::Memory(&self.block.memory, self.start)
    }
}
