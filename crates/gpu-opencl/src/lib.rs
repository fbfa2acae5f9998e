//! The OpenCL backend of `gpu-runtime`, for OpenCL 1.2 to 3.0.
//!
//! It builds without an SDK and starts without an OpenCL loader. On a device that has shared virtual memory (SVM), it
//! allocates device memory as SVM, so a view is a plain address. On other devices it allocates buffer objects, and
//! passes a view to a kernel as a sub-buffer that is created for that launch.
//!
//! It uses `opencl3`'s low-level calls, because the destructors of that crate's owning wrappers panic on failure.

mod backend;
mod c99;
mod compiler;
mod context;
mod device;
mod enqueue;
mod includes;
mod info;
mod interop;
mod kernel;
mod kernel_objects;
mod memory;
mod pocl_cache;
mod program;
mod queues;
mod signature;
mod status;
mod sub_buffers;

pub use backend::OpenCl;

const NAME: &str = "opencl";
