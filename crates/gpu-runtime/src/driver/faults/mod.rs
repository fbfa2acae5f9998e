//! Making a backend's calls fail on purpose, to test error paths.

mod context;

use std::collections::HashMap;
use std::sync::Arc;

use gpu_core::{Backend, Context, Error, ErrorKind, MemoryKind, Properties, Result};
use parking_lot::Mutex;

/// Counts the calls that reach a backend and makes a chosen one fail, to test error handling.
///
/// Attach it with [`DeviceBuilder::fault_injector`](crate::DeviceBuilder::fault_injector). Clones share their counts
/// and their scheduled failure.
///
/// A call is identified by the name of its method in the `gpu-core` crate: `open`, `allocate`, `copy`, `fill`,
/// `launch`, `compile`, `wait_for_queue` and so on. A call that is made to fail has no effect, except that a wait still
/// waits and a release still releases.
///
/// ```
/// use gpu_runtime::{Device, ErrorKind, FaultInjector};
///
/// let faults = FaultInjector::new();
/// let stream = Device::builder().fault_injector(&faults).open()?.stream();
/// faults.fail("fill", 0, ErrorKind::Driver);
/// assert_eq!(stream.zeros::<u8>(1).unwrap_err().kind(), ErrorKind::Driver);
/// assert!(stream.zeros::<u8>(1).is_ok());
/// assert_eq!(faults.calls("fill"), 2);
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

/// A scheduled failure.
#[derive(Debug)]
struct Plan {
    /// `None` matches every method.
    method: Option<String>,
    /// The number of matching calls that still succeed before the failure.
    passing: usize,
    kind: ErrorKind,
}

impl FaultInjector {
    /// Creates an injector with no failure scheduled.
    pub fn new() -> Self {
        Self::default()
    }

    /// Schedules one failure: the next `passing` calls of `method` go through, and the one after fails with `kind`.
    ///
    /// It replaces any failure that was scheduled before.
    pub fn fail(&self, method: &str, passing: usize, kind: ErrorKind) {
        self.0.lock().plan = Some(Plan { method: Some(method.to_owned()), passing, kind });
    }

    /// Schedules one failure as [`fail`](Self::fail) does, but counts the calls of every method.
    ///
    /// Raising `passing` from zero, until [`disarm`](Self::disarm) returns `true`, fails each backend call of an
    /// operation in turn.
    pub fn fail_any(&self, passing: usize, kind: ErrorKind) {
        self.0.lock().plan = Some(Plan { method: None, passing, kind });
    }

    /// Cancels the scheduled failure. Returns `true` if there was one that had not happened yet.
    pub fn disarm(&self) -> bool {
        self.0.lock().plan.take().is_some()
    }

    /// Returns the number of calls of `method` so far, including failed ones.
    pub fn calls(&self, method: &str) -> usize {
        self.0.lock().calls.get(method).copied().unwrap_or(0)
    }

    /// Returns the number of calls of all methods so far.
    pub fn all_calls(&self) -> usize {
        self.0.lock().calls.values().sum()
    }

    /// Returns the bytes of `kind` memory that the backend has allocated and not freed.
    pub fn held(&self, kind: MemoryKind) -> usize {
        self.0.lock().held.get(&kind).copied().unwrap_or(0)
    }

    /// Returns the number of allocations, queues, events, modules, graphs and registrations that the backend has
    /// created and not released.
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

    /// Counts a call of `method`, and returns the scheduled failure if it is due.
    fn enter(&self, method: &'static str) -> Result<()> {
        let mut state = self.0.lock();
        *state.calls.entry(method).or_default() += 1;
        let is_due = |plan: &mut Plan| {
            if plan.method.as_deref().is_some_and(|name| name != method) {
                return false;
            }
            let is_due = plan.passing == 0;
            plan.passing = plan.passing.saturating_sub(1);
            is_due
        };
        match state.plan.take_if(is_due) {
            Some(Plan { kind, .. }) => {
                Err(Error::new(kind, "an injected fault").with_operation(method))
            }
            None => Ok(()),
        }
    }
}
