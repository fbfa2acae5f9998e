//! Copies between a file and ordinary host memory. They use no device, so they also work in a forked child.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::thread;

use gpu_core::Result;

use crate::platform::file::NamedFile;
use crate::platform::process;
use crate::transfer::new_pages::{HUGE_PAGE, ask_for_huge_pages};
use crate::transfer::tuning::TUNING;

/// Fills each slice from its offset in `file`, on several threads. The calling thread passes the number of bytes read so
/// far to `on_progress`, whose error ends the copy.
pub(crate) fn read_to_host(
    file: NamedFile<'_>,
    ranges: Vec<(&mut [u8], u64)>,
    on_progress: &mut dyn FnMut(u64) -> Result<()>,
) -> Result<()> {
    let total: usize = ranges.iter().map(|(bytes, _)| bytes.len()).sum();
    let cpus = thread::available_parallelism().map_or(1, usize::from);
    let threads =
        (total / TUNING.min_page_fault_bytes_per_thread).min(TUNING.default_file_threads).min(cpus);

    let stripes = Mutex::new(ranges.into_iter().flat_map(cut_at_huge_pages));
    let next_stripe = || stripes.lock().unwrap_or_else(PoisonError::into_inner).next();
    let done = AtomicU64::new(0);
    let failure = OnceLock::new();
    let read_stripes = |after_each: &mut dyn FnMut() -> Result<()>| {
        while failure.get().is_none()
            && let Some((bytes, offset)) = next_stripe()
        {
            let outcome = file.read(bytes, offset).and_then(|()| {
                done.fetch_add(bytes.len() as u64, Relaxed);
                after_each()
            });
            if let Err(error) = outcome {
                failure.get_or_init(|| error);
            }
        }
    };
    thread::scope(|scope| {
        for _ in 1..threads {
            let helper = thread::Builder::new().name("gpu-read".into());
            // If a thread cannot be started, the others do its share.
            let _ = process::with_signals_blocked(|| {
                helper.spawn_scoped(scope, || read_stripes(&mut || Ok(())))
            });
        }
        read_stripes(&mut || on_progress(done.load(Relaxed)));
    });
    failure.into_inner().map_or_else(|| on_progress(total as u64), Err)
}

/// Writes each slice at its offset in `file`, and reports progress as [`read_to_host`] does. It uses one thread, because
/// a file system locks the file for each write.
pub(crate) fn write_from_host(
    file: NamedFile<'_>,
    ranges: &[(u64, &[u8])],
    on_progress: &mut dyn FnMut(u64) -> Result<()>,
) -> Result<()> {
    let stripe_bytes = TUNING.plain_write.max_stripe_bytes;
    let mut done = 0;
    for &(start, bytes) in ranges {
        for (stripe, offset) in bytes.chunks(stripe_bytes).zip((start..).step_by(stripe_bytes)) {
            file.write(stripe, offset)?;
            done += stripe.len() as u64;
            on_progress(done)?;
        }
    }
    Ok(())
}

/// Cuts a destination so that no two threads fault in the same huge page. In new memory, the faults cost more than the
/// read.
fn cut_at_huge_pages((bytes, offset): (&mut [u8], u64)) -> impl Iterator<Item = (&mut [u8], u64)> {
    ask_for_huge_pages(bytes.as_mut_ptr(), bytes.len());
    let head_bytes = (bytes.as_ptr().addr().wrapping_neg() % HUGE_PAGE).min(bytes.len());
    let (head, rest) = bytes.split_at_mut(head_bytes);
    let offsets = (offset + head_bytes as u64..).step_by(HUGE_PAGE);
    [(head, offset)].into_iter().chain(rest.chunks_mut(HUGE_PAGE).zip(offsets))
}
