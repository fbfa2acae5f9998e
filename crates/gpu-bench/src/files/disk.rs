//! Plain reads and writes with no GPU involved, and control of the page cache.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use anyhow::{Context, Result, ensure};
use memmap2::{MmapMut, MmapOptions};

use super::contest::{Contender, timed};

const PAGE: usize = 4 << 10;
const MIB: usize = 1 << 20;

/// Leaves only the first `cached` bytes of the file in the page cache, and returns whether they, and no others, are there.
pub fn cache_only(path: &Path, cached: usize) -> Result<bool> {
    read(path, cached, 16, MIB, usize::MAX)?;
    let file = File::open(path)?;
    // SAFETY: the descriptor is open, and advice changes no contents.
    unsafe { libc::posix_fadvise(file.as_raw_fd(), cached as _, 0, libc::POSIX_FADV_DONTNEED) };

    let mapping = MmapOptions::new().map_raw_read_only(&file)?;
    let mut pages = vec![0_u8; mapping.len().div_ceil(PAGE)];
    // SAFETY: the mapping starts at a page, and the vector has a byte for each of its pages.
    let status =
        unsafe { libc::mincore(mapping.as_mut_ptr().cast(), mapping.len(), pages.as_mut_ptr()) };
    ensure!(status == 0, "mincore failed: {}", std::io::Error::last_os_error());
    let is_wrong = |&(index, page): &(usize, &u8)| (page & 1 != 0) != (index < cached / PAGE);
    Ok(pages.iter().enumerate().filter(is_wrong).count() < pages.len() / 100)
}

/// Returns the bytes that all processes have read from disks so far.
pub fn bytes_read() -> Result<usize> {
    let counters = std::fs::read_to_string("/proc/vmstat")?;
    let kib = counters.lines().find_map(|line| line.strip_prefix("pgpgin "));
    Ok(kib.context("/proc/vmstat has no pgpgin")?.parse::<usize>()? << 10)
}

/// Reads `bytes` of the file into buffers that are thrown away. It uses direct I/O from byte `direct_from` on.
fn read(path: &Path, bytes: usize, threads: usize, step: usize, direct_from: usize) -> Result<()> {
    let plain = File::open(path)?;
    let direct = File::options().read(true).custom_flags(libc::O_DIRECT).open(path)?;
    in_steps(bytes / step * step, threads, step, |offset, buffer| {
        let file = if offset < direct_from { &plain } else { &direct };
        Ok(file.read_exact_at(buffer, offset as u64)?)
    })
}

/// Plain reads of a file whose first `cached` bytes are in the page cache.
pub fn readers(path: &Path, bytes: usize, cached: usize) -> Vec<Contender<'_>> {
    let settings = [
        ("`O_DIRECT` where not cached, 16 threads of 4 MiB", 16, 4 * MIB, cached),
        ("`O_DIRECT` where not cached, 8 threads of 1 MiB", 8, MIB, cached),
        ("buffered, 16 threads of 4 MiB", 16, 4 * MIB, usize::MAX),
    ];
    let contender = |(setting, threads, step, direct_from)| {
        let run = move || Ok(timed(|| read(path, bytes, threads, step, direct_from))?.0);
        Contender::new("`pread`, with no GPU", setting, run)
    };
    settings.map(contender).into()
}

/// Plain writes of `bytes` to a new file.
pub fn writers<'a>(path: &'a Path, bytes: &'a [u8]) -> Vec<Contender<'a>> {
    let settings = [
        ("1 thread of 256 KiB", 1, MIB / 4),
        ("1 thread of 4 MiB", 1, 4 * MIB),
        ("4 threads of 4 MiB", 4, 4 * MIB),
    ];
    let contender = |(setting, threads, step): (_, _, usize)| {
        Contender::new("`pwrite`, with no GPU", setting, move || {
            let file = File::create_new(path)?;
            let write = |offset: usize, _: &mut [u8]| {
                Ok(file
                    .write_all_at(&bytes[offset..bytes.len().min(offset + step)], offset as u64)?)
            };
            Ok(timed(|| in_steps(bytes.len(), threads, step, write))?.0)
        })
    };
    settings.map(contender).into()
}

/// Shares the offsets below `bytes` among threads, each of which has an aligned buffer of one step.
fn in_steps(
    bytes: usize,
    threads: usize,
    step: usize,
    work: impl Fn(usize, &mut [u8]) -> Result<()> + Sync,
) -> Result<()> {
    let next = AtomicUsize::new(0);
    let take_steps = || {
        let mut buffer = MmapMut::map_anon(step)?;
        let offsets = std::iter::repeat_with(|| next.fetch_add(step, Relaxed));
        offsets
            .take_while(|&offset| offset < bytes)
            .try_for_each(|offset| work(offset, &mut buffer))
    };
    thread::scope(|scope| {
        let running: Vec<_> = (0..threads).map(|_| scope.spawn(take_steps)).collect();
        running.into_iter().try_for_each(|thread| thread.join().expect("a thread panicked"))
    })
}
