//! A device's calls for working beside other libraries.

use std::any::Any;
use std::ffi::c_void;

use gpu_core::Result;

use crate::order::Timeline;
use crate::{Device, Stream};

/// # Other libraries
impl Device {
    /// The `CUcontext`, which is the primary one, or the `cl_context`. HIP and the host have none, and give null.
    /// It is valid as long as the device.
    pub fn raw_context(&self) -> Result<*mut c_void> {
        self.0.driver.call(|context| Ok(context.raw_context() as _))
    }

    /// The `CUdevice`, HIP's device number, or the `cl_device_id`.
    pub fn raw_device(&self) -> Result<usize> {
        self.0.driver.call(|context| Ok(context.raw_device()))
    }

    /// Takes a `CUstream`, `hipStream_t` or in-order `cl_command_queue` as a stream of this device. It is never
    /// destroyed here; `owner` is dropped with the last clone of the result.
    ///
    /// Both libraries may put work on it, which runs in order. [`Stream::synchronize`] waits for the work of both.
    ///
    /// # Errors
    /// [`WrongDevice`](crate::ErrorKind::WrongDevice) if it is of another context, and
    /// [`Unsupported`](crate::ErrorKind::Unsupported) on the host.
    ///
    /// # Safety
    /// `raw` is such a handle, for this device, and stays valid as long as `owner` lives.
    pub unsafe fn adopt_stream(
        &self,
        raw: *mut c_void,
        owner: impl Any + Send + Sync,
    ) -> Result<Stream> {
        // SAFETY: passed on to the caller; the stream holds the owner until it has been closed.
        let timeline = unsafe { Timeline::adopt(&self.0.driver, raw as usize) }?;
        Ok(Stream::open(self, timeline, Some(Box::new(owner))))
    }
}
