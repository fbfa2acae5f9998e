//! Making a backend's calls fail on purpose, to test error paths.

mod context;

use std::collections::HashMap;
use std::sync::Arc;

use gpu_core::{Backend, Context, Error, ErrorKind, MemoryKind, Properties, Result};
use parking_lot::Mutex;

/// Counts the calls that reach a backend, and makes a chosen one fail. Clones share their counts and their plan.
///
/// A call is named as its method in the `gpu-core` crate is: `open`, `allocate`, `copy`, `fill`, `launch`, `compile`,
/// `wait_for_queue` and so on. One that fails has no effect, except that a wait still waits and a release still
/// releases.
///
/// ```
/// use gpu_runtime::{Device, ErrorKind, FaultInjector};
///
/// let faults = FaultInjector::new();
/// let stream = Device::builder().fault_injector(&faults).open()?.stream();
/// faults.fail("fill", 0, ErrorKind::Driver);
/// assert_eq!(stream.zeros::<u8>(1).unwrap_err().kind(), ErrorKind::Driver);
/// assert!(stream.zeros::<u8>(1).is_ok());
/// # Ok::<(), gpu_runtime::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct FaultInjector(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    calls: HashMap<&'static str, usize>,
    held: HashMap<MemoryKind, usize>,
    handles: usize,
    plan: Option<Plan>,
}

#[derive(Debug)]
struct Plan {
    /// `None` for any.
    method: Option<String>,
    passing: usize,
    kind: ErrorKind,
}

impl FaultInjector {
    /// One that fails nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Lets `passing` more calls of `method` through, and fails the next, once. It replaces any earlier plan.
    pub fn fail(&self, method: &str, passing: usize, kind: ErrorKind) {
        self.0.lock().plan = Some(Plan { method: Some(method.to_owned()), passing, kind });
    }

    /// As [`fail`](Self::fail), over calls of every method.
    pub fn fail_any(&self, passing: usize, kind: ErrorKind) {
        self.0.lock().plan = Some(Plan { method: None, passing, kind });
    }

    /// Drops the plan, and tells whether its failure was still to come.
    pub fn disarm(&self) -> bool {
        self.0.lock().plan.take().is_some()
    }

    /// How often `method` has been called.
    pub fn calls(&self, method: &str) -> usize {
        self.0.lock().calls.get(method).copied().unwrap_or(0)
    }

    /// How many calls there have been in all.
    pub fn all_calls(&self) -> usize {
        self.0.lock().calls.values().sum()
    }

    /// The bytes of `kind` that the backend has allocated and not freed.
    pub fn held(&self, kind: MemoryKind) -> usize {
        self.0.lock().held.get(&kind).copied().unwrap_or(0)
    }

    /// How many allocations, queues, events, modules, graphs and registrations the backend has not had back.
    pub fn live_handles(&self) -> usize {
        self.0.lock().handles
    }

    pub(crate) fn open(
        &self,
        backend: &dyn Backend,
        device: &Properties,
    ) -> Result<Arc<dyn Context>> {
        self.enter("open")?;
        Ok(Arc::new(context::Injected { inner: backend.open(device)?, faults: self.clone() }))
    }

    fn enter(&self, method: &'static str) -> Result<()> {
        let mut state = self.0.lock();
        *state.calls.entry(method).or_default() += 1;
        let is_due = |plan: &mut Plan| {
            plan.method.as_deref().is_none_or(|name| name == method)
                && plan.passing.checked_sub(1).map(|left| plan.passing = left).is_none()
        };
        match state.plan.take_if(is_due) {
            Some(Plan { kind, .. }) => {
                Err(Error::new(kind, "an injected fault").with_operation(method))
            }
            None => Ok(()),
        }
    }
}
