//! A thread that sleeps until a stream gets somewhere, and then wakes a task or runs a callback. User code never
//! runs on a driver's thread, where it could not call the driver.
//!
//! A sleep in the driver cannot be interrupted. So the thread never sleeps past an event that the user still holds:
//! it stops at each on the way, and a job that arrives for an earlier event is then never late.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use gpu_core::{Error, ErrorKind, Result};

use super::{Marker, Timeline};
use crate::process;
use crate::sync::thread;
use crate::sync::{Condvar, Mutex, MutexGuard};

/// How long a thread with nothing to watch stays.
const LINGER: Duration = Duration::from_millis(200);

pub(crate) type Action = Box<dyn FnOnce(Result<()>) + Send>;

/// Runs jobs in their timeline's order, on one thread that starts when there are any.
#[derive(Default)]
pub(crate) struct Watcher(Arc<Queue>);

/// An action, and what it waits for.
pub(crate) struct Job {
    /// Its place in the timeline: the wait returns after every earlier operation has finished.
    seq: u64,
    wait: Wait,
    action: Action,
}

enum Wait {
    Marker(Arc<Timeline>, Arc<Marker>),
    Call(Box<dyn FnMut() -> Result<()> + Send>),
}

#[derive(Default)]
struct Queue {
    state: Mutex<State>,
    added: Condvar,
}

#[derive(Default)]
struct State {
    /// By operation, and then in the order of arrival.
    jobs: BTreeMap<(u64, u64), Job>,
    arrivals: u64,
    /// The operation that the thread sleeps until, or zero.
    awaited: u64,
    has_thread: bool,
}

impl Job {
    /// Runs `action` once `marker` has completed.
    pub(crate) fn after(timeline: &Arc<Timeline>, marker: Arc<Marker>, action: Action) -> Self {
        Self { seq: marker.seq, wait: Wait::Marker(timeline.clone(), marker), action }
    }

    /// Runs `action` once `wait` has returned. Such jobs must be added in the order of `seq`.
    pub(crate) fn after_call(
        seq: u64,
        wait: impl FnMut() -> Result<()> + Send + 'static,
        action: Action,
    ) -> Self {
        Self { seq, wait: Wait::Call(Box::new(wait)), action }
    }

    /// Places it after every job of an earlier operation than `seq`.
    pub(crate) fn placed_at(self, seq: u64) -> Self {
        Self { seq, ..self }
    }

    /// The first unfinished event before its own that could still be awaited.
    fn earlier_event(&self) -> Option<Wait> {
        let Wait::Marker(timeline, _) = &self.wait else { return None };
        Some(Wait::Marker(timeline.clone(), timeline.first_awaitable_before(self.seq)?))
    }

    fn finish(self, outcome: Result<()>) {
        let Self { wait, action, .. } = self;
        drop(wait);
        if !process::is_running() {
            return std::mem::forget(action);
        }
        // The panic has been printed, and later jobs must still run.
        let _ = catch_unwind(AssertUnwindSafe(|| action(outcome)));
    }
}

impl Wait {
    fn run(&mut self) -> Result<()> {
        match self {
            Self::Marker(timeline, marker) => timeline.sleep(marker),
            Self::Call(wait) => wait(),
        }
    }
}

impl Watcher {
    /// After an error the job has not been taken, and is handed back so that it is dropped under no lock.
    pub(crate) fn add(&self, job: Job) -> Result<(), (Error, Job)> {
        let mut state = self.0.state.lock();
        if job.seq < state.awaited {
            // The thread has gone past this job's event, so that has completed.
            drop(state);
            job.finish(Ok(()));
            return Ok(());
        }
        if !state.has_thread {
            let queue = self.0.clone();
            let thread = thread::Builder::new().name("gpu-watcher".into());
            if let Err(error) = thread.spawn(move || queue.serve()) {
                let message = format!("cannot start a thread to wait in: {error}");
                return Err((Error::new(ErrorKind::Driver, message), job));
            }
            state.has_thread = true;
        }
        state.arrivals += 1;
        let place = (job.seq, state.arrivals);
        state.jobs.insert(place, job);
        self.0.added.notify_one();
        Ok(())
    }
}

impl Queue {
    fn serve(&self) {
        let mut state = self.state.lock();
        loop {
            self.added.wait_while_for(&mut state, |state| state.jobs.is_empty(), LINGER);
            let Some((place, mut job)) = state.jobs.pop_first() else {
                state.has_thread = false;
                return;
            };
            let earlier = job.earlier_event();
            let is_on_the_way = earlier.is_some();
            state.awaited = match &earlier {
                Some(Wait::Marker(_, marker)) => marker.seq,
                _ => job.seq,
            };
            let outcome = MutexGuard::unlocked(&mut state, || match earlier {
                Some(mut earlier) => earlier.run(),
                None => job.wait.run(),
            });
            state.awaited = 0;
            if is_on_the_way && outcome.is_ok() {
                state.jobs.insert(place, job);
            } else {
                MutexGuard::unlocked(&mut state, || job.finish(outcome));
            }
        }
    }
}
