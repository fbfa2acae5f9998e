//! The description of a copy, and the trait that replaces a device's copies.

use crate::{Memory, QueueHandle, Result};

/// The direction of a copy. Pinned and mapped memory count as host memory.
#[doc(alias("cudaMemcpyKind", "hipMemcpyKind"))]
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

/// The start of a copy's source or destination.
#[derive(Clone, Copy, Debug)]
pub enum Endpoint<'a> {
    /// Ordinary, pageable host memory. A destination may be uninitialised.
    Host(*mut u8),
    /// An allocation of the device, and a byte offset into it.
    Memory(&'a Memory, usize),
}

impl Endpoint<'_> {
    /// Returns whether this side is in the host's RAM.
    #[inline]
    pub fn is_host(&self) -> bool {
        use crate::MemoryKind::{Mapped, Pinned};
        match self {
            Self::Host(_) => true,
            Self::Memory(memory, _) => matches!(memory.kind(), Pinned | Mapped),
        }
    }

    /// Returns the endpoint that is `bytes` further on.
    #[must_use]
    #[inline]
    pub fn advanced(self, bytes: usize) -> Self {
        match self {
            Self::Host(pointer) => Self::Host(pointer.wrapping_add(bytes)),
            Self::Memory(memory, offset) => Self::Memory(memory, offset + bytes),
        }
    }

    /// Returns the address of the first byte. This is meaningful only on a backend whose handles are addresses.
    #[inline]
    pub fn address(&self) -> usize {
        match *self {
            Self::Host(pointer) => pointer.expose_provenance(),
            Self::Memory(memory, offset) => memory.handle() + offset,
        }
    }
}

/// The size and layout of the bytes that a copy moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Shape {
    /// This number of contiguous bytes.
    Linear(usize),
    /// Rows with gaps between them.
    Pitched(Pitched),
}

impl Shape {
    /// Returns the shape as rows. A linear shape is a single row.
    #[inline]
    pub fn rows(self) -> Pitched {
        match self {
            Self::Linear(width) => Pitched { width, rows: 1, dst_pitch: width, src_pitch: width },
            Self::Pitched(rows) => rows,
        }
    }
}

/// The layout of a 2D copy. Each pitch is at least the width.
#[doc(alias("CUDA_MEMCPY2D", "cudaMemcpy2D", "hipMemcpy2D"))]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pitched {
    /// The length of a row, in bytes.
    pub width: usize,
    /// The number of rows.
    pub rows: usize,
    /// The distance in bytes from the start of one destination row to the start of the next.
    pub dst_pitch: usize,
    /// The distance in bytes from the start of one source row to the start of the next.
    pub src_pitch: usize,
}

/// One copy to enqueue. The source and the destination do not overlap.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Transfer<'a> {
    /// The queue to enqueue the copy on.
    pub queue: QueueHandle,
    /// The destination.
    pub dst: Endpoint<'a>,
    /// The source.
    pub src: Endpoint<'a>,
    /// The size and layout of the copied bytes.
    pub shape: Shape,
    /// The driver's own handle for the queue, if it has one. The runtime sets this only for a [`Copier`].
    pub raw_queue: Option<usize>,
}

impl<'a> Transfer<'a> {
    /// Describes a copy of any shape.
    #[inline]
    pub fn new(queue: QueueHandle, dst: Endpoint<'a>, src: Endpoint<'a>, shape: Shape) -> Self {
        Self { queue, dst, src, shape, raw_queue: None }
    }

    /// Describes a copy of `bytes` contiguous bytes.
    #[inline]
    pub fn linear(queue: QueueHandle, dst: Endpoint<'a>, src: Endpoint<'a>, bytes: usize) -> Self {
        Self::new(queue, dst, src, Shape::Linear(bytes))
    }

    /// Returns the direction, which follows from the two endpoints.
    #[inline]
    pub fn kind(&self) -> MemcpyKind {
        match (self.src.is_host(), self.dst.is_host()) {
            (true, true) => MemcpyKind::HostToHost,
            (true, false) => MemcpyKind::HostToDevice,
            (false, true) => MemcpyKind::DeviceToHost,
            (false, false) => MemcpyKind::DeviceToDevice,
        }
    }

    /// Describes a 2D copy.
    pub fn pitched(
        queue: QueueHandle,
        dst: Endpoint<'a>,
        src: Endpoint<'a>,
        rows: Pitched,
    ) -> Self {
        Self::new(queue, dst, src, Shape::Pitched(rows))
    }

    /// Returns the shape as rows. A linear copy is a single row.
    #[inline]
    pub fn rows(&self) -> Pitched {
        self.shape.rows()
    }

    /// Splits the copy into parts of at most `max_rows` rows each. A part with a single row is linear.
    pub fn split_rows(&self, max_rows: usize) -> impl Iterator<Item = Self> {
        let whole = *self;
        let all = self.rows();
        (0..all.rows).step_by(max_rows.max(1)).map(move |first| {
            let dst = whole.dst.advanced(first * all.dst_pitch);
            let src = whole.src.advanced(first * all.src_pitch);
            match max_rows.min(all.rows - first) {
                0 | 1 => Self::linear(whole.queue, dst, src, all.width),
                rows => Self::pitched(whole.queue, dst, src, Pitched { rows, ..all }),
            }
        })
    }
}

/// Replaces some or all of a device's copies. It receives each copy that would go to the driver, so a staged transfer
/// arrives as several pieces. While a copier is installed, the runtime never copies with a kernel.
///
/// # Safety
/// A copy that returns `Ok` must have the effect that `default` would have had, at the same position in the queue's
/// order, and must not access any other memory of the device.
pub unsafe trait Copier: Send + Sync + 'static {
    /// Enqueues `transfer`, or passes it or parts of it to `default`, which is the backend's own copy.
    ///
    /// # Safety
    /// The conditions of [`Queues::copy`](crate::Queues::copy) apply.
    unsafe fn copy(
        &self,
        transfer: &Transfer<'_>,
        default: &dyn Fn(&Transfer<'_>) -> Result<()>,
    ) -> Result<()>;
}
