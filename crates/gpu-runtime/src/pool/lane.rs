//! A stream's own free lists, which serve most allocations with one uncontended lock.

use super::BlockBox;
use crate::sync::Brief;

/// Whole blocks by size class, each ready for this stream with no wait. Aligned so that two threads'
/// lanes share no cache line.
#[repr(align(128))]
pub(crate) struct Lane {
    pub(super) timeline_id: u64,
    /// `None` once the stream is gone.
    bins: Brief<Option<Vec<Bin>>>,
}

type Bin = Vec<BlockBox>;

impl Lane {
    pub(super) fn new(timeline_id: u64) -> Self {
        Self { timeline_id, bins: Brief::new(Some(Vec::new())) }
    }

    #[inline]
    pub(super) fn pop(&self, class: usize) -> Option<BlockBox> {
        self.bins.lock().as_mut()?.get_mut(class)?.pop()
    }

    /// Gives the block back if the lane is closed.
    #[inline]
    pub(super) fn push(&self, class: usize, block: BlockBox) -> Option<BlockBox> {
        let mut bins = self.bins.lock();
        let Some(bins) = bins.as_mut() else { return Some(block) };
        if bins.len() <= class {
            bins.resize_with(class + 1, Vec::new);
        }
        bins[class].push(block);
        None
    }

    pub(super) fn drain(&self) -> Bin {
        self.bins.lock().iter_mut().flatten().flat_map(|bin| bin.drain(..)).collect()
    }

    pub(super) fn close(&self) -> Bin {
        self.bins.lock().take().into_iter().flatten().flatten().collect()
    }
}
