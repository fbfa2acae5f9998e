//! The race detector of the strict mode.
//!
//! It tracks the happens-before order of commands with vector clocks, as they are enqueued. It therefore finds a
//! missing wait even if the race does no harm in this run.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use gpu_core::{Error, ErrorKind, EventHandle, QueueHandle, Result};
use parking_lot::Mutex;

pub(crate) struct RaceDetector {
    seed: u64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    queues_created: u64,
    /// Each queue's clock, by handle. The first tick in a queue's clock is that queue's own.
    queues: HashMap<usize, Clock>,
    /// The clock at which each event was recorded, by handle.
    events: HashMap<usize, Clock>,
    /// The accesses that the host has not yet seen finish.
    accesses: Vec<Access>,
}

/// A vector clock: for each queue, the last command that is known to have happened before.
pub(crate) type Clock = Vec<Tick>;

/// Identifies one command.
#[derive(Clone)]
pub(crate) struct Tick {
    queue: Arc<QueueHistory>,
    /// The command's position on its queue, counting from one.
    count: u64,
}

/// The state of a queue that must outlive it, since its commands may still be running.
struct QueueHistory {
    /// The stream's number in error messages.
    number: u64,
    /// The number of commands that the host has seen finish. Anything that the host enqueues later comes after them.
    seen: AtomicU64,
}

/// One range of bytes that a command reads or writes.
struct Access {
    tick: Tick,
    command: &'static str,
    addresses: Range<usize>,
    write: bool,
}

/// Delays a queue's commands by pseudo-random amounts that depend on the seed.
pub(crate) struct Jitter(fastrand::Rng);

impl RaceDetector {
    pub(crate) fn new(seed: u64) -> Self {
        Self { seed, state: Mutex::default() }
    }

    pub(crate) fn add_queue(&self, queue: QueueHandle) -> Jitter {
        let mut state = self.state.lock();
        state.queues_created += 1;
        let number = state.queues_created;
        let history = Arc::new(QueueHistory { number, seen: 0.into() });
        state.queues.insert(queue.0, vec![Tick { queue: history, count: 0 }]);
        Jitter(fastrand::Rng::with_seed(self.seed.wrapping_mul(1_000_003).wrapping_add(number)))
    }

    pub(crate) fn remove_queue(&self, queue: QueueHandle) {
        self.state.lock().queues.remove(&queue.0);
    }

    /// Records the ranges that a command accesses, each with whether it is written. Fails if the command races with an
    /// earlier one.
    pub(crate) fn check_command(
        &self,
        queue: QueueHandle,
        command: &'static str,
        ranges: &[(Range<usize>, bool)],
    ) -> Result<()> {
        let State { queues, accesses, .. } = &mut *self.state.lock();
        let Some(clock) = queues.get_mut(&queue.0) else { return Ok(()) };
        clock[0].count += 1;
        accesses.retain(|access| !access.tick.is_seen());
        for (addresses, write) in ranges {
            let races = |earlier: &&Access| {
                earlier.conflicts(addresses, *write) && !earlier.tick.happens_before(clock)
            };
            if let Some(earlier) = accesses.iter().find(races) {
                let later = format!("a {command} on stream {}", clock[0].queue.number);
                return Err(earlier.race_error(&later, addresses));
            }
            // An earlier access can be forgotten if anything that races with it would race with this one too.
            let is_superseded = |earlier: &Access| {
                addresses.start <= earlier.addresses.start
                    && earlier.addresses.end <= addresses.end
                    && (*write || !earlier.write)
                    && earlier.tick.happens_before(clock)
            };
            accesses.retain(|earlier| !is_superseded(earlier));
            accesses.push(Access {
                tick: clock[0].clone(),
                command,
                addresses: addresses.clone(),
                write: *write,
            });
        }
        Ok(())
    }

    /// Fails if the host has not seen every access to `addresses` finish.
    pub(crate) fn check_free(&self, addresses: Range<usize>) -> Result<()> {
        let state = self.state.lock();
        let races =
            |earlier: &&Access| earlier.conflicts(&addresses, true) && !earlier.tick.is_seen();
        match state.accesses.iter().find(races) {
            Some(earlier) => Err(earlier.race_error("a free", &addresses)),
            None => Ok(()),
        }
    }

    pub(crate) fn clock_of(&self, queue: QueueHandle) -> Clock {
        self.state.lock().queues.get(&queue.0).cloned().unwrap_or_default()
    }

    pub(crate) fn add_event(&self, event: EventHandle, clock: Clock) {
        self.state.lock().events.insert(event.0, clock);
    }

    pub(crate) fn remove_event(&self, event: EventHandle) {
        self.state.lock().events.remove(&event.0);
    }

    /// Merges the event's clock into the queue's.
    pub(crate) fn order_after(&self, queue: QueueHandle, event: EventHandle) {
        let State { queues, events, .. } = &mut *self.state.lock();
        let Some((clock, event_clock)) = queues.get_mut(&queue.0).zip(events.get(&event.0)) else {
            return;
        };
        for tick in event_clock {
            match clock.iter_mut().find(|known| known.queue.number == tick.queue.number) {
                Some(known) => known.count = known.count.max(tick.count),
                None => clock.push(tick.clone()),
            }
        }
        // Other queues' ticks that the host has seen add no information, so dropping them keeps the clock short.
        clock.extract_if(1.., |tick| tick.is_seen()).for_each(drop);
    }

    /// Records that the host has seen `event` complete.
    pub(crate) fn mark_event_seen(&self, event: EventHandle) {
        if let Some(clock) = self.state.lock().events.get(&event.0) {
            mark_seen(clock);
        }
    }
}

/// Records that the host has seen all the commands up to `clock` finish.
pub(crate) fn mark_seen(clock: &Clock) {
    for tick in clock {
        tick.queue.seen.fetch_max(tick.count, Relaxed);
    }
}

impl Tick {
    /// Returns whether the host has seen this command finish.
    fn is_seen(&self) -> bool {
        self.queue.seen.load(Relaxed) >= self.count
    }

    fn happens_before(&self, clock: &Clock) -> bool {
        let covers =
            |known: &Tick| known.queue.number == self.queue.number && known.count >= self.count;
        self.is_seen() || clock.iter().any(covers)
    }
}

impl Access {
    fn conflicts(&self, addresses: &Range<usize>, write: bool) -> bool {
        (write || self.write)
            && self.addresses.start < addresses.end
            && addresses.start < self.addresses.end
    }

    /// Describes a race with a `later` operation. The kind is `DeviceLost`, so that no caller can ignore it.
    fn race_error(&self, later: &str, addresses: &Range<usize>) -> Error {
        let shared =
            self.addresses.start.max(addresses.start)..self.addresses.end.min(addresses.end);
        let verb = if self.write { "writes" } else { "reads" };
        let number = self.tick.queue.number;
        let message = format!(
            "nothing orders {later} after a {} on stream {number}, which {verb} its bytes {shared:#x?}",
            self.command
        );
        Error::new(ErrorKind::DeviceLost, message)
    }
}

impl Jitter {
    pub(crate) fn delay(&mut self) {
        match self.0.u8(..32) {
            0 => std::thread::sleep(Duration::from_micros(self.0.u64(..500))),
            1..8 => std::thread::yield_now(),
            _ => {}
        }
    }
}
