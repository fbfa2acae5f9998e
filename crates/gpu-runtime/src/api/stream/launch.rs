//! Launching a kernel on a stream.

use std::sync::Arc;

use gpu_core::Result;

use crate::api::kernel::{LaunchTarget, check_and_launch};
use crate::launch::Launch;
use crate::memory::Extent;
use crate::{Buffer, Grid, Kernel, KernelArgs, Stream};

/// # Kernels
impl Stream {
    /// Enqueues `kernel` to run once for each item (CUDA thread) of `grid`, with the tuple `args` as its arguments.
    ///
    /// The call does not wait for the kernel. A stream's queue is finite, though: on CUDA the call blocks while about
    /// 1,000 commands are unfinished, even if the stream is [paused](Self::pause).
    ///
    /// For ordering with other streams, a buffer counts as written if it is passed mutably or its parameter is not
    /// `const`. Otherwise it counts as read. The kernel receives an empty buffer as a null pointer.
    ///
    /// ```
    /// use gpu_runtime::{Device, Grid};
    ///
    /// const SCALE: &str = "
    /// KERNEL void scale(GLOBAL float* x, float factor, u64 n) {
    ///     GRID_LOOP(i, n) x[i] *= factor;
    /// }";
    ///
    /// let device = Device::open_default()?;
    /// let stream = device.stream();
    /// let scale = device.compile(SCALE)?.kernel("scale")?;
    /// let mut x = stream.upload(&[1.0f32, 2.0, 3.0])?;
    ///
    /// // SAFETY: the kernel accesses only the first n elements of x.
    /// unsafe { stream.launch(&scale, Grid::for_len(3), (&mut x, 2.0f32, 3u64))? };
    /// assert_eq!(stream.download(&x)?, [2.0, 4.0, 6.0]);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// - [`ArgumentMismatch`](crate::ErrorKind::ArgumentMismatch) if the arguments differ from the kernel's parameters
    ///   in number or type, or if one is pinned memory, which kernels cannot access.
    /// - [`Misaligned`](crate::ErrorKind::Misaligned) if a view is not aligned for its parameter's element type.
    /// - [`InvalidGrid`](crate::ErrorKind::InvalidGrid) if the grid or the shared memory exceeds a limit of the device
    ///   or the kernel.
    /// - [`WrongDevice`](crate::ErrorKind::WrongDevice) if the kernel or a buffer belongs to another device.
    /// - [`InvalidValue`](crate::ErrorKind::InvalidValue) if a raw address is not in the device's memory.
    /// - [`InUse`](crate::ErrorKind::InUse) if an argument conflicts with a guard or a loan.
    ///
    /// A fault in the kernel is reported by a later call.
    ///
    /// # Safety
    /// - The kernel terminates, has no undefined behaviour, and stays within the buffers and views that it is given. On
    ///   the host backend it runs as native code in this process. A [`GrowableBuffer`](crate::GrowableBuffer) ends at
    ///   its length, not at its capacity.
    /// - The kernel does not cast `const` away to write, and does not write bytes that another of its arguments covers.
    /// - If the kernel writes a buffer that is passed by a shared reference, no other thread uses that buffer during
    ///   this call.
    /// - A raw address meets the requirements of [`locate`](Self::locate), during this call.
    /// - The arguments match the parameters in every way that is not [checked](Kernel::checks), such as the fields of a
    ///   struct.
    #[doc(alias("cudaLaunchKernel", "cuLaunchKernel", "hipLaunchKernel", "hipLaunchKernelGGL"))]
    #[doc(alias("hipModuleLaunchKernel", "clEnqueueNDRangeKernel", "clSetKernelArg"))]
    #[inline]
    pub unsafe fn launch(&self, kernel: &Kernel, grid: Grid, args: impl KernelArgs) -> Result<()> {
        crate::platform::profile::short_scope!("launch" as kernel.name(), kernel = kernel.name());
        // SAFETY: passed on to the caller.
        unsafe { check_and_launch(&mut &*self, kernel, grid, args) }
    }
}

impl LaunchTarget for &Stream {
    #[inline]
    fn stream(&self) -> &Stream {
        self
    }

    fn scratch(&mut self, _: usize, bytes: usize) -> Result<Arc<Buffer<u8>>> {
        Stream::scratch(self, bytes).map(Arc::new)
    }

    fn check_writable(&self, extent: Extent<'_>) -> Result<()> {
        extent.access(true).check_no_host_use()
    }

    fn copy(&mut self, dst: Extent<'_>, src: Extent<'_>) -> Result<()> {
        self.transfers().copy_on_device(dst, src)
    }

    unsafe fn submit(&mut self, kernel: &Kernel, launch: &Launch<'_>) -> Result<()> {
        // The launch counts as writing every variable of its module that `read_global` or `write_global` has named.
        let globals = &kernel.module.globals;
        let variables = globals.blocks();
        let accesses = variables.iter().map(|block| Extent::whole(block).access(true));
        // SAFETY: passed on to the caller.
        unsafe { launch.submit(self.timeline(), accesses) }?;
        globals.record_late_lookups(variables.len(), self.timeline())
    }
}
