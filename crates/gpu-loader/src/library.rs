//! Finding a shared library under any of its names.

use std::error::Error as _;
use std::path::{Path, PathBuf};

use gpu_core::{Error, ErrorKind, Result};

/// A vendor's library. It is never unloaded, since drivers leave threads and exit handlers behind.
#[derive(Clone, Copy, Debug)]
pub struct Library(&'static (libloading::Library, PathBuf));

impl Library {
    /// Loads the first of `candidates` that loads.
    ///
    /// # Errors
    /// One of `kind` that lists what was tried, and why a file that exists did not load.
    pub fn open(what: &str, candidates: &[PathBuf], kind: ErrorKind) -> Result<Self> {
        let mut tried = Vec::new();
        for path in candidates {
            match Self::load(path) {
                Ok(library) => return Ok(library),
                Err(reason) => tried.push(reason),
            }
        }
        Err(Error::new(kind, format!("{what} could not be loaded; tried {}", tried.join(", "))))
    }

    /// Loads one candidate: a path, or a name on the system's search path.
    ///
    /// # Errors
    /// The candidate's name, and if the file exists, why it did not load.
    pub fn load(path: &Path) -> Result<Self, String> {
        // SAFETY: the candidates are vendors' libraries, whose initialisers are sound to run.
        match unsafe { libloading::Library::new(path) } {
            Ok(library) => Ok(Self(Box::leak(Box::new((library, path.to_owned()))))),
            Err(error) => {
                let reason = error.source().map_or(error.to_string(), ToString::to_string);
                let name = path.display().to_string();
                let absent = reason.starts_with(&name) && reason.contains("No such file");
                Err(if absent { name } else { format!("{name} ({reason})") })
            }
        }
    }

    /// The file `name` where this library was found, so that one installation's parts stay together.
    pub fn sibling(&self, name: &str) -> PathBuf {
        self.0.1.with_file_name(name)
    }

    /// The [`sibling`](Self::sibling) of each of `names`.
    pub fn siblings(&self, names: &[&str]) -> Vec<PathBuf> {
        names.iter().map(|name| self.sibling(name)).collect()
    }

    /// Looks up a function.
    ///
    /// # Safety
    /// `F` is a pointer type that matches the symbol.
    pub unsafe fn function<F: Copy>(&self, name: &str) -> Result<F> {
        // SAFETY: the caller vouches for the type, and the library is never unloaded.
        unsafe { self.0.0.get::<F>(name) }.map(|symbol| *symbol).map_err(|_| missing(name))
    }
}

pub(crate) fn missing(symbol: &str) -> Error {
    Error::new(ErrorKind::Unsupported, format!("the installed library has no `{symbol}`"))
        .with_hint("it is too old; update it")
}

/// Each of `names` on the system's search path, then in the library folders of each SDK root: those
/// that `variables` name, then `default_root`. Only files that exist are listed from the roots.
pub fn under_roots(names: &[&str], variables: &[&str], default_root: &str) -> Vec<PathBuf> {
    let mut roots: Vec<PathBuf> = variables
        .iter()
        .filter_map(std::env::var_os)
        .map(PathBuf::from)
        .chain([PathBuf::from(default_root)])
        // A relative root would load code from wherever the program happens to run.
        .filter(|root| root.is_absolute())
        .collect();
    roots.dedup();
    let mut candidates = Vec::new();
    for name in names {
        candidates.push(PathBuf::from(name));
        let in_root =
            |root: &Path| ["lib64", "lib", "bin", "bin/x64"].map(|dir| root.join(dir).join(name));
        candidates
            .extend(roots.iter().flat_map(|root| in_root(root)).filter(|path| path.is_file()));
    }
    candidates
}

/// Text that changes when loading `candidates` may give other code, worked out without loading any.
pub fn fingerprint(candidates: &[PathBuf]) -> String {
    let variable = if cfg!(windows) { "PATH" } else { "LD_LIBRARY_PATH" };
    let searched = std::env::var_os(variable).unwrap_or_default();
    let folders: Vec<PathBuf> = std::env::split_paths(&searched).collect();
    let bare_names = candidates.iter().filter(|it| it.is_relative());
    let on_path = bare_names.flat_map(|name| folders.iter().map(move |it| it.join(name)));
    // Installing a library into the system's folders rewrites this list of them.
    let files = on_path.chain(candidates.iter().cloned()).chain(["/etc/ld.so.cache".into()]);
    let found = files.filter(|path| path.is_absolute()).filter_map(|path| {
        let facts = path.metadata().ok()?;
        Some(format!("{path:?} {} {:?}\n", facts.len(), facts.modified().ok()?))
    });
    found.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_library_lists_every_name() {
        let names = ["libabsent.so.2".into(), "libabsent.so".into()];
        let error = Library::open("the driver", &names, ErrorKind::NoDriver).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::NoDriver);
        assert!(error.message().contains("libabsent.so.2, libabsent.so"), "{error}");
    }
}
