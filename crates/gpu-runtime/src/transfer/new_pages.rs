//! Preparing newly allocated memory that a download fills. Faulting its pages in can cost more than the copy.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use gpu_core::{Error, ErrorKind, Result};

use super::engine::TransferEngine;
use super::request::HostDeviceCopy;
use super::shape::Direction;
use super::tuning::TUNING;
use crate::platform::process;

const PAGE: usize = 4 << 10;
pub(super) const HUGE_PAGE: usize = 2 << 20;

/// An empty `Vec` with room for `len` elements. A large one asks the system for huge pages.
pub(crate) fn new_vec<T>(len: usize) -> Result<Vec<T>> {
    let mut elements = Vec::<T>::new();
    elements.try_reserve_exact(len).map_err(|_| {
        Error::new(
            ErrorKind::OutOfMemory,
            format!("the host has no memory for a Vec of {len} elements"),
        )
    })?;
    ask_for_huge_pages(elements.as_mut_ptr().cast(), len * size_of::<T>());
    Ok(elements)
}

#[cfg_attr(not(all(target_os = "linux", not(miri))), allow(unused_variables))]
pub(super) fn ask_for_huge_pages(start: *mut u8, bytes: usize) {
    #[cfg(all(target_os = "linux", not(miri)))]
    {
        let skipped = start.align_offset(HUGE_PAGE);
        let whole_pages = bytes.saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
        if whole_pages >= 2 * HUGE_PAGE {
            // SAFETY: this advice changes no contents.
            unsafe {
                libc::madvise(start.wrapping_add(skipped).cast(), whole_pages, libc::MADV_HUGEPAGE)
            };
        }
    }
}

/// Whether the page at `address` is mapped, and is known not to be in RAM.
#[cfg_attr(not(all(target_os = "linux", not(miri))), allow(unused_variables))]
fn is_absent(address: *mut u8) -> bool {
    #[cfg(all(target_os = "linux", not(miri)))]
    {
        let page = address.map_addr(|address| address / PAGE * PAGE);
        let mut state = 0;
        // SAFETY: the call checks the address, and writes one byte for one page.
        unsafe { libc::mincore(page.cast(), 1, &mut state) == 0 && state & 1 == 0 }
    }
    #[cfg(not(all(target_os = "linux", not(miri))))]
    false
}

impl TransferEngine {
    /// Treats the destination of a download like a new `Vec`, if it is large and has never been written.
    ///
    /// # Safety
    /// As for `Transfers::copy`.
    #[inline(never)]
    pub(super) unsafe fn prepare_destination(&self, copy: &HostDeviceCopy<'_>) {
        let bytes = copy.size.bytes();
        let is_new = copy.direction == Direction::Download
            && copy.size.is_one_row()
            && bytes >= TUNING.min_new_destination_bytes
            && is_absent(copy.host.wrapping_add(bytes / 2));
        if is_new {
            ask_for_huge_pages(copy.host, bytes);
            // SAFETY: the download may write every byte, and is about to.
            unsafe { self.fault_in(copy.host, bytes) };
        }
    }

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
