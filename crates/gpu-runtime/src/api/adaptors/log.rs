//! A log of allocations, and replaying one as a benchmark. docs/memory.md gives the format.

use std::collections::HashMap;
use std::fmt;
use std::io::{self, BufRead, BufWriter, Write};
use std::time::{Duration, Instant};

use gpu_core::{Error, ErrorKind, MemoryKind, Result};
use parking_lot::Mutex;

use super::{Adaptor, Request};
use crate::{Buffer, Device};

const HEADER: &str = "gpu-runtime allocation log";
const VERSION: u64 = 1;
const KINDS: [(&str, MemoryKind); 4] = [
    ("device", MemoryKind::Device),
    ("pinned", MemoryKind::Pinned),
    ("mapped", MemoryKind::Mapped),
    ("managed", MemoryKind::Managed),
];
/// The most streams that a replay creates. A log may name any number of short-lived streams, which then share these.
const MAX_STREAMS: usize = 64;

/// Writes a line of text for every allocation and every free. [`replay`] repeats such a log as a benchmark.
///
/// ```
/// use std::{fs, sync::Arc};
/// use gpu_runtime::{Device, adaptors::AllocationLog};
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("allocations.log");
/// let log = Arc::new(AllocationLog::new(fs::File::create(&path)?));
/// let device = Device::builder().adaptor(log.clone()).open()?;
/// drop(device.stream().alloc::<u8>(4096)?);
/// log.flush()?;
///
/// // A header, `alloc ID STREAM KIND BYTES`, and `free ID`.
/// let text = fs::read_to_string(&path)?;
/// let lines: Vec<&str> = text.lines().collect();
/// assert!(lines[1].starts_with("alloc ") && lines[1].ends_with(" device 4096"));
/// assert!(lines[2].starts_with("free "));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[doc(alias("logging_resource_adaptor"))]
pub struct AllocationLog(Mutex<(Output, Result<()>)>);

type Output = BufWriter<Box<dyn Write + Send>>;

impl AllocationLog {
    /// Creates a log that writes to `output` through a buffer.
    pub fn new(output: impl Write + Send + 'static) -> Self {
        let log = Self(Mutex::new((BufWriter::new(Box::new(output)), Ok(()))));
        let _ = log.try_write(|output| writeln!(output, "{HEADER} {VERSION}"));
        log
    }

    /// Writes the buffered lines to the output.
    ///
    /// # Errors
    /// [`Io`](crate::ErrorKind::Io) if this write or any earlier one has failed. The log stops at its first failure,
    /// and allocations still succeed.
    pub fn flush(&self) -> Result<()> {
        self.try_write(Write::flush)
    }

    /// Calls `write` unless an earlier write has failed, and returns the first failure.
    fn try_write(&self, write: impl FnOnce(&mut Output) -> io::Result<()>) -> Result<()> {
        let (output, status) = &mut *self.0.lock();
        if status.is_ok() {
            *status = write(output).map_err(|error| {
                Error::new(ErrorKind::Io, format!("cannot write the allocation log: {error}"))
            });
        }
        status.clone()
    }
}

impl Adaptor for AllocationLog {
    fn allocated(&self, it: &Request) {
        let kind =
            KINDS.iter().find(|(_, kind)| *kind == it.kind()).map_or("device", |(name, _)| name);
        let _ = self.try_write(|output| {
            writeln!(output, "alloc {} {} {kind} {}", it.id(), it.stream(), it.bytes())
        });
    }

    fn freed(&self, it: &Request) {
        let _ = self.try_write(|output| writeln!(output, "free {}", it.id()));
    }
}

impl fmt::Debug for AllocationLog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AllocationLog").finish_non_exhaustive()
    }
}

/// The measurements that [`replay`] returns.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Replay {
    /// The number of allocations plus the number of frees.
    pub operations: usize,
    /// The time that the operations took, excluding the time to read the log.
    pub elapsed: Duration,
    /// The highest total size of the live buffers, in bytes.
    pub peak_used: usize,
}

/// One line of a log. Buffers and streams are renumbered from zero, in order of first appearance.
pub(crate) enum Step {
    Alloc { stream: usize, kind: MemoryKind, bytes: usize },
    Free(usize),
}

