//! The state of one stream, and the allocation and freeing of its buffers' blocks.

use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use crossbeam_utils::CachePadded;
use gpu_core::{MemoryKind, Result};

use super::device::DeviceState;
use super::guard_bytes;
use super::locals::Locals;
use crate::memory::{BlockBox, Origin, Request, Retained, ScratchSource, StreamCache, Watched};
use crate::order::{Clock, Timeline};
use crate::transfer::Transfers;

/// Each buffer holds the state of the stream that allocated it, even after that stream is closed. Holding the device's
/// state directly would make all threads contend for one reference count.
pub(crate) struct StreamState {
    pub(crate) device: Arc<DeviceState>,
    pub(crate) timeline: Arc<Timeline>,
    pub(super) cache: Arc<StreamCache>,
    /// Whether the device has no adaptors, guard bytes or implicit ordering, so that only the pool sees an allocation.
    pub(super) has_fast_path: bool,
    /// The buffers that [share one reference](super::buffer_memory) to this state. It changes only under the cache's lock.
    /// The padding also keeps the reference counts of two streams off the same cache line.
    pub(super) sharing_buffers: CachePadded<AtomicUsize>,
    /// Unused on the shared stream, which has many states, and keeps its values in the device.
    locals: Locals,
}

impl StreamState {
    /// The state of the device's shared stream.
    pub(crate) fn shared(device: &Arc<DeviceState>) -> Arc<Self> {
        Self::from_parts(device, device.shared_timeline.clone(), device.shared_cache.clone())
    }

    /// The state of a new stream, which must later be [closed](Self::close).
    pub(crate) fn open(device: &Arc<DeviceState>, timeline: Arc<Timeline>) -> Arc<Self> {
        // With implicit ordering every free is an operation of the shared stream, so only its cache could hold blocks.
        let cache = match device.exposed_streams() {
            Some(_) => device.shared_cache.clone(),
            None => device.pools.device().new_stream_cache(&timeline),
        };
        device.add_timeline(timeline.clone());
        Self::from_parts(device, timeline, cache)
    }

