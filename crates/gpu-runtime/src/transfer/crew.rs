//! Helper threads for large copies.
//!
//! A general thread pool would make the caller wait for every task that it had spawned, even one that
//! starts after the copy is done or is queued behind another stream's stalled copy. Here the caller does
//! the work itself, helpers join if they are free, and it waits only for those who did.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::*};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use crate::process;

/// How long a thread stays awake for what comes next. It is about what waking one costs.
const LINGER: Duration = Duration::from_micros(100);

pub(super) struct Crew {
    shared: Arc<Shared>,
    size: usize,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    posted: Condvar,
    /// The length of `State::seats`, to watch without the lock.
    open_seats: AtomicUsize,
}

#[derive(Default)]
struct State {
    /// A job appears once for each helper that it still wants.
    seats: Vec<Arc<Job>>,
    started: usize,
    dismissed: bool,
}

struct Job {
    /// Valid while the job has a seat or a helper.
    work: *const (dyn Fn() + Sync),
    helpers: AtomicUsize,
    caller: Thread,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

// SAFETY: the pointer is to a `Sync` closure.
unsafe impl Send for Job {}
// SAFETY: as for `Send`.
unsafe impl Sync for Job {}

impl Crew {
    pub(super) fn new(size: usize) -> Self {
        Self { shared: Arc::default(), size }
    }

    /// Runs `work` on this thread, and on up to `helpers` others. It must be complete when any one call
    /// has returned and the others that had begun have too.
    pub(super) fn run(&self, helpers: usize, work: &(dyn Fn() + Sync)) {
        let helpers = helpers.min(self.size);
        if helpers == 0 || !process::is_running() {
            return work();
        }
        // SAFETY: only the lifetime changes, and `withdraw` below ends every use before this returns.
        let erased =
            unsafe { std::mem::transmute::<&(dyn Fn() + Sync), *const (dyn Fn() + Sync)>(work) };
        let job = Arc::new(Job {
            work: erased,
            helpers: 0.into(),
            caller: thread::current(),
            panic: None.into(),
        });
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            self.post(&job, helpers);
            work();
        }));
        self.withdraw(&job);
        if let Some(panic) = outcome.err().or_else(|| job.panic.lock().take()) {
            resume_unwind(panic);
        }
    }

    fn post(&self, job: &Arc<Job>, helpers: usize) {
        let mut state = self.shared.state.lock();
        state.seats.extend(std::iter::repeat_n(job, helpers).cloned());
        self.shared.open_seats.store(state.seats.len(), Relaxed);
        let missing = state.seats.len().min(self.size).saturating_sub(state.started);
        state.started += missing;
        drop(state);
        for _ in 0..missing {
            let shared = self.shared.clone();
            // With no more threads to be had, the copy is only slower.
            let _ =
                thread::Builder::new().name("gpu-transfer".into()).spawn(move || shared.serve());
        }
        for _ in 0..helpers {
            if self.shared.open_seats.load(Relaxed) == 0 || !self.shared.posted.notify_one() {
                break;
            }
        }
    }

    fn withdraw(&self, job: &Arc<Job>) {
        let mut state = self.shared.state.lock();
        state.seats.retain(|seat| !Arc::ptr_eq(seat, job));
        self.shared.open_seats.store(state.seats.len(), Relaxed);
        drop(state);
        let all_left = || job.helpers.load(Acquire) == 0;
        linger_until(all_left);
        while !all_left() {
            thread::park();
        }
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        if process::is_running() {
            self.shared.state.lock().dismissed = true;
            self.shared.posted.notify_all();
        }
    }
}

impl Shared {
    fn serve(&self) {
        while let Some(job) = self.take_seat() {
            // SAFETY: this thread counts among the job's helpers, so the closure is still there.
            if let Err(panic) = catch_unwind(AssertUnwindSafe(unsafe { &*job.work })) {
                *job.panic.lock() = Some(panic);
            }
            if job.helpers.fetch_sub(1, Release) == 1 {
                job.caller.unpark();
            }
            linger_until(|| self.open_seats.load(Relaxed) > 0);
        }
    }

    fn take_seat(&self) -> Option<Arc<Job>> {
        let mut state = self.state.lock();
        self.posted.wait_while(&mut state, |state| state.seats.is_empty() && !state.dismissed);
        let job = state.seats.pop()?;
        self.open_seats.store(state.seats.len(), Relaxed);
        job.helpers.fetch_add(1, Relaxed);
        Some(job)
    }
}

fn linger_until(done: impl Fn() -> bool) {
    let start = Instant::now();
    while !done() && start.elapsed() < LINGER {
        std::hint::spin_loop();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn helpers_join_and_have_left_on_return() {
        let crew = Crew::new(3);
        for _ in 0..50 {
            let (together, finished) = (Barrier::new(4), AtomicUsize::new(0));
            crew.run(9, &|| {
                together.wait();
                finished.fetch_add(1, Relaxed);
            });
            assert_eq!(finished.into_inner(), 4);
        }
    }

    #[test]
    fn a_helpers_panic_reaches_the_caller() {
        let (crew, together, caller) = (Crew::new(1), Barrier::new(2), thread::current().id());
        let work = || {
            together.wait();
            assert_eq!(thread::current().id(), caller);
        };
        assert!(catch_unwind(AssertUnwindSafe(|| crew.run(1, &work))).is_err());
    }
}
