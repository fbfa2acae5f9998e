//! Layer 1: locks, files, process state, CPU load, profiler ranges and the trace.

pub(crate) mod backoff;
pub(crate) mod environment;
pub(crate) mod file;
pub(crate) mod load;
pub(crate) mod process;
pub mod profile;
pub(crate) mod sync;
pub(crate) mod trace;
pub(crate) mod type_map;
