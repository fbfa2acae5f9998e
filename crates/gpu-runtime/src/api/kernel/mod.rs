//! [`Module`] and [`Kernel`], the handles to compiled code.

mod args;
mod compilation;
mod globals;
mod launch;
mod resources;
mod signature;
mod source;
mod stored;
mod typed;

use std::fmt;
use std::sync::Arc;

use gpu_core::{Binary, Error, ErrorKind, LoadedKernel, Param, Result};

pub(crate) use self::args::Given;
pub use self::args::{ByValue, KernelArg, KernelArgs, SharedArray, Untyped};
pub use self::compilation::Compilation;
use self::globals::Globals;
pub(crate) use self::launch::{LaunchTarget, check_and_launch};
pub use self::signature::Checks;
pub use self::source::Source;
pub(crate) use self::stored::StoredArgs;
pub use self::typed::{ElementType, Typed};
use crate::Device;
use crate::compiler::Code;

/// The compiled kernels of one source, loaded on a device.
///
/// [`Device::compile`] and [`Device::load_binary`] create one. Clones refer to the same module. It is unloaded once its
/// clones and kernels have been dropped and its launches have finished.
///
/// ```
/// let device = gpu_runtime::Device::open_default()?;
/// let module = device.compile("
///     KERNEL void clear(GLOBAL u32* x) { x[global_id(0)] = 0; }
///     KERNEL void count(GLOBAL u32* x) { x[global_id(0)] += 1; }")?;
///
/// assert_eq!(module.kernel_names().collect::<Vec<_>>(), ["clear", "count"]);
/// assert_eq!(module.kernel("count")?.name(), "count");
/// assert_eq!(module.kernel("sort").unwrap_err().kind(), gpu_runtime::ErrorKind::NotFound);
/// # Ok::<(), gpu_runtime::Error>(())
/// ```
#[doc(alias("CUmodule", "cudaLibrary_t", "hipModule_t", "cl_program"))]
#[doc(alias("cuModuleUnload", "hipModuleUnload", "clReleaseProgram"))]
#[derive(Clone)]
pub struct Module {
    pub(crate) code: Arc<Code>,
    pub(crate) globals: Arc<Globals>,
    device: Device,
}

/// A kernel that you can [launch](crate::Stream::launch) from any thread, on any stream of its device.
///
/// [`Module::kernel`] returns one. Unlike a `cl_kernel`, it stores no arguments: each launch passes its own.
///
/// ```
/// use gpu_runtime::{Device, Grid};
///
/// let device = Device::open_default()?;
/// let module = device.compile("KERNEL void twice(GLOBAL float* x) { x[global_id(0)] *= 2; }")?;
/// let twice = module.kernel("twice")?;
///
/// let stream = device.stream();
/// let mut x = stream.upload(&[1.0f32, 2.0, 3.0])?;
/// // SAFETY: `x` has an element for each of the three items.
/// unsafe { stream.launch(&twice, Grid::new([1], [3]), (&mut x,))? };
/// assert_eq!(stream.download(&x)?, [2.0, 4.0, 6.0]);
/// # Ok::<(), gpu_runtime::Error>(())
/// ```
#[doc(alias("CUfunction", "cudaKernel_t", "hipFunction_t", "cl_kernel"))]
#[derive(Clone)]
pub struct Kernel {
    pub(crate) module: Module,
    /// The kernel's index in the module's list of kernels.
    index: usize,
}

/// A module that does not keep its device open, so that the device can own it.
pub(crate) struct DetachedModule {
    code: Arc<Code>,
    globals: Arc<Globals>,
}

impl DetachedModule {
    /// `device` must be the one that the module was loaded on.
    pub(crate) fn attach(&self, device: &Device) -> Module {
        Module { code: self.code.clone(), globals: self.globals.clone(), device: device.clone() }
    }
}

impl Module {
    pub(crate) fn detach(&self) -> DetachedModule {
        DetachedModule { code: self.code.clone(), globals: self.globals.clone() }
    }

    pub(crate) fn compile(device: &Device, source: Source) -> Result<Self> {
        let driver = &device.0.driver;
        Code::build(driver, &device.0.kernel_cache, source.checked(driver.properties.languages)?)
            .map(|code| Self::new(device, code))
    }

    /// # Safety
    /// As for `Device::load_binary`.
    pub(crate) unsafe fn load(device: &Device, bytes: &[u8]) -> Result<Self> {
        if bytes.is_empty() {
            return Err(Error::new(ErrorKind::InvalidBinary, "the binary is empty"));
        }
        // SAFETY: the caller guarantees that a compiler made the bytes.
        unsafe { Code::load(&device.0.driver, Binary::new(bytes.to_vec(), None)) }
            .map(|code| Self::new(device, code))
    }

