//! Layer 1: locks, process state and profiler ranges. Nothing here knows about devices.

pub(crate) mod backoff;
pub(crate) mod process;
pub mod profile;
pub(crate) mod sync;
