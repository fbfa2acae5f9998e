//! Running a kernel's groups on the worker threads.
//!
//! A group's first item runs on a fiber. Every item of a group reaches the same barriers and shuffles, so if
//! that one reaches none, the rest run as a plain loop. Otherwise each gets a fiber, and they take turns.

use std::ptr::null;

use corosensei::stack::{DefaultStack, Stack};
use corosensei::{Coroutine, Yielder};
use gpu_core::{Argument, Error, ErrorKind, Geometry, Result};
use rayon::ThreadPool;
use rayon::prelude::*;
use smallvec::SmallVec;

use crate::stacks::Stacks;

pub(crate) type Entry = unsafe extern "C" fn(*mut Items);
/// It returns [`Items::one_each`].
type Fiber = Coroutine<(), Suspension, bool, DefaultStack>;

/// An item's stop at a barrier or a shuffle. It is one word, which a switch of fibers passes in a register.
#[derive(Clone, Copy)]
struct Suspension(usize);

impl Suspension {
    fn new(shuffling: bool, stack_pointer: usize) -> Self {
        Self(stack_pointer & !1 | usize::from(shuffling))
    }

    fn is_shuffle(self) -> bool {
        self.0 & 1 != 0
    }

    /// How many bytes the item has used of the stack that grows down from `base`.
    fn depth(self, base: usize) -> usize {
        base.wrapping_sub(self.0)
    }
}

/// The same as `Items` in prelude.h.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Items {
    arguments: *const *const u8,
    suspend: unsafe extern "C" fn(*mut Items, bool),
    fiber: *const Yielder<(), Suspension>,
    shared: *mut SharedLine,
    groups: [u32; 3],
    group_size: [u32; 3],
    group: [u32; 3],
    first: u32,
    end: u32,
    /// Going in, that every `GRID_LOOP` gives each item of the group one turn, which lets a form of the kernel
    /// with no test of the index run. Coming out, that each did.
    one_each: bool,
    /// An item with no fiber has reached a barrier or a shuffle.
    strayed: bool,
}

#[derive(Clone, Copy)]
#[repr(C, align(256))]
struct SharedLine([u8; 256]);

/// A launch that owns its arguments.
pub(crate) struct Launch {
    entry: Entry,
    geometry: Geometry,
    /// The arguments' bytes, one after another, and where each starts.
    values: SmallVec<[u8; 64]>,
    starts: SmallVec<[usize; 8]>,
}

/// What a worker needs for a run of groups.
struct Bench {
    arguments: Vec<*const u8>,
    shared: Vec<SharedLine>,
    stacks: Stacks,
}

impl Launch {
    pub(crate) fn new(entry: Entry, geometry: Geometry, arguments: &[Argument<'_>]) -> Self {
        let mut values = SmallVec::new();
        let mut starts = SmallVec::new();
        for argument in arguments {
            starts.push(values.len());
            match argument {
                Argument::Value(bytes) | Argument::Reaching(bytes, _) => {
                    values.extend_from_slice(bytes)
                }
                Argument::Pointer(span) => values.extend_from_slice(&span.address().to_ne_bytes()),
                Argument::Shared { offset, .. } => values.extend_from_slice(&offset.to_ne_bytes()),
                Argument::Null => values.extend_from_slice(&0_usize.to_ne_bytes()),
            }
        }
        Self { entry, geometry, values, starts }
    }

    /// # Safety
    /// The kernel is loaded, and is sound on these arguments.
    pub(crate) unsafe fn run(&self, workers: &ThreadPool) -> Result<()> {
        let Geometry { groups, group_size, shared_bytes, .. } = self.geometry;
        let [x, y, z] = groups.map(u64::from);
        let bench = || Bench {
            arguments: self.starts.iter().map(|&start| self.values[start..].as_ptr()).collect(),
            shared: vec![
                SharedLine([0; 256]);
                (shared_bytes as usize).div_ceil(size_of::<SharedLine>())
            ],
            stacks: Stacks::default(),
        };
        let run_one = |bench: &mut Bench, index: u64| {
            let group =
                if index < x { [index, 0, 0] } else { [index % x, index / x % y, index / x / y] };
            let items = Items {
                arguments: bench.arguments.as_ptr(),
                suspend,
                fiber: null(),
                shared: bench.shared.as_mut_ptr(),
                groups,
                group_size,
                group: group.map(|id| id as u32),
                first: 0,
                end: group_size.iter().product(),
                one_each: false,
                strayed: false,
            };
            // SAFETY: passed on to the caller; the bench outlives the call.
            unsafe { self.run_group(items, &mut bench.stacks) }
        };
        match x * y * z {
            1 => run_one(&mut bench(), 0),
            count => {
                let count = usize::try_from(count).unwrap_or(usize::MAX);
                // Each run costs a bench and may wake a thread, which a small group is not worth.
                let least = (count / workers.current_num_threads()).div_ceil(2).clamp(1, 16);
                let groups = (0..count).into_par_iter().with_min_len(least);
                workers.install(|| {
                    groups.try_for_each_init(bench, |bench, index| run_one(bench, index as u64))
                })
            }
        }
    }

    /// # Safety
    /// As for `run`.
    unsafe fn run_group(&self, items: Items, stacks: &mut Stacks) -> Result<()> {
        let entry = self.entry;
        let start = |item: u32, stack: DefaultStack| -> Fiber {
            Coroutine::with_stack(stack, move |fiber: &Yielder<(), Suspension>, ()| {
                let mut one = Items { fiber, first: item, end: item + 1, ..items };
                // SAFETY: the fiber ends before `run_group` returns, so the arguments are still there.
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
                return if rest.strayed { Err(diverged()) } else { Ok(()) };
            }
        };

        stacks.borrow_others(items.end as usize - 1, suspension.depth(base)).inspect_err(|_| {
            // SAFETY: the frames are the kernel's, which hold nothing and cannot be unwound.
            unsafe { first.force_reset() }
        })?;
        // Each comes with whether it is in a shuffle, once it has started, and whether it is the first.
        let mut fibers: Vec<(Fiber, Option<bool>, bool)> =
            vec![(first, Some(suspension.is_shuffle()), true)];
        let others = (1..).zip(stacks.others.drain(..));
        fibers.extend(others.map(|(item, stack)| (start(item, stack), None, false)));
        // Those that have not started go first; then those in a shuffle, which the rest may be waiting for.
        while let Some(turn) = [None, Some(true), Some(false)]
            .into_iter()
            .find(|turn| fibers.iter().any(|it| it.1 == *turn))
        {
            let finished = fibers.extract_if(.., |(fiber, state, _)| {
                *state == turn && {
                    *state = fiber.resume(()).as_yield().map(Suspension::is_shuffle);
                    fiber.done()
                }
            });
            for (fiber, _, is_first) in finished {
                if is_first {
                    stacks.first = Some(fiber.into_stack());
                } else {
                    stacks.others.push(fiber.into_stack());
                }
            }
        }
        Ok(())
    }
}

fn diverged() -> Error {
    Error::new(
        ErrorKind::DeviceLost,
        "an item reached a barrier or a shuffle that the first of its group did not",
    )
    .with_hint("every item of a group must reach each of them")
}

/// # Safety
/// `items` is the running item's, and its fiber is null or the running one.
unsafe extern "C" fn suspend(items: *mut Items, shuffling: bool) {
    // SAFETY: passed on to the caller.
    unsafe {
        match (*items).fiber.as_ref() {
            Some(fiber) => fiber.suspend(Suspension::new(shuffling, (&raw const shuffling).addr())),
            None => (*items).strayed = true,
        }
    }
}
