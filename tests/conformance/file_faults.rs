//! Loads and saves in which each system call fails in turn, or kills the process.

use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use gpu_runtime::safetensors::{Model, Saver, TensorView};
use gpu_runtime::{Buffer, Device, ErrorKind, Result, Stream};
use gpu_tests::{Case, Skip, Target, cases};

use crate::system_calls::{Fault, with_fault};
use crate::{MIB, noise, processes, refused};

const OLD: &[u8] = b"the old file";
/// Several slots, so that several threads and several calls are involved.
const LARGE: usize = 9 * MIB + 3;

pub const CASES: &[Case] = cases![
    any_call_of_a_save_may_fail_and_the_old_file_is_whole,
    any_read_of_a_load_may_fail_with_no_leak,
    any_driver_call_of_a_save_or_a_load_may_fail,
    a_killed_save_leaves_the_old_file_or_the_new,
    a_save_to_a_full_tmpfs_is_an_error,
    interrupted_and_short_calls_are_repeated,
    a_file_that_shrinks_during_a_read_is_an_error,
    a_file_that_is_not_cached_is_read_directly_and_then_cached,
];

/// A folder on the disk, and one on tmpfs, where a save goes through a mapping.
fn folders() -> Vec<tempfile::TempDir> {
    [tempfile::tempdir(), tempfile::tempdir_in("/dev/shm")].into_iter().flatten().collect()
}

fn save(stream: &Stream, data: &Buffer<u8>, path: &Path) -> Result<()> {
    let small = data.slice(..5)?;
    Saver::new()
        .tensor("large", TensorView::new(data, [data.len()])?)
        .tensor("small", TensorView::new(&small, [5])?)
        .save(stream, path)
}

fn assert_holds(stream: &Stream, path: &Path, data: &[u8]) {
    let tensors = Model::open(path).unwrap().load(stream).unwrap();
    assert!(stream.download(&tensors["large"].as_bytes()).unwrap() == data);
    assert_eq!(stream.download(&tensors["small"].as_bytes()).unwrap(), data[..5]);
}

/// The folder holds one file, and this process has nothing in it open or mapped.
#[track_caller]
fn assert_no_leak(folder: &Path) {
    assert_eq!(fs::read_dir(folder).unwrap().count(), 1);
    let mut open = fs::read_dir("/proc/self/fd").unwrap().flat_map(|fd| fs::read_link(fd?.path()));
    assert_eq!(open.find(|path| path.starts_with(folder)), None);
    assert!(!fs::read_to_string("/proc/self/maps").unwrap().contains(folder.to_str().unwrap()));
}

fn any_call_of_a_save_may_fail_and_the_old_file_is_whole(target: &Target) {
    let stream = target.open().stream();
    let data = noise(LARGE, 1);
    let buffer = stream.upload(&data).unwrap();
    for folder in folders() {
        let path = folder.path().join("model.safetensors");
        let mut failed_calls = Vec::new();
        for passing in 0.. {
            fs::write(&path, OLD).unwrap();
            let (outcome, calls) =
                with_fault(folder.path(), passing, Fault::Error(libc::ENOSPC), || {
                    save(&stream, &buffer, &path)
                });
            assert_no_leak(folder.path());
            if calls.len() <= passing {
                outcome.unwrap();
                break;
            }
            assert_eq!(outcome.as_ref().unwrap_err().code(), Some(libc::ENOSPC));
            refused(outcome, ErrorKind::Io, &[path.to_str().unwrap(), "No space left"]);
            // Only the sync of the folder comes after the rename.
            if !calls[..passing].contains(&"rename") {
                assert!(fs::read(&path).unwrap() == OLD, "{calls:?}");
            }
            failed_calls.push(calls[passing]);
        }
        assert_holds(&stream, &path, &data);
        for call in ["ftruncate", "pwrite", "fsync", "rename"] {
            assert!(failed_calls.contains(&call), "{failed_calls:?}");
        }
    }
}

fn any_read_of_a_load_may_fail_with_no_leak(target: &Target) {
    let device = target.open();
    let stream = device.stream();
    let data = noise(5 * MIB, 2);
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.safetensors");
    save(&stream, &stream.upload(&data).unwrap(), &path).unwrap();
    for passing in 0.. {
        let load = || Model::open(&path)?.load(&stream).map(drop);
        let (outcome, calls) = with_fault(folder.path(), passing, Fault::Error(libc::EIO), load);
        assert_no_leak(folder.path());
        assert_eq!(device.pool_stats().unwrap().used(), 0);
        if calls.len() <= passing {
            outcome.unwrap();
            assert!(passing > 4);
            break;
        }
        refused(outcome, ErrorKind::Io, &[path.to_str().unwrap(), "Input/output error"]);
    }
    assert_holds(&stream, &path, &data);
}

