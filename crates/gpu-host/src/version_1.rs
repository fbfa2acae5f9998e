//! Running a group of a library that release 0.1.0 compiled. Users may have stored such libraries, so they must still run.
//!
//! These libraries have no scheduler of their own. A group's first item runs on a fiber. If it finishes without
//! reaching a barrier or a shuffle, the rest run as a plain loop. Otherwise each item gets its own fiber, and the
//! fibers take turns on one thread.

use std::ptr::null;

use corosensei::stack::{DefaultStack, Stack};
use corosensei::{Coroutine, Yielder};
use gpu_core::Result;

use crate::group::{Place, stray_barrier};
use crate::stacks::Stacks;

/// A kernel's entry point, which runs a range of one group's items.
pub(crate) type Entry = unsafe extern "C" fn(*mut Items);
/// A fiber that runs one item. It returns [`Items::one_each`].
type Fiber = Coroutine<(), Suspension, bool, DefaultStack>;

/// The value that an item yields at a barrier or a shuffle: its stack pointer, with the low bit set for a shuffle. It
/// is one word so that a fiber switch can pass it in a register.
#[derive(Clone, Copy)]
struct Suspension(usize);

impl Suspension {
    fn new(shuffling: bool, stack_pointer: usize) -> Self {
        Self(stack_pointer & !1 | usize::from(shuffling))
    }

    fn is_shuffle(self) -> bool {
        self.0 & 1 != 0
    }

    /// Returns how many bytes the item has used of its stack, which grows down from `base`.
    fn depth(self, base: usize) -> usize {
        base.wrapping_sub(self.0)
    }
}

/// A range of consecutive items of one group. The layout must match `Items` in the prelude of release 0.1.0.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Items {
    arguments: *const *const u8,
    suspend: unsafe extern "C" fn(*mut Items, bool),
    /// The running item's fiber, or null if the items run as a plain loop.
    fiber: *const Yielder<(), Suspension>,
    shared: *mut u8,
    groups: [u32; 3],
    group_size: [u32; 3],
    group: [u32; 3],
    /// The index of the first item in the range.
    first: u32,
    /// The index after the last item in the range.
    end: u32,
    /// Whether every `GRID_LOOP` runs exactly one iteration for each item of the group. If it is set on entry, a
    /// version of the kernel without bounds tests runs. On return, it says whether the condition held.
    one_each: bool,
    /// Set if an item that has no fiber reaches a barrier or a shuffle.
    strayed: bool,
}

/// The fiber of an item that has not finished.
struct ItemFiber {
    fiber: Fiber,
    state: ItemState,
    /// Whether this is the group's first item, whose stack is kept apart from the others.
    is_first: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum ItemState {
    NotStarted,
    InShuffle,
    AtBarrier,
}

impl From<Suspension> for ItemState {
    fn from(suspension: Suspension) -> Self {
        if suspension.is_shuffle() { Self::InShuffle } else { Self::AtBarrier }
    }
}

/// # Safety
/// Running the kernel at that place is sound.
pub(crate) unsafe fn run_group(entry: Entry, place: &Place, stacks: &mut Stacks) -> Result<()> {
    let Place { arguments, shared, groups, group_size, group } = *place;
    let items = Items {
        arguments,
        suspend,
        fiber: null(),
        shared,
        groups,
        group_size,
        group,
        first: 0,
        end: group_size.iter().product(),
        one_each: false,
        strayed: false,
    };
    let start = |item: u32, stack: DefaultStack| -> Fiber {
        Coroutine::with_stack(stack, move |fiber: &Yielder<(), Suspension>, ()| {
            let mut one = Items { fiber, first: item, end: item + 1, ..items };
            // SAFETY: the fiber ends before `run_group` returns, so the arguments are still alive.
            unsafe { entry(&mut one) };
            one.one_each
        })
    };
    let stack = stacks.take_first()?;
    let base = stack.base().get();
    let mut first = start(0, stack);
    let suspension = match first.resume(()) {
        corosensei::CoroutineResult::Yield(suspension) => suspension,
        corosensei::CoroutineResult::Return(one_each) => {
            stacks.first = Some(first.into_stack());
            let mut rest = Items { first: 1, one_each, ..items };
            // SAFETY: passed on to the caller.
            unsafe { entry(&mut rest) };
            return if rest.strayed { Err(stray_barrier()) } else { Ok(()) };
        }
    };

    stacks.borrow_others(items.end as usize - 1, suspension.depth(base)).inspect_err(|_| {
        // SAFETY: the fiber's frames belong to the kernel. They own no resources, and cannot be unwound.
        unsafe { first.force_reset() }
    })?;
    let mut fibers = vec![ItemFiber { fiber: first, state: suspension.into(), is_first: true }];
    fibers.extend((1..).zip(stacks.others.drain(..)).map(|(item, stack)| ItemFiber {
        fiber: start(item, stack),
        state: ItemState::NotStarted,
        is_first: false,
    }));
    // Each round resumes all the items that are in one state. A barrier is passed only when no item is in another
    // state, because the items at the barrier may be waiting for those in a shuffle.
    while let Some(next) = [ItemState::NotStarted, ItemState::InShuffle, ItemState::AtBarrier]
        .into_iter()
        .find(|&state| fibers.iter().any(|item| item.state == state))
    {
        let finished = fibers.extract_if(.., |item| {
            if item.state != next {
                return false;
            }
            if let Some(suspension) = item.fiber.resume(()).as_yield() {
                item.state = suspension.into();
            }
            item.fiber.done()
        });
        for ItemFiber { fiber, is_first, .. } in finished {
            if is_first {
                stacks.first = Some(fiber.into_stack());
            } else {
                stacks.others.push(fiber.into_stack());
            }
        }
    }
    Ok(())
}

/// Called by a kernel at a barrier or a shuffle, to switch to the group's other items.
///
/// # Safety
/// `items` belongs to the running item, and its `fiber` is null or the running fiber.
unsafe extern "C" fn suspend(items: *mut Items, shuffling: bool) {
    // SAFETY: passed on to the caller.
    unsafe {
        match (*items).fiber.as_ref() {
            Some(fiber) => fiber.suspend(Suspension::new(shuffling, (&raw const shuffling).addr())),
            None => (*items).strayed = true,
        }
    }
}
