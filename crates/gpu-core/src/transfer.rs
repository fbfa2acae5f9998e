//! The description of a copy, and the routine that can replace one.

use crate::{Memory, QueueHandle, Result};

/// The direction of a copy. Pinned and mapped memory count as the host's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MemcpyKind {
    /// Both sides are in the host's memory.
    HostToHost,
    /// An upload.
    HostToDevice,
    /// A download.
    DeviceToHost,
    /// Both sides are in the device's memory.
    DeviceToDevice,
}

/// Where one side of a copy starts.
#[derive(Clone, Copy, Debug)]
pub enum Endpoint<'a> {
    /// Ordinary memory of the process. As a destination it may be uninitialised.
    Host(*mut u8),
    /// An allocation of the device, and a number of bytes into it.
    Memory(&'a Memory, usize),
}

impl Endpoint<'_> {
    /// Whether this side is in the host's RAM.
    #[inline]
    pub fn is_host(&self) -> bool {
        use crate::MemoryKind::{Mapped, Pinned};
        match self {
            Self::Host(_) => true,
            Self::Memory(memory, _) => matches!(memory.kind(), Pinned | Mapped),
        }
    }

    /// The place `bytes` further on.
    #[must_use]
    #[inline]
    pub fn advanced(self, bytes: usize) -> Self {
        match self {
            Self::Host(pointer) => Self::Host(pointer.wrapping_add(bytes)),
            Self::Memory(memory, offset) => Self::Memory(memory, offset + bytes),
        }
    }

    /// The address of the first byte, on a backend whose handles are addresses.
    #[inline]
    pub fn address(&self) -> usize {
        match *self {
            Self::Host(pointer) => pointer.expose_provenance(),
            Self::Memory(memory, offset) => memory.handle() + offset,
        }
    }
}

/// Which bytes after each endpoint a copy moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Shape {
    /// This many, with no gaps.
    Linear(usize),
    /// Rows with gaps between them.
    Pitched(Pitched),
}

impl Shape {
    /// Its rows: one, if it is linear.
    #[inline]
    pub fn rows(self) -> Pitched {
        match self {
            Self::Linear(width) => Pitched { width, rows: 1, dst_pitch: width, src_pitch: width },
            Self::Pitched(rows) => rows,
        }
    }
}

/// The rows of a 2D copy, in bytes. Neither pitch is below the width.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pitched {
    /// The length of a row.
    pub width: usize,
    /// The number of rows.
    pub rows: usize,
    /// From the start of one row of the destination to the next.
    pub dst_pitch: usize,
    /// The same in the source.
    pub src_pitch: usize,
}

/// One copy, as a queue takes it. The two sides do not overlap.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Transfer<'a> {
    /// The queue that orders it.
    pub queue: QueueHandle,
    /// The side that is written.
    pub dst: Endpoint<'a>,
    /// The side that is read.
    pub src: Endpoint<'a>,
    /// The bytes that move.
    pub shape: Shape,
    /// For a [`Copier`], the driver's own name for the queue, if it has one.
    pub raw_queue: Option<usize>,
}

impl<'a> Transfer<'a> {
    /// A copy of any shape.
    #[inline]
    pub fn new(queue: QueueHandle, dst: Endpoint<'a>, src: Endpoint<'a>, shape: Shape) -> Self {
        Self { queue, dst, src, shape, raw_queue: None }
    }

    /// A copy of `bytes` with no gaps.
    #[inline]
    pub fn linear(queue: QueueHandle, dst: Endpoint<'a>, src: Endpoint<'a>, bytes: usize) -> Self {
        Self::new(queue, dst, src, Shape::Linear(bytes))
    }

    /// The direction, from the two sides.
    #[inline]
    pub fn kind(&self) -> MemcpyKind {
        match (self.src.is_host(), self.dst.is_host()) {
            (true, true) => MemcpyKind::HostToHost,
            (true, false) => MemcpyKind::HostToDevice,
            (false, true) => MemcpyKind::DeviceToHost,
            (false, false) => MemcpyKind::DeviceToDevice,
        }
    }

    /// A copy of rows with gaps between them.
    pub fn pitched(
        queue: QueueHandle,
        dst: Endpoint<'a>,
        src: Endpoint<'a>,
        rows: Pitched,
    ) -> Self {
        Self::new(queue, dst, src, Shape::Pitched(rows))
    }

    /// Its rows: one, if it is linear.
    #[inline]
    pub fn rows(&self) -> Pitched {
        self.shape.rows()
    }

    /// The same copy as several of at most `most` rows each. With one row, they are linear.
    pub fn split_rows(&self, most: usize) -> impl Iterator<Item = Self> {
        let (whole, all) = (*self, self.rows());
        (0..all.rows).step_by(most.max(1)).map(move |first| {
            let (dst, src) = (
                whole.dst.advanced(first * all.dst_pitch),
                whole.src.advanced(first * all.src_pitch),
            );
            match most.min(all.rows - first) {
                0 | 1 => Self::linear(whole.queue, dst, src, all.width),
                rows => Self::pitched(whole.queue, dst, src, Pitched { rows, ..all }),
            }
        })
    }
}

/// Replaces some or all of a device's copies. It sees each copy that would reach the driver, so a
/// staged transfer arrives as its chunks. While one is installed, no copy is done by a kernel.
///
/// # Safety
/// A copy that returns `Ok` has the effect that `default` would have had, in the same place in the
/// queue's order, and touches no other memory of the device.
pub unsafe trait Copier: Send + Sync + 'static {
    /// Enqueues `transfer`, or hands it or its parts to `default`.
    ///
    /// # Safety
    /// As for [`Queues::copy`](crate::Queues::copy).
    unsafe fn copy(
        &self,
        transfer: &Transfer<'_>,
        default: &dyn Fn(&Transfer<'_>) -> Result<()>,
    ) -> Result<()>;
}
