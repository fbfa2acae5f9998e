//! The strict mode's checker. It follows what orders what with vector clocks, as commands are enqueued, so it finds a
//! missing wait whether or not that does harm in this run.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use gpu_core::{Error, ErrorKind, EventHandle, QueueHandle, Result};
use parking_lot::Mutex;

pub(crate) struct Checker {
    seed: u64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    queues_made: u64,
    /// By handle. A queue's own line comes first in its clock.
    queues: HashMap<usize, Clock>,
    events: HashMap<usize, Clock>,
    /// Those that the host has not seen finish.
    touches: Vec<Touch>,
}

/// For each queue, the last command that is known to come before.
pub(crate) type Clock = Vec<Tick>;

#[derive(Clone)]
pub(crate) struct Tick(Arc<Line>, u64);

struct Line {
    number: u64,
    /// The host has seen this many commands finish, so whatever it enqueues now comes after them.
    seen: AtomicU64,
}

struct Touch {
    tick: Tick,
    command: &'static str,
    addresses: Range<usize>,
    write: bool,
}

/// Holds a queue's commands back by amounts that the seed decides.
pub(crate) struct Jitter(fastrand::Rng);

impl Checker {
    pub(crate) fn new(seed: u64) -> Self {
        Self { seed, state: Mutex::default() }
    }

    pub(crate) fn open(&self, queue: QueueHandle) -> Jitter {
        let mut state = self.state.lock();
        state.queues_made += 1;
        let number = state.queues_made;
        state.queues.insert(queue.0, vec![Tick(Arc::new(Line { number, seen: 0.into() }), 0)]);
        Jitter(fastrand::Rng::with_seed(self.seed.wrapping_mul(1_000_003).wrapping_add(number)))
    }

    pub(crate) fn close(&self, queue: QueueHandle) {
        self.state.lock().queues.remove(&queue.0);
    }

    /// Notes a command's ranges, each with whether it is written; or refuses it, if it races with another.
    pub(crate) fn command(
        &self,
        queue: QueueHandle,
        command: &'static str,
        ranges: &[(Range<usize>, bool)],
    ) -> Result<()> {
        let State { queues, touches, .. } = &mut *self.state.lock();
        let Some(clock) = queues.get_mut(&queue.0) else { return Ok(()) };
        clock[0].1 += 1;
        touches.retain(|it| !it.tick.is_seen());
        for (addresses, write) in ranges {
            if let Some(earlier) = touches
                .iter()
                .find(|it| it.conflicts(addresses, *write) && !it.tick.is_within(clock))
            {
                return Err(earlier
                    .race(&format!("a {command} on stream {}", clock[0].0.number), addresses));
            }
            let is_covered = |it: &Touch| {
                addresses.start <= it.addresses.start && it.addresses.end <= addresses.end
            };
            touches.retain(|it| {
                !(is_covered(it) && (*write || !it.write) && it.tick.is_within(clock))
            });
            touches.push(Touch {
                tick: clock[0].clone(),
                command,
                addresses: addresses.clone(),
                write: *write,
            });
        }
        Ok(())
    }

    pub(crate) fn free(&self, addresses: Range<usize>) -> Result<()> {
        let state = self.state.lock();
        let earlier =
            state.touches.iter().find(|it| it.conflicts(&addresses, true) && !it.tick.is_seen());
        earlier.map_or(Ok(()), |earlier| Err(earlier.race("a free", &addresses)))
    }

    pub(crate) fn now(&self, queue: QueueHandle) -> Clock {
        self.state.lock().queues.get(&queue.0).cloned().unwrap_or_default()
    }

    pub(crate) fn record(&self, event: EventHandle, clock: Clock) {
        self.state.lock().events.insert(event.0, clock);
    }

    pub(crate) fn forget(&self, event: EventHandle) {
        self.state.lock().events.remove(&event.0);
    }

    pub(crate) fn order(&self, queue: QueueHandle, event: EventHandle) {
        let State { queues, events, .. } = &mut *self.state.lock();
        let Some((clock, theirs)) = queues.get_mut(&queue.0).zip(events.get(&event.0)) else {
            return;
        };
        for tick in theirs {
            match clock.iter_mut().find(|it| it.0.number == tick.0.number) {
                Some(known) => known.1 = known.1.max(tick.1),
                None => clock.push(tick.clone()),
            }
        }
        clock.extract_if(1.., |it| it.is_seen()).for_each(drop);
    }

    pub(crate) fn saw_event(&self, event: EventHandle) {
        self.state.lock().events.get(&event.0).into_iter().for_each(|clock| self.saw(clock));
    }

    pub(crate) fn saw(&self, clock: &Clock) {
        clock.iter().for_each(|Tick(line, count)| _ = line.seen.fetch_max(*count, Relaxed));
    }
}

impl Tick {
    fn is_seen(&self) -> bool {
        self.0.seen.load(Relaxed) >= self.1
    }

    fn is_within(&self, clock: &Clock) -> bool {
        self.is_seen() || clock.iter().any(|it| it.0.number == self.0.number && it.1 >= self.1)
    }
}

impl Touch {
    fn conflicts(&self, addresses: &Range<usize>, write: bool) -> bool {
        (write || self.write)
            && self.addresses.start < addresses.end
            && addresses.start < self.addresses.end
    }

    /// The device is lost, so that no caller can pass over it.
    fn race(&self, later: &str, addresses: &Range<usize>) -> Error {
        let shared =
            self.addresses.start.max(addresses.start)..self.addresses.end.min(addresses.end);
        let (verb, number) = (if self.write { "writes" } else { "reads" }, self.tick.0.number);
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
