//! Running a kernel's groups on one thread. The library schedules their items itself, as `fibers.h` describes.
//! This side lends it stacks, and reports its failures.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_void};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::{null, null_mut};

use corosensei::stack::{DefaultStack, Stack};
use corosensei::{Coroutine, Yielder};
use gpu_core::{Error, ErrorKind, Result};

use crate::check::Checker;
use crate::device::MAX_GROUP_SIZE;
use crate::stacks::Stacks;

/// A kernel's entry point, which runs a row of groups.
pub(crate) type Entry = unsafe extern "C" fn(*mut Group);
/// The function with which a fiber starts. It takes the item's number, and never returns.
type Start = unsafe extern "C" fn(u32);

// These match the constants of the same names in fibers.h.
const WORKER: u32 = MAX_GROUP_SIZE;
const NONE: u32 = 0;
const STRAY_BARRIER: u32 = 1;
const ASSERTION: u32 = 3;
const CHECK: u32 = 4;

/// A launch's arguments and shared memory, and one group's position in its grid.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub(crate) arguments: *const *const u8,
    pub(crate) shared: *mut u8,
    pub(crate) groups: [u32; 3],
    pub(crate) group_size: [u32; 3],
    pub(crate) group: [u32; 3],
}

/// The state of the running group. The layout, up to and including `scratch`, must match `Group` in fibers.h.
#[repr(C, align(64))]
pub(crate) struct Group {
    arguments: *const *const u8,
    shared: *mut u8,
    /// The top of the stack on which the first item runs.
    first_stack: usize,
    borrow_stacks: unsafe extern "C" fn(*mut Group, usize) -> *const usize,
    run_fibers: unsafe extern "C" fn(*mut Group, Start, Start),
    switch_fiber: unsafe extern "C" fn(*mut Group, u32, u32),
    /// The `Checker`, or null if the launch is not checked.
    checker: *mut c_void,
    /// The text of the assertion that failed, and the name of its file.
    condition: *const c_char,
    file: *const c_char,
    groups: [u32; 3],
    group_size: [u32; 3],
    group: [u32; 3],
    /// The library runs the groups along axis 0 up to this one, and advances `group` as it does.
    end_group: u32,
    failure: u32,
    failed_item: u32,
    line: u32,
    /// The library's own state.
    scratch: MaybeUninit<[u8; 44 << 10]>,

    stacks: *mut Stacks,
    /// The top of each of `stacks.others`, as the library should use it.
    tops: Vec<usize>,
    /// Why `borrow_stacks` failed.
    error: Option<Error>,
    /// The running fiber of `run_fibers`. It yields its item, and the item that runs next.
    fiber: *const Yielder<(), (u32, u32)>,
}

thread_local! {
    /// The thread's `Group`, between launches.
    static SPARE: Cell<Option<Box<Group>>> = const { Cell::new(None) };
}

/// Runs groups of one launch on this thread.
pub(crate) struct Runner {
    group: Option<Box<Group>>,
}

impl Runner {
    pub(crate) fn new() -> Self {
        let mut group = SPARE.take().unwrap_or_else(Group::boxed);
        group.tops.clear();
        Self { group: Some(group) }
    }

    /// Returns the addresses of the scheduler's state.
    pub(crate) fn scheduler_state(&mut self) -> Range<usize> {
        let start = std::ptr::from_ref::<Group>(self.group.get_or_insert_with(Group::boxed)).addr();
        start..start + size_of::<Group>()
    }

    /// Runs `count` groups along axis 0, starting at `place`. With a checker, `count` is one.
    ///
    /// # Safety
    /// Running the kernel at that place is sound. Every call passes the same `stacks` and the same group size.
    pub(crate) unsafe fn run(
        &mut self,
        entry: Entry,
        place: &Place,
        count: u32,
        stacks: &mut Stacks,
        mut checker: Option<&mut Checker<'_>>,
    ) -> Result<()> {
        let group = &mut **self.group.get_or_insert_with(Group::boxed);
        let first = stacks.take_first()?;
        group.first_stack = stacks.first.insert(first).base().get();
        group.arguments = place.arguments;
        group.shared = place.shared;
        group.groups = place.groups;
        group.group_size = place.group_size;
        group.group = place.group;
        group.end_group = place.group[0] + count;
        group.failure = NONE;
        group.stacks = stacks;
        group.checker = checker.as_deref_mut().map_or(null_mut(), |checker| {
            checker.start_group();
            std::ptr::from_mut(checker).cast()
        });
        // SAFETY: passed on to the caller. The stacks and the checker outlive the call.
        unsafe { entry(group) };
        let error = match group.failure {
            NONE => return Ok(()),
            STRAY_BARRIER => Some(stray_barrier()),
            // SAFETY: the library is still loaded, and has set both strings.
            ASSERTION => unsafe { group.failed_assertion(checker) },
            CHECK => checker.and_then(|checker| checker.error(group.group)),
            _ => group.error.take(),
        };
        Err(error.unwrap_or_else(|| Error::new(ErrorKind::DeviceLost, "a kernel failed")))
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        SPARE.set(self.group.take());
    }
}

