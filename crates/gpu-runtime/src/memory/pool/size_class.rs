//! Size classes. There are sixteen between one power of two and the next, so rounding up wastes at most a sixteenth.

use gpu_core::Memory;

const UNIT: usize = Memory::ALIGNMENT;
const STEP_BITS: u32 = 4;
/// A larger block has no class: rounding it would waste too much, and it is too rare to need a free list.
const LARGEST: usize = 256 << 20;
/// The number of classes from one size to twice that size.
pub(super) const IN_A_DOUBLING: usize = 1 << STEP_BITS;
pub(super) const COUNT: usize = ((LARGEST / UNIT).ilog2() - STEP_BITS + 1) as usize * IN_A_DOUBLING;

/// Returns the class of a request, and the size of that class's blocks. `bytes` must not be zero.
#[inline]
pub(super) fn of(bytes: usize) -> Option<(usize, usize)> {
    if bytes > LARGEST {
        return None;
    }
    let last_unit = (bytes - 1) / UNIT;
    let shift = (last_unit | 1 << STEP_BITS).ilog2() - STEP_BITS;
    let step = last_unit >> shift;
    Some((((shift as usize) << STEP_BITS) + step, ((step + 1) << shift) * UNIT))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_class_fits_closely_and_has_one_size(bits in 1..=28u32, seed in any::<usize>()) {
            let bytes = seed % (1 << bits) + 1;
            let (class, size) = of(bytes).unwrap();
            prop_assert!(size >= bytes && size % UNIT == 0 && size - bytes < UNIT.max(bytes / 16 + 1));
            prop_assert_eq!(of(size), Some((class, size)).filter(|_| class < COUNT));
            prop_assert!(of(size + 1).is_none_or(|(next, _)| next == class + 1));
        }
    }
}
