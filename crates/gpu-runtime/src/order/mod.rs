//! Ordering between streams: who must wait for whom, and the one path that all work takes.

mod marker;
mod timeline;
mod usage;

pub(crate) use marker::Marker;
pub(crate) use timeline::{Access, Resource, Stamp, Timeline, Work};
#[cfg(test)]
pub(crate) use usage::tests::TestClock;
pub(crate) use usage::{Clock, Usage};
