//! Size classes. There are sixteen between one power of two and the next, so a block that serves any request of its
//! class wastes at most a sixteenth.

use gpu_core::Memory;

const UNIT: usize = Memory::ALIGNMENT;
const STEP_BITS: u32 = 4;
/// A larger block has no class: rounding it would waste too much, and it is too rare to need a free list.
const LARGEST: usize = 256 << 20;
/// The number of classes from one size to twice that size.
pub(super) const IN_A_DOUBLING: usize = 1 << STEP_BITS;
pub(super) const COUNT: usize = ((LARGEST / UNIT).ilog2() - STEP_BITS + 1) as usize * IN_A_DOUBLING;
/// A block of up to this size is *small*, and is rounded up to the size of its class.
const LARGEST_SMALL: usize = 512 << 10;
/// The first class of large blocks.
pub(super) const FIRST_LARGE: usize = of(LARGEST_SMALL + 1).unwrap().0;

/// Large blocks hold most of a program's memory, so they are not rounded, and are placed with more care.
#[inline]
pub(super) fn is_large(bytes: usize) -> bool {
    bytes > LARGEST_SMALL
}

/// Returns the class of a request, and the largest size in that class. `bytes` must not be zero.
#[inline]
pub(super) const fn of(bytes: usize) -> Option<(usize, usize)> {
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
