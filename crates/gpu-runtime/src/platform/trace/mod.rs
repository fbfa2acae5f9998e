//! The trace that `GPU_RUNTIME_TRACE` asks for: a timeline of each stream and thread, in a file that Perfetto opens.
//!
//! A timed event goes before and after each operation of a stream. One background thread polls those events, and writes
//! the operations that have finished. With no trace, each place that would record one only tests an `Option`.

mod collector;
mod device;
mod file;
mod host;
mod json;
mod operation;

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};
use std::{env, thread};

use parking_lot::{Condvar, Mutex};

pub(crate) use self::device::{Described, DeviceTrace, Started, StreamTrace};
use self::file::TraceFile;
pub(crate) use self::host::{HostSpan, library_call_name};
pub(crate) use self::operation::{Operation, WaitCause};
use super::environment::warn;
use super::process::{self, ExitDelay};

const VARIABLE: &str = "GPU_RUNTIME_TRACE";
/// How often unfinished operations are polled and the file is written. A killed process loses about this much.
const INTERVAL: Duration = Duration::from_millis(10);
/// A thread that finds this many bytes unwritten writes them itself.
const MAX_UNWRITTEN: usize = 1 << 20;

static TRACE: LazyLock<Option<Arc<Trace>>> = LazyLock::new(Trace::start);

/// Its locks are taken after all of the runtime's others. Only `DeviceTrace::collector` is held during a driver call.
struct Trace {
    origin: Instant,
    /// The last number that was given to a track, a group of tracks or an arrow.
    last_id: AtomicU32,
    devices: Mutex<Vec<Arc<DeviceTrace>>>,
    file: Mutex<TraceFile>,
    has_failed: AtomicBool,
    work: Mutex<Work>,
    has_work: Condvar,
}

#[derive(Default)]
struct Work {
    /// Whether something has been recorded since the background thread last looked.
    is_new: bool,
    /// Held while anything is unwritten.
    exit_delay: Option<ExitDelay>,
}

/// Returns the trace, if one is being written. The first call creates its file.
#[inline]
fn active() -> Option<&'static Trace> {
    TRACE.as_deref().filter(|trace| trace.is_recording())
}

impl Trace {
    fn start() -> Option<Arc<Self>> {
        let path = env::var_os(VARIABLE).filter(|path| !path.to_string_lossy().trim().is_empty());
        let path = PathBuf::from(path?);
        let started = TraceFile::create(&path).and_then(|file| {
            let trace = Arc::new(Self {
                origin: Instant::now(),
                last_id: AtomicU32::new(json::HOST_GROUP),
                devices: Mutex::default(),
                file: Mutex::new(file),
                has_failed: AtomicBool::new(false),
                work: Mutex::default(),
                has_work: Condvar::new(),
            });
            let theirs = trace.clone();
            let thread = thread::Builder::new().name("gpu-trace".into());
            process::with_signals_blocked(|| thread.spawn(move || theirs.write_for_ever()))?;
            Ok(trace)
        });
        started
            .inspect_err(|error| {
                warn(format_args!("{VARIABLE}: cannot write {}: {error}", path.display()))
            })
            .ok()
    }

    fn is_recording(&self) -> bool {
        process::is_running() && !self.has_failed.load(Relaxed)
    }

    /// Returns the nanoseconds since the trace began.
    fn now(&self) -> u64 {
        self.origin.elapsed().as_nanos() as u64
    }

    fn new_id(&self) -> u32 {
        self.last_id.fetch_add(1, Relaxed).wrapping_add(1)
    }

    /// Calls `write` to append events to the text that will go to the file.
    fn add(&self, write: impl FnOnce(&mut String)) {
        let mut file = self.file.lock();
        write(&mut file.unwritten);
        let is_full = file.unwritten.len() > MAX_UNWRITTEN;
        drop(file);
        if is_full { self.flush() } else { self.wake() }
    }

    fn flush(&self) {
        let mut file = self.file.lock();
        if self.has_failed.load(Relaxed) {
            file.unwritten.clear();
        } else if let Err(error) = file.flush() {
            self.has_failed.store(true, Relaxed);
            warn(format_args!(
                "{VARIABLE}: cannot write {}, so the trace ends here: {error}",
                file.path.display()
            ));
        }
    }

    /// Tells the background thread that there is something to write.
    fn wake(&self) {
        let mut work = self.work.lock();
        work.is_new = true;
        if work.exit_delay.is_none() {
            work.exit_delay = Some(ExitDelay::new());
            self.has_work.notify_one();
        }
    }

    fn write_for_ever(&self) {
        while process::is_running() {
            self.has_work.wait_while(&mut self.work.lock(), |work| work.exit_delay.is_none());
            thread::sleep(INTERVAL);
            self.work.lock().is_new = false;
            let devices = self.devices.lock().clone();
            let busy_devices = devices.iter().filter(|device| device.collect()).count();
            self.flush();
            let mut work = self.work.lock();
            if busy_devices == 0 && !work.is_new {
                work.exit_delay = None;
            }
        }
    }
}
