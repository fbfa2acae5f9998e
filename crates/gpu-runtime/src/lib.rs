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

pub mod adaptors;
#[cfg(feature = "ndarray")]
mod arrays;
mod backends;
mod backoff;
mod buffer;
mod cache;
mod code;
mod device;
#[cfg(feature = "dlpack")]
pub mod dlpack;
mod driver;
mod faults;
mod foreign;
#[cfg(fuzzing)]
pub mod fuzzing;
mod graph;
mod includes;
mod kernel;
mod limits;
mod macros;
mod mirror;
mod order;
mod pool;
mod process;
pub mod profile;
mod stream;
mod sync;
mod transfer;

pub use backends::DEFAULT_BACKEND;
pub use buffer::{
    AsView, AsViewMut, Buffer, CopyDestination, CopySource, Layout, PitchedBuffer, ReadGuard, Rect,
    RectMut, SharedBuffer, View, ViewMut, WriteGuard,
};
pub use bytemuck::Pod;
pub use cache::KernelCache;
pub use device::{BackendInfo, Device, DeviceBuilder, DeviceInfo, backends, default_device};
pub use faults::FaultInjector;
pub use foreign::{Foreign, ForeignCall, Loan, RawSpan, tracking};
pub use gpu_core::{
    Advice, DeviceKind, Error, ErrorKind, Language, Location, MemcpyKind, MemoryInfo, MemoryKind,
    Priority, RawMemory, Result,
};
pub use gpu_derive::Mirror;
pub use graph::{Graph, GraphBuilder};
pub use kernel::{
    ByValue, Checks, Grid, Kernel, KernelArg, KernelArgs, Module, SharedArray, Source, Untyped,
};
pub use macros::OrExit;
pub use mirror::{Mirror, Mirrored};
pub use pool::{Allocation, PoolStats, allocation_at};
pub use stream::{Event, Pause, Pending, Stream};

/// What the macros expand to. It is no part of the API.
#[doc(hidden)]
pub mod __private {
    pub use crate::macros::{abort, check_failed, no_gpu_backend};
    pub use crate::mirror::{Declarations, Packer, Unpacker, lay_out};
}
