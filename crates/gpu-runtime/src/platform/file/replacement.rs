//! Replacing a file atomically: the new contents go to a temporary file beside it, which is then renamed.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use gpu_core::{Error, ErrorKind, Result};
use tempfile::TempPath;

use super::{NamedFile, io_error};

/// The file that will replace another. Dropping it removes it, and leaves the other as it was.
pub(crate) struct Replacement<'a> {
    file: File,
    /// `None` if the file has no name yet.
    temporary: Option<TempPath>,
    path: &'a Path,
}

impl<'a> Replacement<'a> {
    /// Creates a file of `length` bytes. If `path` exists, the new file gets its permissions.
    pub(crate) fn create(path: &'a Path, length: u64) -> Result<Self> {
        let old = fs::metadata(path).ok();
        if old.as_ref().is_some_and(|old| !old.is_file()) {
            let message = format!("cannot write {}: it is not a regular file", path.display());
            return Err(Error::new(ErrorKind::InvalidValue, message));
        }
        let create = || {
            let (file, temporary) = create_temporary(folder_of(path))?;
            if let Some(old) = old {
                // Some file systems have no permissions.
                let _ = file.set_permissions(old.permissions());
            }
            file.set_len(length)?;
            Ok(Self { file, temporary, path })
        };
        create().map_err(|error| io_error("write", path.display(), &error))
    }

    pub(crate) fn file(&self) -> NamedFile<'_> {
        NamedFile { file: &self.file, path: Some(self.path) }
    }

    /// Puts the file in place. With `sync`, its contents reach the disk before its name does, and both before this
    /// returns.
    pub(crate) fn commit(self, sync: bool) -> Result<()> {
        let Self { file, temporary, path } = self;
        let commit = || {
            if sync {
                file.sync_all()?;
            }
            #[cfg(unix)]
            super::os::check_close(&file)?;
            let mut temporary = match temporary {
                Some(temporary) => temporary,
                #[cfg(target_os = "linux")]
                None => names()
                    .make_in(folder_of(path), |name| super::linux::link(&file, name))?
                    .into_temp_path(),
                #[cfg(not(target_os = "linux"))]
                None => unreachable!("only Linux has unnamed files"),
            };
            drop(file);
            fs::rename(&temporary, path)?;
            temporary.disable_cleanup(true);
            if sync && cfg!(unix) {
                sync_folder(folder_of(path))?;
            }
            Ok(())
        };
        commit().map_err(|error| io_error("write", path.display(), &error))
    }
}

fn create_temporary(folder: &Path) -> io::Result<(File, Option<TempPath>)> {
    #[cfg(target_os = "linux")]
    if let Some(file) = super::linux::create_unnamed(folder) {
        return Ok((file, None));
    }
    let (file, path) = names().make_in(folder, |name| File::create_new(name))?.into_parts();
    Ok((file, Some(path)))
}

fn names() -> tempfile::Builder<'static, 'static> {
    let mut names = tempfile::Builder::new();
    names.prefix(".gpu-runtime-").suffix(".tmp");
    names
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// A folder that may not be listed cannot be synced, and some file systems sync no folders. Neither is a failed write.
fn sync_folder(folder: &Path) -> io::Result<()> {
    use io::ErrorKind::{InvalidInput, PermissionDenied, Unsupported};
    match File::open(folder).and_then(|folder| folder.sync_all()) {
        Err(error) if matches!(error.kind(), InvalidInput | PermissionDenied | Unsupported) => {
            Ok(())
        }
        outcome => outcome,
    }
}
