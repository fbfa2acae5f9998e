//! Finding the buffer that an address lies in.
//!
//! A block has an entry in the map from when the heap hands it out until it returns to the heap. An atomic store in
//! the entry says whether a buffer has the block now, so an allocation from a stream cache need not lock the map.

use std::cell::Cell;
use std::collections::{BTreeMap, btree_map};
use std::sync::atomic::{AtomicUsize, Ordering::*};
use std::sync::{Arc, PoisonError, RwLock};

use gpu_core::MemoryKind;

use super::block::{Block, Origin};
use crate::driver::Driver;
use crate::platform::process;

/// The entries by base address. It uses the standard library's lock, because that one never allocates.
static ENTRIES: RwLock<BTreeMap<usize, Listed>> = RwLock::new(BTreeMap::new());

thread_local! {
    /// Set while this thread changes the map. The map may then call a replaced `free`, which may look an address up.
    static EDITING: Cell<bool> = const { Cell::new(false) };
}

/// A live buffer, as [`allocation_at`] finds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allocation {
    base: usize,
    size: usize,
    kind: MemoryKind,
    /// The address of its `Block`, whose provenance is exposed.
    pub(crate) block: usize,
    /// The address of its device's `Driver`.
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

    /// Its kind of memory.
    pub fn kind(&self) -> MemoryKind {
        self.kind
    }
}

/// Finds the live buffer, on any device, that `address` lies in. It returns `None` for any other address.
///
/// [Adopted](crate::Stream::adopt) buffers are found too. If several share bytes, only the oldest is.
///
/// It never allocates and never starts a driver, so a replaced `free` may call it.
///
/// ```
/// use gpu_runtime::{Device, allocation_at};
///
/// let buffer = Device::open_default()?.stream().alloc::<u32>(100)?;
/// if let Some(address) = buffer.as_view().device_address() {
///     assert_eq!(allocation_at(address as usize + 8).map(|it| it.size()), Some(400));
/// }
/// assert_eq!(allocation_at(&buffer as *const _ as usize), None);
/// # Ok::<(), gpu_runtime::Error>(())
/// ```
#[doc(alias("cudaPointerGetAttributes", "cuMemGetAddressRange", "hipPointerGetAttributes"))]
pub fn allocation_at(address: usize) -> Option<Allocation> {
    if address == 0 || !process::is_running() {
        return None;
    }
    // The thread-local variable is read only if it must be. In a shared library, glibc 2.39 calls `free` to bring a
    // thread's variables up to date after a `dlopen`, so a replaced `free` that reads one recurses for ever.
    let entries = match ENTRIES.try_read() {
        Ok(entries) => entries,
        Err(_) if EDITING.get() => return None,
        Err(_) => ENTRIES.read().unwrap_or_else(PoisonError::into_inner),
    };
    let (start, listed) = entries.range(..=address).next_back()?;
    let Entry { kind, block, driver, .. } = *listed.entry;
    let size = listed.entry.size.load(Acquire);
    let base = start + listed.entry.offset.load(Relaxed);
    (base..base + size).contains(&address).then_some(Allocation { base, size, kind, block, driver })
}

/// A block's entry in the map. Dropping it removes the entry.
pub(crate) struct AddressEntry {
    /// The block's address, which is its key in the map.
    start: usize,
    entry: Arc<Entry>,
}

/// What the map holds for a block.
struct Listed {
    end: usize,
    entry: Arc<Entry>,
}

struct Entry {
    kind: MemoryKind,
    /// As in `Allocation`.
    block: usize,
    driver: usize,
    /// Keeps the atomics of two entries off one cache line. Aligning the entry would make its allocation far slower.
    _padding: [u8; 16],
    /// The distance from the start of the block to the start of its buffer.
    offset: AtomicUsize,
    /// The size of the buffer, or zero while no buffer has the block.
    size: AtomicUsize,
}

impl AddressEntry {
    /// Returns `None` for memory that has no address, and for adopted memory that overlaps a block with an entry.
    pub(super) fn new(driver: &Driver, block: &Block) -> Option<Self> {
        let start = start_of(block)?;
        let end = start + block.range.len();
        let entry = Arc::new(Entry {
            kind: block.memory.kind(),
            block: block.pointer().addr(),
            driver: std::ptr::from_ref(driver).addr(),
            _padding: [0; 16],
            offset: 0.into(),
            size: 0.into(),
        });
        let may_alias = matches!(block.origin, Origin::Adopted { .. });
        let mut is_alias = false;
        edit(|entries| {
            is_alias =
                may_alias && entries.range(..end).next_back().is_some_and(|(_, it)| it.end > start);
            if !is_alias {
                entries.insert(start, Listed { end, entry: entry.clone() });
            }
        });
        if is_alias { None } else { Some(Self { start, entry }) }
    }

    /// The size of the block's buffer, or zero if it has none.
    pub(super) fn buffer_size(&self) -> usize {
        self.entry.size.load(Acquire)
    }

    /// Moves the entry to the `bytes` at `start`, where its block now is.
    pub(super) fn relocate(&mut self, start: usize, bytes: usize) {
        edit(|entries| {
            let entry = self.remove_from(entries).unwrap_or_else(|| self.entry.clone());
            entries.insert(start, Listed { end: start + bytes, entry });
        });
        self.start = start;
    }

    /// Another block's entry may have replaced this one, and is then left in the map.
    fn remove_from(&self, entries: &mut BTreeMap<usize, Listed>) -> Option<Arc<Entry>> {
        match entries.entry(self.start) {
            btree_map::Entry::Occupied(found) if Arc::ptr_eq(&found.get().entry, &self.entry) => {
                Some(found.remove().entry)
            }
            _ => None,
        }
    }

    /// Records that a buffer has `size` bytes of the block from `offset` on. A size of zero means no buffer.
    #[inline]
    pub(super) fn set_buffer(&self, offset: usize, size: usize) {
        self.entry.offset.store(offset, Relaxed);
        self.entry.size.store(size, Release);
    }
}

impl Drop for AddressEntry {
    fn drop(&mut self) {
        edit(|entries| drop(self.remove_from(entries)));
    }
}

/// The address by which a program knows the start of `block`, if it has one.
pub(super) fn start_of(block: &Block) -> Option<usize> {
    let host = block.memory.host_pointer().map(|pointer| pointer.as_ptr() as usize);
    Some(
        host.or(block.memory.device_address().map(|address| address as usize))? + block.range.start,
    )
}

fn edit(change: impl FnOnce(&mut BTreeMap<usize, Listed>)) {
    if process::is_running() {
        EDITING.set(true);
        change(&mut ENTRIES.write().unwrap_or_else(PoisonError::into_inner));
        EDITING.set(false);
    }
}
