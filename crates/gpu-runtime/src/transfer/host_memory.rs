//! The CPU's side of a staged copy.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use gpu_core::{Error, ErrorKind, Result};

use super::Transfers;

const HUGE_PAGE: usize = 2 << 20;

/// # Safety
/// As for `std::ptr::copy_nonoverlapping`, and the source is initialised.
#[inline]
pub(super) unsafe fn copy(dst: *mut u8, src: *const u8, bytes: usize, past_the_cache: bool) {
    // SAFETY: passed on to the caller; the processor has the instructions.
    unsafe {
        match past_the_cache {
            #[cfg(all(target_arch = "x86_64", not(miri)))]
            true if is_x86_feature_detected!("avx") => {
                stream_avx(dst, std::slice::from_raw_parts(src, bytes))
            }
            _ => dst.copy_from_nonoverlapping(src, bytes),
        }
    }
}

/// # Safety
/// As for `copy`, on a processor with AVX.
#[cfg(all(target_arch = "x86_64", not(miri)))]
#[target_feature(enable = "avx")]
unsafe fn stream_avx(dst: *mut u8, src: &[u8]) {
    use std::arch::x86_64::{
        _MM_HINT_T1, _mm_prefetch, _mm_sfence, _mm256_loadu_si256, _mm256_stream_si256,
    };
    const LINE: usize = 64;
    /// The processor's own prefetching stops at the end of each page.
    const AHEAD: usize = 4096;

    let head = dst.align_offset(LINE).min(src.len());
    let tail = head + (src.len() - head) / LINE * LINE;
    // SAFETY: the three parts tile the range, and the stores of the middle one are aligned. The fence
    // makes them visible before anything else touches the memory.
    unsafe {
        dst.copy_from_nonoverlapping(src.as_ptr(), head);
        for at in (head..tail).step_by(LINE) {
            _mm_prefetch::<_MM_HINT_T1>(src.as_ptr().wrapping_add(at + AHEAD).cast());
            let halves =
                [at, at + LINE / 2].map(|at| (at, _mm256_loadu_si256(src.as_ptr().add(at).cast())));
            for (at, half) in halves {
                _mm256_stream_si256(dst.add(at).cast(), half);
            }
        }
        _mm_sfence();
        dst.add(tail).copy_from_nonoverlapping(src.as_ptr().add(tail), src.len() - tail);
    }
}

/// An empty `Vec` with room for `len` elements. A large one asks for huge pages, since faulting in small
/// ones costs more than the copy that fills them.
pub(crate) fn fresh_vec<T>(len: usize) -> Result<Vec<T>> {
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

impl Transfers {
    /// Has the system supply a new allocation's pages, from several threads. Those of a copy work side by side, so
    /// they would all wait for the same huge page.
    ///
    /// # Safety
    /// The bytes may be written, and nothing else uses them.
    pub(crate) unsafe fn fault_in(&self, start: *mut u8, bytes: usize) {
        let threads = (bytes / HUGE_PAGE / 2).min(self.threads);
        if threads < 2 || !crate::process::is_running() {
            return;
        }
        let (first, end) = (start.expose_provenance(), start.addr() + bytes);
        let next = AtomicUsize::new(first / HUGE_PAGE);
        let touch = || {
            let pages = std::iter::repeat_with(|| next.fetch_add(1, Relaxed) * HUGE_PAGE)
                .take_while(|&page| page < end);
            for address in
                pages.flat_map(|page| (page.max(first)..end.min(page + HUGE_PAGE)).step_by(4096))
            {
                // SAFETY: the address is within the range, and each huge page is claimed by one thread.
                unsafe { std::ptr::with_exposed_provenance_mut::<u8>(address).write_volatile(0) };
            }
        };
        self.crew.with_helpers(threads - 1, &touch, |helpers| {
            helpers.invite();
            touch();
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_past_the_cache_is_exact_at_any_alignment() {
        let src: Vec<u8> = (1..=255).cycle().take(400).collect();
        for (offset, len) in
            (0..70).flat_map(|offset| [0, 1, 63, 64, 65, 300].map(|len| (offset, len)))
        {
            let (mut dst, mut expected) = (vec![0; 400], vec![0; 400]);
            expected[offset..offset + len].copy_from_slice(&src[3..3 + len]);
            // SAFETY: the range is inside `dst`.
            unsafe { copy(dst.as_mut_ptr().add(offset), src[3..].as_ptr(), len, true) };
            assert_eq!(dst, expected);
        }
    }
}