impl Group {
    fn boxed() -> Box<Self> {
        Box::new(Self {
            arguments: null(),
            shared: null_mut(),
            first_stack: 0,
            borrow_stacks,
            run_fibers,
            switch_fiber,
            checker: null_mut(),
            condition: null(),
            file: null(),
            groups: [0; 3],
            group_size: [0; 3],
            group: [0; 3],
            end_group: 0,
            failure: NONE,
            failed_item: 0,
            line: 0,
            scratch: MaybeUninit::zeroed(),
            stacks: null_mut(),
            tops: Vec::new(),
            error: None,
            fiber: null(),
        })
    }

    /// # Safety
    /// `condition` and `file` are C strings.
    unsafe fn failed_assertion(&self, checker: Option<&mut Checker<'_>>) -> Option<Error> {
        // SAFETY: passed on to the caller.
        let [condition, file] = [self.condition, self.file]
            .map(|text| unsafe { CStr::from_ptr(text) }.to_string_lossy());
        let Self { line, failed_item, group, .. } = self;
        if let Some(checker) = checker {
            checker.fail_assertion(condition.into_owned(), file.into_owned(), *line);
            return checker.error(*group);
        }
        let message = format!(
            "{file}:{line}: assertion `{condition}` failed in item {failed_item} of group {group:?}"
        );
        Some(Error::new(ErrorKind::DeviceLost, message))
    }
}

pub(crate) fn stray_barrier() -> Error {
    Error::new(
        ErrorKind::DeviceLost,
        "an item reached a barrier or a shuffle that the first item of its group did not",
    )
    .with_hint("every item of a group must reach each of them")
}

/// Returns the tops of a stack for each item but the first, or null if there is no memory for them.
///
/// # Safety
/// `group` is the running group, and `stack_pointer` is in its first stack.
unsafe extern "C" fn borrow_stacks(group: *mut Group, stack_pointer: usize) -> *const usize {
    // SAFETY: passed on to the caller. The library does not run during this call.
    let (group, stacks) = unsafe { (&mut *group, &mut *(*group).stacks) };
    let count = group.group_size.iter().product::<u32>() as usize - 1;
    match stacks.borrow_others(count, group.first_stack.wrapping_sub(stack_pointer)) {
        Ok(is_new) if is_new || group.tops.len() != count => {
            // Stacks are aligned to pages. If their tops were too, they would all compete for the same cache sets.
            let staggered =
                |(index, stack): (usize, &DefaultStack)| stack.base().get() - index % 19 * 192;
            group.tops.clear();
            group.tops.extend(stacks.others.iter().enumerate().map(staggered));
        }
        Ok(_) => {}
        Err(error) => {
            group.error = Some(error);
            return null();
        }
    }
    group.tops.as_ptr()
}

/// Runs a group's fibers, on the CPUs for which the library has no code to switch between them.
///
/// # Safety
/// `group` is the running group, and the two functions are its kernel's.
unsafe extern "C" fn run_fibers(group: *mut Group, first: Start, other: Start) {
    type Fiber<'a> = Coroutine<(), (u32, u32), (), &'a mut DefaultStack>;
    let create = |stack, start: Start, item: u32| -> Fiber<'_> {
        Coroutine::with_stack(stack, move |fiber, ()| {
            // SAFETY: the group outlives its fibers.
            unsafe {
                (*group).fiber = fiber;
                start(item);
            }
        })
    };
    // SAFETY: the stacks outlive this call, and each is used by one fiber. The library borrows the other stacks before
    // it switches to another item. The fibers' frames belong to the kernel: they own nothing, and cannot be unwound.
    unsafe {
        let stacks = (*group).stacks;
        let Some(first_stack) = (*stacks).first.as_mut() else { return };
        let mut running = create(first_stack, first, 0);
        let mut waiting: Vec<Option<Fiber<'_>>> = Vec::new();
        while let Some((from, to)) = running.resume(()).as_yield().filter(|&(_, to)| to != WORKER) {
            waiting.resize_with((*stacks).others.len() + 1, || None);
            waiting[from as usize] = Some(running);
            running = waiting[to as usize].take().unwrap_or_else(|| {
                create(&mut *(*stacks).others.as_mut_ptr().add(to as usize - 1), other, to)
            });
        }
        running.force_reset();
        waiting.iter_mut().flatten().for_each(|fiber| fiber.force_reset());
    }
}

/// Suspends the item `from`, and makes `run_fibers` run the item `to`.
///
/// # Safety
/// It is called on a fiber that `run_fibers` started for `group`.
unsafe extern "C" fn switch_fiber(group: *mut Group, from: u32, to: u32) {
    // SAFETY: passed on to the caller.
    unsafe {
        let fiber = (*group).fiber;
        (*fiber).suspend((from, to));
        (*group).fiber = fiber;
    }
}
