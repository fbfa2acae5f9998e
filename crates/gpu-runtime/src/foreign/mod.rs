//! Working beside other libraries: the driver's own handles, out and in.

mod adopt;
mod call;
mod loan;
mod span;
pub mod tracking;

use std::ffi::c_void;

use gpu_core::Result;

pub use self::call::{Foreign, ForeignCall};
pub use self::loan::Loan;
pub use self::span::RawSpan;
use crate::{Device, Stream};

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
}

impl Stream {
    /// The `CUstream`, `hipStream_t` or `cl_command_queue`, for setting a library up. It is null on the host, and
    /// valid as long as the stream. Put work on it only within a [`foreign`](Self::foreign) call.
    pub fn raw_stream(&self) -> Result<*mut c_void> {
        self.raw_queue().map(|raw| raw.unwrap_or(0) as _)
    }

    fn raw_queue(&self) -> Result<Option<usize>> {
        // SAFETY: `self` keeps the queue open.
        self.core().driver.call(|context| Ok(unsafe { context.raw_queue(self.timeline().queue()) }))
    }
}