    fn new(device: &Device, code: Code) -> Self {
        Self { code: Arc::new(code), globals: Arc::default(), device: device.clone() }
    }

    /// Returns the kernel with the given name. The kernel keeps the module loaded.
    ///
    /// # Errors
    /// [`NotFound`](crate::ErrorKind::NotFound) if there is no such kernel, in which case the message lists the
    /// module's kernels, or if the name is overloaded.
    #[doc(alias("cuModuleGetFunction", "cudaLibraryGetKernel", "hipModuleGetFunction"))]
    #[doc(alias = "clCreateKernel")]
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        Ok(Kernel { index: self.code.find(name)?, module: self.clone() })
    }

    /// Returns the device that the module is loaded on.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Returns the names of the module's kernels, sorted.
    #[doc(alias("cuModuleEnumerateFunctions", "clCreateKernelsInProgram"))]
    pub fn kernel_names(&self) -> impl Iterator<Item = &str> {
        self.code.names()
    }

    /// Returns the compiled code, which [`Device::load_binary`] can load on a machine that has no compiler.
    #[doc(alias("nvrtcGetPTX", "nvrtcGetCUBIN", "hiprtcGetCode", "CL_PROGRAM_BINARIES"))]
    pub fn binary(&self) -> &[u8] {
        &self.code.image
    }

    /// Returns whether the module came from the [cache](crate::KernelCache), without being compiled.
    pub fn was_cached(&self) -> bool {
        self.code.was_cached
    }

    /// Returns the reason why the module is not in the [cache](crate::KernelCache), or `None` if it was found or stored
    /// there.
    ///
    /// The text is meant for people, and may change between versions.
    ///
    /// ```
    /// let device = gpu_runtime::Device::open_default()?;
    /// // A source that uses `__TIME__` must be compiled every time.
    /// let module = device.compile("KERNEL void k(GLOBAL u32* out) { *out = sizeof(__TIME__); }")?;
    /// assert!(module.why_not_cached().is_some());
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    pub fn why_not_cached(&self) -> Option<&str> {
        self.code.why_not_cached.as_deref()
    }
}

impl Kernel {
    /// Returns the kernel's name, as it is in the source.
    pub fn name(&self) -> &str {
        &self.loaded().info.name
    }

    /// Returns the most items that a group of this kernel may have. In CUDA, that is the most threads per block.
    #[doc(alias("cudaFuncGetAttributes", "cuFuncGetAttribute", "hipFuncGetAttribute"))]
    #[doc(alias("maxThreadsPerBlock", "clGetKernelWorkGroupInfo", "CL_KERNEL_WORK_GROUP_SIZE"))]
    pub fn max_group_size(&self) -> usize {
        self.loaded().max_group_size as usize
    }

    /// Returns the most bytes of dynamic shared memory that a launch may add to what the kernel declares.
    #[doc(alias = "maxDynamicSharedSizeBytes")]
    pub fn max_shared_memory(&self) -> usize {
        self.loaded().max_shared_bytes as usize
    }

    /// Returns how thoroughly a launch checks its arguments against this kernel's parameters.
    ///
    /// For a kernel that was compiled from source, every argument is checked.
    pub fn checks(&self) -> Checks {
        Checks::of(self.params())
    }

    /// Returns the kernel's parameters, so that a binding to another language can convert its arguments. It is `None`
    /// only for a binary that does not describe them.
    ///
    /// ```
    /// use gpu_runtime::{Device, ParamKind, Scalar};
    ///
    /// let module = Device::open_default()?.compile("KERNEL void clear(GLOBAL float* x) { *x = 0; }")?;
    /// let clear = module.kernel("clear")?;
    /// let x = &clear.params().unwrap()[0];
    /// assert_eq!((x.kind, x.scalar), (ParamKind::MutPointer, Some(Scalar::F32)));
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    #[doc(alias("cuFuncGetParamInfo", "clGetKernelArgInfo"))]
    pub fn params(&self) -> Option<&[Param]> {
        self.loaded().info.params.as_deref()
    }

    #[inline]
    pub(crate) fn loaded(&self) -> &LoadedKernel {
        &self.module.code.kernels[self.index]
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Module").field(&self.kernel_names().collect::<Vec<_>>()).finish()
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kernel").field(&self.name()).finish()
    }
}
