//! Linux's ways around the page cache, and into it. Each may be unavailable, and the caller then reads or writes plainly.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;

use super::os::{flags, path_in_proc};

/// Asks which bytes of a file are missing from the page cache. Unlike `mincore`, it works on another user's file.
pub(crate) struct CacheProbe<'a> {
    file: &'a File,
    /// How many blocks this thread had read from disks after the last question.
    blocks_read: libc::c_long,
}

impl<'a> CacheProbe<'a> {
    pub(crate) fn new(file: &'a File) -> Self {
        Self { file, blocks_read: blocks_read_by_this_thread() }
    }

    /// Whether the byte at `offset` is missing. It is `false` on a file system that cannot say. Asking brings the byte's
    /// page into the cache.
    pub(crate) fn is_missing(&mut self, offset: u64) -> bool {
        let descriptor = self.file.as_raw_fd();
        let mut byte = 0_u8;
        let vector = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
        let Ok(offset) = libc::off_t::try_from(offset) else { return false };
        // SAFETY: the descriptor is open, and the vector describes one byte that may be written.
        let read = unsafe { libc::preadv2(descriptor, &vector, 1, offset, libc::RWF_NOWAIT) };
        let would_wait = read < 0 && io::Error::last_os_error().kind() == io::ErrorKind::WouldBlock;
        if would_wait {
            // SAFETY: the descriptor is open, and advice changes no contents.
            unsafe { libc::posix_fadvise(descriptor, offset, 1, libc::POSIX_FADV_WILLNEED) };
        }
        // Newer kernels start to read a missing page, and a fast disk may deliver it before the call has returned.
        let before = std::mem::replace(&mut self.blocks_read, blocks_read_by_this_thread());
        would_wait || self.blocks_read != before
    }
}

fn blocks_read_by_this_thread() -> libc::c_long {
    // SAFETY: the struct holds only integers, and the call fills it.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_THREAD, &raw mut usage);
        usage.ru_inblock
    }
}

/// Whether the file was opened with `O_DIRECT`, and so accepts only aligned reads and writes.
pub(crate) fn is_direct(file: &File) -> bool {
    flags(file).is_ok_and(|flags| flags & libc::O_DIRECT != 0)
}

/// Opens the same file again for reading with `O_DIRECT`.
pub(crate) fn reopen_direct(file: &File) -> Option<File> {
    reopen(file, File::options().read(true).custom_flags(libc::O_DIRECT))
}

/// Opens the same file again, so that the new descriptor can have flags of its own.
pub(crate) fn reopen(file: &File, options: &OpenOptions) -> Option<File> {
    // Closing any descriptor of a file releases the `fcntl` locks that the process holds on it.
    if may_be_locked(file) {
        return None;
    }
    options.open(path_in_proc(file)).ok()
}

#[cfg(feature = "safetensors")]
pub(crate) fn is_on_tmpfs(file: &File) -> bool {
    // SAFETY: the struct holds only integers. The descriptor is open, and the call fills the struct.
    unsafe {
        let mut system: libc::statfs = std::mem::zeroed();
        libc::fstatfs(file.as_raw_fd(), &raw mut system) == 0 && system.f_type == libc::TMPFS_MAGIC
    }
}

/// Allocates the space for the first `bytes` of a file, and returns whether it could.
#[cfg(feature = "safetensors")]
pub(crate) fn allocate(file: &File, bytes: usize) -> bool {
    // SAFETY: the descriptor is open, and allocating changes no contents.
    bytes
        .try_into()
        .is_ok_and(|bytes| unsafe { libc::fallocate(file.as_raw_fd(), 0, 0, bytes) } == 0)
}

/// Creates a file in `folder` that has no name, so that it vanishes if the process dies.
#[cfg(feature = "safetensors")]
pub(super) fn create_unnamed(folder: &std::path::Path) -> Option<File> {
    let file =
        File::options().read(true).write(true).custom_flags(libc::O_TMPFILE).open(folder).ok()?;
    // Without /proc it could never be given a name.
    std::fs::read_link(path_in_proc(&file)).is_ok().then_some(file)
}

/// Gives a name to a file from [`create_unnamed`].
#[cfg(feature = "safetensors")]
pub(super) fn link(file: &File, path: &std::path::Path) -> io::Result<()> {
    use std::ffi::CString;
    let from = CString::new(path_in_proc(file))?;
    let to = CString::new(path.as_os_str().as_encoded_bytes())?;
    // SAFETY: both strings end in a NUL.
    let status = unsafe {
        libc::linkat(
            libc::AT_FDCWD,
            from.as_ptr(),
            libc::AT_FDCWD,
            to.as_ptr(),
            libc::AT_SYMLINK_FOLLOW,
        )
    };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn may_be_locked(file: &File) -> bool {
    // SAFETY: the struct holds only integers. All zeros describes the whole file.
    let mut lock: libc::flock = unsafe { std::mem::zeroed() };
    lock.l_type = libc::F_WRLCK as libc::c_short;
    // This command, unlike `F_GETLK`, also reports the process's own locks.
    // SAFETY: the descriptor is open, and the command takes a pointer to that struct.
    let status = unsafe { libc::fcntl(file.as_raw_fd(), libc::F_OFD_GETLK, &raw mut lock) };
    status != 0 || lock.l_type != libc::F_UNLCK as libc::c_short
}
