//! Running a kernel's groups on the worker threads.
//!
//! A group's first item runs on a fiber. Every item of a group reaches the same barriers, so if that
//! one reaches none, the rest run as a plain loop. Otherwise each gets a fiber, and they take turns.

use std::cell::RefCell;
use std::ptr::null;

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, Yielder};
use gpu_core::{Error, ErrorKind, Geometry, Result};
use rayon::ThreadPool;
use rayon::prelude::*;

/// CUDA gives an item 512 KiB of local memory at most. Only the pages that are touched cost anything.
const FIBER_STACK: usize = 1 << 20;

pub(crate) type Entry = unsafe extern "C" fn(*const Items);
type Fiber = Coroutine<(), (), (), DefaultStack>;

thread_local! {
    static SPARE_STACKS: RefCell<Vec<DefaultStack>> = const { RefCell::new(Vec::new()) };
}

/// The same as `Items` in prelude.h.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Items {
    arguments: *const *const u8,
    suspend: unsafe extern "C" fn(*const Yielder<(), ()>),
    fiber: *const Yielder<(), ()>,
    groups: [u32; 3],
    group_size: [u32; 3],
    group: [u32; 3],
    first: u32,
    end: u32,
}

/// A launch that owns its arguments.
pub(crate) struct Launch {
    entry: Entry,
    geometry: Geometry,
    values: Vec<Vec<u8>>,
}

impl Launch {
    pub(crate) fn new(entry: Entry, geometry: Geometry, values: Vec<Vec<u8>>) -> Self {
        Self { entry, geometry, values }
    }

    /// # Safety
    /// The kernel is loaded, and is sound on these arguments.
    pub(crate) unsafe fn run(&self, workers: &ThreadPool) -> Result<()> {
        let Geometry { groups, group_size, .. } = self.geometry;
        let [x, y, z] = groups.map(u64::from);
        let pointers = || self.values.iter().map(|value| value.as_ptr()).collect::<Vec<_>>();
        let run_one = |pointers: &mut Vec<*const u8>, index: u64| {
            let group = [index % x, index / x % y, index / x / y].map(|id| id as u32);
            let (arguments, end) = (pointers.as_ptr(), group_size.iter().product());
            let items = Items {
                arguments,
                suspend,
                fiber: null(),
                groups,
                group_size,
                group,
                first: 0,
                end,
            };
            // SAFETY: passed on to the caller; the arguments outlive the call.
            SPARE_STACKS.with_borrow_mut(|stacks| unsafe { self.run_group(items, stacks) })
        };
        workers.install(|| (0..x * y * z).into_par_iter().try_for_each_init(pointers, run_one))
    }

    /// # Safety
    /// As for `run`.
    unsafe fn run_group(&self, items: Items, stacks: &mut Vec<DefaultStack>) -> Result<()> {
        let entry = self.entry;
        let start = |item: u32, stack: DefaultStack| -> Fiber {
            Coroutine::with_stack(stack, move |fiber: &Yielder<(), ()>, ()| {
                // SAFETY: the fiber ends before `run_group` returns, so the arguments are still there.
                unsafe { entry(&Items { fiber, first: item, end: item + 1, ..items }) }
            })
        };
        let mut first = start(0, take_stack(stacks)?);
        first.resume(());
        if first.done() {
            stacks.push(first.into_stack());
            // SAFETY: passed on to the caller.
            unsafe { entry(&Items { first: 1, ..items }) };
            return Ok(());
        }

        let rest: Result<Vec<Fiber>> =
            (1..items.end).map(|item| Ok(start(item, take_stack(stacks)?))).collect();
        let mut fibers = match rest {
            Ok(rest) => rest,
            Err(error) => {
                // SAFETY: the frames are the kernel's, which hold nothing and cannot be unwound.
                unsafe { first.force_reset() };
                return Err(error);
            }
        };
        // The first is already at the barrier, so it takes the last turn of each round.
        fibers.push(first);
        while !fibers.is_empty() {
            let finished = fibers.extract_if(.., |fiber| fiber.resume(()).as_return().is_some());
            stacks.extend(finished.map(Coroutine::into_stack));
        }
        Ok(())
    }
}

fn take_stack(stacks: &mut Vec<DefaultStack>) -> Result<DefaultStack> {
    stacks.pop().map_or_else(|| DefaultStack::new(FIBER_STACK), Ok).map_err(|error| {
        Error::new(
            ErrorKind::DeviceLost,
            format!("no memory for the stack of a kernel's item: {error}"),
        )
    })
}

/// # Safety
/// `fiber` is null or the running fiber's own.
unsafe extern "C" fn suspend(fiber: *const Yielder<(), ()>) {
    // SAFETY: passed on to the caller.
    if let Some(fiber) = unsafe { fiber.as_ref() } {
        fiber.suspend(());
    }
}
