//! Queues and events. A thread runs each queue's entries in order, and an event is a signal that one of them sets.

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

use crate::backlog::{Backlog, Signal};
use crate::context::HostContext;
use crate::module::Kernel;
use crate::queue_thread::QueueThread;
use crate::strict::mark_seen;

/// Copies and fills are divided among the cores in parts of this size. It is a multiple of every pattern's length.
const PART_SIZE: usize = 1 << 20;

type Command = Box<dyn FnOnce(&ThreadPool) -> Result<()> + Send>;

/// The most bytes that a fill copies at once. It is a multiple of every pattern's length, and fits in the CPU's cache.
const FILL_RUN: usize = 4096;

/// The state that a `QueueHandle` points to.
struct Queue {
    thread: QueueThread<Entry>,
    backlog: Backlog,
}

enum Entry {
    /// Runs a copy, a fill or a kernel.
    Run(Command),
    /// Blocks the queue until the signal is set.
    Wait(Arc<Signal>),
    /// Sets the signal.
    Set(Arc<Signal>),
}

impl Queue {
    /// # Safety
    /// The handle is live for `'a`.
    unsafe fn of<'a>(queue: QueueHandle) -> &'a Self {
        // SAFETY: a live handle is the box that `create_queue` created.
        unsafe { &*(queue.0 as *const Self) }
    }

    fn send(&self, entry: Entry) -> Result<()> {
        // Signals skip the backpressure, because polling a stream records an event and must not block.
        if !matches!(entry, Entry::Set(_)) {
            self.backlog.wait_for_room();
        }
        self.thread.send(entry).inspect(|()| self.backlog.count_one())
    }

    /// Enqueues a signal that is set once everything enqueued so far has run.
    fn record_signal(&self) -> Result<Arc<Signal>> {
        let signal = self.backlog.signal();
        self.send(Entry::Set(signal.clone())).map(|()| signal)
    }
}

/// # Safety
/// The handle is live, and the memory that `command` accesses stays valid until the command has run.
unsafe fn enqueue(
    queue: QueueHandle,
    command: impl FnOnce(&ThreadPool) -> Result<()> + Send + 'static,
) -> Result<()> {
    // SAFETY: passed on to the caller.
    unsafe { Queue::of(queue) }.send(Entry::Run(Box::new(command)))
}

/// # Safety
/// The handle is live for `'a`.
unsafe fn signal<'a>(event: EventHandle) -> &'a Arc<Signal> {
    // SAFETY: a live handle is the box that `record_event` created.
    unsafe { &*(event.0 as *const Arc<Signal>) }
}

/// Fills `bytes` with `pattern` by repeatedly copying the part already filled. The length of `bytes` is a multiple of
/// the pattern's.
fn repeat(pattern: &[u8], bytes: &mut [u8]) {
    bytes[..pattern.len()].copy_from_slice(pattern);
    let mut filled = pattern.len();
    while filled < bytes.len() {
        let run = filled.min(FILL_RUN).min(bytes.len() - filled);
        bytes.copy_within(..run, filled);
        filled += run;
    }
}

/// Divides `total` bytes into parts, and calls `work(offset, bytes)` for each part, in parallel.
fn in_parts(workers: &ThreadPool, total: usize, work: impl Fn(usize, usize) + Sync) -> Result<()> {
    let part = |index: usize| work(index * PART_SIZE, PART_SIZE.min(total - index * PART_SIZE));
    match total.div_ceil(PART_SIZE) {
        1 => part(0),
        count => workers.install(|| (0..count).into_par_iter().for_each(part)),
    }
    Ok(())
}

