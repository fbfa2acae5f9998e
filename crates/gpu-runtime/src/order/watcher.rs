//! A thread that sleeps until a stream reaches an event, and then wakes a future or runs a callback. User code never
//! runs on a driver's own thread, because it could not call the driver there.
//!
//! A sleep in the driver cannot be interrupted. If the thread slept until a late event, a task that was then added for
//! an earlier event would run late. So on its way the thread wakes at every event that the user still holds.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use gpu_core::{Error, ErrorKind, Result};

use super::{RecordedEvent, Timeline};
use crate::platform::process;
use crate::platform::sync::{Condvar, Mutex, MutexGuard, thread};

/// How long a thread with no task waits for one before it exits.
const IDLE_TIMEOUT: Duration = Duration::from_millis(200);

thread_local!(static IS_WATCHER: Cell<bool> = const { Cell::new(false) });

pub(crate) type Action = Box<dyn FnOnce(Result<()>) + Send>;

/// Runs tasks in their timeline's order, on one thread that is started on demand.
#[derive(Default)]
pub(crate) struct Watcher(Arc<Queue>);

/// An action, and what it waits for.
pub(crate) struct Task {
    /// The wait returns only after the operations before this sequence number have finished.
    seq: u64,
    wait: Wait,
    action: Action,
}

enum Wait {
    Event(Arc<Timeline>, Arc<RecordedEvent>),
    Call(Box<dyn FnMut() -> Result<()> + Send>),
}

#[derive(Default)]
struct Queue {
    state: Mutex<State>,
    added: Condvar,
}

#[derive(Default)]
struct State {
    /// Sorted by sequence number, and then by order of arrival.
    tasks: BTreeMap<(u64, u64), Task>,
    arrivals: u64,
    /// The operation that the thread is waiting for, or zero.
    awaited: u64,
    has_thread: bool,
}

impl Task {
    /// Runs `action` once `event` has completed.
    pub(crate) fn after(
        timeline: &Arc<Timeline>,
        event: Arc<RecordedEvent>,
        action: Action,
    ) -> Self {
        Self { seq: event.seq, wait: Wait::Event(timeline.clone(), event), action }
    }

    /// Runs `action` once `wait` has returned. Such tasks must be added in the order of `seq`.
    pub(crate) fn after_call(
        seq: u64,
        wait: impl FnMut() -> Result<()> + Send + 'static,
        action: Action,
    ) -> Self {
        Self { seq, wait: Wait::Call(Box::new(wait)), action }
    }

    /// Makes the task run after every task of an operation before `seq`.
    pub(crate) fn ordered_at(self, seq: u64) -> Self {
        Self { seq, ..self }
    }

    /// The first unfinished event before this task's that the user could still await.
    fn earlier_event(&self) -> Option<Wait> {
        let Wait::Event(timeline, _) = &self.wait else { return None };
        Some(Wait::Event(timeline.clone(), timeline.first_awaitable_before(self.seq)?))
    }

    fn finish(self, outcome: Result<()>) {
        let Self { wait, action, .. } = self;
        drop(wait);
        if !process::is_running() {
            return std::mem::forget(action);
        }
        // The panic has been printed, and later tasks must still run.
        let _ = catch_unwind(AssertUnwindSafe(|| action(outcome)));
    }
}

impl Wait {
    fn run(&mut self) -> Result<()> {
        match self {
            Self::Event(timeline, event) => timeline.sleep(event),
            Self::Call(wait) => wait(),
        }
    }
}

impl Watcher {
    /// Whether the calling thread is a watcher's. A stream may be waiting for that thread's next task.
    pub(crate) fn is_current_thread() -> bool {
        IS_WATCHER.get()
    }

    /// On an error it returns the task, so that the caller can drop it when it holds no lock.
    pub(crate) fn add(&self, task: Task) -> Result<(), (Error, Task)> {
        let mut state = self.0.state.lock();
        if task.seq < state.awaited {
            // The thread is waiting for a later event, so it has seen this task's event complete.
            drop(state);
            task.finish(Ok(()));
            return Ok(());
        }
        if !state.has_thread {
            let queue = self.0.clone();
            let thread = thread::Builder::new().name("gpu-watcher".into());
            if let Err(error) = thread.spawn(move || queue.serve()) {
                let message = format!("cannot start a thread to wait in: {error}");
                return Err((Error::new(ErrorKind::Driver, message), task));
            }
            state.has_thread = true;
        }
        state.arrivals += 1;
        let key = (task.seq, state.arrivals);
        state.tasks.insert(key, task);
        self.0.added.notify_one();
        Ok(())
    }
}

impl Queue {
    fn serve(&self) {
        IS_WATCHER.set(true);
        let mut state = self.state.lock();
        loop {
            self.added.wait_while_for(&mut state, |state| state.tasks.is_empty(), IDLE_TIMEOUT);
            let Some((key, mut task)) = state.tasks.pop_first() else {
                state.has_thread = false;
                return;
            };
            let earlier = task.earlier_event();
            let is_on_the_way = earlier.is_some();
            state.awaited = match &earlier {
                Some(Wait::Event(_, event)) => event.seq,
                _ => task.seq,
            };
            let outcome = MutexGuard::unlocked(&mut state, || match earlier {
                Some(mut earlier) => earlier.run(),
                None => task.wait.run(),
            });
            state.awaited = 0;
            if is_on_the_way && outcome.is_ok() {
                state.tasks.insert(key, task);
            } else {
                MutexGuard::unlocked(&mut state, || task.finish(outcome));
            }
        }
    }
}
