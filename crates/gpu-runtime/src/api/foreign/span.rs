//! The raw pointers and handles by which another library reaches a range of memory.

use std::fmt;
use std::marker::PhantomData;

use gpu_core::Result;

use crate::driver::Driver;
use crate::memory::Extent;

/// The raw pointers and the length of a view, to pass to another library.
///
/// They are valid until the [`ForeignCall`](crate::ForeignCall) or the [`Loan`](crate::Loan) that returned them ends.
/// Those from a [`ForeignStep`](crate::ForeignStep) are valid within its closure.
///
/// ```
/// use gpu_runtime::{Device, MemoryKind};
///
/// let stream = Device::open_default()?.stream();
/// let pinned = stream.alloc_shared::<f32>(MemoryKind::Pinned, 8)?;
///
/// let loan = pinned.slice(2..)?.lend()?;
/// let span = loan.span();
/// assert_eq!(span.len(), 6);
/// assert!(!span.host_ptr().is_null());
/// assert!(span.device_ptr().is_null());
/// # Ok::<(), gpu_runtime::Error>(())
/// ```
pub struct RawSpan<T> {
    device: usize,
    host: usize,
    cl_mem: Option<(usize, usize)>,
    len: usize,
    elements: PhantomData<fn() -> T>,
}

impl<T> RawSpan<T> {
    pub(super) fn new(driver: &Driver, extent: Option<Extent<'_>>, len: usize) -> Result<Self> {
        let mut it = Self { device: 0, host: 0, cl_mem: None, len, elements: PhantomData };
        let Some(extent) = extent else { return Ok(it) };
        let span = extent.span();
        it.device = span.memory.device_address().map_or(0, |base| base as usize + span.offset);
        it.host = extent.host_pointer().expose_provenance();
        if extent.kind().is_device_accessible() {
            // SAFETY: the extent's memory is live.
            let object = driver.call(|context| unsafe { context.buffer_object(span.memory) })?;
            it.cl_mem = object.map(|(object, offset)| (object, offset + span.offset));
        }
        Ok(it)
    }

    /// Returns the device pointer, as a kernel takes it.
    ///
    /// It is null for an empty view, for pinned memory, and on a device that [has no
    /// addresses](crate::DeviceInfo::has_addresses).
    #[doc(alias(
        "CUdeviceptr",
        "hipDeviceptr_t",
        "cudaHostGetDevicePointer",
        "hipHostGetDevicePointer"
    ))]
    pub fn device_ptr(&self) -> *mut T {
        std::ptr::with_exposed_provenance_mut(self.device)
    }

    /// Returns the host pointer to pinned, mapped or managed memory. It is null for device memory and for an empty
    /// view.
    pub fn host_ptr(&self) -> *mut T {
        std::ptr::with_exposed_provenance_mut(self.host)
    }

    /// Returns the OpenCL `cl_mem` that contains the elements, and their offset in it in bytes. Other backends return
    /// `None`.
    pub fn cl_mem(&self) -> Option<(*mut std::ffi::c_void, usize)> {
        self.cl_mem.map(|(object, offset)| (object as _, offset))
    }

    /// Returns the number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Returns whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }
}

impl<T> Clone for RawSpan<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for RawSpan<T> {}

impl<T> fmt::Debug for RawSpan<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RawSpan")
            .field("device_ptr", &self.device_ptr())
            .field("host_ptr", &self.host_ptr())
            .field("cl_mem", &self.cl_mem())
            .field("len", &self.len)
            .finish()
    }
}
