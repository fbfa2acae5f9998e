//! Replaces the C library's file calls in this program, so that a test can watch them and make one go wrong.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

/// What happens at the chosen call.
#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    /// It fails with this `errno`.
    Error(c_int),
    /// It reads or writes only one byte.
    Short,
    /// The file is emptied first.
    Truncate,
    /// The process is killed.
    Kill,
    /// It and all later calls fail if they use direct I/O.
    NoDirectIo,
}

struct Watch {
    folder: PathBuf,
    passing: usize,
    fault: Fault,
    calls: Vec<&'static str>,
}

/// Lets all other calls pass without taking the lock, which a forked child might find held.
static IS_WATCHING: AtomicBool = AtomicBool::new(false);
static WATCH: Mutex<Option<Watch>> = Mutex::new(None);

/// Runs `work`. Of its calls on `folder` and the files in it, the one after the first `passing` meets `fault`. Returns
/// the result, and the names of those calls.
pub fn with_fault<T>(
    folder: &Path,
    passing: usize,
    fault: Fault,
    work: impl FnOnce() -> T,
) -> (T, Vec<&'static str>) {
    *WATCH.lock().unwrap() =
        Some(Watch { folder: folder.to_owned(), passing, fault, calls: Vec::new() });
    IS_WATCHING.store(true, SeqCst);
    let outcome = work();
    IS_WATCHING.store(false, SeqCst);
    (outcome, WATCH.lock().unwrap().take().unwrap().calls)
}

/// Counts a call on `path`, and returns its fault if it has one.
fn count(name: &'static str, path: &Path) -> Option<Fault> {
    let mut watch = WATCH.lock().unwrap();
    let watch = watch.as_mut().filter(|watch| path.starts_with(&watch.folder))?;
    watch.calls.push(name);
    match watch.fault {
        Fault::NoDirectIo => (name == "direct pread" && watch.calls.len() > watch.passing)
            .then_some(Fault::Error(libc::EINVAL)),
        fault => (watch.calls.len() - 1 == watch.passing).then_some(fault),
    }
}

/// Makes a call on the file at `path()`. `call` is given the most bytes that it may read or write.
fn intercept(
    describe: impl FnOnce() -> (&'static str, PathBuf),
    call: impl FnOnce(usize) -> libc::c_long,
) -> libc::c_long {
    if !IS_WATCHING.load(SeqCst) {
        return call(usize::MAX);
    }
    let (name, path) = describe();
    match count(name, &path) {
        Some(Fault::Error(code)) => {
            // SAFETY: the pointer is to this thread's `errno`.
            unsafe { *libc::__errno_location() = code };
            return -1;
        }
        Some(Fault::Short) => return call(1),
        Some(Fault::Truncate) => drop(std::fs::File::create(path).unwrap()),
        // SAFETY: the signal ends the process.
        Some(Fault::Kill) => drop(unsafe { libc::raise(libc::SIGKILL) }),
        Some(Fault::NoDirectIo) | None => {}
    }
    call(usize::MAX)
}

fn path_of(fd: c_int) -> PathBuf {
    std::fs::read_link(format!("/proc/self/fd/{fd}")).unwrap_or_default()
}

/// # Safety
/// `path` ends in a NUL.
unsafe fn path_at(path: *const c_char) -> PathBuf {
    // SAFETY: passed on to the caller.
    unsafe { CStr::from_ptr(path) }.to_string_lossy().into_owned().into()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pread64(fd: c_int, bytes: *mut c_void, count: usize, offset: i64) -> isize {
    // SAFETY: the arguments are passed on to the system call that the C library would make.
    unsafe {
        let name = || {
            if libc::fcntl(fd, libc::F_GETFL) & libc::O_DIRECT == 0 {
                "pread"
            } else {
                "direct pread"
            }
        };
        intercept(
            || (name(), path_of(fd)),
            |most| libc::syscall(libc::SYS_pread64, fd, bytes, count.min(most), offset),
        ) as isize
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pwrite64(fd: c_int, bytes: *const c_void, count: usize, offset: i64) -> isize {
    // SAFETY: as for `pread64`.
    let call =
        |most| unsafe { libc::syscall(libc::SYS_pwrite64, fd, bytes, count.min(most), offset) };
    intercept(|| ("pwrite", path_of(fd)), call) as isize
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ftruncate64(fd: c_int, length: i64) -> c_int {
    // SAFETY: as for `pread64`.
    intercept(
        || ("ftruncate", path_of(fd)),
        |_| unsafe { libc::syscall(libc::SYS_ftruncate, fd, length) },
    ) as c_int
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fsync(fd: c_int) -> c_int {
    // SAFETY: as for `pread64`.
    intercept(|| ("fsync", path_of(fd)), |_| unsafe { libc::syscall(libc::SYS_fsync, fd) }) as c_int
}

#[unsafe(no_mangle)]
unsafe extern "C" fn linkat(
    from_folder: c_int,
    from: *const c_char,
    to_folder: c_int,
    to: *const c_char,
    flags: c_int,
) -> c_int {
    // SAFETY: as for `pread64`.
    unsafe {
        intercept(
            || ("link", path_at(to)),
            |_| libc::syscall(libc::SYS_linkat, from_folder, from, to_folder, to, flags),
        ) as c_int
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rename(from: *const c_char, to: *const c_char) -> c_int {
    let here = libc::AT_FDCWD;
    // SAFETY: as for `pread64`.
    unsafe {
        intercept(|| ("rename", path_at(to)), |_| libc::renameat(here, from, here, to).into())
            as c_int
    }
}
