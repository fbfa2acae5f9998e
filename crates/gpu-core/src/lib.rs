//! The traits that connect `gpu-runtime` to a GPU driver.
//!
//! Programs depend on `gpu-runtime`. You need this crate only to write a backend, to wrap one, or to replace a device's
//! [`Allocator`] or its copies (see [`Copier`]).
//!
//! # Design
//!
//! - **A backend only translates calls and status codes.** The runtime implements everything else once, so all devices
//!   behave alike and share one test suite.
//! - **The traits are object-safe.** A program's types are therefore not generic over the backend, and the device can
//!   be chosen at run time.
//! - **Handles are plain numbers with no destructors.** A wrapper can forward them unchanged. Only the runtime knows
//!   when the GPU has finished with a resource, so it decides when to release one.
//! - **Memory is a [`Memory`] plus an offset,** never a bare address, because an OpenCL buffer has no address.
//! - **The traits that do the work are `unsafe` to implement,** because the safe API relies on their guarantees.
//!
//! The vocabulary is closest to OpenCL's. A *queue* is a CUDA stream, a *group* is a thread block, and an *item* is a
//! thread. A handle is *live* from its creation until it is released.
//!
//! # What the runtime does for you
//!
//! The runtime checks bounds, overflow, launch sizes and kernel arguments. It pools allocations, stages copies through
//! pinned memory, caches compiled kernels, and inserts the events that order work between queues. It keeps each
//! resource alive until its work has finished, and stops calling a device that is [lost](ErrorKind::DeviceLost).
//!
//! Every method may therefore assume that:
//!
//! - each handle is live and came from the same context;
//! - each range is in bounds and not empty.
//!
//! In return, every method must accept concurrent calls from any thread, whichever driver context is current on it.
//!
//! # Writing a backend
//!
//! Implement [`Backend`] on one type, and the other six traits on a second type that represents an open device. This
//! order lets you test as you go. Until you reach a method, it can return [`Error::unsupported`].
//!
//! | Step | Trait | Purpose | Main guarantee |
//! |---|---|---|---|
//! | 1 | [`Backend`] | Lists and opens devices. | The [`Properties`] claim only what the device can do. |
//! | 2 | [`Context`] | Combines the five traits below. | Dropping it closes the device. |
//! | 3 | [`Allocator`] | Allocates and frees memory. | Allocations are disjoint and aligned to 256 bytes. |
//! | 4 | [`Queues`] | Enqueues work and records events. | A queue runs its commands in order. |
//! | 5 | [`Compiler`] | Compiles and loads kernels. | Compiling runs none of the source's code. |
//! | 6 | [`Sharing`] | Managed, registered and peer memory. | The host sees the results of finished work. |
//! | 7 | [`Interop`] | Raw handles for other libraries. | The handles are the driver's own. |
//!
//! Each trait's `# Safety` section has its full contract. `Sharing` and `Interop` are optional: an empty `impl` is
//! enough. Graphs, [virtual memory](Allocator::page_size), [pausing](Queues::pause), [global variables](Compiler::global) and [kernel
//! caching](Compiler::identity) are optional too. To compile [portable](Language::Portable) source, pass your device's
//! prelude to [`Source::unit`]; the `gpu-opencl` crate's `prelude.cl` shows what one defines.
//!
//! Map the driver's status codes to [`ErrorKind`]s with care, because the runtime acts on some kinds, as each method's
//! `# Errors` section describes. Attach the original code with [`Error::with_status`].
//!
//! ## Example
//!
//! This complete backend keeps its memory in RAM and has no kernels. It finishes each command before the call returns,
//! so its queues and events need no state.
//!
//! ```
//! use std::alloc::{self, Layout};
//! use std::{ptr, sync::Arc, time::Duration};
//!
//! use gpu_core::*;
//!
//! const CAPACITY: u64 = 1 << 30;
//! struct Ram;
//! struct RamContext;
//!
//! impl Backend for Ram {
//!     fn name(&self) -> &'static str { "ram" }
//!     fn discover(&self) -> Result<Inventory> {
//!         let mut device = Properties::default();
//!         device.kind = DeviceKind::Cpu;
//!         device.total_memory = CAPACITY;
//!         device.max_allocation = CAPACITY;
//!         device.max_fill_pattern = 1;
//!         Ok(vec![device].into())
//!     }
//!     fn open(&self, _: &Properties) -> Result<Arc<dyn Context>> { Ok(Arc::new(RamContext)) }
//! }
//!
//! impl Context for RamContext {
//!     fn memory_info(&self) -> Result<MemoryInfo> { Ok(MemoryInfo::new(CAPACITY, None)) }
//! }
//!
//! fn layout(bytes: usize) -> Result<Layout> {
//!     Layout::from_size_align(bytes, Memory::ALIGNMENT)
//!         .map_err(|_| Error::new(ErrorKind::OutOfMemory, "the size is too large"))
//! }
//!
//! // SAFETY: the global allocator returns disjoint allocations with the requested alignment.
//! unsafe impl Allocator for RamContext {
//!     fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<Memory> {
//!         match unsafe { alloc::alloc_zeroed(layout(bytes)?) } as usize {
//!             0 => Err(Error::new(ErrorKind::OutOfMemory, "there is no RAM left")),
//!             address => Ok(Memory::at_address(address, bytes, kind)),
//!         }
//!     }
//!     unsafe fn free(&self, memory: Memory) -> Result<()> {
//!         unsafe { alloc::dealloc(memory.handle() as _, layout(memory.size())?) };
//!         Ok(())
//!     }
//! }
//!
//! // SAFETY: every command finishes before its call returns, so commands run in order.
//! unsafe impl Queues for RamContext {
//!     unsafe fn copy(&self, transfer: &Transfer<'_>) -> Result<()> {
//!         for row in transfer.split_rows(1) {
//!             let src = row.src.address() as *const u8;
//!             unsafe { ptr::copy(src, row.dst.address() as _, row.rows().width) };
//!         }
//!         Ok(())
//!     }
//!     unsafe fn fill(&self, _: QueueHandle, dst: Span<'_>, pattern: &[u8]) -> Result<()> {
//!         unsafe { ptr::write_bytes(dst.address() as *mut u8, pattern[0], dst.bytes) };
//!         Ok(())
//!     }
//!     fn create_queue(&self, _: Priority) -> Result<QueueHandle> { Ok(QueueHandle(0)) }
//!     unsafe fn record_event(&self, _: QueueHandle, _: EventKind) -> Result<EventHandle> {
//!         Ok(EventHandle(0))
//!     }
//!     unsafe fn query_event(&self, _: EventHandle) -> Result<bool> { Ok(true) }
//!     // Hidden here: the waits and releases return `Ok(())`, and the rest are unsupported.
//! #   unsafe fn release_queue(&self, _: QueueHandle) -> Result<()> { Ok(()) }
//! #   unsafe fn release_event(&self, _: EventHandle) -> Result<()> { Ok(()) }
//! #   unsafe fn wait_for_queue(&self, _: QueueHandle) -> Result<()> { Ok(()) }
//! #   unsafe fn wait_for_event(&self, _: EventHandle) -> Result<()> { Ok(()) }
//! #   unsafe fn order_after(&self, _: QueueHandle, _: EventHandle) -> Result<()> { Ok(()) }
//! #   unsafe fn launch(&self, _: QueueHandle, _: KernelHandle, _: &Geometry, _: &[Argument<'_>]) -> Result<()> {
//! #       Err(Error::unsupported("launch kernels"))
//! #   }
//! #   unsafe fn pause(&self, _: QueueHandle, _: Arrival) -> Result<Resume> {
//! #       Err(Error::unsupported("pause a stream"))
//! #   }
//! #   unsafe fn elapsed(&self, _: EventHandle, _: EventHandle) -> Result<Option<Duration>> {
//! #       Err(Error::unsupported("time events"))
//! #   }
//! }
//!
//! // SAFETY: these three provide no features, so they have nothing to guarantee.
//! unsafe impl Compiler for RamContext {
//!     fn compile(&self, _: &Source) -> Result<Binary> { Err(Error::unsupported("compile")) }
//!     unsafe fn load(&self, _: &Binary) -> Result<(ModuleHandle, Vec<LoadedKernel>)> {
//!         Err(Error::unsupported("load kernels"))
//!     }
//!     unsafe fn unload(&self, _: ModuleHandle) -> Result<()> { Ok(()) }
//! }
//! unsafe impl Sharing for RamContext {}
//! unsafe impl Interop for RamContext {}
//!
//! let context = Ram.open(&Ram.discover()?.devices[0])?;
//! let memory = context.allocate(MemoryKind::Device, 4)?;
//! let queue = context.create_queue(Priority::Normal)?;
//! let mut host = [0_u8; 4];
//! let dst = Endpoint::Host(host.as_mut_ptr());
//! // SAFETY: both sides have four bytes, and stay valid until the wait has returned.
//! unsafe {
//!     context.fill(queue, Span { memory: &memory, offset: 0, bytes: 4 }, &[7])?;
//!     context.copy(&Transfer::linear(queue, dst, Endpoint::Memory(&memory, 0), 4))?;
//!     context.wait_for_queue(queue)?;
//!     context.release_queue(queue)?;
//!     context.free(memory)?;
//! }
//! assert_eq!(host, [7; 4]);
//! # Ok::<(), Error>(())
//! ```
//!
//! ## Using and testing it
//!
//! A program opens your backend with `gpu_runtime::Device::builder().backend(Arc::new(Ram)).open()`, and then uses the
//! device like any other. The same builder's `fault_injector` makes chosen calls fail, and counts the resources that
//! have not been released.
//!
//! The repository's conformance suite runs the same tests on every backend. Add yours to the targets in
//! `tests/src/target.rs`, and run `cargo test --test conformance NAME::`, where `NAME` is the target's name.

