//! The host's side of a staged copy: where an upload's bytes come from, and where a download's go.

use std::ops::Range;

use gpu_core::Result;

use super::memcpy::{self, copy_rows};
use super::request::HostDeviceCopy;
use super::shape::{Direction, Size, Strides};
use super::tuning::TUNING;

/// A sequence of bytes that several threads can read or write in any order. It need not be memory, and it may fail.
pub(super) trait HostSide: Sync {
    /// Copies the bytes in `range` to `slot` for an upload, or from `slot` for a download. An error ends the staged
    /// copy, which returns it. It must not panic, because a copy worker may be running it.
    ///
    /// # Safety
    /// `slot` is valid for the length of the range. Any memory behind the range may be read for an upload, or written
    /// for a download. Nothing else uses the bytes that are written.
    unsafe fn copy(
        &self,
        direction: Direction,
        range: Range<usize>,
        slot: *mut u8,
        non_temporal: bool,
    ) -> Result<()>;

    /// The address of the first byte, if the bytes are contiguous in memory, so that a driver could copy them.
    fn as_contiguous(&self) -> Option<*mut u8> {
        None
    }
}

/// Rows in pageable memory, taken one after another without their gaps. A contiguous copy has one row.
pub(super) struct Rows {
    start: *mut u8,
    size: Size,
    strides: Strides,
    is_contiguous: bool,
}

/// Separate ranges of pageable memory, sorted by `offset`. The bytes between them are padding, and are not copied.
pub(super) struct Scattered(pub(super) Vec<Fragment<*mut u8>>);

/// A contiguous part of a host's side.
pub(super) struct Fragment<Start> {
    /// Where it starts in the sequence of bytes.
    pub(super) offset: usize,
    /// Its address in memory, or its offset in a file.
    pub(super) start: Start,
    pub(super) bytes: usize,
}

/// Some bytes, and then another host's side. It is only ever uploaded.
pub(super) struct Prefixed<'a> {
    pub(super) prefix: &'a [u8],
    pub(super) rest: &'a dyn HostSide,
}

// SAFETY: the pointer is used only in `copy`, whose callers keep the threads' ranges apart.
unsafe impl Sync for Rows {}
// SAFETY: as for `Rows`.
unsafe impl Sync for Scattered {}

impl Rows {
    #[inline]
    pub(super) fn of(copy: &HostDeviceCopy<'_>) -> Self {
        let HostDeviceCopy { host, host_strides, size, .. } = *copy;
        Self {
            start: host,
            size,
            strides: host_strides,
            is_contiguous: size.is_packed(host_strides),
        }
    }

    /// # Safety
    /// As for [`HostSide::copy`].
    unsafe fn copy_parts(
        &self,
        direction: Direction,
        range: Range<usize>,
        slot: *mut u8,
        non_temporal: bool,
    ) {
        let Self { start, size, strides, .. } = *self;
        for run in size.runs(strides, range.clone()) {
            // SAFETY: the caller vouches for the range, and the run lies within it.
            unsafe {
                let host = start.add(run.strided_offset);
                let slot = slot.add(run.packed_offset - range.start);
                if run.size.is_one_row() {
                    copy_part(direction, host, slot, run.size.width, non_temporal);
                } else {
                    let (dst, src) = direction.dst_and_src((slot, size.width), (host, strides.row));
                    copy_rows(dst, src, size.width, run.size.rows);
                }
            }
        }
    }
}

impl HostSide for Rows {
    #[inline]
    unsafe fn copy(
        &self,
        direction: Direction,
        range: Range<usize>,
        slot: *mut u8,
        non_temporal: bool,
    ) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe {
            if self.is_contiguous {
                let (dst, src) = direction.dst_and_src(slot, self.start.add(range.start));
                memcpy::copy(dst, src, range.len(), non_temporal);
            } else if non_temporal && direction == Direction::Upload {
                gather(range, slot, |range, buffer| {
                    self.copy_parts(direction, range, buffer, false)
                });
            } else {
                self.copy_parts(direction, range, slot, non_temporal);
            }
        }
        Ok(())
    }

    fn as_contiguous(&self) -> Option<*mut u8> {
        self.is_contiguous.then_some(self.start)
    }
}

