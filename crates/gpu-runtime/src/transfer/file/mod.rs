//! Copies between ranges of a file and the device. The threads of a staged copy read into the slots, or write from them.

#[cfg(feature = "safetensors")]
pub(super) mod host_memory;
mod interleave;
#[cfg(all(target_os = "linux", feature = "safetensors"))]
mod mapped;
mod side;
#[cfg(target_os = "linux")]
mod uncached;

use std::cell::RefCell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use gpu_core::Result;

use self::interleave::interleave;
pub(crate) use self::side::FileRange;
use self::side::{FileIo, FileSide, lay_out};
use super::batch::check_available;
use super::device_side::DeviceSide;
use super::engine::Transfers;
use super::host_side::Fragment;
use super::plan::{Staging, end_of_slot, file_staging, is_worth_packing, packs_batch};
use super::ring::StagingRing;
use super::shape::Direction;
use super::staged::StagedCopy;
use super::tuning::TUNING;
use crate::memory::HostAccess;
use crate::platform::file::NamedFile;

/// A copy between ranges of one file and the device.
pub(crate) struct FileCopy<'a> {
    pub(crate) file: NamedFile<'a>,
    /// Sorted by their offsets in the file.
    pub(crate) ranges: Vec<FileRange<'a>>,
    /// Called on the calling thread, with the number of bytes that have been read or written so far. Its error
    /// ends the copy.
    pub(crate) on_progress: &'a mut dyn FnMut(u64) -> Result<()>,
}

/// A file copy that is under way.
struct Running<'a> {
    transfers: Transfers<'a>,
    io: &'a dyn FileIo,
    direction: Direction,
    /// The bytes that have been read or written so far.
    done: &'a AtomicU64,
    on_progress: &'a dyn Fn() -> Result<()>,
}

impl Transfers<'_> {
    /// Returns once the file has been read. No two extents may share a byte.
    pub(crate) fn read_file(self, copy: FileCopy<'_>) -> Result<()> {
        side::with_plain_io(copy.file, Direction::Upload, |plain| {
            #[cfg(target_os = "linux")]
            if let Some(reader) = uncached::Reader::new(plain, &copy.ranges) {
                return self.copy_file(copy, &reader, Direction::Upload);
            }
            self.copy_file(copy, &plain, Direction::Upload)
        })
    }

    /// Returns once the file has been written.
    pub(crate) fn write_file(self, copy: FileCopy<'_>) -> Result<()> {
        side::with_plain_io(copy.file, Direction::Download, |plain| {
            self.copy_file(copy, &plain, Direction::Download)
        })
    }

    /// Like `write_file`, but may map the file, where that is faster.
    ///
    /// # Safety
    /// The file has its final length, and nothing else opens it or changes it meanwhile.
    #[cfg(feature = "safetensors")]
    pub(crate) unsafe fn write_private_file(self, copy: FileCopy<'_>) -> Result<()> {
        // SAFETY: passed on to the caller.
        #[cfg(target_os = "linux")]
        if let Some(writer) = unsafe { mapped::Writer::new(copy.file, &self.engine.device) } {
            return self.copy_file(copy, &writer, Direction::Download);
        }
        self.write_file(copy)
    }

    fn copy_file(self, copy: FileCopy<'_>, io: &dyn FileIo, direction: Direction) -> Result<()> {
        let FileCopy { mut ranges, on_progress, .. } = copy;
        self.engine.driver.check()?;
        check_available(&ranges, direction)?;

        // Ranges that could not be packed may be copied twice, so the count is capped.
        let total: u64 = ranges.iter().map(|range| range.device.bytes as u64).sum();
        let done = AtomicU64::new(0);
        let on_progress = RefCell::new(on_progress);
        let on_progress = || on_progress.borrow_mut()(done.load(Relaxed).min(total));
        let running =
            Running { transfers: self, io, direction, done: &done, on_progress: &on_progress };

        for range in ranges.extract_if(.., |range| range.device.is_in_host_ram()) {
            running.copy_in_place(&range)?;
        }
        running.copy_small_ranges(&mut ranges)?;
        running.copy_staged(&ranges)?;
        on_progress()
    }
}

