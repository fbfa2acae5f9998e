//! A stream's own free lists, which serve most allocations with one uncontended lock.
//!
//! A miss that the heap cannot serve empties the lists, so that blocks merge rather than the pool grow. A stream that
//! churns through a few buffers of ever new sizes would then miss every time. Once that shows, its lane is spared, up
//! to an allowance, and hands out blocks of up to twice the size asked for, so that a few serve all sizes.

use super::{BlockBox, class};
use crate::sync::Brief;

/// A lane that has been emptied this often, with no more than `FEW` buffers out, is churning.
const DRAINS: u32 = 16;
const FEW: usize = 64;
/// Larger requests get only blocks of their own class.
const LARGEST_LOOSE_FIT: usize = 32 << 20;

/// Whole blocks by size class, each ready for this stream with no wait. Aligned so that two threads'
/// lanes share no cache line.
#[repr(align(128))]
pub(crate) struct Lane {
    pub(super) timeline_id: u64,
    /// The bytes that it may keep while it is churning.
    allowance: usize,
    state: Brief<State>,
}

#[derive(Default)]
struct State {
    /// Empty once the stream is gone.
    bins: Vec<Bin>,
    /// A bit for each bin that holds a block, and a spare word.
    filled: [u64; class::COUNT.div_ceil(64) + 1],
    bytes: usize,
    /// Whether the pool has it on its list of lanes to empty. Only then does it take blocks.
    is_listed: bool,
    /// Blocks that its buffers have.
    out: usize,
    drains: u32,
}

type Bin = Vec<BlockBox>;

impl Lane {
    pub(super) fn new(timeline_id: u64, allowance: usize) -> Self {
        let bins = std::iter::repeat_with(Vec::new).take(class::COUNT).collect();
        Self { timeline_id, allowance, state: Brief::new(State { bins, ..State::default() }) }
    }

    /// Either way it counts a block as out, which `push` must follow.
    #[inline]
    pub(super) fn pop(&self, class: Option<(usize, usize)>) -> Option<BlockBox> {
        let state = &mut *self.state.lock();
        state.out += 1;
        let (class, size) = class?;
        let loose = state.is_churning() && size <= LARGEST_LOOSE_FIT.min(self.allowance);
        let words =
            u128::from(state.filled[class / 64 + 1]) << 64 | u128::from(state.filled[class / 64]);
        let above = ((words >> (class % 64)) as u32).trailing_zeros() as usize;
        let class =
            (above <= if loose { class::IN_A_DOUBLING } else { 0 }).then_some(class + above)?;
        let bin = state.bins.get_mut(class)?;
        let block = bin.pop()?;
        state.filled[class / 64] &= !(u64::from(bin.is_empty()) << (class % 64));
        state.bytes -= block.range.len();
        Some(block)
    }

    /// Gives the block back if it has no class, or the lane is not listed.
    #[inline]
    pub(super) fn push(&self, class: Option<usize>, block: BlockBox) -> Option<BlockBox> {
        let state = &mut *self.state.lock();
        state.out -= 1;
        match class {
            Some(class) if state.is_listed => state.store(class, block),
            _ => Some(block),
        }
    }

    /// Takes a block that `push` gave back, unless the lane is closed. The pool then lists the lane.
    pub(super) fn list_with(&self, class: usize, block: BlockBox) -> Option<BlockBox> {
        let state = &mut *self.state.lock();
        let refused = state.store(class, block);
        state.is_listed = refused.is_none();
        refused
    }

    /// Follows a `pop` whose request has failed.
    pub(super) fn abandon(&self) {
        self.state.lock().out -= 1;
    }

    /// Empties it for the miss of stream `id`, unless it is spared.
    pub(super) fn drain_for(&self, id: u64) -> Option<Bin> {
        let state = &mut *self.state.lock();
        if state.is_churning() && state.bytes < self.allowance {
            return None;
        }
        if id == self.timeline_id && state.bytes > 0 {
            state.drains = if state.out <= FEW { state.drains.saturating_add(1) } else { 0 };
        }
        Some(state.take_all())
    }

    pub(super) fn drain(&self) -> Bin {
        self.state.lock().take_all()
    }

    pub(super) fn close(&self) -> Bin {
        let state = &mut *self.state.lock();
        let blocks = state.take_all();
        state.bins = Vec::new();
        blocks
    }
}

impl State {
    #[inline]
    fn is_churning(&self) -> bool {
        self.drains >= DRAINS && self.out <= FEW
    }

    #[inline]
    fn store(&mut self, class: usize, block: BlockBox) -> Option<BlockBox> {
        let Some(bin) = self.bins.get_mut(class) else { return Some(block) };
        self.filled[class / 64] |= 1 << (class % 64);
        self.bytes += block.range.len();
        bin.push(block);
        None
    }

    /// The pool then takes the lane off its list.
    fn take_all(&mut self) -> Bin {
        let mut blocks = Bin::new();
        for (index, word) in self.filled.iter_mut().enumerate() {
            while *word != 0 {
                blocks.append(&mut self.bins[index * 64 + word.trailing_zeros() as usize]);
                *word &= *word - 1;
            }
        }
        (self.bytes, self.is_listed) = (0, false);
        blocks
    }
}
