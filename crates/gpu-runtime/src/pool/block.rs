//! A range of memory, with its unfinished uses.

use std::any::Any;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut, Range};
use std::ptr::NonNull;
use std::sync::{Arc, Weak};

use gpu_core::{Memory, Result};

use super::heap::ChunkId;
use super::listing::Listing;
use crate::adaptors::Request;
use crate::driver::Driver;
use crate::order::{Access, Ledger, Timeline, Usage};
use crate::sync::Mutex;

/// Owns a block, as a `Box` would. Listings and graphs keep [a pointer](Block::pointer) to the block, which a `Box`
/// would invalidate when it is moved or mutably borrowed.
pub(crate) struct BlockBox(NonNull<Block>);

// SAFETY: it owns its block, which is thread-safe.
unsafe impl Send for BlockBox {}
// SAFETY: as for `Send`.
unsafe impl Sync for BlockBox {}

/// It is owned by one buffer or one lane, and stays in its box.
pub(crate) struct Block {
    pub(crate) memory: Memory,
    pub(crate) range: Range<usize>,
    pub(crate) usage: Ledger,
    /// What keeps it from the pool after its buffer has gone, if anything does.
    pub(crate) keeper: Mutex<Option<Weak<dyn Any + Send + Sync>>>,
    pub(crate) owner: Option<Owner>,
    /// Guard bytes before the buffer's first element.
    pub(crate) lead: usize,
    /// What the device's adaptors were told of its present owner.
    pub(crate) request: Option<Request>,
    pub(crate) listing: Option<Listing>,
    /// `None` for memory that is not the pool's.
    pub(super) chunk: Option<ChunkId>,
    pub(super) class: Option<usize>,
    /// Its own address, with the provenance of its box's pointer exposed.
    address: usize,
}

/// Keeps external memory alive until the work on it has finished.
pub(crate) struct Owner {
    pub(crate) value: Box<dyn Any + Send + Sync>,
    /// Whether the memory is to be unregistered first.
    pub(crate) registered: bool,
}

impl Block {
    /// The whole of `memory`, which is not the pool's.
    ///
    /// # Safety
    /// The memory is this driver's, and stays valid until the block has been dropped and its work has finished.
    pub(crate) unsafe fn foreign(driver: &Driver, memory: Memory) -> BlockBox {
        Self::listed(driver, memory, 0..memory.size(), Usage::default())
    }

    /// The last `bytes` of `memory`, which is not the pool's. It is not listed.
    ///
    /// # Safety
    /// As for `foreign`, for those bytes.
    pub(crate) unsafe fn unlisted(memory: Memory, bytes: usize) -> BlockBox {
        assert!(bytes <= memory.size());
        Self::boxed(memory, memory.size() - bytes..memory.size(), Usage::default())
    }

    pub(crate) fn unbox(block: BlockBox) -> Self {
        // SAFETY: the pointer came from a `Box`, and its owner is not dropped.
        *unsafe { Box::from_raw(ManuallyDrop::new(block).0.as_ptr()) }
    }

    /// A pointer to a block that is in its box. Every reference to the block is derived from the same pointer, so
    /// this one stays valid when those come and go.
    pub(crate) fn pointer(&self) -> *const Self {
        assert_eq!(self.address, std::ptr::from_ref(self).addr(), "the block has left its box");
        std::ptr::with_exposed_provenance(self.address)
    }

    pub(super) fn listed(
        driver: &Driver,
        memory: Memory,
        range: Range<usize>,
        usage: Usage<Arc<Timeline>>,
    ) -> BlockBox {
        let mut block = Self::boxed(memory, range, usage);
        block.listing = Listing::new(driver, &block);
        block
    }

    fn boxed(memory: Memory, range: Range<usize>, usage: Usage<Arc<Timeline>>) -> BlockBox {
        let mut block = BlockBox(NonNull::from(Box::leak(Box::new(Self {
            memory,
            range,
            usage: Ledger::new(usage),
            keeper: Mutex::new(None),
            owner: None,
            lead: 0,
            request: None,
            listing: None,
            chunk: None,
            class: None,
            address: 0,
        }))));
        block.address = block.0.expose_provenance().get();
        block
    }

    #[inline]
    pub(crate) fn is_pooled(&self) -> bool {
        self.chunk.is_some()
    }

    /// Blocks until all the work on any part of it has finished.
    pub(crate) fn wait_until_idle(&self) -> Result<()> {
        Access { usage: &self.usage, range: self.range.clone(), write: true }.wait_on_host()
    }
}

impl Deref for BlockBox {
    type Target = Block;

    #[inline]
    fn deref(&self) -> &Block {
        // SAFETY: it owns the block.
        unsafe { self.0.as_ref() }
    }
}

impl DerefMut for BlockBox {
    #[inline]
    fn deref_mut(&mut self) -> &mut Block {
        // SAFETY: it owns the block, and changes it only while no buffer, graph or loan has it.
        unsafe { self.0.as_mut() }
    }
}

impl Drop for BlockBox {
    fn drop(&mut self) {
        // SAFETY: the pointer came from a `Box`, and this is its only owner.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}
