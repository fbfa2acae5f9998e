//! Filling with a value of any size. Drivers can fill only with short patterns.

use gpu_core::{Properties, Result};

use super::engine::Transfers;
use super::tuning::TUNING;
use crate::memory::Extent;
use crate::order::Work;
use crate::platform::trace::Operation;

impl Transfers<'_> {
    /// Repeats `value` over `dst`, which must hold a whole number of them. If the driver cannot fill with the value, a
    /// seed of repeats is uploaded to the start of `dst`, and doubled on the device until `dst` is full.
    pub(crate) fn fill(self, dst: Extent<'_>, value: &[u8]) -> Result<()> {
        if let Some(pattern) = driver_pattern(&self.engine.driver.properties, dst, value) {
            let work = Work { accesses: &[dst.access(true)], ..Work::default() };
            let submitted = self.timeline.submit(work, |context, queue| {
                // SAFETY: the pattern suits the span, and the access keeps the block from reuse.
                let fill = || unsafe { context.fill(queue, dst.span(), pattern) };
                self.timeline.traced(context, || Operation::on_bytes("fill", dst.bytes), fill)
            });
            return submitted.map(drop);
        }
        dst.check_available(true)?;
        let seed = value.repeat((TUNING.max_fill_seed_bytes.min(dst.bytes) / value.len()).max(1));
        self.upload(dst.part(0, seed.len()), &seed)?;
        doublings(dst, seed.len()).try_for_each(|(to, from)| self.copy_on_device(to, from))
    }
}

/// The pattern with which the driver can fill `dst` with `value`, if there is one.
pub(crate) fn driver_pattern<'a>(
    device: &Properties,
    dst: Extent<'_>,
    value: &'a [u8],
) -> Option<&'a [u8]> {
    // Not every driver can fill pinned or mapped memory.
    shortest_pattern(value, dst.span().offset, device.max_fill_pattern)
        .filter(|_| !dst.is_in_host_ram())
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

/// The shortest prefix that `value` is a repetition of. Its length must be a power of two that divides `offset`, and at
/// most `longest`.
fn shortest_pattern(value: &[u8], offset: usize, longest: usize) -> Option<&[u8]> {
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
        assert_eq!(shortest_pattern(&[0; 12], 3, 4), Some(&[0][..]));
        assert_eq!(shortest_pattern(&[1, 2, 1, 2, 1, 2], 2, 4), Some(&[1, 2][..]));
        assert_eq!(shortest_pattern(&[1, 2, 1, 2], 1, 4), None);
        assert_eq!(shortest_pattern(&[1, 2, 1], 0, 4), None);
        assert_eq!(shortest_pattern(&[1, 2, 3, 4, 5, 6, 7, 8], 0, 4), None);
    }
}
