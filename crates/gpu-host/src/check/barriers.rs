//! Checking that all the items of a group reach the same barriers.

use super::fault::{Bug, Fault, Place};

#[derive(Default)]
pub(super) struct Barriers {
    items: u32,
    /// The number of barriers that have opened.
    opened: u32,
    /// The first item that waits at the next barrier, and how many do.
    first: Option<Place>,
    waiting: u32,
    /// The first item that has finished.
    finished: Option<u32>,
}

impl Barriers {
    pub(super) fn new(items: u32) -> Self {
        Self { items, ..Self::default() }
    }

    /// Two accesses have a barrier between them if this number differs.
    pub(super) fn opened(&self) -> u32 {
        self.opened
    }

    pub(super) fn arrive(&mut self, place: Place) -> Result<(), Box<Fault>> {
        if let Some(other) = self.finished {
            return Err(place.with(Bug::Barrier { other, waits_at: None }));
        }
        match &self.first {
            None => self.first = Some(place),
            Some(first) if first.calls == place.calls => {}
            Some(first) => {
                let waits_at = Some(first.calls.clone());
                return Err(place.with(Bug::Barrier { other: first.item, waits_at }));
            }
        }
        self.waiting += 1;
        if self.waiting == self.items {
            *self = Self { opened: self.opened.wrapping_add(1), ..Self::new(self.items) };
        }
        Ok(())
    }

    pub(super) fn finish(&mut self, item: u32) -> Result<(), Box<Fault>> {
        self.finished.get_or_insert(item);
        let stranded = |first: Place| Err(first.with(Bug::Barrier { other: item, waits_at: None }));
        self.first.take().map_or(Ok(()), stranded)
    }
}
