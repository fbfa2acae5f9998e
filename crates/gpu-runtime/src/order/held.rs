//! The modules and graphs that a stream keeps alive until the work that uses them has finished.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::Arc;

use smallvec::SmallVec;

/// How many of the latest entries are searched for a resource that is used again. An older one gets a second entry.
const SEARCHED: usize = 32;

pub(crate) type Resource = Arc<dyn Any + Send + Sync>;

/// An `Arc` of any type. The trait lets [`Held`] compare it without cloning it, since most launches repeat a module.
pub(crate) trait Hold {
    fn is(&self, resource: &Resource) -> bool;
    fn resource(&self) -> Resource;
}

impl<T: Any + Send + Sync> Hold for Arc<T> {
    fn is(&self, resource: &Resource) -> bool {
        std::ptr::addr_eq(Arc::as_ptr(self), Arc::as_ptr(resource))
    }

    fn resource(&self) -> Resource {
        self.clone()
    }
}

/// Resources, each with the number of the last operation that uses it, in the order of those numbers.
#[derive(Default)]
pub(super) struct Held(VecDeque<(u64, Resource)>);

impl Held {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    /// Holds `resource` until operation `seq`, which is the latest, has finished.
    #[inline]
    pub(super) fn add(&mut self, seq: u64, resource: &dyn Hold) {
        match self.0.back_mut() {
            Some((until, last)) if resource.is(last) => *until = seq,
            _ => self.move_to_back(seq, resource),
        }
    }

    /// Removes the resources that no operation after `finished` uses.
    pub(super) fn take_finished(&mut self, finished: u64) -> SmallVec<[(u64, Resource); 4]> {
        let count = self.0.partition_point(|(until, _)| *until <= finished);
        self.0.drain(..count).collect()
    }

    fn move_to_back(&mut self, seq: u64, resource: &dyn Hold) {
        let mut latest = (0..self.0.len()).rev().take(SEARCHED);
        let index = latest.find(|&index| resource.is(&self.0[index].1));
        let held = index.and_then(|index| self.0.remove(index));
        self.0.push_back((seq, held.map_or_else(|| resource.resource(), |(_, it)| it)));
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    struct Counted<'a>(Arc<u64>, &'a Cell<usize>);

    impl Hold for Counted<'_> {
        fn is(&self, resource: &Resource) -> bool {
            self.1.set(self.1.get() + 1);
            self.0.is(resource)
        }

        fn resource(&self) -> Resource {
            self.0.resource()
        }
    }

    #[test]
    fn adding_looks_at_few_entries_and_each_is_held_until_its_last_use() {
        let mut held = Held::default();
        let comparisons = Cell::new(0);
        let resources: Vec<_> = (1..=5000).map(|it| Counted(Arc::new(it), &comparisons)).collect();
        resources.iter().for_each(|it| held.add(*it.0, it));
        assert!(comparisons.get() <= 5000 * (SEARCHED + 1));
        held.add(5001, &resources[0]);
        held.add(5002, &resources[4990]);
        drop(held.take_finished(5000));
        let alive = resources.iter().filter(|it| Arc::strong_count(&it.0) > 1);
        assert_eq!(alive.map(|it| *it.0).collect::<Vec<_>>(), [1, 4991]);
    }
}
