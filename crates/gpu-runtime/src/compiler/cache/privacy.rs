//! Checks the ownership and permissions of the cache. An entry is code that will run, so it is loaded only if no other
//! user can write to it or to its folder.

use std::fs::{DirBuilder, Metadata};
use std::io;
use std::path::Path;

pub(super) fn make_folder(folder: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder)?;
    check_folder(folder)
}

pub(super) fn check_folder(folder: &Path) -> io::Result<()> {
    check(&folder.metadata()?)
}

/// Fails unless this user or root owns the file, and nobody else can write to it. Root is accepted because it can write
/// anything anyway, and it owns the cache in a container image that was built with a warm one.
#[cfg(unix)]
pub(super) fn check(metadata: &Metadata) -> io::Result<()> {
    use std::os::unix::fs::MetadataExt;
    // SAFETY: `geteuid` has no preconditions.
    let is_ours = [0, unsafe { libc::geteuid() }].contains(&metadata.uid());
    if is_ours && metadata.mode() & 0o022 == 0 {
        return Ok(());
    }
    Err(io::Error::other("another user can write it; make it your own, with mode 700"))
}

/// Accepts every file. On Windows the default folder is in the user's own profile.
#[cfg(not(unix))]
pub(super) fn check(_: &Metadata) -> io::Result<()> {
    Ok(())
}
