//! A folder from which programs may load code, because no other user can change what is in it.

use std::ffi::CString;
use std::fs::DirBuilder;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

/// The folders to try, the best first.
pub fn candidates() -> impl Iterator<Item = PathBuf> {
    let own = [dirs::cache_dir(), dirs::runtime_dir()].into_iter().flatten();
    let temporary = std::env::temp_dir().join(format!("gpu-runtime-run-{}", user()));
    own.map(|folder| folder.join("gpu-runtime-run")).chain([temporary])
}

/// Creates the folder if necessary, checks it, and returns its path with no symbolic link in it.
pub fn open(folder: &Path) -> Result<PathBuf> {
    // Checking first keeps root from leaving its own folders in another user's home, as it would under `sudo`.
    if let Some(existing) = folder.ancestors().find(|it| it.exists()) {
        check_ancestors(&existing.canonicalize()?)?;
    }
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let folder = folder.canonicalize()?;
    check_ancestors(&folder)?;
    let metadata = folder.metadata()?;
    ensure!(
        metadata.uid() == user() && metadata.mode() & 0o022 == 0,
        "other users can write to it"
    );
    let has_special = folder.as_os_str().as_bytes().iter().any(|byte| b":;$".contains(byte));
    ensure!(!has_special, "LD_LIBRARY_PATH cannot hold a path with `:`, `;` or `$`");
    ensure!(!is_noexec(&folder)?, "its file system is mounted with noexec");
    Ok(folder)
}

/// Whoever can write to a folder can replace what is below it, unless the folder is sticky, as `/tmp` is.
fn check_ancestors(folder: &Path) -> Result<()> {
    // In an unprivileged container, root's folders belong to another id.
    let root = Path::new("/").metadata()?.uid();
    for ancestor in folder.ancestors() {
        let metadata = ancestor.metadata()?;
        let is_shared = metadata.mode() & 0o022 != 0 && metadata.mode() & libc::S_ISVTX == 0;
        let is_trusted = [0, root, user()].contains(&metadata.uid()) && !is_shared;
        ensure!(is_trusted, "other users can write to {}", ancestor.display());
    }
    Ok(())
}

fn is_noexec(folder: &Path) -> io::Result<bool> {
    let path = CString::new(folder.as_os_str().as_bytes())?;
    // SAFETY: the path ends in a zero, and zeros are a valid value of the struct.
    unsafe {
        let mut file_system: libc::statvfs = std::mem::zeroed();
        if libc::statvfs(path.as_ptr(), &mut file_system) != 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(file_system.f_flag & libc::ST_NOEXEC != 0)
    }
}

fn user() -> u32 {
    // SAFETY: the call has no preconditions.
    unsafe { libc::geteuid() }
}
