//! The threads that run queues' entries. A queue has one only while it has work, since on Linux every sleeping thread
//! makes waking the others slower. Idle threads serve any queue of their device, and end after a while.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use gpu_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;

use crate::backend::system_error;

/// How long a thread with nothing to run stays.
const LINGER: Duration = Duration::from_secs(1);

/// Runs entries one at a time, in the order in which they are sent. Those that are left when it is dropped still run.
pub(crate) struct QueueThread<Entry> {
    sender: Sender<Entry>,
    shared: Arc<Shared<Entry>>,
    threads: Arc<IdleThreads>,
}

struct Shared<Entry> {
    /// Locked while an entry is sent, so that the thread cannot leave with one unseen.
    has_thread: Mutex<bool>,
    /// Locked by the thread for as long as it serves this queue. It is `None` once an entry has panicked.
    server: Mutex<Option<Server<Entry>>>,
}

struct Server<Entry> {
    entries: Receiver<Entry>,
    run: Box<dyn FnMut(Entry) + Send>,
}

/// A device's threads that have no queue to serve, by the order in which they became idle.
#[derive(Default)]
pub(crate) struct IdleThreads(Mutex<(u64, BTreeMap<u64, Sender<Task>>)>);

type Task = Arc<dyn Serve>;

trait Serve: Send + Sync {
    /// Runs entries until there are none.
    fn serve(&self);
}

impl<Entry: Send + 'static> QueueThread<Entry> {
    pub(crate) fn new(threads: &Arc<IdleThreads>, run: impl FnMut(Entry) + Send + 'static) -> Self {
        let (sender, entries) = channel();
        let server = Mutex::new(Some(Server { entries, run: Box::new(run) }));
        let shared = Arc::new(Shared { has_thread: Mutex::new(false), server });
        Self { sender, shared, threads: threads.clone() }
    }

    /// After an error the entry has not been taken.
    pub(crate) fn send(&self, entry: Entry) -> Result<()> {
        let mut has_thread = self.shared.has_thread.lock();
        if !*has_thread {
            self.threads.start(self.shared.clone())?;
            *has_thread = true;
        }
        let died = |_| Error::new(ErrorKind::DeviceLost, "the stream's thread has died");
        self.sender.send(entry).map_err(died)
    }
}

impl<Entry: Send> Serve for Shared<Entry> {
    fn serve(&self) {
        let mut place = self.server.lock();
        // A panic drops it, so that later sends fail rather than wait for ever.
        let Some(mut server) = place.take() else { return };
        while let Some(entry) = server.entries.try_recv().ok().or_else(|| self.last_look(&server)) {
            (server.run)(entry);
        }
        *place = Some(server);
    }
}

impl<Entry> Shared<Entry> {
    /// Gives up the queue, unless an entry has just come.
    fn last_look(&self, server: &Server<Entry>) -> Option<Entry> {
        let mut has_thread = self.has_thread.lock();
        let entry = server.entries.try_recv().ok();
        *has_thread = entry.is_some();
        entry
    }
}

impl IdleThreads {
    /// Gives `task` to the thread that became idle last, or else to a new one.
    fn start(self: &Arc<Self>, task: Task) -> Result<()> {
        let idle = self.0.lock().1.pop_last();
        if let Some((_, thread)) = idle {
            // A thread that has been taken from the list waits for its task.
            let _ = thread.send(task);
            return Ok(());
        }
        let (threads, thread) = (self.clone(), std::thread::Builder::new());
        let spawned = thread.name("gpu-host-stream".into()).spawn(move || threads.work(task));
        spawned
            .map(drop)
            .map_err(|error| system_error("cannot start a thread for the stream", &error))
    }

    fn work(&self, first: Task) {
        let (sender, tasks) = channel();
        let mut next = Some(first);
        while let Some(task) = next {
            task.serve();
            drop(task);
            let ticket = self.list(sender.clone());
            next = tasks.recv_timeout(LINGER).ok().or_else(|| {
                let was_taken = self.0.lock().1.remove(&ticket).is_none();
                was_taken.then(|| tasks.recv().ok()).flatten()
            });
        }
    }

    fn list(&self, thread: Sender<Task>) -> u64 {
        let (last_ticket, idle) = &mut *self.0.lock();
        *last_ticket += 1;
        idle.insert(*last_ticket, thread);
        *last_ticket
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wait_for_idle_threads(threads: &IdleThreads, count: usize) {
        while threads.0.lock().1.len() != count {
            std::thread::yield_now();
        }
    }

    #[test]
    fn entries_run_in_order_even_after_a_drop() {
        let ((ran, seen), threads) = (channel(), Arc::default());
        let queue = QueueThread::new(&threads, move |entry: u32| ran.send(entry).unwrap());
        (0..100_000).for_each(|entry| queue.send(entry).unwrap());
        drop(queue);
        assert!(seen.into_iter().eq(0..100_000));
    }

    #[test]
    fn queues_that_take_turns_share_a_thread_which_then_ends() {
        let ((ran, seen), threads) = (channel(), Arc::default());
        let queues = [ran.clone(), ran].map(|ran| {
            QueueThread::new(&threads, move |()| ran.send(std::thread::current().id()).unwrap())
        });
        let run_on = |queue: &QueueThread<()>| {
            queue.send(()).unwrap();
            wait_for_idle_threads(&threads, 1);
            seen.recv().unwrap()
        };
        let first = run_on(&queues[0]);
        assert_eq!(run_on(&queues[1]), first);
        wait_for_idle_threads(&threads, 0);
        assert_ne!(run_on(&queues[0]), first);
    }
}
