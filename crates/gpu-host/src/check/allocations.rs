//! The memory that a checked device has handed out. A kernel may reach it through a pointer in a struct or a buffer.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::ops::Range;

use parking_lot::RwLock;

use super::isolated::Isolated;

/// Linux allows a process 65,530 mappings. Further allocations are ordinary ones, which it can merge.
const MAX_ISOLATED: usize = 16 << 10;

#[derive(Default)]
pub(crate) struct Allocations(RwLock<State>);

#[derive(Default)]
struct State {
    /// Each accessible range's end, by its start.
    ranges: BTreeMap<usize, usize>,
    /// Each isolated allocation, with its aliases, by its address.
    isolated: HashMap<usize, (Isolated, HashMap<usize, Isolated>)>,
}

impl Allocations {
    /// Allocates memory far from any other, and returns its address. It returns `None` if there are too many such.
    pub(crate) fn isolate(&self, bytes: usize) -> io::Result<Option<usize>> {
        let mut state = self.0.write();
        if state.ranges.len() >= MAX_ISOLATED {
            return Ok(None);
        }
        let mapping = Isolated::new(bytes)?;
        let address = mapping.address();
        state.isolated.insert(address, (mapping, HashMap::new()));
        Ok(Some(address))
    }

    pub(crate) fn add(&self, start: usize, bytes: usize) {
        self.0.write().ranges.insert(start, start + bytes);
    }

    /// Removes the ranges that start within the `bytes` at `start`. If that is an isolated allocation, it is unmapped.
    pub(crate) fn remove(&self, start: usize, bytes: usize) {
        let State { ranges, isolated } = &mut *self.0.write();
        ranges.extract_if(start..start + bytes, |_, _| true).for_each(drop);
        for alias in isolated.remove(&start).into_iter().flat_map(|(_, it)| it.into_values()) {
            ranges.remove(&alias.address());
        }
    }

    /// Returns the address of an isolated allocation's alias for the views that start at `view`. An alias lives as long
    /// as the allocation, because a kernel may store a pointer into it.
    pub(super) fn alias(&self, allocation: &Range<usize>, view: usize) -> Option<usize> {
        let State { ranges, isolated } = &mut *self.0.write();
        let is_whole = ranges.get(&allocation.start) == Some(&allocation.end);
        let (mapping, aliases) = isolated.get_mut(&allocation.start).filter(|_| is_whole)?;
        if !aliases.contains_key(&view) && ranges.len() < MAX_ISOLATED {
            let alias = mapping.alias().ok()?;
            ranges.insert(alias.address(), alias.address() + allocation.len());
            aliases.insert(view, alias);
        }
        aliases.get(&view).map(Isolated::address)
    }

    /// Returns the range that holds `address`, joined with those that follow it with no gap, as a buffer's pages do.
    pub(super) fn around(&self, address: usize) -> Option<Range<usize>> {
        let ranges = &self.0.read().ranges;
        let (&start, _) =
            ranges.range(..=address).next_back().filter(|(_, end)| address < **end)?;
        let ends = std::iter::successors(Some(start), |end| ranges.get(end).copied());
        ends.last().map(|end| start..end)
    }
}
