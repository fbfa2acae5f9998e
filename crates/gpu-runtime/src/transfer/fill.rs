//! Filling with a value of any size, on drivers that take only a few.

use gpu_core::Result;

use super::Route;
use crate::buffer::Extent;
use crate::order::Work;

/// A pattern that the driver cannot take is uploaded up to this size, and then doubled on the device.
const SEED: usize = 64 << 10;

impl Route<'_> {
    /// `dst` holds a whole number of `value`s.
    pub(crate) fn fill(self, dst: Extent<'_>, value: &[u8]) -> Result<()> {
        let longest = self.transfers.driver.properties.max_fill_pattern;
        // Not every driver can fill host memory, and there the way below is the host's own copies.
        if let Some(pattern) =
            native_pattern(value, dst.span().offset, longest).filter(|_| !dst.is_in_host_ram())
        {
            let work = Work { accesses: &[dst.access(true)], ..Work::default() };
            // SAFETY: the pattern suits the span, and the access keeps the block from reuse.
            return self
                .timeline
                .submit(work, |context, queue| unsafe { context.fill(queue, dst.span(), pattern) })
                .map(drop);
        }
        dst.check_available(true)?;
        let seed = value.repeat((SEED.min(dst.bytes) / value.len()).max(1));
        self.upload(dst.part(0, seed.len()), &seed)?;
        doublings(dst, seed.len()).try_for_each(|(to, from)| self.copy_on_device(to, from))
    }
}

/// The copies, as destination and source, that repeat the first `filled` bytes of `dst` over the rest of it.
pub(crate) fn doublings(
    dst: Extent<'_>,
    filled: usize,
) -> impl Iterator<Item = (Extent<'_>, Extent<'_>)> {
    let starts = std::iter::successors(Some(filled), |done| done.checked_mul(2));
    starts.take_while(move |&done| done < dst.bytes).map(move |done| {
        let bytes = done.min(dst.bytes - done);
        (dst.part(done, bytes), dst.part(0, bytes))
    })
}

/// The shortest start of `value` that repeats to make it, if a driver can fill with it at `offset`.
pub(crate) fn native_pattern(value: &[u8], offset: usize, longest: usize) -> Option<&[u8]> {
    let lengths = (0..).map(|power| 1 << power).take_while(|&len| len <= longest.min(value.len()));
    lengths
        .filter(|&len| offset.is_multiple_of(len))
        .map(|len| &value[..len])
        .find(|pattern| value.chunks(pattern.len()).all(|part| part == *pattern))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_is_shortened_or_refused() {
        assert_eq!(native_pattern(&[0; 12], 3, 4), Some(&[0][..]));
        assert_eq!(native_pattern(&[1, 2, 1, 2, 1, 2], 2, 4), Some(&[1, 2][..]));
        assert_eq!(native_pattern(&[1, 2, 1, 2], 1, 4), None);
        assert_eq!(native_pattern(&[1, 2, 1], 0, 4), None);
        assert_eq!(native_pattern(&[1, 2, 3, 4, 5, 6, 7, 8], 0, 4), None);
    }
}
