//! File calls on Unix.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use super::Mode;

pub(super) fn read_exact_at(file: &File, bytes: &mut [u8], offset: u64) -> io::Result<()> {
    file.read_exact_at(bytes, offset)
}

pub(super) fn write_all_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    file.write_all_at(bytes, offset)
}

pub(super) fn mode(file: &File) -> io::Result<Mode> {
    let flags = flags(file)?;
    let access = flags & libc::O_ACCMODE;
    Ok(Mode {
        reads: access != libc::O_WRONLY,
        writes: access != libc::O_RDONLY,
        appends: flags & libc::O_APPEND != 0,
    })
}

pub(super) fn flags(file: &File) -> io::Result<libc::c_int> {
    // SAFETY: the descriptor is open, and this command takes no argument.
    match unsafe { libc::fcntl(file.as_raw_fd(), libc::F_GETFL) } {
        -1 => Err(io::Error::last_os_error()),
        flags => Ok(flags),
    }
}

pub(super) fn name(file: &File) -> String {
    match std::fs::read_link(path_in_proc(file)) {
        Ok(path) => path.display().to_string(),
        Err(_) => format!("file descriptor {}", file.as_raw_fd()),
    }
}

/// The link through which Linux shows an open file, even one that has no name.
pub(super) fn path_in_proc(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

/// Closes a copy of the descriptor. NFS may report a full disk only then, and dropping a `File` would ignore it.
#[cfg(feature = "safetensors")]
pub(super) fn check_close(file: &File) -> io::Result<()> {
    let copy = std::os::fd::IntoRawFd::into_raw_fd(file.try_clone()?);
    // SAFETY: nothing else owns the copy.
    if unsafe { libc::close(copy) } == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
