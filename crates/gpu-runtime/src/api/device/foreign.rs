//! The methods of `Device` that exchange raw handles with other libraries.

use std::any::Any;
use std::ffi::c_void;

use gpu_core::Result;

use crate::order::Timeline;
use crate::state::StreamState;
use crate::{Device, Layout, Stream};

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

    /// Copies between two raw addresses on another library's stream, and keeps neither the stream nor the memory.
    ///
    /// This gives the runtime's speed to code that manages its own streams and memory. `raw` is a `CUstream`, a
    /// `hipStream_t` or an in-order `cl_command_queue`, and may be a default stream, the per-thread one included. The
    /// sides are as for [`Stream::copy_raw_rect`], and the call blocks in the same cases. So a contiguous upload from
    /// pageable memory returns once the source has been read, and the stream may then be destroyed. A 2D or 3D upload
    /// may also wait for the stream.
    ///
    /// The call allocates no device memory and launches no kernel. It pins staging memory gradually, so the full rate
    /// comes after some hundreds of megabytes. A large pageable destination that has never been written is faulted in
    /// on several threads, with huge pages where the system allows them.
    ///
    /// ```
    /// use gpu_runtime::{Device, Layout};
    ///
    /// let device = Device::open_default()?;
    /// let theirs = device.new_stream()?;
    /// let buffer = theirs.zeros::<u8>(3)?;
    /// let raw = theirs.raw_stream()?;
    /// if let Some(address) = buffer.as_view().device_address().filter(|_| !raw.is_null()) {
    ///     let bytes = [1u8, 2, 3];
    ///     let row = Layout::new([3, 1]);
    ///     // SAFETY: the stream is this device's, both sides have three bytes, and nothing else uses them.
    ///     unsafe { device.copy_on_raw_stream(raw, (address as *mut u8, row), (bytes.as_ptr(), row))? };
    ///     assert_eq!(theirs.download(&buffer)?, bytes);
    /// }
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// Those of [`adopt_stream`](Self::adopt_stream) and of [`Stream::copy_raw_rect`].
    ///
    /// # Safety
    /// `raw` is valid throughout the call, and is not being captured into a graph. The conditions of
    /// [`Stream::copy_raw`] hold for every row.
    pub unsafe fn copy_on_raw_stream(
        &self,
        raw: *mut c_void,
        dst: (*mut u8, Layout),
        src: (*const u8, Layout),
    ) -> Result<()> {
        // SAFETY: the caller guarantees that `raw` is valid during this call, at whose end the timeline is closed.
        let timeline = unsafe { Timeline::borrow(&self.0.driver, raw as usize) }?;
        StreamState::with_borrowed(&self.0, timeline, |state| {
            // SAFETY: passed on to the caller.
            unsafe { Stream::borrowed(state).copy_raw_rect(dst, src, None) }
        })
    }
}
