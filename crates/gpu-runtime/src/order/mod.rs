//! Ordering between streams: who must wait for whom, and the one path that all work takes.

mod access;
mod held;
mod ledger;
mod marker;
mod openings;
mod sweep;
mod timeline;
mod usage;
mod use_index;
mod watcher;

pub(crate) use access::{Access, Work, in_use};
pub(crate) use ledger::Ledger;
pub(crate) use marker::Marker;
pub(crate) use openings::Opening;
pub(crate) use sweep::SweepSchedule;
pub(crate) use timeline::{Stamp, Timeline};
#[cfg(test)]
pub(crate) use usage::tests::TestClock;
pub(crate) use usage::{Clock, Usage, Use};
pub(crate) use watcher::{Job, Watcher};
