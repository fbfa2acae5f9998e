//! The counts behind `gpu-runtime run --report`. All the processes of a command add to them, in one mapped file, so a
//! process that is killed still counts.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use gpu_runtime::{Error, ErrorKind};
use memmap2::MmapRaw;

/// The environment variable that holds the file's path.
pub const VARIABLE: &str = "GPU_RUNTIME_RUN_REPORT";

/// The file's first bytes. The last one is the version of its layout.
const MAGIC: [u8; 8] = *b"gpurun\0\x01";

/// The direction of a staged copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the host to the device.
    Upload,
    /// From the device to the host.
    Download,
}

macro_rules! reasons {
    ($($name:ident: $text:literal,)*) => {
        /// Why a copy was passed on to the driver.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Reason {
            $(#[doc = $text] $name,)*
        }

        impl Reason {
            /// Every reason, with its words for the report.
            pub const ALL: &[(Self, &str)] = &[$((Self::$name, $text),)*];
        }
    };
}

reasons! {
    Small: "small",
    Pinned: "pinned memory",
    Managed: "managed memory",
    PartlyRegistered: "partly registered memory",
    SameSide: "not between host and device",
    OtherShape: "an array, narrow rows or a bad pitch",
    Captured: "during graph capture",
    OtherContext: "not in the memory's primary context",
    NoIdleCpu: "no idle CPU",
    UnsuitableDevice: "a driver before 12.0, or a GPU that shares the host's memory",
    Exiting: "during exit",
    Refused: "a bad argument, or an error in the driver",
    Failed: "staging failed",
}

/// The contents of the file.
#[repr(C)]
pub struct Counts {
    magic: AtomicU64,
    staged: [Tally; 2],
    passed_on: [Tally; Reason::ALL.len()],
    is_used: AtomicBool,
    has_failure: AtomicBool,
    /// The first error of the staging engine, padded with zeros.
    failure: [AtomicU8; 512],
}

#[repr(C)]
struct Tally {
    copies: AtomicU64,
    bytes: AtomicU64,
    nanoseconds: AtomicU64,
}

/// The sum over some copies.
#[derive(Clone, Copy, Debug)]
pub struct Total {
    /// How many copies there were.
    pub copies: u64,
    /// Their size.
    pub bytes: u64,
    /// The time in their calls, without the wait for earlier work. It is zero for copies that were passed on.
    pub time: Duration,
}

impl Counts {
    /// Makes an empty file into counts of zero, and maps it.
    pub fn create(file: &File) -> io::Result<&'static Self> {
        // Writing every byte allocates the space, so that a full disk cannot raise SIGBUS later.
        file.write_all_at(&[0; size_of::<Self>()], 0)?;
        file.write_all_at(&MAGIC, 0)?;
        Self::map(file)
    }

    fn map(file: &File) -> io::Result<&'static Self> {
        let mapping = MmapRaw::map_raw(file)?;
        if mapping.len() != size_of::<Self>() {
            return Err(io::ErrorKind::InvalidData.into());
        }
        // SAFETY: the mapping is aligned, is long enough, and is never unmapped. The type holds only atomics, and only
        // this code writes the file.
        let counts = unsafe { &*Box::leak(Box::new(mapping)).as_ptr().cast::<Self>() };
        if counts.magic.load(Relaxed).to_ne_bytes() != MAGIC {
            return Err(io::ErrorKind::InvalidData.into());
        }
        Ok(counts)
    }

    /// Whether any process has called the stand-in.
    pub fn is_used(&self) -> bool {
        self.is_used.load(Relaxed)
    }

    /// The copies that went through the staging engine.
    pub fn staged(&self, direction: Direction) -> Total {
        self.staged[direction as usize].total()
    }

    /// The copies that were left to the driver.
    pub fn passed_on(&self, reason: Reason) -> Total {
        self.passed_on[reason as usize].total()
    }

    /// The first error of the staging engine, or an empty string.
    pub fn failure(&self) -> String {
        let bytes = self.failure.iter().map(|byte| byte.load(Relaxed));
        String::from_utf8_lossy(&bytes.take_while(|&byte| byte != 0).collect::<Vec<_>>()).into()
    }
}

impl Tally {
    fn add(&self, bytes: usize) {
        self.copies.fetch_add(1, Relaxed);
        self.bytes.fetch_add(bytes as u64, Relaxed);
    }

    fn total(&self) -> Total {
        Total {
            copies: self.copies.load(Relaxed),
            bytes: self.bytes.load(Relaxed),
            time: Duration::from_nanos(self.nanoseconds.load(Relaxed)),
        }
    }
}

/// It is `None` unless a report was asked for.
static COUNTS: LazyLock<Option<&Counts>> = LazyLock::new(|| {
    let file = File::options().read(true).write(true).open(std::env::var_os(VARIABLE)?).ok()?;
    Counts::map(&file).ok().inspect(|counts| counts.is_used.store(true, Relaxed))
});

/// Notes that this process uses the stand-in, even if it never copies.
pub(crate) fn note_use() {
    LazyLock::force(&COUNTS);
}

pub(crate) fn staged(direction: Direction, bytes: usize, time: Duration) {
    if let Some(counts) = *COUNTS {
        let tally = &counts.staged[direction as usize];
        tally.add(bytes);
        tally.nanoseconds.fetch_add(time.as_nanos() as u64, Relaxed);
    }
}

#[inline]
pub(crate) fn passed_on(reason: Reason, bytes: usize) {
    if let Some(counts) = *COUNTS {
        // The size of a copy that the driver refuses can be anything.
        counts.passed_on[reason as usize].add(if reason == Reason::Refused { 0 } else { bytes });
    }
}

/// Returns the reason for passing on a copy that met `error`, and keeps the first message.
pub(crate) fn failure(error: &Error) -> Reason {
    if error.kind() == ErrorKind::ShuttingDown {
        return Reason::Exiting;
    }
    if let Some(counts) = COUNTS.filter(|counts| !counts.has_failure.swap(true, Relaxed)) {
        for (place, byte) in counts.failure.iter().zip(error.to_string().bytes()) {
            place.store(byte, Relaxed);
        }
    }
    Reason::Failed
}
