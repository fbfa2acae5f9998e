//! The opaque C types, and the Rust object that each stands for.

use std::ffi::CString;
use std::sync::Arc;

use gpu_runtime::{Device, Event, Kernel, Module, Stream};

use crate::handle_table::Handle;

/// An open device. Each has its own memory pool.
pub struct gpurt_device_t;

/// A queue of work that runs in order. Streams are also ordered with each other automatically: if two of them access
/// the same bytes and at least one writes, the operation that was submitted later waits for the earlier one.
pub struct gpurt_stream_t;

/// A point in a stream's work, which can be waited for and timed.
pub struct gpurt_event_t;

/// The kernels and global variables of one compiled source or loaded binary.
pub struct gpurt_module_t;

/// A kernel. It keeps its module's code loaded, so it may outlive the module's handle.
pub struct gpurt_kernel_t;

pub(crate) struct DeviceObject {
    pub(crate) device: Device,
    /// The handle of the device's shared stream, kept as a number because a pointer is not `Send`.
    pub(crate) shared_stream: usize,
    pub(crate) shared_stream_object: Arc<StreamObject>,
    /// C borrows this string and the next for as long as the device is open.
    pub(crate) name: CString,
    pub(crate) selector: CString,
}

impl DeviceObject {
    pub(crate) fn shared_stream_handle(&self) -> *mut gpurt_stream_t {
        std::ptr::without_provenance_mut(self.shared_stream)
    }
}

pub(crate) struct StreamObject {
    pub(crate) stream: Stream,
    /// Whether this is the device's shared stream, which C may not destroy.
    pub(crate) is_shared: bool,
    /// Whether a copy or a fill of host-accessible memory waits, as `cudaMemcpy` does.
    pub(crate) waits_for_host_memory: bool,
}

impl StreamObject {
    /// Returns a handle to a stream other than the shared one.
    pub(crate) fn insert(stream: Stream) -> *mut gpurt_stream_t {
        let device = stream.device().clone();
        gpurt_stream_t::insert(
            &device,
            Self { stream, is_shared: false, waits_for_host_memory: false },
        )
    }
}

macro_rules! handle {
    ($type:ident, $object:ty, $name:literal) => {
        impl Handle for $type {
            type Object = $object;
            const NAME: &str = $name;
        }
    };
}
handle!(gpurt_device_t, DeviceObject, "device");
handle!(gpurt_stream_t, StreamObject, "stream");
handle!(gpurt_event_t, Event, "event");
handle!(gpurt_module_t, Module, "module");
handle!(gpurt_kernel_t, Kernel, "kernel");
