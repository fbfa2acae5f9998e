//! Keeping a buffer's memory alive without borrowing the buffer, as graphs, loans and foreign calls must.

use std::sync::Arc;

use super::block::{Block, BlockBox};
use super::extent::Extent;
use crate::order::Access;
use crate::platform::process;
use crate::platform::sync::Mutex;

/// An extent whose block is not freed for as long as this lives, even if its buffer is dropped.
#[derive(Clone)]
pub(crate) struct Retained {
    retainer: Arc<Retainer>,
    /// From the start of the block.
    offset: usize,
    bytes: usize,
}

impl PartialEq for Retained {
    fn eq(&self, other: &Self) -> bool {
        self.sort_key() == other.sort_key() && self.bytes == other.bytes
    }
}

/// The reference count that all the [`Retained`] extents of one block share.
pub(super) struct Retainer {
    /// The block belongs to its buffer, and after that to `orphan`. A buffer that is leaked never frees it.
    block: *const Block,
    orphan: Mutex<Option<Orphan>>,
}

/// The block of a buffer that was dropped while the block was retained.
struct Orphan {
    block: BlockBox,
    /// Does what the buffer's drop would have done.
    free: Box<dyn FnOnce(BlockBox) + Send>,
}

// SAFETY: the pointer is used only as a shared reference to a block, which is thread-safe.
unsafe impl Send for Retainer {}
// SAFETY: as for `Send`.
unsafe impl Sync for Retainer {}

impl Retained {
    /// The extent must be a buffer's, and the caller must have checked that the process is running.
    pub(crate) fn new(extent: Extent<'_>) -> Self {
        let block = extent.block();
        let mut current = block.retainer.lock();
        let retainer = current.upgrade().unwrap_or_else(|| {
            Arc::new(Retainer { block: block.pointer(), orphan: Mutex::new(None) })
        });
        *current = Arc::downgrade(&retainer);
        block.tracker.mark_aliased();
        Self { retainer, offset: extent.span().offset - block.range.start, bytes: extent.bytes }
    }

    pub(crate) fn extent(&self) -> Extent<'_> {
        // SAFETY: a buffer that is dropped hands its block, unchanged, to a retainer that is alive.
        Extent::whole(unsafe { &*self.retainer.block }).part(self.offset, self.bytes)
    }

    /// The accesses of ranges that each come with whether it is written.
    pub(crate) fn accesses(ranges: &[(Self, bool)]) -> impl Iterator<Item = Access<'_>> {
        ranges.iter().map(|(retained, write)| retained.extent().access(*write))
    }

    /// Sorts by block, and then by start.
    pub(crate) fn sort_key(&self) -> (usize, usize) {
        (self.retainer.block.addr(), self.offset)
    }

    /// Grows to cover `next` if the two overlap or touch, and returns whether it did. `next` must not sort before it.
    pub(crate) fn absorb(&mut self, next: &Self) -> bool {
        let joins =
            self.retainer.block == next.retainer.block && next.offset <= self.offset + self.bytes;
        if joins {
            self.bytes = self.bytes.max(next.offset + next.bytes - self.offset);
        }
        joins
    }

    /// Whether any part of `block` is retained.
    pub(crate) fn exists_for(block: &Block) -> bool {
        block.retainer.lock().upgrade().is_some()
    }

    /// Called as a buffer is dropped. If its block is retained, `free` is called on the block when that ends.
    /// Otherwise the block is returned, for the caller to free now.
    #[cold]
    pub(crate) fn defer_free(
        mut block: BlockBox,
        free: impl FnOnce(BlockBox) + Send + 'static,
    ) -> Option<BlockBox> {
        let retainer = std::mem::take(&mut *block.retainer.lock()).upgrade();
        let Some(retainer) = retainer else {
            block.tracker.clear_aliased();
            return Some(block);
        };
        *retainer.orphan.lock() = Some(Orphan { block, free: Box::new(free) });
        None
    }
}

impl Drop for Retainer {
    fn drop(&mut self) {
        match self.orphan.get_mut().take() {
            Some(Orphan { block, free }) if process::is_running() => free(block),
            orphan => std::mem::forget(orphan),
        }
    }
}
