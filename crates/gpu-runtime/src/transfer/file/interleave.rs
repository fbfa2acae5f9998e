//! The order in which a partly cached file is read. In file order, the disk would be idle during the cached parts.

use crate::transfer::device_side::Part;
use crate::transfer::host_side::{Fragment, overlaps};
use crate::transfer::tuning::TUNING;

const SLOT: usize = TUNING.slot_bytes;

/// Reorders the slots of a staged copy, so that the cached ones are spread evenly among the others. Each byte keeps its
/// offset within its slot, and so its alignment. `is_cached` takes an offset in the file.
pub(super) fn interleave(
    parts: &mut Vec<Part<'_>>,
    fragments: &mut Vec<Fragment<u64>>,
    is_cached: impl Fn(u64) -> bool,
) {
    let Some(last) = fragments.last().map(|fragment| (fragment.range().end - 1) / SLOT) else {
        return;
    };
    let bytes_of = |slot: usize| slot * SLOT..(slot + 1) * SLOT;
    let fragments_of = |slot| {
        overlaps(fragments, Fragment::range, bytes_of(slot)).map(|(fragment, range)| Fragment {
            offset: range.start,
            start: fragment.start + (range.start - fragment.offset) as u64,
            bytes: range.len(),
        })
    };
    // The last slot may be short, so it stays last.
    let (cached, uncached): (Vec<usize>, Vec<usize>) = (0..last)
        .partition(|&slot| fragments_of(slot).next().is_none_or(|first| is_cached(first.start)));
    if cached.is_empty() || uncached.is_empty() {
        return;
    }

    let mut new_parts = Vec::new();
    let mut new_fragments = Vec::new();
    for (position, slot) in merge_evenly(&uncached, &cached).chain([last]).enumerate() {
        let moved = |offset: usize| position * SLOT + offset % SLOT;
        let slot_parts = Part::cut_to(parts, bytes_of(slot));
        new_parts.extend(slot_parts.map(|it| Part { offset: moved(it.offset), ..it }));
        new_fragments
            .extend(fragments_of(slot).map(|it| Fragment { offset: moved(it.offset), ..it }));
    }
    (*parts, *fragments) = (new_parts, new_fragments);
}

/// Yields the items of both lists, each in its own order, at rates that use them up together. `a` goes first.
fn merge_evenly<'a>(a: &'a [usize], b: &'a [usize]) -> impl Iterator<Item = usize> + 'a {
    let share = |index: usize| (index as u64 * b.len() as u64 / a.len() as u64) as usize;
    a.iter().enumerate().flat_map(move |(index, &item)| {
        std::iter::once(item).chain(b[share(index)..share(index + 1)].iter().copied())
    })
}

#[cfg(test)]
mod tests {
    use super::merge_evenly;

    #[test]
    fn the_shorter_list_is_spread_through_the_longer() {
        let merged = |a: &[usize], b: &[usize]| merge_evenly(a, b).collect::<Vec<_>>();
        assert_eq!(merged(&[3, 4, 5], &[0, 1, 2]), [3, 0, 4, 1, 5, 2]);
        assert_eq!(merged(&[5, 6], &[0, 1, 2, 3, 4]), [5, 0, 1, 6, 2, 3, 4]);
        assert_eq!(merged(&[0, 1, 3, 4], &[2, 5]), [0, 1, 2, 3, 4, 5]);
    }
}
