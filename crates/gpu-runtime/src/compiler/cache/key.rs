//! The key of a cache entry, which is a hash of everything that determines the compiler's output.

use std::fmt;
use std::hash::{Hash, Hasher};

use gpu_core::{CompilerEnvironment, PORTABLE_PRELUDE, Properties, Source, headers};
use sha2::{Digest, Sha256};

use super::options;
use crate::compiler::includes::Reachable;

/// The first input to every key. It stays the same when the entry format changes, so that old entries are still found.
const SCHEME: &[u8] = b"gpu-runtime kernel 1\n";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Key(pub(super) [u8; 32]);

impl Key {
    /// Computes the key. If the compiler's inputs cannot all be determined, it returns the reason instead.
    pub(crate) fn of(
        source: &Source,
        backend: &str,
        device: &Properties,
        compiler: &str,
        environment: &CompilerEnvironment,
    ) -> Result<Self, String> {
        if let Some(option) = options::reading_a_file(source.options.iter()) {
            return Err(format!("the option `{option}` may make the compiler read a file"));
        }
        if let Some(option) = options::reading_a_file(environment.options.iter()) {
            return Err(format!(
                "the environment gives the compiler the option `{option}`, which may make it read a file"
            ));
        }
        let Reachable { files, system_files, choices, obstacle, .. } =
            Reachable::of(source, environment);
        if let Some(obstacle) = obstacle {
            return Err(obstacle);
        }
        let mut hash = Sha(Sha256::new());
        (SCHEME, env!("CARGO_PKG_VERSION"), PORTABLE_PRELUDE, backend, compiler).hash(&mut hash);
        (&device.name, &device.architecture, &device.driver_version, source).hash(&mut hash);
        (headers::PORTABLE, headers::STANDARD, files).hash(&mut hash);
        let CompilerEnvironment { options, settings, .. } = environment;
        (system_files, choices, options, settings).hash(&mut hash);
        Ok(Self(hash.0.finalize().into()))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

/// Adapts SHA-256 to `Hasher`, so that `Hash` can feed it. If a Rust release changes what `Hash` writes, the only
/// effect is cache misses.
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
            Key::of(&Source::new(""), backend, &device, compiler, &Default::default())
                .unwrap()
                .to_string()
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
