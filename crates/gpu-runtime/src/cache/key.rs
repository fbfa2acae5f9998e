//! The name of a cache entry: a hash of everything that decides what the compiler makes.

use std::fmt;
use std::hash::{Hash, Hasher};

use gpu_core::{PORTABLE_PRELUDE, Properties, Source};
use sha2::{Digest, Sha256};

use crate::includes;

/// The start of every key. It stays the same when an entry's format changes, so that old entries are still found.
const SCHEME: &[u8] = b"gpu-runtime kernel 1\n";

/// Options that start so make the compiler read files that the source does not name.
const READ_FILES: [&str; 12] = [
    "-I",
    "-i",
    "--include",
    "--pre-include",
    "-pre-include",
    "@",
    "-L",
    "-l",
    "-X",
    "-W",
    "--options-file",
    "-optf",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Key(pub(super) [u8; 32]);

impl Key {
    /// Nothing, if what the compiler will read cannot be told.
    pub(crate) fn of(
        source: &Source,
        backend: &str,
        device: &Properties,
        compiler: &str,
    ) -> Option<Self> {
        let reads_files = |option: &str| {
            let is_warning = option.starts_with("-W") && !option.contains(',');
            (READ_FILES.iter().any(|start| option.starts_with(start)) && !is_warning)
                || option.contains('/')
        };
        if source.options.iter().flat_map(|option| option.split_whitespace()).any(reads_files) {
            return None;
        }
        let mut hash = Sha(Sha256::new());
        (SCHEME, env!("CARGO_PKG_VERSION"), PORTABLE_PRELUDE, backend, compiler).hash(&mut hash);
        (&device.name, &device.architecture, &device.driver_version, source).hash(&mut hash);
        includes::reachable(source)?.files.hash(&mut hash);
        Some(Self(hash.0.finalize().into()))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

/// Lets `Hash` feed a hash that does not collide. A Rust that hashes otherwise only misses.
struct Sha(Sha256);

impl Hasher for Sha {
    fn write(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    fn finish(&self) -> u64 {
        self.0.clone().finalize().iter().fold(0, |low, &byte| low << 8 | u64::from(byte))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_device_the_driver_and_the_compiler_each_change_the_key() {
        let key = |change: fn(&mut Properties), backend, compiler| {
            let mut device = Properties::default();
            device.architecture = "gfx90a:xnack-".into();
            change(&mut device);
            Key::of(&Source::new(""), backend, &device, compiler).unwrap().to_string()
        };
        let keys = [
            key(|_| {}, "hip", "1"),
            key(|_| {}, "hip", "2"),
            key(|_| {}, "cuda", "1"),
            key(|it| it.architecture = "gfx90a:xnack+".into(), "hip", "1"),
            key(|it| it.driver_version = "7".into(), "hip", "1"),
            key(|it| it.name = "7".into(), "hip", "1"),
        ];
        assert_eq!(std::collections::HashSet::<&String>::from_iter(&keys).len(), keys.len());
        assert_eq!(keys[0], key(|_| {}, "hip", "1"));
    }
}
