//! The bugs that the checker finds, as it records them on a kernel's stack. `report.rs` puts them into words.

use std::ops::Range;

use super::stack::Calls;

/// A bug, and the item and the place at which it showed.
pub(super) struct Fault {
    pub(super) bug: Bug,
    pub(super) item: u32,
    pub(super) calls: Calls,
}

pub(super) enum Bug {
    OutOfBounds(Touched),
    WriteToConst(Touched),
    UninitialisedRead(Touched),
    /// The other item made an access to the same bytes, with no barrier since.
    Race {
        touched: Touched,
        other: Place,
        other_wrote: bool,
    },
    Misaligned {
        address: usize,
        alignment: usize,
    },
    Index {
        index: i128,
        array_type: String,
    },
    DivisionByZero,
    Shift {
        by: i128,
        bits: u32,
    },
    Assertion {
        condition: String,
        file: String,
        line: u32,
    },
    /// The item waits at a barrier that `other` does not reach. That item has finished, or waits at another barrier.
    Barrier {
        other: u32,
        waits_at: Option<Calls>,
    },
}

/// The bytes of an access, and whether it writes them.
#[derive(Clone)]
pub(super) struct Touched {
    pub(super) bytes: Range<usize>,
    pub(super) writes: bool,
}

/// An item, and where it is or was.
pub(super) struct Place {
    pub(super) item: u32,
    pub(super) calls: Calls,
}

impl Place {
    pub(super) fn with(self, bug: Bug) -> Box<Fault> {
        Box::new(Fault { bug, item: self.item, calls: self.calls })
    }
}
