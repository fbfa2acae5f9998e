//! A wrapper around a backend's context that passes every call through a fault injector.

// If a provided trait method were not forwarded, its default would silently replace the backend's implementation.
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
    /// Forwards a call, unless a fault is injected in its place.
    fn fallible<T>(&self, method: &'static str, call: impl FnOnce() -> Result<T>) -> Result<T> {
        self.faults.enter(method).and_then(|()| call())
    }

    /// As `fallible`, for a call that creates a handle.
    fn creating<T>(&self, method: &'static str, call: impl FnOnce() -> Result<T>) -> Result<T> {
        self.fallible(method, call).inspect(|_| self.faults.0.lock().handles += 1)
    }

    /// Forwards a call even if a fault is injected. The backend contract lets the caller of a failed wait reuse its
    /// memory, so the wait must really happen.
    fn always_calling(
        &self,
        method: &'static str,
        call: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        self.faults.enter(method).and(call())
    }

    /// As `always_calling`, for a call that releases a handle.
    fn releasing(&self, method: &'static str, call: impl FnOnce() -> Result<()>) -> Result<()> {
        self.faults.0.lock().handles -= 1;
        self.always_calling(method, call)
    }

    /// Forwards a call that is neither counted nor made to fail.
    fn infallible<T>(&self, _: &'static str, call: impl FnOnce() -> T) -> T {
        call()
    }
}

macro_rules! forward {
    ($($wrapper:ident $($unsafe:ident)? [$name:ident]($($arg:ident: $type:ty),*) -> $output:ty;)*) => {$(
        $($unsafe)? fn $name(&self, $($arg: $type),*) -> $output {
            // SAFETY: the caller's promises hold for the inner context too.
            self.$wrapper(stringify!($name), || $($unsafe)? { self.inner.$name($($arg),*) })
        }
    )*};
}

impl Context for Injected {
    forward! { fallible [memory_info]() -> Result<MemoryInfo>; }
}

// SAFETY: every allocation comes from the inner context.
unsafe impl Allocator for Injected {
    forward! {
        infallible [pitch](width: usize) -> usize;
        infallible [page_size]() -> Option<usize>;
        creating [reserve_addresses](bytes: usize) -> Result<Memory>;
        releasing unsafe [release_addresses](range: Memory) -> Result<()>;
    }

    fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<Memory> {
        let memory = self.creating("allocate", || self.inner.allocate(kind, bytes))?;
        *self.faults.0.lock().held.entry(kind).or_default() += memory.size();
        Ok(memory)
    }

    unsafe fn free(&self, memory: Memory) -> Result<()> {
        *self.faults.0.lock().held.entry(memory.kind()).or_default() -= memory.size();
        // SAFETY: the caller's promises hold for the inner context too.
        self.releasing("free", || unsafe { self.inner.free(memory) })
    }

    unsafe fn map_pages(&self, pages: Span<'_>) -> Result<()> {
        // SAFETY: the caller's promises hold for the inner context too.
        self.creating("map_pages", || unsafe { self.inner.map_pages(pages) })?;
        *self.faults.0.lock().held.entry(MemoryKind::Device).or_default() += pages.bytes;
        Ok(())
    }

    unsafe fn unmap_pages(&self, pages: Span<'_>) -> Result<()> {
        *self.faults.0.lock().held.entry(MemoryKind::Device).or_default() -= pages.bytes;
        // SAFETY: the caller's promises hold for the inner context too.
        self.releasing("unmap_pages", || unsafe { self.inner.unmap_pages(pages) })
    }
}

