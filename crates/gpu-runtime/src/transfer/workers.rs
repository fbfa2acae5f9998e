//! The copy workers: threads that help the caller with a large copy.
//!
//! A general thread pool would make the caller wait for every task that it had spawned, even one that starts after the
//! copy is done. Here the caller can do all the work itself. Workers join in if they are free, and the caller waits only
//! for those that did.

use std::sync::Arc;
use std::time::Instant;

use crossbeam_utils::atomic::AtomicCell;

use super::tuning::TUNING;
use crate::platform::load::LoadMeter;
use crate::platform::process;
use crate::platform::sync::atomic::{AtomicUsize, Ordering::*};
use crate::platform::sync::thread::{self, Thread};
use crate::platform::sync::{Mutex, MutexGuard};

/// The workers of one device. Their threads are started on demand, and exit when this is dropped.
pub(super) struct CopyWorkers {
    shared: Arc<Shared>,
}

/// One caller's request for workers. Dropping it waits until none is running the caller's closure.
pub(super) struct WorkerRequest<'a> {
    shared: &'a Arc<Shared>,
    job: Arc<Job>,
    wanted: usize,
}

struct Shared {
    state: Mutex<State>,
    /// The length of `State::queue`, which a spinning worker can watch without the lock.
    queue_len: AtomicUsize,
    /// When the last request ended, even one for no workers.
    last_need: AtomicCell<Option<Instant>>,
    /// The number of workers that are not asleep. It changes only under the lock.
    awake: AtomicUsize,
    /// No worker is woken beyond this number, and those beyond it take no new job.
    max_awake: AtomicUsize,
    /// Sets `max_awake`, if the workers may use only idle CPUs.
    load: Option<Mutex<LoadMeter>>,
}

#[derive(Default)]
struct State {
    /// A job appears once for each further worker that it wants.
    queue: Vec<Arc<Job>>,
    /// The number of workers that have no job and are awake, or are being woken or started.
    looking: usize,
    asleep: Vec<Thread>,
    /// How many more threads may be started.
    unstarted: usize,
    shutting_down: bool,
}

/// A closure that a caller wants workers to run.
struct Job {
    /// It is valid while `pending` is not zero.
    work: *const (dyn Fn() + Sync),
    /// The job's entries in the queue, plus the workers that are running it.
    pending: AtomicUsize,
    caller: Thread,
}

// SAFETY: the pointer is to a `Sync` closure.
unsafe impl Send for Job {}
// SAFETY: as for `Send`.
unsafe impl Sync for Job {}

impl CopyWorkers {
    pub(super) fn new(threads: usize, load: Option<LoadMeter>) -> Self {
        let shared = Shared {
            state: Mutex::new(State { unstarted: threads, ..State::default() }),
            queue_len: 0.into(),
            last_need: None.into(),
            awake: 0.into(),
            max_awake: usize::MAX.into(),
            load: load.map(Mutex::new),
        };
        Self { shared: Arc::new(shared) }
    }

    /// Starts threads until there are `count`, or as many as are allowed. With no job, they soon sleep.
    pub(super) fn start(&self, count: usize) {
        let mut state = self.shared.lock();
        let running = self.shared.awake.load(Relaxed) + state.asleep.len();
        let started = count.saturating_sub(running).min(state.unstarted);
        state.unstarted -= started;
        state.looking += started;
        self.shared.awake.fetch_add(started, Relaxed);
        drop(state);
        self.shared.spawn(started);
    }

    /// The most workers that the machine's load allows now.
    pub(super) fn max_awake(&self) -> usize {
        self.shared.follow_load();
        self.shared.max_awake.load(Relaxed)
    }

    /// Whether a request has ended so recently that its workers, if it had any, are still spinning.
    pub(super) fn were_just_needed(&self) -> bool {
        self.shared.last_need.load().is_some_and(|end| end.elapsed() <= TUNING.max_spin)
    }

    /// Prepares to have up to `wanted` workers run `work`, which must not panic. None starts until
    /// [`call`](WorkerRequest::call).
    ///
    /// # Safety
    /// The result must be dropped, not leaked, because its drop ends the workers' use of `work`.
    pub(super) unsafe fn request<'a>(
        &'a self,
        wanted: usize,
        work: &'a (dyn Fn() + Sync),
    ) -> WorkerRequest<'a> {
        // SAFETY: only the lifetime changes, and the caller ensures that no use outlasts it.
        let work =
            unsafe { std::mem::transmute::<&(dyn Fn() + Sync), *const (dyn Fn() + Sync)>(work) };
        let job = Arc::new(Job { work, pending: 0.into(), caller: thread::current() });
        WorkerRequest { shared: &self.shared, job, wanted }
    }
}

