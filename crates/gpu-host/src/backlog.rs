//! Holding a program back when it enqueues work faster than a queue runs it, so that memory stays bounded.
//!
//! A program is held back only while the queue makes progress by itself. A queue that is paused, or that waits for
//! a paused one, takes any amount of work, since the thread that enqueues may be the one that will resume it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use gpu_core::Result;
use parking_lot::Mutex;

/// How many entries a queue may have before the program is held back.
const LIMIT: u64 = 16 << 10;
/// A kernel may spin until the program writes to its memory. So after this long with no entry finished, another
/// `LIMIT` of entries is let in.
const PATIENCE: Duration = Duration::from_secs(1);
/// The program polls, so that the queue's thread never has to wake it.
const SHORTEST_SLEEP: Duration = Duration::from_micros(50);
const LONGEST_SLEEP: Duration = Duration::from_millis(4);

/// How far a queue's thread has got. The counts guard no memory, so they need no ordering.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Progress {
    finished: AtomicU64,
    waiting_for: Mutex<Option<Arc<Signal>>>,
}

/// The entries that have been sent to a queue. They are counted apart from `Progress`, on another cache line.
#[derive(Default)]
pub(crate) struct Backlog {
    pub(crate) progress: Arc<Progress>,
    sent: AtomicU64,
    /// Until this many have been sent, there is room for more.
    room_until: AtomicU64,
}

/// Something that a queue or the program can wait for.
#[derive(Default)]
pub(crate) struct Signal {
    /// The time when it was reached, or the first failure on its queue.
    pub(crate) outcome: OnceLock<Result<Instant>>,
    /// The queue that sets it. The program sets the one that ends a pause.
    setter: Option<Arc<Progress>>,
}

impl Backlog {
    pub(crate) fn count_one(&self) {
        self.sent.fetch_add(1, Relaxed);
    }

    /// A signal for this queue to set.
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

    /// Returns the next value of `room_until`.
    #[cold]
    fn find_room(&self, sent: u64) -> u64 {
        let (mut sleep, mut stuck_for) = (SHORTEST_SLEEP, Duration::ZERO);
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
            } else if stuck_for >= PATIENCE {
                return sent + LIMIT;
            }
            std::thread::sleep(sleep);
            stuck_for += sleep;
            sleep = LONGEST_SLEEP.min(sleep * 2);
        }
    }
}

impl Progress {
    /// Only the queue's own thread calls it.
    pub(crate) fn finish_one(&self) {
        self.finished.store(self.finished.load(Relaxed) + 1, Relaxed);
    }

    /// Waits on the queue's own thread, and lets the program see what for.
    pub(crate) fn wait_for(&self, signal: &Arc<Signal>) -> Result<()> {
        if signal.outcome.get().is_some() {
            return signal.wait();
        }
        *self.waiting_for.lock() = Some(signal.clone());
        let outcome = signal.wait();
        *self.waiting_for.lock() = None;
        outcome
    }

    /// How many entries have been finished by the queue that it waits for, directly or through others, or else by
    /// itself. It is `None` if that queue is paused.
    fn finished_by_running_queue(&self) -> Option<u64> {
        let mut finished = self.finished.load(Relaxed);
        let mut next = self.waiting_for.lock().clone();
        // A queue waits only for what was enqueued earlier, so unset signals form no cycle.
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
