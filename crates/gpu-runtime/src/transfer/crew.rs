//! Helper threads for large copies.
//!
//! A general thread pool would make the caller wait for every task that it had spawned, even one that
//! starts after the copy is done. Here the caller can do all the work itself, helpers join if they are
//! free, and it waits only for those who did.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::process;
use crate::sync::atomic::{AtomicUsize, Ordering::*};
use crate::sync::thread::{self, Thread};
use crate::sync::{Mutex, MutexGuard};

/// How long a thread stays awake for what comes next.
const LINGER: Duration = Duration::from_micros(200);
/// How many others each helper wakes as it joins.
const FAN_OUT: usize = 3;

pub(super) struct Crew {
    shared: Arc<Shared>,
}

/// One caller's claim on the crew. Dropping it waits until its helpers have left.
pub(super) struct Helpers<'a> {
    shared: &'a Arc<Shared>,
    job: Arc<Job>,
    wanted: usize,
}

struct Shared {
    state: Mutex<State>,
    /// The length of `State::seats`, to watch without the lock.
    open_seats: AtomicUsize,
}

#[derive(Default)]
struct State {
    /// A job appears once for each helper that it still wants.
    seats: Vec<Arc<Job>>,
    /// Threads with no job that are awake, or are being woken or started.
    looking: usize,
    asleep: Vec<Thread>,
    unstarted: usize,
    dismissed: bool,
}

struct Job {
    /// Valid while `invited` is not zero.
    work: *const (dyn Fn() + Sync),
    /// Its open seats and its helpers together.
    invited: AtomicUsize,
    caller: Thread,
}

// SAFETY: the pointer is to a `Sync` closure.
unsafe impl Send for Job {}
// SAFETY: as for `Send`.
unsafe impl Sync for Job {}

impl Crew {
    pub(super) fn new(size: usize) -> Self {
        let state = Mutex::new(State { unstarted: size, ..State::default() });
        Self { shared: Arc::new(Shared { state, open_seats: 0.into() }) }
    }

    /// Runs `lead`, which may invite up to `wanted` other threads at a time to run `work`. That must
    /// not panic.
    pub(super) fn with_helpers<T>(
        &self,
        wanted: usize,
        work: &(dyn Fn() + Sync),
        lead: impl FnOnce(&Helpers<'_>) -> T,
    ) -> T {
        // SAFETY: only the lifetime changes, and dropping the `Helpers`, which `lead` cannot prevent, ends
        // every use.
        let work =
            unsafe { std::mem::transmute::<&(dyn Fn() + Sync), *const (dyn Fn() + Sync)>(work) };
        let job = Arc::new(Job { work, invited: 0.into(), caller: thread::current() });
        lead(&Helpers { shared: &self.shared, job, wanted })
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        if process::is_running() {
            let mut state = self.shared.lock();
            state.dismissed = true;
            state.asleep.iter().for_each(Thread::unpark);
        }
    }
}

impl Helpers<'_> {
    /// Asks for as many helpers as are missing. It costs nothing when none is.
    pub(super) fn invite(&self) {
        let missing = self.wanted - self.present();
        if missing > 0 {
            self.job.invited.fetch_add(missing, Relaxed);
            let mut state = self.shared.lock();
            state.seats.extend(std::iter::repeat_n(&self.job, missing).cloned());
            // Waking a thread takes tens of microseconds, so the caller leaves all but one to the helpers.
            let rouse = usize::from(state.looking == 0);
            self.shared.publish(state, rouse);
        }
    }

    /// How many helpers are at work or invited.
    pub(super) fn present(&self) -> usize {
        self.job.invited.load(Acquire)
    }
}

