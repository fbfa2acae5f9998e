//! Reading a file that is not all in the page cache. The missing parts are read with direct I/O, which is faster than
//! filling the cache.
//!
//! Asking whether a window of the file is cached brings one of its pages in. So the next read of the file takes that
//! window for cached, reads it through the cache, and leaves it there: a file that is read once does not push others out
//! of the cache, and one that is read again and again is soon read at the speed of memory.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use gpu_core::Result;

use super::side::{BLOCK, FileIo, FileRange, runs};
use crate::platform::file::NamedFile;
use crate::platform::file::linux::{CacheProbe, reopen_direct};
use crate::transfer::shape::Direction;
use crate::transfer::tuning::{FilePace, TUNING};

const WINDOW: u64 = TUNING.cache_probe_bytes as u64;

pub(super) struct Reader<'a> {
    plain: NamedFile<'a>,
    direct: File,
    /// The numbers of the windows that are not cached, in order.
    uncached: Vec<u64>,
    /// Cleared by the first direct read that fails. Not every file system can read into every driver's pinned memory.
    direct_works: AtomicBool,
}

impl<'a> Reader<'a> {
    /// Returns `None` if plain reads of the ranges, which are sorted, would do as well.
    pub(super) fn new(plain: NamedFile<'a>, ranges: &[FileRange<'_>]) -> Option<Self> {
        let total: u64 = ranges.iter().map(|range| range.device.bytes as u64).sum();
        if total < TUNING.min_direct_read_bytes as u64 {
            return None;
        }
        // A window is probed in its middle, or as near as the first range that touches it comes.
        let mut probe = CacheProbe::new(plain.file);
        let mut uncached = Vec::new();
        let mut next_window = 0;
        for (_, bytes) in runs(ranges) {
            let first = bytes.start;
            let last = bytes.end - 1;
            let windows = next_window.max(first / WINDOW)..=last / WINDOW;
            next_window = next_window.max(windows.end() + 1);
            let middle = |window: u64| (window * WINDOW + WINDOW / 2).clamp(first, last);
            uncached.extend(windows.filter(|&window| probe.is_missing(middle(window))));
        }
        if uncached.len() * TUNING.cache_probe_bytes < TUNING.min_direct_read_bytes {
            return None;
        }
        Some(Self {
            plain,
            direct: reopen_direct(plain.file)?,
            uncached,
            direct_works: true.into(),
        })
    }

    /// Returns whether it has filled `bytes`.
    fn read_direct(&self, bytes: &mut [u8], offset: u64) -> bool {
        let lead = (offset % BLOCK as u64) as usize;
        if lead == 0
            && bytes.as_ptr().addr().is_multiple_of(BLOCK)
            && bytes.len().is_multiple_of(BLOCK)
        {
            return self.direct.read_exact_at(bytes, offset).is_ok();
        }
        // The ends of a range are seldom aligned, and some drivers do not align pinned memory to a block.
        let end = lead + bytes.len();
        let mut bounce = vec![0_u8; end.next_multiple_of(BLOCK) + BLOCK];
        let skipped = bounce.as_ptr().align_offset(BLOCK);
        let blocks = &mut bounce[skipped..][..end.next_multiple_of(BLOCK)];
        // The last block of the file is short.
        let is_read =
            self.direct.read_at(blocks, offset - lead as u64).is_ok_and(|read| read >= end);
        if is_read {
            bytes.copy_from_slice(&blocks[lead..end]);
        }
        is_read
    }
}

impl FileIo for Reader<'_> {
    fn pace(&self, _: Direction) -> FilePace {
        TUNING.direct_read
    }

    fn is_cached(&self, offset: u64) -> bool {
        self.uncached.binary_search(&(offset / WINDOW)).is_err()
    }

    fn read(&self, bytes: &mut [u8], offset: u64) -> Result<()> {
        let is_direct = bytes.len() >= TUNING.stripe_bytes
            && !self.is_cached(offset)
            && self.direct_works.load(Relaxed);
        if is_direct {
            if self.read_direct(bytes, offset) {
                return Ok(());
            }
            // If the file itself is at fault, the plain read fails too, and names the cause.
            self.direct_works.store(false, Relaxed);
        }
        self.plain.read(bytes, offset)
    }

    fn write(&self, bytes: &[u8], offset: u64) -> Result<()> {
        self.plain.write(bytes, offset)
    }
}
