//! Which buffer an address belongs to.
//!
//! A block is listed while it is out of the heap, and says with one store whether a buffer has it, so
//! a hit in the pool takes no lock here.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::*};
use std::sync::{Arc, PoisonError, RwLock};

use gpu_core::MemoryKind;

use super::Block;
use crate::driver::Driver;
use crate::process;

/// The standard lock, which never allocates.
static LISTED: RwLock<BTreeMap<usize, Arc<Entry>>> = RwLock::new(BTreeMap::new());

thread_local! {
    /// The map allocates while it is locked, and a replaced `free` may then ask about that address.
    static EDITING: Cell<bool> = const { Cell::new(false) };
}

/// A live buffer, as [`allocation_at`] finds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allocation {
    base: usize,
    size: usize,
    kind: MemoryKind,
    /// The addresses of its `Block`, whose provenance is exposed, and of its `Driver`.
    pub(crate) block: usize,
    pub(crate) driver: usize,
}

impl Allocation {
    /// The address of its first element.
    pub fn base(&self) -> usize {
        self.base
    }

    /// Its size in bytes.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Its kind.
    pub fn kind(&self) -> MemoryKind {
        self.kind
    }
}

/// The live buffer, of any device, that `address` lies in; or `None` if it is not ours.
///
/// It never allocates and never starts a driver, so a replaced `free` may call it.
pub fn allocation_at(address: usize) -> Option<Allocation> {
    if EDITING.get() || !process::is_running() {
        return None;
    }
    let listed = LISTED.read().unwrap_or_else(PoisonError::into_inner);
    let entry = listed.range(..=address).next_back()?.1;
    let size = entry.size.load(Acquire);
    let base = entry.whole.base + entry.lead.load(Relaxed);
    (base..base + size).contains(&address).then_some(Allocation { base, size, ..entry.whole })
}

pub(crate) struct Listing(Arc<Entry>);

#[repr(align(64))]
struct Entry {
    whole: Allocation,
    lead: AtomicUsize,
    /// Zero while no buffer has the block.
    size: AtomicUsize,
}

impl Listing {
    /// Nothing, for memory that has no address.
    pub(super) fn new(driver: &Driver, block: &Block) -> Option<Self> {
        let host = block.memory.host_pointer().map(|pointer| pointer.as_ptr() as usize);
        let base = host.or(block.memory.device_address().map(|address| address as usize))?
            + block.range.start;
        let whole = Allocation {
            base,
            size: block.range.len(),
            kind: block.memory.kind(),
            block: block.pointer().addr(),
            driver: std::ptr::from_ref(driver).addr(),
        };
        let entry = Arc::new(Entry { whole, lead: 0.into(), size: 0.into() });
        edit(|listed| drop(listed.insert(base, entry.clone())));
        Some(Self(entry))
    }

    /// Says that a buffer has `size` bytes of the block, from `lead` on; or, with zero, that none has.
    #[inline]
    pub(crate) fn show(&self, lead: usize, size: usize) {
        self.0.lead.store(lead, Relaxed);
        self.0.size.store(size, Release);
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        edit(|listed| {
            if listed.get(&self.0.whole.base).is_some_and(|entry| Arc::ptr_eq(entry, &self.0)) {
                listed.remove(&self.0.whole.base);
            }
        });
    }
}

fn edit(change: impl FnOnce(&mut BTreeMap<usize, Arc<Entry>>)) {
    if process::is_running() {
        EDITING.set(true);
        change(&mut LISTED.write().unwrap_or_else(PoisonError::into_inner));
        EDITING.set(false);
    }
}
