//! Temporary device memory for the runtime's own copies. Adaptors and guard bytes do not apply to it.

use std::sync::Arc;

use gpu_core::{MemoryKind, Result};

use super::block::BlockBox;
use super::extent::Extent;
use super::pool::{Pools, StreamCache};
use crate::platform::process;

/// The pools of a device, as one stream allocates from them.
#[derive(Clone, Copy)]
pub(crate) struct ScratchSource<'a> {
    pub(crate) pools: &'a Pools,
    pub(crate) cache: &'a Arc<StreamCache>,
}

/// A block that returns to the pool on drop. The work on it may be unfinished then, as for any freed block.
pub(crate) struct Scratch<'a> {
    source: ScratchSource<'a>,
    /// `None` only while dropping.
    block: Option<BlockBox>,
    bytes: usize,
}

impl<'a> ScratchSource<'a> {
    /// `bytes` must not be zero.
    pub(crate) fn allocate(self, bytes: usize) -> Result<Scratch<'a>> {
        let block = self.pools.allocate(MemoryKind::Device, self.cache, bytes)?;
        Ok(Scratch { source: self, block: Some(block), bytes })
    }
}

impl Scratch<'_> {
    pub(crate) fn extent(&self) -> Extent<'_> {
        let block = self.block.as_ref().expect("only the drop takes the block");
        Extent::whole(block).part(0, self.bytes)
    }
}

impl Drop for Scratch<'_> {
    fn drop(&mut self) {
        match self.block.take() {
            Some(block) if process::is_running() => {
                self.source.pools.free(self.source.cache, block)
            }
            block => std::mem::forget(block),
        }
    }
}
