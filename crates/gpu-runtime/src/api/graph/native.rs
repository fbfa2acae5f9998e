//! The driver's own graphs.

use std::sync::Arc;

use gpu_core::GraphHandle;

use crate::driver::Driver;

/// A graph of the driver's, which is released on drop. Each replay keeps it alive until it has finished. A driver's
/// graph is not thread-safe, so it is used only under the lock of the `Graph` that it belongs to.
pub(super) struct NativeGraph {
    driver: Arc<Driver>,
    pub(super) handle: GraphHandle,
}

impl NativeGraph {
    /// # Safety
    /// `driver` has just made the graph, and nothing else releases it.
    pub(super) unsafe fn new(driver: &Arc<Driver>, handle: GraphHandle) -> Arc<Self> {
        Arc::new(Self { driver: driver.clone(), handle })
    }
}

impl Drop for NativeGraph {
    fn drop(&mut self) {
        // SAFETY: every replay kept this value alive until it had finished.
        self.driver.release(|context| unsafe { context.release_graph(self.handle) });
    }
}
