//! The record of who has accessed each byte of a shared array, which shows races and reads of unwritten memory.
//!
//! Two accesses by different items race if no barrier lies between them, one of them writes, and one is not atomic.
//! Items may all write the same value, as when they set a flag. A hook runs before its write, so such a write is
//! judged once its item has stopped.

use std::ops::Range;
use std::ptr::with_exposed_provenance;

use super::checker::Access;
use super::fault::{Bug, Fault, Place, Touched};

/// A shared array, and its record for the running group.
pub(super) struct Shadow {
    pub(super) range: Range<usize>,
    /// One for each byte. It is empty until the group uses the array.
    bytes: Vec<Byte>,
}

/// One item's access.
#[derive(Clone, Copy)]
pub(super) struct Touch {
    /// The number of barriers before it.
    pub(super) barriers: u32,
    pub(super) item: u16,
    pub(super) is_atomic: bool,
    /// Its innermost return addresses, as offsets in the library. The second is for an access in the prelude.
    pub(super) calls: [u32; 2],
}

#[derive(Clone, Default)]
struct Byte {
    writes: Touches,
    reads: Touches,
}

/// The latest access, and the latest by any other item.
#[derive(Clone, Default)]
struct Touches([Option<Touch>; 2]);

/// A write over another item's, which is a race unless it leaves the byte as it was.
pub(super) struct Overwrite {
    address: usize,
    old_value: u8,
    written: Range<usize>,
    touch: Touch,
    other: Touch,
}

impl Shadow {
    pub(super) fn new(range: Range<usize>) -> Self {
        Self { range, bytes: Vec::new() }
    }

    pub(super) fn start_group(&mut self) {
        self.bytes.clear();
    }

    /// Records an access to `bytes`, which lie within the array. It adds to `overwrites`.
    ///
    /// # Safety
    /// The array can be read.
    pub(super) unsafe fn access(
        &mut self,
        access: Access,
        bytes: Range<usize>,
        touch: Touch,
        overwrites: &mut Vec<Overwrite>,
    ) -> Result<(), Box<Fault>> {
        self.bytes.resize(self.range.len(), Byte::default());
        let records = &mut self.bytes[bytes.start - self.range.start..][..bytes.len()];
        let touched = || Touched { bytes: bytes.clone(), writes: access.writes() };
        // A copy of a struct also reads its padding, so one written byte is enough.
        if access.reads() && records.iter().all(|byte| byte.writes.0[0].is_none()) {
            return Err(touch.place().with(Bug::UninitialisedRead(touched())));
        }
        let race = |other: Touch, other_wrote: bool| {
            touch.place().with(Bug::Race { touched: touched(), other: other.place(), other_wrote })
        };
        for (address, byte) in bytes.clone().zip(records) {
            let reader = || byte.reads.racing_with(touch).filter(|_| access.writes());
            match byte.writes.racing_with(touch) {
                // Whether this item's own write was a race has been judged, or will be.
                Some(_) if access == Access::Read && byte.writes.latest_is_plain_and_by(touch) => {}
                Some(other) if access == Access::Write && !other.is_atomic => {
                    // SAFETY: passed on to the caller.
                    let old_value = unsafe { *with_exposed_provenance(address) };
                    // A second write by the same item would find its own value.
                    if !byte.writes.latest_is_plain_and_by(touch) {
                        let written = bytes.clone();
                        overwrites.push(Overwrite { address, old_value, written, touch, other });
                    }
                }
                Some(other) => return Err(race(other, true)),
                None => reader().map_or(Ok(()), |other| Err(race(other, false)))?,
            }
            if access.writes() { byte.writes.add(touch) } else { byte.reads.add(touch) }
        }
        Ok(())
    }
}

impl Overwrite {
    /// # Safety
    /// The array can be read.
    pub(super) unsafe fn judge(self) -> Result<(), Box<Fault>> {
        // SAFETY: passed on to the caller.
        if unsafe { *with_exposed_provenance::<u8>(self.address) } == self.old_value {
            return Ok(());
        }
        let touched = Touched { bytes: self.written, writes: true };
        let other = self.other.place();
        Err(self.touch.place().with(Bug::Race { touched, other, other_wrote: true }))
    }
}

impl Touch {
    fn place(self) -> Place {
        Place {
            item: self.item.into(),
            calls: self.calls.map(|it| it as usize).into_iter().collect(),
        }
    }
}

impl Touches {
    #[inline]
    fn racing_with(&self, touch: Touch) -> Option<Touch> {
        let races = |earlier: &Touch| {
            earlier.barriers == touch.barriers
                && earlier.item != touch.item
                && !(earlier.is_atomic && touch.is_atomic)
        };
        self.0[0].filter(races).or(self.0[1].filter(races))
    }

    /// Whether the latest is by the same item, since the same barrier, and is not atomic.
    #[inline]
    fn latest_is_plain_and_by(&self, touch: Touch) -> bool {
        self.0[0].is_some_and(|latest| {
            latest.item == touch.item && latest.barriers == touch.barriers && !latest.is_atomic
        })
    }

    #[inline]
    fn add(&mut self, touch: Touch) {
        match self.0[0] {
            // The item's plain access would race with more than its atomic one.
            Some(_) if touch.is_atomic && self.latest_is_plain_and_by(touch) => {}
            Some(latest) if latest.item == touch.item => self.0[0] = Some(touch),
            latest => self.0 = [Some(touch), latest],
        }
    }
}
