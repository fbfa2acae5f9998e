//! A wrapper around any backend that counts its calls and can make one fail.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use gpu_core::*;

/// Clones share their counts.
#[derive(Clone)]
pub struct Probe {
    inner: Arc<dyn Backend>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    calls: HashMap<&'static str, usize>,
    held: HashMap<MemoryKind, usize>,
    fault: Option<(&'static str, usize, ErrorKind)>,
}

struct Probed {
    inner: Arc<dyn Context>,
    probe: Probe,
}

impl Probe {
    pub(crate) fn new(inner: Arc<dyn Backend>) -> Self {
        Self { inner, state: Arc::default() }
    }

    /// How often the contract's method of that name has been called.
    pub fn calls(&self, method: &str) -> usize {
        self.state().calls.get(method).copied().unwrap_or(0)
    }

    /// How many calls of any kind there have been.
    pub fn all_calls(&self) -> usize {
        self.state().calls.values().sum()
    }

    /// Bytes of `kind` that are allocated now.
    pub fn held(&self, kind: MemoryKind) -> usize {
        self.state().held.get(&kind).copied().unwrap_or(0)
    }

    /// Lets `passing` more calls of `method` through, and fails the next, once.
    pub fn fail(&self, method: &'static str, passing: usize, kind: ErrorKind) {
        let at = self.calls(method) + passing + 1;
        self.state().fault = Some((method, at, kind));
    }

    fn enter(&self, method: &'static str) -> Result<()> {
        let mut state = self.state();
        let count = *state.calls.entry(method).and_modify(|count| *count += 1).or_insert(1);
        match state.fault {
            Some((name, at, kind)) if (name, at) == (method, count) => {
                Err(Error::new(kind, "injected"))
            }
            _ => Ok(()),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder panics")
    }
}

impl Backend for Probe {
    fn name(&self) -> &'static str {
        self.inner.name()
    }

    fn discover(&self) -> Result<Inventory> {
        self.enter("discover").and_then(|()| self.inner.discover())
    }

    fn open(&self, device: &Properties) -> Result<Arc<dyn Context>> {
        Ok(Arc::new(Probed { inner: self.inner.open(device)?, probe: self.clone() }))
    }
}

macro_rules! pass_on {
    ($($($unsafe:ident)? [$name:ident]($($arg:ident: $type:ty),*) -> $output:ty;)*) => {$(
        $($unsafe)? fn $name(&self, $($arg: $type),*) -> Result<$output> {
            self.probe.enter(stringify!($name))?;
            // SAFETY: the caller's promises hold for the inner context too.
            $($unsafe)? { self.inner.$name($($arg),*) }
        }
    )*};
}

impl Context for Probed {
    pass_on! { [memory_info]() -> MemoryInfo; }
}

// SAFETY: every allocation is the inner context's.
unsafe impl Allocator for Probed {
    fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<Memory> {
        self.probe.enter("allocate")?;
        let memory = self.inner.allocate(kind, bytes)?;
        *self.probe.state().held.entry(kind).or_default() += memory.size();
        Ok(memory)
    }

    unsafe fn free(&self, memory: Memory) -> Result<()> {
        self.probe.enter("free")?;
        *self.probe.state().held.entry(memory.kind()).or_default() -= memory.size();
        // SAFETY: the caller's promises hold for the inner context too.
        unsafe { self.inner.free(memory) }
    }
}

// SAFETY: each call is the inner context's, or does nothing. No test fails a wait.
unsafe impl Queues for Probed {
    pass_on! {
        [create_queue](priority: Priority) -> QueueHandle;
        unsafe [release_queue](queue: QueueHandle) -> ();
        unsafe [copy](transfer: &Transfer<'_>) -> ();
        unsafe [fill](queue: QueueHandle, dst: Span<'_>, pattern: &[u8]) -> ();
        unsafe [launch](queue: QueueHandle, kernel: KernelHandle, shape: &Geometry, args: &[Argument<'_>]) -> ();
        unsafe [pause](queue: QueueHandle, arrived: Arrival) -> Resume;
        unsafe [wait_for_queue](queue: QueueHandle) -> ();
        unsafe [record_event](queue: QueueHandle, kind: EventKind) -> EventHandle;
        unsafe [order_after](queue: QueueHandle, event: EventHandle) -> ();
        unsafe [query_event](event: EventHandle) -> bool;
        unsafe [wait_for_event](event: EventHandle) -> ();
        unsafe [sleep_until_event](event: EventHandle) -> ();
        unsafe [build_graph](commands: &[Command<'_>]) -> GraphHandle;
        unsafe [launch_graph](queue: QueueHandle, graph: GraphHandle) -> ();
        unsafe [release_graph](graph: GraphHandle) -> ();
        unsafe [elapsed](start: EventHandle, end: EventHandle) -> Option<Duration>;
        unsafe [release_event](event: EventHandle) -> ();
    }
}

// SAFETY: each call is the inner context's, or does nothing.
unsafe impl Compiler for Probed {
    fn identity(&self) -> Option<String> {
        self.inner.identity()
    }

    pass_on! {
        [compile](source: &Source) -> Binary;
        unsafe [load](binary: &Binary) -> (ModuleHandle, Vec<LoadedKernel>);
        unsafe [global](module: ModuleHandle, name: &std::ffi::CStr) -> Memory;
        unsafe [unload](module: ModuleHandle) -> ();
    }
}

// SAFETY: each call is the inner context's, or does nothing.
unsafe impl Sharing for Probed {
    pass_on! {
        unsafe [map](span: Span<'_>, write: bool) -> ();
        unsafe [unmap](span: Span<'_>) -> ();
        unsafe [register](start: *mut u8, bytes: usize) -> Memory;
        unsafe [unregister](memory: Memory) -> ();
        unsafe [prefetch](queue: QueueHandle, span: Span<'_>, to: Location) -> ();
        unsafe [advise](span: Span<'_>, advice: Advice) -> ();
        [enable_peer](peer: &Properties) -> bool;
    }
}

// SAFETY: it gives no handles.
unsafe impl Interop for Probed {}
