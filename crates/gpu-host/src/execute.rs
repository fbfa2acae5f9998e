//! Sharing a launch's groups among threads.
//!
//! The stream's own thread runs groups too, so a small launch does not wait for a worker to wake. Each thread starts on
//! its own share of groups, which keeps a repeated launch's data in that CPU's cache, and then helps with the others.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use gpu_core::{Argument, Error, Geometry, Result};
use parking_lot::Mutex;
use rayon::ThreadPool;
use smallvec::SmallVec;

use crate::check::{CheckedLaunch, Checker};
use crate::group::{self, Place, Runner};
use crate::stacks::Stacks;
use crate::version_1;

/// How long the stream's thread polls for the workers' last groups before it sleeps.
const POLL_TIME: Duration = Duration::from_micros(50);
/// The most groups that a thread takes at once.
const LARGEST_BATCH: u64 = 16;

/// A kernel's entry point, in either version of the libraries' interface.
#[derive(Clone, Copy)]
pub(crate) enum Entry {
    Current(group::Entry),
    Version1(version_1::Entry),
}

/// A loaded kernel, and what running it needs.
pub(crate) struct Program {
    pub(crate) entry: Entry,
    pub(crate) stack_size: usize,
    /// Whether the kernel may write to C's standard output.
    pub(crate) prints: bool,
}

/// A launch that owns its arguments.
pub(crate) struct Launch {
    program: Program,
    geometry: Geometry,
    /// The bytes of all the arguments, one after another.
    values: SmallVec<[u8; 64]>,
    /// The offset of each argument in `values`.
    starts: SmallVec<[usize; 8]>,
    checks: Option<Box<CheckedLaunch>>,
}

/// The unit in which dynamic shared memory is allocated, which gives it its alignment.
#[derive(Clone, Copy)]
#[repr(C, align(256))]
struct SharedLine([u8; 256]);

/// A launch that several threads are running. A worker may start after the launch has ended. It then finds no group
/// left, and touches neither the kernel nor its memory.
struct Job {
    launch: Launch,
    /// One share for each thread.
    shares: Vec<Share>,
    batch: u64,
    /// The number of workers that may be running groups.
    active: AtomicUsize,
    stream_thread: Thread,
    /// The error of the earliest batch that has failed, with that batch's first group.
    error: Mutex<Option<(u64, Error)>>,
}

/// The groups from `next` up to `end`, which no thread has taken. It has a cache line to itself.
#[repr(align(128))]
struct Share {
    next: AtomicU64,
    end: u64,
}

