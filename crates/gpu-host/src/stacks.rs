//! The stacks of the fibers, which all worker threads share.
//!
//! Each stack takes two of the 65,530 mappings that Linux allows a process. It also takes address space, which `ulimit`
//! may limit. So the number of stacks lent at once is limited, and a worker whose group would exceed the limit waits
//! for another worker to finish. Stacks are made smaller only if a single group would not fit otherwise.

use std::cell::Cell;
use std::io;

use corosensei::stack::DefaultStack;
use gpu_core::{Error, ErrorKind, Result};
use parking_lot::{Condvar, Mutex};

use crate::device::read_memory;

/// The normal size of a stack. CUDA gives a thread at most 512 KiB of local memory. Only pages that are touched use
/// RAM.
pub(crate) const FULL_SIZE: usize = 1 << 20;
/// The minimum room on a reduced stack, beyond what the group's first item had used at its first barrier.
const HEADROOM: usize = 48 << 10;
/// The maximum number of stacks that are lent at once. Each worker's stack for first items does not count.
const MAX_LENT: usize = 12 << 10;

static STORE: Mutex<Store> =
    Mutex::new(Store { spare: Vec::new(), spare_size: FULL_SIZE, lent: 0, lent_bytes: 0 });
/// Notified when a worker returns its stacks to the store.
static RETURNED: Condvar = Condvar::new();

thread_local! {
    /// Each worker's own full-size stack for first items, so that a kernel with no barrier takes no lock.
    static FIRST: Cell<Option<DefaultStack>> = const { Cell::new(None) };
}

/// The stacks that are free for reuse, and the totals of those in use.
struct Store {
    spare: Vec<DefaultStack>,
    /// The size of every stack in `spare`.
    spare_size: usize,
    lent: usize,
    lent_bytes: usize,
}

/// The stacks that one worker uses for groups of one size.
pub(crate) struct Stacks {
    /// The size that the kernel asks for. If it is more than `FULL_SIZE`, the stacks are neither reduced nor kept.
    size: usize,
    /// The stack for each group's first item. It is `None` while an item runs on it.
    pub(crate) first: Option<DefaultStack>,
    /// The stacks for the other items, except those that items are running on.
    pub(crate) others: Vec<DefaultStack>,
    /// The number of stacks borrowed from the store, and the size of each.
    loan: Option<(usize, usize)>,
}

impl Stacks {
    pub(crate) fn new(size: usize) -> Self {
        Self { size, first: None, others: Vec::new(), loan: None }
    }

    pub(crate) fn take_first(&mut self) -> Result<DefaultStack> {
        let size = self.size;
        let kept =
            self.first.take().or_else(|| if size == FULL_SIZE { FIRST.take() } else { None });
        kept.map_or_else(|| DefaultStack::new(size), Ok).map_err(|error| no_memory(1, size, &error))
    }

    /// Puts `count` stacks in `others`, and blocks if the store has no room. `depth` is the number of stack bytes that
    /// the group's first item has used, which sets the minimum size. It returns false if the stacks that it already
    /// had will do.
    pub(crate) fn borrow_others(&mut self, count: usize, depth: usize) -> Result<bool> {
        let least = match self.size {
            FULL_SIZE => depth.saturating_add(HEADROOM).min(FULL_SIZE).next_power_of_two(),
            large => large,
        };
        if count == 0 || self.loan.is_some_and(|(lent, size)| lent == count && size >= least) {
            return Ok(false);
        }
        self.return_others();
        let mut budget = budget();
        let mut size = self.size;
        if size > FULL_SIZE {
            // The kernel probably touches what it asked for, so it must fit in RAM.
            budget = budget.min(usize::try_from(read_memory().total() / 2).unwrap_or(usize::MAX));
            if count.saturating_mul(size) > budget {
                return Err(no_memory(count, size, &io::ErrorKind::OutOfMemory.into()));
            }
        }
        while size > least && count * size > budget {
            size /= 2;
        }
        let mut store = STORE.lock();
        loop {
            let is_full = store.lent + count > MAX_LENT || store.lent_bytes + count * size > budget;
            if is_full && store.lent > 0 {
                RETURNED.wait(&mut store);
                continue;
            }
            // Mapping can fail even within the limits. If it does, wait for other workers' stacks or try smaller ones.
            match store.lend(count, size) {
                Ok(stacks) => {
                    self.others = stacks;
                    self.loan = Some((count, size));
                    return Ok(true);
                }
                Err(_) if store.lent > 0 => RETURNED.wait(&mut store),
                Err(_) if size > least => size /= 2,
                Err(error) => return Err(no_memory(count, size, &error)),
            }
        }
    }

    fn return_others(&mut self) {
        let Some((count, size)) = self.loan.take() else { return };
        let mut store = STORE.lock();
        if store.spare_size == size && size <= FULL_SIZE {
            store.spare.append(&mut self.others);
        }
        self.others.clear();
        store.lent -= count;
        store.lent_bytes -= count * size;
        RETURNED.notify_all();
    }
}

impl Store {
    fn lend(&mut self, count: usize, size: usize) -> io::Result<Vec<DefaultStack>> {
        if self.spare_size != size {
            self.spare.clear();
            self.spare_size = size;
        }
        let mut stacks = self.spare.split_off(self.spare.len().saturating_sub(count));
        stacks.reserve(count - stacks.len());
        while stacks.len() < count {
            stacks.push(DefaultStack::new(size)?);
        }
        self.lent += count;
        self.lent_bytes += count * size;
        Ok(stacks)
    }
}

impl Drop for Stacks {
    fn drop(&mut self) {
        if let Some(first) = self.first.take().filter(|_| self.size == FULL_SIZE) {
            FIRST.set(Some(first));
        }
        self.return_others();
    }
}

/// Returns the maximum total size of the stacks lent at once: a quarter of what the process may map.
#[cfg(unix)]
fn budget() -> usize {
    let limits = [libc::RLIMIT_AS, libc::RLIMIT_DATA].map(|resource| {
        let mut limit =
            libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
        // SAFETY: the pointer is to a local. If the call fails, the limit stays infinite.
        unsafe { libc::getrlimit(resource, &mut limit) };
        usize::try_from(limit.rlim_cur).unwrap_or(usize::MAX)
    });
    limits[0].min(limits[1]) / 4
}

#[cfg(not(unix))]
fn budget() -> usize {
    usize::MAX
}

fn no_memory(count: usize, size: usize, error: &io::Error) -> Error {
    let message =
        format!("no memory for {count} stacks of {} KiB for a kernel's items: {error}", size >> 10);
    Error::new(ErrorKind::DeviceLost, message)
        .with_hint("use smaller groups or private arrays, or raise `ulimit -v`")
}
