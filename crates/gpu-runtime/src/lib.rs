//! One safe API for GPU memory, copies, streams and kernel launches on CUDA, HIP, OpenCL and the CPU.
//!
//! ```
//! use gpu_runtime::{Device, Grid};
//!
//! const SAXPY: &str = "
//! KERNEL void saxpy(float a, GLOBAL const float* x, GLOBAL float* y, u64 n) {
//!     GRID_LOOP(i, n) y[i] += a * x[i];
//! }";
//!
//! let device = Device::open_default()?;
//! let stream = device.stream();
//! let x = stream.upload(&[1.0f32, 2.0, 3.0])?;
//! let mut y = stream.upload(&[1.0f32; 3])?;
//!
//! let saxpy = device.compile(SAXPY)?.kernel("saxpy")?;
//! // SAFETY: the kernel touches only the first n elements of x and y.
//! unsafe { stream.launch(&saxpy, Grid::for_len(3), (2.0f32, &x, &mut y, 3u64))? };
//!
//! assert_eq!(stream.download(&y)?, [3.0, 5.0, 7.0]);
//! # Ok::<(), gpu_runtime::Error>(())
//! ```
//!
//! # Design
//!
//! A GPU works asynchronously, so a Rust borrow ends long before the copy or the kernel that it was made for. The
//! runtime therefore records which bytes each operation reads and writes. It uses that record to order streams that
//! touch the same bytes, and to let you drop a [`Buffer`] while work on it is unfinished.
//!
//! A driver is slow to allocate memory and to copy pageable memory. So each device has a memory pool, and stages large
//! copies through pinned memory on several threads.
//!
//! Drivers are loaded at run time, and kernels are compiled at run time and cached on disk, so one binary runs with any
//! vendor's driver, or with none. The runtime checks a launch's arguments against the kernel's signature, but it cannot
//! check what the kernel does. Calls that run a module's code are therefore `unsafe`, as are those that take a binary,
//! an address or a raw handle. Everything else is safe.
//!
//! # Where to look
//!
//! | To | See |
//! |---|---|
//! | Find and open a device | [`backends`], [`Device`], [`DeviceInfo`], [`DeviceBuilder`] |
//! | Allocate, copy, fill and launch | [`Stream`] |
//! | Hold device memory, or borrow a range of it | [`Buffer`], [`View`], [`ViewMut`] |
//! | Grow a buffer in place, or own a part of one | [`GrowableBuffer`], [`BufferPart`] |
//! | Use pinned, mapped or managed memory | [`SharedBuffer`] |
//! | Read a file into a buffer, or write one | [`Stream::read_file`], [`Stream::write_file`] |
//! | Copy in 2D or 3D | [`PitchedBuffer`], [`Rect`], [`RectMut`], [`Layout`] |
//! | Compile a kernel and pass it arguments | [`Source`], [`Module`], [`Kernel`], [`KernelArg`], [`Grid`], [`KernelCache`] |
//! | Wait for work, or time it | [`Event`], [`Pending`] |
//! | Record work once, replay it, and change it | [`GraphBuilder`], [`Graph`] |
//! | Write one function for streams and graphs | [`Enqueue`], [`ForeignStep`] |
//! | Copy a struct with the arrays that it owns | [`Mirror`](trait@Mirror), [`Mirrored`] |
//! | Sum, scan, sort or multiply matrices | The crate `gpu-algorithms` |
//! | Call cuBLAS, MPI or another library | [`Foreign`], [`Loan`] |
//! | Keep a library's modules and handles | [`Device::cached_module`], [`Stream::local`] |
//! | Debug, profile or test a program | [`DeviceBuilder::check_kernels`], [`profile`], [`adaptors`], [`DeviceBuilder::guard_bytes`], [`FaultInjector`] |
//!
//! These pages use OpenCL's terms for a launch: an *item* is a CUDA thread, and a *group* is a thread block. The
//! repository's `docs/` folder has a guide, and `docs/kernels.md` describes the portable C that the example uses.
//!
//! # Coming from CUDA, HIP or OpenCL
//!
//! The search box also accepts these APIs' names, such as `hipSetDevice` or `cl_mem`.
//!
//! | CUDA | OpenCL | Here |
//! |---|---|---|
//! | `cudaSetDevice` | `clCreateContext` | [`Device::open`] |
//! | `cudaStreamCreate` | `clCreateCommandQueue` | [`Device::new_stream`] |
//! | `cudaMalloc` | `clCreateBuffer` | [`Stream::alloc`] |
//! | `cudaFree` | `clReleaseMemObject` | Drop the [`Buffer`] |
//! | `cudaMallocHost`, `cudaMallocManaged` | `clSVMAlloc` | [`Stream::alloc_shared`] |
//! | `pointer + offset` | `clCreateSubBuffer` | [`Buffer::slice`] |
//! | `cudaMemcpyAsync` | `clEnqueueWriteBuffer`, `clEnqueueReadBuffer` | [`Stream::copy`] |
//! | `cudaMemsetAsync` | `clEnqueueFillBuffer` | [`Stream::fill`] |
//! | `nvrtcCompileProgram` | `clBuildProgram` | [`Device::compile`] |
//! | `cuModuleGetFunction` | `clCreateKernel` | [`Module::kernel`] |
//! | `cuLaunchKernel`, `<<<…>>>` | `clEnqueueNDRangeKernel` | [`Stream::launch`] |
//! | `cudaEventRecord` | `clEnqueueMarkerWithWaitList` | [`Stream::record`] |
//! | `cudaStreamSynchronize` | `clFinish` | [`Stream::synchronize`] |
//!
//! # Errors
//!
//! A call that fails returns an [`Error`], whose [`ErrorKind`] you can match on. Each call lists the kinds that are
//! particular to it. Any call that reaches the driver may also return [`DeviceLost`](ErrorKind::DeviceLost),
//! [`ShuttingDown`](ErrorKind::ShuttingDown), [`Forked`](ErrorKind::Forked) or [`Driver`](ErrorKind::Driver).
//!
//! # Cargo features
//!
//! | Feature | What it adds |
//! |---|---|
//! | `host` (default) | A backend that runs on the CPU. It compiles kernels with the system's C++ compiler. |
//! | `cuda` | A backend for NVIDIA GPUs. It compiles kernels with NVRTC. |
//! | `hip` | A backend for AMD GPUs. It compiles kernels with hiprtc. |
//! | `opencl` | A backend for OpenCL 1.2 to 3.0 devices. |
//! | `half` | The `half` crate's `f16` and `bf16` as buffer elements and kernel arguments. |
//! | `ndarray` | Copies to and from the `ndarray` crate's arrays. |
//! | `safetensors` | The `safetensors` module, which loads and saves models. It enables `half`. |
//! | `dlpack` | The `dlpack` module, which exchanges tensors with other libraries without copying them. |
//! | `tracing` | A `tracing` span for each operation. |
//! | `nvtx`, `roctx` | The same spans as ranges for Nsight Systems or rocprof. |
//!
//! You can enable any combination of backends, but you need at least one. The other features cost nothing when they are
//! off.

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
    AsView, AsViewMut, Buffer, BufferPart, CopyDestination, CopySource, GrowableBuffer, Layout,
    Located, PitchedBuffer, ReadGuard, Rect, RectMut, SharedBuffer, View, ViewMut, WriteGuard,
};
pub use api::device::{Device, DeviceBuilder};
#[cfg(feature = "dlpack")]
pub use api::dlpack;
pub use api::enqueue::Enqueue;
pub use api::foreign::{Foreign, ForeignCall, ForeignStep, Loan, RawSpan, tracking};
#[cfg(fuzzing)]
pub use api::fuzzing;
pub use api::graph::{Graph, GraphBuilder, LaunchId};
pub use api::kernel::{
    ByValue, Checks, Compilation, ElementType, Kernel, KernelArg, KernelArgs, Module, SharedArray,
    Source, Typed, Untyped,
};
pub use api::macros::OrExit;
pub use api::mirror::{Mirror, Mirrored};
#[cfg(feature = "safetensors")]
pub use api::safetensors;
pub use api::stream::{Event, Pause, Pending, Stream};
pub use bytemuck::Pod;
pub use compiler::KernelCache;
pub use driver::{
    BackendInfo, DEFAULT_BACKEND, DeviceInfo, FaultInjector, backends, default_device,
};
pub use gpu_core::{
    Advice, DeviceKind, Error, ErrorKind, KernelResources, Language, Location, MemcpyKind,
    MemoryInfo, MemoryKind, NumberFormat, Param, ParamKind, Priority, RawMemory, Result, Scalar,
};
pub use gpu_derive::Mirror;
pub use launch::Grid;
pub use memory::{Allocation, PoolStats, allocation_at};
pub use platform::profile;

/// The items that the macros expand to. They are not part of the API.
#[doc(hidden)]
pub mod __private {
    pub use crate::api::macros::{abort, check_failed, no_gpu_backend};
    pub use crate::api::mirror::{Declarations, Packer, Unpacker, lay_out};
}
