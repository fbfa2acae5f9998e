//! Threads that sleep until a stream gets somewhere, and then wake a task or run a callback. User code never
//! runs on a driver's thread, where it could not call the driver.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use gpu_core::{Error, ErrorKind, Result};

use super::{Marker, Timeline};
use crate::process;
use crate::sync::thread;
use crate::sync::{Condvar, Mutex};

/// How long a thread with nothing to watch stays.
const LINGER: Duration = Duration::from_millis(200);

pub(crate) type Action = Box<dyn FnOnce(Result<()>) + Send>;

/// One timeline's threads for one purpose. Jobs that come in the timeline's order share one thread.
#[derive(Default)]
pub(crate) struct Watcher {
    shifts: Mutex<Vec<Arc<Shift>>>,
}

pub(crate) struct Job {
    /// The operation that `wait` returns after.
    pub(crate) seq: u64,
    pub(crate) wait: Box<dyn FnOnce() -> Result<()> + Send>,
    pub(crate) action: Action,
}

impl Job {
    /// The marker must be one that a thread can sleep on.
    pub(crate) fn after(timeline: &Arc<Timeline>, marker: Arc<Marker>, action: Action) -> Self {
        let timeline = timeline.clone();
        Self { seq: marker.seq, wait: Box::new(move || timeline.sleep(&marker)), action }
    }
}

/// One thread's jobs.
#[derive(Default)]
struct Shift {
    state: Mutex<State>,
    added: Condvar,
}

#[derive(Default)]
struct State {
    /// In the timeline's order.
    jobs: VecDeque<Job>,
    /// The operation that the thread sleeps until. It would be late for an earlier one.
    awaited: u64,
    ended: bool,
}

impl Watcher {
    /// After an error the job has not been taken, and is handed back so that it is dropped under no lock.
    pub(crate) fn add(&self, job: Job) -> Result<(), (Error, Job)> {
        let mut shifts = self.shifts.lock();
        shifts.retain(|shift| !shift.state.lock().ended);
        for shift in &*shifts {
            let mut state = shift.state.lock();
            if !state.ended && state.awaited <= job.seq {
                let place = state.jobs.partition_point(|other| other.seq <= job.seq);
                state.jobs.insert(place, job);
                shift.added.notify_one();
                return Ok(());
            }
        }
        let shift = Arc::<Shift>::default();
        let (mut state, theirs) = (shift.state.lock(), shift.clone());
        if let Err(error) =
            thread::Builder::new().name("gpu-watcher".into()).spawn(move || theirs.serve())
        {
            return Err((
                Error::new(ErrorKind::Driver, format!("cannot start a thread to wait in: {error}")),
                job,
            ));
        }
        state.jobs.push_back(job);
        shifts.push(shift.clone());
        Ok(())
    }
}

impl Shift {
    fn serve(&self) {
        while let Some(Job { wait, action, .. }) = self.next() {
            let outcome = wait();
            self.state.lock().awaited = 0;
            if !process::is_running() {
                return std::mem::forget(action);
            }
            // The panic has been printed, and later jobs must still run.
            let _ = catch_unwind(AssertUnwindSafe(|| action(outcome)));
        }
    }

    fn next(&self) -> Option<Job> {
        let mut state = self.state.lock();
        self.added.wait_while_for(&mut state, |state| state.jobs.is_empty(), LINGER);
        let job = state.jobs.pop_front();
        (state.awaited, state.ended) = (job.as_ref().map_or(0, |job| job.seq), job.is_none());
        job
    }
}