mod backend;
mod environment;
mod error;
mod graph;
mod handle;
#[doc(hidden)]
pub mod headers;
mod interop;
mod kernel;
mod memory;
mod option_macros;
#[doc(hidden)]
pub mod polling;
mod queue;
#[doc(hidden)]
pub mod scratch;
mod sharing;
mod source;
#[doc(hidden)]
pub mod tokens;
mod transfer;

pub use backend::{
    Backend, Context, DeviceKind, Inventory, MemoryInfo, OfflineCompiler, Properties,
};
pub use environment::CompilerEnvironment;
pub use error::{Error, ErrorKind, Result};
pub use graph::Command;
pub use handle::{EventHandle, GraphHandle, KernelHandle, ModuleHandle, QueueHandle};
pub use interop::{Interop, RawMemory};
pub use kernel::{
    Argument, Binary, Compiler, Geometry, KernelInfo, KernelResources, LoadedKernel, NumberFormat,
    Param, ParamKind, Scalar,
};
pub use memory::{Allocator, Memory, MemoryKind, Span};
pub use queue::{Arrival, EventKind, Priority, Queues, Resume};
pub use sharing::{Advice, Location, Sharing};
pub use source::{Language, PORTABLE_PRELUDE, Source};
pub use transfer::{Copier, Endpoint, MemcpyKind, Pitched, Shape, Transfer};
