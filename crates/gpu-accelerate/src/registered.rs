//! The host ranges that the program has registered. The driver can be asked only about one address at a time, so it
//! cannot show that a copy has such a range in its middle.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::driver::{self, Memory};
use crate::process_lock::ProcessLock;
use crate::report::Reason;

static STARTS: ProcessLock<BTreeSet<usize>> = ProcessLock::new(BTreeSet::new());

pub(crate) fn add(start: usize) {
    if let Some(mut starts) = STARTS.lock() {
        starts.insert(start);
    }
}

pub(crate) fn remove(start: usize) {
    if let Some(mut starts) = STARTS.lock() {
        starts.remove(&start);
    }
}

/// Whether a registered range starts within `range`.
pub(crate) fn any_starts_in(range: Range<usize>) -> Result<bool, Reason> {
    let starts: Vec<usize> = STARTS.lock().ok_or(Reason::Refused)?.range(range).copied().collect();
    // The end of a context unregisters its ranges with no call, so the driver has the last word.
    starts
        .into_iter()
        .try_fold(false, |any, start| Ok(any || driver::memory_at(start)? != Memory::Unknown))
}
