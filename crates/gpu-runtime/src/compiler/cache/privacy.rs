//! An entry is code that will run, so it is taken only from where no other user can write.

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

/// Root may own it too, as in an image that is built with a warm cache: root can write anything anyway.
#[cfg(unix)]
pub(super) fn check(facts: &Metadata) -> io::Result<()> {
    use std::os::unix::fs::MetadataExt;
    // SAFETY: the call has no conditions.
    let is_ours = [0, unsafe { libc::geteuid() }].contains(&facts.uid());
    if is_ours && facts.mode() & 0o022 == 0 {
        return Ok(());
    }
    Err(io::Error::other("another user can write it; make it your own, with mode 700"))
}

/// On Windows the default folder lies in the user's own profile.
#[cfg(not(unix))]
pub(super) fn check(_: &Metadata) -> io::Result<()> {
    Ok(())
}
