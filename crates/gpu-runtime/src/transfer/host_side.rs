//! The user's side of a staged copy, seen as one run of bytes however it lies in memory.

use super::host_memory;
use super::shape::{Size, Strides};

/// From this size, an upload is staged past the cache: the device reads it sooner from memory.
const STREAM_UPLOADS_FROM: usize = 32 << 10;
/// A download of this size would not stay in the cache anyway.
const STREAM_DOWNLOADS_FROM: usize = 8 << 20;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Direction {
    IntoSlots,
    OutOfSlots,
}

#[derive(Clone, Copy)]
pub(super) enum HostSide<'a> {
    Linear(*mut u8),
    /// Its rows, one after another.
    Strided(*mut u8, Size, Strides),
    /// In order of `at`. The run's other bytes are padding.
    Scattered(&'a [Piece]),
}

pub(super) struct Piece {
    /// Where it lies in the run.
    pub(super) at: usize,
    pub(super) start: *mut u8,
    pub(super) bytes: usize,
}

impl HostSide<'_> {
    /// Moves `bytes` from `at` on, of a run of `total`, between the user's memory and `slot`.
    ///
    /// # Safety
    /// Those bytes may be read on the one side and written on the other.
    #[inline]
    pub(super) unsafe fn exchange(
        self,
        direction: Direction,
        at: usize,
        slot: *mut u8,
        bytes: usize,
        total: usize,
    ) {
        let streamed = match direction {
            Direction::IntoSlots => total >= STREAM_UPLOADS_FROM,
            Direction::OutOfSlots => total >= STREAM_DOWNLOADS_FROM,
        };
        // SAFETY: passed on to the caller; each arm keeps within those bytes.
        unsafe {
            match (self, direction) {
                (Self::Linear(user), Direction::IntoSlots) => {
                    host_memory::copy(slot, user.add(at), bytes, streamed)
                }
                (Self::Linear(user), Direction::OutOfSlots) => {
                    host_memory::copy(user.add(at), slot, bytes, streamed)
                }
                (_, Direction::IntoSlots) if streamed => self.gather_and_stream(at, slot, bytes),
                _ => self.exchange_parts(direction, at, slot, bytes, streamed),
            }
        }
    }

    /// Stores that bypass the cache must fill whole lines, so short parts are first joined in the cache.
    ///
    /// # Safety
    /// As for `exchange`.
    #[inline(never)]
    unsafe fn gather_and_stream(self, at: usize, slot: *mut u8, bytes: usize) {
        let mut joined = [0_u8; 16 << 10];
        for done in (0..bytes).step_by(joined.len()) {
            let part = joined.len().min(bytes - done);
            // SAFETY: passed on to the caller; the array has room for the part.
            unsafe {
                self.exchange_parts(
                    Direction::IntoSlots,
                    at + done,
                    joined.as_mut_ptr(),
                    part,
                    false,
                );
                host_memory::copy(slot.add(done), joined.as_ptr(), part, true);
            }
        }
    }

    /// # Safety
    /// As for `exchange`.
    unsafe fn exchange_parts(
        self,
        direction: Direction,
        at: usize,
        slot: *mut u8,
        bytes: usize,
        streamed: bool,
    ) {
        // SAFETY: passed on to the caller; each arm keeps within those bytes.
        unsafe {
            let run = |user: *mut u8, slot: *mut u8, bytes| match direction {
                Direction::IntoSlots => host_memory::copy(slot, user, bytes, false),
                Direction::OutOfSlots => {
                    host_memory::copy(user, slot, bytes, streamed && bytes >= 4096)
                }
            };
            match self {
                Self::Linear(start) => run(start.add(at), slot, bytes),
                Self::Strided(start, size, strides) => {
                    let mut done = 0;
                    while done < bytes {
                        let (row, column) = ((at + done) / size.width, (at + done) % size.width);
                        let (y, z) = (row % size.rows, row / size.rows);
                        let (user, slot) = (
                            start.add(z * strides.layer + y * strides.row + column),
                            slot.add(done),
                        );
                        let rows = if column == 0 {
                            ((bytes - done) / size.width).min(size.rows - y)
                        } else {
                            0
                        };
                        let part = (size.width - column).min(bytes - done);
                        match direction {
                            _ if rows <= 1 => run(user, slot, part),
                            Direction::IntoSlots => {
                                copy_rows((slot, size.width), (user, strides.row), size.width, rows)
                            }
                            Direction::OutOfSlots => {
                                copy_rows((user, strides.row), (slot, size.width), size.width, rows)
                            }
                        }
                        done += part * rows.max(1);
                    }
                }
                Self::Scattered(pieces) => {
                    let first = pieces.partition_point(|piece| piece.at + piece.bytes <= at);
                    for piece in pieces[first..].iter().take_while(|piece| piece.at < at + bytes) {
                        let (from, to) =
                            (piece.at.max(at), (piece.at + piece.bytes).min(at + bytes));
                        run(piece.start.add(from - piece.at), slot.add(from - at), to - from);
                    }
                }
            }
        }
    }
}

/// Each side is a start and a pitch.
///
/// # Safety
/// The rows may be read on the one side and written on the other, and the sides share no byte.
pub(super) unsafe fn copy_rows(
    dst: (*mut u8, usize),
    src: (*mut u8, usize),
    width: usize,
    rows: usize,
) {
    /// # Safety
    /// As for `copy_rows`.
    #[inline(always)]
    unsafe fn each(dst: (*mut u8, usize), src: (*mut u8, usize), width: usize, rows: usize) {
        // SAFETY: passed on to the caller.
        (0..rows).for_each(|row| unsafe {
            dst.0.add(row * dst.1).copy_from_nonoverlapping(src.0.add(row * src.1), width)
        });
    }
    // A width that is known when compiling makes a row a move or two, rather than a call.
    macro_rules! by_width {
        ($($known:literal)*) => {
            // SAFETY: passed on to the caller.
            unsafe {
                match width {
                    $($known => each(dst, src, $known, rows),)*
                    _ => each(dst, src, width, rows),
                }
            }
        };
    }
    by_width!(1 2 3 4 6 8 12 16 24 32)
}
