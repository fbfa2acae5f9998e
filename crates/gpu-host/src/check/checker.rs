//! Checking the groups that one thread runs. The hooks call in here, on the running item's stack.

use std::ops::Range;

use gpu_core::Error;

use super::CheckedLaunch;
use super::barriers::Barriers;
use super::fault::{Bug, Fault, Place, Touched};
use super::report::{Owner, Report};
use super::shadow::{Overwrite, Shadow, Touch};
use super::stack::Frames;
use super::undefined;

/// After another group has failed, a group stops once it has made this many accesses. It may be waiting for that one.
const PATIENCE: u32 = 1 << 22;

/// These are the same as in `hooks.cpp`.
#[derive(Clone, Copy, PartialEq)]
#[repr(u32)]
#[allow(dead_code, reason = "only the hooks create these")]
pub(super) enum Access {
    Read,
    Write,
    AtomicRead,
    AtomicWrite,
    AtomicUpdate,
}

#[repr(u32)]
#[allow(dead_code, reason = "only the hooks create these")]
enum Event {
    Start,
    Finish,
    Barrier,
    WarpWait,
    Resume,
    Division,
    Shift,
    Index,
    Misaligned,
}

/// The first two fields are `Checker` in `hooks.cpp`.
#[repr(C)]
pub(crate) struct Checker<'a> {
    on_access: unsafe extern "C" fn(&mut Checker<'_>, Access, usize, usize, usize) -> bool,
    on_event: unsafe extern "C" fn(&mut Checker<'_>, Event, usize, usize, usize, usize) -> bool,
    launch: &'a CheckedLaunch,
    /// The launch's shared arrays, and then the library's `SHARED` variables once an item has started.
    shadows: Vec<(Shadow, Owner<'a>)>,
    /// The memory that needs no other check, each range with whether it can be written.
    allowed: Vec<(Range<usize>, bool)>,
    knows_variables: bool,
    barriers: Barriers,
    /// The running item, and each item's stack.
    item: u32,
    stacks: Vec<Stack>,
    /// The running item's writes that are yet to be judged.
    overwrites: Vec<Overwrite>,
    accesses: u32,
    fault: Option<Box<Fault>>,
}

#[derive(Clone, Copy, Default)]
struct Stack {
    /// The frame of the function that started the item.
    root: usize,
    top: usize,
}

impl Access {
    pub(super) fn reads(self) -> bool {
        !matches!(self, Self::Write | Self::AtomicWrite)
    }

    pub(super) fn writes(self) -> bool {
        !matches!(self, Self::Read | Self::AtomicRead)
    }
}

impl<'a> Checker<'a> {
    /// `shared` is the address of this thread's dynamic shared memory, and `scheduler` is the scheduler's state.
    pub(crate) fn new(launch: &'a CheckedLaunch, shared: usize, scheduler: Range<usize>) -> Self {
        let arrays = launch.shared_arrays.iter();
        let sections = launch.library.sections.iter();
        let sections = sections.map(|(range, writable)| (moved(range, launch.base), *writable));
        Self {
            on_access,
            on_event,
            launch,
            shadows: arrays
                .map(|(param, range)| (Shadow::new(moved(range, shared)), Owner::Param(*param)))
                .collect(),
            allowed: [(scheduler, true)].into_iter().chain(sections).collect(),
            knows_variables: false,
            barriers: Barriers::default(),
            item: 0,
            stacks: vec![Stack::default(); launch.geometry.group_size.iter().product::<u32>() as _],
            overwrites: Vec::new(),
            accesses: 0,
            fault: None,
        }
    }

    pub(crate) fn start_group(&mut self) {
        self.shadows.iter_mut().for_each(|(shadow, _)| shadow.start_group());
        self.barriers = Barriers::new(self.stacks.len() as u32);
        self.accesses = 0;
    }

    /// Notes that the running item has failed an assertion.
    pub(crate) fn fail_assertion(&mut self, condition: String, file: String, line: u32) {
        let place = Place { item: self.item, calls: Default::default() };
        self.fault = Some(place.with(Bug::Assertion { condition, file, line }));
    }

    /// Returns the error for which `group` was stopped.
    pub(crate) fn error(&mut self, group: [u32; 3]) -> Option<Error> {
        let launch = self.launch;
        let Some(fault) = self.fault.take() else { return launch.first_error.get().cloned() };
        let views = launch.views.iter().map(|view| (view.bytes.clone(), Owner::Param(view.param)));
        let shared = self.shadows.iter().map(|(shadow, owner)| (shadow.range.clone(), *owner));
        let error = Report::new(launch, views.chain(shared).collect()).error(&fault, group);
        launch.first_error.get_or_init(|| error.clone());
        Some(error)
    }

    #[inline]
    fn access(&mut self, access: Access, bytes: Range<usize>, frames: Frames) -> Outcome {
        let covers = |range: &Range<usize>| range.start <= bytes.start && bytes.end <= range.end;
        let writes = access.writes();
        let mut views = self.launch.views.iter();
        if views.any(|view| covers(&view.bytes) && !(writes && view.is_const))
            || covers(&(frames.stack_pointer()..self.stacks[self.item as usize].top))
        {
            return Ok(());
        }
        if let Some(index) = self.shadows.iter().position(|(shadow, _)| covers(&shadow.range)) {
            let mut offsets = self.offsets(frames).map(|offset| offset as u32);
            let touch = Touch {
                barriers: self.barriers.opened(),
                item: self.item as u16,
                is_atomic: !matches!(access, Access::Read | Access::Write),
                calls: [(); 2].map(|()| offsets.next().unwrap_or(0)),
            };
            // SAFETY: the array is this thread's shared memory, which lives as long as the launch.
            return unsafe {
                self.shadows[index].0.access(access, bytes, touch, &mut self.overwrites)
            };
        }
        if self.allowed.iter().any(|(range, writable)| covers(range) && (*writable || !writes)) {
            return Ok(());
        }
        self.access_elsewhere(Touched { bytes, writes }, frames)
    }

    /// Allows an access to a buffer that is not among the arguments. Allocations lie far apart, so only a stored pointer
    /// leads there.
    #[cold]
    fn access_elsewhere(&mut self, touched: Touched, frames: Frames) -> Outcome {
        let Range { start, end } = touched.bytes;
        let covers = |range: &Range<usize>| range.start <= start && end <= range.end;
        let views = &self.launch.views;
        let mut constant =
            views.iter().map(|it| &it.bytes).chain(self.allowed.iter().map(|it| &it.0));
        if constant.any(covers) {
            return Err(self.place(frames).with(Bug::WriteToConst(touched)));
        }
        let is_given = views.iter().any(|view| view.allocation.contains(&start));
        match self.launch.allocations.around(start).filter(|range| !is_given && covers(range)) {
            // A kernel that follows very many pointers must not make every search of the list longer.
            Some(range) if self.allowed.len() < 64 => self.allowed.push((range, true)),
            Some(_) => {}
            None => return Err(self.place(frames).with(Bug::OutOfBounds(touched))),
        }
        Ok(())
    }

    /// `anchor` is the address of the thread-local variable from which the library's others are found.
    fn find_variables(&mut self, anchor: usize) {
        let library = &*self.launch.library;
        let start = anchor - library.anchor;
        let shadow = |(range, name): &'a (Range<usize>, String)| {
            (Shadow::new(moved(range, start)), Owner::Shared(name))
        };
        self.shadows.extend(library.shared.iter().map(shadow));
        self.allowed.splice(..0, library.internal.iter().map(|range| (moved(range, start), true)));
        self.knows_variables = true;
    }

    /// Called as the running item waits or finishes.
    fn judge_overwrites(&mut self) -> Outcome {
        // SAFETY: the writes were to this thread's shared memory, which lives as long as the launch.
        self.overwrites.drain(..).try_for_each(|overwrite| unsafe { overwrite.judge() })
    }

    /// Returns the return addresses as offsets in the library.
    fn offsets(&self, frames: Frames) -> impl Iterator<Item = usize> + use<> {
        let base = self.launch.base;
        frames.return_addresses().map(move |address| address.wrapping_sub(base))
    }

    fn place(&self, frames: Frames) -> Place {
        Place { item: self.item, calls: self.offsets(frames).collect() }
    }

    /// Returns whether the kernel may go on.
    #[inline]
    fn conclude(&mut self, outcome: Outcome) -> bool {
        outcome.map_err(|fault| self.fault = Some(fault)).is_ok()
    }
}

type Outcome = Result<(), Box<Fault>>;

/// # Safety
/// `frame` is the frame of a hook that the running item has called.
unsafe extern "C" fn on_access(
    checker: &mut Checker<'_>,
    access: Access,
    start: usize,
    bytes: usize,
    frame: usize,
) -> bool {
    checker.accesses = checker.accesses.saturating_add(1);
    if checker.accesses > PATIENCE && checker.launch.first_error.get().is_some() {
        return false;
    }
    if bytes == 0 {
        return true;
    }
    // SAFETY: passed on to the caller.
    let frames = unsafe { Frames::new(frame, checker.stacks[checker.item as usize].root) };
    let outcome = checker.access(access, start..start.saturating_add(bytes), frames);
    checker.conclude(outcome)
}

/// # Safety
/// `frame` is the frame of a hook that the running item has called, and the rest is what that hook passes for `event`.
unsafe extern "C" fn on_event(
    checker: &mut Checker<'_>,
    event: Event,
    frame: usize,
    a: usize,
    b: usize,
    c: usize,
) -> bool {
    // SAFETY: passed on to the caller. The two events that change the running item do not use it.
    let frames = unsafe { Frames::new(frame, checker.stacks[checker.item as usize].root) };
    let found = |checker: &Checker<'_>, bug: Bug| Err(checker.place(frames).with(bug));
    let outcome = match event {
        Event::Start => {
            if !checker.knows_variables {
                checker.find_variables(c);
            }
            checker.item = a as u32;
            // SAFETY: passed on to the caller.
            checker.stacks[a] = Stack { root: unsafe { Frames::caller_of(frame) }, top: b };
            Ok(())
        }
        Event::Resume => {
            checker.item = a as u32;
            Ok(())
        }
        Event::WarpWait => checker.judge_overwrites(),
        Event::Barrier => {
            let place = checker.place(frames);
            checker.judge_overwrites().and_then(|()| checker.barriers.arrive(place))
        }
        Event::Finish => {
            checker.judge_overwrites().and_then(|()| checker.barriers.finish(checker.item))
        }
        // GCC 11 also reports the lowest value divided by -1, which gives a value on a GPU and in `division.h`.
        Event::Division if c as i32 == -1 => Ok(()),
        Event::Division => found(checker, Bug::DivisionByZero),
        // SAFETY: passed on to the caller.
        Event::Shift => found(checker, unsafe { undefined::shift(a, c) }),
        // SAFETY: as above.
        Event::Index => found(checker, unsafe { undefined::index(a, b) }),
        // SAFETY: as above.
        Event::Misaligned => found(checker, unsafe { undefined::misaligned(a, b) }),
    };
    checker.conclude(outcome)
}

fn moved(range: &Range<usize>, by: usize) -> Range<usize> {
    range.start + by..range.end + by
}