/// Repeats the allocations and frees of an [`AllocationLog`] on `device`, and times them.
///
/// They run in order, on the calling thread and on at most 64 new streams.
///
/// ```
/// use gpu_runtime::{Device, adaptors};
///
/// let log = "gpu-runtime allocation log 1
/// alloc 1 1 device 4096
/// alloc 2 1 device 1024
/// free 1";
/// let replay = adaptors::replay(log.as_bytes(), &Device::open_default()?)?;
/// assert_eq!(replay.operations, 3);
/// assert_eq!(replay.peak_used, 5120);
/// # Ok::<(), gpu_runtime::Error>(())
/// ```
///
/// # Errors
/// - [`InvalidValue`](crate::ErrorKind::InvalidValue) if the log is empty, malformed or of another version, and
///   [`Io`](crate::ErrorKind::Io) if it cannot be read. The message names the line at fault, and nothing has been
///   allocated.
/// - The error of an allocation that fails, such as [`OutOfMemory`](crate::ErrorKind::OutOfMemory).
pub fn replay(log: impl BufRead, device: &Device) -> Result<Replay> {
    let (steps, streams) = parse(log)?;
    let streams: Vec<_> =
        (0..streams.min(MAX_STREAMS)).map(|_| device.new_stream()).collect::<Result<_>>()?;
    let mut buffers: Vec<Option<Buffer<u8>>> = Vec::with_capacity(steps.len());
    let mut used = 0;
    let mut peak_used = 0;
    let start = Instant::now();
    for step in &steps {
        match *step {
            Step::Alloc { stream, kind, bytes } => {
                let call_site = Some(std::panic::Location::caller());
                buffers.push(Some(Buffer::allocate(
                    &streams[stream % MAX_STREAMS].state,
                    kind,
                    bytes,
                    call_site,
                )?));
                used += bytes;
                peak_used = peak_used.max(used);
            }
            Step::Free(index) => used -= buffers[index].take().map_or(0, |buffer| buffer.len()),
        }
    }
    Ok(Replay { operations: steps.len(), elapsed: start.elapsed(), peak_used })
}

/// Parses a log, and returns its steps and the number of streams that they name.
pub(crate) fn parse(log: impl BufRead) -> Result<(Vec<Step>, usize)> {
    let mut steps = Vec::new();
    let mut live = HashMap::new();
    let mut streams = HashMap::new();
    let mut has_header = false;
    let mut allocations = 0;
    for (number, line) in (1_u64..).zip(log.lines()) {
        let line_error = |kind, what: &str| {
            Error::new(kind, format!("line {number} of the allocation log: {what}"))
        };
        let invalid = |what: &str| line_error(ErrorKind::InvalidValue, what);
        let line = line.map_err(|error| line_error(ErrorKind::Io, &error.to_string()))?;
        let line = line.trim_start_matches('\u{feff}').trim();
        let integer = |word: &str| {
            word.parse::<u64>().map_err(|_| invalid(&format!("`{word}` is not a whole number")))
        };
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            [] => {}
            _ if !has_header => {
                match line.strip_prefix(HEADER).map(str::trim).map(integer).transpose()? {
                    Some(VERSION) => has_header = true,
                    Some(version) => {
                        return Err(invalid(&format!(
                            "its version is {version}, and this release reads {VERSION}"
                        )));
                    }
                    None => return Err(invalid(&format!("expected `{HEADER} {VERSION}`"))),
                }
            }
            ["alloc", id, stream, kind, bytes] => {
                let (_, kind) = KINDS
                    .into_iter()
                    .find(|(name, _)| *name == kind)
                    .ok_or_else(|| invalid(&format!("`{kind}` is no kind of memory")))?;
                if live.insert(integer(id)?, allocations).is_some() {
                    return Err(invalid(&format!("buffer {id} is allocated twice")));
                }
                allocations += 1;
                let next = streams.len();
                let stream = *streams.entry(integer(stream)?).or_insert(next);
                steps.push(Step::Alloc {
                    stream,
                    kind,
                    bytes: usize::try_from(integer(bytes)?).unwrap_or(usize::MAX),
                });
            }
            ["free", id] => steps.push(Step::Free(
                live.remove(&integer(id)?)
                    .ok_or_else(|| invalid(&format!("buffer {id} is not allocated")))?,
            )),
            _ => return Err(invalid("expected `alloc ID STREAM KIND BYTES` or `free ID`")),
        }
    }
    if !has_header {
        return Err(Error::new(ErrorKind::InvalidValue, "the allocation log is empty"));
    }
    Ok((steps, streams.len()))
}
