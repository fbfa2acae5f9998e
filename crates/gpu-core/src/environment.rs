//! What a compiler is told from outside the source.

use std::env;
use std::path::PathBuf;

/// What a compiler takes from environment variables, wrappers and its own installation.
///
/// The kernel cache puts it in the key, along with the headers that a source may find in its folders.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CompilerEnvironment {
    /// Options that it adds to each source's own. One that names a file keeps sources out of the cache.
    pub options: Vec<String>,
    /// Folders that it searches for headers, in order.
    pub include_paths: Vec<PathBuf>,
    /// Folders of headers that a package manager installs. A header there is known by its size and its time of
    /// change, and what it includes is not followed.
    pub system_paths: Vec<PathBuf>,
    /// Any other text that changes when its output may.
    pub settings: Vec<String>,
}

impl CompilerEnvironment {
    /// That of a compiler that takes options from the variables named.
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

    /// Adds every variable whose name starts with one of `prefixes`, except those that place a driver's own cache.
    #[doc(hidden)]
    #[must_use]
    pub fn with_settings_from(mut self, prefixes: &[&str]) -> Self {
        for (name, value) in env::vars_os() {
            let name = name.to_string_lossy();
            if prefixes.iter().any(|it| name.starts_with(it)) && !name.contains("CACHE") {
                self.settings.push(format!("{name}={value:?}"));
            }
        }
        self.settings.sort_unstable();
        self
    }

    /// Adds the folders that Clang's driver may search, for a vendor's compiler that is built on it.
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
