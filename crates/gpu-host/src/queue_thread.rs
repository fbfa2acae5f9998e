//! The thread that runs a queue's entries. It starts on need and ends when it has been idle for a while, since on Linux
//! every sleeping thread makes waking the others slower.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::Duration;

use gpu_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;

use crate::backend::system_error;

/// How long a thread with nothing to run stays.
const LINGER: Duration = Duration::from_millis(50);

/// Runs entries one at a time, in the order in which they are sent. Those that are left when it is dropped still run.
pub(crate) struct QueueThread<Entry> {
    sender: Sender<Entry>,
    shared: Arc<Shared<Entry>>,
}

struct Shared<Entry> {
    /// Locked while an entry is sent, so that the thread cannot end with one unseen.
    has_thread: Mutex<bool>,
    /// Locked by the thread for as long as it lives.
    server: Mutex<Server<Entry>>,
}

struct Server<Entry> {
    entries: Receiver<Entry>,
    run: Box<dyn FnMut(Entry) + Send>,
}

impl<Entry: Send + 'static> QueueThread<Entry> {
    pub(crate) fn new(run: impl FnMut(Entry) + Send + 'static) -> Self {
        let (sender, entries) = channel();
        let server = Mutex::new(Server { entries, run: Box::new(run) });
        Self { sender, shared: Arc::new(Shared { has_thread: Mutex::new(false), server }) }
    }

    /// After an error the entry has not been taken.
    pub(crate) fn send(&self, entry: Entry) -> Result<()> {
        let mut has_thread = self.shared.has_thread.lock();
        if !*has_thread {
            let shared = self.shared.clone();
            let thread = std::thread::Builder::new().name("gpu-host-stream".into());
            thread
                .spawn(move || shared.serve())
                .map_err(|error| system_error("cannot start a thread for the stream", &error))?;
            *has_thread = true;
        }
        let died = |_| Error::new(ErrorKind::DeviceLost, "the stream's thread has died");
        self.sender.send(entry).map_err(died)
    }
}

impl<Entry> Shared<Entry> {
    fn serve(&self) {
        let server = &mut *self.server.lock();
        // It is dropped if an entry panics, so that later sends fail rather than wait for ever.
        let entries = std::mem::replace(&mut server.entries, channel().1);
        while let Some(entry) = self.next(&entries) {
            (server.run)(entry);
        }
        server.entries = entries;
    }

    fn next(&self, entries: &Receiver<Entry>) -> Option<Entry> {
        match entries.recv_timeout(LINGER) {
            Err(RecvTimeoutError::Timeout) => {
                let mut has_thread = self.has_thread.lock();
                let entry = entries.try_recv().ok();
                *has_thread = entry.is_some();
                entry
            }
            received => received.ok(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_run_in_order_across_threads_and_after_a_drop() {
        let (ran, seen) = channel();
        let queue = QueueThread::new(move |entry: u32| {
            ran.send((entry, std::thread::current().id())).unwrap()
        });
        queue.send(0).unwrap();
        while *queue.shared.has_thread.lock() {
            std::thread::sleep(LINGER);
        }
        (1..1000).for_each(|entry| queue.send(entry).unwrap());
        drop(queue);
        let seen: Vec<_> = seen.into_iter().collect();
        assert!(seen.iter().map(|it| it.0).eq(0..1000) && seen[0].1 != seen[1].1);
    }
}
