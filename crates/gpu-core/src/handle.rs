//! Opaque handles to a backend's resources. Each is a number whose meaning only that backend knows.

/// A backend's handle for a queue. A value may be reused after its queue is released, so it is not a unique id.
#[doc(alias("cudaStream_t", "CUstream", "hipStream_t", "cl_command_queue"))]
#[derive(Clone, Copy, Debug)]
pub struct QueueHandle(pub usize);

/// A backend's handle for a recorded event.
#[doc(alias("cudaEvent_t", "CUevent", "hipEvent_t", "cl_event"))]
#[derive(Clone, Copy, Debug)]
pub struct EventHandle(pub usize);

/// A backend's handle for a loaded module.
#[doc(alias("CUmodule", "hipModule_t", "cl_program"))]
#[derive(Clone, Copy, Debug)]
pub struct ModuleHandle(pub usize);

/// A backend's handle for a kernel. It is valid until the kernel's module is unloaded.
#[doc(alias("CUfunction", "hipFunction_t", "cl_kernel"))]
#[derive(Clone, Copy, Debug)]
pub struct KernelHandle(pub usize);

/// A backend's handle for a graph that is ready to launch.
#[doc(alias("cudaGraphExec_t", "CUgraphExec", "hipGraphExec_t"))]
#[derive(Clone, Copy, Debug)]
pub struct GraphHandle(pub usize);
