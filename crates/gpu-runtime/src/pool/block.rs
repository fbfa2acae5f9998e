//! A range of memory, with its unfinished uses.

use std::any::Any;
use std::ops::Range;
use std::sync::{Arc, Weak};

use aliasable::boxed::AliasableBox;
use gpu_core::{Memory, Result};

use super::heap::ChunkId;
use super::listing::Listing;
use crate::adaptors::Request;
use crate::driver::Driver;
use crate::order::{Access, Ledger, Timeline, Usage};
use crate::sync::Mutex;

/// Listings and graphs point into it, which a plain `Box` would not allow.
pub(crate) type BlockBox = AliasableBox<Block>;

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
}

/// What answers for memory that is not the pool's. It is dropped once the work on that has finished.
pub(crate) struct Owner {
    pub(crate) value: Box<dyn Any + Send + Sync>,
    /// Whether the memory is to be unregistered first.
    pub(crate) registered: bool,
}

impl Block {
    /// The whole of `memory`, which the caller answers for.
    pub(crate) fn foreign(driver: &Driver, memory: Memory) -> BlockBox {
        Self::new(driver, memory, 0..memory.size(), Usage::default())
    }

    /// The last `bytes` of `memory`, which the caller answers for. It is not listed.
    pub(crate) fn unlisted(memory: Memory, bytes: usize) -> BlockBox {
        Self::boxed(memory, memory.size() - bytes..memory.size(), Usage::default())
    }

    pub(crate) fn unbox(block: BlockBox) -> Self {
        *AliasableBox::into_unique(block)
    }

    pub(super) fn new(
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
        AliasableBox::from_unique(Box::new(Self {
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
        }))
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