impl Drop for CopyWorkers {
    fn drop(&mut self) {
        if process::is_running() {
            let mut state = self.shared.lock();
            state.shutting_down = true;
            state.asleep.iter().for_each(Thread::unpark);
        }
    }
}

impl WorkerRequest<'_> {
    /// Calls as many workers as are missing. A worker leaves when `work` returns, so a caller that has more work calls
    /// this again. It is one atomic load if no worker is missing.
    ///
    /// Waking a thread takes tens of microseconds, so the caller wakes one at most, and that wakes the others.
    pub(super) fn call(&self) {
        self.call_waking(1);
    }

    /// Like [`call`](Self::call), for a caller that has nothing to copy yet, and so has the time to wake several.
    pub(super) fn call_while_idle(&self) {
        self.call_waking(TUNING.wake_fan_out);
    }

    fn call_waking(&self, most: usize) {
        let cpus_came_free = self.shared.follow_load();
        let missing = self.wanted - self.count();
        if missing > 0 || cpus_came_free {
            self.job.pending.fetch_add(missing, Relaxed);
            let mut state = self.shared.lock();
            state.queue.extend(std::iter::repeat_n(&self.job, missing).cloned());
            let to_wake = if state.looking == 0 || cpus_came_free { most } else { 0 };
            self.shared.unlock_and_wake(state, to_wake);
        }
    }

    /// How many workers are running the closure, or have been called to.
    pub(super) fn count(&self) -> usize {
        self.job.pending.load(Acquire)
    }
}

impl Drop for WorkerRequest<'_> {
    fn drop(&mut self) {
        self.shared.last_need.store(Some(Instant::now()));
        if self.count() == 0 {
            return;
        }
        let mut state = self.shared.lock();
        let unused = state.queue.extract_if(.., |job| Arc::ptr_eq(job, &self.job)).count();
        self.shared.unlock_and_wake(state, 0);
        self.job.pending.fetch_sub(unused, Relaxed);
        spin_until(|| self.count() == 0);
        while self.count() > 0 {
            thread::park();
        }
    }
}

impl Shared {
    /// Updates `max_awake` if the last reading of the load is old. It returns whether the number has risen.
    fn follow_load(&self) -> bool {
        let Some(mut meter) = self.load.as_ref().and_then(Mutex::try_lock) else { return false };
        let Some(spare) = meter.spare_cpus(TUNING.max_load_age) else { return false };
        let most = self.awake.load(Relaxed).saturating_add_signed(spare);
        self.max_awake.swap(most, Relaxed) < most
    }

    /// Spins before it sleeps, because the lock is held for nanoseconds and a sleep costs a thousand times that.
    fn lock(&self) -> MutexGuard<'_, State> {
        let mut guard = None;
        spin_until(|| {
            guard = self.state.try_lock();
            guard.is_some()
        });
        guard.unwrap_or_else(|| self.state.lock())
    }

    /// Unlocks the state. If the queue has more entries than workers are looking, it wakes or starts up to `most` more.
    fn unlock_and_wake(self: &Arc<Self>, mut state: MutexGuard<'_, State>, most: usize) {
        self.queue_len.store(state.queue.len(), Relaxed);
        let allowed = self.max_awake.load(Relaxed).saturating_sub(self.awake.load(Relaxed));
        let needed = state.queue.len().saturating_sub(state.looking).min(most).min(allowed);
        let still_asleep = state.asleep.len().saturating_sub(needed);
        let woken = state.asleep.split_off(still_asleep);
        let started = (needed - woken.len()).min(state.unstarted);
        state.unstarted -= started;
        state.looking += woken.len() + started;
        self.awake.fetch_add(woken.len() + started, Relaxed);
        drop(state);
        woken.iter().for_each(Thread::unpark);
        self.spawn(started);
    }

    /// Creates threads that are already counted as awake and looking.
    fn spawn(self: &Arc<Self>, count: usize) {
        for _ in 0..count {
            let shared = self.clone();
            let builder = thread::Builder::new().name("gpu-transfer".into());
            // If the system refuses a thread, copies still work, only more slowly.
            if process::with_signals_blocked(|| builder.spawn(move || shared.serve())).is_err() {
                self.stop_looking(&mut self.lock());
            }
        }
    }

    /// A worker's main loop.
    fn serve(self: Arc<Self>) {
        loop {
            let in_demand = spin_until(|| self.queue_len.load(Relaxed) > 0);
            let mut state = self.lock();
            let is_surplus = self.awake.load(Relaxed) > self.max_awake.load(Relaxed);
            if !is_surplus && let Some(job) = state.queue.pop() {
                state.looking -= 1;
                self.unlock_and_wake(state, TUNING.wake_fan_out);
                // SAFETY: this thread counts in the job's `pending`, so the closure is still alive.
                unsafe { (*job.work)() };
                self.lock().looking += 1;
                if job.pending.fetch_sub(1, Release) == 1 {
                    job.caller.unpark();
                }
            } else if (is_surplus || !in_demand) && !self.sleep(state) {
                return;
            }
        }
    }

    /// Sleeps until this worker is woken. It returns `false` if the worker should exit.
    fn sleep<'a>(&'a self, mut state: MutexGuard<'a, State>) -> bool {
        let me = thread::current();
        self.stop_looking(&mut state);
        state.asleep.push(me.clone());
        while !state.shutting_down && state.asleep.iter().any(|thread| thread.id() == me.id()) {
            drop(state);
            thread::park();
            state = self.lock();
        }
        !state.shutting_down
    }

    fn stop_looking(&self, state: &mut State) {
        state.looking -= 1;
        self.awake.fetch_sub(1, Relaxed);
    }
}

