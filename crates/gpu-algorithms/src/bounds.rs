//! The range of a histogram or of uniform random numbers.

use std::ops::{Bound, RangeBounds};

use gpu_runtime::Result;

use crate::Number;
use crate::array::invalid;
use crate::number::Stored;

/// A range that is not empty. For floats, it is finite.
pub(crate) struct Bounds<T> {
    /// The least and the greatest number in the range.
    pub(crate) lowest: T,
    pub(crate) highest: T,
    /// For floats, the distance between the two ends as they were written.
    pub(crate) width: f64,
}

impl<T: Number> Bounds<T> {
    pub(crate) fn new(range: impl RangeBounds<T>) -> Result<Self> {
        let number = T::TYPE;
        // Returns the number that is written at one end, and the nearest one that is inside the range.
        let resolve = |bound: Bound<&T>, end_rank: u64, inwards: i64| match bound {
            Bound::Included(&end) => Some((end, end)),
            Bound::Unbounded => Some([T::with_bits(number.bits_at_rank(end_rank)); 2].into()),
            Bound::Excluded(&end) => {
                // The second step is for a float's two zeros, which are equal.
                let ranks =
                    [inwards, 2 * inwards].map(|it| number.rank(end.bits()).checked_add_signed(it));
                let ranks = ranks.into_iter().flatten().filter(|&it| it <= number.all_bits());
                let mut inside = ranks.map(|it| T::with_bits(number.bits_at_rank(it)));
                Some((end, inside.find(|&it| it != end)?))
            }
        };
        let refused = |why: &str| {
            let written = |bound: Bound<&T>| match bound {
                Bound::Included(end) | Bound::Excluded(end) => format!("{end:?}"),
                Bound::Unbounded => String::new(),
            };
            let dots = if matches!(range.end_bound(), Bound::Included(_)) { "..=" } else { ".." };
            invalid(format!(
                "the range {}{dots}{} {why}",
                written(range.start_bound()),
                written(range.end_bound())
            ))
        };
        let ends = resolve(range.start_bound(), 0, 1).zip(resolve(
            range.end_bound(),
            number.all_bits(),
            -1,
        ));
        let ((start, lowest), (end, highest)) = ends.ok_or_else(|| refused("is empty"))?;
        let width =
            end.float_value().zip(start.float_value()).map_or(0.0, |(end, start)| end - start);
        let is_finite =
            if number.bytes == 8 { width.is_finite() } else { (width as f32).is_finite() };
        if !is_finite {
            return Err(refused("has no finite width"));
        }
        if lowest > highest {
            return Err(refused("is empty"));
        }
        Ok(Self { lowest, highest, width })
    }

    /// Returns how many integers the range has.
    pub(crate) fn count(&self) -> u128 {
        let [lowest, highest] = [self.lowest, self.highest].map(|it| T::TYPE.rank(it.bits()));
        u128::from(highest - lowest) + 1
    }
}
