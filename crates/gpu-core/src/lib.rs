//! The contract between `gpu-runtime` and its backends.
//!
//! Programs depend on `gpu-runtime`. This crate is for those who write a backend, wrap one, or replace
//! a memory routine.
//!
//! # Why it is shaped so
//!
//! A backend translates calls and statuses, and nothing else. Bounds, overflow, zero sizes, ordering,
//! pooling and staging are written once, above it. So the traits are `unsafe`, object-safe, and work
//! on opaque handles with no destructors: a wrapper can pass handles through untouched, and the layer
//! above decides when it is safe to release one.
//!
//! Memory is a [`Memory`] plus an offset, never a bare address, because an OpenCL buffer has none.
//!
//! | Trait | Job |
//! |---|---|
//! | [`Backend`] | Finds and opens devices. |
//! | [`Context`] | One open device: an [`Allocator`], [`Queues`], [`Sharing`], [`Interop`] and a [`Compiler`] together. |
//! | [`Copier`] | Replaces some or all of a device's copies. |
//!
//! # What every call may assume
//!
//! A handle came from the same context and has not been released. Ranges are in bounds and not empty.
//! Calls come from any thread, at the same time too, whatever driver context that thread has current.

mod backend;
mod environment;
mod error;
mod graph;
mod interop;
mod kernel;
mod memory;
#[doc(hidden)]
pub mod polling;
mod queue;
#[doc(hidden)]
pub mod scratch;
mod sharing;
mod source;
mod transfer;

pub use backend::{Backend, Context, DeviceKind, Inventory, MemoryInfo, Properties};
pub use environment::CompilerEnvironment;
pub use error::{Error, ErrorKind, Result};
pub use graph::{Command, GraphHandle};
pub use interop::{Interop, RawMemory};
pub use kernel::{
    Argument, Binary, Compiler, Geometry, KernelHandle, KernelInfo, LoadedKernel, ModuleHandle,
    NumberFormat, Param, ParamKind, Scalar,
};
pub use memory::{Allocator, Memory, MemoryKind, Span};
pub use queue::{Arrival, EventHandle, EventKind, Priority, QueueHandle, Queues, Resume};
pub use sharing::{Advice, Location, Sharing};
pub use source::{Language, PORTABLE_PRELUDE, Source};
pub use transfer::{Copier, Endpoint, MemcpyKind, Pitched, Shape, Transfer};