fn any_driver_call_of_a_save_or_a_load_may_fail(target: &Target) -> Result<(), Skip> {
    target.needs_speed()?;
    let (builder, faults) = target.probed();
    let device = builder.open().unwrap();
    let stream = device.stream();
    let data = noise(MIB + 3, 3);
    let buffer = stream.upload(&data).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.safetensors");
    let used = device.pool_stats().unwrap().used();
    for passing in 0.. {
        fs::write(&path, OLD).unwrap();
        faults.fail_any(passing, ErrorKind::Driver);
        let saved = save(&stream, &buffer, &path);
        let loaded = saved.clone().and_then(|()| Model::open(&path)?.load(&stream).map(drop));
        let unreached = faults.disarm();
        assert_no_leak(folder.path());
        assert_eq!(device.pool_stats().unwrap().used(), used);
        assert!(
            loaded
                .as_ref()
                .err()
                .is_none_or(|error| error.kind() == ErrorKind::Driver && !unreached)
        );
        match saved {
            Ok(()) => assert_holds(&stream, &path, &data),
            Err(_) => assert!(fs::read(&path).unwrap() == OLD),
        }
        if unreached {
            assert!(passing > 4);
            break;
        }
    }
    Ok(())
}

/// Saves to `MODEL`, and dies at the call after the first `PASSING`.
pub fn save_until_killed(selector: &str) {
    let stream = Device::open(selector).unwrap().stream();
    let buffer = stream.upload(&noise(LARGE, 4)).unwrap();
    let path = std::path::PathBuf::from(std::env::var_os("MODEL").unwrap());
    let passing = std::env::var("PASSING").unwrap().parse().unwrap();
    with_fault(path.parent().unwrap(), passing, Fault::Kill, || save(&stream, &buffer, &path))
        .0
        .unwrap();
}

/// The device plays no part in what is left on the disk, and opening a GPU in each child would take seconds.
fn a_killed_save_leaves_the_old_file_or_the_new(target: &Target) -> Result<(), Skip> {
    if target.name != "host" {
        return Err(Skip("it is the same on every device"));
    }
    let stream = target.open().stream();
    for folder in folders() {
        let path = folder.path().join("model.safetensors");
        fs::write(&path, OLD).unwrap();
        let mut kept_old = 0;
        for passing in 0.. {
            let mut child = processes::child(target, "save-until-killed");
            let status = child
                .env("MODEL", &path)
                .env("PASSING", passing.to_string())
                .output()
                .unwrap()
                .status;
            if fs::read(&path).unwrap() != OLD {
                assert_holds(&stream, &path, &noise(LARGE, 4));
                break;
            }
            assert_eq!(status.signal(), Some(libc::SIGKILL));
            kept_old += 1;
        }
        assert!(kept_old >= 5);
        // The temporary file has a name only between its last two calls.
        assert!(fs::read_dir(folder.path()).unwrap().count() <= 2);
    }
    Ok(())
}

/// Mounts a small tmpfs on `FOLDER`, where only this process sees it, and fills it with a save.
pub fn save_to_a_small_tmpfs(selector: &str) {
    let folder = std::path::PathBuf::from(std::env::var_os("FOLDER").unwrap());
    let name = std::ffi::CString::new(folder.to_str().unwrap()).unwrap();
    // SAFETY: the strings end in a NUL, and no other thread has started.
    let is_mounted = unsafe {
        let private = libc::MS_REC | libc::MS_PRIVATE;
        libc::unshare(libc::CLONE_NEWNS) == 0
            && libc::mount(c"".as_ptr(), c"/".as_ptr(), c"".as_ptr(), private, std::ptr::null())
                == 0
            && libc::mount(
                c"".as_ptr(),
                name.as_ptr(),
                c"tmpfs".as_ptr(),
                0,
                c"size=5m".as_ptr().cast(),
            ) == 0
    };
    if !is_mounted {
        return println!("cannot mount");
    }
    let stream = Device::open(selector).unwrap().stream();
    let path = folder.join("model.safetensors");
    fs::write(&path, OLD).unwrap();
    let data = noise(LARGE, 5);
    refused(
        save(&stream, &stream.upload(&data).unwrap(), &path),
        ErrorKind::Io,
        &["model.safetensors", "No space left"],
    );
    assert!(fs::read(&path).unwrap() == OLD);
    assert_no_leak(&folder);
    // The failed save has given its space back.
    save(&stream, &stream.upload(&data[..4 * MIB]).unwrap(), &path).unwrap();
    assert_holds(&stream, &path, &data[..4 * MIB]);
}

