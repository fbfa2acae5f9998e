//! Work that is described once, and may be enqueued many times.

use crate::{Argument, Endpoint, Geometry, KernelHandle, Shape, Span};

/// A backend's name for a graph that is ready to launch.
#[derive(Clone, Copy, Debug)]
pub struct GraphHandle(pub usize);

/// One step of a graph: the arguments of the [`Queues`](crate::Queues) method of the same name.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Command<'a> {
    /// A copy between two allocations, of which at most one is in the host's RAM.
    Copy {
        /// The side that is written.
        dst: Endpoint<'a>,
        /// The side that is read.
        src: Endpoint<'a>,
        /// The bytes that move.
        shape: Shape,
    },
    /// A fill of a span with a pattern.
    Fill(Span<'a>, &'a [u8]),
    /// A kernel's launch.
    Launch(KernelHandle, &'a Geometry, &'a [Argument<'a>]),
}
