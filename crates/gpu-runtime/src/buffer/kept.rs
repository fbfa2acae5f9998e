//! Keeping a buffer's block without borrowing the buffer, as graphs, loans and exports must.

use std::any::Any;
use std::sync::{Arc, Weak};

use super::{Extent, Home};
use crate::pool::{Block, BlockBox};
use crate::process;
use crate::sync::Mutex;

/// An extent whose block stays out of the pool for as long as this lives.
#[derive(Clone)]
pub(crate) struct Kept {
    keeper: Arc<Keeper>,
    /// From the start of the block.
    offset: usize,
    bytes: usize,
}

struct Keeper {
    /// Its buffer has it, or else `orphan`. A buffer that is forgotten never frees it.
    block: *const Block,
    /// The block of a buffer that has been dropped, with its home and its size.
    orphan: Mutex<Option<(BlockBox, Arc<Home>, usize)>>,
}

// SAFETY: the pointer is used only as a shared reference to a block, which is thread-safe.
unsafe impl Send for Keeper {}
// SAFETY: as for `Send`.
unsafe impl Sync for Keeper {}

impl Kept {
    /// The extent is a buffer's, and the process is running.
    pub(crate) fn new(extent: Extent<'_>) -> Self {
        let block = extent.block();
        let mut slot = block.keeper.lock();
        let keeper = upgrade(&slot).unwrap_or_else(|| {
            Arc::new(Keeper { block: block.pointer(), orphan: Mutex::new(None) })
        });
        *slot = Some(Arc::downgrade(&keeper) as Weak<dyn Any + Send + Sync>);
        block.usage.share();
        Self { keeper, offset: extent.span().offset - block.range.start, bytes: extent.bytes }
    }

    pub(crate) fn extent(&self) -> Extent<'_> {
        // SAFETY: a buffer that is dropped hands its block to a live keeper, and changes nothing in it.
        Extent::whole(unsafe { &*self.keeper.block }).part(self.offset, self.bytes)
    }

    /// Sorts by block, and then by start.
    pub(crate) fn place(&self) -> (usize, usize) {
        (self.keeper.block.addr(), self.offset)
    }

    /// Grows over `next`, which does not sort before it, if the two overlap or touch.
    pub(crate) fn absorb(&mut self, next: &Self) -> bool {
        let joins =
            self.keeper.block == next.keeper.block && next.offset <= self.offset + self.bytes;
        if joins {
            self.bytes = self.bytes.max(next.offset + next.bytes - self.offset);
        }
        joins
    }

    /// Whether anything keeps `block`.
    pub(super) fn exists_for(block: &Block) -> bool {
        upgrade(&block.keeper.lock()).is_some()
    }

    /// Takes over the block of a buffer that is being dropped, or hands it back if nothing keeps it.
    #[cold]
    pub(super) fn inherit(mut block: BlockBox, home: &Arc<Home>, bytes: usize) -> Option<BlockBox> {
        let keeper = upgrade(&block.keeper.lock().take());
        let Some(keeper) = keeper else {
            block.usage.unshare();
            return Some(block);
        };
        *keeper.orphan.lock() = Some((block, home.clone(), bytes));
        None
    }
}

fn upgrade(slot: &Option<Weak<dyn Any + Send + Sync>>) -> Option<Arc<Keeper>> {
    slot.as_ref()?.upgrade()?.downcast().ok()
}

impl Drop for Keeper {
    fn drop(&mut self) {
        match self.orphan.get_mut().take() {
            Some((block, home, bytes)) if process::is_running() => home.give(block, bytes),
            orphan => std::mem::forget(orphan),
        }
    }
}
