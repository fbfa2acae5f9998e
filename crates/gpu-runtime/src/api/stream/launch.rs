//! Launching a kernel on a stream.

use std::sync::Arc;

use gpu_core::Result;

use crate::api::kernel::{LaunchTarget, check_and_launch};
use crate::launch::Launch;
use crate::memory::Extent;
use crate::{Buffer, Grid, Kernel, KernelArgs, Stream};

/// # Kernels
impl Stream {
    /// Runs `kernel` once for each item of `grid`, without waiting for it. A stream's queue is finite, though: on CUDA
    /// the call blocks while about 1,000 commands are unfinished, even behind a [pause](Self::pause).
    ///
    /// A buffer counts as written if it is passed mutably or its parameter is not `const`, and as read
    /// otherwise. An empty buffer arrives as a null pointer.
    ///
    /// # Errors
    /// [`ArgumentMismatch`](crate::ErrorKind::ArgumentMismatch) if the number of arguments or a type is not the
    /// kernel's; [`Misaligned`](crate::ErrorKind::Misaligned) if a view does not start where its parameter's elements
    /// may; [`InvalidGrid`](crate::ErrorKind::InvalidGrid) if the grid or the shared memory exceeds a limit. A
    /// fault in the kernel is reported by a later call.
    ///
    /// # Safety
    /// - The kernel ends, has no undefined behaviour, and stays within the buffers and views that it is
    ///   given. On the host it is native code in this process.
    /// - It does not cast `const` away to write, nor write bytes that another of its arguments covers.
    /// - If it writes a buffer that is passed by a shared reference, no other thread uses that while this call runs.
    /// - What is not [checked](Kernel::checks) is right, such as the fields of a struct.
    #[inline]
    pub unsafe fn launch(&self, kernel: &Kernel, grid: Grid, args: impl KernelArgs) -> Result<()> {
        crate::platform::profile::scope!("launch" as kernel.name(), kernel = kernel.name());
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
        extent.access(true).check_not_open()
    }

    fn copy(&mut self, dst: Extent<'_>, src: Extent<'_>) -> Result<()> {
        self.transfers().copy_on_device(dst, src)
    }

    unsafe fn submit(&mut self, kernel: &Kernel, launch: &Launch<'_>) -> Result<()> {
        // Which of its module's variables a kernel uses is not known, so it counts as writing them all.
        let variables = kernel.module.globals.blocks();
        let accesses = variables.iter().map(|block| Extent::whole(block).access(true));
        // SAFETY: passed on to the caller.
        unsafe { launch.submit(self.timeline(), accesses) }
    }
}