// SAFETY: each call is forwarded to the inner context, or fails with no effect. Waits are always forwarded.
unsafe impl Queues for Injected {
    forward! {
        creating [create_queue](priority: Priority) -> Result<QueueHandle>;
        releasing unsafe [release_queue](queue: QueueHandle) -> Result<()>;
        fallible unsafe [copy](transfer: &Transfer<'_>) -> Result<()>;
        fallible unsafe [fill](queue: QueueHandle, dst: Span<'_>, pattern: &[u8]) -> Result<()>;
        fallible unsafe [launch](queue: QueueHandle, kernel: KernelHandle, shape: &Geometry, args: &[Argument<'_>]) -> Result<()>;
        fallible unsafe [pause](queue: QueueHandle, arrived: Arrival) -> Result<Resume>;
        always_calling unsafe [wait_for_queue](queue: QueueHandle) -> Result<()>;
        creating unsafe [record_event](queue: QueueHandle, kind: EventKind) -> Result<EventHandle>;
        fallible unsafe [order_after](queue: QueueHandle, event: EventHandle) -> Result<()>;
        fallible unsafe [query_event](event: EventHandle) -> Result<bool>;
        always_calling unsafe [wait_for_event](event: EventHandle) -> Result<()>;
        always_calling unsafe [sleep_until_event](event: EventHandle) -> Result<()>;
        fallible unsafe [elapsed](start: EventHandle, end: EventHandle) -> Result<Option<Duration>>;
        releasing unsafe [release_event](event: EventHandle) -> Result<()>;
        creating unsafe [build_graph](commands: &[Command<'_>]) -> Result<GraphHandle>;
        fallible unsafe [launch_graph](queue: QueueHandle, graph: GraphHandle) -> Result<()>;
        releasing unsafe [release_graph](graph: GraphHandle) -> Result<()>;
        fallible unsafe [update_graph](graph: GraphHandle, index: usize, command: &Command<'_>) -> Result<()>;
        fallible unsafe [begin_capture](queue: QueueHandle) -> Result<()>;
        infallible unsafe [can_nest_graph](graph: GraphHandle) -> bool;
    }

    unsafe fn end_capture(&self, queue: QueueHandle) -> Result<GraphHandle> {
        // SAFETY: the caller's promises hold for the inner context too. A capture must end even if the call fails.
        let graph = unsafe { self.inner.end_capture(queue) }?;
        // SAFETY: the graph has never been launched, and is released only if it is not returned.
        let release = |_: &Error| _ = unsafe { self.inner.release_graph(graph) };
        self.creating("end_capture", || Ok(graph)).inspect_err(release)
    }
}

// SAFETY: each call is forwarded to the inner context, or fails with no effect.
unsafe impl Compiler for Injected {
    forward! {
        infallible [identity]() -> Option<String>;
        infallible [environment]() -> Result<gpu_core::CompilerEnvironment>;
        fallible [compile](source: &Source) -> Result<Binary>;
        creating unsafe [load](binary: &Binary) -> Result<(ModuleHandle, Vec<LoadedKernel>)>;
        fallible unsafe [global](module: ModuleHandle, name: &CStr) -> Result<Memory>;
        fallible unsafe [kernel_resources](kernel: KernelHandle) -> Result<KernelResources>;
        fallible unsafe [occupancy](kernel: KernelHandle, group_size: u32, shared_bytes: u32) -> Result<Option<u32>>;
        releasing unsafe [unload](module: ModuleHandle) -> Result<()>;
    }
}

// SAFETY: each call is forwarded to the inner context, or fails with no effect.
unsafe impl Sharing for Injected {
    forward! {
        fallible unsafe [map](span: Span<'_>, write: bool) -> Result<()>;
        always_calling unsafe [unmap](span: Span<'_>) -> Result<()>;
        creating unsafe [register](start: *mut u8, bytes: usize) -> Result<Memory>;
        releasing unsafe [unregister](memory: Memory) -> Result<()>;
        fallible unsafe [prefetch](queue: QueueHandle, span: Span<'_>, to: Location) -> Result<()>;
        fallible unsafe [advise](span: Span<'_>, advice: Advice) -> Result<()>;
        fallible [enable_peer](peer: &Properties) -> Result<bool>;
    }
}

// SAFETY: each call is forwarded to the inner context, or fails with no effect.
unsafe impl Interop for Injected {
    forward! {
        fallible [describe_device]() -> Result<Option<(&'static str, Properties)>>;
        infallible [raw_context]() -> usize;
        infallible [raw_device]() -> usize;
        infallible unsafe [raw_queue](queue: QueueHandle) -> Option<usize>;
        infallible unsafe [raw_kernel](kernel: KernelHandle) -> Option<usize>;
        infallible [default_queue]() -> Option<QueueHandle>;
        fallible unsafe [buffer_object](memory: &Memory) -> Result<Option<(usize, usize)>>;
        fallible [bind]() -> Result<usize>;
        always_calling unsafe [unbind](bound: usize) -> Result<()>;
        always_calling [wait_for_device]() -> Result<()>;
        creating unsafe [adopt_queue](raw: usize) -> Result<QueueHandle>;
        creating unsafe [adopt_queue_on_this_thread](raw: usize) -> Result<QueueHandle>;
        fallible unsafe [is_queue_idle](queue: QueueHandle) -> Result<bool>;
        releasing unsafe [disown_queue](queue: QueueHandle) -> Result<()>;
        fallible unsafe [adopt_memory](raw: RawMemory, bytes: usize) -> Result<Memory>;
        fallible [find_memory](address: usize) -> Result<Option<Memory>>;
    }

    fn create_blocking_queue(&self, priority: Priority) -> Result<Option<QueueHandle>> {
        let queue =
            self.fallible("create_blocking_queue", || self.inner.create_blocking_queue(priority))?;
        Ok(queue.inspect(|_| self.faults.0.lock().handles += 1))
    }
}