impl Drop for Helpers<'_> {
    fn drop(&mut self) {
        if self.present() == 0 {
            return;
        }
        let mut state = self.shared.lock();
        let unused = state.seats.extract_if(.., |seat| Arc::ptr_eq(seat, &self.job)).count();
        self.shared.publish(state, 0);
        self.job.invited.fetch_sub(unused, Relaxed);
        linger_until(|| self.present() == 0);
        while self.present() > 0 {
            thread::park();
        }
    }
}

impl Shared {
    /// It is held for nanoseconds, and sleeping on it would cost a thousand times that.
    fn lock(&self) -> MutexGuard<'_, State> {
        let mut guard = None;
        linger_until(|| {
            guard = self.state.try_lock();
            guard.is_some()
        });
        guard.unwrap_or_else(|| self.state.lock())
    }

    /// Unlocks, and wakes or starts up to `most` threads for seats that no one is on the way to.
    fn publish(self: &Arc<Self>, mut state: MutexGuard<'_, State>, most: usize) {
        self.open_seats.store(state.seats.len(), Relaxed);
        let needed = state.seats.len().saturating_sub(state.looking).min(most);
        let still_asleep = state.asleep.len().saturating_sub(needed);
        let woken = state.asleep.split_off(still_asleep);
        let started = (needed - woken.len()).min(state.unstarted);
        state.unstarted -= started;
        state.looking += woken.len() + started;
        drop(state);
        woken.iter().for_each(Thread::unpark);
        for _ in 0..started {
            let shared = self.clone();
            // With no more threads to be had, copies are only slower.
            if thread::Builder::new()
                .name("gpu-transfer".into())
                .spawn(move || shared.serve())
                .is_err()
            {
                self.lock().looking -= 1;
            }
        }
    }

    fn serve(self: Arc<Self>) {
        loop {
            let in_demand = linger_until(|| self.open_seats.load(Relaxed) > 0);
            let mut state = self.lock();
            if let Some(job) = state.seats.pop() {
                state.looking -= 1;
                self.publish(state, FAN_OUT);
                // SAFETY: this thread counts among the job's invited, so the closure is still there.
                unsafe { (*job.work)() };
                self.lock().looking += 1;
                if job.invited.fetch_sub(1, Release) == 1 {
                    job.caller.unpark();
                }
            } else if !in_demand && !self.sleep(state) {
                return;
            }
        }
    }

    /// Returns whether there may be more work.
    fn sleep<'a>(&'a self, mut state: MutexGuard<'a, State>) -> bool {
        let me = thread::current();
        state.looking -= 1;
        state.asleep.push(me.clone());
        while !state.dismissed && state.asleep.iter().any(|thread| thread.id() == me.id()) {
            drop(state);
            thread::park();
            state = self.lock();
        }
        !state.dismissed
    }
}

/// Stays awake until `done`, but no longer than it would take to be woken. Returns whether it came true.
pub(super) fn linger_until(mut done: impl FnMut() -> bool) -> bool {
    let mut start = None;
    loop {
        for _ in 0..32 {
            if done() {
                return true;
            }
            std::hint::spin_loop();
        }
        if start.get_or_insert_with(Instant::now).elapsed() > LINGER {
            return false;
        }
        // The thread that is waited for may have been put on this very CPU.
        thread::yield_now();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn helpers_join_awake_or_asleep_and_have_left_on_return() {
        let crew = Crew::new(7);
        for round in 0..40 {
            let (together, finished) = (Barrier::new(8), AtomicUsize::new(0));
            let work = || {
                together.wait();
                finished.fetch_add(1, Relaxed);
            };
            crew.with_helpers(7, &work, |helpers| {
                helpers.invite();
                together.wait();
            });
            assert_eq!(finished.into_inner(), 7);
            thread::sleep(Duration::from_millis(round % 2 * 5));
        }
    }

    #[test]
    fn an_invitation_that_no_one_takes_is_withdrawn() {
        let crew = Crew::new(0);
        crew.with_helpers(3, &|| {}, |helpers| helpers.invite());
        assert!(crew.shared.lock().seats.is_empty());
    }
}
