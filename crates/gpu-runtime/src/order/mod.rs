//! Ordering between streams: who must wait for whom, and the one path that all work takes.

mod access;
mod ledger;
mod marker;
mod timeline;
mod usage;
mod watcher;

pub(crate) use access::{Access, Resource, Work};
pub(crate) use ledger::Ledger;
pub(crate) use marker::Marker;
pub(crate) use timeline::{Stamp, Timeline};
#[cfg(test)]
pub(crate) use usage::tests::TestClock;
pub(crate) use usage::{Clock, Opening, Usage};
pub(crate) use watcher::{Job, Watcher};
