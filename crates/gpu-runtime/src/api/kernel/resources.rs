//! What a kernel uses of the device, for choosing a grid, and its raw handle.

use std::ffi::c_void;

use gpu_core::{KernelResources, Result};

use crate::Kernel;
use crate::driver::Driver;

/// # Tuning
impl Kernel {
    /// Returns the registers, the local memory and the shared memory that the kernel uses.
    ///
    /// CUDA and HIP report all three, OpenCL the two kinds of memory, and the host backend none.
    ///
    /// ```
    /// let device = gpu_runtime::Device::open_default()?;
    /// let kernel = device.compile("KERNEL void twice(GLOBAL float* x) { x[global_id(0)] *= 2; }")?.kernel("twice")?;
    /// if let Some(registers) = kernel.resources()?.registers {
    ///     println!("{registers} registers for each item");
    /// }
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    #[doc(alias("cudaFuncGetAttributes", "numRegs", "localSizeBytes", "sharedSizeBytes"))]
    pub fn resources(&self) -> Result<KernelResources> {
        // SAFETY: `self` keeps the module loaded.
        self.driver().call(|context| unsafe { context.kernel_resources(self.loaded().handle) })
    }

    /// Returns how many groups one compute unit can run at once, if each has `group_size` items and `shared_bytes` of
    /// dynamic shared memory.
    ///
    /// It is `Some(0)` if such a group cannot be launched at all. Otherwise it is `None` on OpenCL and on the host
    /// backend, which do not report it.
    #[doc(alias(
        "cudaOccupancyMaxActiveBlocksPerMultiprocessor",
        "hipOccupancyMaxActiveBlocksPerMultiprocessor"
    ))]
    pub fn occupancy(&self, group_size: usize, shared_bytes: usize) -> Result<Option<usize>> {
        let is_allowed = match self.required_group_size() {
            Some(required) => group_size == required,
            None => (1..=self.largest_group()).contains(&group_size),
        };
        if !is_allowed || shared_bytes > self.max_shared_memory() {
            return Ok(Some(0));
        }
        // SAFETY: `self` keeps the module loaded, and both numbers are within the kernel's limits.
        let groups = self.driver().call(|context| unsafe {
            context.occupancy(self.loaded().handle, group_size as u32, shared_bytes as u32)
        })?;
        Ok(groups.map(|groups| groups as usize))
    }

    /// Suggests a number of items for each group, for a launch with `shared_bytes` of dynamic shared memory.
    ///
    /// It is the largest of the sizes that let a compute unit run the most items at once. Where the
    /// [occupancy](Self::occupancy) is unknown, it is the device's preferred size, within the kernel's limit. If the
    /// kernel requires a size, it is that one.
    ///
    /// ```
    /// let device = gpu_runtime::Device::open_default()?;
    /// let kernel = device.compile("KERNEL void twice(GLOBAL float* x) { x[global_id(0)] *= 2; }")?.kernel("twice")?;
    /// assert!((1..=kernel.max_group_size()).contains(&kernel.suggested_group_size(0)?));
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    #[doc(alias("cudaOccupancyMaxPotentialBlockSize", "hipOccupancyMaxPotentialBlockSize"))]
    pub fn suggested_group_size(&self, shared_bytes: usize) -> Result<usize> {
        if let Some(required) = self.required_group_size() {
            return Ok(required);
        }
        let properties = &self.driver().properties;
        let largest = self.largest_group().min(properties.max_group_dims[0] as usize);
        let lanes = properties.lane_count.max(1) as usize;
        let mut best = (properties.preferred_group_size as usize).min(largest).max(1);
        let mut most_items = 1;
        for size in (lanes..=largest).step_by(lanes) {
            let Some(groups) = self.occupancy(size, shared_bytes)? else { break };
            if groups * size >= most_items {
                most_items = groups * size;
                best = size;
            }
        }
        Ok(best)
    }

    /// Returns the driver's handle for this kernel: a `CUfunction`, a `hipFunction_t` or a `cl_kernel`.
    ///
    /// It is valid for as long as the kernel lives, and is null on the host backend. Launch it only within a
    /// [foreign call](crate::Stream::foreign), and keep the kernel until that work has finished. A `cl_kernel` stores its
    /// arguments, so do not use it while another thread launches this kernel.
    #[doc(alias("CUfunction", "hipFunction_t", "cl_kernel"))]
    pub fn raw_kernel(&self) -> Result<*mut c_void> {
        // SAFETY: `self` keeps the module loaded.
        let raw = self
            .driver()
            .call(|context| Ok(unsafe { context.raw_kernel(self.loaded().handle) }))?;
        Ok(raw.unwrap_or(0) as _)
    }

    fn driver(&self) -> &Driver {
        &self.module.device.0.driver
    }

    fn largest_group(&self) -> usize {
        self.max_group_size().min(self.driver().properties.max_group_size as usize)
    }

    fn required_group_size(&self) -> Option<usize> {
        self.loaded().required_group_size.map(|size| size.iter().map(|&it| it as usize).product())
    }
}
