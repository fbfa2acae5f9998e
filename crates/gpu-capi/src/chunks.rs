//! The table of driver allocations, by address.
//!
//! It holds the chunks of every device's pool, so that a copy can tell a freed pointer from ordinary host memory. It
//! also holds whatever `gpurt_default_malloc` has allocated, so that `gpurt_default_free` can find it by its address.

use std::collections::BTreeMap;

use gpu_core::Memory;
use parking_lot::RwLock;

static CHUNKS: RwLock<BTreeMap<usize, Memory>> = RwLock::new(BTreeMap::new());

/// Records `memory` and returns it. Memory that has no address, or whose address is already recorded, is not added.
pub(crate) fn insert(memory: Memory) -> Memory {
    let address = address_of(&memory);
    if address != 0 {
        CHUNKS.write().entry(address).or_insert(memory);
    }
    memory
}

pub(crate) fn starting_at(address: usize) -> Option<Memory> {
    CHUNKS.read().get(&address).copied()
}

/// Returns whether `address` lies inside any recorded allocation.
pub(crate) fn contains(address: usize) -> bool {
    let chunks = CHUNKS.read();
    let nearest = chunks.range(..=address).next_back();
    nearest.is_some_and(|(base, memory)| address - base < memory.size())
}

pub(crate) fn take(address: usize) -> Option<Memory> {
    CHUNKS.write().remove(&address)
}

/// Removes the record of `memory`, unless its address is recorded for a different allocation.
pub(crate) fn remove(memory: &Memory) {
    let address = address_of(memory);
    let mut chunks = CHUNKS.write();
    if chunks.get(&address) == Some(memory) {
        chunks.remove(&address);
    }
}

/// Returns the address by which C knows `memory`, or zero if the device's memory has no addresses.
pub(crate) fn address_of(memory: &Memory) -> usize {
    match memory.host_pointer() {
        Some(pointer) => pointer.as_ptr().expose_provenance(),
        None => memory.device_address().unwrap_or(0) as usize,
    }
}
