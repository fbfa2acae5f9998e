//! Names for temporary files. This serves the other crates, and is no part of the API.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

/// The start of a file name that this process has not used before, and that no other is likely to use.
///
/// `tempfile` alone will not do. Its names come from a generator that the program can seed, and both `dlopen` and
/// NVIDIA's OpenCL cache take a path that they have seen before for the same code.
pub fn unique_prefix() -> String {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    let random = RandomState::new().hash_one((std::process::id(), SystemTime::now()));
    format!("gpu-runtime-{random:016x}-{}-", NEXT.fetch_add(1, Relaxed))
}
