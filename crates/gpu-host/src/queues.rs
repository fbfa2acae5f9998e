//! Queues as threads, and events as signals between them.

use std::ops::Range;
use std::ptr::with_exposed_provenance_mut as at;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gpu_core::{
    Argument, Arrival, EventHandle, EventKind, Geometry, KernelHandle, Pitched, Priority,
    QueueHandle, Queues, Result, Resume, Span, Transfer,
};
use rayon::ThreadPool;
use rayon::prelude::*;
use smallvec::SmallVec;

use crate::backend::HostContext;
use crate::backlog::{Backlog, Signal};
use crate::module::Kernel;
use crate::queue_thread::QueueThread;
use crate::strict::Jitter;

/// Copies and fills are shared between the cores in pieces of this size: a multiple of every pattern.
const PIECE: usize = 1 << 20;

type Command = Box<dyn FnOnce(&ThreadPool) -> Result<()> + Send>;

/// The most bytes that a fill copies at once: a multiple of every pattern, and few enough to stay in the cache.
const FILL_RUN: usize = 4096;

struct Queue {
    thread: QueueThread<Entry>,
    backlog: Backlog,
}

enum Entry {
    Run(Command),
    Wait(Arc<Signal>),
    Set(Arc<Signal>),
}

impl Queue {
    /// # Safety
    /// The handle is live for `'a`.
    unsafe fn of<'a>(queue: QueueHandle) -> &'a Self {
        // SAFETY: a live handle is the box that `create_queue` made.
        unsafe { &*(queue.0 as *const Self) }
    }

    fn send(&self, entry: Entry) -> Result<()> {
        // Polling a stream records an event, and must not block.
        if !matches!(entry, Entry::Set(_)) {
            self.backlog.wait_for_room();
        }
        self.thread.send(entry).inspect(|()| self.backlog.count_one())
    }

    /// A signal that is set once everything enqueued so far has run.
    fn mark(&self) -> Result<Arc<Signal>> {
        let signal = self.backlog.signal();
        self.send(Entry::Set(signal.clone())).map(|()| signal)
    }
}

/// # Safety
/// The handle is live, and whatever `command` touches outlives it.
unsafe fn run(
    queue: QueueHandle,
    command: impl FnOnce(&ThreadPool) -> Result<()> + Send + 'static,
) -> Result<()> {
    // SAFETY: passed on to the caller.
    unsafe { Queue::of(queue) }.send(Entry::Run(Box::new(command)))
}

/// # Safety
/// The handle is live for `'a`.
unsafe fn signal<'a>(event: EventHandle) -> &'a Arc<Signal> {
    // SAFETY: a live handle is the box that `record_event` made.
    unsafe { &*(event.0 as *const Arc<Signal>) }
}

