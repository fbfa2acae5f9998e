//! The OpenCL backend of `gpu-runtime`, for OpenCL 1.2 to 3.0.
//!
//! It builds with no SDK and starts with no loader. Where a device has shared virtual memory (SVM), all
//! its memory is that, so views are plain addresses. Elsewhere memory is buffer objects, and a view is a
//! sub-buffer made for one launch.
//!
//! It uses the plain calls beneath `opencl3`'s owning wrappers, whose destructors panic on failure.

mod backend;
mod compiler;
mod context;
mod device;
mod interop;
mod kernel;
mod memory;
mod pocl_cache;
mod program;
mod queues;
mod signature;
mod status;
mod sub_buffers;

pub use backend::OpenCl;

const NAME: &str = "opencl";
