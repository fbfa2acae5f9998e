//! Getting a block for a buffer and giving it back: the pool, the adaptors and the guard bytes.

use std::any::Any;
use std::mem::ManuallyDrop;
use std::panic::Location;
use std::sync::Arc;

use gpu_core::{MemoryKind, Result};

use super::{Kept, guard_bytes};
use crate::Device;
use crate::adaptors::Request;
use crate::order::{Clock, Timeline};
use crate::pool::{Block, BlockBox, Lane};

/// Where a stream's buffers come from and go back to. Each stream has its own, so that threads do not
/// contend for the device's reference count.
#[repr(align(128))]
pub(crate) struct Home {
    pub(crate) device: Device,
    pub(crate) timeline: Arc<Timeline>,
    pub(crate) lane: Arc<Lane>,
}

impl Home {
    /// A block for a buffer of `bytes`, which is not zero. One with no `call_site` is the runtime's own
    /// scratch, which nothing is told of.
    #[inline]
    pub(super) fn take(
        &self,
        kind: MemoryKind,
        bytes: usize,
        call_site: Option<&'static Location<'static>>,
    ) -> Result<BlockBox> {
        let core = &self.device.0;
        let block = match call_site {
            None => return core.pools.take(kind, &self.lane, bytes),
            Some(call_site) if core.is_watched() => {
                self.take_watched(Request::new(kind, bytes, self.timeline.id(), call_site))?
            }
            Some(_) => core.pools.take(kind, &self.lane, bytes)?,
        };
        block.listing.iter().for_each(|listing| listing.show(block.lead, bytes));
        Ok(block)
    }

    #[cold]
    fn take_watched(&self, request: Request) -> Result<BlockBox> {
        let (core, bytes) = (&self.device.0, request.bytes());
        core.driver.check()?;
        core.adaptors.around(&request, || {
            let with_guards = bytes.saturating_add(core.guard_bytes.saturating_mul(2));
            let mut block = core.pools.take(request.kind(), &self.lane, with_guards)?;
            block.lead = core.guard_bytes;
            if block.lead > 0
                && let Err(error) = guard_bytes::lay(self, &block, bytes)
            {
                core.pools.of(request.kind()).give(&self.lane, block);
                return Err(error);
            }
            block.request = Some(request);
            Ok(block)
        })
    }

    #[inline]
    pub(super) fn give(self: &Arc<Self>, mut block: BlockBox, bytes: usize) {
        if block.usage.is_shared() {
            let Some(unkept) = Kept::inherit(block, self, bytes) else { return };
            block = unkept;
        }
        let core = &self.device.0;
        block.listing.iter().for_each(|listing| listing.show(0, 0));
        if let Some(request) = block.request {
            if let Err(error) = self.check_guards(&block, bytes) {
                core.driver.defer(error);
            }
            block.request = None;
            core.adaptors.freed(&request);
        }
        if !block.is_pooled() {
            if let Err(error) = self.disown(block) {
                core.driver.defer(error);
            }
        // A forgotten guard may have left it mapped.
        } else if !block.usage.get_mut().is_open_on_host() {
            core.pools.of(block.memory.kind()).give(&self.lane, block);
        }
    }

    /// Waits for the work on memory that is not the pool's, and gives its owner. On a failure that is leaked,
    /// since the device may still be using it.
    #[cold]
    pub(super) fn disown(&self, mut block: BlockBox) -> Result<Option<Box<dyn Any + Send + Sync>>> {
        let Some(owner) = block.owner.take() else { return Ok(None) };
        let (driver, value) = (&self.device.0.driver, ManuallyDrop::new(owner.value));
        // The memory is the user's, so a wait that fails is worth a second try.
        driver
            .check()
            .and_then(|()| block.wait_until_idle().or_else(|_| block.wait_until_idle()))?;
        if owner.registered {
            // SAFETY: the memory is registered, and its work has finished.
            driver.call(|context| unsafe { context.unregister(block.memory) })?;
        }
        Ok(Some(ManuallyDrop::into_inner(value)))
    }

    pub(super) fn check_guards(&self, block: &Block, bytes: usize) -> Result<()> {
        if block.lead == 0 { Ok(()) } else { guard_bytes::check(self, block, bytes) }
    }
}
