//! Finding a shared library under any of its names.

use std::error::Error as _;
use std::path::{Path, PathBuf};

use gpu_core::{Error, ErrorKind, Result};

/// A loaded vendor library. It is never unloaded, because drivers leave threads and exit handlers behind.
#[derive(Clone, Copy, Debug)]
pub struct Library(&'static Loaded);

#[derive(Debug)]
struct Loaded {
    library: libloading::Library,
    /// The path or bare name that the library was loaded by.
    path: PathBuf,
}

impl Library {
    /// Loads the first of `candidates` that can be loaded. `what` names the library in the error.
    ///
    /// # Errors
    /// An error of the given `kind` that lists the candidates, and says why each existing file failed to load.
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
    /// The candidate's name, followed by the reason for the failure if the file exists.
    pub fn load(path: &Path) -> Result<Self, String> {
        // SAFETY: the candidates are vendors' libraries, whose initialisers are sound to run.
        match unsafe { libloading::Library::new(path) } {
            Ok(library) => Ok(Self(Box::leak(Box::new(Loaded { library, path: path.to_owned() })))),
            Err(error) => {
                let reason = error.source().map_or(error.to_string(), ToString::to_string);
                let name = path.display().to_string();
                let absent = reason.starts_with(&name) && reason.contains("No such file");
                Err(if absent { name } else { format!("{name} ({reason})") })
            }
        }
    }

    /// Returns the path of the file `name` in this library's folder, so that related libraries come from the same
    /// installation.
    pub fn sibling(&self, name: &str) -> PathBuf {
        self.0.path.with_file_name(name)
    }

    /// Returns the [`sibling`](Self::sibling) for each of `names`.
    pub fn siblings(&self, names: &[&str]) -> Vec<PathBuf> {
        names.iter().map(|name| self.sibling(name)).collect()
    }

    /// Looks up a function.
    ///
    /// # Safety
    /// `F` is a pointer type that matches the symbol.
    pub unsafe fn function<F: Copy>(&self, name: &str) -> Result<F> {
        // SAFETY: the caller guarantees the type, and the library is never unloaded.
        unsafe { self.0.library.get::<F>(name) }.map(|symbol| *symbol).map_err(|_| missing(name))
    }
}

pub(crate) fn missing(symbol: &str) -> Error {
    Error::new(ErrorKind::Unsupported, format!("the installed library has no `{symbol}`"))
        .with_hint("it is too old; update it")
}

/// Lists each of `names`, followed by the files of that name that exist in the library folders of `roots`.
pub fn in_roots(names: &[&str], roots: &[PathBuf]) -> Vec<PathBuf> {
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

/// Lists the paths that the system's search path gives for `candidate`, if it is a bare name.
pub fn on_search_path(candidate: &Path) -> Vec<PathBuf> {
    let variable = if cfg!(windows) { "PATH" } else { "LD_LIBRARY_PATH" };
    let searched = std::env::var_os(variable).unwrap_or_default();
    let paths = std::env::split_paths(&searched).map(|folder| folder.join(candidate));
    paths.filter(|path| path.is_absolute() && candidate.is_relative()).collect()
}

/// Returns text that changes whenever loading `candidates` may load different code. It loads none of them.
pub fn fingerprint(candidates: &[PathBuf]) -> String {
    let on_path = candidates.iter().flat_map(|name| on_search_path(name));
    // Installing a library into the system's folders rewrites `ld.so.cache`.
    let files = on_path.chain(candidates.iter().cloned()).chain(["/etc/ld.so.cache".into()]);
    let found = files.filter(|path| path.is_absolute()).filter_map(|path| {
        let metadata = path.metadata().ok()?;
        Some(format!("{path:?} {} {:?}\n", metadata.len(), metadata.modified().ok()?))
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