fn a_save_to_a_full_tmpfs_is_an_error(target: &Target) -> Result<(), Skip> {
    let folder = tempfile::tempdir().unwrap();
    let output =
        processes::child(target, "small-tmpfs").env("FOLDER", folder.path()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    if output.stdout == b"done\n" { Ok(()) } else { Err(Skip("this user may not mount a tmpfs")) }
}

fn interrupted_and_short_calls_are_repeated(target: &Target) {
    let stream = target.open().stream();
    let data = noise(2 * MIB, 6);
    let source = stream.upload(&data).unwrap();
    let folder = tempfile::tempdir().unwrap();
    for fault in [Fault::Error(libc::EINTR), Fault::Short] {
        let file = tempfile::tempfile_in(&folder).unwrap();
        let mut back = stream.zeros::<u8>(data.len()).unwrap();
        let (written, writes) =
            with_fault(folder.path(), 0, fault, || stream.write_file(&file, 0, &source));
        let (read, reads) =
            with_fault(folder.path(), 0, fault, || stream.read_file(&mut back, &file, 0));
        written.and(read).unwrap();
        assert!(writes.len() > 1 && reads.len() > 1 && stream.download(&back).unwrap() == data);
    }
}

fn a_file_that_shrinks_during_a_read_is_an_error(target: &Target) {
    let stream = target.open().stream();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("shrinking");
    for (len, passing) in [(100, 0), (LARGE, 0), (LARGE, 3)] {
        fs::write(&path, noise(len, 7)).unwrap();
        let file = File::open(&path).unwrap();
        let mut buffer = stream.alloc::<u8>(len).unwrap();
        let (outcome, _) = with_fault(folder.path(), passing, Fault::Truncate, || {
            stream.read_file(&mut buffer, &file, 0)
        });
        refused(outcome, ErrorKind::Io, &["shrinking", "cut short"]);
    }
}

fn a_file_that_is_not_cached_is_read_directly_and_then_cached(target: &Target) -> Result<(), Skip> {
    use std::os::fd::AsRawFd;
    target.only_on_request()?;
    target.needs_speed()?;
    if target.name == "staged" {
        return Err(Skip("the host always stages a file"));
    }
    let stream = target.open().stream();
    let data = noise(84 * MIB + 777, 8);
    let folder = tempfile::tempdir_in("/var/tmp").map_err(|_| Skip("there is no /var/tmp"))?;
    let path = folder.path().join("cold");
    fs::write(&path, &data).unwrap();
    let file = File::open(&path).unwrap();
    file.sync_all().unwrap();
    // SAFETY: the descriptor is open, and advice changes no contents.
    let evict = |start: usize| unsafe {
        libc::posix_fadvise(file.as_raw_fd(), start as _, 0, libc::POSIX_FADV_DONTNEED)
    };
    // Reads from an odd offset, with a fault in a direct read, and returns the number of direct reads.
    let read = |passing| {
        let mut buffer = stream.zeros::<u8>(data.len() - 1001).unwrap();
        let read = || stream.read_file(&mut buffer, &file, 1001);
        let (outcome, calls) = with_fault(folder.path(), passing, Fault::NoDirectIo, read);
        outcome.unwrap();
        assert!(stream.download(&buffer).unwrap() == data[1001..]);
        calls.iter().filter(|&&call| call == "direct pread").count()
    };

    assert_eq!(read(usize::MAX), 0, "a cached file");
    evict(0);
    let when_cold = read(usize::MAX);
    if when_cold == 0 {
        return Err(Skip("the file system has no direct I/O, or cannot say what is cached"));
    }
    assert_eq!(read(usize::MAX), 0, "the second read goes through the cache");
    evict(16 * MIB);
    assert!((1..when_cold).contains(&read(usize::MAX)), "a file that is cached in part");

    // A file that is cached in part is read out of order. These ranges have gaps, odd lengths and several slots each.
    let starts = (3..data.len()).step_by(11 * MIB + 13);
    let ranges: Vec<_> = starts.map(|start| start..data.len().min(start + 10 * MIB + 5)).collect();
    let mut buffers: Vec<_> =
        ranges.iter().map(|it| stream.zeros::<u8>(it.len()).unwrap()).collect();
    evict(16 * MIB);
    let views =
        buffers.iter_mut().zip(&ranges).map(|(it, range)| (it.as_view_mut(), range.start as u64));
    let read_ranges = || stream.read_file_ranges(&file, views);
    let (outcome, calls) = with_fault(folder.path(), usize::MAX, Fault::NoDirectIo, read_ranges);
    outcome.unwrap();
    assert!(calls.contains(&"direct pread"));
    for (buffer, range) in buffers.iter().zip(ranges) {
        assert!(stream.download(buffer).unwrap() == data[range]);
    }

    evict(0);
    assert!((1..when_cold).contains(&read(0)), "direct reads stop once one has failed");

    // Closing a second descriptor would release this lock.
    // SAFETY: the struct holds only integers, and both commands take a pointer to it.
    unsafe {
        let mut lock = libc::flock { l_type: libc::F_RDLCK as _, ..std::mem::zeroed() };
        assert_eq!(libc::fcntl(file.as_raw_fd(), libc::F_SETLK, &raw mut lock), 0);
        evict(0);
        read(usize::MAX);
        lock.l_type = libc::F_WRLCK as _;
        assert_eq!(libc::fcntl(file.as_raw_fd(), libc::F_OFD_GETLK, &raw mut lock), 0);
        assert_eq!(i32::from(lock.l_type), libc::F_RDLCK, "the lock is still held");
    }
    Ok(())
}
