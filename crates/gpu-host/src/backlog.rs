//! Backpressure: blocking a program that enqueues work faster than a queue runs it, so that memory use stays bounded.
//!
//! The program is blocked only while the queue can make progress by itself. A queue that is paused, or that waits for a
//! paused queue, accepts any amount of work, because the enqueueing thread may be the one that will resume it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use gpu_core::Result;
use parking_lot::Mutex;

/// The number of unfinished entries at which a queue blocks the program.
const LIMIT: u64 = 16 << 10;
/// If no entry finishes for this long, the queue accepts another `LIMIT` entries. A kernel may be spinning until the
/// program writes to its memory, and blocking the program for ever would deadlock.
const STALL_TIMEOUT: Duration = Duration::from_secs(1);
/// The blocked program polls, so that the queue's thread never has to wake it.
const SHORTEST_SLEEP: Duration = Duration::from_micros(50);
const LONGEST_SLEEP: Duration = Duration::from_millis(4);

/// The state that a queue's thread publishes. The counter guards no other memory, so relaxed ordering is enough.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Progress {
    /// The number of entries that the queue has finished.
    finished: AtomicU64,
    /// The signal that the queue is blocked on, if any.
    waiting_for: Mutex<Option<Arc<Signal>>>,
}

/// Counts the entries that have been sent to a queue. The count is on a different cache line from `Progress`, to avoid
/// false sharing.
#[derive(Default)]
pub(crate) struct Backlog {
    pub(crate) progress: Arc<Progress>,
    sent: AtomicU64,
    /// Sending does not block until `sent` reaches this value.
    room_until: AtomicU64,
}

/// A one-time notification that a queue or the program can wait for. Events and pauses are both signals.
#[derive(Default)]
pub(crate) struct Signal {
    /// The time at which the queue reached the signal, or the first error on that queue.
    pub(crate) outcome: OnceLock<Result<Instant>>,
    /// The queue that will set the signal. It is `None` for a pause, whose signal the program sets.
    setter: Option<Arc<Progress>>,
}

impl Backlog {
    pub(crate) fn count_one(&self) {
        self.sent.fetch_add(1, Relaxed);
    }

    /// Creates a signal that this queue will set.
    pub(crate) fn signal(&self) -> Arc<Signal> {
        Arc::new(Signal { outcome: OnceLock::new(), setter: Some(self.progress.clone()) })
    }

    #[inline]
    pub(crate) fn wait_for_room(&self) {
        let sent = self.sent.load(Relaxed);
        if sent >= self.room_until.load(Relaxed) {
            self.room_until.store(self.find_room(sent), Relaxed);
        }
    }

    /// Blocks until the queue has room, is paused or has stalled. Returns the next value of `room_until`.
    #[cold]
    fn find_room(&self, sent: u64) -> u64 {
        let mut sleep = SHORTEST_SLEEP;
        let mut stuck_for = Duration::ZERO;
        let mut last_seen = None;
        loop {
            let finished = self.progress.finished.load(Relaxed);
            if sent < finished + LIMIT {
                return finished + LIMIT;
            }
            let Some(ahead) = self.progress.finished_by_running_queue() else {
                return sent + LIMIT / 64;
            };
            if last_seen.replace((finished, ahead)) != Some((finished, ahead)) {
                stuck_for = Duration::ZERO;
            } else if stuck_for >= STALL_TIMEOUT {
                return sent + LIMIT;
            }
            std::thread::sleep(sleep);
            stuck_for += sleep;
            sleep = LONGEST_SLEEP.min(sleep * 2);
        }
    }
}

impl Progress {
    /// Counts one finished entry. Only the queue's own thread calls this, so it needs no atomic increment.
    pub(crate) fn finish_one(&self) {
        self.finished.store(self.finished.load(Relaxed) + 1, Relaxed);
    }

    /// Blocks the queue's thread until `signal` is set, and publishes the signal in `waiting_for` meanwhile.
    pub(crate) fn wait_for(&self, signal: &Arc<Signal>) -> Result<()> {
        if signal.outcome.get().is_some() {
            return signal.wait();
        }
        *self.waiting_for.lock() = Some(signal.clone());
        let outcome = signal.wait();
        *self.waiting_for.lock() = None;
        outcome
    }

    /// Follows the chain of queues that this queue waits for, and returns how many entries the last one has finished.
    /// That is this queue itself if it is not waiting. Returns `None` if the last queue is paused.
    fn finished_by_running_queue(&self) -> Option<u64> {
        let mut finished = self.finished.load(Relaxed);
        let mut next = self.waiting_for.lock().clone();
        // A queue waits only for signals that were enqueued earlier, so the chain has no cycle.
        while let Some(signal) = next.filter(|signal| signal.outcome.get().is_none()) {
            let setter = signal.setter.as_ref()?;
            finished = setter.finished.load(Relaxed);
            next = setter.waiting_for.lock().clone();
        }
        Some(finished)
    }
}

impl Signal {
    pub(crate) fn wait(&self) -> Result<()> {
        self.outcome.wait().clone().map(drop)
    }
}
