//! The adaptor that lists the live buffers and their call sites.

use std::collections::BTreeMap;
use std::fmt;

use parking_lot::Mutex;

use super::{Adaptor, Request};

/// Lists the buffers that have not been dropped. Its `Display` prints a line for each, with the size and the call site.
///
/// ```
/// use std::sync::Arc;
/// use gpu_runtime::{Device, adaptors::LeakTracker};
///
/// let leaks = Arc::new(LeakTracker::default());
/// let stream = Device::builder().adaptor(leaks.clone()).open()?.stream();
///
/// let buffer = stream.alloc::<u8>(64)?;
/// assert!(leaks.to_string().starts_with("64 bytes of Device memory, allocated at "));
/// drop(buffer);
/// assert!(leaks.live().is_empty());
/// # Ok::<(), gpu_runtime::Error>(())
/// ```
#[doc(alias("tracking_resource_adaptor"))]
#[derive(Debug, Default)]
pub struct LeakTracker(Mutex<BTreeMap<u64, Request>>);

impl LeakTracker {
    /// Returns the requests of the buffers that have not been dropped, oldest first.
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
