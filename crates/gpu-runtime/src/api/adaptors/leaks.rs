//! The adaptor that knows which buffers are alive, and who asked for them.

use std::collections::BTreeMap;
use std::fmt;

use parking_lot::Mutex;

use super::{Adaptor, Request};

/// Lists live buffers. It prints as a line for each, with its size and its call site.
#[derive(Debug, Default)]
pub struct LeakTracker(Mutex<BTreeMap<u64, Request>>);

impl LeakTracker {
    /// The buffers that have not been dropped, oldest first.
    pub fn live(&self) -> Vec<Request> {
        self.0.lock().values().copied().collect()
    }
}

impl Adaptor for LeakTracker {
    fn allocated(&self, request: &Request) {
        self.0.lock().insert(request.id(), *request);
    }

    fn freed(&self, request: &Request) {
        self.0.lock().remove(&request.id());
    }
}

impl fmt::Display for LeakTracker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.live().iter().try_for_each(|it| {
            writeln!(
                f,
                "{} bytes of {:?} memory, allocated at {}",
                it.bytes(),
                it.kind(),
                it.call_site()
            )
        })
    }
}
