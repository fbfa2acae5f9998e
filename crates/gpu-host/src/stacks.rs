//! The fibers' stacks, which all workers share.
//!
//! Each takes two of the 65,530 mappings that Linux allows a process, so only so many are made, and a
//! worker whose group needs more waits for another to finish.

use std::cell::Cell;

use corosensei::stack::DefaultStack;
use gpu_core::{Error, ErrorKind, Result};
use parking_lot::{Condvar, Mutex};

/// CUDA gives an item 512 KiB of local memory at most. Only the pages that are touched cost anything.
const SIZE: usize = 1 << 20;
/// Not counting each worker's first.
const MOST_LENT: usize = 12 << 10;

static STORE: Mutex<Store> = Mutex::new(Store { spare: Vec::new(), lent: 0 });
static RETURNED: Condvar = Condvar::new();

thread_local! {
    /// Kept by each worker, so that a kernel with no barrier takes no lock.
    static FIRST: Cell<Option<DefaultStack>> = const { Cell::new(None) };
}

struct Store {
    spare: Vec<DefaultStack>,
    lent: usize,
}

/// One worker's stacks, for groups of one size.
#[derive(Default)]
pub(crate) struct Stacks {
    idle: Vec<DefaultStack>,
    borrowed: usize,
}

impl Stacks {
    pub(crate) fn take_first(&mut self) -> Result<DefaultStack> {
        self.idle.pop().or_else(|| FIRST.take()).map_or_else(make, Ok)
    }

    /// The stacks for all of a group's items but the first.
    pub(crate) fn take(&mut self, count: usize) -> Result<Vec<DefaultStack>> {
        if self.borrowed < count {
            let mut store = STORE.lock();
            RETURNED.wait_while(&mut store, |store| store.lent + count > MOST_LENT);
            (store.lent, self.borrowed) = (store.lent + count, self.borrowed + count);
            let kept = store.spare.len().saturating_sub(count);
            self.idle.extend(store.spare.drain(kept..));
        }
        (0..count).map(|_| self.idle.pop().map_or_else(make, Ok)).collect()
    }

    pub(crate) fn give(&mut self, stack: DefaultStack) {
        self.idle.push(stack);
    }
}

impl Drop for Stacks {
    fn drop(&mut self) {
        if let Some(first) = self.idle.pop() {
            FIRST.set(Some(first));
        }
        if self.borrowed > 0 {
            let mut store = STORE.lock();
            store.spare.append(&mut self.idle);
            store.lent -= self.borrowed;
            RETURNED.notify_all();
        }
    }
}

fn make() -> Result<DefaultStack> {
    DefaultStack::new(SIZE).map_err(|error| {
        Error::new(
            ErrorKind::DeviceLost,
            format!("no memory for the stack of a kernel's item: {error}"),
        )
    })
}