/// Spins until `done` returns `true`, and returns whether it did. It gives up after about the time that a sleep
/// would cost.
pub(super) fn spin_until(mut done: impl FnMut() -> bool) -> bool {
    let mut start = None;
    loop {
        for _ in 0..32 {
            if done() {
                return true;
            }
            std::hint::spin_loop();
        }
        if start.get_or_insert_with(Instant::now).elapsed() > TUNING.max_spin {
            return false;
        }
        // The thread that this one waits for may need this very CPU.
        thread::yield_now();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;
    use std::time::Duration;

    use super::*;

    #[test]
    fn workers_join_awake_or_asleep_and_have_left_after_the_drop() {
        let workers = CopyWorkers::new(7, None);
        for round in 0..40 {
            let together = Barrier::new(8);
            let finished = AtomicUsize::new(0);
            let work = || {
                together.wait();
                finished.fetch_add(1, Relaxed);
            };
            // SAFETY: the request is dropped below.
            let request = unsafe { workers.request(7, &work) };
            request.call();
            together.wait();
            drop(request);
            assert_eq!(finished.into_inner(), 7);
            thread::sleep(Duration::from_millis(round % 2 * 5));
        }
    }

    #[test]
    fn no_more_workers_join_than_there_are_idle_cpus() {
        let workers = CopyWorkers::new(7, None);
        for idle in [0, 7, 2, 0, 5] {
            workers.shared.max_awake.store(idle, Relaxed);
            let joined = AtomicUsize::new(0);
            let may_leave = std::sync::RwLock::new(());
            let work = || {
                joined.fetch_add(1, Relaxed);
                drop(may_leave.read());
            };
            let holding = may_leave.write();
            // SAFETY: the request is dropped at the end of the round.
            let request = unsafe { workers.request(7, &work) };
            request.call();
            while joined.load(Relaxed) < idle {
                thread::yield_now();
            }
            thread::sleep(Duration::from_millis(20));
            let seen = joined.load(Relaxed);
            drop(holding);
            assert_eq!(seen, idle);
        }
    }

    #[test]
    fn workers_that_start_early_are_started_once_and_sleep_until_a_job_comes() {
        let workers = CopyWorkers::new(7, None);
        for (count, running) in [(3, 3), (3, 3), (1, 3), (100, 7)] {
            workers.start(count);
            while workers.shared.awake.load(Relaxed) > 0 {
                thread::yield_now();
            }
            assert_eq!(workers.shared.lock().asleep.len(), running);
        }
        let together = Barrier::new(8);
        let work = || _ = together.wait();
        // SAFETY: the request is dropped at the end of the test.
        let request = unsafe { workers.request(7, &work) };
        request.call();
        together.wait();
    }

    #[test]
    fn a_request_that_no_worker_takes_is_withdrawn() {
        let workers = CopyWorkers::new(0, None);
        // SAFETY: the request is dropped at the end of the statement.
        unsafe { workers.request(3, &|| {}) }.call();
        assert!(workers.shared.lock().queue.is_empty());
    }
}
