//! The threads that run queues' entries.
//!
//! A queue has a thread only while it has work, because on Linux each sleeping thread makes waking the others slower.
//! An idle thread can serve any queue of its device, and exits after a while.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use gpu_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;

use crate::error::system_error;

/// How long an idle thread waits for work before it exits.
const IDLE_TIMEOUT: Duration = Duration::from_secs(1);

/// Runs entries one at a time, in the order in which they are sent. Pending entries still run after it is dropped.
pub(crate) struct QueueThread<Entry> {
    sender: Sender<Entry>,
    shared: Arc<Shared<Entry>>,
    threads: Arc<IdleThreads>,
}

struct Shared<Entry> {
    /// Whether a thread is serving this queue. It is locked while an entry is sent, so that the thread cannot leave
    /// without seeing the entry.
    has_thread: Mutex<bool>,
    /// The serving thread holds this lock for as long as it serves the queue. It is `None` once an entry has panicked.
    server: Mutex<Option<Server<Entry>>>,
}

struct Server<Entry> {
    entries: Receiver<Entry>,
    run: Box<dyn FnMut(Entry) + Send>,
}

/// A device's threads that have no queue to serve.
#[derive(Default)]
pub(crate) struct IdleThreads(Mutex<IdleList>);

#[derive(Default)]
struct IdleList {
    last_ticket: u64,
    /// A channel to each idle thread, by its ticket. A thread that became idle later has a higher ticket.
    threads: BTreeMap<u64, Sender<Task>>,
}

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

    /// Enqueues `entry`, and finds a thread for the queue if it has none. After an error the entry will not run.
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
        let mut stored = self.server.lock();
        // The server is moved out, so that a panic drops its receiver. Later sends then fail rather than wait for ever.
        let Some(mut server) = stored.take() else { return };
        while let Some(entry) =
            server.entries.try_recv().ok().or_else(|| self.receive_or_leave(&server))
        {
            (server.run)(entry);
        }
        *stored = Some(server);
    }
}

impl<Entry> Shared<Entry> {
    /// Checks once more for an entry, with senders locked out. If there is none, marks the queue as having no thread.
    fn receive_or_leave(&self, server: &Server<Entry>) -> Option<Entry> {
        let mut has_thread = self.has_thread.lock();
        let entry = server.entries.try_recv().ok();
        *has_thread = entry.is_some();
        entry
    }
}

impl IdleThreads {
    /// Gives `task` to the thread that became idle most recently, or else to a new thread.
    fn start(self: &Arc<Self>, task: Task) -> Result<()> {
        let idle = self.0.lock().threads.pop_last();
        if let Some((_, thread)) = idle {
            // The send cannot fail, because a thread that has been taken off the list waits for its task.
            let _ = thread.send(task);
            return Ok(());
        }
        let threads = self.clone();
        let thread = std::thread::Builder::new();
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
            let ticket = self.add_idle(sender.clone());
            next = tasks.recv_timeout(IDLE_TIMEOUT).ok().or_else(|| {
                // If `start` took this thread off the list just as it timed out, a task is on its way.
                let was_taken = self.0.lock().threads.remove(&ticket).is_none();
                if was_taken { tasks.recv().ok() } else { None }
            });
        }
    }

    /// Adds a thread to the idle list, and returns its ticket.
    fn add_idle(&self, thread: Sender<Task>) -> u64 {
        let IdleList { last_ticket, threads } = &mut *self.0.lock();
        *last_ticket += 1;
        threads.insert(*last_ticket, thread);
        *last_ticket
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wait_for_idle_threads(threads: &IdleThreads, count: usize) {
        while threads.0.lock().threads.len() != count {
            std::thread::yield_now();
        }
    }

    #[test]
    fn entries_run_in_order_even_after_a_drop() {
        let (ran, seen) = channel();
        let threads = Arc::default();
        let queue = QueueThread::new(&threads, move |entry: u32| ran.send(entry).unwrap());
        (0..100_000).for_each(|entry| queue.send(entry).unwrap());
        drop(queue);
        assert!(seen.into_iter().eq(0..100_000));
    }

    #[test]
    fn queues_that_take_turns_share_a_thread_which_then_ends() {
        let (ran, seen) = channel();
        let threads = Arc::default();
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