    /// Calls `work` with the state of a stream on a borrowed timeline, and then closes that.
    pub(crate) fn with_borrowed<T>(
        device: &Arc<DeviceState>,
        timeline: Arc<Timeline>,
        work: impl FnOnce(Arc<Self>) -> T,
    ) -> T {
        struct CloseOnDrop<'a>(&'a DeviceState, Arc<Timeline>);
        impl Drop for CloseOnDrop<'_> {
            fn drop(&mut self) {
                self.1.close();
                // Other threads can wait for the timeline only now that it has its final event.
                self.0.add_timeline(self.1.clone());
            }
        }

        let _close = CloseOnDrop(device, timeline.clone());
        // Such a stream allocates nothing, so it needs no cache of its own.
        work(Self::from_parts(device, timeline, device.shared_cache.clone()))
    }

    fn from_parts(
        device: &Arc<DeviceState>,
        timeline: Arc<Timeline>,
        cache: Arc<StreamCache>,
    ) -> Arc<Self> {
        Arc::new(Self {
            device: device.clone(),
            timeline,
            cache,
            has_fast_path: !device.is_watched() && device.exposed_streams().is_none(),
            sharing_buffers: CachePadded::default(),
            locals: Locals::default(),
        })
    }

    pub(crate) fn locals(&self) -> &Locals {
        if Arc::ptr_eq(&self.timeline, &self.device.shared_timeline) {
            &self.device.shared_locals
        } else {
            &self.locals
        }
    }

    /// Releases the stream's queue, and returns its cached blocks to the heap. It waits for the stream's work only if
    /// the stream has local values.
    pub(crate) fn close(&self) {
        self.locals.clear(&self.device.driver, || {
            self.timeline.count_foreign_work();
            self.timeline.synchronize()
        });
        self.timeline.close();
        if !Arc::ptr_eq(&self.cache, &self.device.shared_cache) {
            self.device.pools.device().close_stream_cache(&self.cache);
        }
    }

    /// The transfer engine on this stream.
    #[inline]
    pub(crate) fn transfers(&self) -> Transfers<'_> {
        let scratch = ScratchSource { pools: &self.device.pools, cache: &self.cache };
        self.device.transfer_engine.on(&self.timeline, scratch)
    }

    /// Allocates the block for a buffer of `bytes`, which must not be zero. A buffer with no `call_site` is the
    /// runtime's own: it has no guard bytes, and neither adaptors nor `allocation_at` see it.
    #[inline(never)]
    pub(super) fn allocate(
        &self,
        kind: MemoryKind,
        bytes: usize,
        call_site: Option<&'static Location<'static>>,
    ) -> Result<BlockBox> {
        let device = &*self.device;
        let block = match call_site {
            None => return device.pools.allocate(kind, &self.cache, bytes),
            Some(call_site) if device.is_watched() => {
                self.allocate_watched(Request::new(kind, bytes, self.timeline.id(), call_site))?
            }
            Some(_) => device.pools.allocate(kind, &self.cache, bytes)?,
        };
        // A scratch block returns to the pool with no fence, and a non-blocking stream may still be using it.
        if device.exposed_streams().is_some()
            && block.tracker.lock().is_busy_elsewhere(device.shared_timeline.id())
        {
            device.fence_reuse(&block)?;
        }
        block.publish_buffer(bytes);
        Ok(block)
    }

    #[cold]
    fn allocate_watched(&self, request: Request) -> Result<BlockBox> {
        let device = &*self.device;
        let guard_bytes = device.guard_bytes;
        device.driver.check()?;
        device.adaptors.allocate(&request, || {
            let with_guards = request.bytes().saturating_add(guard_bytes.saturating_mul(2));
            let mut block = device.pools.allocate(request.kind(), &self.cache, with_guards)?;
            if let Origin::Pool(pooled) = &mut block.origin {
                pooled.watched = Some(Watched { request, guard_bytes });
            }
            if let Err(error) = guard_bytes::write(self.transfers(), &block) {
                device.pools.free(&self.cache, block);
                return Err(error);
            }
            Ok(block)
        })
    }

    /// Frees the block of a buffer that is being dropped. Errors go to `Device::take_error`.
    pub(super) fn free(self: &Arc<Self>, mut block: BlockBox) {
        if block.tracker.is_aliased() {
            let state = self.clone();
            match Retained::defer_free(block, move |block| state.free(block)) {
                Some(not_retained) => block = not_retained,
                None => return,
            }
        }
        let device = &*self.device;
        block.withdraw_buffer();
        if matches!(block.origin, Origin::Borrowed) {
            return;
        }
        // After a failed fence, foreign work may still be using the memory, so it is leaked.
        let is_fenced = device.exposed_streams().is_none()
            || device.fence_reuse(&block).map_err(|error| device.driver.defer(error)).is_ok();
        if let Some(watched) = block.watched() {
            if let Err(error) = guard_bytes::check(device, &block) {
                device.driver.defer(error);
            }
            device.adaptors.freed(&watched.request);
        }
        if !block.is_pooled() {
            self.free_unpooled(block, is_fenced);
        } else if is_fenced && !block.tracker.get_mut().is_open_on_host() {
            // A block whose guard was leaked may still be mapped, so its memory never returns to the pool.
            device.pools.free(&self.cache, block);
        }
    }

    #[cold]
    fn free_unpooled(&self, block: BlockBox, is_fenced: bool) {
        let device = &*self.device;
        if let Some(growth) = block.growth() {
            let requests = std::mem::take(&mut growth.lock().requests);
            requests.iter().for_each(|request| device.adaptors.freed(request));
            if is_fenced {
                device.pools.free_growable(block);
            }
        } else if is_fenced && let Err(error) = block.into_owner(&device.driver) {
            device.driver.defer(error);
        }
    }
}
