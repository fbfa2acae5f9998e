//! A file as the host's side of a staged copy.

use std::ops::Range;
use std::slice;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use gpu_core::Result;

use crate::platform::file::NamedFile;
use crate::transfer::batch::BatchedCopy;
use crate::transfer::device_side::Part;
use crate::transfer::host_side::{Fragment, HostSide, overlaps};
use crate::transfer::shape::Direction;
use crate::transfer::tuning::{FilePace, TUNING};

/// Direct I/O needs an address, an offset and a length that are multiples of the disk's block size, which is at most
/// this on all common disks.
pub(super) const BLOCK: usize = 4096;

/// An extent, and the offset of its bytes in a file.
pub(crate) type FileRange<'a> = BatchedCopy<'a, u64>;

/// One way of reading or writing a file, which several threads can use at once. It must not panic.
pub(super) trait FileIo: Sync {
    fn pace(&self, direction: Direction) -> FilePace;

    /// Whether the byte at `offset` goes through the page cache.
    fn is_cached(&self, _offset: u64) -> bool {
        true
    }

    fn read(&self, bytes: &mut [u8], offset: u64) -> Result<()>;

    fn write(&self, bytes: &[u8], offset: u64) -> Result<()>;
}

/// Ranges of a file, one after another. The bytes between them are padding, and are not copied.
pub(super) struct FileSide<'a> {
    io: &'a dyn FileIo,
    fragments: Vec<Fragment<u64>>,
    done: &'a AtomicU64,
}

impl FileRange<'_> {
    /// The offset in the file at which the range ends.
    pub(crate) fn end(&self) -> u64 {
        self.host + self.device.bytes as u64
    }
}

impl<'a> FileSide<'a> {
    /// Adjacent fragments are merged, so that one call reads or writes them all. `done` counts the bytes copied.
    pub(super) fn new(
        io: &'a dyn FileIo,
        mut fragments: Vec<Fragment<u64>>,
        done: &'a AtomicU64,
    ) -> Self {
        fragments.dedup_by(|next, run| {
            let is_adjacent =
                next.offset == run.range().end && next.start == run.start + run.bytes as u64;
            if is_adjacent {
                run.bytes += next.bytes;
            }
            is_adjacent
        });
        Self { io, fragments, done }
    }
}

impl HostSide for FileSide<'_> {
    unsafe fn copy(
        &self,
        direction: Direction,
        range: Range<usize>,
        slot: *mut u8,
        _: bool,
    ) -> Result<()> {
        for (fragment, part) in overlaps(&self.fragments, Fragment::range, range.clone()) {
            let offset = fragment.start + (part.start - fragment.offset) as u64;
            // SAFETY: the caller vouches for the slot, which is as long as the range that holds the part.
            unsafe {
                let start = slot.add(part.start - range.start);
                match direction {
                    Direction::Upload => {
                        self.io.read(slice::from_raw_parts_mut(start, part.len()), offset)
                    }
                    Direction::Download => {
                        self.io.write(slice::from_raw_parts(start, part.len()), offset)
                    }
                }
            }?;
            self.done.fetch_add(part.len() as u64, Relaxed);
        }
        Ok(())
    }
}

/// Plain reads and writes, through the page cache.
impl FileIo for NamedFile<'_> {
    fn pace(&self, direction: Direction) -> FilePace {
        match direction {
            Direction::Upload => TUNING.cached_read,
            Direction::Download => TUNING.plain_write,
        }
    }

    fn read(&self, bytes: &mut [u8], offset: u64) -> Result<()> {
        NamedFile::read(*self, bytes, offset)
    }

    fn write(&self, bytes: &[u8], offset: u64) -> Result<()> {
        NamedFile::write(*self, bytes, offset)
    }
}

/// Runs `work` on a descriptor of `file` that accepts any offset and length. One that has `O_DIRECT` does not.
pub(super) fn with_plain_io(
    file: NamedFile<'_>,
    direction: Direction,
    work: impl FnOnce(NamedFile<'_>) -> Result<()>,
) -> Result<()> {
    #[cfg(target_os = "linux")]
    {
        use crate::platform::file::linux::{is_direct, reopen};
        let reads = direction == Direction::Upload;
        if is_direct(file.file)
            && let Some(plain) =
                reopen(file.file, std::fs::File::options().read(reads).write(!reads))
        {
            return work(NamedFile { file: &plain, ..file });
        }
    }
    #[cfg(not(target_os = "linux"))]
    let _ = direction;
    work(file)
}

/// Places the ranges one after another in a staged copy, and returns its two sides.
///
/// Padding puts a long run of adjacent ranges at the same offset within a block of the slot as within a block of the
/// file. Direct I/O needs that, and other reads and writes then move whole pages.
pub(super) fn lay_out<'a>(ranges: &[FileRange<'a>]) -> (Vec<Part<'a>>, Vec<Fragment<u64>>) {
    let mut parts = Vec::with_capacity(ranges.len());
    let mut fragments = Vec::new();
    let mut offset = 0_usize;
    for (run, Range { start, end }) in runs(ranges) {
        let bytes = (end - start) as usize;
        if bytes >= TUNING.stripe_bytes {
            offset += (start as usize).wrapping_sub(offset) % BLOCK;
        }
        fragments.push(Fragment { offset, start, bytes });
        for range in run {
            parts.push(Part { offset, extent: range.device });
            offset += range.device.bytes;
        }
    }
    (parts, fragments)
}

/// Yields each run of ranges that are adjacent in the file, with the bytes of the file that it covers.
pub(super) fn runs<'r, 'a>(
    ranges: &'r [FileRange<'a>],
) -> impl Iterator<Item = (&'r [FileRange<'a>], Range<u64>)> {
    let runs = ranges.chunk_by(|range, next| range.end() == next.host);
    runs.map(|run| (run, run[0].host..run[run.len() - 1].end()))
}
