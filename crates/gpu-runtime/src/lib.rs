//! One safe API for GPU memory, copies, streams and kernel launches.
//!
//! ```
//! use gpu_runtime::{Buffer, Device, ErrorKind, Grid};
//!
//! const SAXPY: &str = "
//! KERNEL void saxpy(float a, GLOBAL const float* x, GLOBAL float* y, u64 n) {
//!     GRID_LOOP(i, n) y[i] += a * x[i];
//! }";
//!
//! let device = Device::open_default()?;
//! let stream = device.stream();
//! let x: Buffer<f32> = stream.upload(&[1.0, 2.0, 3.0])?;
//! let mut y = stream.zeros::<f32>(x.len())?;
//! stream.fill(&mut y, 1.0)?;
//!
//! let saxpy = device.compile(SAXPY)?.kernel("saxpy")?;
//! // SAFETY: the kernel touches only the first n elements of x and y.
//! unsafe { stream.launch(&saxpy, Grid::for_len(3), (2.0f32, &x, &mut y, 3u64))? };
//!
//! stream.copy(&mut y.slice_mut(..2)?, &x.slice(1..)?)?;
//! assert_eq!(stream.download(&y)?, [2.0, 3.0, 7.0]);
//!
//! assert_eq!(stream.alloc::<u8>(1 << 60).unwrap_err().kind(), ErrorKind::OutOfMemory);
//! # Ok::<(), gpu_runtime::Error>(())
//! ```
//!
//! - A [`Device`] compiles kernels and owns a pool of memory.
//! - A [`Stream`] runs copies and kernels in order. Streams that touch the same bytes are ordered
//!   automatically, and a [`Buffer`] may be dropped while work on it is unfinished.
//! - Everything is safe except running a module's code, and handing in a binary, an address or a raw handle.
//!
//! The Cargo features `hip`, `cuda`, `opencl` and `host` choose the backends. They are additive, and at least one must be on.
//! `ndarray`, `half`, `dlpack`, `tracing`, `nvtx` and `roctx` add support for those, and cost nothing when off.

#![cfg_attr(docsrs, feature(doc_cfg))]

// The layers, from the lowest to the highest. A module may import only from the ones before it, and CI checks that.
mod platform;

mod driver;

mod compiler;

mod order;

mod memory;

mod launch;

mod transfer;

mod state;

mod api;

pub use api::adaptors;
pub use api::buffer::{
    AsView, AsViewMut, Buffer, CopyDestination, CopySource, Layout, PitchedBuffer, ReadGuard, Rect,
    RectMut, SharedBuffer, View, ViewMut, WriteGuard,
};
pub use api::device::{Device, DeviceBuilder};
#[cfg(feature = "dlpack")]
pub use api::dlpack;
pub use api::foreign::{Foreign, ForeignCall, Loan, RawSpan, tracking};
#[cfg(fuzzing)]
pub use api::fuzzing;
pub use api::graph::{Graph, GraphBuilder};
pub use api::kernel::{
    ByValue, Checks, Kernel, KernelArg, KernelArgs, Module, SharedArray, Source, Untyped,
};
pub use api::macros::OrExit;
pub use api::mirror::{Mirror, Mirrored};
pub use api::stream::{Event, Pause, Pending, Stream};
pub use bytemuck::Pod;
pub use compiler::KernelCache;
pub use driver::{
    BackendInfo, DEFAULT_BACKEND, DeviceInfo, FaultInjector, backends, default_device,
};
pub use gpu_core::{
    Advice, DeviceKind, Error, ErrorKind, Language, Location, MemcpyKind, MemoryInfo, MemoryKind,
    Priority, RawMemory, Result,
};
pub use gpu_derive::Mirror;
pub use launch::Grid;
pub use memory::{Allocation, PoolStats, allocation_at};
pub use platform::profile;

/// What the macros expand to. It is no part of the API.
#[doc(hidden)]
pub mod __private {
    pub use crate::api::macros::{abort, check_failed, no_gpu_backend};
    pub use crate::api::mirror::{Declarations, Packer, Unpacker, lay_out};
}
