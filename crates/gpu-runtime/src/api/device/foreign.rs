//! The methods of `Device` that exchange raw handles with other libraries.

use std::any::Any;
use std::ffi::c_void;

use gpu_core::Result;

use crate::order::Timeline;
use crate::{Device, Stream};

/// # Other libraries
impl Device {
    /// Returns the device's primary `CUcontext`, or its `cl_context`.
    ///
    /// The handle is valid as long as the device is open. The HIP and host backends have no context, and return null.
    #[doc(alias = "cuCtxGetCurrent")]
    pub fn raw_context(&self) -> Result<*mut c_void> {
        self.0.driver.call(|context| Ok(context.raw_context() as _))
    }

    /// Returns the device's `CUdevice`, HIP device number or `cl_device_id`.
    #[doc(alias("cudaGetDevice", "cuCtxGetDevice", "hipGetDevice"))]
    pub fn raw_device(&self) -> Result<usize> {
        self.0.driver.call(|context| Ok(context.raw_device()))
    }

    /// Makes this the calling thread's current CUDA or HIP device, on which `<<<…>>>` and other libraries then work.
    ///
    /// The runtime's own calls do not need this. It does nothing on OpenCL and on the host.
    #[doc(alias("cudaSetDevice", "cuCtxSetCurrent", "hipSetDevice"))]
    pub fn make_current(&self) -> Result<()> {
        self.0.driver.call(|context| context.bind().map(drop))
    }

    /// Like [`make_current`](Self::make_current), but keeps a device that the thread has chosen.
    pub(super) fn make_current_if_none_is(&self) -> Result<()> {
        self.0.driver.call(|context| match context.bind()? {
            0 => Ok(()),
            // SAFETY: this undoes the `bind` above.
            earlier => unsafe { context.unbind(earlier) },
        })
    }

    /// Wraps another library's `CUstream`, `hipStream_t` or in-order `cl_command_queue` as a stream of this device.
    ///
    /// The runtime never destroys the handle. It holds `owner`, the value that keeps the handle valid, and drops it
    /// with the last clone of the stream.
    ///
    /// Both libraries may submit work to the stream, and that work runs in order. [`Stream::synchronize`] waits for the
    /// work of both.
    ///
    /// # Errors
    /// - [`WrongDevice`](crate::ErrorKind::WrongDevice) if the handle belongs to another context.
    /// - [`Unsupported`](crate::ErrorKind::Unsupported) on the host backend.
    ///
    /// # Safety
    /// `raw` must be a handle of one of those types for this device, and must stay valid as long as `owner` lives.
    pub unsafe fn adopt_stream(
        &self,
        raw: *mut c_void,
        owner: impl Any + Send + Sync,
    ) -> Result<Stream> {
        // SAFETY: the caller guarantees that `raw` is valid while `owner` lives, and the stream holds `owner` until it
        // has been closed.
        let timeline =
            unsafe { Timeline::adopt(&self.0.driver, raw as usize, self.0.exposed_streams()) }?;
        let stream = Stream::open(self, timeline, Some(Box::new(owner)));
        self.0.expose(stream.timeline())?;
        Ok(stream)
    }
}
