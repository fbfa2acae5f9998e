//! Queues as threads, and events as signals between them.

use std::ptr::with_exposed_provenance_mut as at;
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use gpu_core::{
    Argument, Arrival, Error, ErrorKind, EventHandle, EventKind, Geometry, KernelHandle, Pitched,
    Priority, QueueHandle, Queues, Result, Resume, Span, Transfer,
};
use rayon::ThreadPool;
use rayon::prelude::*;

use crate::backend::{HostContext, system_error};
use crate::module::Kernel;

/// Copies and fills are shared between the cores in pieces of this size: a multiple of every pattern.
const PIECE: usize = 1 << 20;

type Command = Box<dyn FnOnce(&ThreadPool) -> Result<()> + Send>;

/// Set when its queue gets there: to the time, or to the first failure on that queue.
type Signal = Arc<OnceLock<Result<Instant>>>;

enum Entry {
    Run(Command),
    Set(Signal),
}

/// # Safety
/// The handle is live.
unsafe fn send(queue: QueueHandle, entry: Entry) -> Result<()> {
    // SAFETY: a live handle is the box that `create_queue` made.
    let sender = unsafe { &*(queue.0 as *const Sender<Entry>) };
    sender
        .send(entry)
        .map_err(|_| Error::new(ErrorKind::DeviceLost, "the stream's thread has died"))
}

/// # Safety
/// The handle is live, and whatever `command` touches outlives it.
unsafe fn run(
    queue: QueueHandle,
    command: impl FnOnce(&ThreadPool) -> Result<()> + Send + 'static,
) -> Result<()> {
    // SAFETY: passed on to the caller.
    unsafe { send(queue, Entry::Run(Box::new(command))) }
}

/// # Safety
/// The handle is live for `'a`.
unsafe fn signal<'a>(event: EventHandle) -> &'a Signal {
    // SAFETY: a live handle is the box that `record_event` made.
    unsafe { &*(event.0 as *const Signal) }
}

fn wait(signal: &Signal) -> Result<()> {
    signal.wait().clone().map(drop)
}

/// Calls `work(offset, bytes)` for pieces that cover `total`.
fn in_pieces(workers: &ThreadPool, total: usize, work: impl Fn(usize, usize) + Sync) -> Result<()> {
    let piece = |index: usize| work(index * PIECE, PIECE.min(total - index * PIECE));
    match total.div_ceil(PIECE) {
        1 => piece(0),
        count => workers.install(|| (0..count).into_par_iter().for_each(piece)),
    }
    Ok(())
}

// SAFETY: one thread runs a queue's entries in order, and sets a signal only when it gets to it.
unsafe impl Queues for HostContext {
    fn create_queue(&self, _: Priority) -> Result<QueueHandle> {
        let (sender, receiver) = channel::<Entry>();
        let workers = self.workers.clone();
        let serve = move || {
            let mut health = Ok(());
            for entry in receiver {
                match entry {
                    Entry::Run(command) => health = health.and_then(|()| command(&workers)),
                    Entry::Set(signal) => _ = signal.set(health.clone().map(|()| Instant::now())),
                }
            }
        };
        let thread = std::thread::Builder::new().name("gpu-host-stream".into()).spawn(serve);
        thread.map_err(|error| system_error("cannot start a thread for the stream", &error))?;
        Ok(QueueHandle(Box::into_raw(Box::new(sender)) as usize))
    }

    unsafe fn release_queue(&self, queue: QueueHandle) -> Result<()> {
        // SAFETY: this is the box that `create_queue` made. The thread ends when it has drained.
        drop(unsafe { Box::from_raw(queue.0 as *mut Sender<Entry>) });
        Ok(())
    }

