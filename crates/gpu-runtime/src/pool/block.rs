//! A range of memory, with its unfinished uses.

use std::ops::Range;
use std::sync::Arc;

use gpu_core::{Memory, Result};
use parking_lot::Mutex;

use super::heap::ChunkId;
use super::listing::Listing;
use crate::adaptors::Request;
use crate::driver::Driver;
use crate::order::{Access, Timeline, Usage};

/// It is owned by one buffer or one lane, and stays in its box.
pub(crate) struct Block {
    pub(crate) memory: Memory,
    pub(crate) range: Range<usize>,
    pub(crate) usage: Mutex<Usage<Arc<Timeline>>>,
    /// Guard bytes before the buffer's first element.
    pub(crate) lead: usize,
    /// What the device's adaptors were told of its present owner.
    pub(crate) request: Option<Request>,
    pub(crate) listing: Option<Listing>,
    /// `None` for memory that is not the pool's.
    pub(super) chunk: Option<ChunkId>,
    pub(super) class: Option<usize>,
}

impl Block {
    /// The whole of `memory`, which the caller answers for.
    pub(crate) fn foreign(driver: &Driver, memory: Memory) -> Box<Self> {
        Self::new(driver, memory, 0..memory.size(), Usage::default())
    }

    pub(super) fn new(
        driver: &Driver,
        memory: Memory,
        range: Range<usize>,
        usage: Usage<Arc<Timeline>>,
    ) -> Box<Self> {
        let usage = Mutex::new(usage);
        let mut block = Box::new(Self {
            memory,
            range,
            usage,
            lead: 0,
            request: None,
            listing: None,
            chunk: None,
            class: None,
        });
        block.listing = Listing::new(driver, &block);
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