impl<'a> Running<'a> {
    /// Pinned and mapped memory need no staging: the ring's slots are the memory itself.
    fn copy_in_place(&self, range: &FileRange<'_>) -> Result<()> {
        let Transfers { engine, timeline, .. } = self.transfers;
        let extent = range.device;
        let total = extent.bytes;
        timeline.wait_for_exposed_streams()?;
        let _access = HostAccess::open(&engine.driver, extent, self.direction.writes_device())?;

        let side = self.side(vec![Fragment { offset: 0, start: range.host, bytes: total }]);
        let staging = self.staging(total);
        // SAFETY: a file has no memory behind it.
        let ring = unsafe { StagingRing::new(&side, self.direction, total, staging) };
        let copy_stripes = || ring.copy_stripes();
        // SAFETY: the request is dropped at the end of this function, before the access.
        let workers = unsafe { engine.workers.request(staging.threads - 1, &copy_stripes) };
        let mut ready = 0;
        let mut copied = 0;
        while copied < total {
            while ready < total
                && ready / TUNING.slot_bytes
                    < copied / TUNING.slot_bytes + TUNING.max_slots_per_copy
            {
                let slot = extent.host_pointer().wrapping_add(ready);
                ready = end_of_slot(ready, total, &TUNING);
                // SAFETY: the access keeps the device away from the memory, and the loop's condition keeps the slots
                // within the ring.
                unsafe { ring.make_ready(ready, slot) };
            }
            workers.call();
            ring.copy_stripe_or_wait(copied);
            copied = ring.progress(copied)?;
            (self.on_progress)()?;
        }
        Ok(())
    }

    /// If many of the ranges are small, copies those packed together, and removes them from `ranges`.
    fn copy_small_ranges(&self, ranges: &mut Vec<FileRange<'_>>) -> Result<()> {
        let is_small = |range: &FileRange<'_>| {
            is_worth_packing(range.device.bytes, range.device.kind(), &TUNING)
        };
        let count = ranges.iter().filter(|range| is_small(range)).count();
        if count < TUNING.min_packed_ranges
            || !packs_batch(count, &self.transfers.engine.device, &TUNING)
        {
            return Ok(());
        }
        let mut small: Vec<_> = ranges.extract_if(.., |range| is_small(range)).collect();
        for batch in small.chunks_mut(TUNING.max_packed_ranges) {
            let side = |fragments| self.side(fragments);
            // SAFETY: a file has no memory behind it, and the side consists of the fragments.
            let were_packed = unsafe {
                self.transfers.copy_packed(batch, self.direction, side, |bytes| self.staging(bytes))
            }?;
            if !were_packed {
                self.copy_staged(batch)?;
            }
            (self.on_progress)()?;
        }
        Ok(())
    }

    /// Copies the ranges as one staged copy, so that the threads never stop between them.
    fn copy_staged(&self, ranges: &[FileRange<'_>]) -> Result<()> {
        if ranges.is_empty() {
            return Ok(());
        }
        let (mut parts, mut fragments) = lay_out(ranges);
        interleave(&mut parts, &mut fragments, |offset| self.io.is_cached(offset));
        let device = DeviceSide {
            on_progress: Some(self.on_progress),
            ..DeviceSide::new(self.transfers, &parts, self.direction)
        };
        let copy =
            StagedCopy { device, host: &self.side(fragments), staging: self.staging(device.bytes) };
        // SAFETY: a file has no memory behind it.
        unsafe { copy.run() }
    }

    fn side(&self, fragments: Vec<Fragment<u64>>) -> FileSide<'a> {
        FileSide::new(self.io, fragments, self.done)
    }

    fn staging(&self, bytes: usize) -> Staging {
        let pace = self.io.pace(self.direction);
        file_staging(bytes, self.direction, pace, &self.transfers.engine.device, &TUNING)
    }
}