/// Returns the address ranges that a launch accesses, each with whether the kernel may write it.
///
/// An argument that covers a whole allocation is left out. The runtime's built-in kernels take such arguments but
/// access only a part of them, and the backend cannot tell which part.
fn accessed_ranges(kernel: &Kernel, arguments: &[Argument<'_>]) -> Vec<(Range<usize>, bool)> {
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

// SAFETY: one thread at a time runs a queue's entries, in order, and sets a signal only after the entries before it.
unsafe impl Queues for HostContext {
    fn create_queue(&self, _: Priority) -> Result<QueueHandle> {
        // The queue's address is its handle, which the detector needs before the queue can be built.
        let storage = Box::<Queue>::new_uninit();
        let handle = QueueHandle(storage.as_ptr().addr());
        let backlog = Backlog::default();
        let progress = backlog.progress.clone();
        let workers = self.workers.clone();
        let mut jitter = self.race_detector.as_ref().map(|detector| detector.add_queue(handle));
        // After the first error, the queue skips its commands and passes that error to every signal.
        let mut health = Ok(());
        let thread = QueueThread::new(&self.idle_threads, move |entry| {
            if let Some(jitter) = &mut jitter {
                jitter.delay();
            }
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
        Ok(QueueHandle(Box::into_raw(Box::write(storage, Queue { thread, backlog })) as usize))
    }

    unsafe fn release_queue(&self, queue: QueueHandle) -> Result<()> {
        if let Some(detector) = &self.race_detector {
            detector.remove_queue(queue);
        }
        // SAFETY: the handle is the box that `create_queue` created. The queue's pending entries still run.
        drop(unsafe { Box::from_raw(queue.0 as *mut Queue) });
        Ok(())
    }

    unsafe fn copy(&self, transfer: &Transfer<'_>) -> Result<()> {
        let dst = transfer.dst.address();
        let src = transfer.src.address();
        let Pitched { width, rows, dst_pitch, src_pitch } = transfer.rows();
        if let Some(detector) = &self.race_detector {
            let range = |start: usize, pitch: usize| start..start + (rows - 1) * pitch + width;
            let ranges = [(range(src, src_pitch), false), (range(dst, dst_pitch), true)];
            detector.check_command(transfer.queue, "copy", &ranges)?;
        }
        // SAFETY: the caller keeps both sides valid, the sides do not overlap, and the parts are disjoint.
        unsafe {
            let copy = move |mut offset: usize, bytes: usize| {
                let end = offset + bytes;
                while offset < end {
                    let row = offset / width;
                    let column = offset % width;
                    let run = (width - column).min(end - offset);
                    at::<u8>(dst + row * dst_pitch + column)
                        .copy_from_nonoverlapping(at(src + row * src_pitch + column), run);
                    offset += run;
                }
            };
            enqueue(transfer.queue, move |workers| in_parts(workers, width * rows, copy))
        }
    }

    unsafe fn fill(&self, queue: QueueHandle, dst: Span<'_>, pattern: &[u8]) -> Result<()> {
        let start = dst.address();
        let total = dst.bytes;
        if let Some(detector) = &self.race_detector {
            detector.check_command(queue, "fill", &[(start..start + total, true)])?;
        }
        let pattern = SmallVec::<[u8; 16]>::from_slice(pattern);
        // SAFETY: the caller keeps the span valid, and the parts are disjoint ranges of it.
        unsafe {
            let fill = move |offset, bytes| {
                repeat(&pattern, std::slice::from_raw_parts_mut(at(start + offset), bytes));
            };
            enqueue(queue, move |workers| in_parts(workers, total, fill))
        }
    }

    unsafe fn launch(
        &self,
        queue: QueueHandle,
        kernel: KernelHandle,
        geometry: &Geometry,
        arguments: &[Argument<'_>],
    ) -> Result<()> {
        // SAFETY: a live kernel handle points into its module. The caller guarantees that the kernel's code is sound,
        // and keeps the module and the memory valid.
        unsafe {
            let kernel = &*(kernel.0 as *const Kernel);
            let launch = kernel.prepare(geometry, arguments, self.checked.as_ref())?;
            if let Some(detector) = &self.race_detector {
                detector.check_command(queue, "kernel", &accessed_ranges(kernel, arguments))?;
            }
            enqueue(queue, move |workers| launch.run(workers))
        }
    }

    unsafe fn pause(&self, queue: QueueHandle, _: Arrival) -> Result<Resume> {
        let gate = Arc::<Signal>::default();
        // SAFETY: the handle is live.
        unsafe { Queue::of(queue) }.send(Entry::Wait(gate.clone()))?;
        Ok(Box::new(move || gate.outcome.get_or_init(|| Ok(Instant::now())).clone().map(drop)))
    }

    unsafe fn wait_for_queue(&self, queue: QueueHandle) -> Result<()> {
        let clock = self.race_detector.as_ref().map(|detector| detector.clock_of(queue));
        // SAFETY: the handle is live.
        unsafe { Queue::of(queue) }.record_signal()?.wait()?;
        if let Some(clock) = &clock {
            mark_seen(clock);
        }
        Ok(())
    }

    unsafe fn record_event(&self, queue: QueueHandle, _: EventKind) -> Result<EventHandle> {
        let clock = self.race_detector.as_ref().map(|detector| detector.clock_of(queue));
        // SAFETY: the handle is live.
        let reached = unsafe { Queue::of(queue) }.record_signal()?;
        let event = EventHandle(Box::into_raw(Box::new(reached)) as usize);
        if let Some((detector, clock)) = self.race_detector.as_ref().zip(clock) {
            detector.add_event(event, clock);
        }
        Ok(event)
    }

    unsafe fn order_after(&self, queue: QueueHandle, event: EventHandle) -> Result<()> {
        if let Some(detector) = &self.race_detector {
            detector.order_after(queue, event);
        }
        // SAFETY: both handles are live.
        unsafe { Queue::of(queue).send(Entry::Wait(signal(event).clone())) }
    }

    unsafe fn query_event(&self, event: EventHandle) -> Result<bool> {
        // SAFETY: the handle is live.
        let done = unsafe { signal(event) }.outcome.get().cloned().transpose()?.is_some();
        if done && let Some(detector) = &self.race_detector {
            detector.mark_event_seen(event);
        }
        Ok(done)
    }

    unsafe fn wait_for_event(&self, event: EventHandle) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { signal(event) }.wait()?;
        if let Some(detector) = &self.race_detector {
            detector.mark_event_seen(event);
        }
        Ok(())
    }

    unsafe fn elapsed(&self, start: EventHandle, end: EventHandle) -> Result<Option<Duration>> {
        // SAFETY: both handles are live.
        let [start, end] =
            [start, end].map(|event| unsafe { signal(event) }.outcome.wait().clone());
        let start = start?;
        Ok(end?.checked_duration_since(start))
    }

    unsafe fn release_event(&self, event: EventHandle) -> Result<()> {
        if let Some(detector) = &self.race_detector {
            detector.remove_event(event);
        }
        // SAFETY: the handle is the box that `record_event` created.
        drop(unsafe { Box::from_raw(event.0 as *mut Arc<Signal>) });
        Ok(())
    }
}
