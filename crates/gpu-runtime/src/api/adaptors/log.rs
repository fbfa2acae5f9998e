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
/// A log may have had any number of short-lived streams. Past this many, a replay reuses them.
const MAX_STREAMS: usize = 64;

/// Writes a line of text for every allocation and every free.
pub struct AllocationLog(Mutex<(Output, Result<()>)>);

type Output = BufWriter<Box<dyn Write + Send>>;

impl AllocationLog {
    /// A log that goes to `output`, which it buffers.
    pub fn new(output: impl Write + Send + 'static) -> Self {
        let log = Self(Mutex::new((BufWriter::new(Box::new(output)), Ok(()))));
        let _ = log.with(|output| writeln!(output, "{HEADER} {VERSION}"));
        log
    }

    /// Writes out what is buffered, and reports the first failure to write, after which the log stopped.
    pub fn flush(&self) -> Result<()> {
        self.with(Write::flush)
    }

    fn with(&self, write: impl FnOnce(&mut Output) -> io::Result<()>) -> Result<()> {
        let (output, health) = &mut *self.0.lock();
        if health.is_ok() {
            *health = write(output).map_err(|error| {
                Error::new(ErrorKind::Io, format!("cannot write the allocation log: {error}"))
            });
        }
        health.clone()
    }
}

impl Adaptor for AllocationLog {
    fn allocated(&self, it: &Request) {
        let kind =
            KINDS.iter().find(|(_, kind)| *kind == it.kind()).map_or("device", |(name, _)| name);
        let _ = self.with(|output| {
            writeln!(output, "alloc {} {} {kind} {}", it.id(), it.stream(), it.bytes())
        });
    }

    fn freed(&self, it: &Request) {
        let _ = self.with(|output| writeln!(output, "free {}", it.id()));
    }
}

impl fmt::Debug for AllocationLog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AllocationLog").finish_non_exhaustive()
    }
}

/// What replaying a log took.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Replay {
    /// Allocations and frees together.
    pub operations: usize,
    /// The time for them, with reading the log left out.
    pub elapsed: Duration,
    /// The most bytes that were in live buffers.
    pub peak_used: usize,
}

/// A buffer is known by the place of its allocation among the others, and a stream likewise.
pub(crate) enum Step {
    Alloc { stream: usize, kind: MemoryKind, bytes: usize },
    Free(usize),
}

/// Makes a log's allocations and frees on `device`, in order and on one thread.
///
/// # Errors
/// [`InvalidValue`](ErrorKind::InvalidValue), which names the line, before anything is allocated.
pub fn replay(log: impl BufRead, device: &Device) -> Result<Replay> {
    let (steps, streams) = parse(log)?;
    let streams: Vec<_> =
        (0..streams.min(MAX_STREAMS)).map(|_| device.new_stream()).collect::<Result<_>>()?;
    let mut buffers: Vec<Option<Buffer<u8>>> = Vec::with_capacity(steps.len());
    let (mut used, mut peak_used, start) = (0, 0, Instant::now());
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

/// The steps, and how many streams they name.
pub(crate) fn parse(log: impl BufRead) -> Result<(Vec<Step>, usize)> {
    let (mut steps, mut live, mut streams) = (Vec::new(), HashMap::new(), HashMap::new());
    let (mut has_header, mut allocations) = (false, 0);
    for (number, line) in (1_u64..).zip(log.lines()) {
        let fault = |kind, what: &str| {
            Error::new(kind, format!("line {number} of the allocation log: {what}"))
        };
        let invalid = |what: &str| fault(ErrorKind::InvalidValue, what);
        let line = line.map_err(|error| fault(ErrorKind::Io, &error.to_string()))?;
        let line = line.trim_start_matches('\u{feff}').trim();
        let whole = |word: &str| {
            word.parse::<u64>().map_err(|_| invalid(&format!("`{word}` is not a whole number")))
        };
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            [] => {}
            _ if !has_header => {
                match line.strip_prefix(HEADER).map(str::trim).map(whole).transpose()? {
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
                if live.insert(whole(id)?, allocations).is_some() {
                    return Err(invalid(&format!("buffer {id} is allocated twice")));
                }
                allocations += 1;
                let next = streams.len();
                let stream = *streams.entry(whole(stream)?).or_insert(next);
                steps.push(Step::Alloc {
                    stream,
                    kind,
                    bytes: usize::try_from(whole(bytes)?).unwrap_or(usize::MAX),
                });
            }
            ["free", id] => steps.push(Step::Free(
                live.remove(&whole(id)?)
                    .ok_or_else(|| invalid(&format!("buffer {id} is not allocated")))?,
            )),
            _ => return Err(invalid("expected `alloc ID STREAM KIND BYTES` or `free ID`")),
        }
    }
    match has_header {
        true => Ok((steps, streams.len())),
        false => Err(Error::new(ErrorKind::InvalidValue, "the allocation log is empty")),
    }
}