impl Launch {
    pub(crate) fn new(program: Program, geometry: Geometry, arguments: &[Argument<'_>]) -> Self {
        let mut values = SmallVec::new();
        let mut starts = SmallVec::new();
        for argument in arguments {
            starts.push(values.len());
            match argument {
                Argument::Value(bytes) | Argument::Reaching(bytes, _) => {
                    values.extend_from_slice(bytes)
                }
                Argument::Pointer(span) => values.extend_from_slice(&span.address().to_ne_bytes()),
                Argument::Shared { offset, .. } => values.extend_from_slice(&offset.to_ne_bytes()),
                Argument::Null => values.extend_from_slice(&0_usize.to_ne_bytes()),
            }
        }
        Self { program, geometry, values, starts, checks: None }
    }

    pub(crate) fn with_checks(mut self, checks: CheckedLaunch) -> Self {
        for (param, value) in checks.moved_arguments() {
            self.values[self.starts[param]..][..value.len()].copy_from_slice(&value);
        }
        Self { geometry: checks.geometry, checks: Some(Box::new(checks)), ..self }
    }

    /// Runs all the groups, and returns when they have finished.
    ///
    /// # Safety
    /// The kernel is loaded, and running it with these arguments is sound.
    pub(crate) unsafe fn run(self, workers: &ThreadPool) -> Result<()> {
        let prints = self.program.prints;
        let count: u64 = self.geometry.groups.map(u64::from).iter().product();
        let threads = count.min(workers.current_num_threads() as u64);
        // SAFETY: passed on to the caller.
        let outcome = unsafe {
            if threads == 1 {
                self.run_groups(std::iter::once(0..count))
            } else {
                Job::run(self, count, threads, workers)
            }
        };
        if prints {
            flush_c_output();
        }
        outcome
    }

    /// Runs the groups with the given ranges of indices on this thread, up to the first that fails.
    ///
    /// # Safety
    /// The conditions of `run` apply, if there is any range.
    unsafe fn run_groups(&self, batches: impl Iterator<Item = Range<u64>>) -> Result<()> {
        let mut batches = batches.peekable();
        if batches.peek().is_none() {
            return Ok(());
        }
        let Geometry { groups, group_size, shared_bytes, .. } = self.geometry;
        let [x, y, _] = groups.map(u64::from);
        let arguments: SmallVec<[*const u8; 16]> =
            self.starts.iter().map(|&start| self.values[start..].as_ptr()).collect();
        let mut shared =
            vec![SharedLine([0; 256]); (shared_bytes as usize).div_ceil(size_of::<SharedLine>())];
        let mut place = Place {
            arguments: arguments.as_ptr(),
            shared: shared.as_mut_ptr().cast(),
            groups,
            group_size,
            group: [0; 3],
        };
        let mut stacks = Stacks::new(self.program.stack_size);
        let mut runner = Runner::new();
        let mut checker = self.checks.as_deref().map(|checks| {
            Checker::new(checks, place.shared.expose_provenance(), runner.scheduler_state())
        });
        let most_at_once = if checker.is_some() { 1 } else { u64::MAX };
        for mut batch in batches {
            while !batch.is_empty() {
                let index = batch.start;
                let group = if index < x {
                    [index, 0, 0]
                } else {
                    [index % x, index / x % y, index / x / y]
                };
                place.group = group.map(|id| id as u32);
                // SAFETY: passed on to the caller. `place` points into locals that outlive the call.
                batch.start += unsafe {
                    match self.program.entry {
                        Entry::Current(entry) => {
                            let in_row = (batch.end - index).min(x - group[0]).min(most_at_once);
                            runner
                                .run(entry, &place, in_row as u32, &mut stacks, checker.as_mut())
                                .map(|()| in_row)
                        }
                        Entry::Version1(entry) => {
                            version_1::run_group(entry, &place, &mut stacks).map(|()| 1)
                        }
                    }
                }?;
            }
        }
        Ok(())
    }
}

impl Job {
    /// # Safety
    /// The conditions of `Launch::run` apply.
    unsafe fn run(launch: Launch, count: u64, threads: u64, workers: &ThreadPool) -> Result<()> {
        let start =
            |thread: u64| (u128::from(count) * u128::from(thread) / u128::from(threads)) as u64;
        let share = |thread| Share { next: start(thread).into(), end: start(thread + 1) };
        let job = Arc::new(Self {
            launch,
            shares: (0..threads).map(share).collect(),
            batch: (count / threads / 8).clamp(1, LARGEST_BATCH),
            active: AtomicUsize::new(0),
            stream_thread: thread::current(),
            error: Mutex::new(None),
        });
        let first_worker = job.clone();
        // SAFETY: this function returns only when no group is left and no worker is running one.
        unsafe {
            workers.spawn(move || first_worker.help(1));
            job.work(0);
        }
        let started = Instant::now();
        while job.active.load(SeqCst) > 0 {
            if started.elapsed() < POLL_TIME { thread::yield_now() } else { thread::park() }
        }
        job.error.lock().take().map_or(Ok(()), |(_, error)| Err(error))
    }

    /// Runs on a worker. Each worker wakes two more, so that no thread has to wake them all.
    ///
    /// # Safety
    /// The conditions of `Launch::run` apply for as long as a group is left or `active` is not zero.
    unsafe fn help(self: Arc<Self>, thread: usize) {
        if self.shares.iter().all(|share| share.next.load(Relaxed) >= share.end) {
            return;
        }
        for next in [2 * thread, 2 * thread + 1].into_iter().filter(|&it| it < self.shares.len()) {
            let job = self.clone();
            // SAFETY: passed on to the caller.
            rayon::spawn(move || unsafe { job.help(next) });
        }
        self.active.fetch_add(1, SeqCst);
        // SAFETY: passed on to the caller.
        unsafe { self.work(thread) };
        if self.active.fetch_sub(1, SeqCst) == 1 {
            self.stream_thread.unpark();
        }
    }

    /// Runs groups until none is left. The stream's thread takes them in ascending order, so a group that waits for an
    /// earlier one's result gets it.
    ///
    /// # Safety
    /// The conditions of `Launch::run` apply for as long as a group is left.
    unsafe fn work(&self, thread: usize) {
        let (earlier, own_and_later) = self.shares.split_at(thread);
        let batches = own_and_later.iter().chain(earlier).flat_map(|share| {
            std::iter::from_fn(|| {
                let first = share.next.fetch_add(self.batch, SeqCst);
                (first < share.end).then(|| first..share.end.min(first + self.batch))
            })
        });
        let mut failed = 0;
        let batches = batches.inspect(|batch| failed = batch.start);
        // SAFETY: passed on to the caller.
        let Err(error) = (unsafe { self.launch.run_groups(batches) }) else { return };
        // A checked launch still runs the earlier groups, so that it reports the same bug every time.
        let is_cancelled = |share: &&Share| self.launch.checks.is_none() || share.end > failed;
        self.shares.iter().filter(is_cancelled).for_each(|it| it.next.store(it.end, SeqCst));
        let mut first = self.error.lock();
        if first.as_ref().is_none_or(|(earliest, _)| failed < *earliest) {
            *first = Some((failed, error));
        }
    }
}

/// Makes what a kernel printed appear by the time that the kernel has finished, as it does on a GPU.
fn flush_c_output() {
    // SAFETY: a null stream asks the C library to flush all of its output streams.
    #[cfg(unix)]
    unsafe {
        libc::fflush(std::ptr::null_mut())
    };
}