/// Fills `bytes`, whose length is a multiple of the pattern's, by copying what it has filled so far.
fn repeat(pattern: &[u8], bytes: &mut [u8]) {
    bytes[..pattern.len()].copy_from_slice(pattern);
    let mut filled = pattern.len();
    while filled < bytes.len() {
        let run = filled.min(FILL_RUN).min(bytes.len() - filled);
        bytes.copy_within(..run, filled);
        filled += run;
    }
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

/// The runtime's own kernels take a whole allocation and touch a part of it, which cannot be told from here.
fn touched(kernel: &Kernel, arguments: &[Argument<'_>]) -> Vec<(Range<usize>, bool)> {
    let range = |(index, argument): (usize, &Argument<'_>)| match argument {
        Argument::Pointer(span) | Argument::Reaching(_, span)
            if span.bytes < span.memory.size() =>
        {
            Some((
                span.address()..span.address() + span.bytes,
                kernel.only_reads.get(index) != Some(&true),
            ))
        }
        _ => None,
    };
    arguments.iter().enumerate().filter_map(range).collect()
}

// SAFETY: one thread at a time runs a queue's entries in order, and sets a signal only when it gets to it.
unsafe impl Queues for HostContext {
    fn create_queue(&self, _: Priority) -> Result<QueueHandle> {
        let (place, backlog) = (Box::<Queue>::new_uninit(), Backlog::default());
        let (progress, workers) = (backlog.progress.clone(), self.workers.clone());
        let mut jitter =
            self.checker.as_ref().map(|it| it.open(QueueHandle(place.as_ptr().addr())));
        let mut health = Ok(());
        let thread = QueueThread::new(&self.idle_threads, move |entry| {
            jitter.iter_mut().for_each(Jitter::delay);
            match entry {
                Entry::Run(command) if health.is_ok() => health = command(&workers),
                Entry::Wait(signal) if health.is_ok() => health = progress.wait_for(&signal),
                Entry::Run(_) | Entry::Wait(_) => {}
                Entry::Set(signal) => {
                    _ = signal.outcome.set(health.clone().map(|()| Instant::now()))
                }
            }
            progress.finish_one();
        });
        Ok(QueueHandle(Box::into_raw(Box::write(place, Queue { thread, backlog })) as usize))
    }

    unsafe fn release_queue(&self, queue: QueueHandle) -> Result<()> {
        self.checker.iter().for_each(|it| it.close(queue));
        // SAFETY: this is the box that `create_queue` made. The thread ends when it has drained.
        drop(unsafe { Box::from_raw(queue.0 as *mut Queue) });
        Ok(())
    }

    unsafe fn copy(&self, transfer: &Transfer<'_>) -> Result<()> {
        let (dst, src) = (transfer.dst.address(), transfer.src.address());
        let Pitched { width, rows, dst_pitch, src_pitch } = transfer.rows();
        let reach = |start: usize, pitch: usize| start..start + (rows - 1) * pitch + width;
        self.checker.iter().try_for_each(|it| {
            it.command(
                transfer.queue,
                "copy",
                &[(reach(src, src_pitch), false), (reach(dst, dst_pitch), true)],
            )
        })?;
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
        self.checker
            .iter()
            .try_for_each(|it| it.command(queue, "fill", &[(start..start + total, true)]))?;
        let pattern = SmallVec::<[u8; 16]>::from_slice(pattern);
        // SAFETY: the caller keeps the span valid, and the pieces are disjoint parts of it.
        unsafe {
            let fill = move |offset, bytes| {
                repeat(&pattern, std::slice::from_raw_parts_mut(at(start + offset), bytes));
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
            let kernel = &*(kernel.0 as *const Kernel);
            let launch = kernel.prepare(geometry, arguments)?;
            self.checker
                .iter()
                .try_for_each(|it| it.command(queue, "kernel", &touched(kernel, arguments)))?;
            run(queue, move |workers| launch.run(workers))
        }
    }

    unsafe fn pause(&self, queue: QueueHandle, _: Arrival) -> Result<Resume> {
        let gate = Arc::<Signal>::default();
        // SAFETY: the handle is live.
        unsafe { Queue::of(queue) }.send(Entry::Wait(gate.clone()))?;
        Ok(Box::new(move || gate.outcome.get_or_init(|| Ok(Instant::now())).clone().map(drop)))
    }

    unsafe fn wait_for_queue(&self, queue: QueueHandle) -> Result<()> {
        let before = self.checker.as_ref().map(|it| (it, it.now(queue)));
        // SAFETY: the handle is live.
        let done = unsafe { Queue::of(queue) }.mark()?;
        done.wait().inspect(|()| before.iter().for_each(|(it, clock)| it.saw(clock)))
    }

    unsafe fn record_event(&self, queue: QueueHandle, _: EventKind) -> Result<EventHandle> {
        let before = self.checker.as_ref().map(|it| (it, it.now(queue)));
        // SAFETY: the handle is live.
        let reached = unsafe { Queue::of(queue) }.mark()?;
        let event = EventHandle(Box::into_raw(Box::new(reached)) as usize);
        before.into_iter().for_each(|(it, clock)| it.record(event, clock));
        Ok(event)
    }

    unsafe fn order_after(&self, queue: QueueHandle, event: EventHandle) -> Result<()> {
        self.checker.iter().for_each(|it| it.order(queue, event));
        // SAFETY: both handles are live.
        unsafe { Queue::of(queue).send(Entry::Wait(signal(event).clone())) }
    }

    unsafe fn query_event(&self, event: EventHandle) -> Result<bool> {
        // SAFETY: the handle is live.
        let done = unsafe { signal(event) }.outcome.get().cloned().transpose()?.is_some();
        self.checker.iter().filter(|_| done).for_each(|it| it.saw_event(event));
        Ok(done)
    }

    unsafe fn wait_for_event(&self, event: EventHandle) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { signal(event) }
            .wait()
            .inspect(|()| self.checker.iter().for_each(|it| it.saw_event(event)))
    }

    unsafe fn elapsed(&self, start: EventHandle, end: EventHandle) -> Result<Option<Duration>> {
        // SAFETY: both handles are live.
        let [start, end] =
            [start, end].map(|event| unsafe { signal(event) }.outcome.wait().clone());
        let start = start?;
        Ok(end?.checked_duration_since(start))
    }

    unsafe fn release_event(&self, event: EventHandle) -> Result<()> {
        self.checker.iter().for_each(|it| it.forget(event));
        // SAFETY: this is the box that `record_event` made.
        drop(unsafe { Box::from_raw(event.0 as *mut Arc<Signal>) });
        Ok(())
    }
}
