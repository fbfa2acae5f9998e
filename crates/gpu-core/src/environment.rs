//! The inputs that a compiler takes from outside the source.

use std::env;
use std::path::PathBuf;

/// The options, search paths and settings that a compiler takes from environment variables, wrapper scripts and its own
/// installation.
///
/// The kernel cache's key includes these, and the headers that the source may include from the search paths.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CompilerEnvironment {
    /// Options that the compiler adds to those of each source. If one names a file, sources are not cached.
    pub options: Vec<String>,
    /// The folders that the compiler searches for headers, in order.
    pub include_paths: Vec<PathBuf>,
    /// Folders of headers that a package manager installs. The cache identifies such a header by its size and
    /// modification time, and does not follow its includes.
    pub system_paths: Vec<PathBuf>,
    /// Any other text that changes whenever the compiler's output may change.
    pub settings: Vec<String>,
}

impl CompilerEnvironment {
    /// Describes a compiler that takes extra options from the given environment variables.
    #[doc(hidden)]
    pub fn with_options_from(variables: &[&str]) -> Self {
        let mut environment = Self::default();
        for name in variables {
            if let Some(value) = env::var_os(name) {
                environment.options.push(value.to_string_lossy().into_owned());
                environment.settings.push(format!("{name}={value:?}"));
            }
        }
        environment
    }

    /// Adds every environment variable whose name starts with one of `prefixes` to the settings. Variables that
    /// configure a driver's own cache are left out.
    #[doc(hidden)]
    #[must_use]
    pub fn with_settings_from(mut self, prefixes: &[&str]) -> Self {
        for (name, value) in env::vars_os() {
            let name = name.to_string_lossy();
            if prefixes.iter().any(|prefix| name.starts_with(prefix)) && !name.contains("CACHE") {
                self.settings.push(format!("{name}={value:?}"));
            }
        }
        self.settings.sort_unstable();
        self
    }

    /// Adds the folders that Clang may search, for a vendor's compiler that is based on Clang.
    #[doc(hidden)]
    #[must_use]
    pub fn with_clangs_paths(mut self) -> Self {
        let lists = ["CPATH", "CPLUS_INCLUDE_PATH", "C_INCLUDE_PATH"].map(env::var_os);
        self.include_paths.extend(lists.iter().flatten().flat_map(env::split_paths));
        self.include_paths.push("/usr/local/include".into());
        self.system_paths.push("/usr/include".into());
        self
    }
}
