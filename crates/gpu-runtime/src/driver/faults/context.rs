//! The wrapper through which a fault injector sees every call.

// A provided method that was not passed on would hide the backend's own, with no error.
#![deny(clippy::missing_trait_methods)]

use std::ffi::CStr;
use std::sync::Arc;
use std::time::Duration;

use gpu_core::*;

use super::FaultInjector;

pub(super) struct Injected {
    pub(super) inner: Arc<dyn Context>,
    pub(super) faults: FaultInjector,
}

impl Injected {
    fn failing<T>(&self, method: &'static str, call: impl FnOnce() -> Result<T>) -> Result<T> {
        self.faults.enter(method).and_then(|()| call())
    }

    fn making<T>(&self, method: &'static str, call: impl FnOnce() -> Result<T>) -> Result<T> {
        self.failing(method, call).inspect(|_| self.faults.0.lock().handles += 1)
    }

    /// The contract lets a failed wait's caller reuse its memory, so the call is made regardless.
    fn finishing(&self, method: &'static str, call: impl FnOnce() -> Result<()>) -> Result<()> {
        self.faults.enter(method).and(call())
    }

    fn releasing(&self, method: &'static str, call: impl FnOnce() -> Result<()>) -> Result<()> {
        self.faults.0.lock().handles -= 1;
        self.finishing(method, call)
    }

    fn unfailing<T>(&self, _: &'static str, call: impl FnOnce() -> T) -> T {
        call()
    }
}

macro_rules! pass_on {
    ($($way:ident $($unsafe:ident)? [$name:ident]($($arg:ident: $type:ty),*) -> $output:ty;)*) => {$(
        $($unsafe)? fn $name(&self, $($arg: $type),*) -> $output {
            // SAFETY: the caller's promises hold for the inner context too.
            self.$way(stringify!($name), || $($unsafe)? { self.inner.$name($($arg),*) })
        }
    )*};
}

impl Context for Injected {
    pass_on! { failing [memory_info]() -> Result<MemoryInfo>; }
}

// SAFETY: every allocation is the inner context's.
unsafe impl Allocator for Injected {
    pass_on! { unfailing [pitch](width: usize) -> usize; }

    fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<Memory> {
        let memory = self.making("allocate", || self.inner.allocate(kind, bytes))?;
        *self.faults.0.lock().held.entry(kind).or_default() += memory.size();
        Ok(memory)
    }

    unsafe fn free(&self, memory: Memory) -> Result<()> {
        *self.faults.0.lock().held.entry(memory.kind()).or_default() -= memory.size();
        // SAFETY: the caller's promises hold for the inner context too.
        self.releasing("free", || unsafe { self.inner.free(memory) })
    }
}

// SAFETY: each call is the inner context's, or fails with no effect. A wait is always made.
unsafe impl Queues for Injected {
    pass_on! {
        making [create_queue](priority: Priority) -> Result<QueueHandle>;
        releasing unsafe [release_queue](queue: QueueHandle) -> Result<()>;
        failing unsafe [copy](transfer: &Transfer<'_>) -> Result<()>;
        failing unsafe [fill](queue: QueueHandle, dst: Span<'_>, pattern: &[u8]) -> Result<()>;
        failing unsafe [launch](queue: QueueHandle, kernel: KernelHandle, shape: &Geometry, args: &[Argument<'_>]) -> Result<()>;
        failing unsafe [pause](queue: QueueHandle, arrived: Arrival) -> Result<Resume>;
        finishing unsafe [wait_for_queue](queue: QueueHandle) -> Result<()>;
        making unsafe [record_event](queue: QueueHandle, kind: EventKind) -> Result<EventHandle>;
        failing unsafe [order_after](queue: QueueHandle, event: EventHandle) -> Result<()>;
        failing unsafe [query_event](event: EventHandle) -> Result<bool>;
        finishing unsafe [wait_for_event](event: EventHandle) -> Result<()>;
        finishing unsafe [sleep_until_event](event: EventHandle) -> Result<()>;
        failing unsafe [elapsed](start: EventHandle, end: EventHandle) -> Result<Option<Duration>>;
        releasing unsafe [release_event](event: EventHandle) -> Result<()>;
        making unsafe [build_graph](commands: &[Command<'_>]) -> Result<GraphHandle>;
        failing unsafe [launch_graph](queue: QueueHandle, graph: GraphHandle) -> Result<()>;
        releasing unsafe [release_graph](graph: GraphHandle) -> Result<()>;
    }
}

// SAFETY: each call is the inner context's, or fails with no effect.
unsafe impl Compiler for Injected {
    pass_on! {
        unfailing [identity]() -> Option<String>;
        unfailing [environment]() -> Result<gpu_core::CompilerEnvironment>;
        failing [compile](source: &Source) -> Result<Binary>;
        making unsafe [load](binary: &Binary) -> Result<(ModuleHandle, Vec<LoadedKernel>)>;
        failing unsafe [global](module: ModuleHandle, name: &CStr) -> Result<Memory>;
        releasing unsafe [unload](module: ModuleHandle) -> Result<()>;
    }
}

// SAFETY: each call is the inner context's, or fails with no effect.
unsafe impl Sharing for Injected {
    pass_on! {
        failing unsafe [map](span: Span<'_>, write: bool) -> Result<()>;
        finishing unsafe [unmap](span: Span<'_>) -> Result<()>;
        making unsafe [register](start: *mut u8, bytes: usize) -> Result<Memory>;
        releasing unsafe [unregister](memory: Memory) -> Result<()>;
        failing unsafe [prefetch](queue: QueueHandle, span: Span<'_>, to: Location) -> Result<()>;
        failing unsafe [advise](span: Span<'_>, advice: Advice) -> Result<()>;
        failing [enable_peer](peer: &Properties) -> Result<bool>;
    }
}

// SAFETY: each call is the inner context's, or fails with no effect.
unsafe impl Interop for Injected {
    pass_on! {
        failing [describe_device]() -> Result<Option<(&'static str, Properties)>>;
        unfailing [raw_context]() -> usize;
        unfailing [raw_device]() -> usize;
        unfailing unsafe [raw_queue](queue: QueueHandle) -> Option<usize>;
        unfailing [default_queue]() -> Option<QueueHandle>;
        failing unsafe [buffer_object](memory: &Memory) -> Result<Option<(usize, usize)>>;
        failing [bind]() -> Result<usize>;
        finishing unsafe [unbind](bound: usize) -> Result<()>;
        finishing [wait_for_device]() -> Result<()>;
        making unsafe [adopt_queue](raw: usize) -> Result<QueueHandle>;
        failing unsafe [is_queue_idle](queue: QueueHandle) -> Result<bool>;
        releasing unsafe [disown_queue](queue: QueueHandle) -> Result<()>;
        failing unsafe [adopt_memory](raw: RawMemory, bytes: usize) -> Result<Memory>;
    }
}