    unsafe fn copy(&self, transfer: &Transfer<'_>) -> Result<()> {
        let (dst, src) = (transfer.dst.address(), transfer.src.address());
        let Pitched { width, rows, dst_pitch, src_pitch } = transfer.rows();
        // SAFETY: the caller keeps both sides valid and apart, and the pieces are disjoint.
        unsafe {
            let copy = move |mut offset: usize, bytes: usize| {
                let end = offset + bytes;
                while offset < end {
                    let (row, column) = (offset / width, offset % width);
                    let run = (width - column).min(end - offset);
                    at::<u8>(dst + row * dst_pitch + column)
                        .copy_from_nonoverlapping(at(src + row * src_pitch + column), run);
                    offset += run;
                }
            };
            run(transfer.queue, move |workers| in_pieces(workers, width * rows, copy))
        }
    }

    unsafe fn fill(&self, queue: QueueHandle, dst: Span<'_>, pattern: &[u8]) -> Result<()> {
        let (start, total) = (dst.address(), dst.bytes);
        let page = pattern.repeat(total.min(4096) / pattern.len());
        // SAFETY: the caller keeps the span valid, and the pieces are disjoint parts of it.
        unsafe {
            let fill = move |offset, bytes| {
                for part in
                    std::slice::from_raw_parts_mut(at(start + offset), bytes).chunks_mut(page.len())
                {
                    part.copy_from_slice(&page[..part.len()]);
                }
            };
            run(queue, move |workers| in_pieces(workers, total, fill))
        }
    }

    unsafe fn launch(
        &self,
        queue: QueueHandle,
        kernel: KernelHandle,
        geometry: &Geometry,
        arguments: &[Argument<'_>],
    ) -> Result<()> {
        // SAFETY: a live handle points into its module. The caller vouches for the kernel's code and
        // keeps the module and the memory valid.
        unsafe {
            let launch = (*(kernel.0 as *const Kernel)).prepare(geometry, arguments)?;
            run(queue, move |workers| launch.run(workers))
        }
    }

    unsafe fn pause(&self, queue: QueueHandle, _: Arrival) -> Result<Resume> {
        let gate = Signal::default();
        let opener = gate.clone();
        // SAFETY: the handle is live, and the command owns what it touches.
        unsafe { run(queue, move |_| wait(&gate)) }?;
        Ok(Box::new(move || opener.get_or_init(|| Ok(Instant::now())).clone().map(drop)))
    }

    unsafe fn wait_for_queue(&self, queue: QueueHandle) -> Result<()> {
        let done = Signal::default();
        // SAFETY: the handle is live.
        unsafe { send(queue, Entry::Set(done.clone())) }?;
        wait(&done)
    }

    unsafe fn record_event(&self, queue: QueueHandle, _: EventKind) -> Result<EventHandle> {
        let reached = Signal::default();
        // SAFETY: the handle is live.
        unsafe { send(queue, Entry::Set(reached.clone())) }?;
        Ok(EventHandle(Box::into_raw(Box::new(reached)) as usize))
    }

    unsafe fn order_after(&self, queue: QueueHandle, event: EventHandle) -> Result<()> {
        // SAFETY: both handles are live, and the command owns what it touches.
        unsafe {
            let signal = signal(event).clone();
            run(queue, move |_| wait(&signal))
        }
    }

    unsafe fn query_event(&self, event: EventHandle) -> Result<bool> {
        // SAFETY: the handle is live.
        unsafe { signal(event) }.get().cloned().transpose().map(|time| time.is_some())
    }

    unsafe fn wait_for_event(&self, event: EventHandle) -> Result<()> {
        // SAFETY: the handle is live.
        wait(unsafe { signal(event) })
    }

    unsafe fn elapsed(&self, start: EventHandle, end: EventHandle) -> Result<Option<Duration>> {
        // SAFETY: both handles are live.
        let (start, end) = unsafe { (signal(start).wait().clone()?, signal(end).wait().clone()?) };
        Ok(end.checked_duration_since(start))
    }

    unsafe fn release_event(&self, event: EventHandle) -> Result<()> {
        // SAFETY: this is the box that `record_event` made.
        drop(unsafe { Box::from_raw(event.0 as *mut Signal) });
        Ok(())
    }
}
