//! The commands of a graph, which is built once and may be launched many times.

use crate::{Argument, Endpoint, Geometry, GraphHandle, KernelHandle, Shape, Span};

/// One node of a graph. Each variant holds the arguments of the [`Queues`](crate::Queues) method of the same name.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Command<'a> {
    /// A copy between two allocations, of which at most one is in the host's RAM.
    Copy {
        /// The destination.
        dst: Endpoint<'a>,
        /// The source.
        src: Endpoint<'a>,
        /// The size and layout of the copied bytes.
        shape: Shape,
    },
    /// A fill of a span with a pattern.
    Fill(Span<'a>, &'a [u8]),
    /// A kernel launch.
    Launch(KernelHandle, &'a Geometry, &'a [Argument<'a>]),
    /// A launch of a captured graph that [can be nested](crate::Queues::can_nest_graph).
    Graph(GraphHandle),
}
