//! Layer 4: ordering between streams, and the submit path that all work takes.
//!
//! | File | What it holds |
//! |---|---|
//! | `timeline.rs` | A stream's numbered operations, and [`Timeline::submit`]. |
//! | `timeline/events.rs` | The events that tell a timeline how much of its work has finished. |
//! | `timeline/implicit.rs` | Implicit ordering with work that the runtime is not told about. |
//! | `timeline/traced.rs` | Putting operations into the trace. |
//! | `access.rs` | What an operation reads, writes and keeps alive. |
//! | `tracker.rs`, `usage.rs`, `use_index.rs` | A block's unfinished uses by streams. |
//! | `host_uses.rs` | A block's open guards and loans. |
//! | `event.rs`, `held.rs` | Events, and the modules and graphs that unfinished work keeps alive. |
//! | `watcher.rs` | The threads that run callbacks and wake futures. |

mod access;
mod event;
mod held;
mod host_uses;
mod sweep;
mod timeline;
mod tracker;
mod usage;
mod use_index;
mod watcher;

pub(crate) use self::access::{Access, Work, in_use};
pub(crate) use self::event::{RecordedEvent, chain};
pub(crate) use self::host_uses::HostUse;
pub(crate) use self::sweep::SweepSchedule;
pub(crate) use self::timeline::{ExposedStreams, SyncPoint, Timeline};
pub(crate) use self::tracker::AccessTracker;
#[cfg(test)]
pub(crate) use self::usage::tests::TestClock;
pub(crate) use self::usage::{Clock, Usage, Use};
pub(crate) use self::watcher::{Task, Watcher};