impl Scattered {
    /// # Safety
    /// As for [`HostSide::copy`].
    unsafe fn copy_parts(
        &self,
        direction: Direction,
        range: Range<usize>,
        slot: *mut u8,
        non_temporal: bool,
    ) {
        for (fragment, Range { start, end }) in overlaps(&self.0, Fragment::range, range.clone()) {
            // SAFETY: the caller vouches for the range, and the part lies within both it and the fragment.
            unsafe {
                let host = fragment.start.add(start - fragment.offset);
                copy_part(
                    direction,
                    host,
                    slot.add(start - range.start),
                    end - start,
                    non_temporal,
                );
            }
        }
    }
}

impl HostSide for Scattered {
    unsafe fn copy(
        &self,
        direction: Direction,
        range: Range<usize>,
        slot: *mut u8,
        non_temporal: bool,
    ) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe {
            if non_temporal && direction == Direction::Upload {
                gather(range, slot, |range, buffer| {
                    self.copy_parts(direction, range, buffer, false)
                });
            } else {
                self.copy_parts(direction, range, slot, non_temporal);
            }
        }
        Ok(())
    }
}

impl<Start> Fragment<Start> {
    pub(super) fn range(&self) -> Range<usize> {
        self.offset..self.offset + self.bytes
    }
}

impl HostSide for Prefixed<'_> {
    unsafe fn copy(
        &self,
        direction: Direction,
        range: Range<usize>,
        slot: *mut u8,
        non_temporal: bool,
    ) -> Result<()> {
        let length = self.prefix.len();
        let prefix = &self.prefix[range.start.min(length)..range.end.min(length)];
        let rest = range.start.saturating_sub(length)..range.end.saturating_sub(length);
        // SAFETY: passed on to the caller. The two parts tile the range.
        unsafe {
            memcpy::copy(slot, prefix.as_ptr(), prefix.len(), non_temporal);
            if rest.is_empty() {
                return Ok(());
            }
            self.rest.copy(direction, rest, slot.add(prefix.len()), non_temporal)
        }
    }
}

/// Yields each item that overlaps `range`, with the overlap. The items' ranges are sorted and disjoint.
#[inline]
pub(super) fn overlaps<T>(
    items: &[T],
    range_of: impl Fn(&T) -> Range<usize>,
    range: Range<usize>,
) -> impl Iterator<Item = (&T, Range<usize>)> {
    let first = items.partition_point(|item| range_of(item).end <= range.start);
    items[first..].iter().map_while(move |item| {
        let Range { start, end } = range_of(item);
        (start < range.end).then(|| (item, start.max(range.start)..end.min(range.end)))
    })
}

/// Copies a part of a row or of a fragment.
///
/// # Safety
/// Both pointers are valid for `bytes`, and do not overlap.
#[inline]
unsafe fn copy_part(
    direction: Direction,
    host: *mut u8,
    slot: *mut u8,
    bytes: usize,
    non_temporal: bool,
) {
    let (dst, src) = direction.dst_and_src(slot, host);
    let non_temporal = non_temporal && bytes >= TUNING.min_non_temporal_part_bytes;
    // SAFETY: passed on to the caller.
    unsafe { memcpy::copy(dst, src, bytes, non_temporal) }
}

/// Fills `slot` with non-temporal stores. Those are fast only on whole cache lines, so `read` first gathers the short
/// parts into a small buffer, which stays in the CPU's cache.
///
/// # Safety
/// `slot` may be written for the length of `range`.
#[inline(never)]
unsafe fn gather(range: Range<usize>, slot: *mut u8, read: impl Fn(Range<usize>, *mut u8)) {
    let mut buffer = [0_u8; TUNING.gather_buffer_bytes];
    for start in range.clone().step_by(buffer.len()) {
        let bytes = buffer.len().min(range.end - start);
        read(start..start + bytes, buffer.as_mut_ptr());
        // SAFETY: the part lies within the range, and the buffer is at least as long.
        unsafe { memcpy::copy(slot.add(start - range.start), buffer.as_ptr(), bytes, true) };
    }
}
