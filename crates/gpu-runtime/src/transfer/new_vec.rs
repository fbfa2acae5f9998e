//! Preparing the new `Vec` that a download fills. Faulting its pages in can cost more than the copy.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use gpu_core::{Error, ErrorKind, Result};

use super::engine::TransferEngine;
use super::tuning::TUNING;
use crate::platform::process;

const PAGE: usize = 4 << 10;
const HUGE_PAGE: usize = 2 << 20;

/// An empty `Vec` with room for `len` elements. A large one asks the system for huge pages.
pub(crate) fn new_vec<T>(len: usize) -> Result<Vec<T>> {
    let mut elements = Vec::<T>::new();
    elements.try_reserve_exact(len).map_err(|_| {
        Error::new(
            ErrorKind::OutOfMemory,
            format!("the host has no memory for a Vec of {len} elements"),
        )
    })?;
    #[cfg(all(target_os = "linux", not(miri)))]
    {
        let start = elements.as_mut_ptr().cast::<u8>();
        let skipped = start.align_offset(HUGE_PAGE);
        let whole_pages = (len * size_of::<T>()).saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
        if whole_pages >= 2 * HUGE_PAGE {
            // SAFETY: the range lies within the vector, and this advice changes no contents.
            unsafe { libc::madvise(start.add(skipped).cast(), whole_pages, libc::MADV_HUGEPAGE) };
        }
    }
    Ok(elements)
}

impl TransferEngine {
    /// Faults in the pages of a new allocation, with each thread taking different huge pages. During the copy itself the
    /// threads work on adjacent stripes, so they would all wait for the same huge page.
    ///
    /// # Safety
    /// The bytes may be written, and nothing else uses them.
    pub(crate) unsafe fn fault_in(&self, start: *mut u8, bytes: usize) {
        let threads = (bytes / TUNING.min_page_fault_bytes_per_thread).min(self.device.threads);
        if threads < 2 || !process::is_running() {
            return;
        }
        let first = start.expose_provenance();
        let end = first + bytes;
        let next_huge_page = AtomicUsize::new(first / HUGE_PAGE);
        let touch_pages = || {
            let claim = || next_huge_page.fetch_add(1, Relaxed) * HUGE_PAGE;
            for huge_page in std::iter::repeat_with(claim).take_while(|&page| page < end) {
                for address in (huge_page.max(first)..end.min(huge_page + HUGE_PAGE)).step_by(PAGE)
                {
                    // SAFETY: the address is within the range, and only one thread claims each huge page.
                    unsafe {
                        std::ptr::with_exposed_provenance_mut::<u8>(address).write_volatile(0)
                    };
                }
            }
        };
        // SAFETY: the request is dropped at the end of this function.
        let workers = unsafe { self.workers.request(threads - 1, &touch_pages) };
        workers.call();
        touch_pages();
    }
}
