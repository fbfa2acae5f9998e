//! Copies within host memory.

/// Copies `bytes`. With `non_temporal`, the stores bypass the CPU's caches where the processor allows that.
///
/// # Safety
/// As for `std::ptr::copy_nonoverlapping`, and the source is initialised.
#[inline]
pub(super) unsafe fn copy(dst: *mut u8, src: *const u8, bytes: usize, non_temporal: bool) {
    // SAFETY: the caller vouches for the memory, and AVX is used only once it has been detected.
    unsafe {
        match non_temporal {
            #[cfg(all(target_arch = "x86_64", not(miri)))]
            true if is_x86_feature_detected!("avx") => {
                copy_non_temporal(dst, std::slice::from_raw_parts(src, bytes))
            }
            _ => dst.copy_from_nonoverlapping(src, bytes),
        }
    }
}

/// # Safety
/// As for `copy`, on a processor with AVX.
#[cfg(all(target_arch = "x86_64", not(miri)))]
#[target_feature(enable = "avx")]
unsafe fn copy_non_temporal(dst: *mut u8, src: &[u8]) {
    use std::arch::x86_64::{
        _MM_HINT_T1, _mm_prefetch, _mm_sfence, _mm256_loadu_si256, _mm256_stream_si256,
    };
    const LINE: usize = 64;
    /// How far ahead to prefetch. The processor's own prefetching stops at the end of each page.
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

/// Copies `rows` rows of `width` bytes. Each side is a start and a pitch.
///
/// # Safety
/// The rows of `src` may be read and those of `dst` written, and the two sides share no byte.
pub(super) unsafe fn copy_rows(
    dst: (*mut u8, usize),
    src: (*mut u8, usize),
    width: usize,
    rows: usize,
) {
    /// # Safety
    /// As for `copy_rows`.
    #[inline(always)]
    unsafe fn each(dst: (*mut u8, usize), src: (*mut u8, usize), width: usize, rows: usize) {
        // SAFETY: passed on to the caller.
        (0..rows).for_each(|row| unsafe {
            dst.0.add(row * dst.1).copy_from_nonoverlapping(src.0.add(row * src.1), width)
        });
    }
    // With a constant width, the compiler copies a row in one or two instructions instead of calling `memcpy`.
    macro_rules! by_width {
        ($($known:literal)*) => {
            // SAFETY: passed on to the caller.
            unsafe {
                match width {
                    $($known => each(dst, src, $known, rows),)*
                    _ => each(dst, src, width, rows),
                }
            }
        };
    }
    by_width!(1 2 3 4 6 8 12 16 24 32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_non_temporal_copy_is_exact_at_any_alignment() {
        let src: Vec<u8> = (1..=255).cycle().take(400).collect();
        for (offset, len) in
            (0..70).flat_map(|offset| [0, 1, 63, 64, 65, 300].map(|len| (offset, len)))
        {
            let mut dst = vec![0; 400];
            let mut expected = vec![0; 400];
            expected[offset..offset + len].copy_from_slice(&src[3..3 + len]);
            // SAFETY: the range is inside `dst`.
            unsafe { copy(dst.as_mut_ptr().add(offset), src[3..].as_ptr(), len, true) };
            assert_eq!(dst, expected);
        }
    }
}
