//! Names for temporary files. This module is internal to `gpu-runtime` and its backends.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

/// Returns a file name prefix that this process has not used before, and that other processes are unlikely to use.
///
/// `tempfile` alone is not enough, because its names come from a generator that the program can seed. Both `dlopen` and
/// NVIDIA's OpenCL cache assume that a path they have seen before still holds the same code.
pub fn unique_prefix() -> String {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    let random = RandomState::new().hash_one((std::process::id(), SystemTime::now()));
    format!("gpu-runtime-{random:016x}-{}-", NEXT.fetch_add(1, Relaxed))
}
