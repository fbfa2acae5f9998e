//! What a buffer owns: its block, and a reference to the state of the stream that allocated it.
//!
//! Atomic operations are most of the cost of a hit in the pool, and cloning and dropping an `Arc` would double their
//! number. So the pooled buffers of a stream share *one* strong reference. They count themselves under the lock of the
//! stream's cache, which they take anyway. The first creates the reference, and the last drops it.

use std::mem::ManuallyDrop;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use gpu_core::{MemoryKind, Result};

use super::stream::StreamState;
use crate::memory::{Block, BlockBox, CacheLock};
use crate::platform::process;

/// A buffer's memory, which is freed on drop.
pub(crate) struct BufferMemory {
    /// An empty buffer has no block.
    block: Option<BlockBox>,
    /// A copy of the shared reference if [`shares_reference`] holds for the block, and otherwise a reference of its own.
    stream: ManuallyDrop<Arc<StreamState>>,
}

impl BufferMemory {
    /// Allocates `bytes` from the pool. `call_site` is as for [`StreamState::allocate`].
    #[inline(always)]
    pub(crate) fn allocate(
        stream: &Arc<StreamState>,
        kind: MemoryKind,
        bytes: usize,
        call_site: Option<&'static Location<'static>>,
    ) -> Result<Self> {
        if bytes == 0 {
            return Ok(Self::adopt(stream, None));
        }
        if !stream.has_fast_path {
            let block = stream.allocate(kind, bytes, call_site)?;
            return Ok(Self::adopt(stream, Some(block)));
        }
        let block = allocate_and_join(stream, kind, bytes, call_site.is_some())?;
        // SAFETY: the buffer has joined, so the shared reference lasts until it leaves. The copy is never dropped.
        let stream = ManuallyDrop::new(unsafe { std::ptr::read(stream) });
        Ok(Self { block: Some(block), stream })
    }

    /// Takes a block that did not come from the fast path.
    #[inline]
    pub(crate) fn adopt(stream: &Arc<StreamState>, block: Option<BlockBox>) -> Self {
        assert!(!block.as_ref().is_some_and(|block| shares_reference(stream, block)));
        Self { block, stream: ManuallyDrop::new(stream.clone()) }
    }

    #[inline]
    pub(crate) fn block(&self) -> Option<&Block> {
        self.block.as_deref()
    }

    #[inline]
    pub(crate) fn stream(&self) -> &Arc<StreamState> {
        &self.stream
    }

    /// Takes the block out if it is not the pool's and `accepts` it.
    pub(crate) fn take_unpooled_if(
        &mut self,
        accepts: impl FnOnce(&Block) -> bool,
    ) -> Option<BlockBox> {
        self.block.take_if(|block| !block.is_pooled() && accepts(block))
    }
}

impl Drop for BufferMemory {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let stream = unsafe { std::ptr::read(&self.stream) };
        let is_shared = self.block().is_some_and(|block| shares_reference(&stream, block));
        // No driver may be called while the process exits, or in a forked child.
        let block = self.block.take_if(|_| process::is_running());
        std::mem::forget(self.block.take());
        if !is_shared {
            let stream = ManuallyDrop::into_inner(stream);
            block.into_iter().for_each(|block| stream.free(block));
        } else if let Some(block) = block {
            // SAFETY: such a block comes only from `allocate`, which has joined.
            unsafe { free_and_leave(stream, block) };
        }
    }
}

#[inline]
fn shares_reference(stream: &StreamState, block: &Block) -> bool {
    stream.has_fast_path && block.is_pooled()
}

#[inline(never)]
fn allocate_and_join(
    stream: &Arc<StreamState>,
    kind: MemoryKind,
    bytes: usize,
    publishes: bool,
) -> Result<BlockBox> {
    let block =
        stream.device.pools.allocate_then(kind, &stream.cache, bytes, |lock| join(stream, lock))?;
    if publishes {
        block.publish_buffer(bytes);
    }
    Ok(block)
}

/// Once the cache is unlocked, another thread may free the last buffer, and with it the stream's state and the device. So
/// this function unlocks the cache itself: a callee that did so would still hold references to those.
///
/// # Safety
/// The block's buffer has joined, and has not left.
#[inline(never)]
unsafe fn free_and_leave(stream: ManuallyDrop<Arc<StreamState>>, mut block: BlockBox) {
    if block.tracker.is_aliased() || block.tracker.get_mut().is_open_on_host() {
        let own = Arc::clone(&stream);
        // SAFETY: the caller's promise.
        let last = unsafe { leave(&stream, &own.cache.lock()) };
        drop(last);
        return own.free(block);
    }
    block.withdraw_buffer();
    let (lock, refused) = stream.device.pools.start_free(&stream.cache, block);
    let unfinished = refused.map(|refused| (Arc::clone(&stream), refused));
    // SAFETY: the caller's promise.
    let last = unsafe { leave(&stream, &lock) };
    drop(lock);
    if let Some((own, refused)) = unfinished {
        own.device.pools.finish_free(&own.cache, refused);
    }
    drop(last);
}

/// Counts one more buffer among those that share the reference. `_lock` is that of the stream's cache.
#[inline]
fn join(stream: &Arc<StreamState>, _lock: &CacheLock<'_>) {
    let before = stream.sharing_buffers.load(Relaxed);
    stream.sharing_buffers.store(before + 1, Relaxed);
    if before == 0 {
        std::mem::forget(stream.clone());
    }
}

/// Undoes [`join`]. The last buffer gets the shared reference, which it must keep until it has unlocked the cache.
///
/// # Safety
/// The caller has joined, and has not left. `_lock` is that of the stream's cache.
#[inline]
unsafe fn leave(stream: &Arc<StreamState>, _lock: &CacheLock<'_>) -> Option<Arc<StreamState>> {
    let after = stream.sharing_buffers.load(Relaxed) - 1;
    stream.sharing_buffers.store(after, Relaxed);
    // SAFETY: this is the reference that `join` forgot, and no buffer shares it any more.
    (after == 0).then(|| unsafe { std::ptr::read(stream) })
}
